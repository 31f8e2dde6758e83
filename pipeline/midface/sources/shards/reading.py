"""Read the listed images of shard files, with one pass for each ascending run of them."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from midface.io.byte_ranges import ChangedFileError
from midface.io.file_versions import BROKEN_LINK_VERSION, parse_file_size
from midface.sources.base import EncodedImage
from midface.sources.shards.cache import delete_cached_tables
from midface.sources.shards.files import ShardFile
from midface.sources.shards.parquet_shards import read_parquet_images
from midface.sources.shards.tar_streams import (
    compute_member_version,
    read_tar_members,
    read_tar_ranges,
)
from midface.vision.codecs.headers import MAX_BYTES


class ShardImage(NamedTuple):
    """Where an image is. See IMAGE_SCHEMA for `position`, `version` and `row_group`."""

    image_id: str
    shard: ShardFile
    position: int
    version: str
    row_group: int | None
    ends_row_group: bool


@dataclass
class _Cursor:
    """A pass over some `row_groups` of `shard`, whose `items` are (position, contents)."""

    shard: ShardFile
    image_column: str | None
    row_groups: set[int | None]
    items: Generator[tuple[int, bytes]]
    last_position: int = -1


# The last cursor that stopped inside a row group. A worker's next task usually starts further on
# in that group, and would otherwise decode it from its start again.
_suspended_cursors: deque[_Cursor] = deque(maxlen=1)


def read_shard_images(
    images: Iterable[ShardImage], image_column: str | None
) -> Iterator[EncodedImage]:
    """Yield the contents or the status of each of `images`, in order.

    Raises:
        InputError: A shard is damaged.
        StorageError: The storage failed, or a shard has changed since it was listed.
    """
    run: list[ShardImage] = []
    for image in images:
        if run and (image.shard is not run[-1].shard or image.position <= run[-1].position):
            yield from _read_run(run, image_column)
            run = []
        run.append(image)
    yield from _read_run(run, image_column)


def _read_run(run: list[ShardImage], image_column: str | None) -> Iterator[EncodedImage]:
    readable = [image for image in run if not _get_status(image)]
    cursor = None
    for image in run:
        location = f"{image.image_id} in {image.shard.location}"
        if status := _get_status(image):
            yield EncodedImage(location, None, status)
            continue
        cursor = cursor or _resume_cursor(readable, image_column)
        cursor = cursor or _open_cursor(readable, image_column)
        content = _advance_cursor(cursor, image)
        if image is readable[-1]:  # The caller need not resume this generator.
            if image.row_group is None or image.ends_row_group:
                cursor.items.close()
            else:
                _suspended_cursors.append(cursor)
        yield EncodedImage(location, content)


def _get_status(image: ShardImage) -> str | None:
    if image.version == BROKEN_LINK_VERSION:
        return "broken_link"
    return "too_large" if parse_file_size(image.version) > MAX_BYTES else None


def _resume_cursor(run: list[ShardImage], image_column: str | None) -> _Cursor | None:
    with suppress(IndexError):
        cursor = _suspended_cursors.pop()  # This is atomic, so no two threads share a cursor.
        if (
            (cursor.shard, cursor.image_column) == (run[0].shard, image_column)
            and cursor.last_position < run[0].position
            and {image.row_group for image in run} <= cursor.row_groups
        ):
            return cursor
        cursor.items.close()
    return None


def _open_cursor(run: list[ShardImage], image_column: str | None) -> _Cursor:
    shard = run[0].shard
    row_groups = {image.row_group for image in run}
    if shard.is_parquet:
        indices = sorted(group for group in row_groups if group is not None)
        items = read_parquet_images(shard, image_column, indices)
    elif None in row_groups:
        ranges = [(item.position, item.position + parse_file_size(item.version)) for item in run]
        items = read_tar_ranges(shard, ranges)
    else:
        items = read_tar_members(shard)
    return _Cursor(shard, image_column, row_groups, items)


def _advance_cursor(cursor: _Cursor, image: ShardImage) -> bytes:
    for position, content in cursor.items:
        if position == image.position:
            cursor.last_position = position
            if image.shard.is_parquet or compute_member_version(content) == image.version:
                return content
            break
    delete_cached_tables(image.shard)
    raise ChangedFileError.from_location(image.shard.location)
