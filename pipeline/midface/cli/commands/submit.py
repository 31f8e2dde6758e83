"""`midface submit`: run a job on a cluster through the Ray Jobs API."""

import shlex
from collections.abc import Mapping
from typing import Annotated, Literal

from cyclopts import Parameter

from midface.cli.commands.jobs import print_log_text
from midface.cli.options import (
    AllFilters,
    DropUnusedFlag,
    JobArgument,
    PathOptions,
    RerunOptions,
    ResourceOptions,
    VerboseFlag,
    format_flag,
    get_flag_values,
)
from midface.errors import InputError
from midface.io.console import print_line
from midface.workflow.scope import Stage


def submit_to_cluster(
    job_path: JobArgument,
    stage: Annotated[Literal["run", Stage, "train"], Parameter(show_default=True)] = "run",
    /,
    *,
    address: Annotated[str, Parameter(metavar="URL")],
    detach: bool = False,
    paths: PathOptions = PathOptions(),
    filters: AllFilters = AllFilters(),
    rerun: RerunOptions = RerunOptions(),
    resources: ResourceOptions = ResourceOptions(),
    drop_unused: DropUnusedFlag = False,
    verbose: VerboseFlag = False,
) -> int:
    """Run a job, or one stage of it, on a Ray cluster.

    Args:
        stage: The command to run on the cluster.
        address: The URL of the cluster's dashboard.
        detach: Print the job's id and exit, instead of following its log.
    """
    from midface.api.progress import TerminalReporter
    from midface.cli.job_settings import create_scope, load_job_argument, override_resources

    job = load_job_argument(job_path, paths)
    # Validate the flags here, so that an error does not wait for the cluster.
    scope_stage = None if stage == "run" or stage == "train" else stage
    create_scope(scope_stage, filters, rerun, drop_unused=drop_unused)
    override_resources(job.resources, resources)
    if stage == "train" and (filters.dataset or rerun.retry_failed or rerun.dry_run or drop_unused):
        raise InputError("train takes only --force, --prune, --cpus, --gpus and --verbose here.")
    flag_values = get_flag_values(filters, rerun, resources)
    flag_values |= {"drop_unused": drop_unused, "verbose": verbose}

    from midface.execution.ray.submission import submit_job

    reporter = TerminalReporter()
    submission = submit_job(job, address, [stage, *_format_arguments(flag_values)], reporter)
    job_id, address_flag = submission.job_id, shlex.join(["--address", address])
    stop_command = f"midface jobs stop {job_id} {address_flag}"
    if not detach:
        reporter.print_note(
            f"Submitted. The job continues if this command exits. To stop it: {stop_command}"
        )
        return submission.follow_logs(print_log_text)
    reporter.print_note(f"To list the jobs: midface jobs list {address_flag}")
    reporter.print_note(f"To follow this one: midface jobs logs {job_id} --follow {address_flag}")
    reporter.print_note(f"To stop it: {stop_command}")
    print_line(job_id)
    return 0


def _format_arguments(flag_values: Mapping[str, object]) -> list[str]:
    """Return the command-line arguments that parse to `flag_values`."""
    arguments = []
    for name, value in flag_values.items():
        flag = format_flag(name)
        if value is True:
            arguments.append(flag)
        elif isinstance(value, list):
            arguments += [f"{flag}={item}" for item in value]
        elif value is not False:
            arguments.append(f"{flag}={value}")
    return arguments
