"""Suggest the flag that declares a label column whose cells are not yes or no."""

import shlex

import polars as pl

from midface.annotations.cells import parse_numbers
from midface.annotations.tag_lists import split_tag_lists
from midface.annotations.value_cells import parse_classes

_SAMPLE_SIZE = 2000
_MIN_NUMBER_FRACTION = 0.9
_MIN_LIST_FRACTION = 0.05
_MAX_CLASS_CODE = 20
# In a sample up to this size, the classes or tags need not repeat.
_SMALL_SAMPLE_SIZE = 20


def suggest_flag(cells: pl.Series) -> str | None:
    """Return "--categorical", "--numeric" or "--tag-lists", or None for free text or no cells."""
    cells = cells.drop_nulls()
    sample = parse_classes(cells.gather_every(len(cells) // _SAMPLE_SIZE + 1)).drop_nulls()
    if sample.is_empty():
        return None
    numbers = parse_numbers(sample).drop_nulls()
    if len(numbers) >= _MIN_NUMBER_FRACTION * len(sample):
        # Class codes count from 0 or 1, with few gaps.
        codes = range(-1, min(numbers.n_unique() + 2, _MAX_CLASS_CODE + 1))
        return "--categorical" if set(numbers) <= set(codes) else "--numeric"
    tags = split_tag_lists(sample).explode().drop_nulls()
    if sample.str.contains(r"^\[|[,;|]").sum() >= _MIN_LIST_FRACTION * len(sample):
        is_vector = sample.str.contains(r"^\[[^\p{L}]*\.\d").any()
        return "--tag-lists" if _has_repeated_values(tags) and not is_vector else None
    return "--categorical" if _has_repeated_values(sample) else None


def format_declaration(flag: str, column_name: str) -> str:
    """Return `flag` with the argument `column_name`, quoted for a POSIX shell."""
    separator = "=" if column_name.startswith("-") else " "
    return f"{flag}{separator}{shlex.quote(column_name)}"


def _has_repeated_values(values: pl.Series) -> bool:
    return len(values) <= _SMALL_SAMPLE_SIZE or 2 * values.n_unique() <= len(values)
