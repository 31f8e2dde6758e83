"""A row for each image of a source. The rows are on disk, and only an index of ids is in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from midface.io.row_spool import Indices, RowSpool

LISTING_SCHEMA = pa.schema({"image_id": pa.large_string(), "file_version": pa.large_string()})
_BATCH_ROW_COUNT = 2**17


@dataclass(frozen=True)
class _IdIndex:
    """The ascending `hashes` of the ids, and the row of each. No two distinct ids share a hash."""

    seed: int
    hashes: NDArray[np.uint64]
    row_indices: NDArray[np.uint32]


@dataclass(frozen=True)
class ImageTable:
    """Rows in the order in which their source reads them. It takes 12 bytes of memory for each.

    Every frame that it returns starts with the column `index`, each row's position in this table.
    """

    _spools: tuple[RowSpool, ...]
    _id_index: _IdIndex
    _null_schema: pl.Schema

    @classmethod
    def from_tables(cls, schema: pa.Schema, tables: Iterable[pa.Table]) -> Self:
        """Return the rows of `tables`, whose `schema` includes LISTING_SCHEMA."""
        spool = RowSpool(schema, tables)
        return cls((spool,), _create_id_index(spool), pl.Schema())

    def __len__(self) -> int:
        return len(self._spools[0])

    @property
    def columns(self) -> list[str]:
        names = (name for spool in self._spools for name in spool.schema.names)
        return list(dict.fromkeys([*names, *self._null_schema]))

    def add_column(
        self, name: str, dtype: pl.DataType, batches: Iterable[pl.Series] | None
    ) -> Self:
        """Return this table with a column of the consecutive `batches`, or else of nulls."""
        if batches is None:
            return replace(self, _null_schema=pl.Schema({**self._null_schema, name: dtype}))
        schema = pl.DataFrame(schema={name: dtype}).to_arrow().schema
        spool = RowSpool(schema, (batch.to_frame(name).to_arrow() for batch in batches))
        assert len(spool) == len(self)
        return replace(self, _spools=(*self._spools, spool))

    def count_nulls(self, column: str) -> int:
        """Return how many rows have no value in `column`."""
        if column in self._null_schema:
            return len(self)
        return sum(spool.null_counts[column] for spool in self._spools)

    def read_rows(self, indices: Indices, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return `columns`, or all of them, of the rows at the ascending `indices`."""
        columns = self.columns if columns is None else columns
        frame = pl.DataFrame({"index": indices}, {"index": pl.UInt32})
        for spool in self._spools:
            if names := [name for name in columns if name in spool.schema.names]:
                frame = frame.hstack(pl.DataFrame(spool.read_rows(indices, names)))
        null_columns = {
            name: pl.Series(dtype=dtype).clear(len(indices))
            for name, dtype in self._null_schema.items()
            if name in columns
        }
        return frame.with_columns(**null_columns).select("index", *columns)

    def read_batches(
        self, columns: Sequence[str] | None = None, indices: Indices | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the result of `read_rows` in batches. By default it has every row."""
        for positions in divide_range(len(self if indices is None else indices)):
            yield self.read_rows(positions if indices is None else indices[positions], columns)

    def find_rows(self, image_ids: pl.Series, columns: Sequence[str] = ()) -> pl.DataFrame:
        """Return `columns` for each of `image_ids`, in order. An unknown id gets nulls."""
        id_index = self._id_index
        hashes = _compute_hashes(image_ids, id_index.seed)
        order = np.argsort(hashes)  # A search for ascending values stays in the CPU's cache.
        positions = np.searchsorted(id_index.hashes, hashes[order]).clip(max=len(self) - 1)
        matches = pl.DataFrame({"query": order, "index": id_index.row_indices[positions]})
        matches = matches.filter(id_index.hashes[positions] == hashes[order]).sort("index")
        rows = self.read_rows(matches["index"].to_numpy(), ["image_id", *columns])
        is_equal = rows["image_id"] == image_ids.gather(matches["query"])
        row_numbers = pl.Series(dtype=pl.UInt32).clear(len(image_ids))
        row_numbers.scatter(matches["query"].filter(is_equal), is_equal.arg_true())
        return rows.select(pl.col("index", *columns).gather(row_numbers))

    def find_repeats(self) -> NDArray[np.bool_]:
        """Return, for each row, whether another row has its id."""
        hashes, row_indices = self._id_index.hashes, self._id_index.row_indices
        equals_next = hashes[:-1] == hashes[1:]
        is_repeated = np.zeros(len(self), bool)
        is_repeated[row_indices[:-1][equals_next]] = True
        is_repeated[row_indices[1:][equals_next]] = True
        return is_repeated

    def drop_id_index(self) -> Self:
        """Return this table without the memory that `find_rows` and `find_repeats` need."""
        return replace(self, _id_index=_IdIndex(0, np.empty(0, np.uint64), np.empty(0, np.uint32)))

    def select_rows(self, indices: Indices) -> Self:
        """Return a table of only the rows at the ascending `indices`."""
        schema = self.read_rows(indices[:0]).drop("index").to_arrow().schema
        batches = self.read_batches(indices=indices)
        return self.from_tables(schema, (batch.to_arrow() for batch in batches))


def divide_range(row_count: int) -> Iterator[Indices]:
    """Yield the indices below `row_count`, in batches."""
    for start in range(0, row_count, _BATCH_ROW_COUNT):
        yield np.arange(start, min(start + _BATCH_ROW_COUNT, row_count))


def _create_id_index(spool: RowSpool) -> _IdIndex:
    """Try seeds until a second hash confirms that the rows with equal hashes have equal ids."""

    def hash_all_ids(seed: int) -> NDArray[np.uint64]:
        hashes = np.empty(len(spool), np.uint64)
        for indices in divide_range(len(spool)):
            image_ids = pl.Series(spool.read_rows(indices, ["image_id"])["image_id"])
            hashes[indices] = _compute_hashes(image_ids, seed)
        return hashes

    def has_collision(index: _IdIndex) -> bool:
        equals_next = index.hashes[:-1] == index.hashes[1:]
        if not equals_next.any():
            return False
        second_hashes = hash_all_ids(index.seed + 1)
        for positions in divide_range(len(equals_next)):
            left, right = (index.row_indices[positions + shift] for shift in (0, 1))
            if (equals_next[positions] & (second_hashes[left] != second_hashes[right])).any():
                return True
        return False

    def create_index(seed: int) -> _IdIndex:
        hashes = hash_all_ids(seed)
        row_indices = np.argsort(hashes).astype(np.uint32)
        hashes.sort()
        return _IdIndex(seed, hashes, row_indices)

    return next(index for index in map(create_index, count()) if not has_collision(index))


def _compute_hashes(image_ids: pl.Series, seed: int) -> NDArray[np.uint64]:
    return image_ids.hash(seed).to_numpy()
