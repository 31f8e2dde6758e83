"""Run a job: read its inputs, plan it, and execute the plan."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from midface.config.job import Job
from midface.errors import InputError
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.io.locations import Location
from midface.store import layout
from midface.store.index import StoreIndex
from midface.store.manifest import Manifest, read_manifest
from midface.store.writer import StoreWriter
from midface.workflow.changes import Change
from midface.workflow.context import RunContext, StageLog
from midface.workflow.inputs import JobInputs, read_inputs
from midface.workflow.landmark_check import check_dataset_landmarks
from midface.workflow.plan import plan_run
from midface.workflow.planner import Plan
from midface.workflow.scope import Scope

_logger = logging.getLogger(__name__)
_MAX_LISTED_REASONS = 3


@dataclass(frozen=True)
class RunResult:
    """The changes that a run made. `manifest` is None if it stopped before the fit stage."""

    manifest: Manifest | None
    changes: list[Change]
    stage_logs: list[StageLog]


def plan_job(job: Job, scope: Scope, reporter: ProgressReporter) -> Plan:
    """Return the plan that `run_job` would execute, after the same checks of the inputs."""
    return _read_and_plan(job, scope, reporter)[1]


def run_job(
    job: Job, scope: Scope, reporter: ProgressReporter, cluster: Cluster | None = None
) -> RunResult:
    """Bring `scope` of the job's store up to date.

    Args:
        job: The job, with absolute paths.
        scope: The stage and the filters of the command.
        reporter: Receives the progress.
        cluster: Starts only if a stage needs Ray. The default has the job's resources.

    Raises:
        InputError: The job's input is wrong.
        JobError: The job could not finish. Finished work is kept.
    """
    inputs, plan = _read_and_plan(job, scope, reporter)
    if not (plan.changes or plan.index.unsaved_directories):
        return RunResult(plan.get_manifest(), [], [])
    with cluster or Cluster(job.resources) as active_cluster:
        context, plan = execute_plan(
            plan, lambda: plan_run(inputs, scope, plan.index), active_cluster, reporter
        )
    context.writer.delete_staged_files()
    return RunResult(plan.get_manifest(), list(dict.fromkeys(context.changes)), context.stage_logs)


def check_probes_exist(job: Job, scope: Scope, manifest: Manifest | None) -> None:
    """Raise InputError if a dataset in `scope` has labels, and `manifest` has no probe for it."""
    for name, settings in job.datasets.items():
        if not (manifest and settings.has_labels and scope.includes(dataset=name)):
            continue
        entry = manifest.datasets[name]
        if not entry.attributes:
            reasons = [f"{attribute} ({reason})" for attribute, reason in entry.skipped.items()]
            raise InputError(
                f"No attribute of dataset {name!r} could be fitted, such as "
                f"{', '.join(reasons[:_MAX_LISTED_REASONS])}. Add labels to "
                f"{settings.labels or settings.images}, and run again. The features are kept."
            )


def execute_plan(
    plan: Plan, plan_again: Callable[[], Plan], cluster: Cluster, reporter: ProgressReporter
) -> tuple[RunContext, Plan]:
    """Take over the store, and execute each step of `plan`.

    An earlier run may have been writing until the takeover. If it changed the store after `plan`
    was made, the result of `plan_again` is executed instead.

    Returns:
        The context of the execution, and the last plan that was executed.
    """
    index = plan.index
    writer = StoreWriter.claim_store(index.store)
    if index.refresh() or read_manifest(index.store) != plan.stored_manifest:
        _logger.debug("The store changed after it was planned, so it is planned again")
        plan = plan_again()
    context = RunContext(index, writer, cluster, reporter)
    while True:
        for step in plan.steps:
            step.execute(context)
        if plan.plan_remainder is None:
            break
        plan = plan.plan_remainder()
    index.save_changes(writer)
    return context, plan


def _read_and_plan(job: Job, scope: Scope, reporter: ProgressReporter) -> tuple[JobInputs, Plan]:
    with reporter.show_activity("Reading the job's files"):
        inputs = read_inputs(job, scope)
        plan = plan_run(inputs, scope, StoreIndex(Location(job.store)))
    file_counts = Counter(layout.parse_directory(change.path) for change in plan.changes)
    _logger.debug("Planned changes to files: %s", dict(file_counts))
    for dataset in inputs.datasets:
        for note in (f"{len(dataset.images):,} images", *dataset.notes):
            reporter.print_note(f"{dataset.name}: {note}")
        if layout.get_faces_directory(dataset.name) in file_counts:
            check_dataset_landmarks(dataset, plan.index, job.align, reporter)
    return inputs, plan
