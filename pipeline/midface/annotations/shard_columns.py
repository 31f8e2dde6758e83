"""Convert the label columns or label members of one shard file to text."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa

from midface.annotations.formats import json_records, parquet
from midface.errors import InputError
from midface.sources.shards.cache import read_cached_table, write_cached_table
from midface.sources.shards.listing import ListingOptions
from midface.sources.shards.parquet_columns import FEATURES_KEY
from midface.sources.shards.source import ListedShard

_WEBDATASET_COLUMNS = {"__key__", "__url__", "__local_path__"}
# img2dataset writes the first set for every sample, and the others depending on its options.
_IMG2DATASET_SIGNATURE = {"key", "status", "url", "original_width"}
_IMG2DATASET_COLUMNS = _IMG2DATASET_SIGNATURE | {
    *("error_message", "width", "height", "original_height"),
    *("exif", "md5", "sha256", "sha512", "caption", "txt"),
}


def read_shard_columns(shard: ListedShard, options: ListingOptions) -> dict[str, pl.Series]:
    """Return the text cells of each label column of `shard`, which was listed with `options`.

    The bookkeeping of the tool that wrote it is omitted.

    Raises:
        InputError: A label member is not valid JSON or UTF-8.
    """
    columns = (
        _read_parquet_columns(shard) if shard.file.is_parquet else _read_members(shard, options)
    )
    omitted_names = _WEBDATASET_COLUMNS
    if columns.keys() >= _IMG2DATASET_SIGNATURE:
        omitted_names = omitted_names | _IMG2DATASET_COLUMNS
    return {
        name: cells
        for name, cells in columns.items()
        if name not in omitted_names and not name.startswith(parquet.PANDAS_INDEX_PREFIX)
    }


def get_class_names(shard: ListedShard) -> dict[str, list[str]]:
    """Return the class names of each ClassLabel column of `shard`, or list of them."""
    metadata = shard.listing.labels.schema.metadata or {}
    return parquet.parse_class_names(metadata.get(FEATURES_KEY.encode()))


def describe_rows(shard: ListedShard) -> pl.Series:
    """Return what follows "row" in a message about each image of `shard`: "3 of a.parquet"."""
    if shard.file.is_parquet:
        rows = (pl.Series(shard.listing.images["position"]) + 1).cast(pl.String)
    else:
        numbers = pl.int_range(1, len(shard.image_ids) + 1, eager=True).cast(pl.String)
        rows = numbers + " (" + pl.Series(shard.listing.labels["name"]) + ")"
    return rows + f" of {shard.file.name}"


def _read_parquet_columns(shard: ListedShard) -> dict[str, pl.Series]:
    table = shard.listing.labels
    while any(pa.types.is_struct(dtype) for dtype in table.schema.types):
        table = table.flatten()
    # Hugging Face's Json and Array2D columns have extension types, which Polars does not convert.
    table = table.cast(
        pa.schema(
            field.with_type(getattr(field.type, "storage_type", field.type))
            for field in table.schema
        )
    )
    class_names = get_class_names(shard)
    return {
        name: parquet.cast_to_text(pl.Series("", column), class_names.get(name))
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def _read_members(shard: ListedShard, options: ListingOptions) -> dict[str, pl.Series]:
    key = "cells", options
    if (table := read_cached_table(shard.file, key)) is not None:
        return {name: pl.Series("", table[name]) for name in table.column_names}
    columns, _ = json_records.tabulate_records(shard.file.location.url, _parse_samples(shard))
    table = pa.table({name: cells.to_arrow() for name, cells in columns.items()})
    write_cached_table(shard.file, key, table)
    return columns


def _parse_samples(shard: ListedShard) -> Iterator[dict[str, Any]]:
    """Yield each sample's JSON object, with its other label members under their suffixes."""
    for members in shard.listing.labels.to_pylist():
        image_name = members.pop("name")
        record: dict[str, Any] = {}
        for suffix, content in members.items():
            try:
                record |= {} if content is None else _parse_member(suffix, content)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{shard.file.location}: the .{suffix} member of {image_name!r} is invalid "
                    f"({error}). Correct it, or set `labels` to a separate file."
                ) from error
        yield record


def _parse_member(suffix: str, content: bytes) -> dict[str, Any]:
    text = content.decode(json.detect_encoding(content))
    if suffix != "json":
        return {suffix: text}
    value = json_records.DECODER.decode(text)
    if "\\ud" in text.lower():
        json.dumps(value, ensure_ascii=False).encode()  # This rejects a lone surrogate.
    return value if isinstance(value, dict) else {suffix: value}
