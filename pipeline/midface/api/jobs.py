"""The Python counterparts of `midface run` and `midface train`."""

import os

from midface.api.job_checks import check_job
from midface.api.progress import TerminalReporter
from midface.config.job import Job
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.io.storage_errors import translate_full_disk
from midface.store.manifest import Manifest
from midface.store.stored_job import load_job
from midface.workflow.run import check_probes_exist, run_job
from midface.workflow.scope import Scope


@translate_full_disk()
def run(
    job: Job | str | os.PathLike[str], *, address: str | None = None, progress: bool = True
) -> Manifest:
    """Bring a job's store up to date. Work that is current is skipped.

    Args:
        job: A job, or the path of a job file or of a store.
        address: A Ray cluster to attach to. A Ray that this process has started takes precedence.
            With neither, a private local Ray starts if one is needed.
        progress: Whether to show progress on standard error.

    Returns:
        The store's manifest.

    Raises:
        InputError: The job or one of its files is wrong.
        JobError: The job could not finish. Finished work is kept.

    Example:
        >>> manifest = midface.run("jobs/lfwa.toml")
        >>> manifest.datasets["lfwa"].attributes["Smiling"].layer
    """
    job = _resolve_job(job)
    cluster = Cluster(job.resources, address)
    manifest = run_job(job, Scope(), _create_reporter(progress), cluster).manifest
    assert manifest is not None
    check_probes_exist(job, Scope(), manifest)
    return manifest


@translate_full_disk()
def train(
    job: Job | str | os.PathLike[str], *, address: str | None = None, progress: bool = True
) -> str:
    """Train the network of a job's [train] table, resuming from its checkpoint if it has one.

    Args:
        job: A job, or the path of a job file or of a store.
        address: A Ray cluster, as for `run`.
        progress: Whether to show progress on standard error.

    Returns:
        The path or URL of the weights file in the store.

    Raises:
        InputError: The job has no [train] table, or one of its files is wrong.
        JobError: Training could not finish. Its checkpoint is kept.
    """
    from midface.training.run import train_backbone

    job = _resolve_job(job)
    cluster = Cluster(job.resources, address)
    return train_backbone(job, Scope(), _create_reporter(progress), cluster).weights.url


def _resolve_job(job: Job | str | os.PathLike[str]) -> Job:
    job = job.resolve_paths() if isinstance(job, Job) else load_job(job)
    check_job(job)
    return job


def _create_reporter(progress: bool) -> ProgressReporter:
    return TerminalReporter() if progress else ProgressReporter()
