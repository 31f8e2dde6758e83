"""Convert probes and their scores to and from the rows of the probes, results and fused tables."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from midface.config.job import FitSettings
from midface.io.locations import Location
from midface.probes.attribute_kinds import AttributeKind
from midface.probes.linear_models import LinearModel, LogisticModel, RegressionModel, SoftmaxModel
from midface.probes.metrics import AnyScores
from midface.probes.probe import BinaryProbe, MulticlassProbe, Probe, RidgeProbe
from midface.probes.selection import select_best_candidate
from midface.store import layout, parts
from midface.store.parts import PartMetadata
from midface.store.probe_tables import SCORE_CLASSES

# A row of a table. Its `kind` may be missing or None if the attribute is binary.
Row = dict[str, Any]

_PROBE_CLASSES: dict[AttributeKind, type[Probe]] = {
    "binary": BinaryProbe,
    "categorical": MulticlassProbe,
    "numeric": RidgeProbe,
}
_MODEL_CLASSES: dict[AttributeKind, type[LinearModel]] = {
    "binary": LogisticModel,
    "categorical": SoftmaxModel,
    "numeric": RegressionModel,
}
# The columns that are read as NumPy arrays, where they are lists.
_ARRAY_COLUMNS = frozenset(
    {
        "weights",
        "bias",
        "slope",
        "offset",
        "present",
        "absent",
        "held_out_scores",
        "held_out_labels",
    }
)


def get_kind(row: Row) -> AttributeKind:
    """Return the kind of the attribute in `row`."""
    return row.get("kind") or "binary"


def encode_scores(split: str, scores: AnyScores) -> Row:
    """Return `scores` as columns named "<split>_<metric>"."""
    return {f"{split}_{name}": value for name, value in vars(scores).items()}


def parse_scores(split: str, row: Row) -> AnyScores:
    """Return the scores in the "<split>_<metric>" columns of `row`."""
    score_class = SCORE_CLASSES[get_kind(row)]
    return score_class(*(row[f"{split}_{field.name}"] for field in fields(score_class)))


def select_best_row(rows: Sequence[Row], settings: FitSettings) -> Row:
    """Return the best of one attribute's candidate `rows`: by validation or by the paper's rule."""
    if settings.selection == "validation":
        scores = [parse_scores("val", row) for row in rows]
        return rows[select_best_candidate(scores, settings.objective)]
    if get_kind(rows[0]) == "numeric":
        return min(rows, key=lambda row: row["train_rmse"])
    return max(rows, key=lambda row: row["train_accuracy"])


def encode_array(values: Any) -> Any:
    """Return a matrix as the list of its rows, which Arrow requires, and anything else as it is."""
    return list(values) if isinstance(values, np.ndarray) and values.ndim == 2 else values


def encode_probe(probe: Probe) -> Row:
    """Return the columns of `probe` in the probes table."""
    scores = encode_scores("train", probe.train) | encode_scores("val", probe.val)
    columns = {name: encode_array(value) for name, value in vars(probe).items()}
    return columns | {"width": probe.weights.shape[-1]} | scores


def read_probes(store: Location, metadata: PartMetadata) -> list[Probe]:
    """Read the probes of the (attribute, layer) part that `metadata` describes, by ascending C."""
    return parse_probes(parts.read_part(store, metadata).table, layout.parse_kind(metadata.path))


def parse_probes(table: pa.Table, kind: AttributeKind) -> list[Probe]:
    """Return a probe for each row of `table`, which has the probes schema of `kind`."""
    probes = []
    for struct in table.to_struct_array():
        row: Row = {**_parse_struct(struct), "kind": kind}
        row |= {split: parse_scores(split, row) for split in ("train", "val")}
        probes.append(_parse_dataclass(_PROBE_CLASSES[kind], row))
    return probes


def read_fused_row(store: Location, metadata: PartMetadata) -> Row:
    """Read the fused row that `metadata` describes, with each layer's `weights` as an array."""
    table = parts.read_part(store, metadata).table
    layers = [_parse_struct(term) for term in table["layers"][0].values]
    kind = layout.parse_kind(metadata.path)
    return dict(table.drop("layers").to_pylist()[0], layers=layers, kind=kind)


def parse_fused_model(row: Row) -> LinearModel:
    """Return the linear model in a `row` from `read_fused_row`."""
    weights = {(term["backbone"], term["layer"]): term["weights"] for term in row["layers"]}
    return _parse_dataclass(_MODEL_CLASSES[get_kind(row)], row | {"weights": weights})


def _parse_dataclass[T: Probe | LinearModel](dataclass_type: type[T], row: Row) -> T:
    create_instance: Callable[..., T] = dataclass_type
    return create_instance(**{field.name: row[field.name] for field in fields(dataclass_type)})


def _parse_struct(struct: pa.StructScalar) -> Row:
    return {
        name: _parse_array(value.values)
        if name in _ARRAY_COLUMNS and pa.types.is_list(value.type)
        else value.as_py()
        for name, value in struct.items()
    }


def _parse_array(values: pa.Array) -> NDArray[Any]:
    if pa.types.is_list(values.type):
        return np.asarray(values.flatten()).reshape(len(values), -1)
    return np.asarray(values)
