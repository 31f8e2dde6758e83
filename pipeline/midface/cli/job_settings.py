"""Convert a command's options into a job, a scope and resource settings."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from midface.cli.options import (
    AlignOptions,
    BackboneOptions,
    DatasetFilter,
    DatasetOptions,
    FitOptions,
    PathOptions,
    RerunOptions,
    ResourceOptions,
    format_flag,
    get_flag_values,
)
from midface.config.job import Flags, Job, ResourceSettings
from midface.errors import InputError
from midface.io.locations import resolve_path
from midface.io.text import normalize_unicode
from midface.sources.shards.files import get_directory_name
from midface.store.stored_job import load_job
from midface.vision.backbones.registry import get_default_backbone_name
from midface.workflow.scope import Scope, Stage

# How a validation error names the origin of the settings.
FLAG_SOURCE = "these flags"


def load_job_argument(job_path: str, paths: PathOptions) -> Job:
    """Load the job of the file or store at `job_path`, with `paths` overriding its paths."""
    return load_job(job_path, **get_flag_values(paths))


def create_job(
    job_path: str | None,
    paths: PathOptions,
    dataset_name: str | None,
    dataset: DatasetOptions,
    backbone: BackboneOptions,
    align: AlignOptions,
    fit: FitOptions,
) -> tuple[Job, Flags]:
    """Apply the flags of `midface run` to the job at `job_path` or, if that is None, to a new job.

    Returns:
        The job, and the flag of each setting that a flag set.

    Raises:
        InputError: A required flag is missing, a value is invalid, or the job has several tables
            to which a flag could apply.
    """
    data_directory = resolve_path(paths.data or ".")
    settings: dict[str, Any]
    if job_path is None:
        values = get_flag_values(dataset, paths)
        required = "images", "store"
        if missing_flags := [format_flag(name) for name in required if name not in values]:
            raise InputError(f"Pass a job file, or add {' and '.join(missing_flags)}.")
        if not dataset_name:
            dataset_name = get_directory_name(resolve_path(values["images"], data_directory))
        settings = Job.model_construct(store=values["store"]).model_dump()
    else:
        settings = load_job_argument(job_path, paths).model_dump()

    options_by_table: dict[tuple[str, ...], object] = {("align",): align, ("fit",): fit}
    if dataset_values := get_flag_values(dataset):
        name = _select_dataset(settings["datasets"], dataset_name, dataset_values)
        options_by_table["datasets", name] = dataset
    elif dataset_name is not None:
        raise InputError(
            "--name has no effect without a dataset's setting, such as --labels. "
            "To run one dataset of the job, pass --dataset."
        )
    if backbone_values := get_flag_values(backbone):
        name = _select_backbone(settings["backbones"], backbone_values)
        options_by_table["backbones", name] = backbone

    flags = {}
    for table_path, options in options_by_table.items():
        table = reduce(lambda parent, key: parent.setdefault(key, {}), table_path, settings)
        for field_name, value in get_flag_values(options).items():
            key = "size" if field_name == "detector_size" else field_name
            table[key] = value
            flags[*table_path, key] = format_flag(field_name)
    return Job.parse(settings, FLAG_SOURCE).resolve_paths(data_directory), flags


def _select_dataset(datasets: Mapping[str, Any], name: str | None, values: dict[str, Any]) -> str:
    """Return the dataset to which the flag `values` apply. With `images`, it may be a new one."""
    if name:
        name = normalize_unicode(name)
        if name not in datasets and "images" not in values:
            raise InputError.from_unknown_name("dataset", name, datasets)
        return name
    if len(datasets) != 1:
        raise InputError(
            f"The job has {len(datasets)} datasets ({', '.join(datasets)}). Add --name with the "
            f"one to which {format_flag(next(iter(values)))} applies."
        )
    return next(iter(datasets))


def _select_backbone(backbones: dict[str, Any], values: dict[str, Any]) -> str:
    """Return the backbone to which the flag `values` apply.

    Another network replaces the job's backbone, whose weights and layers would not fit it.
    """
    network = values.get("network")
    names = [name for name, table in backbones.items() if network in (None, table["network"])]
    if len(names) == 1:
        return names[0]
    if len(backbones) > 1:
        raise InputError(
            f"The job has {len(backbones)} backbones ({', '.join(backbones)}), so "
            f"{format_flag(next(iter(values)))} is ambiguous. Add --network with the network of "
            "exactly one of them, or describe the backbones in a job file."
        )
    backbones.clear()
    return get_default_backbone_name(values["network"])


def create_scope(
    stage: Stage | None = None,
    filters: DatasetFilter = DatasetFilter(),
    rerun: RerunOptions = RerunOptions(),
    *,
    drop_unused: bool = False,
) -> Scope:
    """Return the scope of `stage`, or of all stages if it is None.

    Raises:
        InputError: The stage does not support one of `filters`, or `drop_unused`.
    """
    return Scope(
        stage,
        **get_flag_values(filters),
        force=rerun.force,
        retry_failed=rerun.retry_failed,
        prune=rerun.prune,
        drop_unused=drop_unused,
    )


def override_resources(defaults: ResourceSettings, options: ResourceOptions) -> ResourceSettings:
    """Return `defaults` with `options` applied.

    The result is separate from the job, so that the store does not record these flags.

    Raises:
        InputError: A count is out of range.
    """
    return ResourceSettings.parse(defaults.model_dump() | get_flag_values(options), FLAG_SOURCE)
