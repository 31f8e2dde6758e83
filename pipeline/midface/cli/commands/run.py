"""`midface run`, and the commands that run one stage: `align`, `extract`, `fit` and `tag`."""

from typing import TYPE_CHECKING

from midface.cli.options import (
    AddressOption,
    AlignOptions,
    BackboneOptions,
    DatasetFilter,
    DatasetOptions,
    DropUnusedFlag,
    ExtractFilters,
    FitFilters,
    FitOptions,
    JobArgument,
    OptionalJobArgument,
    PathOptions,
    RerunOptions,
    ResourceOptions,
    ShardFilters,
    VerboseFlag,
)
from midface.execution.imports import freeze_new_objects
from midface.io.console import print_line
from midface.workflow.scope import Scope, Stage

if TYPE_CHECKING:
    from midface.config.job import Flags, Job
    from midface.execution.ray.cluster import Cluster


def run_all_stages(
    job_path: OptionalJobArgument = None,
    /,
    *,
    paths: PathOptions = PathOptions(),
    name: str | None = None,
    dataset: DatasetOptions = DatasetOptions(),
    backbone: BackboneOptions = BackboneOptions(),
    align: AlignOptions = AlignOptions(),
    fit: FitOptions = FitOptions(),
    filters: DatasetFilter = DatasetFilter(),
    rerun: RerunOptions = RerunOptions(),
    resources: ResourceOptions = ResourceOptions(),
    address: AddressOption = None,
    drop_unused: DropUnusedFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Run every stage, from images and labels to a manifest. Current files are skipped.

    Args:
        name: The dataset that the dataset flags describe. Default: the job's only one or, in a
            new job, the name of the images' directory.
    """
    from midface.cli.job_settings import create_job

    job, flags = create_job(job_path, paths, name, dataset, backbone, align, fit)
    _run_with_options(
        job, None, filters, rerun, resources, address, drop_unused=drop_unused, flags=flags
    )


def run_align_stage(
    job_path: JobArgument,
    /,
    *,
    paths: PathOptions = PathOptions(),
    filters: ShardFilters = ShardFilters(),
    rerun: RerunOptions = RerunOptions(),
    resources: ResourceOptions = ResourceOptions(),
    address: AddressOption = None,
    verbose: VerboseFlag = False,
) -> None:
    """Detect the face and landmarks of each image."""
    from midface.cli.job_settings import load_job_argument

    job = load_job_argument(job_path, paths)
    _run_with_options(job, "align", filters, rerun, resources, address)


def run_extract_stage(
    job_path: JobArgument,
    /,
    *,
    paths: PathOptions = PathOptions(),
    filters: ExtractFilters = ExtractFilters(),
    rerun: RerunOptions = RerunOptions(),
    resources: ResourceOptions = ResourceOptions(),
    address: AddressOption = None,
    verbose: VerboseFlag = False,
) -> None:
    """Write the feature tables."""
    from midface.cli.job_settings import load_job_argument

    job = load_job_argument(job_path, paths)
    _run_with_options(job, "extract", filters, rerun, resources, address)


def run_fit_stage(
    job_path: JobArgument,
    /,
    *,
    paths: PathOptions = PathOptions(),
    filters: FitFilters = FitFilters(),
    rerun: RerunOptions = RerunOptions(),
    resources: ResourceOptions = ResourceOptions(),
    address: AddressOption = None,
    verbose: VerboseFlag = False,
) -> None:
    """Fit and fuse the probes, and update the manifest and the predictions."""
    from midface.cli.job_settings import load_job_argument

    job = load_job_argument(job_path, paths)
    _run_with_options(job, "fit", filters, rerun, resources, address)


def run_tag_stage(
    job_path: JobArgument,
    /,
    *,
    paths: PathOptions = PathOptions(),
    filters: ShardFilters = ShardFilters(),
    rerun: RerunOptions = RerunOptions(),
    resources: ResourceOptions = ResourceOptions(),
    address: AddressOption = None,
    verbose: VerboseFlag = False,
) -> None:
    """Write the predictions."""
    from midface.cli.job_settings import load_job_argument

    job = load_job_argument(job_path, paths)
    _run_with_options(job, "tag", filters, rerun, resources, address)


def run_and_print_results(job: "Job", scope: Scope, cluster: "Cluster") -> None:
    """Run `scope` of `job` on `cluster`, and print the results."""
    with freeze_new_objects():
        from midface.api.progress import TerminalReporter
        from midface.cli.display.results import print_results
        from midface.store import layout
        from midface.workflow.run import check_probes_exist, run_job

    result = run_job(job, scope, TerminalReporter(), cluster)
    if result.manifest:
        print_results(job, scope, result.manifest)
    if not result.changes:
        _print_up_to_date(scope)
    print_line(f"Store: {job.store}")
    if result.manifest:
        print_line(f"Report: {job.store}/{layout.REPORT}")
    check_probes_exist(job, scope, result.manifest)


def _plan_and_print(job: "Job", scope: Scope) -> None:
    with freeze_new_objects():
        from midface.api.progress import TerminalReporter
        from midface.cli.display.partitions import print_plan
        from midface.workflow.run import plan_job

    if changes := plan_job(job, scope, TerminalReporter()).changes:
        print_plan(changes)
    else:
        _print_up_to_date(scope)
    print_line(f"Store: {job.store}")


def _print_up_to_date(scope: Scope) -> None:
    subject = "this part of the store" if scope.stage else "the store"
    print_line(f"Nothing to do: {subject} is up to date.")


def _run_with_options(
    job: "Job",
    stage: Stage | None,
    filters: DatasetFilter,
    rerun: RerunOptions,
    resources: ResourceOptions,
    address: str | None,
    *,
    drop_unused: bool = False,
    flags: "Flags | None" = None,
) -> None:
    from midface.cli.job_settings import create_scope, override_resources
    from midface.execution.ray.cluster import Cluster

    cluster = Cluster(override_resources(job.resources, resources), address)
    scope = create_scope(stage, filters, rerun, drop_unused=drop_unused)
    with freeze_new_objects():
        from midface.api.job_checks import check_job

    check_job(job, flags)
    if rerun.dry_run:
        _plan_and_print(job, scope)
    else:
        run_and_print_results(job, scope, cluster)
