"""Read a table file, in the format that its first bytes identify."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from midface.annotations.formats import excel, matlab, parquet, text
from midface.annotations.formats.compression import is_compressed, read_decompressed
from midface.annotations.raw_table import RawTable
from midface.errors import InputError
from midface.io.text import INVISIBLE_CHARACTERS, clean_name

MAX_TABLE_BYTES = 2**31
_PADDING = rf"^[\s{INVISIBLE_CHARACTERS}]+|[\s{INVISIBLE_CHARACTERS}]+$"


def read_table(
    url: str, labels_url: str | None = None, declared_columns: Collection[str] = ()
) -> RawTable:
    """Read a text, JSON, Parquet, workbook or MATLAB table, which may be compressed.

    Args:
        url: The file's path or URL.
        labels_url: The dataset's label file. LFWA's split file refers to its rows by number.
        declared_columns: The columns that the user declared as classes or tag lists.

    Returns:
        The table with stripped cells, null for empty cells, and no blank rows.

    Raises:
        InputError: The file is too large, malformed or empty.
    """
    data = read_decompressed(url, MAX_TABLE_BYTES)
    if data.startswith(parquet.MAGIC):
        table = parquet.read_parquet(url, data, declared_columns)
    elif data.startswith(excel.MAGICS):
        table = excel.read_workbook(url, data)
    elif data.startswith(matlab.MAGIC):
        table = matlab.read_lfwa(
            url, data, lambda: read_decompressed(labels_url or url, MAX_TABLE_BYTES)
        )
    else:
        table = text.read_text(url, data)
    return clean_table(table)


def is_text_table(data: bytes) -> bool:
    """Return whether `read_table` reads the file contents `data` as they are, as text."""
    return not (
        is_compressed(data) or data.startswith((parquet.MAGIC, matlab.MAGIC, *excel.MAGICS))
    )


def clean_table(table: RawTable) -> RawTable:
    """Return `table` with stripped cells, null for empty cells, and no blank rows.

    Raises:
        InputError: No row remains.
    """
    frame = pl.DataFrame(
        {str(index): _strip_cells(cells) for index, cells in enumerate(table.columns)}
    )
    if not any(cells.count() for cells in frame):
        raise InputError(f"{table.url} holds no rows.")
    is_filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    return replace(
        table,
        header=table.header and [clean_name(name) for name in table.header],
        columns=frame.filter(is_filled).get_columns(),
        row_numbers=table.row_numbers.filter(is_filled),
    )


def _strip_cells(cells: pl.Series) -> pl.Series:
    # Most columns have a few distinct values and nothing to strip, and so need no copy.
    if not cells.unique().str.contains(f"^$|{_PADDING}").any():
        return cells
    return cells.str.replace_all(_PADDING, "").replace("", None)
