"""Read the table in an Excel or OpenDocument workbook."""

import io
import re
import zipfile
import zlib
from typing import Any

import polars as pl

from midface.annotations.formats.compression import ZIP_MAGIC
from midface.annotations.raw_table import RawTable, check_size, count_title_rows
from midface.errors import InputError
from midface.sources.image_names import IMAGE_EXTENSION_PATTERN

_OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # .xls
MAGICS = (ZIP_MAGIC, _OLE_MAGIC)

_MAX_UNPACKED_BYTES = 2**31
_TITLE_SEARCH_ROW_COUNT = 30
_DIMENSION_SEARCH_BYTES = 4096
_LETTER_COUNT = 26


def read_workbook(url: str, data: bytes) -> RawTable:
    """Read the table in the workbook `data`, read from `url`.

    Returns:
        The only non-empty worksheet or, of several, the only one with image file names.

    Raises:
        InputError: The workbook is unreadable or too large, or the worksheet is ambiguous.
    """
    import fastexcel

    worksheets = {}
    try:
        if data.startswith(ZIP_MAGIC):
            _check_declared_sizes(url, zipfile.ZipFile(io.BytesIO(data)))
        workbook = fastexcel.read_excel(data)
        for name in workbook.sheet_names:
            frame = _read_worksheet(url, workbook, name)
            if frame.height:
                worksheets[name] = frame
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{url} is not a readable workbook ({reason}). Save it as .xlsx."
        ) from error
    frame = _select_worksheet(url, worksheets)
    title_row_count = count_title_rows(frame.head(_TITLE_SEARCH_ROW_COUNT).rows())
    row_numbers = pl.int_range(title_row_count + 1, frame.height + 1, eager=True)
    return RawTable(url, None, frame[title_row_count:].get_columns(), row_numbers)


def _read_worksheet(url: str, workbook: Any, name: str) -> pl.DataFrame:
    worksheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    check_size(url, worksheet.height, worksheet.width)
    return pl.DataFrame(worksheet.to_polars())


def _select_worksheet(url: str, worksheets: dict[str, pl.DataFrame]) -> pl.DataFrame:
    if not worksheets:
        return pl.DataFrame({"none": []}, {"none": pl.String})
    candidates = list(worksheets.values())
    if len(candidates) > 1:
        candidates = [frame for frame in candidates if _has_image_names(frame)]
    if len(candidates) != 1:
        raise InputError(
            f"{url} has several worksheets that could be the table: {', '.join(worksheets)}. "
            "Keep one."
        )
    return candidates[0]


def _has_image_names(frame: pl.DataFrame) -> bool:
    return any(cells.str.contains(IMAGE_EXTENSION_PATTERN).any() for cells in frame)


def _check_declared_sizes(url: str, archive: zipfile.ZipFile) -> None:
    """Reject a small file that unpacks to a huge one, or whose last cell implies a huge grid."""
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
        raise InputError(f"{url} unpacks to over 2 GiB, which is the limit. Save it as Parquet.")
    for name in archive.namelist():
        with archive.open(name) as stream:
            prefix = stream.read(_DIMENSION_SEARCH_BYTES)
        if last_cell := re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', prefix):
            check_size(url, int(last_cell[2]), _parse_column_number(last_cell[1]))


def _parse_column_number(letters: bytes) -> int:
    """Return the number of a spreadsheet column: 1 for A, 27 for AA."""
    number = 0
    for letter in letters:
        number = number * _LETTER_COUNT + letter - ord("A") + 1
    return number
