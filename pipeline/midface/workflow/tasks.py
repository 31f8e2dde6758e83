"""A stage's tasks, what they return, and how they are to be run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from midface.errors import JobError
from midface.execution.executor import Task, TaskResult, Worker, WorkerContext, WorkerFactory
from midface.execution.factory import ExecutorKind
from midface.store.parts import PartMetadata
from midface.store.writer import StoreWriter
from midface.workflow.changes import Change


class StoreTask(Task, Protocol):
    """A task that writes its own parts."""

    @property
    def changes(self) -> list[Change]:
        """The files that it writes and removes."""
        ...

    @property
    def size(self) -> int:
        """How many units of the stage's progress it is."""
        ...


@dataclass(frozen=True)
class StoreUpdate:
    """The output of a `StoreTask`: the parts that it committed, and the paths that it removed."""

    written_parts: list[PartMetadata]
    removed_paths: list[str] = field(default_factory=list)


StoreResult = TaskResult[StoreUpdate]


@dataclass(frozen=True)
class TaskGroup[T: StoreTask]:
    """Tasks that one pool of workers runs.

    Attributes:
        title: The name of its progress bar and of its timing.
        unit: What the tasks' sizes count.
        tasks: The tasks. With none, no worker starts.
        prepare_workers: Takes whether the workers get GPUs, and returns their factory. It runs in
            the driver, and may be slow, since it converts networks.
        executor_kind: The executor that runs the tasks.
        is_small: Whether they end sooner than Ray would start. If so, they run in the driver
            wherever `can_skip_ray` allows it.
        supports_gpu: Whether the workers can use a GPU.
        memory_bytes: The peak memory of the largest task, to reserve for each worker.
    """

    title: str
    unit: str
    tasks: Sequence[T]
    prepare_workers: Callable[[bool], WorkerFactory[T, StoreUpdate]]
    executor_kind: ExecutorKind
    is_small: bool = False
    supports_gpu: bool = False
    memory_bytes: int = 0


def create_store_worker[T](
    writer: StoreWriter, create_worker: WorkerFactory[T, StoreUpdate], context: WorkerContext
) -> Worker[T, StoreUpdate]:
    """Return `create_worker(context)`, after `check_store_is_visible`."""
    check_store_is_visible(writer, context)
    return create_worker(context)


def check_store_is_visible(writer: StoreWriter, context: WorkerContext) -> None:
    """Raise JobError if the Ray node of `context` cannot read the store of `writer`."""
    if context.node_id and not writer.is_visible():
        raise JobError(
            f"Node {context.node_address} cannot see the store {writer.store}. Put the store on an "
            "object store, or on a file system that every node mounts at that path."
        )
