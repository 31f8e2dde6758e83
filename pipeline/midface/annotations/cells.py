"""Interpret a column's cells as numbers, yes/no values or people's names."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.annotations.raw_table import RawTable
from midface.io.text import clean_name, fold_text

PRESENT = 1
ABSENT = -1
UNKNOWN = 0
MISSING_MARKERS = ("na", "n/a", "#n/a", "nan", "null", "?")  # In lower case.
_LABEL_BY_TEXT = {
    **dict.fromkeys(("1", "true", "yes", "y", "t"), PRESENT),
    **dict.fromkeys(("0", "-1", "false", "no", "n", "f"), ABSENT),
    **dict.fromkeys(MISSING_MARKERS, UNKNOWN),
}
# Up to one invalid cell in this many is a typo in an attribute. With more, it is no attribute.
_CELLS_PER_TYPO = 10
_SAMPLE_SIZE = 1000
_LABEL_TOLERANCE = 1e-5  # `normalize_cells` rounds a number to six digits.


def encode_signs(labels: pl.Series) -> NDArray[np.int8]:
    """Return the nullable Boolean `labels` as PRESENT, ABSENT and UNKNOWN."""
    labels = labels.alias("")  # Polars reads some names as patterns.
    return (2 * labels.cast(pl.Int8) - 1).fill_null(UNKNOWN).to_numpy(writable=True)


def parse_numbers(cells: pl.Series) -> pl.Series:
    """Return `cells` as Float32, with null for those that are not numbers."""
    ascii_cells = cells.str.replace_many([",", "\N{MINUS SIGN}"], [".", "-"])
    return ascii_cells.cast(pl.Float32, strict=False)


def normalize_cells(cells: pl.Series) -> dict[str, str]:
    """Map each distinct cell to lower case, or a number to its shortest form: "1,00E+00" to "1"."""
    text_by_cell = _fold_distinct_cells(cells)
    numbers = parse_numbers(pl.Series(text_by_cell.values(), dtype=pl.String))
    return {
        cell: text.lower() if number is None else f"{number + 0:g}"  # Adding 0 turns -0 into 0.
        for (cell, text), number in zip(text_by_cell.items(), numbers, strict=True)
    }


def parse_people(cells: pl.Series) -> pl.Series:
    """Return `cells` as `person`, with one spelling for all the Unicode variants of a name."""
    key_by_cell = _fold_distinct_cells(cells)
    name_by_key: dict[str, str] = {}
    for cell in sorted(key_by_cell, key=lambda cell: (len(clean_name(cell)), cell)):
        name_by_key.setdefault(key_by_cell[cell], clean_name(cell))
    name_by_cell = {cell: name_by_key[key] for cell, key in key_by_cell.items()}
    return cells.replace_strict(name_by_cell, default=None, return_dtype=pl.String).alias("person")


def _fold_distinct_cells(cells: pl.Series) -> dict[str, str]:
    return {cell: fold_text(cell) for cell in cells.drop_nulls().unique(maintain_order=True)}


def _has_other_numbers(cells: pl.Series, max_count: int) -> bool:
    """Return True only if over `max_count` cells are numbers other than 1, 0 and -1.

    This rules out a column of measurements without normalizing each of its distinct cells.
    """
    if cells.head(_SAMPLE_SIZE).n_unique() < _SAMPLE_SIZE // 10:
        return False
    magnitudes = cells.cast(pl.Float32, strict=False).fill_nan(None).abs()
    return ((magnitudes != 0) & ((magnitudes - 1).abs() > _LABEL_TOLERANCE)).sum() > max_count


def is_yes_no_column(cells: pl.Series) -> bool:
    """Return whether some cell is yes or no, and every other one is too or is unknown."""
    if _has_other_numbers(cells, 0):
        return False
    labels = {_LABEL_BY_TEXT.get(text) for text in normalize_cells(cells).values()}
    return None not in labels and bool(labels - {UNKNOWN})


def parse_label_column(
    table: RawTable, column_index: int, unknown_code: int | None
) -> pl.Series | None:
    """Return the column as labels, or None if it holds other data, such as ages or comments."""
    cells = table.columns[column_index]
    max_typo_count = max(1, cells.count() // _CELLS_PER_TYPO)
    if _has_other_numbers(cells, max_typo_count):
        return None
    text_by_cell = normalize_cells(cells)
    label_by_text = _LABEL_BY_TEXT
    if unknown_code is not None:
        label_by_text = _LABEL_BY_TEXT | {str(unknown_code): UNKNOWN}
    label_by_cell = {
        cell: label_by_text[text] for cell, text in text_by_cell.items() if text in label_by_text
    }
    labels = cells.replace_strict(label_by_cell, default=None, return_dtype=pl.Int8)
    invalid_rows = (labels.is_null() & cells.is_not_null()).arg_true()
    if len(invalid_rows):
        if len(invalid_rows) > max_typo_count or not label_by_cell:
            return None
        message = f"{cells[invalid_rows[0]]!r} is not yes or no. Correct it, or empty the cell."
        raise table.create_error(invalid_rows[0], column_index, message)
    if unknown_code is None and {"0", "-1"} <= set(text_by_cell.values()):
        negative_cell = next(cell for cell, text in text_by_cell.items() if text == "-1")
        raise table.create_error(
            (cells == negative_cell).arg_true()[0],
            column_index,
            "this column holds both 0 and -1, and either could mean unknown. "
            "Set `unknown` in the job (or --unknown) to that value, or leave such cells empty.",
        )
    return labels.fill_null(UNKNOWN)
