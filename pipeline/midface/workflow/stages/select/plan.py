"""Plan the candidates table, and summarize each attribute's selected probe for the manifest."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal

import pyarrow as pa

from midface.io.hashing import compute_fingerprint
from midface.io.locations import get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.probes.metrics import Scores, average_defined
from midface.store import layout, parts
from midface.store.manifest import Choice, FusedChoice, FusedEntry, LayerSummary
from midface.store.parts import Part, PartMetadata
from midface.store.probe_rows import Row, get_kind, parse_scores, read_fused_row
from midface.store.probe_tables import create_candidates_schema
from midface.workflow.changes import Change
from midface.workflow.context import RunContext
from midface.workflow.planned_index import forecast_inputs
from midface.workflow.planner import Planner
from midface.workflow.stages.fit.targets import FitTargets, select_usable_results
from midface.workflow.stages.fuse.plan import BlendLister
from midface.workflow.stages.select.rules import (
    create_choice,
    mark_best_of_layer,
    mark_selection,
    select_default_model,
)

_Candidates = dict[str, list[Row]]  # The rows of the candidates table, by attribute.


@dataclass(frozen=True)
class Selection:
    """The fields of a dataset's manifest entry that come from fitting."""

    mean_test_accuracy: float | None
    mean_test_majority_accuracy: float | None
    attributes: dict[str, Choice]
    skipped: dict[str, str]
    layers: list[LayerSummary]
    fused: FusedEntry | None
    default_model: Literal["best", "fused"]


@dataclass(frozen=True)
class PlannedSelection:
    """`get_selection` may raise UnresolvedError."""

    get_selection: Callable[[], Selection]
    list_blends: BlendLister


def plan_select(
    planner: Planner, targets: FitTargets, list_blends: BlendLister
) -> PlannedSelection:
    """Plan the candidates table of `targets.dataset`: its usable results, with their outcome."""
    index, settings = planner.index, planner.job.fit
    path = layout.get_part_path(layout.get_candidates_directory(targets.dataset), 0)

    @index.memoize
    def list_results() -> list[PartMetadata]:
        return [
            result
            for attribute in targets.get_examples().labels
            for _, result in select_usable_results(targets.get_final_states(attribute)).values()
        ]

    def compute_results_fingerprint() -> str:
        digests = [result.digest for result in list_results()]
        return compute_fingerprint(digests, settings.selection, settings.objective)

    def find_changes() -> list[Change]:
        inputs = forecast_inputs({"results": compute_results_fingerprint})
        reason = index.find_stale_reason(path, inputs)
        return [Change(path, reason)] if reason else []

    @index.memoize
    def get_candidates() -> _Candidates:
        if find_changes():
            return _rank_results(planner, list_results())
        candidates = defaultdict(list)  # This takes one request, instead of one for each result.
        for row in parts.read_part(planner.store, index.get_part(path)).table.to_pylist():
            candidates[row["attribute"]].append(row)
        return candidates

    def execute_step(context: RunContext) -> None:
        for change in find_changes():
            rows = list(chain(*get_candidates().values()))
            schema = create_candidates_schema(set(map(get_kind, rows)))
            table = pa.Table.from_pylist(rows, schema)
            inputs = {"results": compute_results_fingerprint()}
            context.write_part(Part(path, table, inputs), change.reason)

    planner.add_step(find_changes(), execute_step)
    get_selection = index.memoize(
        lambda: _summarize_selection(planner, targets, get_candidates(), list_blends())
    )
    return PlannedSelection(get_selection, list_blends)


def _rank_results(planner: Planner, results: list[PartMetadata]) -> _Candidates:
    store, settings = planner.store, planner.job.fit
    candidates = defaultdict[str, list[Row]](list)
    read_part = partial(parts.read_part, store)
    for part in map_in_threads(read_part, results, get_request_concurrency(store)):
        rows = [row | {"kind": layout.parse_kind(part.path)} for row in part.table.to_pylist()]
        mark_best_of_layer(rows, settings)
        candidates[rows[0]["attribute"]] += rows
    for rows in candidates.values():
        mark_selection(rows, settings)
    return candidates


def _summarize_selection(
    planner: Planner, targets: FitTargets, candidates: _Candidates, blends: dict[str, str]
) -> Selection:
    settings, examples = planner.job.fit, targets.get_examples()
    choices = {}
    for attribute, rows in candidates.items():
        is_provisional = any(state.changes for state in targets.get_final_states(attribute))
        choices[attribute] = create_choice(
            targets.dataset, rows, examples.labels[attribute], settings, is_provisional
        )
    unfitted = [attribute for attribute in examples.labels if attribute not in choices]
    test_scores = _list_classification_scores(choices)
    fused = _read_fused_entry(planner, blends) if blends else None
    return Selection(
        mean_test_accuracy=average_defined(scores.accuracy for scores in test_scores),
        mean_test_majority_accuracy=average_defined(
            scores.majority_accuracy for scores in test_scores
        ),
        attributes=choices,
        skipped=examples.skip_reasons | dict.fromkeys(unfitted, "not fitted yet"),
        layers=_summarize_layers(targets, candidates),
        fused=fused,
        default_model=select_default_model(fused, settings),
    )


def _summarize_layers(targets: FitTargets, candidates: _Candidates) -> list[LayerSummary]:
    best_rows: dict[tuple[str, str], list[Row]] = {layer.key: [] for layer in targets.layers}
    for row in chain(*candidates.values()):
        if row["best_of_layer"]:
            best_rows[row["backbone"], row["layer"]].append(row)
    return [
        LayerSummary(
            backbone=backbone,
            layer=layer,
            mean_val_accuracy=average_defined(row.get("val_accuracy") for row in rows),
            mean_test_accuracy=average_defined(row.get("test_accuracy") for row in rows),
        )
        for (backbone, layer), rows in best_rows.items()
        if rows
    ]


def _read_fused_entry(planner: Planner, blends: dict[str, str]) -> FusedEntry:
    store, fused_parts = planner.store, [planner.index.get_part(path) for path in blends.values()]
    choices = {}
    for row in map_in_threads(
        partial(read_fused_row, store), fused_parts, get_request_concurrency(store)
    ):
        scores = {split: parse_scores(split, row) for split in ("val", "val_single", "test")}
        values = {"threshold": None} | row | scores | {"probe": blends[row["attribute"]]}
        choices[row["attribute"]] = FusedChoice.model_validate(values)
    mean_accuracy = average_defined(
        scores.accuracy for scores in _list_classification_scores(choices)
    )
    return FusedEntry(mean_test_accuracy=mean_accuracy, attributes=choices)


def _list_classification_scores(choices: Mapping[str, Choice | FusedChoice]) -> list[Scores]:
    """Return the test scores of the binary and categorical attributes."""
    return [choice.test for choice in choices.values() if isinstance(choice.test, Scores)]
