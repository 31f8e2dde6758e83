"""Submit a job to a cluster through the Ray Jobs API."""

import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from midface.config.job import Job
from midface.execution.bundle import BUNDLE_DIRECTORY, write_bundle
from midface.execution.progress import ProgressReporter
from midface.execution.ray.jobs_api import (
    COMMAND_KEY,
    STORE_KEY,
    Submission,
    connect_to_dashboard,
    wrap_client_errors,
)
from midface.models.pretrained import PRETRAINED_DIRECTORY

_PACKAGE_DIRECTORY = Path(__file__).parents[2]


def submit_job(
    job: Job, address: str, command: Sequence[str], reporter: ProgressReporter
) -> Submission:
    """Start `midface COMMAND` on a cluster, with this package and the job's local files.

    No credentials are sent, so the cluster needs its own.

    Args:
        job: The job, with absolute paths.
        address: The URL of the cluster's dashboard.
        command: The command's name and flags.
        reporter: Receives a note for each file that cannot be sent.

    Raises:
        InputError: `address` is not a URL, or the local files are too large.
        JobError: The cluster refuses the job.
    """
    client = connect_to_dashboard(address)
    with tempfile.TemporaryDirectory(prefix="midface-submit-") as temporary_directory:
        package_copy = Path(temporary_directory, "midface")
        unused_names = [] if job.list_pretrained_names() else [PRETRAINED_DIRECTORY.name]
        ignore = shutil.ignore_patterns("__pycache__", *unused_names)
        shutil.copytree(_PACKAGE_DIRECTORY, package_copy, ignore=ignore)
        write_bundle(job, package_copy / BUNDLE_DIRECTORY, reporter)
        with wrap_client_errors(f"Cannot submit to {address}"):
            job_id = client.submit_job(
                entrypoint=shlex.join(["python", "-P", "-m", "midface.cli.submitted", *command]),
                # Ray deletes a working_dir under the driver when nodes share a disk.
                runtime_env={"py_modules": [str(package_copy)]},
                metadata={COMMAND_KEY: shlex.join(command), STORE_KEY: job.store},
            )
    return Submission(client, job_id)
