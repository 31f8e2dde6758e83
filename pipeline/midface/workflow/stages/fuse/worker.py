"""Blend each attribute's probes by their held-out scores, and then score the blend."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from midface.execution.executor import TaskResult, WorkerContext
from midface.io.locations import get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.models.model import LayerKey
from midface.probes.fusion import fit_blend
from midface.probes.metrics import Objective
from midface.store.parts import Inputs, Part, PartMetadata
from midface.store.probe_rows import (
    Row,
    encode_array,
    encode_scores,
    parse_fused_model,
    read_probes,
)
from midface.store.probe_tables import create_fused_schema
from midface.store.writer import StoreWriter
from midface.workflow.changes import Change
from midface.workflow.stages.fit.examples import Examples, score_on_test_rows
from midface.workflow.tasks import StoreResult, StoreUpdate


@dataclass(frozen=True)
class BlendProblem:
    """One attribute's part in the fused table."""

    attribute: str
    inputs: Inputs
    change: Change


@dataclass(frozen=True)
class FuseTask:
    """A block of attributes, with each one's probe parts, and each layer's test features."""

    dataset: str
    problems: list[BlendProblem]
    probe_parts: dict[str, dict[LayerKey, PartMetadata]]
    test_parts: dict[LayerKey, list[PartMetadata]]

    @property
    def changes(self) -> list[Change]:
        return [problem.change for problem in self.problems]

    @property
    def size(self) -> int:
        return len(self.problems)

    def describe(self) -> dict[str, str | int]:
        return {"dataset": self.dataset, "attributes": ", ".join(self.probe_parts)}


@dataclass(frozen=True)
class FuseWorker:
    """Runs the `FuseTask`s of one dataset."""

    objective: Objective
    examples: Examples
    writer: StoreWriter
    context: WorkerContext

    def __call__(self, task: FuseTask) -> StoreResult:
        rows = [self._fit_blend(name, parts) for name, parts in task.probe_parts.items()]
        # The blends are final by now. No test row is read before this point.
        models = [(row["attribute"], parse_fused_model(row)) for row in rows]
        scores = score_on_test_rows(self.writer.store, self.examples, task.test_parts, models)
        written_parts = self.writer.commit_parts(
            Part(
                problem.change.path,
                _create_table(row | encode_scores("test", test_scores)),
                problem.inputs,
            )
            for problem, row, test_scores in zip(task.problems, rows, scores, strict=True)
        )
        return TaskResult(StoreUpdate(written_parts), task.size)

    def _fit_blend(self, attribute: str, probe_parts: dict[LayerKey, PartMetadata]) -> Row:
        """A blend of linear probes is itself a linear probe, with weights for each layer."""
        store = self.writer.store
        paths = map_in_threads(
            partial(read_probes, store), probe_parts.values(), get_request_concurrency(store)
        )
        members = [
            (key, probe) for key, path in zip(probe_parts, paths, strict=True) for probe in path
        ]
        blend = fit_blend([probe for _, probe in members], self.objective)
        terms: dict[LayerKey, Row] = {}
        for (key, probe), weight, fraction in zip(
            members, blend.weights, blend.weight_fractions, strict=True
        ):
            if fraction:
                term = terms.setdefault(key, {"share": 0, "weights": 0})
                term["share"] += fraction
                term["weights"] += weight * probe.expand_weights(probe.weights)
        first_key, first_probe = members[0]
        biases = np.array([probe.bias for _, probe in members])
        # The members share their classes, priors and mean. The rest is replaced.
        return vars(first_probe.to_linear_model(first_key)) | {
            "attribute": attribute,
            "kind": first_probe.kind,
            "layers": [
                {
                    "backbone": backbone,
                    "layer": layer,
                    "share": term["share"],
                    "weights": blend.mix_classes(term["weights"]).astype(np.float32),
                }
                for (backbone, layer), term in terms.items()
            ],
            "offset": blend.offset + blend.mix_classes(blend.weights @ biases),
            "threshold": blend.threshold,
            "thresholds": blend.thresholds,
            **encode_scores("val", blend.val),
            **encode_scores("val_single", blend.val_single),
        }


def _create_table(row: Row) -> pa.Table:
    layers = [term | {"weights": encode_array(term["weights"])} for term in row["layers"]]
    return pa.Table.from_pylist([row | {"layers": layers}], create_fused_schema(row["kind"]))
