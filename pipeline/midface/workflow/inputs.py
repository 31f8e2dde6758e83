"""Read and validate everything that a job names, before anything is written or started."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from midface.annotations.dataset import Dataset, check_dataset_paths, read_dataset
from midface.config.job import RANDOM, BackboneSettings, Job
from midface.config.presets import Preset, apply_preset
from midface.errors import InputError
from midface.io.locations import Location
from midface.models.backbones import LoadedBackbone, load_backbone
from midface.models.detectors import LoadedDetector, load_detector
from midface.models.loading import (
    LoadedModel,
    load_model,
    load_recorded_detector,
    with_search_settings,
)
from midface.models.model import MODEL_FILE, LayerKey, read_model
from midface.models.pretrained import locate_model
from midface.store.manifest import read_manifest
from midface.store.marker import check_store, read_default_preset
from midface.vision.backbones.registry import get_family
from midface.workflow.scope import Scope

Backbones = dict[str, LoadedBackbone]  # By backbone name.


@dataclass(frozen=True)
class JobInputs:
    """A job's datasets that are in scope, and their networks by dataset name.

    Attributes:
        job: The job.
        datasets: The datasets in scope.
        backbones: The job's backbones, or those of the exported model that tags the dataset.
        detectors: Likewise. None for a dataset whose images all have landmarks.
        exported_models: The model of each dataset whose `probes_from` is not a dataset.
        embedding_layers: For each dataset that needs grouping, the layer that identifies people.
            None if the job has no face network.
        extracted_backbones: Those of `backbones` whose features the store keeps. They also tap the
            dataset's embedding layer, with one more backbone if that needs another crop.
    """

    job: Job
    datasets: list[Dataset]
    backbones: dict[str, Backbones]
    detectors: dict[str, LoadedDetector | None]
    exported_models: dict[str, LoadedModel]
    embedding_layers: dict[str, LayerKey | None]
    extracted_backbones: dict[str, Backbones]


def read_inputs(job: Job, scope: Scope) -> JobInputs:
    """Read the datasets of `job` that are in `scope`, and load their networks.

    Raises:
        InputError: A file is wrong, or a filter or setting names something that does not exist.
    """
    if not job.datasets:
        raise InputError("This job only trains. Use `midface train`, or add [datasets.NAME].")
    scope.check_filter("dataset", job.datasets)
    check_store(Location(job.store))
    preset = read_default_preset(Location(job.store))
    if preset == "paper":
        job = _restate_default_mirror(job)
    names = [name for name in job.datasets if scope.includes(dataset=name)]
    for name in names:
        check_dataset_paths(name, job.datasets[name])
    datasets = [read_dataset(name, job.datasets[name]) for name in names]
    _check_dataset_names(job, scope, datasets)
    inputs = _load_networks(job, datasets, preset)
    _check_backbones(inputs, scope)
    return inputs


def _restate_default_mirror(job: Job) -> Job:
    """Return `job` as version 0.2.0 recorded it, so that an unchanged store is not rewritten."""
    backbones = {
        name: settings.model_copy(update={"mirror": True})
        for name, settings in job.backbones.items()
        if settings.mirror is None and settings.preset is None
    }
    return job.model_copy(update={"backbones": job.backbones | backbones})


def _check_dataset_names(job: Job, scope: Scope, datasets: Sequence[Dataset]) -> None:
    attributes = [name for dataset in datasets for name in dataset.attributes]
    scope.check_filter("attribute", attributes)
    references = {
        "`subgroups` in [report]": job.report.subgroups or (),
        "[fit.rows_of]": job.fit.rows_of,
    }
    for setting, names in references.items():
        if not scope.dataset and (invalid_names := set(names).difference(attributes)):
            raise InputError(f"{setting} names {min(invalid_names)!r}, which no labels have.")


def _load_networks(job: Job, datasets: list[Dataset], preset: Preset) -> JobInputs:
    """Load each network on its first use, and share it among the datasets."""
    inputs = JobInputs(job, datasets, {}, {}, {}, {}, {})
    get_job_backbones = cache(partial(_load_job_backbones, job, preset))
    get_job_detector = cache(partial(load_detector, job.align))
    get_exported_model = cache(partial(_load_exported_model, job))
    get_face_network = cache(lambda: _tap_embedding(job, get_job_backbones()))
    for dataset in datasets:
        name, get_detector = dataset.name, get_job_detector
        if model_path := job.get_exported_model_path(name):
            loaded = inputs.exported_models[name] = get_exported_model(model_path)
            inputs.backbones[name] = dict(loaded.backbones)
            if loaded.model.detector:
                get_detector = cache(partial(_load_exported_detector, job, loaded, model_path))
        else:
            inputs.backbones[name] = get_job_backbones()
        extracted = inputs.backbones[name] if job.datasets[name].keep_features else {}
        awaits_labels = not (dataset.label_rows.height or job.datasets[name].probes_from)
        if dataset.needs_grouping:
            inputs.embedding_layers[name], extracted = get_face_network()
        elif awaits_labels and dataset.images.count_nulls("person"):
            extracted = get_face_network()[1]  # Later labels then need no image to be grouped.
        inputs.extracted_backbones[name] = extracted
        inputs.detectors[name] = get_detector() if dataset.images.count_nulls("landmarks") else None
    return inputs


def _check_backbones(inputs: JobInputs, scope: Scope) -> None:
    backbones = [
        item
        for dataset in inputs.datasets
        for item in inputs.extracted_backbones[dataset.name].items()
    ]
    scope.check_filter("backbone", (name for name, _ in backbones))
    selected = [loaded for name, loaded in backbones if scope.includes(backbone=name)]
    scope.check_filter(
        "layer", (layer.name for loaded in selected for layer in loaded.backbone.layers)
    )
    fingerprints: dict[str, str] = {}
    for name, loaded in backbones:
        if fingerprints.setdefault(name, loaded.fingerprint) != loaded.fingerprint:
            raise InputError(
                f"Two different backbones are named {name!r}, one of them in an exported model. "
                "Rename the job's, or set `keep_features = false` where the model is used."
            )


def _load_job_backbones(job: Job, preset: Preset) -> Backbones:
    backbones = {}
    for name, settings in job.backbones.items():
        try:
            backbones[name] = _load_job_backbone(job, name, apply_preset(settings, preset))
        except InputError as error:
            raise InputError(f"Backbone {name!r}: {error}") from error
    return backbones


def _load_job_backbone(job: Job, name: str, settings: BackboneSettings) -> LoadedBackbone:
    store = Location(job.store)
    loaded = load_backbone(settings, store)
    if loaded.forward and (manifest := read_manifest(store)):
        records = (entry.backbones.get(name) for entry in manifest.datasets.values())
        for record in filter(None, records):
            if (aligned := loaded.align_with_record(record)).fingerprint == record.recipe:
                return aligned
    return loaded


def _tap_embedding(job: Job, backbones: Backbones) -> tuple[LayerKey | None, Backbones]:
    """Return the first trained face network's embedding, and `backbones` with that layer tapped."""
    candidates = {
        name: loaded
        for name, loaded in backbones.items()
        if get_family(loaded.settings.network).may_identify_people
        and loaded.settings.weights != RANDOM
    }

    def load_variant(name: str, **settings: object) -> LoadedBackbone:
        return _load_job_backbone(job, name, backbones[name].settings.model_copy(update=settings))

    for name, loaded in candidates.items():
        record = loaded.record
        if layer := record.embedding:
            if layer not in record.layers:
                backbones = backbones | {name: load_variant(name, layers=[*record.layers, layer])}
            return (name, layer), backbones
    for name in candidates:  # The job's crop, size or layers may exclude the embedding.
        if layer := load_variant(name, crop=None, size=None, layers=None).record.embedding:
            variant = load_variant(name, crop=None, size=None, layers=[layer])
            return (f"{name}-identity", layer), backbones | {f"{name}-identity": variant}
    return None, backbones


def _load_exported_model(job: Job, url: str) -> LoadedModel:
    if (model := read_model(locate_model(url) / MODEL_FILE)) is None:
        labelled_datasets = [name for name, settings in job.datasets.items() if settings.has_labels]
        hint = f", or a dataset: {', '.join(labelled_datasets)}" if labelled_datasets else ""
        raise InputError(
            f"`probes_from` is {url}, and there is no exported model there. Name the directory "
            f"that `midface export` wrote{hint}."
        )
    return load_model(model, locate_model(url))


def _load_exported_detector(job: Job, loaded: LoadedModel, url: str) -> LoadedDetector:
    detector = load_recorded_detector(loaded.model.align, loaded.model.detector, locate_model(url))
    return with_search_settings(detector, job.align)
