"""The executor that runs tasks in the calling process."""

import os
import sys
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import psutil

from midface.config.job import ResourceSettings
from midface.execution.executor import (
    ResourceRequest,
    Task,
    TaskResult,
    WorkerContext,
    WorkerFactory,
    run_task,
)


@dataclass(frozen=True)
class InProcessExecutor:
    """Runs tasks one at a time and in order, on one worker that uses `device`.

    The worker may use `thread_count` threads, within the limit of `settings`. The default is
    PyTorch's thread count.
    """

    settings: ResourceSettings
    device: str = "cpu"
    thread_count: int | None = None

    def map[T: Task, Output](
        self,
        create_worker: WorkerFactory[T, Output],
        tasks: Sequence[T],
        resources: ResourceRequest,
    ) -> Generator[TaskResult[Output]]:
        """See `Executor.map`."""
        thread_count = self.thread_count or _get_torch_thread_count()
        context = WorkerContext(
            process_id=os.getpid(),
            device=self.device,
            thread_count=min(thread_count, self.settings.cpus or sys.maxsize),
            memory_bytes=limit_task_memory(self.settings, psutil.virtual_memory().available),
        )
        worker = create_worker(context)
        for task_index, task in enumerate(tasks):
            yield run_task(worker, task, task_index, context)


def limit_task_memory(settings: ResourceSettings, node_bytes: float) -> int:
    """Return the bytes that one task may use on a node that has `node_bytes` of memory."""
    if settings.trial_memory_gb:
        return int(min(node_bytes, 1e9 * settings.trial_memory_gb))
    return int(node_bytes)


def _get_torch_thread_count() -> int:
    import torch

    return torch.get_num_threads()
