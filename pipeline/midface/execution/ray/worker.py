"""Run a worker inside a Ray actor or trial, on the device that Ray assigned to it."""

import os
from dataclasses import dataclass, replace
from typing import Any

import ray

from midface.errors import JobError
from midface.execution.executor import (
    CrashCounter,
    TaskResult,
    Worker,
    WorkerContext,
    WorkerFactory,
    run_task,
)
from midface.execution.imports import freeze_new_objects
from midface.execution.ray.pool_config import UNUSABLE_GPU_NOTE
from midface.io.storage_errors import translate_full_disk
from midface.vision.engines.devices import find_gpu_device


@dataclass(frozen=True)
class WorkerConfig:
    """What each process of a stage needs to create its worker."""

    create_worker: WorkerFactory[Any, Any]
    thread_count: int
    requires_gpu: bool
    memory_bytes: int = 0
    crash_counter: CrashCounter | None = None


class RayWorker:
    """Creates the worker for its first task, and keeps it for the later ones."""

    def __init__(self, config_refs: "list[ray.ObjectRef[WorkerConfig]]") -> None:
        """`config_refs` wraps one reference, which Ray would otherwise resolve before this call."""
        with freeze_new_objects():  # Unpickling the config imports the worker's libraries.
            self._config = ray.get(config_refs[0])
        self._state: tuple[WorkerContext, Worker[Any, Any]] | None = None

    def run_task(self, task: object, task_index: int) -> TaskResult[Any] | JobError:
        """Run `task`. A JobError is returned instead of raised, so that Ray does not retry it."""
        try:
            with translate_full_disk():
                if self._state is None:
                    self._state = self._create_worker()
                context, worker = self._state
                result = run_task(worker, task, task_index, context)
        except JobError as error:
            return error
        except (FileNotFoundError, PermissionError) as error:
            return JobError(f"Node {ray.util.get_node_ip_address()} cannot use a file: {error}")
        if context.gpu_ids and context.device == "cpu":
            return replace(result, notes=[*result.notes, UNUSABLE_GPU_NOTE])
        return result

    def _create_worker(self) -> tuple[WorkerContext, Worker[Any, Any]]:
        config = self._config
        context = replace(
            create_worker_context(config.thread_count, requires_gpu=config.requires_gpu),
            memory_bytes=config.memory_bytes,
            crash_counter=config.crash_counter,
        )
        return context, config.create_worker(context)


def create_worker_context(thread_count: int, *, requires_gpu: bool) -> WorkerContext:
    """Return the context of this Ray worker process, with a limit of `thread_count` threads.

    Raises:
        JobError: `requires_gpu` is set, and PyTorch cannot use the GPU that Ray assigned.
    """
    node_address = ray.util.get_node_ip_address()
    gpu_ids = tuple(map(str, ray.get_gpu_ids()))
    gpu_device = find_gpu_device() if gpu_ids else None
    if gpu_ids and requires_gpu and not gpu_device:
        raise JobError(
            f"The job asks for GPUs, and PyTorch on node {node_address} cannot use CUDA. "
            "Install a CUDA build of PyTorch and its driver there."
        )
    device = gpu_device or "cpu"
    node_id = ray.get_runtime_context().get_node_id()
    return WorkerContext(node_id, node_address, os.getpid(), gpu_ids, device, thread_count)
