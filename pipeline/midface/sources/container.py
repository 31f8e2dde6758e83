"""The base class of the sources that a job's `images` can name: directories, archives, shards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING, Self

from midface.errors import InputError
from midface.io.file_versions import BROKEN_LINK_VERSION
from midface.io.locations import Location, StorageError, get_request_concurrency, parse_file_size
from midface.io.prefetch import map_in_threads
from midface.sources.base import EncodedImage, ImageEntry
from midface.sources.image_names import is_image_name
from midface.vision.codecs.errors import BadImageError
from midface.vision.codecs.headers import MAX_BYTES

if TYPE_CHECKING:
    import polars as pl

    from midface.io.row_spool import Indices
    from midface.sources.image_table import ImageTable

_MAX_READ_AHEAD_BYTES = 2**28
_LISTING_BATCH_SIZE = 2**14


class MissingImageError(StorageError):
    """An image was listed, and cannot be found now."""


@dataclass(frozen=True)
class ContainerSource(ABC):
    """An `ImageSource` for the files in the container at `location`."""

    location: Location

    @classmethod
    @abstractmethod
    def try_open(cls, location: Location) -> Self | None:
        """Return the source at `location`, or None if `location` is not in this format."""

    @abstractmethod
    def list_versions(self) -> dict[str, str]:
        """Return each file's "SIZE:TAG" version, by its relative path."""

    @abstractmethod
    def read_file(self, path: str) -> bytes:
        """Return the bytes at the relative `path`. Raise BadImageError if they are corrupt."""

    def get_root_path(self) -> str:
        """Return the path to which image ids are relative. A table's names may start with it."""
        return self.location.url

    def select_columns(self, image_column: str | None, id_column: str | None) -> Self:
        """Return a source that takes its images and their ids from these columns."""
        raise InputError(
            f"`{'image_column' if image_column else 'id_column'}` applies only to WebDataset and "
            f"Parquet shards, and {self.location} is not read as shards. Omit it."
        )

    def select_images(self, image_ids: Sequence[str]) -> Self:
        """Return a source that can read `image_ids`, and is small enough to send with a task."""
        return self

    def sort_images(self, image_ids: Iterable[str]) -> list[str]:
        """Return `image_ids` in the order in which the source reads them sequentially."""
        return list(image_ids)

    def select_rows(self, rows: "pl.DataFrame") -> Self:
        """Return `select_images` of some `rows` of `read_listing`, with no search for ids."""
        return self

    def divide_images(
        self, images: "ImageTable", indices: "Indices", shard_size: int
    ) -> "list[Indices] | None":
        """Divide ascending `indices` into store shards. None if any division reads as fast."""
        return None

    def read_listing(self) -> "ImageTable":
        """Return the `image_id` and `file_version` of each image. See `list_images` for errors."""
        import pyarrow as pa

        from midface.sources.image_table import (  # Workers need no Polars.
            LISTING_SCHEMA,
            ImageTable,
        )

        tables = (
            pa.table(list(zip(*entries, strict=True))[:2], schema=LISTING_SCHEMA)
            for entries in batched(self.list_images(), _LISTING_BATCH_SIZE)
        )
        return ImageTable.from_tables(LISTING_SCHEMA, tables)

    def list_images(self) -> Iterator[ImageEntry]:
        """Yield an entry for each image file, by ascending image id.

        Raises:
            InputError: There is no image other than broken links, or a file name is not UTF-8.
        """
        versions = self.list_versions()
        image_ids = sorted(filter(is_image_name, versions))
        if not image_ids:
            raise InputError(
                f"{self.location} holds no images. Set `images` to the directory of the images."
            )
        if all(versions[image_id] == BROKEN_LINK_VERSION for image_id in image_ids):
            raise InputError(
                f"Every image in {self.location} is a link that leads to no file, such as "
                f"{image_ids[0]!r}. Check the mount, or repair the links."
            )
        for image_id in image_ids:
            if not image_id.isascii() and image_id.encode(errors="replace").decode() != image_id:
                raise InputError(
                    f"The name of {image_id!a} in {self.location} is not UTF-8. Rename the file."
                )
            yield ImageEntry(image_id, versions[image_id])

    def read_images(
        self, entries: Iterable[ImageEntry], thread_count: int = 1
    ) -> Iterator[EncodedImage]:
        """Yield the image of each of `entries`, in order. See `ImageSource.read_images`."""

        def read_entry(entry: ImageEntry) -> EncodedImage:
            return read_image_file(
                self.location / entry.image_id,
                entry.version,
                lambda: self.read_file(entry.image_id),
                is_local=is_local,
            )

        is_local = self.location.is_local
        thread_count = max(thread_count, get_request_concurrency(self.location))
        return prefetch_images(read_entry, entries, thread_count)


def prefetch_images(
    read_entry: Callable[[ImageEntry], EncodedImage],
    entries: Iterable[ImageEntry],
    thread_count: int,
) -> Iterator[EncodedImage]:
    """Yield `read_entry(entry)` in order, with at most _MAX_READ_AHEAD_BYTES read ahead."""
    return map_in_threads(
        read_entry,
        entries,
        thread_count,
        estimate_bytes=lambda entry: parse_file_size(entry.version or "0"),
        max_bytes=_MAX_READ_AHEAD_BYTES,
    )


def read_image_file(
    file: Location, version: str | None, read_bytes: Callable[[], bytes], *, is_local: bool
) -> EncodedImage:
    """Call `read_bytes`, and separate the defects of an image from failures of its storage.

    Args:
        file: The image's location, for messages.
        version: Its version when it was listed, or None to skip the checks of its size.
        read_bytes: Reads the file.
        is_local: Whether it is on a local file system. On an object store, a denied read means
            wrong credentials, which is not a defect of the image.

    Raises:
        StorageError: The file is missing, or its size is not the listed one.
    """
    if version == BROKEN_LINK_VERSION:
        return EncodedImage(file.url, None, "broken_link")
    listed_size = None if version is None else parse_file_size(version)
    if listed_size is not None and listed_size > MAX_BYTES:
        return EncodedImage(file.url, None, "too_large")
    try:
        content = read_bytes()
    except BadImageError as error:
        return EncodedImage(file.url, None, error.status)
    except PermissionError:
        if not is_local:
            raise
        return EncodedImage(file.url, None, "no_permission")
    except FileNotFoundError:
        raise MissingImageError(
            f"{file} was listed, but a worker cannot find it. Check that every node can read the "
            "image directory, and run again."
        ) from None
    if listed_size is not None and listed_size != len(content):
        raise StorageError(
            f"{file} has {len(content):,} bytes, and had {listed_size:,} when it was listed. "
            "It was truncated or modified. Run again."
        )
    return EncodedImage(file.url, content)
