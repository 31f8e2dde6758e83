"""Recognize, divide and expand paths with wildcards or braces."""

import glob
import re
from collections.abc import Iterator
from typing import Any

from midface.errors import InputError
from midface.io.file_versions import format_file_version
from midface.io.locations import Location, is_url

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_WILDCARD = re.compile(r"[*?]|\[[^/\]]+\]")
_MAX_EXPANSION_COUNT = 1_000_000


def is_http_url(url: str) -> bool:
    """Return whether `url` is on a web server, which has no listings and so no wildcards."""
    return url.startswith(("http://", "https://"))


def is_pattern(url: str) -> bool:
    """Return whether `url` has wildcards or braces, and is not the name of an existing path."""
    if is_url(url) and (_BRACES.search(url) or ("*" in url and not is_http_url(url))):
        return True  # This saves the requests that would look for an object of that name.
    return _has_syntax(url, url) and Location(url).get_type() is None


def split_pattern(url: str) -> tuple[str, str]:
    """Return the directory in which the pattern `url` starts, and the rest of the pattern."""
    components = url.split("/")
    for index, component in enumerate(components[:-1]):
        if _has_syntax(component, url) or "{" in component:
            path = "/".join(components[: index + 1])
            if is_url(url) or Location(path).get_type() is None:
                return "/".join(components[:index]) or "/", "/".join(components[index:])
    return "/".join(components[:-1]) or "/", components[-1]


def expand_pattern(url: str) -> tuple[Location, dict[str, str | None]]:
    """Return the directory in which the pattern `url` starts, and the paths that it names.

    Returns:
        The directory, and each relative path with its version if a listing gave one. A path from
        braces alone is included even if it does not exist.

    Raises:
        InputError: The braces expand to too many names.
    """
    directory_url, pattern = split_pattern(url)
    directory = Location(directory_url)
    versions: dict[str, str | None] = {}
    for count, name in enumerate(_expand_braces(pattern)):
        if count == _MAX_EXPANSION_COUNT:
            raise InputError(f"{url} names over {count:,} files. Correct the range in its braces.")
        versions |= _match_wildcards(directory, name) if _has_wildcard(name, url) else {name: None}
    return directory, versions


def _has_wildcard(text: str, url: str) -> bool:
    return not is_http_url(url) and bool(_WILDCARD.search(text))


def _has_syntax(text: str, url: str) -> bool:
    return bool(_BRACES.search(text)) or _has_wildcard(text, url)


def _expand_braces(pattern: str) -> Iterator[str]:
    """Expand {a,b} and {08..12}, as a shell and WebDataset do.

    The braceexpand package builds every range in memory first, so a typo could exhaust it.
    """
    if not (match := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, listing = match.groups()
    if listing is None:
        is_padded = any(len(bound) > 1 and bound.startswith("0") for bound in (first, last))
        width = max(len(first), len(last)) if is_padded else 0
        low, high = sorted((int(first), int(last)))
        options: Iterator[str] = (str(number).zfill(width) for number in range(low, high + 1))
    else:
        options = iter(listing.split(","))
    for option in options:
        yield from _expand_braces(pattern[: match.start()] + option + pattern[match.end() :])


def _match_wildcards(directory: Location, pattern: str) -> dict[str, str | None]:
    def list_matches(filesystem: Any, path: str) -> dict[str, str | None]:
        if directory.is_local:
            return dict.fromkeys(glob.iglob(pattern, root_dir=path, recursive=True))  # noqa: PTH207
        filesystem.invalidate_cache()
        matches = filesystem.glob(f"{path.rstrip('/')}/{pattern}", detail=True)
        return {
            match[len(path) :].lstrip("/"): format_file_version(info)
            for match, info in matches.items()
            if info["type"] == "file"
        }

    return directory.run_with_retries(list_matches)
