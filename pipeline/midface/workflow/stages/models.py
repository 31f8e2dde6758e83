"""Plan each fitted dataset's `model.json` files, and find the models that tag each dataset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from midface.errors import InputError
from midface.io.locations import get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.models.model import AttributeProbe, Model, create_attribute_probe, read_model
from midface.store import layout
from midface.store.manifest import Choice, FusedChoice
from midface.store.models import list_stored_models
from midface.store.probe_rows import parse_fused_model, read_fused_row, read_probes
from midface.workflow.inputs import JobInputs
from midface.workflow.planner import Planner
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.select.plan import PlannedSelection


@dataclass(frozen=True)
class ModelSet:
    """The models that tag one dataset.

    Attributes:
        list_names: Returns their names. During planning it includes those that may exist.
        get_model: Returns the model of a name. May raise UnresolvedError.
    """

    list_names: Callable[[], list[str]]
    get_model: Callable[[str], Model]

    @classmethod
    def from_models(cls, models: Sequence[Model]) -> "ModelSet":
        """Return the set of `models`, which exist already."""
        by_name: dict[str, Model] = {model.name: model for model in models}
        return cls(lambda: list(by_name), by_name.__getitem__)


def plan_models(
    planner: Planner,
    catalogs: Sequence[Catalog],
    selections: Mapping[str, PlannedSelection],
    inputs: JobInputs,
) -> dict[str, ModelSet]:
    """Plan the models of `selections`, and return the models that tag each of `catalogs`.

    Raises:
        InputError: A dataset takes its probes from one that is out of scope and not fitted.
    """
    models = {
        dataset: _plan_fitted_models(planner, dataset, selection, inputs)
        for dataset, selection in selections.items()
    }
    for dataset in (catalog.name for catalog in catalogs):
        if loaded := inputs.exported_models.get(dataset):
            models[dataset] = ModelSet.from_models([loaded.model])
        elif source_dataset := planner.job.datasets[dataset].probes_from:
            models[dataset] = models.get(source_dataset) or _read_stored_models(
                planner, inputs, dataset, source_dataset
            )
        elif dataset not in models:
            models[dataset] = ModelSet.from_models([])
    return models


def _plan_fitted_models(
    planner: Planner, dataset: str, selection: PlannedSelection, inputs: JobInputs
) -> ModelSet:
    def list_names() -> list[str]:
        return [layout.BEST, layout.FUSED] if selection.list_blends() else [layout.BEST]

    @planner.index.memoize
    def get_model(name: str) -> Model:
        fitted, detector = selection.get_selection(), inputs.detectors[dataset]
        choices: Mapping[str, Choice | FusedChoice] = fitted.attributes
        model_name: Literal["best", "fused"] = "best"
        if name == layout.FUSED and fitted.fused:
            choices, model_name = fitted.fused.attributes, "fused"
        probes = map_in_threads(
            partial(_read_probe, planner), choices.values(), get_request_concurrency(planner.store)
        )
        attributes = dict(zip(choices, probes, strict=True))
        is_binary = all(probe.kind == "binary" for probe in attributes.values())
        return Model(
            format_version=1 if is_binary else 2,
            name=model_name,
            align=planner.job.align,
            detector=detector.record if detector else None,
            backbones={key: loaded.record for key, loaded in inputs.backbones[dataset].items()},
            attributes=attributes,
        )

    def serialize_model(name: str) -> str | None:
        return get_model(name).model_dump_json() if name in list_names() else None

    for name in list_names():
        planner.add_document(layout.get_model_path(name, dataset), partial(serialize_model, name))
    return ModelSet(list_names, get_model)


def _read_probe(planner: Planner, choice: Choice | FusedChoice) -> AttributeProbe:
    part = planner.index.get_part(choice.probe)
    if isinstance(choice, Choice):
        probe = next(probe for probe in read_probes(planner.store, part) if probe.C == choice.C)
        model = probe.to_linear_model((choice.backbone, choice.layer))
    else:
        model = parse_fused_model(read_fused_row(planner.store, part))
    return create_attribute_probe(model)


def _read_stored_models(
    planner: Planner, inputs: JobInputs, dataset: str, source_dataset: str
) -> ModelSet:
    """Return the stored models of `source_dataset`, which is out of scope and tags `dataset`."""
    store = planner.store
    models = [
        model
        for name, model_dataset in list_stored_models(store)
        if model_dataset == source_dataset
        and (model := read_model(store / layout.get_model_path(name, model_dataset)))
    ]
    available_layers = {
        (backbone, loaded.fingerprint, layer.name)
        for backbone, loaded in inputs.backbones[dataset].items()
        for layer in loaded.backbone.layers
    }
    required_layers = {
        (backbone, model.backbones[backbone].recipe, layer)
        for model in models
        for backbone, layer in model.list_layers()
    }
    if not models or not required_layers <= available_layers:
        raise InputError(
            f"Dataset {dataset!r} takes its probes from {source_dataset!r}, which is not fitted on "
            f"the job's backbones yet. Add --dataset {source_dataset}, or leave --dataset out."
        )
    return ModelSet.from_models(models)
