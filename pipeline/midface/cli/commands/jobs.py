"""`midface jobs`: list, follow and stop the jobs that were submitted to a cluster."""

import json
import time
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from midface.cli.options import JsonFlag, VerboseFlag
from midface.errors import InputError
from midface.io.console import print_line, print_table

if TYPE_CHECKING:
    from midface.execution.ray.jobs_api import JobSummary


def manage_jobs(
    action: Literal["list", "logs", "stop"],
    job_id: str | None = None,
    /,
    *,
    address: Annotated[str, Parameter(metavar="URL")],
    follow: bool = False,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> int:
    """List the submitted jobs of a cluster, print one's log, or stop one.

    Args:
        action: What to do.
        job_id: The id that `submit` printed, for logs and stop.
        address: The URL of the cluster's dashboard.
        follow: With logs, print the log until the job ends, and exit with the job's code.
    """
    if action == "list" and job_id is not None:
        raise InputError("`jobs list` takes no job id.")
    if action != "list" and job_id is None:
        raise InputError(f"`jobs {action}` needs a job id. See `midface jobs list`.")
    if follow and action != "logs":
        raise InputError("--follow applies only to `jobs logs`.")
    if as_json and action != "list":
        raise InputError("--json applies only to `jobs list`.")

    from midface.execution.ray.jobs_api import connect_to_dashboard, find_submission, list_jobs

    client = connect_to_dashboard(address)
    if job_id is None:
        _print_jobs(list_jobs(client), as_json)
        return 0
    submission = find_submission(client, job_id)
    if action == "stop":
        print_line(f"{job_id}: {submission.stop_job()}. Finished work is kept.")
    elif follow:
        return submission.follow_logs(print_log_text)
    else:
        print_log_text(submission.read_logs())
    return 0


def print_log_text(text: str) -> None:
    """Print a part of a job's log at once, without adding a line break."""
    print(text, end="", flush=True)


def _print_jobs(jobs: "list[JobSummary]", as_json: bool) -> None:
    if as_json:
        print(json.dumps([asdict(job) for job in jobs], indent=2))
    elif jobs:
        rows = [(job.id, job.status, job.command, job.store, *_format_times(job)) for job in jobs]
        columns = ("Job", "Status", "Command", "Store", "Started", "Duration")
        print_table(columns, rows, text_column_count=5)
    else:
        print_line("This cluster has no midface jobs.")


def _format_times(job: "JobSummary") -> tuple[str, str]:
    if job.start_time is None:
        return "", ""
    duration = timedelta(seconds=max(0, round((job.end_time or time.time()) - job.start_time)))
    return f"{datetime.fromtimestamp(job.start_time).astimezone():%Y-%m-%d %H:%M}", str(duration)
