"""Interpret a column's cells as the values of a categorical or a numeric attribute."""

import re
from collections.abc import Callable

import polars as pl

from midface.annotations.cells import MISSING_MARKERS, parse_numbers
from midface.errors import InputError
from midface.io.spreadsheets import unescape_formula
from midface.io.text import clean_name, fold_text

# Takes a row's index and a message, and returns the error that locates that row for the user.
ErrorFactory = Callable[[int, str], InputError]

# pandas writes the code 3 as 3.0 in a column with empty cells. Three zeros could be thousands.
_INTEGER_CODE = re.compile(r"([+-]?[0-9]{1,18})([.,]00?)?")
_THOUSANDS_PATTERN = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def fold_class_name(name: str) -> str:
    """Return a key that is equal for spellings of one class, such as "Red" and "RED", or "3.0"."""
    text = fold_text(name).casefold()
    code = _INTEGER_CODE.fullmatch(text)
    return str(int(code[1])) if code else text


def parse_classes(cells: pl.Series) -> pl.Series:
    """Return `cells` with each class in its most frequent spelling. Missing markers are null."""
    counts = cells.drop_nulls().rename("cell").value_counts()
    name_by_key: dict[str, str] = {}
    name_by_cell = {}
    for cell in counts.sort("count", "cell", descending=[True, False])["cell"]:
        text = unescape_formula(cell)
        key = fold_class_name(text)
        if key and key not in MISSING_MARKERS:
            name = key if _INTEGER_CODE.fullmatch(key) else " ".join(clean_name(text).split())
            name_by_cell[cell] = name_by_key.setdefault(key, name)
    return cells.replace_strict(name_by_cell, default=None, return_dtype=pl.String)


def parse_numeric_values(cells: pl.Series, create_error: ErrorFactory) -> pl.Series:
    """Return `cells` as Float32, with null for missing markers.

    Raises:
        InputError: A cell is not a finite number, or its separator could mark thousands.
    """
    values = cells.cast(pl.Float32, strict=False)
    if values.is_finite().sum() == cells.count():
        return values
    # Only the few distinct cells that Polars cannot parse are folded in Python.
    unparsed_cells = cells.filter(~parse_numbers(cells).is_finite().fill_null(False))
    text_by_cell = {cell: fold_text(cell) for cell in unparsed_cells.drop_nulls().unique()}
    texts = cells.replace(
        {
            cell: None if text.lower() in (*MISSING_MARKERS, "none") else text
            for cell, text in text_by_cell.items()
        }
    )
    values = parse_numbers(texts)
    invalid_rows = (texts.is_not_null() & ~values.is_finite().fill_null(False)).arg_true()
    if len(invalid_rows):
        message = (
            f"{cells[invalid_rows[0]]!r} is not a finite number. Write it without units or "
            "thousands separators, or empty the cell."
        )
        raise create_error(invalid_rows[0], message)
    _check_decimal_marks(texts, create_error)
    return values


def _check_decimal_marks(texts: pl.Series, create_error: ErrorFactory) -> None:
    """Reject "1,250" unless other cells have decimal commas, and "1.250" if they do."""
    is_grouped = texts.str.contains(_THOUSANDS_PATTERN)
    has_comma = texts.str.contains(",", literal=True)
    has_decimal_commas = (has_comma & ~is_grouped).any()
    ambiguous_rows = (is_grouped & (has_comma != has_decimal_commas)).arg_true()
    if len(ambiguous_rows):
        message = (
            f"{texts[ambiguous_rows[0]]!r} could be thousands or a fraction. Write the column with "
            "decimal points and no thousands separators."
        )
        raise create_error(ambiguous_rows[0], message)
