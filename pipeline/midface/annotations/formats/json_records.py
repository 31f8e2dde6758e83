"""Read a table in JSON Lines, or in a JSON array, with an object for each row."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from midface.annotations.raw_table import RawTable, check_size
from midface.errors import InputError

# The start of JSON, or a record below other lines, which the parser then reports.
_JSON_START = re.compile(r'\A\s*(\{\s*["}]|\[\s*[\[{"])|\n\{\s*"[^"\n]+"\s*:')
_SAMPLE_CHARACTER_COUNT = 4096
_NON_SPACE = re.compile(r"\S")
# Numbers keep their text, so that a long ID loses no digit.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def is_json(text: str) -> bool:
    """Return whether `text` is meant as JSON, even if it is invalid."""
    return bool(_JSON_START.search(text, 0, _SAMPLE_CHARACTER_COUNT))


def read_json_records(url: str, text: str) -> RawTable:
    """Return the records in `text`, read from `url`, with a column for each key.

    A missing key is an empty cell. A key of a nested object gives the column "parent.key". A list
    gives a JSON array, in which numbers are text.

    Raises:
        InputError: `text` is not valid JSON, is not a list of records, or exceeds a size limit.
    """
    try:
        cells_by_name, row_count = tabulate_records(url, _parse_rows(url, text))
    except (json.JSONDecodeError, RecursionError, UnicodeError) as error:
        raise InputError(f"{url} is not valid JSON ({error}). Correct it.") from error
    row_numbers = pl.int_range(1, row_count + 1, eager=True)
    return RawTable(url, list(cells_by_name), list(cells_by_name.values()), row_numbers)


def tabulate_records(
    url: str, records: Iterable[dict[str, Any]]
) -> tuple[dict[str, pl.Series], int]:
    """Return the text cells of each key in `records`, from `url`, and the number of records.

    Raises:
        InputError: The table exceeds a size limit.
    """
    cells_by_name: dict[str, list[str | None]] = {}
    row_count = 0
    for record in records:
        for name, cell in dict(_flatten_record(record, "")).items():
            if name not in cells_by_name:
                check_size(url, row_count + 1, len(cells_by_name) + 1)
                cells_by_name[name] = []
            if len(cells := cells_by_name[name]) < row_count:
                _pad_cells(cells, row_count)
            cells.append(cell)
        row_count += 1
        check_size(url, row_count, len(cells_by_name))
    columns = {
        name: pl.Series(_pad_cells(cells, row_count), dtype=pl.String)
        for name, cells in cells_by_name.items()
    }
    return columns, row_count


def _parse_rows(url: str, text: str) -> Iterator[dict[str, Any]]:
    for row_number, record in enumerate(_parse_records(text), 1):
        if not _is_row(record):
            raise InputError(
                f"{url}, row {row_number}: this JSON value is not one image's record. Write "
                'an object for each image, such as {"image": "001.jpg", "Smiling": true}.'
            )
        yield record


def _parse_records(text: str) -> Iterator[Any]:
    offset = 0
    while start := _NON_SPACE.search(text, offset):
        value, offset = DECODER.raw_decode(text, start.start())
        yield from value if isinstance(value, list) else [value]


def _is_row(record: Any) -> bool:
    """Return whether `record` is an object, and not one that only holds columns or other rows."""
    if not isinstance(record, dict):
        return False
    return not record or not all(isinstance(value, dict | list) for value in record.values())


def _flatten_record(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if value is None or isinstance(value, str):
            yield prefix + key, value
        elif isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        else:
            yield prefix + key, str(value)


def _pad_cells(cells: list[str | None], row_count: int) -> list[str | None]:
    cells.extend([None] * (row_count - len(cells)))
    return cells
