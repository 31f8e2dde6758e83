"""A user's table as cells of text, independent of its file format."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from midface.errors import InputError
from midface.io.spreadsheets import unescape_formula
from midface.io.text import clean_name, fold_text
from midface.sources.image_names import IMAGE_EXTENSION_PATTERN

MAX_ROW_COUNT = 20_000_000
MAX_COLUMN_COUNT = 4096
MAX_CELL_COUNT = 500_000_000


@dataclass(frozen=True)
class RawTable:
    """A table whose cells have not been interpreted yet.

    Attributes:
        url: The file's path or URL, for messages.
        header: The column names, or None if the first row may be a header or data.
        columns: String columns. `read_table` strips the cells and makes empty ones null.
        row_numbers: Each row's number in the file, counted from 1.
        is_space_separated: Whether a space inside a name would have divided it into two cells.
        class_columns: The names of the columns that the file itself declares as classes.
        image_index: The index of the column that names the images, or None if it must be found.
    """

    url: str
    header: list[str] | None
    columns: list[pl.Series]
    row_numbers: pl.Series
    is_space_separated: bool = False
    class_columns: frozenset[str] = frozenset()
    image_index: int | None = None

    def create_error(self, row_index: int, column_index: int | None, message: str) -> InputError:
        """Return an InputError that prefixes `message` with the file, row and optional column."""
        position = f"{self.url}, row {self.row_numbers[row_index]}"
        if column_index is not None:
            column_label = repr(self.header[column_index]) if self.header else column_index + 1
            position += f", column {column_label}"
        return InputError(f"{position}: {message}")

    def find_column(self, *names: str) -> int | None:
        """Return the index of the column with the earliest of `names`, or None.

        Letter case is ignored, and a space or hyphen in the header matches an underscore.
        """
        header = [re.sub(r"[\s-]", "_", fold_text(name).lower()) for name in self.header or ()]
        return next((header.index(name) for name in names if name in header), None)

    def promote_header(self) -> "RawTable":
        """Return the table with its first row as the header, unless it already has a header."""
        if self.header is not None:
            return self
        if len(self.row_numbers) == 1:
            raise InputError(f"{self.url} holds a header and no rows.")
        return replace(
            self,
            header=[unescape_formula(clean_name(cells[0] or "")) for cells in self.columns],
            columns=[cells[1:] for cells in self.columns],
            row_numbers=self.row_numbers[1:],
        )


def compact_name(name: str) -> str:
    """Return the letters and digits of the column `name`, in lower case."""
    return re.sub(r"[\W_]", "", fold_text(name).lower())


def contains_image_name(cells: Iterable[str]) -> bool:
    """Return whether any of `cells` ends in an image file extension."""
    return any(re.search(IMAGE_EXTENSION_PATTERN, cell) for cell in cells)


def count_title_rows(leading_rows: Sequence[Sequence[str | None]]) -> int:
    """Return how many of a table's `leading_rows` are blank or a title above the header."""
    rows = [_list_filled_cells(row) for row in leading_rows]
    filled_indices = [index for index, row in enumerate(rows) if row]
    image_indices = [index for index in filled_indices if contains_image_name(rows[index])]
    if image_indices:
        indices_above = [index for index in filled_indices if index < image_indices[0]]
        if len(indices_above) > 1:
            *title_indices, header_index = indices_above
            if all(len(rows[index]) < len(rows[header_index]) for index in title_indices):
                return header_index
    for index in filled_indices:
        # pandas leaves the first cell of its header empty.
        is_pandas_header = not leading_rows[index][0] and len(leading_rows[index]) == 2
        if len(rows[index]) > 1 or is_pandas_header:
            return index
    return 0


def check_size(url: str, row_count: int, column_count: int) -> None:
    """Raise InputError if the table at `url` exceeds the limit on rows, columns or cells."""
    for count, limit, unit in (
        (row_count, MAX_ROW_COUNT, "rows"),
        (column_count, MAX_COLUMN_COUNT, "columns"),
        (row_count * column_count, MAX_CELL_COUNT, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"{url} has {count:,} {unit}, and the limit is {limit:,}. "
                "Divide it among several datasets."
            )


def _list_filled_cells(row: Sequence[str | None]) -> list[str]:
    stripped_cells = [(cell or "").strip(' "') for cell in row]
    return [cell for cell in stripped_cells if cell]
