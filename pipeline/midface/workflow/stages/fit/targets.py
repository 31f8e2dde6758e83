"""List a dataset's probes, one for each (attribute, layer), with the inputs that determine each.

The fit, fuse and select stages share this one list.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from midface.config.job import FitSettings
from midface.io.hashing import compute_checksum, compute_fingerprint
from midface.models.model import LayerKey
from midface.probes.attribute_kinds import AttributeKind
from midface.probes.attribute_labels import AttributeLabels, BinaryLabels, CategoricalLabels
from midface.store import layout
from midface.store.parts import Inputs, PartMetadata
from midface.workflow.changes import Change
from midface.workflow.inputs import Backbones
from midface.workflow.planned_index import LazyInputs, PlannedIndex, forecast_value, resolve_inputs
from midface.workflow.planner import Planner
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.fit.examples import Examples
from midface.workflow.stages.fit.labels import collect_examples

_METHOD_VERSIONS: dict[AttributeKind, int] = {"binary": 4, "categorical": 1, "numeric": 1}
_FITTING_SPLITS = ("train", "val")
# While these inputs are current, a stale probe's results may still be selected. A change of "aim",
# the selection rule and objective, moves the thresholds.
_COMPARABLE_INPUTS = ("backbone", "features", "aim")


@dataclass(frozen=True)
class LayerTarget:
    """A tapped layer. `list_parts` takes a split, and returns the layer's feature parts in it."""

    key: LayerKey
    width: int
    grid: tuple[int, ...]
    list_parts: Callable[[str], list[PartMetadata]]


@dataclass(frozen=True)
class ProbeTarget:
    """One attribute on one layer: its parts in the probes and results tables, and their inputs."""

    attribute: str
    layer: LayerKey
    probe_path: str
    result_path: str
    probe_inputs: LazyInputs
    test_inputs: LazyInputs


@dataclass(frozen=True)
class ProbeState:
    """A `ProbeTarget` compared with the store.

    Attributes:
        target: The target.
        probe_inputs: Its evaluated `probe_inputs`.
        test_inputs: Its evaluated `test_inputs`.
        probe: Its stored part in the probes table, if there is one.
        result: Its stored part in the results table, if there is one.
        needs_fit: Whether `probe` is stale. If not, only scoring may be needed.
        changes: The writes that would make it current.
    """

    target: ProbeTarget
    probe_inputs: Inputs
    test_inputs: Inputs
    probe: PartMetadata | None
    result: PartMetadata | None
    needs_fit: bool
    changes: list[Change]


@dataclass(frozen=True)
class FitTargets:
    """Everything that one dataset fits.

    Attributes:
        dataset: The dataset's name.
        layers: Its layers.
        probes: Each attribute's targets, in the order of `layers`. It includes skipped attributes.
        get_examples: Returns the labelled rows. May raise UnresolvedError.
        forecast_examples: Likewise, but assumes that an image yet to be aligned has a face.
        get_final_states: Returns an attribute's states after the fit stage. May raise
            UnresolvedError.
    """

    dataset: str
    layers: list[LayerTarget]
    probes: dict[str, list[ProbeTarget]]
    get_examples: Callable[[], Examples]
    forecast_examples: Callable[[], Examples]
    get_final_states: Callable[[str], list[ProbeState]]


def list_fit_targets(planner: Planner, catalog: Catalog, backbones: Backbones) -> FitTargets:
    """Return the targets of every attribute of `catalog` on every layer of `backbones`."""
    index, settings, dataset = planner.index, planner.job.fit, catalog.name
    faces_directory = layout.get_faces_directory(dataset)

    def create_getter(list_parts: Callable[..., list[PartMetadata]]) -> Callable[[], Examples]:
        return index.memoize(
            lambda: collect_examples(
                planner.store,
                catalog,
                list_parts(faces_directory, _FITTING_SPLITS),
                settings.min_examples,
            )
        )

    get_examples = create_getter(index.list_parts)
    get_estimate = create_getter(index.list_unchanged_parts)
    get_fingerprints = cache(lambda: _compute_label_fingerprints(get_examples()))
    get_estimated_fingerprints = cache(lambda: _compute_label_fingerprints(get_estimate()))

    def get_label_fingerprint(attribute: str, name: str) -> str:
        return forecast_value(get_fingerprints, get_estimated_fingerprints)[attribute][name]

    kinds = catalog.dataset.attribute_kinds
    layers = []
    probes: dict[str, list[ProbeTarget]] = {name: [] for name in kinds}
    for backbone, loaded in backbones.items():
        backbone_fingerprint = loaded.fingerprint
        for layer in loaded.backbone.layers:
            key = backbone, layer.name
            list_parts = partial(
                _list_split_parts, index, layout.get_features_directory(*key, dataset)
            )
            layers.append(LayerTarget(key, layer.width, layer.pooled_shape[1:], list_parts))
            fit_features = index.memoize(
                partial(_compute_features_fingerprint, list_parts, _FITTING_SPLITS)
            )
            test_features = index.memoize(
                partial(_compute_features_fingerprint, list_parts, ["test"])
            )
            for attribute, targets in probes.items():
                objective, method = _compute_settings_fingerprints(
                    settings, attribute, kinds[attribute]
                )
                probe_inputs: LazyInputs = {
                    "backbone": backbone_fingerprint,
                    "aim": objective,
                    "features": fit_features,
                    "labels": partial(get_label_fingerprint, attribute, "labels"),
                    "settings": method,
                }
                test_inputs: LazyInputs = {
                    "test features": test_features,
                    "test labels": partial(get_label_fingerprint, attribute, "test labels"),
                }
                probe_path, result_path = (
                    layout.get_probe_path(get_directory(dataset, kinds[attribute]), *key, attribute)
                    for get_directory in (layout.get_probes_directory, layout.get_results_directory)
                )
                targets.append(
                    ProbeTarget(attribute, key, probe_path, result_path, probe_inputs, test_inputs)
                )

    @index.memoize
    def get_final_states(attribute: str) -> list[ProbeState]:
        get_examples()  # Raises while the label fingerprints are only estimates.
        return [check_probe(index, target, resolve_inputs) for target in probes[attribute]]

    forecast_examples = partial(forecast_value, get_examples, get_estimate)
    return FitTargets(dataset, layers, probes, get_examples, forecast_examples, get_final_states)


