"""`midface train`: train a backbone on face identification."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from midface.cli.options import (
    AddressOption,
    Directory,
    File,
    Float,
    Integer,
    OptionalJobArgument,
    PathOptions,
    RerunOptions,
    ResourceOptions,
    Toggle,
    VerboseFlag,
    format_flag,
    get_flag_values,
)
from midface.cli.parsing import convert_last_occurrence
from midface.errors import InputError
from midface.io.console import print_line

if TYPE_CHECKING:
    from midface.config.job import Job


@Parameter(name="*", group="Training settings")
@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The fields of `TrainSettings` that have flags."""

    images: Directory = None
    """A directory with a subdirectory for each person."""
    identities: File = None
    """Each image's person, if its directory does not name the person."""
    splits: File = None
    """Use only this file's train split."""
    landmarks: File = None
    """Five points for each image."""
    network: str | None = None
    """nn1 (the default) or mobilefacenet."""
    widths: Annotated[
        list[int] | None,
        Parameter(metavar="N N N N N N", n_tokens=6, converter=convert_last_occurrence),
    ] = None
    """nn1's filter counts in Conv 1 to 6."""
    batch_norm: Toggle = None
    """Train nn1 with batch normalization, then fold it into the weights."""
    learning_rate: Annotated[Float, Parameter(metavar="RATE")] = None
    """Default: 0.015."""
    minutes: Float = None
    """The maximum training time."""
    epochs: Integer = None
    """The maximum number of epochs. Default: 100."""
    batch_size: Integer = None
    """Faces in a step, over all workers. Default: 128."""
    people: Integer = None
    """Use only the N people with the most images."""
    workers: Integer = None
    """Default: one for each GPU, or one if there is no GPU."""
    seed: Integer = None
    """Default: 0."""


def train_network(
    job_path: OptionalJobArgument = None,
    /,
    *,
    paths: PathOptions = PathOptions(),
    training: TrainOptions = TrainOptions(),
    out: File = None,
    force: bool = False,
    prune: bool = False,
    resources: ResourceOptions = ResourceOptions(),
    address: AddressOption = None,
    verbose: VerboseFlag = False,
) -> None:
    """Train a face network to identify people.

    Args:
        out: Also copy the weights to this .safetensors file.
        force: Start from scratch instead of from the checkpoint.
        prune: Allow the removal of a large fraction of the images.
    """
    from midface.api.job_checks import check_job
    from midface.api.output_guard import check_output
    from midface.api.progress import TerminalReporter
    from midface.cli.job_settings import create_scope, override_resources
    from midface.execution.ray.cluster import Cluster
    from midface.io.locations import Location
    from midface.io.outputs import write_output_file

    job = _create_training_job(job_path, paths, training)
    output_file = None if out is None else Location.from_user_path(out)
    if output_file and not output_file.url.endswith(".safetensors"):
        raise InputError(f"--out {output_file} must end in .safetensors.")
    check_job(job, {("train", key): format_flag(key) for key in get_flag_values(training)})
    if output_file:
        inputs, images = job.list_input_paths(), job.list_image_paths()
        check_output(output_file, store=Location(job.store), inputs=inputs, images=images)

    from midface.training.run import train_backbone  # Slow, so after validation.

    scope = create_scope(rerun=RerunOptions(force=force, prune=prune))
    cluster = Cluster(override_resources(job.resources, resources), address)
    result = train_backbone(job, scope, TerminalReporter(), cluster)
    if output_file:
        write_output_file(output_file, result.weights.read_bytes())
    progress = result.progress
    print_line(
        f"Trained on {progress.faces:,} faces ({progress.faces / progress.per_epoch:.3g} epochs) "
        f"in {progress.seconds / 60:.1f} minutes. "
        f"It identifies {result.val_accuracy.format_percent(1)} "
        f"of {result.val_accuracy.count:,} held-out images, among {result.person_count:,} people."
    )
    print_line(f"Weights: {output_file or result.weights}")


def _create_training_job(job_path: str | None, paths: PathOptions, training: TrainOptions) -> "Job":
    """Return a job whose [train] table has the values of `training`.

    With `job_path`, they override that job's table. Without it they replace the table, and an
    existing store keeps the rest of its job.
    """
    from midface.cli.job_settings import FLAG_SOURCE, load_job_argument
    from midface.config.job import Job
    from midface.io.locations import Location, resolve_path
    from midface.store import layout

    train_settings = get_flag_values(training)
    data_directory = resolve_path(paths.data or ".")
    if job_path:
        job = load_job_argument(job_path, paths)
        if job.train:
            train_settings = job.train.model_dump() | train_settings
        settings = job.model_dump()
    elif not (training.images and paths.store):
        raise InputError("Pass a job file, or --images and --store.")
    elif (Location.from_user_path(paths.store) / layout.JOB).get_type():
        settings = load_job_argument(paths.store, PathOptions()).model_dump()
    else:
        settings = {"store": paths.store}
    settings["train"] = train_settings or None
    return Job.parse(settings, FLAG_SOURCE).resolve_paths(data_directory)
