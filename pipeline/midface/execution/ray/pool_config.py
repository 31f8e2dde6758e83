"""Size a stage's pool of actors or trials, and each worker's CPUs and GPUs."""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from midface.config.job import ResourceSettings

UNUSABLE_GPU_NOTE = "Ray has GPUs that PyTorch cannot use, so this runs on the CPU"
# One process cannot prepare images as fast as a GPU uses them, so several actors share one.
_CPUS_PER_GPU_ACTOR = 4
_MAX_ACTORS_PER_GPU = 4
# Ray's names of GPUs that need an actor on each CPU to stay busy, and have the memory for them.
_LARGE_GPU_TYPES = {"A100", "H100", "H200", "B200"}
_MAX_ACTORS_PER_LARGE_GPU = 16
_GPU_TYPE_PREFIX = "accelerator_type:"
_RESOURCE_PRECISION = 10_000  # Ray counts resources in fractions of this size.

NodeResources = Mapping[str, float]  # One node's amount of each of Ray's resources.


@dataclass(frozen=True)
class PoolConfig:
    """The workers of one stage.

    Attributes:
        initial_size: How many fit on the cluster now.
        max_size: How many there may be if the cluster grows.
        cpus_per_worker: The CPUs that each reserves from Ray.
        gpus_per_worker: The GPUs that each reserves, which may be a fraction.
        threads_per_worker: The CPU threads that each may keep busy.
    """

    initial_size: int
    max_size: int
    cpus_per_worker: float
    gpus_per_worker: float
    threads_per_worker: int


def compute_pool_config(
    settings: ResourceSettings,
    task_count: int,
    *,
    nodes: Sequence[NodeResources],
    gpu_count: int,
    can_grow: bool,
    decodes_images: bool,
) -> PoolConfig:
    """Return one worker for each CPU or, if `gpu_count` is not 0, one or more for each GPU.

    Args:
        settings: The job's limits.
        task_count: How many tasks there are. There are never more workers.
        nodes: The cluster's live nodes.
        gpu_count: The GPUs that the stage uses.
        can_grow: Whether an autoscaler may add nodes.
        decodes_images: Whether workers decode images, and so need several CPUs to fill a GPU.
    """
    cpu_limit = settings.cpus or sys.maxsize
    if not gpu_count:
        cpu_count = max(1, min(int(sum(node.get("CPU", 0) for node in nodes)), cpu_limit))
        max_size = min(task_count, cpu_limit if can_grow else cpu_count)
        initial_size = min(cpu_count, max_size)
        return PoolConfig(initial_size, max_size, 1, 0, cpu_count // initial_size)

    # Each GPU gets the CPUs that the poorest node has for one, so that no GPU is left without.
    gpu_nodes = select_gpu_nodes(nodes)
    node_cpus_per_gpu = min((node.get("CPU", 0) / node["GPU"] for node in gpu_nodes), default=1)
    cpus_per_gpu = min(node_cpus_per_gpu, cpu_limit / gpu_count)
    workers_per_gpu = 1
    if settings.gpus_per_actor:
        workers_per_gpu = int(1 / settings.gpus_per_actor)
    elif decodes_images:
        workers_per_gpu = _count_actors_per_gpu(int(cpus_per_gpu), _list_gpu_types(gpu_nodes))
    cpu_share = cpus_per_gpu / workers_per_gpu
    cpus_per_worker = int(cpu_share) or _round_down(cpu_share)
    capacity = gpu_count * workers_per_gpu
    max_size = capacity
    if can_grow and not settings.gpus:
        max_size = max(capacity, int(cpu_limit / (cpus_per_worker or 1)))
    return PoolConfig(
        min(capacity, task_count),
        min(max_size, task_count),
        cpus_per_worker,
        settings.gpus_per_actor or 1 / workers_per_gpu,
        threads_per_worker=max(1, int(cpu_share)),
    )


def select_gpu_nodes(nodes: Sequence[NodeResources]) -> list[NodeResources]:
    """Return the nodes with GPUs. One without CPUs, such as a head node, is only a last resort."""
    gpu_nodes = [node for node in nodes if node.get("GPU")]
    return [node for node in gpu_nodes if node.get("CPU")] or gpu_nodes


def _round_down(amount: float) -> float:
    return math.floor(amount * _RESOURCE_PRECISION) / _RESOURCE_PRECISION


def _list_gpu_types(nodes: Sequence[NodeResources]) -> list[str]:
    names = (name for node in nodes for name in node if name.startswith(_GPU_TYPE_PREFIX))
    return [name.removeprefix(_GPU_TYPE_PREFIX) for name in names]


def _count_actors_per_gpu(cpus_per_gpu: int, gpu_types: Collection[str]) -> int:
    if gpu_types and _LARGE_GPU_TYPES.issuperset(gpu_types):
        return max(1, min(cpus_per_gpu, _MAX_ACTORS_PER_LARGE_GPU))
    return max(1, min(cpus_per_gpu // _CPUS_PER_GPU_ACTOR, _MAX_ACTORS_PER_GPU))
