"""Choose and create the executor for a stage."""

from enum import StrEnum

from midface.execution import interrupts
from midface.execution.executor import Executor
from midface.execution.in_process import InProcessExecutor
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.vision.engines.devices import is_cuda_available


class ExecutorKind(StrEnum):
    """The implementations of `Executor`."""

    IN_PROCESS = "in-process"
    RAY_DATA = "Ray Data"
    RAY_TUNE = "Ray Tune"


def can_skip_ray(cluster: Cluster, *, supports_gpu: bool) -> bool:
    """Return whether small work may run in the driver.

    It may not if the user chose a Ray, or if the work `supports_gpu` and would get one.
    """
    if cluster.is_user_provided:
        return False
    if not supports_gpu:
        return True
    requested_gpus = cluster.settings.gpus
    return not (is_cuda_available() if requested_gpus is None else requested_gpus)


def create_executor(
    kind: ExecutorKind, name: str, cluster: Cluster, reporter: ProgressReporter
) -> Executor:
    """Return an executor of `kind`, and start `cluster` if the executor needs Ray.

    Ray's dashboard shows the work under `name`.
    """
    if kind is ExecutorKind.IN_PROCESS:
        return InProcessExecutor(cluster.settings)
    cluster.start(reporter)
    interrupts.raise_if_interrupted()
    # Each of these imports takes a second or more.
    if kind is ExecutorKind.RAY_DATA:
        coordinator = cluster.get_coordinator()  # Its process starts during the import.
        from midface.execution.ray.data_executor import RayDataExecutor

        return RayDataExecutor(cluster, coordinator, name)
    from midface.execution.ray.tune_executor import RayTuneExecutor

    return RayTuneExecutor(cluster, name)
