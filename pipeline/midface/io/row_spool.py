"""Keep a table in a compressed temporary file, and read any of its rows by index."""

import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Indices = NDArray[np.integer[Any]]

_BLOCK_ROW_COUNT = 2**14  # The unit of compression, and so of reading.
_MAX_MEMORY_BYTES = 2**24  # A smaller file never reaches the disk.


class RowSpool:
    """The rows of `tables`, which are cast to `schema`. Any thread may read it.

    Attributes:
        schema: The columns.
        null_counts: The number of nulls in each column.
    """

    def __init__(self, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        self.schema = schema
        self.null_counts = Counter[str]()
        self._row_count = 0
        self._lock = threading.Lock()
        self._file = SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_file(self._file, schema, options=options) as writer:
            for block in _divide_into_blocks(schema, tables):
                writer.write_table(block.combine_chunks())
                self._row_count += len(block)
                self.null_counts.update({name: block[name].null_count for name in schema.names})

    def __len__(self) -> int:
        return self._row_count

    def read_rows(self, indices: Indices, columns: Sequence[str]) -> pa.Table:
        """Return `columns` of the rows at the ascending `indices`. Each block is decoded once."""
        fields = [self.schema.get_field_index(name) for name in columns]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        block_numbers, offsets = np.divmod(indices, _BLOCK_ROW_COUNT)
        starts = np.flatnonzero(np.diff(block_numbers, prepend=-1))
        with self._lock:
            reader = pa.ipc.open_file(self._file, options=options)
            batches = [
                reader.get_batch(int(block_numbers[start])).take(block_offsets)
                for start, block_offsets in zip(starts, np.split(offsets, starts)[1:], strict=True)
            ]
        return pa.Table.from_batches(batches, reader.schema).select(columns)


def _divide_into_blocks(schema: pa.Schema, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    remainder = schema.empty_table()
    for table in tables:
        remainder = pa.concat_tables([remainder, table.select(schema.names).cast(schema)])
        while len(remainder) >= _BLOCK_ROW_COUNT:
            yield remainder.slice(0, _BLOCK_ROW_COUNT)
            remainder = remainder.slice(_BLOCK_ROW_COUNT)
    if len(remainder):
        yield remainder
