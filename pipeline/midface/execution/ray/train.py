"""Run a function on a group of Ray Train workers that share a PyTorch process group."""

import os
import sys
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.train.collective import broadcast_from_rank_zero
from torch import distributed

from midface.errors import InputError, JobError
from midface.execution.executor import WorkerContext
from midface.execution.ray import internals
from midface.execution.ray.cluster import Cluster, list_node_resources
from midface.execution.ray.worker import create_worker_context
from midface.io.storage_errors import translate_full_disk

_MAX_RETRIES = 5
_WORKER_START_TIMEOUT_SECONDS = 60  # Ray Train's, for each attempt.


@dataclass(frozen=True)
class _GroupConfig:
    worker_count: int
    thread_count: int
    resources_per_worker: dict[str, float]


def run_worker_group(
    cluster: Cluster,
    function: Callable[[WorkerContext], None],
    worker_count: int | None,
    batch_size: int,
) -> None:
    """Run `function` on every worker of a group. If a worker dies, start the group again.

    Args:
        cluster: A started cluster.
        function: Trains from its last checkpoint. It must be picklable.
        worker_count: By default, one for each GPU or, without GPUs, one with a node's CPUs.
        batch_size: The global batch size, which `worker_count` must divide.

    Raises:
        InputError: `worker_count` does not fit the cluster or the batch.
        JobError: `function` raised one, or the group failed on every attempt.
    """
    group = _compute_group_config(cluster, worker_count, batch_size)
    ray_train: Any = ray.train  # Its annotations describe Ray Train v1.
    # By default, Ray tries to start the workers without limit.
    failure_config = ray_train.FailureConfig(
        controller_failure_limit=int(cluster.settings.wait_seconds // _WORKER_START_TIMEOUT_SECONDS)
    )
    with tempfile.TemporaryDirectory(
        prefix="midface-train-", ignore_cleanup_errors=True
    ) as temporary_directory:
        options = {
            "train_loop_config": {
                "function_ref": ray.put(function),
                "thread_count": group.thread_count,
                "requires_gpu": bool(cluster.settings.gpus),
                "rendezvous_directory": temporary_directory,
            },
            "scaling_config": ray.train.ScalingConfig(
                num_workers=group.worker_count,
                use_gpu="GPU" in group.resources_per_worker,
                resources_per_worker=group.resources_per_worker,
            ),
            "run_config": ray.train.RunConfig(
                name="train", storage_path=temporary_directory, failure_config=failure_config
            ),
        }
        _fit_with_retries(cluster, options)


def _compute_group_config(
    cluster: Cluster, worker_count: int | None, batch_size: int
) -> _GroupConfig:
    pool = cluster.wait_for_pool(sys.maxsize, use_gpu=True)
    use_gpu = bool(pool.gpus_per_worker)
    # A training worker takes an entire GPU.
    capacity = round(pool.initial_size * pool.gpus_per_worker) if use_gpu else pool.initial_size
    valid_counts = [count for count in range(1, max(capacity, 1) + 1) if batch_size % count == 0]
    worker_count = worker_count or (valid_counts[-1] if use_gpu else 1)
    if worker_count not in valid_counts:
        raise InputError(
            f"{worker_count} workers cannot share a batch of {batch_size} on {capacity} "
            f"{'GPUs' if use_gpu else 'CPUs'}. "
            f"Set `workers` to one of: {', '.join(map(str, valid_counts))}."
        )
    node_cpus = [int(cpus) for cpus in list_node_resources("CPU")]
    thread_count = max(1, pool.initial_size * pool.threads_per_worker // worker_count)
    while thread_count > 1 and sum(cpus // thread_count for cpus in node_cpus) < worker_count:
        thread_count -= 1  # A worker cannot span nodes.
    resources = {"CPU": pool.cpus_per_worker, "GPU": 1} if use_gpu else {"CPU": thread_count}
    return _GroupConfig(worker_count, thread_count, dict(resources))


def _fit_with_retries(cluster: Cluster, options: dict[str, Any]) -> None:
    """Retry crashes only. `FailureConfig.max_failures` would retry a JobError too."""
    for attempt in range(1, _MAX_RETRIES + 2):
        try:
            internals.fit_trainer(_run_worker, is_private=cluster.is_private, **options)
            return
        except ray.train.ControllerError as error:
            raise JobError(f"The training workers did not start. {error}") from error
        except ray.train.TrainingFailedError as error:
            for failure in getattr(error, "worker_failures", {}).values():
                if isinstance(failure, JobError):
                    raise failure from None
            if attempt > _MAX_RETRIES:
                raise JobError(
                    f"Training failed {attempt} times. Its checkpoint is kept. {error}"
                ) from error


def _run_worker(config: dict[str, Any]) -> None:
    function = ray.get(config["function_ref"])
    context = create_worker_context(config["thread_count"], requires_gpu=config["requires_gpu"])
    has_gpu = context.device != "cpu"
    if has_gpu:
        device = ray.train.torch.get_device()
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        context = replace(context, device=str(device))
    if ray.train.get_context().get_world_size() > 1 and not distributed.is_initialized():
        _create_loopback_process_group(config["rendezvous_directory"], has_gpu=has_gpu)
    with translate_full_disk():
        function(context)


def _create_loopback_process_group(rendezvous_directory: str, *, has_gpu: bool) -> None:
    interface = "lo" if sys.platform == "linux" else "lo0"
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    train_context = ray.train.get_context()
    distributed.init_process_group(
        "nccl" if has_gpu else "gloo",
        f"file://{rendezvous_directory}/{broadcast_from_rank_zero(uuid.uuid4().hex)}",
        world_size=train_context.get_world_size(),
        rank=train_context.get_world_rank(),
    )
