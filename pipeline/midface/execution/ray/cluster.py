"""The Ray cluster of one run: its start, its resources and its shutdown."""

import logging
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from midface.config.job import ResourceSettings
from midface.errors import InputError, JobError
from midface.execution import interrupts
from midface.execution.progress import ProgressReporter
from midface.execution.ray.coordinator import Coordinator
from midface.execution.ray.pool_config import (
    UNUSABLE_GPU_NOTE,
    NodeResources,
    PoolConfig,
    compute_pool_config,
    select_gpu_nodes,
)
from midface.execution.ray.runtime import attach_to_ray, start_private_ray, suppress_ray_logging
from midface.vision.engines.devices import find_gpu_device

_logger = logging.getLogger(__name__)
POLL_SECONDS = 1
_CHECK_GPU_FRACTION = 0.01
_CPU_RELEASE_SECONDS = 10  # The previous stage's workers exit within this time.


class Cluster(ExitStack):
    """Ray for one run. `start` connects to it, and leaving the context stops what was started.

    A Ray that the calling process initialized is used as it is. Otherwise `start` attaches to
    `address` or, without one, starts a private local Ray.
    """

    def __init__(self, settings: ResourceSettings, address: str | None = None) -> None:
        super().__init__()
        self.settings, self.address = settings, address
        self.is_private = False
        self._is_started = False
        self._coordinator: Coordinator | None = None
        self._reporter = ProgressReporter()
        self._are_gpus_usable: bool | None = None

    @property
    def is_user_provided(self) -> bool:
        """Whether the user gave an address, or initialized Ray in this process."""
        return bool(self.address) or (_is_ray_initialized() and not self.is_private)

    def start(self, reporter: ProgressReporter) -> None:
        """Start or attach to Ray, unless that is done.

        Raises:
            InputError: The job requires more GPUs than a private Ray has.
            JobError: The cluster at `address` is unreachable.
        """
        if self._is_started:
            return
        self._is_started, self._reporter = True, reporter
        with reporter.show_activity("Starting Ray"):
            if not _is_ray_initialized():
                self.is_private = self.address is None
                if self.address:
                    self.enter_context(attach_to_ray(self.address))
                else:
                    self.enter_context(start_private_ray(self.settings.cpus))
            self.enter_context(suppress_ray_logging())
        gpu_count = count_resource("GPU")
        _logger.debug("Ray has %d CPUs and %d GPUs", count_resource("CPU"), gpu_count)
        if self.is_private and gpu_count < (self.settings.gpus or 0):
            raise InputError(
                f"The job asks for {self.settings.gpus} GPUs, and Ray finds {gpu_count} on this "
                "machine. Lower `gpus` in [resources], or run on a cluster."
            )

    def count_gpus(self) -> int:
        """Return how many GPUs a stage gets if it supports them.

        Raises:
            JobError: The cluster got no worker, or no free GPU, within the job's `wait_seconds`.
        """
        if self.settings.gpus is not None:
            return self.settings.gpus
        if not (self.is_private or count_resource("GPU")):
            self._wait_for_resource("CPU", 1)  # A cluster may scale from zero, with GPU workers.
        gpu_count = int(sum(node["GPU"] for node in select_gpu_nodes(_list_live_nodes())))
        if gpu_count and self._are_gpus_usable is None:
            self._are_gpus_usable = self._check_gpus()
            if not self._are_gpus_usable:
                self._reporter.print_note(UNUSABLE_GPU_NOTE)
        return gpu_count if self._are_gpus_usable else 0

    def get_coordinator(self) -> Coordinator:
        """Return this run's coordinator actor, which starts on the first call."""
        if self._coordinator is None:
            self._coordinator = Coordinator.start_actor()
            self.callback(self._coordinator.stop_actor)
        return self._coordinator

    def wait_for_pool(
        self, task_count: int, *, use_gpu: bool, decodes_images: bool = False
    ) -> PoolConfig:
        """Wait until the cluster has room for a worker, and return `compute_pool_config`'s pool.

        Raises:
            JobError: No resources became free within the job's `wait_seconds`.
        """
        interrupts.raise_if_interrupted()
        gpu_count = self.count_gpus() if use_gpu else 0
        if not self.is_private:
            if gpu_count:
                self._wait_for_resource("GPU", self.settings.gpus or 1)
            else:
                self._wait_for_resource("CPU", 1)
        pool = compute_pool_config(
            self.settings,
            task_count,
            nodes=_list_live_nodes(),
            gpu_count=gpu_count,
            can_grow=not self.is_private,
            decodes_images=decodes_images,
        )
        if gpu_count and not self.is_private:
            bundle = {"CPU": pool.cpus_per_worker, "GPU": pool.gpus_per_worker}
            if not _reserve_briefly([bundle], _CPU_RELEASE_SECONDS):
                pool = replace(pool, cpus_per_worker=0)  # Other programs hold the GPUs' CPUs.
        _logger.debug("Using %s", pool)
        return pool

    def _check_gpus(self) -> bool:
        """Return whether PyTorch can use any node's GPU. Ray also counts Apple's and Intel's."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if self.is_private:
            return find_gpu_device() is not None
        task = ray.remote(num_cpus=0, num_gpus=_CHECK_GPU_FRACTION)(find_gpu_device)
        strategies = [
            NodeAffinitySchedulingStrategy(node_id, soft=False)
            for node_id, resources in _get_live_nodes().items()
            if resources.get("GPU")
        ]
        pending = [task.options(scheduling_strategy=strategy).remote() for strategy in strategies]
        try:
            while pending:
                finished, pending = ray.wait(pending, timeout=self.settings.wait_seconds)
                if not finished:
                    raise _create_timeout_error(self.settings, "GPU", 1)
                with suppress(ray.exceptions.RayError):  # The node died, or its driver crashed.
                    if ray.get(finished[0]):
                        return True
            return False
        finally:
            for result in pending:
                ray.cancel(result)

    def _wait_for_resource(self, resource: str, count: int) -> None:
        if not _reserve_briefly([{resource: 1.0}] * count, self.settings.wait_seconds):
            raise _create_timeout_error(self.settings, resource, count)


class StarvationMonitor:
    """Detects that the cluster has had none of the resource that `pool` needs for too long."""

    def __init__(self, settings: ResourceSettings, pool: PoolConfig) -> None:
        self._settings = settings
        self._resource = "GPU" if pool.gpus_per_worker else "CPU"
        self._last_available_time = time.monotonic()

    def find_error(self) -> JobError | None:
        """Query Ray, and return an error once the resource was absent for `wait_seconds`."""
        if count_resource(self._resource):
            self._last_available_time = time.monotonic()
        if time.monotonic() - self._last_available_time > self._settings.wait_seconds:
            return _create_timeout_error(self._settings, self._resource, 1)
        return None


def count_resource(resource: str) -> int:
    """Return the cluster's total of `resource`, such as "CPU" or "GPU"."""
    import ray

    return int(ray.cluster_resources().get(resource, 0))


def list_node_resources(resource: str) -> list[float]:
    """Return each live node's amount of `resource`."""
    return [node.get(resource, 0) for node in _list_live_nodes()]


def _reserve_briefly(bundles: list[dict[str, float]], timeout_seconds: float) -> bool:
    """Return whether `bundles` became free in time. An autoscaler starts nodes for them."""
    import ray.util

    group = ray.util.placement_group(bundles)
    try:
        return bool(group.wait(timeout_seconds))
    finally:
        ray.util.remove_placement_group(group)


def _list_live_nodes() -> list[NodeResources]:
    return list(_get_live_nodes().values())


def _get_live_nodes() -> dict[str, NodeResources]:
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _is_ray_initialized() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def _create_timeout_error(settings: ResourceSettings, resource: str, count: int) -> JobError:
    unit = resource if count == 1 else f"{resource}s"
    return JobError(
        f"Waited {settings.wait_seconds:g} s for {count} free {unit}. The cluster has "
        f"{count_resource('CPU')} CPUs and {count_resource('GPU')} GPUs in total. Add nodes, or "
        "change `gpus` or `wait_seconds` in [resources]."
    )
