"""Resolve the paths and links of an archive's members, as unpacking it would."""

import posixpath
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping

_MAX_FOLLOWED_LINK_COUNT = 40  # As in Linux. A longer chain counts as a loop.


def normalize_member_path(path: str) -> str:
    """Return a member's `path` relative to the archive's root, with forward slashes."""
    return posixpath.normpath(path.replace("\\", "/")).lstrip("/")


def find_root(paths: Iterable[str]) -> str:
    """Return the innermost directory that contains all `paths`."""
    return posixpath.commonpath({path.rpartition("/")[0] for path in paths} or [""])


def relate_hard_link(path: str, target: str) -> str:
    """Return a hard link's `target`, which starts at the root, relative to its `path`."""
    return posixpath.relpath(f"/{target}", posixpath.dirname(f"/{path}"))


def resolve_links(file_paths: Collection[str], links: Mapping[str, str]) -> dict[str, str | None]:
    """Return the file that each link, and each path through a link to a directory, refers to.

    Args:
        file_paths: The normalized paths of the archive's regular files.
        links: Each link's target, relative to the link's directory, by the link's path.

    Returns:
        One of `file_paths`, or None if the link dangles, loops or leaves the archive.
    """
    targets = {path: _resolve_path(path, links) for path in links}
    sorted_paths = sorted([*file_paths, *links]) if links else []
    resolved: dict[str, str | None] = {}
    for path, target in targets.items():
        resolved[path] = target
        if target is None or path.startswith(f"{target}/"):  # A link to its own ancestor.
            continue
        # "0" follows "/" in ASCII, so this range holds the paths below `target`.
        start, stop = (bisect_left(sorted_paths, target + suffix) for suffix in "/0")
        for child in sorted_paths[start:stop]:
            resolved[path + child.removeprefix(target)] = targets.get(child, child)
    return {path: target if target in file_paths else None for path, target in resolved.items()}


def _resolve_path(path: str, links: Mapping[str, str]) -> str | None:
    """Return `path` without links, or None if it loops or passes through an absolute path."""
    pending_components = path.split("/")
    resolved_path = ""
    followed_count = 0
    while pending_components:
        candidate = posixpath.normpath(posixpath.join(resolved_path, pending_components.pop(0)))
        if (target := links.get(candidate)) is None:
            resolved_path = candidate
            continue
        followed_count += 1
        if followed_count > _MAX_FOLLOWED_LINK_COUNT or target.startswith("/"):
            return None
        pending_components[:0] = target.split("/")
    return resolved_path
