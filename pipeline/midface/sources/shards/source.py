"""The `ImageSource` of a set of shard files."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import batched, chain
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa

from midface.errors import InputError
from midface.io.locations import Location, get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.io.row_spool import Indices
from midface.sources.base import EncodedImage, ImageEntry
from midface.sources.container import ContainerSource, MissingImageError
from midface.sources.image_table import ImageTable
from midface.sources.shards.cache import read_cached_table, write_cached_table
from midface.sources.shards.division import divide_row_groups
from midface.sources.shards.files import (
    SHARD_SUFFIX,
    ShardFile,
    has_shard_files,
    list_shard_files,
)
from midface.sources.shards.image_ids import POSITION_SCHEMA, create_image_table
from midface.sources.shards.listing import ROOT_KEY, ListingOptions, ShardListing
from midface.sources.shards.parquet_shards import list_parquet_shard
from midface.sources.shards.patterns import is_pattern, split_pattern
from midface.sources.shards.reading import ShardImage, read_shard_images
from midface.sources.shards.tar_listing import list_tar_shard
from midface.vision.codecs.errors import BadImageError

_MAX_LISTING_THREAD_COUNT = 8
_LOOKUP_BATCH_SIZE = 2**14


class ListedShard(NamedTuple):
    """A shard file, its listing, and the id of each image in that listing."""

    file: ShardFile
    listing: ShardListing
    image_ids: pl.Series


@dataclass(frozen=True)
class ShardSource(ContainerSource):
    """The images in WebDataset tar files or Parquet files, or in one uncompressed tar file.

    The files are listed once, on first use.

    Attributes:
        options: How the images are found and named.
        selection: If set, the only images of this source, which then lists no file.
    """

    options: ListingOptions = field(default_factory=ListingOptions)
    selection: tuple[ShardImage, ...] | None = field(default=None, repr=False, compare=False)
    _uncached_tables: dict[tuple[ShardFile, str], pa.Table] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def try_open(cls, location: Location) -> Self | None:
        if has_shard_files(location):
            return cls(location)
        if location.url.lower().endswith(".tar") and location.get_type() == "file":
            return cls(location, ListingOptions(is_archive=True))
        return None

    def select_columns(self, image_column: str | None, id_column: str | None) -> Self:
        options = self.options._replace(image_column=image_column, id_column=id_column)
        return replace(self, options=options)

    def read_listing(self) -> ImageTable:
        """Return the images, with the columns of POSITION_SCHEMA."""
        return self._listing[0]

    def list_row_ranges(self) -> dict[ShardFile, range]:
        """Return the shard files that have images, by ascending name, and their listing's rows."""
        return self._listing[1]

    def read_shards(self) -> Iterator[ListedShard]:
        """Yield each shard file that has images, with its labels."""
        for file, rows in self.list_row_ranges().items():
            listing = ShardListing(*(self._read_table(file, name) for name in ShardListing._fields))
            images = self.read_listing().read_rows(np.arange(rows.start, rows.stop), ["image_id"])
            yield ListedShard(file, listing, images["image_id"])

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the source without its listing."""
        return type(self), (self.location, self.options, self.selection)

    def get_root_path(self) -> str:
        url = self.location.url
        if not self.options.is_archive:
            return split_pattern(url)[0] if is_pattern(url) else url
        root = self._read_table(self._files[0], "images").schema.metadata[ROOT_KEY].decode()
        return posixpath.join(SHARD_SUFFIX.sub("", url), root).rstrip("/")

    def list_versions(self) -> dict[str, str]:
        if self.selection is not None:
            return {image.image_id: image.version for image in self.selection}
        batches = self.read_listing().read_batches(["image_id", "file_version"])
        return dict(chain.from_iterable(batch.drop("index").iter_rows() for batch in batches))

    def list_images(self) -> Iterator[ImageEntry]:
        return (ImageEntry(*item) for item in sorted(self.list_versions().items()))

    def read_file(self, path: str) -> bytes:
        (image,) = self.read_images([ImageEntry(path)])
        if not isinstance(image.content, bytes):
            raise BadImageError(str(image.status))
        return image.content

    def read_images(
        self, entries: Iterable[ImageEntry], thread_count: int = 1
    ) -> Iterator[EncodedImage]:
        batches = batched((entry.image_id for entry in entries), _LOOKUP_BATCH_SIZE)
        images = chain.from_iterable(map(self._get_images, batches))
        return read_shard_images(images, self.options.image_column)

    def select_images(self, image_ids: Sequence[str]) -> Self:
        return replace(self, selection=tuple(self._get_images(image_ids)))

    def select_rows(self, rows: pl.DataFrame) -> Self:
        return replace(self, selection=tuple(self._convert_rows(rows)))

    def sort_images(self, image_ids: Iterable[str]) -> list[str]:
        def get_position(image_id: str) -> tuple[str, int]:
            image = images.get(image_id)  # Reading reports an image that is gone.
            return (image.shard.name, image.position) if image else ("", 0)

        image_ids = list(image_ids)
        images = self._find_images(image_ids)
        return sorted(image_ids, key=get_position)

    def divide_images(self, images: ImageTable, indices: Indices, shard_size: int) -> list[Indices]:
        keys = ["shard_index", "row_group"]
        counts = pl.concat(
            batch.group_by(keys, maintain_order=True).len()
            for batch in images.read_batches(keys, indices)
        )
        counts = counts.group_by(keys, maintain_order=True).sum()
        sizes = [
            size
            for row_group_sizes in counts.group_by(keys[0], maintain_order=True).all()["len"]
            for size in divide_row_groups(row_group_sizes, shard_size)
        ]
        return np.split(indices, np.cumsum(sizes)[:-1])

    @cached_property
    def _files(self) -> list[ShardFile]:
        return list_shard_files(self.location)

    @cached_property
    def _listing(self) -> tuple[ImageTable, dict[ShardFile, range]]:
        """Raises InputError if no file has an image, or one is missing, damaged or ambiguous."""
        thread_count = min(get_request_concurrency(self.location) + 1, _MAX_LISTING_THREAD_COUNT)
        listings = map_in_threads(
            partial(self._read_table, name="images"), self._files, thread_count
        )
        images, row_ranges = create_image_table(self._files, listings, self.options.id_column)
        if not len(images):
            raise InputError(
                f"{self.location} holds no images. Set `images` to a directory of images, to tar "
                "files of images, or to Parquet files with a column of image bytes."
            )
        return images, {
            file: rows for file, rows in zip(self._files, row_ranges, strict=True) if rows
        }

    @cached_property
    def _selected_images(self) -> dict[str, ShardImage]:
        return {image.image_id: image for image in self.selection or ()}

    def _find_images(self, image_ids: Sequence[str]) -> dict[str, ShardImage]:
        """Return a mapping that has each of `image_ids` that exists."""
        if self.selection is not None:
            return self._selected_images
        id_series = pl.Series("image_id", image_ids, pl.String)
        rows = self.read_listing().find_rows(id_series, ["file_version", *POSITION_SCHEMA.names])
        images = self._convert_rows(rows.with_columns(id_series).drop_nulls("index"))
        return {image.image_id: image for image in images}

    def _convert_rows(self, rows: pl.DataFrame) -> Iterator[ShardImage]:
        names = "image_id", "shard_index", "position", "file_version", "row_group", "ends_row_group"
        for image_id, shard_index, *fields in rows.select(names).iter_rows():
            yield ShardImage(image_id, self._files[shard_index], *fields)

    def _get_images(self, image_ids: Sequence[str]) -> Iterator[ShardImage]:
        images = self._find_images(image_ids)
        for image_id in image_ids:
            if (image := images.get(image_id)) is None:
                raise MissingImageError(f"{image_id!r} is no longer in {self.location}. Run again.")
            yield image

    def _read_table(self, file: ShardFile, name: str) -> pa.Table:
        """Return the field `name` of the listing of `file`, from the cache if possible."""
        if (table := self._uncached_tables.get((file, name))) is not None:
            return table
        if (table := read_cached_table(file, (name, self.options))) is not None:
            return table
        listing = (list_parquet_shard if file.is_parquet else list_tar_shard)(file, self.options)
        for field_name, table in listing._asdict().items():
            if not write_cached_table(file, (field_name, self.options), table):
                self._uncached_tables[file, field_name] = table
        return getattr(listing, name)
