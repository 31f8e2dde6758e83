"""The `ImageSource` of the paths, URLs, bytes and arrays that `predict` and `search` accept."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from midface.errors import InputError, JobError
from midface.io.locations import Location, get_request_concurrency
from midface.sources.base import EncodedImage, ImageEntry
from midface.sources.container import ContainerSource, prefetch_images, read_image_file
from midface.sources.directory import DirectorySource
from midface.sources.registry import find_source
from midface.sources.shards.files import get_file_name, is_shard_name
from midface.sources.shards.patterns import is_http_url

ImageArgument = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | NDArray[np.uint8]


class _Item(NamedTuple):
    """One image: `entry` of `container` or, without a container, a file or data in `content`."""

    image_id: str
    entry: ImageEntry
    container: ContainerSource | None = None
    content: Location | bytes | Image.Image | None = None


@dataclass(frozen=True)
class ArgumentSource:
    """Images in the caller's order. An id can repeat, so entries are found by their `offset`."""

    items: Sequence[_Item]

    def __len__(self) -> int:
        return len(self.items)

    @property
    def has_only_files(self) -> bool:
        """Whether no image is held in this process's memory."""
        return all(item.container or isinstance(item.content, Location) for item in self.items)

    def select_range(self, start: int, stop: int) -> "ArgumentSource":
        """Return a source of only the images from index `start` up to `stop`."""
        items = []
        for container, group in groupby(self.items[start:stop], lambda item: item.container):
            group_items = list(group)
            image_ids = [item.entry.image_id for item in group_items]
            selection = container.select_images(image_ids) if container else None
            items += [item._replace(container=selection) for item in group_items]
        return ArgumentSource(items)

    def list_files(self) -> Iterator[Location]:
        """Yield the location of each image that is a file of its own."""
        for item in self.items:
            if isinstance(item.container, DirectorySource):
                yield item.container.location / item.entry.image_id
            elif isinstance(item.content, Location):
                yield item.content

    def list_images(self) -> Iterator[ImageEntry]:
        for offset, item in enumerate(self.items):
            yield ImageEntry(item.image_id, item.entry.version, offset)

    def read_images(
        self, entries: Iterable[ImageEntry], thread_count: int = 1
    ) -> Iterator[EncodedImage]:
        for container, group in groupby(entries, lambda entry: self.items[entry.offset].container):
            group_entries = list(group)
            group_items = [self.items[entry.offset] for entry in group_entries]
            if container:
                yield from container.read_images([item.entry for item in group_items], thread_count)
                continue
            first_content, concurrency = group_items[0].content, 1
            if isinstance(first_content, Location):
                concurrency = get_request_concurrency(first_content)
            yield from prefetch_images(
                lambda entry: _read_item(self.items[entry.offset]),
                group_entries,
                max(thread_count, concurrency),
            )


def open_arguments(
    images: ImageArgument | Iterable[ImageArgument],
    *,
    image_column: str | None = None,
    id_column: str | None = None,
) -> ArgumentSource:
    """Return the source of one image argument, or of an iterable of them.

    The images of a single directory, archive or set of shards have the ids that a store would give
    them, and a single file has its name. In an iterable, a path is its own id, and an image in
    memory has its index. `image_column` and `id_column` are those of `find_source`.

    Raises:
        InputError: A path does not exist, a download fails, or a value is not an image.
    """
    arguments: list[object]
    if isinstance(images, np.ndarray):
        arguments = list(images) if images.ndim == 4 else [images]
    elif (
        isinstance(images, str | bytes | bytearray | memoryview)
        or hasattr(images, "read")
        or not isinstance(images, Iterable)
    ):
        arguments = [images]
    else:
        arguments = list(images)
    items = []
    for index, argument in enumerate(arguments):
        if isinstance(argument, str | os.PathLike):
            path = os.fspath(argument)
            items += _list_path(path, image_column, id_column, is_only_argument=argument is images)
        else:
            items.append(_create_item(str(index), _convert_in_memory_image(argument)))
    return ArgumentSource(items)


def open_container_images(
    container: ContainerSource, entries: Iterable[ImageEntry]
) -> ArgumentSource:
    """Return the source of the `entries` of `container`, in the order that reads sequentially."""
    return ArgumentSource(_create_container_items(container, entries, ""))


def _create_container_items(
    container: ContainerSource, entries: Iterable[ImageEntry], id_prefix: str
) -> list[_Item]:
    entry_by_id = {entry.image_id: entry for entry in entries}
    return [
        _Item(id_prefix + image_id, entry_by_id[image_id], container)
        for image_id in container.sort_images(entry_by_id)
    ]


def _create_item(
    image_id: str, content: Location | bytes | Image.Image, version: str | None = None
) -> _Item:
    return _Item(image_id, ImageEntry(image_id, version), content=content)


def _read_item(item: _Item) -> EncodedImage:
    if isinstance(file := item.content, Location):
        return read_image_file(file, item.entry.version, file.read_bytes, is_local=file.is_local)
    return EncodedImage(item.image_id, file)


def _list_path(
    path: str, image_column: str | None, id_column: str | None, *, is_only_argument: bool
) -> list[_Item]:
    location = Location.from_user_path(path)
    if is_http_url(path) and not is_shard_name(get_file_name(path)):
        url = urlsplit(path)  # The id omits the query, which can be a secret.
        file_name = unquote(url.path).rpartition("/")[2]
        image_id = file_name if is_only_argument else f"{url.hostname}{url.path}"
        return [_create_item(image_id, _download_image(location, image_id))]
    container = find_source(location.url, image_column, id_column) if path else None
    if not container and (not path or location.get_type() is None):
        raise InputError(f"There is no image or directory at {path!r}. Correct the path.")
    path = os.fsencode(path).decode(errors="replace")
    if container:
        directory = path.partition("?")[0] if is_http_url(path) else path.rstrip("/")
        prefix = "" if is_only_argument else f"{directory}/"
        return _create_container_items(container, container.list_images(), prefix)
    image_id = Path(path).name if is_only_argument else path
    return [_create_item(image_id, location, location.get_version())]


def _download_image(location: Location, image_id: str) -> bytes:
    try:
        return location.read_bytes()
    except FileNotFoundError:
        raise InputError(f"Cannot download {image_id} (404). Check the URL.") from None
    except JobError as error:  # Its message contains the URL's query.
        reason = getattr(error.__cause__, "status", None) or type(error.__cause__).__name__
        raise InputError(f"Cannot download {image_id} ({reason}). Check the URL.") from None


def _convert_in_memory_image(argument: object) -> bytes | Image.Image:
    value = argument.read() if hasattr(argument, "read") else argument
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Image.Image):
        return value
    if not isinstance(value, np.ndarray):
        raise InputError(
            f"A value of type {type(value).__name__} is not an image. "
            "Pass a path, bytes, a binary file, a PIL image or an array."
        )
    channel_shape = value.shape[2:]
    has_image_shape = value.ndim >= 2 and channel_shape in ((), (1,), (3,), (4,)) and value.size
    if value.dtype != np.uint8 or not has_image_shape:
        raise InputError(
            f"An array of {value.dtype} with the shape {value.shape} is not an image. "
            "Pass uint8 with the shape (height, width, 3), in RGB order."
        )
    return Image.fromarray(value[..., 0] if channel_shape == (1,) else value)
