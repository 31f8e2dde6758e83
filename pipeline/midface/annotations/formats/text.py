"""Read a table that is separated by commas, semicolons, tabs or spaces, or is JSON."""

import io
import re
from collections.abc import Iterable
from dataclasses import replace
from textwrap import shorten

import polars as pl
import pyarrow as pa
import pyarrow.csv

from midface.annotations.formats import json_records
from midface.annotations.raw_table import (
    RawTable,
    check_size,
    contains_image_name,
    count_title_rows,
)
from midface.errors import InputError
from midface.io.text import decode_text
from midface.sources.image_names import IMAGE_EXTENSION_PATTERN

# In order of preference: if the lines contain two of these, the commas are decimal marks.
_SEPARATORS = "\t;,"
_SPACE_SEPARATED_CELL = r'"[^"]*"|\S+'
_SAMPLE_CHARACTER_COUNT = 1_000_000
_SAMPLE_LINE_COUNT = 30
_TITLE_SEARCH_LINE_COUNT = 200
_MAX_QUOTED_CHARACTERS = 80
# An image name, spaces and a number: the start of a space-separated row such as "1.jpg 1,0".
_NAME_THEN_NUMBER = re.compile(
    IMAGE_EXTENSION_PATTERN.replace("\\.", "[^\t;,]*\\.").replace("$", r" +-?\d")
)


def read_text(url: str, data: bytes) -> RawTable:
    """Return the text table `data`, read from `url`. The encoding and separator are detected.

    Raises:
        InputError: The file is not a text table, has a malformed row or exceeds a size limit.
    """
    text = decode_text(url, data)
    if json_records.is_json(text):
        return json_records.read_json_records(url, text)
    line_count = max(data.count(b"\n"), data.count(b"\r"))
    separator_count = max(data.count(separator.encode()) for separator in _SEPARATORS)
    check_size(url, line_count, separator_count // (line_count + 1) + 1)
    if text.lstrip().startswith("<"):
        raise InputError(f"{url} is a web page, not a table. Download the file again.")
    if separator := detect_separator(text):
        table = _parse_delimited(url, text, separator)
    else:
        table = _parse_space_separated(url, text)
    if '"' not in text:
        return table
    # The parser leaves the quotes on a cell if a space precedes them.
    header = table.header and [name.strip('"') for name in table.header]
    columns = [cells.str.replace(r'^\s*"(.*)"\s*$', "$1") for cells in table.columns]
    return replace(table, header=header, columns=columns)


def detect_separator(text: str) -> str | None:
    """Return the separator that the majority of the first lines contain, or None for spaces."""
    first_lines = text[:_SAMPLE_CHARACTER_COUNT].split("\n")[:_SAMPLE_LINE_COUNT]
    sample = [line for line in first_lines if line.strip()]
    separator = max(
        _SEPARATORS,
        key=lambda candidate: (
            sum(candidate in line for line in sample),
            sum(len(_split_line(line, candidate)) > 1 for line in sample),  # Outside quotes.
        ),
    )
    delimited_count = sum(
        separator in line and not _NAME_THEN_NUMBER.match(line) for line in sample
    )
    return separator if 2 * delimited_count > len(sample) else None


def _split_line(line: str, separator: str) -> list[str]:
    """Split `line` into cells. Separators inside quotes become spaces."""
    masked_line = re.sub('"[^"]*"', lambda match: re.sub(f"[{_SEPARATORS}]", " ", match[0]), line)
    return masked_line.split(separator)


def _parse_delimited(url: str, text: str, separator: str) -> RawTable:
    lines = text.split("\n")
    title_row_count = count_title_rows(
        [_split_line(line, separator) for line in lines[:_TITLE_SEARCH_LINE_COUNT]]
    )
    ragged_rows: list[pyarrow.csv.InvalidRow] = []
    blank_row_numbers: list[int] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' "{separator}'):
            ragged_rows.append(row)
            return "error"
        blank_row_numbers.append(row.number)
        return "skip"

    column_count = lines[title_row_count].count(separator) + 1
    check_size(url, len(lines), column_count)
    column_types = {f"f{index}": pa.string() for index in range(column_count)}
    try:
        arrow_table = pyarrow.csv.read_csv(
            io.BytesIO(("\n".join(lines[title_row_count:]) + "\n").encode()),
            pyarrow.csv.ReadOptions(use_threads=False, autogenerate_column_names=True),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=column_types),
        )
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            raise InputError(f"{url} is not a readable table: {error}.") from error
        row = ragged_rows[0]
        raise _create_ragged_row_error(
            url, title_row_count + row.number, row.actual_columns, row.expected_columns
        ) from None
    row_numbers = pl.int_range(1, arrow_table.num_rows + len(blank_row_numbers) + 1, eager=True)
    row_numbers = row_numbers.filter(~row_numbers.is_in(blank_row_numbers)) + title_row_count
    table = RawTable(url, None, [pl.Series(column) for column in arrow_table.columns], row_numbers)
    if '"' in text:
        _check_quotes_closed(table, separator)
    return table


