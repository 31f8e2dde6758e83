"""Read the labels and splits that come with the images: in shards, or in a metadata file."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from midface.annotations.columns import find_landmark_columns, parse_landmarks
from midface.annotations.raw_table import RawTable, check_size
from midface.annotations.shard_columns import describe_rows, get_class_names, read_shard_columns
from midface.annotations.shard_splits import find_splits_of_paths
from midface.annotations.split_columns import find_splits
from midface.annotations.table_files import clean_table, read_table
from midface.errors import InputError
from midface.io.row_spool import Indices
from midface.io.text import clean_name
from midface.sources.archive_links import normalize_member_path
from midface.sources.container import ContainerSource
from midface.sources.directory import DirectorySource
from midface.sources.image_names import is_metadata_name
from midface.sources.shards.files import is_shard_name
from midface.sources.shards.listing import ListingOptions
from midface.sources.shards.source import ListedShard, ShardSource

_FILE_NAME_COLUMNS = ("file_name", "image_file_name", "filename", "image")


class _Block(NamedTuple):
    """The rows of one file. `row_numbers` are text, such as "3 of a.parquet"."""

    image_ids: pl.Series
    columns: dict[str, pl.Series]
    row_numbers: pl.Series


def read_source_table(source: ContainerSource) -> RawTable:
    """Return the labels that `source` holds beside its images.

    These are the columns of Parquet shards, the .json, .cls and .txt members of tar files, or the
    Hugging Face metadata files in a directory of loose images.

    Returns:
        A table whose first column, `image_id`, has exact ids. Lists are JSON arrays. It has a
        column `split` if the names of files or directories give splits and no column does. Its
        `row_numbers` are text that also names the file.

    Raises:
        InputError: `source` has no labels, or they are malformed.
    """
    class_columns: set[str] = set()
    if isinstance(source, DirectorySource):
        blocks = _read_metadata_files(source)
        image_ids = pl.concat(block.image_ids for block in blocks)
        directories = image_ids.str.replace("[^/]*$", "")
        split_by_path = find_splits_of_paths(directories.unique())
        splits = directories.replace_strict(split_by_path) if split_by_path else None
    else:
        source = _open_shards(source)
        check_size(source.location.url, len(source.read_listing()), 1)
        blocks = []
        for shard in source.read_shards():
            blocks.append(_read_shard_block(shard, source.options))
            class_columns.update(get_class_names(shard))
        splits = read_source_splits(source, np.arange(len(source.read_listing())))
    table = _concatenate_blocks(source.location.url, blocks)
    if splits is not None and find_splits(table)[0] is None:
        table = replace(
            table, header=[*(table.header or ()), "split"], columns=[*table.columns, splits]
        )
    return replace(table, class_columns=frozenset(map(clean_name, class_columns)))


def read_source_splits(source: ContainerSource, indices: Indices) -> pl.Series | None:
    """Return the `split` of the images at `indices`, if the names of the shard files give splits.

    It is null for a shard whose name gives none. A directory of loose images or a single
    archive gives None.
    """
    if not isinstance(source, ShardSource) or source.options.is_archive:
        return None
    row_ranges = source.list_row_ranges()
    if not (splits := find_splits_of_paths(file.name for file in row_ranges)):
        return None
    file_indices = np.searchsorted([rows.stop for rows in row_ranges.values()], indices, "right")
    return pl.Series("split", splits.values(), pl.String).gather(file_indices)


def stream_source_landmarks(source: ContainerSource) -> Iterator[pl.Series] | None:
    """Return each shard file's landmarks in turn, or None unless the first has their columns.

    Raises:
        InputError: A row has some coordinates, but not ten finite numbers.
    """
    if not isinstance(source, ShardSource):
        return None
    blocks = (_read_shard_block(shard, source.options) for shard in source.read_shards())
    first_block = next(blocks)
    names = list(first_block.columns)
    header = RawTable(source.location.url, names, [], first_block.row_numbers)
    if not (indices := find_landmark_columns(header)):
        return None
    names = [names[index] for index in indices]
    tables = (_create_table(header.url, [block], names) for block in chain([first_block], blocks))
    # A program wrote these, so a point is a decimal mark, even in a file of few rows.
    return (parse_landmarks(table, [*range(1, len(names) + 1)], ",") for table in tables)


def _read_shard_block(shard: ListedShard, options: ListingOptions) -> _Block:
    return _Block(shard.image_ids, read_shard_columns(shard, options), describe_rows(shard))


def _open_shards(source: ContainerSource) -> ShardSource:
    if isinstance(source, ShardSource):
        return source
    if not is_shard_name(posixpath.basename(source.location.url)):
        raise InputError(
            f"Labels cannot be read from inside the archive {source.location}. Unpack it, or set "
            "`labels` to a separate file."
        )
    return ShardSource(source.location, ListingOptions(is_archive=True))


def _read_metadata_files(source: DirectorySource) -> list[_Block]:
    paths = filter(is_metadata_name, source.list_versions())
    blocks = [_read_metadata_file(source, path) for path in sorted(paths)]
    if not blocks:
        raise InputError(
            f"`labels` is the directory {source.location}, which has loose images and no "
            "metadata.jsonl, metadata.csv or metadata.parquet. Set `labels` to a label file. If "
            "each class has a directory, use --labels-from-directories instead."
        )
    return blocks


def _read_metadata_file(source: DirectorySource, path: str) -> _Block:
    table = read_table((source.location / path).url).promote_header()
    header = table.header or []
    if (name_index := table.find_column(*_FILE_NAME_COLUMNS)) is None:
        raise InputError(f"{table.url} has no column 'file_name'. Add one with each image's path.")
    names = table.columns[name_index]
    if names.has_nulls():
        message = "no image is named. Fill or delete the row."
        raise table.create_error(names.is_null().arg_true()[0], name_index, message)
    if repeats := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{table.url}: the name {repeats[0]!r} is used twice. Rename a column.")
    directory = posixpath.dirname(path)
    image_ids = [normalize_member_path(f"{directory}/{name}") for name in names]
    columns = {
        name: cells
        for name, cells in zip(header, table.columns, strict=True)
        if name and cells is not names
    }
    row_numbers = table.row_numbers.cast(pl.String) + f" of {path}"
    return _Block(pl.Series("image_id", image_ids, pl.String), columns, row_numbers)


def _concatenate_blocks(url: str, blocks: list[_Block]) -> RawTable:
    """Return the rows of all `blocks`, with empty cells in the columns that a block lacks."""
    names = list(dict.fromkeys(name for block in blocks for name in block.columns))
    names = [name for name in names if name != "image_id"]
    if not names:
        raise InputError(
            f"{url} holds images and no labels. Set `labels` to a label file, or omit it to "
            "extract features only."
        )
    return _create_table(url, blocks, names)


def _create_table(url: str, blocks: list[_Block], names: list[str]) -> RawTable:
    image_ids = pl.concat(block.image_ids for block in blocks)
    check_size(url, len(image_ids), len(names))
    columns = [
        pl.concat(
            block.columns.get(name, block.image_ids.clear(len(block.image_ids))).alias("")
            for block in blocks
        )
        for name in names
    ]
    row_numbers = pl.concat(block.row_numbers.alias("") for block in blocks)
    # Cleaning drops blank rows and strips cells, so the exact ids join the table after it.
    table = clean_table(RawTable(url, ["", *names], [row_numbers, *columns], row_numbers))
    return replace(
        table,
        header=["image_id", *(table.header or ())[1:]],
        columns=[image_ids, *table.columns[1:]],
    )
