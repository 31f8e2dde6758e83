"""Combine the listings of shard files into one table, in which no two images have the same id."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from midface.errors import InputError
from midface.sources.image_table import LISTING_SCHEMA, ImageTable
from midface.sources.shards.files import ShardFile

# See IMAGE_SCHEMA for `position` and `row_group`.
POSITION_SCHEMA = pa.schema(
    {
        "shard_index": pa.int32(),
        "position": pa.int64(),
        "row_group": pa.int32(),
        "ends_row_group": pa.bool_(),
    }
)
_SCHEMA = pa.unify_schemas([LISTING_SCHEMA, POSITION_SCHEMA])


def create_image_table(
    files: Sequence[ShardFile], listings: Iterable[pa.Table], id_column: str | None
) -> tuple[ImageTable, list[range]]:
    """Return the images of `files`, and the range of each file's rows.

    An image's id is its name, with its shard's name before it if another image has that name.
    Every image with a repeated name gets the prefix, the first too. So when a shard is added, an
    id can disappear, but it never passes to another image.

    Args:
        files: The shard files.
        listings: The table of IMAGE_SCHEMA of each. They are consumed one at a time.
        id_column: The column that the user chose for the names, if any.

    Raises:
        InputError: `id_column` repeats a value within a shard, or two ids would be equal.
    """
    row_ranges: list[range] = []

    def convert_listing(shard_index: int, listing: pa.Table) -> pa.Table:
        start = row_ranges[-1].stop if row_ranges else 0
        row_ranges.append(range(start, start + len(listing)))
        names = listing["name"]
        if names.null_count:
            row_ids = _format_row_id(files[shard_index])
            names = pl.DataFrame(listing).select(pl.col("name").fill_null(row_ids))[:, 0].to_arrow()
        row_groups = listing["row_group"].fill_null(-1).to_numpy()
        columns = {
            "image_id": names,
            "file_version": listing["version"],
            "shard_index": np.full(len(listing), shard_index, np.int32),
            "position": listing["position"],
            "row_group": listing["row_group"],
            "ends_row_group": np.diff(row_groups, append=-2) != 0,
        }
        return pa.table(columns)

    named = ImageTable.from_tables(_SCHEMA, map(convert_listing, range(len(files)), listings))
    if not (is_repeated := named.find_repeats()).any():
        return named, row_ranges
    named = named.drop_id_index()

    def add_prefixes(file: ShardFile, row_range: range) -> pa.Table:
        indices = np.arange(row_range.start, row_range.stop)
        rows, name = named.read_rows(indices), pl.col("image_id")
        if id_column is not None:
            _check_distinct_ids(rows, files, row_ranges)
        image_id = (
            pl.when(pl.Series(~is_repeated[indices]))
            .then(name)
            .when(name.is_duplicated())
            .then(pl.format("{}/{}", _format_row_id(file), name))
            .otherwise(pl.format("{}/{}", pl.lit(file.name), name))
        )
        return rows.with_columns(image_id=image_id).to_arrow()

    images = ImageTable.from_tables(_SCHEMA, map(add_prefixes, files, row_ranges))
    _check_distinct_ids(images.read_rows(np.flatnonzero(images.find_repeats())), files, row_ranges)
    return images, row_ranges


def _format_row_id(file: ShardFile) -> pl.Expr:
    """Return "FILE/ROW" for each image of `file`."""
    row = pl.col("position") if file.is_parquet else pl.int_range(pl.len())
    return pl.format("{}/{}", pl.lit(file.name), row)


def _check_distinct_ids(
    rows: pl.DataFrame, files: Sequence[ShardFile], row_ranges: Sequence[range]
) -> None:
    repeats = rows.filter(~pl.col("image_id").is_first_distinct())
    if repeats.height:
        repeat = repeats.row(0, named=True)
        file, start = files[repeat["shard_index"]], row_ranges[repeat["shard_index"]].start
        row = repeat["position"] if file.is_parquet else repeat["index"] - start
        raise InputError(
            f"{file.location}, row {row + 1}: an earlier image also has the id "
            f"{repeat['image_id']!r}. Set `id_column` (--id-column) to a column of distinct values."
        )