def check_probe(
    index: PlannedIndex, target: ProbeTarget, evaluate_inputs: Callable[[LazyInputs], Inputs]
) -> ProbeState:
    """Compare `target` with `index`, using `resolve_inputs` or `forecast_inputs`."""
    probe, result = index.find_part(target.probe_path), index.find_part(target.result_path)
    probe_inputs = evaluate_inputs(target.probe_inputs)
    test_inputs = evaluate_inputs(target.test_inputs)
    if fit_reason := index.find_stale_reason(target.probe_path, probe_inputs):
        score_reason = index.find_stale_reason(target.result_path, {}) or "probe changed"
        changes = [Change(target.probe_path, fit_reason), Change(target.result_path, score_reason)]
    else:
        changes = find_scoring_changes(index, target, test_inputs)
    return ProbeState(target, probe_inputs, test_inputs, probe, result, bool(fit_reason), changes)


def find_scoring_changes(
    index: PlannedIndex, target: ProbeTarget, test_inputs: Inputs
) -> list[Change]:
    """Return the write of the result of `target`, unless it matches the stored probe."""
    inputs = test_inputs | {"probe": index.get_digest(target.probe_path)}
    reason = index.find_stale_reason(target.result_path, inputs)
    return [Change(target.result_path, reason)] if reason else []


def select_usable_results(
    states: Sequence[ProbeState],
) -> dict[LayerKey, tuple[PartMetadata, PartMetadata]]:
    """Return the (probe, result) parts of one attribute that may be selected or blended.

    After a partial refit, stale results never compete with current ones. An attribute that has
    only stale ones keeps those that were fitted and scored on the current rows and features.
    """
    current, stale = {}, {}
    for state in states:
        probe, result = state.probe, state.result
        if probe and result and not state.changes:
            current[state.target.layer] = probe, result
        elif probe and result and _is_comparable(state, probe, result):
            stale[state.target.layer] = probe, result
    return current or stale


def _is_comparable(state: ProbeState, probe: PartMetadata, result: PartMetadata) -> bool:
    if any(probe.inputs.get(name) != state.probe_inputs[name] for name in _COMPARABLE_INPUTS):
        return False
    return result.inputs == state.test_inputs | {"probe": probe.digest}


def _compute_settings_fingerprints(
    settings: FitSettings, attribute: str, kind: AttributeKind
) -> tuple[str, str]:
    """Return the "aim" and "settings" inputs of the probes of `attribute`."""
    version = _METHOD_VERSIONS[kind]
    row_choices = settings.get_row_choices(attribute)
    if kind == "numeric":  # Ridge regression has its own objective, solver and path.
        return "rmse", compute_fingerprint(version, row_choices)
    return (
        compute_fingerprint(settings.selection, settings.objective),
        compute_fingerprint(version, settings.solver, settings.C, row_choices),
    )


def _list_split_parts(index: PlannedIndex, directory: str, split: str) -> list[PartMetadata]:
    return index.list_parts(directory, [split])


def _compute_features_fingerprint(
    list_parts: Callable[[str], list[PartMetadata]], splits: Sequence[str]
) -> str:
    return compute_fingerprint(*([part.digest for part in list_parts(split)] for split in splits))


def _compute_label_fingerprints(examples: Examples) -> dict[str, Inputs]:
    """Return, for each attribute, the fingerprints of what fitting and what scoring read."""
    folds_checksum = compute_checksum(examples.folds)
    test_ids_fingerprint = compute_fingerprint(examples.face_keys["test"])
    return {
        attribute: {
            "labels": compute_fingerprint(
                compute_checksum(labels.train),
                compute_checksum(labels.val),
                _get_statistics(labels),
                labels.validation_folds and (labels.validation_folds, folds_checksum),
            ),
            "test labels": compute_fingerprint(
                test_ids_fingerprint,
                compute_checksum(examples.test_labels[attribute]),
                *(labels.classes if isinstance(labels, CategoricalLabels) else ()),
            ),
        }
        for attribute, labels in examples.labels.items()
    }


def _get_statistics(labels: AttributeLabels) -> object:
    """Return what a probe takes from the train split, apart from the usable rows' labels."""
    if isinstance(labels, BinaryLabels):
        return labels.prior
    if isinstance(labels, CategoricalLabels):
        return labels.classes, labels.priors
    return labels.mean
