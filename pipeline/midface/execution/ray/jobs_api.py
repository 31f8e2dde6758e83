"""List, follow and stop the jobs of a cluster, through the Ray Jobs API."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from ray.job_submission import JobDetails, JobSubmissionClient

from midface.errors import InputError, JobError
from midface.execution.ray.runtime import unset_environment

_logger = logging.getLogger(__name__)
_STATUS_POLL_SECONDS = 0.5

# The keys of a submitted job's metadata.
COMMAND_KEY = "midface_command"
STORE_KEY = "midface_store"


@dataclass(frozen=True)
class JobSummary:
    """A job that midface submitted. The field names are the keys of `jobs list --json`.

    `start_time` and `end_time` are in seconds since the epoch.
    """

    id: str
    status: str
    command: str
    store: str
    start_time: float | None
    end_time: float | None


@dataclass(frozen=True)
class Submission:
    """A job that a cluster has accepted."""

    client: JobSubmissionClient
    job_id: str

    def read_logs(self) -> str:
        """Return the job's log so far. Raises JobError if the connection is lost."""
        with self._wrap_errors():
            return str(self.client.get_job_logs(self.job_id))

    def follow_logs(self, on_text: Callable[[str], object]) -> int:
        """Pass the job's log to `on_text` as it arrives, and return the job's exit code.

        Raises:
            JobError: The connection is lost, or the job ended without explaining why in its log.
        """

        async def stream_logs() -> None:
            async for text in self.client.tail_job_logs(self.job_id):
                on_text(text)

        with self._wrap_errors():
            asyncio.run(stream_logs())
            details = self._wait_until_ended()
        if details.status == "SUCCEEDED":
            return 0
        if details.driver_exit_code in (1, 2):
            return int(details.driver_exit_code)
        raise JobError(f"Job {self.job_id} ended as {details.status}: {details.message}")

    def stop_job(self) -> str:
        """Stop the job if it runs, and return its final status. Raises JobError if that fails."""
        with self._wrap_errors():
            self.client.stop_job(self.job_id)
            return _get_status(self._wait_until_ended())

    def _wait_until_ended(self) -> JobDetails:
        while not (details := self.client.get_job_info(self.job_id)).status.is_terminal():
            time.sleep(_STATUS_POLL_SECONDS)
        return details

    def _wrap_errors(self) -> AbstractContextManager[None]:
        return wrap_client_errors(f"Lost the connection to job {self.job_id}, which may still run")


def connect_to_dashboard(address: str) -> JobSubmissionClient:
    """Return a client of the dashboard at the URL `address`.

    Raises:
        InputError: `address` is not a URL.
        JobError: The dashboard is unreachable.
    """
    if not address.startswith(("http://", "https://")):
        raise InputError(f"--address {address} is not a dashboard URL, such as http://HEAD:8265.")
    with (
        wrap_client_errors(f"Cannot connect to {address}"),
        unset_environment("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"),  # They override `address`.
    ):
        return JobSubmissionClient(address)


def list_jobs(client: JobSubmissionClient) -> list[JobSummary]:
    """Return the jobs that midface submitted, oldest first. Raises JobError if that fails."""
    with wrap_client_errors(f"Cannot list the jobs of {client.get_address()}"):
        jobs = sorted(client.list_jobs(), key=lambda job: job.start_time or 0)
    return [
        JobSummary(
            str(job.submission_id),
            _get_status(job),
            job.metadata[COMMAND_KEY],
            job.metadata[STORE_KEY],
            job.start_time and job.start_time / 1000,
            job.end_time and job.end_time / 1000,
        )
        for job in jobs
        if job.metadata and COMMAND_KEY in job.metadata
    ]


def find_submission(client: JobSubmissionClient, job_id: str) -> Submission:
    """Return the job `job_id`. Raises InputError unless midface submitted it to this cluster."""
    if job_id not in {job.id for job in list_jobs(client)}:
        raise InputError(
            f"{client.get_address()} has no midface job {job_id!r}. See `midface jobs list`."
        )
    return Submission(client, job_id)


@contextmanager
def wrap_client_errors(message_prefix: str) -> Iterator[None]:
    """Silence Ray's client, and raise any failure as a JobError after `message_prefix`."""
    if not _logger.isEnabledFor(logging.DEBUG):
        logging.disable(logging.INFO)
    try:
        yield
    except Exception as error:  # Ray raises its own errors, and those of two HTTP libraries.
        hint = ""
        if "authentication" in f"{type(error).__name__} {error}".lower():
            hint = " Set RAY_AUTH_TOKEN to the cluster's token."
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise JobError(f"{message_prefix}: {reason}.{hint}") from error
    finally:
        logging.disable(logging.NOTSET)


def _get_status(job: JobDetails) -> str:
    return str(job.status).lower()
