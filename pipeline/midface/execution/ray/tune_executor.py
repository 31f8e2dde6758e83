"""The executor that runs each task as a Ray Tune trial."""

import base64
import gc
import pickle
import queue
import tempfile
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from midface.errors import JobError
from midface.execution import interrupts
from midface.execution.executor import ResourceRequest, Task, TaskResult, WorkerFactory
from midface.execution.in_process import limit_task_memory
from midface.execution.ray import internals
from midface.execution.ray.cluster import (
    POLL_SECONDS,
    Cluster,
    StarvationMonitor,
    list_node_resources,
)
from midface.execution.ray.pool_config import PoolConfig
from midface.execution.ray.worker import RayWorker, WorkerConfig

_MAX_TRIAL_RETRIES = 3


class TaskTrial(tune.Trainable):
    """Runs one task in one step, and reports its metrics. Its process serves the next trial."""

    def setup(self, config: dict[str, Any], config_refs: Any = None, task_refs: Any = None) -> None:
        self._worker, self._tasks = RayWorker(config_refs), ray.get(task_refs[0])

    def step(self) -> dict[str, Any]:
        task_index = self.config["task_index"]
        result = self._worker.run_task(self._tasks[task_index], task_index)
        metrics = result.metrics if isinstance(result, TaskResult) else {}
        # Tune requires JSON values.
        return {"done": True, **metrics, "result": base64.b64encode(pickle.dumps(result)).decode()}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _TuneAborted(BaseException):
    """Ends Tune's loop at once. On an Exception, Tune would first wait for its running trials."""


class _TuneChannel(tune.Callback, tune.Stopper):
    """Passes results out of the thread in which Tune runs, and requests to stop into it."""

    def __init__(self) -> None:
        # None marks the end of the experiment.
        self.results = queue.SimpleQueue[TaskResult[Any] | JobError | None]()
        self.stop_requested, self.abort_requested = threading.Event(), threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune saves its callbacks in order to resume. midface resumes from the store instead.
        return _TuneChannel, ()

    def on_step_end(self, *_: Any, **event: Any) -> None:
        if self.abort_requested.is_set():
            raise _TuneAborted

    def on_trial_result(self, *_: Any, **event: Any) -> None:
        self.results.put(pickle.loads(base64.b64decode(event["result"].pop("result"))))

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.stop_requested.is_set()


@dataclass(frozen=True)
class RayTuneExecutor:
    """Runs an experiment called `name`. Each trial's config is its task's description."""

    cluster: Cluster
    name: str

    def map[T: Task, Output](
        self,
        create_worker: WorkerFactory[T, Output],
        tasks: Sequence[T],
        resources: ResourceRequest,
    ) -> Generator[TaskResult[Output]]:
        """See `Executor.map`. Ray runs no more trials at once than fit in memory."""
        pool = self.cluster.wait_for_pool(len(tasks), use_gpu=resources.use_gpu)
        trainable = self._create_trainable(create_worker, tasks, pool, resources.memory_bytes)
        channel = _TuneChannel()

        def run_experiment() -> None:
            with suppress(_TuneAborted):
                self._run_experiment(trainable, tasks, pool, channel)
            if channel.abort_requested.is_set():
                gc.collect()  # An aborted Tune releases its trials only when it is collected.

        # Tuner.fit blocks until the last trial ends, so it runs in a thread.
        with ThreadPoolExecutor(1) as thread:
            experiment = thread.submit(run_experiment)
            experiment.add_done_callback(lambda _: channel.results.put(None))
            try:
                yield from _receive_results(channel, StarvationMonitor(self.cluster.settings, pool))
            except BaseException as error:
                channel.stop_requested.set()
                if isinstance(error, KeyboardInterrupt) or interrupts.was_interrupted():
                    channel.abort_requested.set()
                raise
            experiment.result()

    def _create_trainable(
        self,
        create_worker: WorkerFactory[Any, Any],
        tasks: Sequence[Task],
        pool: PoolConfig,
        memory_bytes: int,
    ) -> Any:
        settings = self.cluster.settings
        thread_count = max(1, min(pool.threads_per_worker, int(max(list_node_resources("CPU")))))
        memory_limit = limit_task_memory(settings, max(list_node_resources("memory")))
        memory_bytes = min(memory_bytes, memory_limit)
        config = WorkerConfig(create_worker, thread_count, bool(settings.gpus), memory_bytes)
        trainable = tune.with_parameters(
            TaskTrial, config_refs=[ray.put(config)], task_refs=[ray.put(tasks)]
        )
        bundle = {
            "CPU": pool.cpus_per_worker if pool.gpus_per_worker else thread_count,
            "GPU": pool.gpus_per_worker,
            "memory": memory_bytes,
        }
        return tune.with_resources(trainable, tune.PlacementGroupFactory([bundle]))

    def _run_experiment(
        self, trainable: Any, tasks: Sequence[Task], pool: PoolConfig, channel: _TuneChannel
    ) -> None:
        with (
            internals.withhold_aws_keys_from_tune(),
            tempfile.TemporaryDirectory(
                prefix="midface-tune-", ignore_cleanup_errors=True
            ) as storage_path,
        ):
            result_grid = tune.Tuner(
                trainable,
                param_space=_create_param_space(tasks),
                tune_config=tune.TuneConfig(
                    reuse_actors=True,
                    max_concurrent_trials=pool.max_size,
                    # The default directory name contains the config, and so the user's text.
                    trial_dirname_creator=lambda trial: str(trial.trial_id),
                ),
                run_config=tune.RunConfig(
                    name=self.name,
                    storage_path=storage_path,
                    verbose=0,
                    callbacks=[channel],
                    stop=channel,
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    failure_config=tune.FailureConfig(max_failures=_MAX_TRIAL_RETRIES),
                ),
            ).fit()
            if result_grid.errors:
                raise JobError(
                    f"A trial failed {_MAX_TRIAL_RETRIES + 1} times: {result_grid.errors[0]}"
                )


def _create_param_space(tasks: Sequence[Task]) -> dict[str, Any]:
    """Return a grid over the task indices, in which each trial also has its task's description."""
    descriptions = [task.describe() for task in tasks]

    def create_lookup(key: str) -> Any:
        return tune.sample_from(lambda config: descriptions[config["task_index"]][key])

    lookups = {key: create_lookup(key) for key in descriptions[0]}
    return {"task_index": tune.grid_search(range(len(tasks))), **lookups}


def _receive_results(
    channel: _TuneChannel, monitor: StarvationMonitor
) -> Generator[TaskResult[Any]]:
    while True:
        try:
            result = channel.results.get(timeout=POLL_SECONDS)
        except queue.Empty:
            if error := monitor.find_error():
                raise error from None
            continue
        if result is None:
            return
        if isinstance(result, JobError):
            raise result
        yield result
