"""Find the shard files that a directory, a pattern or the path of a Parquet file names."""

import re
from dataclasses import dataclass

from midface.errors import InputError
from midface.io.file_versions import get_local_version
from midface.io.locations import Location, get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.sources.image_names import ARCHIVE_SUFFIX, is_hidden_path, is_image_name
from midface.sources.shards.patterns import expand_pattern, is_http_url, is_pattern, split_pattern

SHARD_SUFFIX = re.compile(r"(?i)\.(parquet|tar|tgz|tar\.(gz|bz2|xz))$")


@dataclass(frozen=True)
class ShardFile:
    """One version of a tar or Parquet file.

    Attributes:
        name: Its path relative to the directory of the shards.
        location: Its path or URL.
        version: "SIZE:TAG".
    """

    name: str
    location: Location
    version: str

    @property
    def is_parquet(self) -> bool:
        return _is_parquet_name(self.name)


def has_shard_files(location: Location) -> bool:
    """Return whether `location` is a pattern, a Parquet file or a directory of shard files.

    A directory that has any loose image is not one of shard files.
    """
    if is_pattern(location.url):
        return True
    name = get_file_name(location.url)
    if (_is_parquet_name(name) or ARCHIVE_SUFFIX.search(name)) and location.get_type() == "file":
        return _is_parquet_name(name)
    if is_http_url(location.url) or is_image_name(name):
        return False
    paths = location.list_versions(until=is_image_name)
    return not any(map(is_image_name, paths)) and any(map(is_shard_name, paths))


def is_shard_name(path: str) -> bool:
    """Return whether the relative `path` names a tar or Parquet file that is not hidden."""
    return bool(SHARD_SUFFIX.search(path)) and not is_hidden_path(path)


def list_shard_files(location: Location) -> list[ShardFile]:
    """Return the shard files at `location`, by ascending name.

    Raises:
        InputError: There is none, or a file that braces name is missing.
    """
    name = get_file_name(location.url)
    versions: dict[str, str | None]
    if is_pattern(location.url):
        directory, versions = expand_pattern(location.url)
    elif SHARD_SUFFIX.search(name) and location.get_type() == "file":
        return [_create_shard_file(name, location, None)]
    else:
        directory, versions = location, dict(location.list_versions(until=is_image_name))
    names = _drop_sidecars(sorted(filter(is_shard_name, versions)))
    if not names:
        raise InputError(
            f"{location} matches no tar or Parquet file. Correct the pattern. For loose images, "
            "name their directory."
        )
    shards = map_in_threads(
        lambda name: _create_shard_file(name, directory / name, versions[name]),
        names,
        get_request_concurrency(directory),
    )
    return list(shards)


def get_directory_name(url: str) -> str:
    """Return the name of the directory, archive or Parquet file at `url`, without its suffix.

    For a pattern, it is the name of the directory in which the pattern starts.
    """
    if is_pattern(url):
        url = split_pattern(url)[0]
    return SHARD_SUFFIX.sub("", ARCHIVE_SUFFIX.sub("", url.rpartition("/")[2]))


def get_file_name(url: str) -> str:
    """Return the last component of `url`, without a web server's query."""
    return (url.partition("?")[0] if is_http_url(url) else url).rpartition("/")[2]


def _is_parquet_name(name: str) -> bool:
    return name.lower().endswith(".parquet")


def _drop_sidecars(names: list[str]) -> list[str]:
    """Omit the Parquet file of metadata that img2dataset writes beside each tar file."""
    tar_stems = {SHARD_SUFFIX.sub("", name) for name in names if not _is_parquet_name(name)}
    return [
        name
        for name in names
        if not _is_parquet_name(name) or SHARD_SUFFIX.sub("", name) not in tar_stems
    ]


def _create_shard_file(name: str, file: Location, listed_version: str | None) -> ShardFile:
    if name.encode(errors="replace").decode() != name:
        raise InputError(f"The name of the shard {file.url!a} is not UTF-8. Rename the file.")
    try:
        if file.is_local:  # A link may dangle, and a listed version may record permissions.
            version = file.run_with_retries(lambda _, path: get_local_version(path))
        else:
            version = listed_version or file.get_version()
    except FileNotFoundError:
        raise InputError(
            f"The shard {file} does not exist. Restore it, or correct the pattern."
        ) from None
    return ShardFile(name, file, version)
