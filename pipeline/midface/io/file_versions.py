"""Compute file versions: strings "<size>:<tag>" that change whenever a file is written."""

import errno
import os
import re
from collections.abc import Iterator
from stat import S_ISREG
from typing import Any

# The keys under which fsspec backends report a content hash or a time, in order of preference.
_TAG_KEYS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "CRC", "created")
# Those of the Hugging Face hub and of web servers. Using them for loose images would change the
# versions that stores have recorded.
_SHARD_TAG_KEYS = (*_TAG_KEYS, "blob_id", "Last-Modified")
_SHARD_NAME = re.compile(r"(?i)\.(parquet|tgz|tar(\.(gz|bz2|xz))?)($|\?)")
_UNREADABLE_SUFFIX = "!"
_BROKEN_LINK_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# The version of a symbolic link that dangles or loops. It changes when the link is repaired.
BROKEN_LINK_VERSION = "0:broken_link"


def format_file_version(info: dict[str, Any]) -> str:
    """Return the version of the file that the fsspec `info` dictionary describes."""
    keys = _SHARD_TAG_KEYS if _SHARD_NAME.search(info.get("name", "")) else _TAG_KEYS
    tag = next((info[key] for key in keys if key in info), "")
    return f"{info['size']}:{tag}"


def parse_file_size(file_version: str) -> int:
    """Return the size in bytes that `file_version` records."""
    return int(file_version.partition(":")[0])


def get_local_version(file: str | int) -> str:
    """Return the version of the local `file`, a path or a descriptor. It follows links."""
    return _format_stat(os.stat(file))  # noqa: PTH116


def _format_stat(stat: os.stat_result) -> str:
    return format_file_version({"size": stat.st_size, "mtime": stat.st_mtime})


def iterate_local_versions(directory: str) -> Iterator[tuple[str, str]]:
    """Yield the relative path and the version of every file below the local `directory`.

    Unlike fsspec's listing, this follows symbolic links, and raises on an unreadable directory.
    A link that leads to no file has BROKEN_LINK_VERSION.
    """
    return _walk_directory(directory, "", ())


def _walk_directory(
    directory: str, prefix: str, ancestors: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    real_path = os.path.realpath(directory)
    if real_path in ancestors:  # A cycle of symbolic links.
        return
    with os.scandir(directory) as entries:
        for entry in entries:
            try:
                if entry.is_dir():
                    child_prefix = f"{prefix}{entry.name}/"
                    yield from _walk_directory(entry.path, child_prefix, (*ancestors, real_path))
                elif S_ISREG((stat := entry.stat()).st_mode):
                    version = _format_stat(stat)
                    # Making a file readable changes neither its size nor its modification time.
                    if not os.access(entry, os.R_OK):
                        version += _UNREADABLE_SUFFIX
                    yield prefix + entry.name, version
            except OSError as error:
                if error.errno not in _BROKEN_LINK_ERRNOS:
                    raise
                if entry.is_symlink():  # Any other entry was removed since it was listed.
                    yield prefix + entry.name, BROKEN_LINK_VERSION
