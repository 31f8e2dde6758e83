"""The executor that runs tasks on a pool of Ray Data actors."""

import pickle
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
import ray.data

from midface.errors import JobError
from midface.execution.executor import ResourceRequest, Task, TaskResult, WorkerFactory
from midface.execution.ray import internals
from midface.execution.ray.cluster import POLL_SECONDS, Cluster, StarvationMonitor
from midface.execution.ray.coordinator import Coordinator
from midface.execution.ray.pool_config import PoolConfig
from midface.execution.ray.worker import RayWorker, WorkerConfig

# Ray spends retries on a dead node until its health checks notice, and isolating an image that
# crashes the decoder takes several more.
_MAX_TASK_RETRIES = 30
# With more tasks than this for each actor, a second task waits in each actor's queue.
_MIN_TASKS_PER_ACTOR_TO_QUEUE = 4
_UPSCALING_LOAD = 0.875  # A pool grows when this fraction of its tasks in flight is taken.


class ShardActor:
    """Runs the task that each row names, and appends the pickled result to that row."""

    def __init__(self, config_refs: list[Any], coordinator: Coordinator) -> None:
        self._worker, self._coordinator = RayWorker(config_refs), coordinator

    def __call__(self, rows: pa.Table) -> pa.Table:
        results = map(self._run_task, rows["task_index"].to_pylist())
        return rows.append_column("result", [[pickle.dumps(result) for result in results]])

    def _run_task(self, task_index: int) -> TaskResult[Any] | JobError:
        task = self._coordinator.fetch_task(task_index)
        return task if isinstance(task, JobError) else self._worker.run_task(task, task_index)


@dataclass(frozen=True)
class RayDataExecutor:
    """Maps an actor pool over a dataset called `name`, which has one row for each task."""

    cluster: Cluster
    coordinator: Coordinator
    name: str

    def map[T: Task, Output](
        self,
        create_worker: WorkerFactory[T, Output],
        tasks: Sequence[T],
        resources: ResourceRequest,
    ) -> Generator[TaskResult[Output]]:
        """See `Executor.map`."""
        cluster = self.cluster
        pool = cluster.wait_for_pool(len(tasks), use_gpu=resources.use_gpu, decodes_images=True)
        with (
            internals.skip_data_helper_actors() if cluster.is_private else nullcontext(),
            self.coordinator.serve_tasks(tasks),
            _supervise_execution(StarvationMonitor(cluster.settings, pool)),
        ):
            dataset = self._create_dataset(create_worker, tasks, pool)
            try:
                batches = dataset.iter_batches(
                    batch_size=None, batch_format="pyarrow", prefetch_batches=0
                )
                for batch in batches:
                    for result in map(pickle.loads, batch["result"].to_pylist()):
                        if isinstance(result, JobError):
                            raise result
                        yield result
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
                raise JobError(
                    f"A worker died on one shard {_MAX_TASK_RETRIES + 1} times. "
                    f"Finished shards are kept. {error}"
                ) from error

    def _create_dataset(
        self, create_worker: WorkerFactory[Any, Any], tasks: Sequence[Task], pool: PoolConfig
    ) -> Any:
        coordinator = self.coordinator
        config = WorkerConfig(
            create_worker,
            pool.threads_per_worker,
            requires_gpu=bool(self.cluster.settings.gpus),
            crash_counter=coordinator,
        )
        rows = [{"task_index": index, **task.describe()} for index, task in enumerate(tasks)]
        has_many_tasks = len(tasks) > _MIN_TASKS_PER_ACTOR_TO_QUEUE * pool.initial_size
        max_tasks_in_flight = 2 if has_many_tasks else 1
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            ShardActor,
            batch_size=1,
            batch_format="pyarrow",
            fn_constructor_args=[[ray.put(config)], coordinator],
            compute=ray.data.ActorPoolStrategy(
                min_size=1,
                initial_size=pool.initial_size,
                max_size=pool.max_size,
                max_tasks_in_flight_per_actor=max_tasks_in_flight,
            ),
            num_cpus=pool.cpus_per_worker,
            num_gpus=pool.gpus_per_worker,
            max_task_retries=_MAX_TASK_RETRIES,
        )
        dataset.set_name(self.name)
        # Ray's default threshold is 1.75 tasks for each actor, which one in flight never reaches.
        autoscaling = dataset.context.autoscaling_config
        autoscaling.actor_pool_util_upscaling_threshold = _UPSCALING_LOAD * max_tasks_in_flight
        return dataset


@contextmanager
def _supervise_execution(monitor: StarvationMonitor) -> Iterator[None]:
    """Stop the Ray Data execution that starts in the block if it starves, and when it ends.

    It would otherwise wait without limit or, after an error or Ctrl-C, abort the process on exit.
    """
    earlier_threads, has_ended = set(threading.enumerate()), threading.Event()
    errors: list[JobError] = []

    def monitor_execution() -> None:
        while not has_ended.wait(POLL_SECONDS):
            if error := monitor.find_error():
                errors.append(error)
                break
        internals.stop_data_executions(set(threading.enumerate()) - earlier_threads)

    thread = threading.Thread(target=monitor_execution, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        if errors:
            raise errors[0]