def _check_quotes_closed(table: RawTable, separator: str) -> None:
    """Reject a cell that contains a complete row, which is the effect of an unclosed quote."""
    row_pattern = f"\n([^\n{separator}]*{separator}){{{len(table.columns) - 1}}}"
    for column_index, cells in enumerate(table.columns):
        invalid_rows = cells.str.contains(row_pattern).arg_true()
        if len(invalid_rows):
            message = "a quote opens here, and encloses the rows below. Close or remove it."
            raise table.create_error(invalid_rows[0], column_index, message)


def _parse_space_separated(url: str, text: str) -> RawTable:
    """Parse CelebA's layout: an optional row count, and a header without the image column."""
    lines = pl.Series(text.split("\n"))
    sample_widths = lines.head(_SAMPLE_LINE_COUNT).str.count_matches(r"\S+")
    check_size(url, len(lines), sample_widths.to_numpy().max())
    rows = lines.str.extract_all(_SPACE_SEPARATED_CELL)
    indices = (rows.list.len() > 0).arg_true()

    sample = rows.gather(indices[:_SAMPLE_LINE_COUNT]).to_list()
    data_start = next(
        (index for index, row in enumerate(sample) if contains_image_name(row[:1])), 0
    )
    # The lines above the header are a title, unless one is as wide as a data row.
    header_index = data_start - 1
    if header_index > 0 and all(
        len(row) != len(sample[data_start]) for row in sample[:header_index]
    ):
        indices = indices[header_index:]
    if len(indices) > 1:
        first_row = rows[indices[0]]
        if len(first_row) == 1 and first_row[0].isdigit():  # The row count.
            indices = indices[1:]
    header = None
    if len(indices) > 1 and len(rows[indices[0]]) == len(rows[indices[1]]) - 1:
        header = ["image_id", *rows[indices[0]]]
        indices = indices[1:]

    rows = rows.gather(indices)
    widths = rows.list.len()
    column_count = widths[0] if len(widths) else 0
    ragged_rows = (widths != column_count).arg_true()
    if len(ragged_rows):
        row_index = ragged_rows[0]
        if row_index == 1 and header is None and not contains_image_name(rows[0]):
            raise InputError(
                f"{url}, row {indices[0] + 1}: {describe_header_mismatch(rows[0], widths[1] - 1)}"
            )
        raise _create_ragged_row_error(url, indices[row_index] + 1, widths[row_index], column_count)
    columns = [rows.list.get(index) for index in range(column_count)]
    return RawTable(url, header, columns, indices + 1, is_space_separated=True)


def describe_header_mismatch(names: Iterable[str], value_count: int) -> str:
    """Explain that a space-separated header's `names` do not fit `value_count` value columns."""
    names = list(names)
    return (
        f"the header {shorten(' '.join(names), _MAX_QUOTED_CHARACTERS)!r} has {len(names)} names "
        f"for {value_count} columns beside the image. Put quotes around a name that holds a space, "
        "or write it with '_'. If the first name is that of the image column, change it to 'image'."
    )


def _create_ragged_row_error(
    url: str, row_number: int, actual_count: int, expected_count: int
) -> InputError:
    return InputError(
        f"{url}, row {row_number}: {actual_count} cells, where the rows above have "
        f"{expected_count}. Complete the row, or put quotes around a CSV cell that holds the "
        "separator."
    )
