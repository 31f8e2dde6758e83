"""Recognize image files, archives and metadata files by their names."""

import re

IMAGE_EXTENSION_PATTERN = r"(?i)\.(jpe?g|jpe|jfif|png|webp|tiff?|bmp|gif|p[pg]m|avif|hei[cf]|hif)$"
_IMAGE_EXTENSION = re.compile(IMAGE_EXTENSION_PATTERN)
ARCHIVE_SUFFIX = re.compile(r"(?i)\.(zip|tar|tgz|tar\.(gz|bz2|xz))$")
_METADATA_PATH = re.compile(r"(?i)(^|/)metadata\.(jsonl|csv|parquet)$")
_HIDDEN_PATH = re.compile(r"(^|/)(\.|(__MACOSX|@eaDir|\$RECYCLE\.BIN)/)")


def is_image_name(path: str) -> bool:
    """Return whether `path` has an image extension, and is neither hidden nor a system file."""
    return bool(_IMAGE_EXTENSION.search(path)) and not is_hidden_path(path)


def is_metadata_name(path: str) -> bool:
    """Return whether `path` is a table that labels the images beside it, for Hugging Face."""
    return bool(_METADATA_PATH.search(path)) and not is_hidden_path(path)


def is_hidden_path(path: str) -> bool:
    """Return whether the relative `path` is a hidden or system file, or is below one."""
    return bool(_HIDDEN_PATH.search(path))
