"""Expand a column of tag lists, such as "hat, glasses", into a yes/no attribute for each tag."""

import ast
import json
import warnings
from contextlib import suppress

import polars as pl

from midface.annotations.cells import MISSING_MARKERS
from midface.annotations.value_cells import ErrorFactory, parse_classes

MAX_TAG_COUNT = 1000

# The start of a JSON list, or of a Python list, set or tuple.
_LIST_START = r"""^(?:[\[{]|\(['")])"""
_LIST_END = r"[\]})]$"
_PLAIN_TAG = r"[^,;|\s][^,;|\n]*"
# NumPy separates the quoted items of a list by spaces alone.
_LIST_ITEM = rf""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|{_PLAIN_TAG}"""


def split_tag_lists(cells: pl.Series) -> pl.Series:
    """Return each of `cells` as a list of its tags, which are not unquoted or normalized yet."""
    cell = pl.col("cell")
    items = cell.str.slice(1).str.replace(_LIST_END, "").str.extract_all(_LIST_ITEM)
    tags = pl.when(cell.str.contains(_LIST_START)).then(items)
    return cells.to_frame("cell").select(tags.otherwise(cell.str.extract_all(_PLAIN_TAG)))["cell"]


def parse_tag_lists(cells: pl.Series, create_error: ErrorFactory) -> dict[str, pl.Series]:
    """Return a Boolean series for each tag in `cells`, in alphabetical order.

    A missing marker makes every tag unknown. So does an empty cell among bracketed lists, where
    "[]" can say that there is no tag. Elsewhere an empty cell, like "none", means no tag.

    Raises:
        InputError: A list is malformed, or there are more than MAX_TAG_COUNT distinct tags.
    """
    is_list = cells.str.contains(_LIST_START)
    is_malformed = is_list & ~cells.str.contains(_LIST_END)
    is_malformed |= is_list & cells.str.contains(r"""^.\s*[\[{]|^\{\s*["'][^"']*["']\s*:""")
    if is_malformed.any():
        row_index = is_malformed.arg_true()[0]
        message = f'{cells[row_index]!r} is not a list of tags. Write ["hat", "bow"] or hat;bow.'
        raise create_error(row_index, message)
    lowercase_cells = cells.str.to_lowercase()
    is_unknown = lowercase_cells.is_in(MISSING_MARKERS).fill_null(is_list.any())
    rows = split_tag_lists(cells).to_frame("tag").with_row_index("row")
    rows = rows.filter(~is_unknown & (lowercase_cells != "none")).explode("tag").drop_nulls()
    unquoted_tags = {item: _unquote_tag(item) for item in rows["tag"].unique()}
    rows = rows.with_columns(parse_classes(rows["tag"].replace(unquoted_tags))).drop_nulls()
    first_rows = rows.filter(pl.col("tag").is_first_distinct())
    if first_rows.height > MAX_TAG_COUNT:
        row_index, tag = first_rows.row(MAX_TAG_COUNT)
        message = (
            f"the column has {first_rows.height:,} distinct tags, and {tag!r} is the first over "
            f"the limit of {MAX_TAG_COUNT:,}. Remove the rare tags."
        )
        raise create_error(row_index, message)
    absent = pl.select(pl.when(~is_unknown).then(False)).to_series()
    row_indices = dict(rows.group_by("tag").agg("row").iter_rows())
    return {
        tag: absent.clone().scatter(row_indices[tag], True)
        for tag in sorted(row_indices, key=str.casefold)
    }


def _unquote_tag(item: str) -> str:
    """Return the text of a JSON or Python string literal, or else `item` itself."""
    if len(item) < 2 or item[0] != item[-1] or item[0] not in "'\"":
        return item
    for parse_literal in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            if isinstance(text := parse_literal(item), str):
                return text.encode(errors="replace").decode()
    return item[1:-1]
