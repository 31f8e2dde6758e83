"""The Arrow schemas of the probes, results, candidates and fused tables, by kind of attribute."""

from collections.abc import Collection
from dataclasses import fields

import pyarrow as pa

from midface.probes.attribute_kinds import AttributeKind
from midface.probes.metrics import AnyScores, RegressionScores, Scores

_Fields = list[tuple[str, pa.DataType]]

SCORE_CLASSES: dict[AttributeKind, type[AnyScores]] = {
    "binary": Scores,
    "categorical": Scores,
    "numeric": RegressionScores,
}

_VECTOR = pa.list_(pa.float32())
_MATRIX = pa.list_(_VECTOR)
_CLASS_VALUES = pa.list_(pa.float64())
_CLASS_FIELDS = [
    ("classes", pa.list_(pa.string())),
    ("thresholds", _CLASS_VALUES),
    ("priors", _CLASS_VALUES),
]
_PROBE_FIELDS: dict[AttributeKind, _Fields] = {
    "binary": [
        ("weights", _VECTOR),
        ("bias", pa.float64()),
        ("slope", pa.float64()),
        ("offset", pa.float64()),
        ("shift", pa.float64()),
        ("present", _VECTOR),
        ("absent", _VECTOR),
    ],
    "categorical": [
        *_CLASS_FIELDS,
        ("weights", _MATRIX),
        ("bias", _CLASS_VALUES),
        ("slope", pa.list_(_CLASS_VALUES)),
        ("offset", _CLASS_VALUES),
        ("held_out_scores", _MATRIX),
        ("held_out_labels", pa.list_(pa.int32())),
    ],
    "numeric": [
        ("weights", _VECTOR),
        ("bias", pa.float64()),
        ("mean", pa.float64()),
        ("held_out_scores", _VECTOR),
        ("held_out_labels", _VECTOR),
    ],
}
_FUSED_FIELDS: dict[AttributeKind, _Fields] = {
    "binary": [("offset", pa.float64()), ("threshold", pa.float64())],
    "categorical": [("offset", _CLASS_VALUES), *_CLASS_FIELDS],
    "numeric": [("offset", pa.float64()), ("mean", pa.float64())],
}


def create_probes_schema(kind: AttributeKind) -> pa.Schema:
    """Return the schema of the probes table for attributes of `kind`."""
    return pa.schema([*_create_fit_fields(kind), *_PROBE_FIELDS[kind]])


def create_results_schema(kind: AttributeKind) -> pa.Schema:
    """Return the schema of the results table for attributes of `kind`."""
    return pa.schema([*_create_fit_fields(kind), *_create_score_fields(kind, "test")])


def create_candidates_schema(kinds: Collection[AttributeKind]) -> pa.Schema:
    """Return the schema of the candidates table of a dataset with attributes of `kinds`.

    Unless they are all binary, it has `kind` and the columns of every kind's results.
    """
    flags = [(name, pa.bool_()) for name in ("chosen", "best_of_layer", "near_tie")]
    schema = pa.schema([*create_results_schema("binary"), *flags])
    if set(kinds) <= {"binary"}:
        return schema
    return pa.unify_schemas(
        [schema.append(pa.field("kind", pa.string())), create_results_schema("numeric")]
    )


def create_fused_schema(kind: AttributeKind) -> pa.Schema:
    """Return the schema of the fused table for attributes of `kind`."""
    term_fields = [
        ("backbone", pa.string()),
        ("layer", pa.string()),
        ("share", pa.float64()),
        ("weights", dict(_PROBE_FIELDS[kind])["weights"]),
    ]
    return pa.schema(
        [
            ("attribute", pa.string()),
            ("layers", pa.list_(pa.struct(term_fields))),
            *_FUSED_FIELDS[kind],
            *_create_score_fields(kind, "val", "val_single", "test"),
        ]
    )


def _create_fit_fields(kind: AttributeKind) -> _Fields:
    return [
        ("attribute", pa.string()),
        ("backbone", pa.string()),
        ("layer", pa.string()),
        ("C", pa.float64()),
        ("rows", pa.string()),
        ("width", pa.int64()),
        *([("threshold", pa.float64())] if kind == "binary" else []),
        ("converged", pa.bool_()),
        ("steps", pa.int64()),
        ("folds", pa.int64()),
        ("focus", _MATRIX),
        *_create_score_fields(kind, "train", "val"),
    ]


def _create_score_fields(kind: AttributeKind, *splits: str) -> _Fields:
    return [
        (f"{split}_{field.name}", pa.int64() if field.type is int else pa.float64())
        for split in splits
        for field in fields(SCORE_CLASSES[kind])
    ]
