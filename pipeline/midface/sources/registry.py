"""The container formats that midface reads. A new format adds its class to `SOURCE_TYPES`."""

from midface.io.locations import Location
from midface.sources.archives import ArchiveSource
from midface.sources.container import ContainerSource
from midface.sources.directory import DirectorySource
from midface.sources.shards.source import ShardSource

# The first type that recognizes a location opens it.
SOURCE_TYPES: tuple[type[ContainerSource], ...] = (ShardSource, ArchiveSource, DirectorySource)


def find_source(
    url: str, image_column: str | None = None, id_column: str | None = None
) -> ContainerSource | None:
    """Return the source at `url`, or None if no format matches.

    Args:
        url: An absolute path, URL or pattern.
        image_column: In shards, the column or the suffix of the members that has the images.
        id_column: In shards, the column or the JSON key that names the images.

    Raises:
        InputError: A column is set, and `url` does not name shards.
    """
    for source_type in SOURCE_TYPES:
        if source := source_type.try_open(Location(url)):
            has_columns = image_column or id_column
            return source.select_columns(image_column, id_column) if has_columns else source
    return None
