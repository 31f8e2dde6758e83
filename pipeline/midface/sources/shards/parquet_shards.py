"""List and read the images of a Parquet file."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from midface.errors import InputError
from midface.io.byte_ranges import RangeReader
from midface.io.file_versions import parse_file_size
from midface.io.hashing import compute_fingerprint
from midface.sources.shards import parquet_columns
from midface.sources.shards.cache import read_cached_table, write_cached_table
from midface.sources.shards.files import ShardFile
from midface.sources.shards.listing import IMAGE_SCHEMA, ListingOptions, ShardListing

_MAGIC = b"PAR1"
_TRAILER_BYTES = 8  # The footer's length, then the magic.
_REMOTE_FOOTER_BYTES = 2**20  # One request of this size gets almost any footer.
_BUFFER_BYTES = 2**20
_BATCH_BYTES = 2**23
_MAX_BATCH_ROWS = 64


def list_parquet_shard(shard: ShardFile, options: ListingOptions) -> ShardListing:
    """Return the images and label columns of `shard`, without reading its image column.

    An image's version has its row group's mean size, and changes whenever `shard` does.

    Raises:
        InputError: `shard` is damaged, or `options` does not select its images and their ids.
    """
    metadata = _read_metadata(shard)
    schema = metadata.schema.to_arrow_schema()
    image_column = parquet_columns.find_image_column(shard, schema, options.image_column)
    if image_column is None or not metadata.num_rows:
        return ShardListing(IMAGE_SCHEMA.empty_table(), pa.table({}))
    bytes_path = parquet_columns.get_bytes_path(schema, image_column)
    name_paths = parquet_columns.list_name_paths(shard, schema, image_column, options.id_column)
    paths = parquet_columns.list_label_paths(metadata, image_column, name_paths)
    groups = range(metadata.num_row_groups)
    with _open_parquet(shard, metadata, groups, paths) as file:
        # A read of several row groups goes column by column, and so backward through the file.
        table = pa.concat_tables(
            file.read_row_group(group, paths, use_threads=False) for group in groups
        ).combine_chunks()

    chunks = _list_chunks(metadata, groups, [bytes_path])
    _check_has_bytes(shard, chunks, image_column)
    row_counts = [chunk.num_values for chunk in chunks]
    sizes = [chunk.total_uncompressed_size // max(chunk.num_values, 1) for chunk in chunks]
    tag = compute_fingerprint(shard.version, bytes_path)
    versions = [f"{size}:{tag}-{row}" for row, size in enumerate(np.repeat(sizes, row_counts))]
    names = _find_names(shard, table, name_paths, options.id_column)
    images = pa.table(
        [
            pa.nulls(len(versions), pa.string()) if names is None else names,
            np.arange(len(versions)),
            versions,
            np.repeat(groups, row_counts),
        ],
        schema=IMAGE_SCHEMA,
    )
    label_names = [name for name in schema.names if name != image_column]
    labels = table.select([name for name in label_names if name in table.column_names])
    features = (metadata.metadata or {}).get(parquet_columns.FEATURES_KEY.encode(), b"")
    labels = labels.replace_schema_metadata({parquet_columns.FEATURES_KEY: features})
    if {"status", "error_message"} <= set(labels.column_names):
        # img2dataset keeps a row, with no bytes, for each download that failed.
        is_downloaded = pc.invert(pc.starts_with(labels["status"].cast(pa.string()), "failed_to_"))
        is_downloaded = is_downloaded.fill_null(True)
        return ShardListing(images.filter(is_downloaded), labels.filter(is_downloaded))
    return ShardListing(images, labels)


def has_image_bytes(shard: ShardFile) -> bool:
    """Return whether the Parquet file `shard` has a column that could hold images."""
    return bool(parquet_columns.list_image_columns(_read_metadata(shard).schema.to_arrow_schema()))


def read_parquet_images(
    shard: ShardFile, image_column: str | None, groups: Sequence[int]
) -> Generator[tuple[int, bytes]]:
    """Yield the row index and the bytes of each image in the ascending row `groups` of `shard`.

    Raises:
        InputError: A row group is damaged.
    """
    metadata = _read_metadata(shard)
    schema = metadata.schema.to_arrow_schema()
    column = parquet_columns.find_image_column(shard, schema, image_column)
    assert column is not None, "The listing of this version found images."
    paths = [parquet_columns.get_bytes_path(schema, column)]
    row_counts = (metadata.row_group(index).num_rows for index in range(groups[-1]))
    first_rows = list(accumulate(row_counts, initial=0))
    with _open_parquet(shard, metadata, groups, paths) as file:
        for group, chunk in zip(groups, _list_chunks(metadata, groups, paths), strict=True):
            batch_size = _BATCH_BYTES * chunk.num_values // max(chunk.total_uncompressed_size, 1)
            batch_size = min(max(batch_size, 1), _MAX_BATCH_ROWS)
            row = first_rows[group]
            with _translate_format_errors(
                shard, f"in the row group that starts at row {row + 1:,}"
            ):
                for batch in file.iter_batches(batch_size, [group], paths, use_threads=False):
                    for content in pa.table(batch).flatten().column(0).to_pylist():
                        yield row, content or b""
                        row += 1


@lru_cache(maxsize=8)
def _read_metadata(shard: ShardFile) -> Any:
    cached = read_cached_table(shard, "footer")
    footer = cached["footer"][0].as_py() if cached else _fetch_footer(shard)
    with _translate_format_errors(shard, "in its footer"):
        metadata = pq.read_metadata(pa.BufferReader(footer))
    if not cached:
        write_cached_table(shard, "footer", pa.table({"footer": [footer]}))
    return metadata


def _fetch_footer(shard: ShardFile) -> bytes:
    size = parse_file_size(shard.version)
    with RangeReader(shard.location, shard.version) as stream:
        stream.seek(
            max(size - (_TRAILER_BYTES if shard.location.is_local else _REMOTE_FOOTER_BYTES), 0)
        )
        tail = stream.read()
        footer_size = (
            int.from_bytes(tail[-_TRAILER_BYTES : -len(_MAGIC)], "little") + _TRAILER_BYTES
        )
        if not tail.endswith(_MAGIC) or footer_size > size:
            raise _create_damage_error(shard, "at its end, or is not a Parquet file")
        if footer_size > len(tail):
            stream.seek(size - footer_size)
            tail = stream.read()
    return _MAGIC + tail[-footer_size:]


@contextmanager
def _open_parquet(
    shard: ShardFile, metadata: Any, groups: Iterable[int], paths: list[str]
) -> Iterator[Any]:
    """Open `shard` to read the leaf columns `paths` of the row `groups`, in the file's order."""
    ranges = []
    for chunk in _list_chunks(metadata, groups, paths):
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        ranges.append((start, start + chunk.total_compressed_size))
    with (
        RangeReader(shard.location, shard.version, sorted(ranges)) as stream,
        _translate_format_errors(shard, "in a column"),
    ):
        yield pq.ParquetFile(
            stream,
            metadata=metadata,
            # Without a buffer, each chunk is read whole, so that columns never alternate.
            buffer_size=_BUFFER_BYTES if len(paths) == 1 else 0,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _list_chunks(metadata: Any, groups: Iterable[int], paths: list[str]) -> list[Any]:
    schema = metadata.schema
    indices = [index for index in range(len(schema)) if schema.column(index).path in paths]
    return [metadata.row_group(group).column(index) for group in groups for index in indices]


@contextmanager
def _translate_format_errors(shard: ShardFile, position: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:  # Storage failures are StorageErrors by now.
        reason = str(error).strip().partition("\n")[0]
        raise _create_damage_error(shard, f"{position} ({reason})") from error


def _create_damage_error(shard: ShardFile, position: str) -> InputError:
    return InputError(
        f"The shard {shard.location} is damaged {position}. Download it again, or remove it."
    )


def _check_has_bytes(shard: ShardFile, chunks: list[Any], image_column: str) -> None:
    if all(
        chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values for chunk in chunks
    ):
        raise InputError(
            f"Column {image_column!r} of the shard {shard.location} has no image bytes. If it has "
            "only paths, embed the images, or set `images` to their directory."
        )


def _find_names(
    shard: ShardFile, table: pa.Table, paths: list[str], id_column: str | None
) -> pa.ChunkedArray | None:
    """Return the first of the columns `paths` that names any image."""
    flat_table = table.flatten()
    for path in paths:
        names = flat_table[path].cast(pa.string())
        names = pc.if_else(pc.equal(names, ""), None, names)
        if id_column and names.null_count:
            row = pc.index(names.is_null(), True).as_py() + 1
            raise InputError(
                f"{shard.location}, row {row}, column {id_column!r}: the id is empty. "
                "Fill it, or choose another `id_column` (--id-column)."
            )
        if names.null_count < len(names):
            return names
    return None
