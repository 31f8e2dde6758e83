"""Write a command's rows to a Parquet or CSV file, and its contact sheet to an image file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from PIL import Image

from midface.errors import InputError
from midface.io.console import print_line
from midface.io.locations import Location
from midface.io.outputs import write_output_file
from midface.io.spreadsheets import FORMULA_PATTERN
from midface.io.storage_errors import translate_storage_errors
from midface.report.contact_sheet import MAX_HIT_COUNT, encode_contact_sheet
from midface.report.marked_images import IMAGE_FORMATS


@contextmanager
def open_table_writer(file: Location) -> Iterator[Callable[[pa.Table], None]]:
    """Open `file` for writing tables. It is created only if the block raises no exception.

    Args:
        file: The output file. Its suffix selects the format.

    Yields:
        A function that appends a table's rows. The first table determines the schema.

    Raises:
        InputError: The suffix is neither .parquet nor .csv.
        StorageError: The file cannot be written.
    """
    suffix = PurePosixPath(file.url).suffix.lower()
    if suffix not in (".parquet", ".csv"):
        raise InputError(f"Unknown output format: {file} must end in .parquet or .csv.")
    writer_class = pyarrow.csv.CSVWriter if suffix == ".csv" else pq.ParquetWriter
    with file.open_atomic() as stream:
        writer = None

        def append_rows(table: pa.Table) -> None:
            nonlocal writer
            if suffix == ".csv":
                table = _convert_for_csv(table)
            with translate_storage_errors(file.url):
                if writer is None:
                    writer = writer_class(stream, table.schema)
                writer.write_table(table)

        try:
            yield append_rows
            with translate_storage_errors(file.url):
                if writer:
                    writer.close()
        except BaseException:
            with suppress(OSError):  # The footer cannot be written to a full disk either.
                if writer:
                    writer.close()
            raise


def get_sheet_format(path: str | None, face_count: int) -> str | None:
    """Return the image format of the flag --sheet `path`, or None if it was not passed.

    Raises:
        InputError: The suffix is not that of JPEG or PNG, or `face_count` is over the limit.
    """
    if path is None:
        return None
    if not (image_format := IMAGE_FORMATS.get(PurePosixPath(path).suffix.lower())):
        raise InputError(f"--sheet {path} must end in .jpg or .png.")
    if face_count > MAX_HIT_COUNT:
        raise InputError(
            f"With --sheet, --top must be at most {MAX_HIT_COUNT:,}, got {face_count:,}."
        )
    return image_format


def write_contact_sheet(file: Location, image: Image.Image, image_format: str) -> None:
    """Write the contact sheet `image`, and print its location."""
    write_output_file(file, encode_contact_sheet(image, image_format))
    print_line(f"Contact sheet: {file}")


def _convert_for_csv(table: pa.Table) -> pa.Table:
    """Encode lists and structs as JSON, and escape text that a spreadsheet would evaluate."""
    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    return pa.table([_convert_column(column) for column in table.columns], names)


def _convert_column(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    if pa.types.is_fixed_size_list(column.type):
        numbers = column.cast(pa.list_(pa.float32())).cast(pa.list_(pa.string()))
        return pc.binary_join_element_wise("[", pc.binary_join(numbers, ", "), "]", "")
    if pa.types.is_struct(column.type):
        objects = pl.Series(column).struct.json_encode().to_arrow().cast(pa.string())
        return pc.if_else(column.is_valid(), objects, None)
    if pa.types.is_list(column.type):
        rows = (
            row if row is None else json.dumps(row, ensure_ascii=False)
            for row in column.to_pylist()
        )
        return pa.array(rows, pa.string())
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return _escape_formulas(column) if is_text else column


def _escape_formulas(cells: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    return pc.replace_substring_regex(cells, FORMULA_PATTERN, r"'\1", max_replacements=1)
