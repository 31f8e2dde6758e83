"""Print the rows of `predict` and `search` as tables."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from midface.io.console import print_line, print_table
from midface.models.model import PROBABILITIES_SUFFIX
from midface.probes.attribute_kinds import AttributeKind

_PREDICTION_COLUMNS = ("Image", "Status", "Box", "Score", "Faces seen")
_HIT_COLUMNS = ("Image", "Dataset", "Split", "Score")


def print_predictions(table: pa.Table, kinds: Mapping[str, AttributeKind]) -> None:
    """Print each row of `table`, whose attributes have `kinds`."""
    rows = []
    for row in table.to_pylist():
        box = " ".join(f"{coordinate:.0f}" for coordinate in row["box"] or ())
        score = "" if row["score"] is None else f"{row['score']:.3f}"
        face_count = "" if row["faces_seen"] is None else str(row["faces_seen"])
        predictions = _format_predictions(row, kinds)
        rows.append((_format_face(row), row["status"], box, score, face_count, predictions))
    is_binary = set(kinds.values()) == {"binary"}
    columns = (*_PREDICTION_COLUMNS, "Probabilities" if is_binary else "Predictions")
    print_table(columns, rows, text_column_count=len(columns))


def print_hits(table: pa.Table) -> None:
    """Print `table`, a result of `midface.search`."""
    if not table.num_rows:
        print_line("No face matches.")
        return
    attributes = table.column_names[table.column_names.index("score") + 1 :]
    rows = []
    for row in table.to_pylist():
        values = [row[name] for name in ("dataset", "split", "score", *attributes)]
        cells = [value if isinstance(value, str) else f"{value:.3f}" for value in values]
        rows.append([_format_face(row), *cells])
    print_table((*_HIT_COLUMNS, *attributes), rows, text_column_count=3)


def _format_face(row: Mapping[str, Any]) -> str:
    suffix = "" if row.get("face_index") is None else f" #{row['face_index']}"
    return f"{row['image_id']}{suffix}"


def _format_predictions(row: Mapping[str, Any], kinds: Mapping[str, AttributeKind]) -> str:
    """List the classes and numbers, then the binary attributes by decreasing probability."""
    values = []
    probabilities = {}
    for name, kind in kinds.items():
        if (value := row[name]) is None:
            continue
        if kind == "binary":
            probabilities[name] = value
        elif kind == "categorical":
            values.append(f"{name}={value} ({row[name + PROBABILITIES_SUFFIX][value]:.2f})")
        else:
            values.append(f"{name}={value:.0f}" if abs(value) >= 1000 else f"{name}={value:.4g}")
    for name in sorted(probabilities, key=lambda name: -probabilities[name]):
        values.append(f"{name}={probabilities[name]:.2f}")
    return ", ".join(values)
