"""Edit the cells of a delimited text file, and keep every other byte as it is."""

import codecs
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from midface.annotations.formats.text import detect_separator
from midface.errors import InputError
from midface.io.text import decode_text

# UTF-32's little-endian mark starts with UTF-16's.
_ENCODING_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_QUOTED_PREFIX = r'(?:"[^"]*+(?:""[^"]*+)*+")?+'


@dataclass(frozen=True)
class EditableText:
    """A delimited file as its records. A raw cell is a cell as the file spells it, with quotes.

    Attributes:
        records: The text of each row, with its line ending. Row N of a RawTable has index N - 1.
        separator: The character between cells.
        line_ending: What ends a new record.
        encoding: The codec of the text after `bom`.
        bom: The byte order mark, or empty.
    """

    records: list[str]
    separator: str = ","
    line_ending: str = "\n"
    encoding: str = "utf-8"
    bom: bytes = b""

    @classmethod
    def decode(cls, url: str, data: bytes) -> Self:
        """Divide `data`, the contents of the file at `url`, into records.

        Raises:
            InputError: `data` is not text, or has no separator.
        """
        if not (separator := detect_separator(decode_text(url, data))):
            raise InputError(
                f"{url} is not separated by commas, semicolons or tabs, so it cannot be rewritten "
                "in its format. Save it as CSV, or name a new file."
            )
        bom = next(filter(data.startswith, _ENCODING_BY_BOM), b"")
        encoding = _ENCODING_BY_BOM[bom] if bom else json.detect_encoding(data)
        cell = _create_cell_pattern(separator)
        record = rf'[^"\r\n]*+(?:\r\n?|\n)|(?!\Z){cell}(?:{separator}{cell})*+(?:\r\n?|\n|\Z)'
        records = re.findall(record, data[len(bom) :].decode(encoding))
        return cls(records, separator, _get_line_ending(records[0]) or "\n", encoding, bom)

    def encode(self) -> bytes:
        """Return the contents of the file."""
        return self.bom + "".join(self.records).encode(self.encoding)

    def copy(self) -> Self:
        """Return a copy whose edits do not affect this one."""
        return replace(self, records=self.records.copy())

    def get_raw_cells(self, record_index: int) -> list[str]:
        """Return the raw cells of one record."""
        pattern = f"{self.separator}({_create_cell_pattern(self.separator)})"
        return re.findall(pattern, self.separator + self.records[record_index])

    def set_raw_cells(self, record_index: int, raw_cells: Mapping[int, str]) -> None:
        """Replace the cells of one record by `raw_cells`, which are by column index."""
        cells = self.get_raw_cells(record_index)
        for column_index, cell in raw_cells.items():
            cells[column_index] = cell
        line_ending = _get_line_ending(self.records[record_index])
        self.records[record_index] = self.separator.join(cells) + line_ending

    def append_record(self, raw_cells: Iterable[str]) -> int:
        """Add a record at the end, and return its index."""
        if self.records and self.records[-1] and not _get_line_ending(self.records[-1]):
            self.records[-1] += self.line_ending
        self.records.append(self.separator.join(raw_cells) + self.line_ending)
        return len(self.records) - 1

    def delete_record(self, record_index: int) -> None:
        """Remove a record from the file. The other records keep their indices."""
        self.records[record_index] = ""

    def append_empty_cells(self, record_indices: Iterable[int], cell_count: int) -> None:
        """Add `cell_count` empty cells to each of the records at `record_indices`."""
        for index in record_indices:
            record = self.records[index]
            cells = record.rstrip("\r\n")
            self.records[index] = cells + self.separator * cell_count + record[len(cells) :]


def quote_cell(text: str) -> str:
    """Return the raw cell that holds `text`, whichever separator a reader detects."""
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _create_cell_pattern(separator: str) -> str:
    return rf"{_QUOTED_PREFIX}[^{separator}\r\n]*+"


def _get_line_ending(record: str) -> str:
    return record[len(record.rstrip("\r\n")) :]
