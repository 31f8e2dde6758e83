"""Check a job before it runs: each of its settings must have an effect."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from midface.api.output_guard import check_job_store
from midface.config.job import Flags, Job
from midface.config.presets import apply_preset
from midface.config.settings import Settings
from midface.errors import InputError
from midface.io.locations import Location
from midface.models.model import MODEL_FILE, read_model
from midface.models.pretrained import locate_model
from midface.query.store import read_recorded_job
from midface.store.marker import read_default_preset

if TYPE_CHECKING:
    from midface.vision.backbones.base import Layer

_SettingPath = tuple[str, ...]


def check_job(job: Job, flags: Flags | None = None) -> None:
    """Check every flag, and every value that differs from the default and from the store's record.

    Args:
        job: The job, with absolute paths.
        flags: The flags that set any of its settings.

    Raises:
        InputError: A setting has no effect, or the job would write over one of its inputs.
    """
    check_job_store(job)
    flags = flags or {}
    recorded_job = read_recorded_job(Location(job.store))
    recorded_values = {path: value for path, value, _ in _list_settings(recorded_job)}
    for path, value, default in _list_settings(job):
        is_new = value not in (default, recorded_values.get(path, default))
        if (path in flags or is_new) and (reason := _find_reason_for_no_effect(job, path)):
            name = flags.get(path) or f"`{path[-1]}` in [{'.'.join(path[:-1])}]"
            raise InputError(f"{name} has no effect, because {reason}. Remove it.")


def _list_settings(job: Job | None) -> Iterator[tuple[_SettingPath, object, object]]:
    """Yield the path, the value and the default of each key in the tables of `job`."""
    tables: dict[_SettingPath, Settings] = {}
    for name, content in job or ():
        if isinstance(content, Settings):
            tables[name,] = content
        elif isinstance(content, dict):
            tables |= {(name, key): table for key, table in content.items()}
    for table_path, table in tables.items():
        for key, field in type(table).model_fields.items():
            yield (*table_path, key), getattr(table, key), field.default


def _find_reason_for_no_effect(job: Job, path: _SettingPath) -> str | None:
    only_tags = bool(job.datasets) and all(map(job.get_exported_model_path, job.datasets))
    match path:
        case ("fit" | "report", _) if only_tags:
            return "no dataset has labels, so nothing is fitted"
        case ("backbones", _, _) if only_tags:
            return "an exported model in `probes_from` uses its own backbones"
        case ("align", "detector" | "weights") if only_tags and _uses_only_exported_detectors(job):
            return "an exported model in `probes_from` uses its own detector"
        case ("align", "check_landmarks") if only_tags and not _may_have_landmarks(job):
            return "no dataset has landmarks"
        case ("datasets", name, "unknown" | "categorical" | "numeric" | "tag_lists") if (
            not job.datasets[name].labels
        ):
            return f"dataset {name!r} has no labels file"
        case ("backbones", name, "grid") if not _has_feature_map(job, name):
            return f"every layer of backbone {name!r} is a vector"
        case ("fit", "fuse") if job.fit.fuse and job.fit.selection == "training":
            return 'selection "training" never fuses'
        case ("fit", "fuse") if job.fit.fuse and len(_list_job_layers(job)) < 2:
            return "the job has only one layer"
        case ("fit", "rows" | "rows_of") if not _has_several_grid_rows(job):
            return "no layer is pooled to a grid of several rows"
        case ("train", "batch_norm") if job.train and job.train.network != "nn1":
            return f"{job.train.network} always has batch normalization"
        case ("resources", "gpus_per_actor") if job.resources.gpus == 0:
            return "`gpus` is 0"
    return None


def _uses_only_exported_detectors(job: Job) -> bool:
    paths = filter(None, map(job.get_exported_model_path, job.datasets))
    models = (read_model(locate_model(path) / MODEL_FILE) for path in paths)
    return not job.train and all(model and model.detector for model in models)


def _may_have_landmarks(job: Job) -> bool:
    return any(settings and settings.landmarks for settings in (job.train, *job.datasets.values()))


def _has_feature_map(job: Job, backbone: str) -> bool:
    return any(layer.shape[1:] != (1, 1) for layer in _list_layers(job, backbone))


def _has_several_grid_rows(job: Job) -> bool:
    return any(layer.pooled_shape[1] > 1 for layer in _list_job_layers(job))


def _list_job_layers(job: Job) -> list["Layer"]:
    return [layer for backbone in job.backbones for layer in _list_layers(job, backbone)]


def _list_layers(job: Job, backbone: str) -> tuple["Layer", ...]:
    from midface.models.backbones import build_untrained_backbone  # It imports PyTorch.

    preset = read_default_preset(Location(job.store))
    return build_untrained_backbone(apply_preset(job.backbones[backbone], preset)).layers
