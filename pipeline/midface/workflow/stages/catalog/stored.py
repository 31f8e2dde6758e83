"""Read a store's catalog table one file at a time, and number the files of new shards."""

from collections.abc import Iterator, Mapping

import polars as pl

from midface.store import layout, parts
from midface.store.parts import PartMetadata
from midface.workflow.planned_index import PlannedIndex

_MAX_FILE_SHARD_COUNT, _MAX_FILE_ROW_COUNT = 512, 2**18


def read_stored_catalog(index: PlannedIndex, dataset: str) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield each file's number, and its `image_id`, `shard` and `split` (null if deleted).

    The rows of a lost catalog file are recovered from the faces table, and come last.
    """

    def read_columns(part: PartMetadata, *columns: str) -> pl.DataFrame:
        return pl.DataFrame(parts.read_part(index.store, part).table.select(columns))

    listed_shards: set[int] = set()
    for part in index.list_parts(layout.get_catalog_directory(dataset)):
        rows = read_columns(part, "image_id", "shard", "split")
        listed_shards.update(rows["shard"].unique())
        yield layout.parse_shard(part.path), rows
    unlisted_parts: dict[int, list[PartMetadata]] = {}
    for part in index.list_parts(layout.get_faces_directory(dataset)):
        if (shard := layout.parse_shard(part.path)) not in listed_shards:
            unlisted_parts.setdefault(shard, []).append(part)
    sizes = {shard: sum(part.rows for part in group) for shard, group in unlisted_parts.items()}
    for file, shards in divide_into_files(sizes).items():
        rows = pl.concat(
            read_columns(part, "image_id").with_columns(
                shard=pl.lit(shard, pl.Int64), split=pl.lit(layout.parse_keys(part.path)["split"])
            )
            for shard in shards
            for part in unlisted_parts[shard]
        )
        yield file, rows.unique("image_id", keep="first", maintain_order=True)


def divide_into_files(shard_sizes: Mapping[int, int]) -> dict[int, list[int]]:
    """Return the shards of each catalog and labels file, which has the number of its first shard.

    Each addition of images gets its own files, so that it replaces none during a reader's scan.
    """
    files: dict[int, list[int]] = {}
    shards: list[int] = []
    row_count = 0
    for shard, size in sorted(shard_sizes.items()):
        is_full = len(shards) == _MAX_FILE_SHARD_COUNT or row_count + size > _MAX_FILE_ROW_COUNT
        if is_full or not files:
            shards, row_count = files.setdefault(shard, []), 0
        shards.append(shard)
        row_count += size
    return files
