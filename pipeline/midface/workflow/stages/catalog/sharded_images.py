"""A dataset's images by catalog file and shard. Rows are read one file or one shard at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.io.row_spool import Indices, RowSpool
from midface.sources.image_table import ImageTable
from midface.store import layout, tables
from midface.workflow.stages.catalog.summaries import (
    SUMMARIZED_COLUMNS,
    FileSummary,
    SplitSummary,
    summarize_file,
)


@dataclass(frozen=True)
class ShardedImages:
    """The rows of the catalog table.

    Attributes:
        table: The dataset's images.
        indices_by_shard: Each shard's ascending indices in `table`.
        shards_by_file: The shards that each file of the catalog lists.
        deleted_by_file: The `image_id` and `shard` of the stored images that are no longer in the
            source. They keep their shards until a full run has removed their rows, so that one
            that returns is never in two.
        labelled: `Dataset.labelled_images`, plus each one's `shard` and `file`. An image is in
            the split "none" while it waits for the group stage to assign one.
        cache_key: Identifies the store and the dataset.
    """

    table: ImageTable
    indices_by_shard: Mapping[int, Indices]
    shards_by_file: Mapping[int, list[int]]
    deleted_by_file: Mapping[int, RowSpool]
    labelled: pl.DataFrame
    cache_key: tuple[str, str]

    @cached_property
    def file_summaries(self) -> dict[int, FileSummary]:
        """By catalog file. It takes one pass over the images."""
        return {
            file: summarize_file(self._read_file(file, SUMMARIZED_COLUMNS), (self.cache_key, file))
            for file in sorted({*self.shards_by_file, *self.deleted_by_file})
        }

    @cached_property
    def shard_summaries(self) -> dict[int, dict[str, SplitSummary]]:
        """By ascending shard, and then by split."""
        summaries = self.file_summaries.values()
        return dict(sorted(item for summary in summaries for item in summary.shards.items()))

    def read_shard(self, shard: int) -> pl.DataFrame:
        """Return every column of `table`, `shard` and `split` of a shard's images."""
        return self._read_shards([shard] if shard in self.indices_by_shard else [], None)

    def read_catalog_file(self, file: int, *, includes_deleted: bool) -> pl.DataFrame:
        """Return one file of the catalog table, in which deleted images have no split."""
        rows = self._read_file(file, ["image_id", "person"]).select(tables.CATALOG.names)
        return (rows if includes_deleted else rows.drop_nulls("split")).sort("image_id")

    @cached_property
    def _split_codes(self) -> NDArray[np.uint8]:
        return encode_splits(len(self.table), self.labelled)

    def _read_shards(self, shards: list[int], columns: list[str] | None) -> pl.DataFrame:
        shard_indices = [self.indices_by_shard[shard] for shard in shards]
        indices = np.concatenate([np.empty(0, np.uint32), *shard_indices])
        order = np.argsort(indices, kind="stable")
        return self.table.read_rows(indices[order], columns).with_columns(
            shard=np.repeat(np.array(shards, np.int64), list(map(len, shard_indices)))[order],
            split=pl.Series(layout.SPLITS).gather(self._split_codes[indices[order]]),
        )

    def _read_file(self, file: int, columns: list[str]) -> pl.DataFrame:
        rows = self._read_shards(self.shards_by_file.get(file, []), columns)
        if (spool := self.deleted_by_file.get(file)) is None:
            return rows
        deleted = pl.DataFrame(spool.read_rows(np.arange(len(spool)), spool.schema.names))
        return pl.concat([rows, deleted], how="diagonal")


def encode_splits(image_count: int, labelled: pl.DataFrame) -> NDArray[np.uint8]:
    """Return each image's index in SPLITS, from the `index` and `split` of the `labelled` ones."""
    codes = np.full(image_count, layout.SPLITS.index("none"), np.uint8)
    splits = labelled["split"].cast(pl.Enum(layout.SPLITS))
    codes[labelled["index"].to_numpy()] = splits.to_physical().to_numpy()
    return codes
