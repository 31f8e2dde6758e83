"""The listing of one shard file, whatever its format."""

from typing import NamedTuple

import pyarrow as pa

ROOT_KEY = b"root"

# A row for each image. `position` is a tar member's byte offset or a Parquet row's index. `name`
# is null if the file gives the image none. The images of a `row_group` can only be decoded
# from its start. A compressed tar file is one row group, and an uncompressed one has none.
IMAGE_SCHEMA = pa.schema(
    {"name": pa.string(), "position": pa.int64(), "version": pa.string(), "row_group": pa.int32()}
)


class ListingOptions(NamedTuple):
    """How to find and name a shard's images.

    Attributes:
        image_column: The column, or the suffix of the tar members, that has the images.
        id_column: The column, or the key of the JSON members, that names them.
        is_archive: Whether the file is the dataset's only archive. Every image in it then counts,
            and is named as it would be in the unpacked directory of the images.
    """

    image_column: str | None = None
    id_column: str | None = None
    is_archive: bool = False


class ShardListing(NamedTuple):
    """What one pass over a shard file finds.

    Attributes:
        images: A table of IMAGE_SCHEMA, by ascending position. For an archive, its metadata has
            the directory at which the names start, under ROOT_KEY.
        labels: The same rows. For Parquet it has the file's label columns and schema metadata.
            For tar it has the bytes of the samples' label members, in a column for each suffix,
            after the image member's `name`.
    """

    images: pa.Table
    labels: pa.Table
