"""Fingerprint a catalog file and its shards. A large file's result is kept in the user's cache."""

from contextlib import suppress
from typing import NamedTuple

import polars as pl
from platformdirs import user_cache_path
from pydantic import TypeAdapter

from midface.io.atomic import open_atomic
from midface.io.hashing import compute_checksum, compute_fingerprint
from midface.store import tables

SUMMARIZED_COLUMNS = ["image_id", "file_version", "person", "landmarks"]
_MIN_CACHED_ROW_COUNT = 2**16
_FORMAT_VERSION = 1


class SplitSummary(NamedTuple):
    """The images that one shard has in one split."""

    image_count: int
    images_fingerprint: str
    landmarks_fingerprint: str
    needs_detection: bool


class FileSummary(NamedTuple):
    """A catalog file's fingerprint, and the summaries of its shards by split."""

    fingerprint: str
    shards: dict[int, dict[str, SplitSummary]]


_CACHE_ENTRY = TypeAdapter(tuple[str, FileSummary])  # The checksum of the rows, and their summary.


def summarize_file(rows: pl.DataFrame, cache_key: object) -> FileSummary:
    """Summarize `rows`, which have SUMMARIZED_COLUMNS, `shard` and `split` (null if deleted).

    Sorting and fingerprinting take most of a large plan's time. So the cache has one entry for
    `cache_key`, which is used while a checksum of `rows` is the same.
    """
    if rows.height < _MIN_CACHED_ROW_COUNT:
        return _compute_summary(rows)
    checksum = compute_checksum(rows.drop("index").hash_rows().to_numpy())
    name = compute_fingerprint(cache_key, _FORMAT_VERSION)
    path = user_cache_path("midface") / "catalogs" / f"{name}.json"
    with suppress(OSError, ValueError):
        cached_checksum, summary = _CACHE_ENTRY.validate_json(path.read_bytes())
        if cached_checksum == checksum:
            return summary
    summary = _compute_summary(rows)
    with suppress(OSError), open_atomic(path) as stream:
        stream.write(_CACHE_ENTRY.dump_json((checksum, summary)))
    return summary


def compute_file_fingerprint(rows: pl.DataFrame) -> str:
    """Return the fingerprint of a file of the catalog table, whose `rows` are sorted by id."""
    return compute_fingerprint({name: _list_values(rows[name]) for name in tables.CATALOG.names})


def _compute_summary(rows: pl.DataFrame) -> FileSummary:
    rows = rows.sort("image_id")
    shards: dict[int, dict[str, SplitSummary]] = {}
    for (shard, split), group in rows.partition_by("shard", "split", as_dict=True).items():
        if split is not None:
            shards.setdefault(shard, {})[split] = SplitSummary(
                group.height,
                compute_fingerprint(group["image_id"].to_list(), group["file_version"].to_list()),
                compute_fingerprint(_list_values(group["landmarks"])),
                group["landmarks"].has_nulls(),
            )
    return FileSummary(compute_file_fingerprint(rows), shards)


def _list_values(column: pl.Series) -> list[object]:
    return column.to_list() if column.count() else [None] * len(column)
