"""The `Executor` protocol, and the values that pass between an executor and its workers."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol


class Task(Protocol):
    """A unit of work. It is pickled and sent to a worker, and may run more than once."""

    def describe(self) -> dict[str, str | int]:
        """Return the values that identify it in a Ray Data row, a Tune config and the log."""
        ...


class CrashCounter(Protocol):
    """Counts process crashes. Its counts survive the worker that crashed."""

    def count_crashes(self, key: str) -> int:
        """Return how many processes in a row died in the block `key`."""
        ...

    def track_block(self, key: str) -> AbstractContextManager[int]:
        """Return the context of the block `key`, which yields `count_crashes(key)`."""
        ...


@dataclass(frozen=True)
class WorkerContext:
    """Where a worker runs, and the resources that it may use.

    Attributes:
        node_id: Ray's id of the node. It is empty in the driver.
        node_address: The node's IP address. It is empty in the driver.
        process_id: The worker's process id.
        gpu_ids: The GPUs that Ray made visible to the process.
        device: The PyTorch device to use.
        thread_count: How many CPU threads it may keep busy.
        memory_bytes: How much memory it may use, if its tasks requested any.
        crash_counter: None unless the executor retries a task whose process crashed.
    """

    node_id: str = ""
    node_address: str = ""
    process_id: int = 0
    gpu_ids: tuple[str, ...] = ()
    device: str = "cpu"
    thread_count: int = 1
    memory_bytes: int = 0
    crash_counter: CrashCounter | None = None


@dataclass(frozen=True)
class ResourceRequest:
    """What each worker needs.

    Attributes:
        use_gpu: Whether it gets a GPU, or a fraction of one.
        memory_bytes: The peak memory of the largest task, or 0 to reserve none.
    """

    use_gpu: bool = False
    memory_bytes: int = 0


@dataclass(frozen=True)
class TaskResult[Output]:
    """A finished task. The worker sets the first four fields, and the executor the others.

    Attributes:
        output: The task's return value.
        computed_count: How many items it computed, as opposed to those that it reused.
        metrics: Validation metrics, which a Tune trial reports.
        notes: Messages for the user.
        task_index: The task's index in the sequence that was passed to `Executor.map`.
        context: The context of the worker that ran it.
        start_time: When it started, in seconds since the epoch.
        end_time: When it ended.
    """

    output: Output
    computed_count: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    task_index: int = 0
    context: WorkerContext = field(default_factory=WorkerContext)
    start_time: float = 0
    end_time: float = 0


type Worker[T, Output] = Callable[[T], TaskResult[Output]]
type WorkerFactory[T, Output] = Callable[[WorkerContext], Worker[T, Output]]


class Executor(Protocol):
    """Runs tasks on workers."""

    def map[T: Task, Output](
        self,
        create_worker: WorkerFactory[T, Output],
        tasks: Sequence[T],
        resources: ResourceRequest,
    ) -> Generator[TaskResult[Output]]:
        """Run every task, and yield the results in any order. Closing the generator stops it.

        Args:
            create_worker: Called once in each worker process. It must be picklable.
            tasks: At least one task.
            resources: What each worker needs.

        Raises:
            JobError: A task raised one, or crashed on every attempt.
        """
        ...


def run_task[T, Output](
    worker: Worker[T, Output], task: T, task_index: int, context: WorkerContext
) -> TaskResult[Output]:
    """Run `task` on `worker`, and fill in the executor's fields of its result."""
    start_time = time.time()
    result = worker(task)
    return replace(
        result,
        task_index=task_index,
        context=replace(context, crash_counter=None),
        start_time=start_time,
        end_time=time.time(),
    )
