"""`midface demo`: run a job on synthetic faces."""

from typing import Annotated

from cyclopts import Parameter

from midface.cli.commands.run import run_and_print_results
from midface.cli.options import VerboseFlag
from midface.errors import InputError
from midface.io.console import print_line


def run_demo(
    *,
    store: Annotated[str, Parameter(metavar="PATH", show_default=True)] = "runs/demo",
    verbose: VerboseFlag = False,
) -> None:
    """Run every stage on drawn faces, which needs no dataset.

    Args:
        store: The directory or URL for the results.
    """
    from midface.api.job_checks import check_job
    from midface.cli.job_settings import create_scope
    from midface.demo.job import create_demo_job
    from midface.execution.ray.cluster import Cluster
    from midface.io.locations import Location, resolve_path
    from midface.query.store import read_recorded_job

    print_line("The demo draws cartoon faces, so its scores do not apply to real images.")
    job = create_demo_job(resolve_path(store))
    recorded_job = read_recorded_job(Location(job.store))
    if recorded_job and recorded_job.list_dataset_names() != job.list_dataset_names():
        raise InputError(
            f"The demo would replace the job and the manifest of the store {job.store}. "
            "Pass --store with a new directory."
        )
    check_job(job)
    run_and_print_results(job, create_scope(), Cluster(job.resources, None))
    print_line("\nThose were drawings. For real images:")
    print_line("  midface run --images IMAGES --labels LABELS.csv --store runs/mine")
