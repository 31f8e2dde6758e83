"""Format the result of `midface.audit` for the terminal and for a contact sheet."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from midface.io.console import print_line, print_table

_SUSPECT_SCORE = 0.5


def print_suspects(ranking: pl.DataFrame) -> None:
    """Print each row of `ranking`."""
    rows = [
        [
            row["image_id"] + (f" #{row['face_index']}" if "face_index" in row else ""),
            row["attribute"],
            _format_value(row["label"]),
            _format_prediction(row),
            f"{row['error_score']:.3f}",
        ]
        for row in ranking.iter_rows(named=True)
    ]
    columns = ("Image", "Attribute", "Label", "Prediction", "Error score")
    print_table(columns, rows, text_column_count=4)
    print_line("")


def print_suspect_counts(ranking: pl.DataFrame) -> None:
    """Print how many labels of each attribute are more likely wrong than right."""
    counts = ranking.group_by("attribute").agg(
        pl.len(), suspect_count=(pl.col("error_score") > _SUSPECT_SCORE).sum()
    )
    rows = [
        [name, f"{count:,}", f"{suspect_count:,}", f"{100 * suspect_count / count:.1f}"]
        for name, count, suspect_count in counts.sort("attribute").iter_rows()
    ]
    print_table(("Attribute", "Labels", "Likely wrong", "%"), rows, text_column_count=1)


def format_captions(ranking: pl.DataFrame) -> list[list[str]]:
    """Return the lines below each row's face on a contact sheet."""
    return [
        [
            f"{rank}. {row['attribute']}",
            f"labelled {_format_value(row['label'])}",
            f"predicted {_format_prediction(row)}",
        ]
        for rank, row in enumerate(ranking.iter_rows(named=True), 1)
    ]


def _format_prediction(row: Mapping[str, Any]) -> str:
    if "prediction" in row:
        is_number = row["probability"] is None
        return _format_value(float(row["prediction"]) if is_number else row["prediction"])
    is_present = row["probability"] >= 0.5
    confidence = row["probability"] if is_present else 1 - row["probability"]
    return f"{_format_value(is_present)} ({confidence:.2f})"


def _format_value(value: bool | float | str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else f"{value:.4g}"
