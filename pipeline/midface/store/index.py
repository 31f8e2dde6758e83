"""Track the parts of a store, from one listing and one index file for each directory.

A part's footer holds its metadata, so the index is only a cache. A part whose file version
differs from the indexed one is read and verified. A crash, a copy of the store or a lost index
therefore costs time and nothing else.
"""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from midface.io.locations import Location, get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.store import layout, parts
from midface.store.parts import Inputs, PartMetadata
from midface.store.writer import StoreWriter

MISSING = "missing"
DAMAGED = "damaged"

_FILE_VERSION_KEY = "stamp"  # The serialized name of PartMetadata.file_version.

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Snapshot:
    """A directory's parts as they were in storage when it was loaded."""

    file_versions: dict[str, str]
    damaged_paths: frozenset[str]


@dataclass
class _DirectoryState:
    """A loaded directory. `add_parts` and `remove_paths` do not affect its `snapshot`."""

    valid_parts: dict[str, PartMetadata]
    damaged_paths: set[str]
    foreign_files: set[str]
    snapshot: _Snapshot


def read_index(store: Location, directory: str) -> list[PartMetadata]:
    """Return the saved index of `directory` in `store`, or [] if it is missing or invalid.

    The entries are not compared with the files, so they may be stale.
    """
    try:
        entries = json.loads((store / layout.get_index_path(directory)).read_bytes())
        return [_decode_entry(entry) for entry in entries]
    except (FileNotFoundError, ValueError, TypeError):
        return []


class StoreIndex:
    """The parts of a store. Each dataset directory is loaded on first use.

    All paths are relative to the store's root.

    Args:
        store: The store's root.
        verify: Whether to ignore the index files, and read and verify every part.

    Attributes:
        unsaved_directories: The directories whose index files `save_changes` will write.
    """

    def __init__(self, store: Location, *, verify: bool = False) -> None:
        self.store = store
        self.verify = verify
        self.unsaved_directories: set[str] = set()
        self._directories: dict[str, _DirectoryState] = {}
        # By (path, file version). None marks a damaged part.
        self._inspected_parts: dict[tuple[str, str], PartMetadata | None] = {}

    def refresh(self) -> bool:
        """Reload every loaded directory from storage.

        This discards the in-memory effects of `add_parts` and `remove_paths`. A part that was
        verified and is unchanged is not read again.

        Returns:
            Whether any part in storage was added, removed, replaced or damaged since its
            directory was loaded or last refreshed. Foreign files do not count.
        """
        self.unsaved_directories.clear()
        has_changed = False
        for directory, previous_state in list(self._directories.items()):
            self._directories[directory] = self._load_directory(directory)
            if self._directories[directory].snapshot != previous_state.snapshot:
                has_changed = True
        return has_changed

    def get(self, path: str) -> PartMetadata | None:
        """Return the metadata of the part at `path`, or None if it is missing or damaged."""
        return self._get_state(layout.parse_directory(path)).valid_parts.get(path)

    def __getitem__(self, path: str) -> PartMetadata:
        return self._get_state(layout.parse_directory(path)).valid_parts[path]

    def list_parts(self, directory: str) -> list[PartMetadata]:
        """Return the metadata of the valid parts in `directory`, sorted by path."""
        valid_parts = self._get_state(directory).valid_parts
        return [valid_parts[path] for path in sorted(valid_parts)]

    def list_paths(self, directory: str) -> set[str]:
        """Return the path of every part in `directory`, valid or damaged."""
        state = self._get_state(directory)
        return state.valid_parts.keys() | state.damaged_paths

    def list_foreign_files(self, directory: str) -> set[str]:
        """Return the paths of the files in `directory` that are not named like parts."""
        return self._get_state(directory).foreign_files

    def list_directories(self, tables: Iterable[str] = layout.TABLES) -> list[str]:
        """Return every dataset directory in `tables`, sorted, whether or not the job names it."""
        directories = []
        unvisited = list(tables)
        while unvisited:
            parent = unvisited.pop()
            for name in (self.store / parent).list_names():
                if name.startswith("dataset="):
                    directories.append(f"{parent}/{name}")
                elif "=" in name:
                    unvisited.append(f"{parent}/{name}")
        return sorted(directories)

    def find_stale_reason(self, path: str, inputs: Inputs) -> str | None:
        """Compare the part at `path` with the `inputs` that it should have been computed from.

        Returns:
            None if the part is current. Otherwise MISSING, DAMAGED, or a phrase that names the
            inputs that differ, such as "images changed".
        """
        state = self._get_state(layout.parse_directory(path))
        metadata = state.valid_parts.get(path)
        if metadata is None:
            return DAMAGED if path in state.damaged_paths else MISSING
        changed_names = [name for name in inputs if metadata.inputs.get(name) != inputs[name]]
        return f"{' and '.join(changed_names)} changed" if changed_names else None

    def add_parts(self, new_parts: Iterable[PartMetadata]) -> None:
        """Add `new_parts` to the in-memory index, replacing any entries with the same paths."""
        for metadata in new_parts:
            self.remove_paths([metadata.path])
            state = self._get_state(layout.parse_directory(metadata.path))
            state.valid_parts[metadata.path] = metadata

    def remove_paths(self, paths: Iterable[str]) -> None:
        """Remove `paths` from the in-memory index. No file is deleted."""
        for path in paths:
            directory = layout.parse_directory(path)
            state = self._get_state(directory)
            state.valid_parts.pop(path, None)
            state.damaged_paths.discard(path)
            self.unsaved_directories.add(directory)

    def save_changes(self, writer: StoreWriter) -> None:
        """Write the index file of each directory in `unsaved_directories` through `writer`."""
        if not self.unsaved_directories:
            return
        index_files = {}
        for directory in self.unsaved_directories:
            entries = [_encode_entry(metadata) for metadata in self.list_parts(directory)]
            index_files[layout.get_index_path(directory)] = json.dumps(entries).encode()
        writer.write_files(index_files)
        self.unsaved_directories.clear()

    def _get_state(self, directory: str) -> _DirectoryState:
        if directory not in self._directories:
            self._directories[directory] = self._load_directory(directory)
        return self._directories[directory]

    def _load_directory(self, directory: str) -> _DirectoryState:
        file_versions = {}
        foreign_files = set()
        for name, file_version in (self.store / directory).list_versions().items():
            if layout.PART_PATTERN.fullmatch(name):
                file_versions[f"{directory}/{name}"] = file_version
            else:
                foreign_files.add(f"{directory}/{name}")

        valid_parts = {}
        if file_versions and not self.verify:
            for entry in read_index(self.store, directory):
                if file_versions.get(entry.path) == entry.file_version:
                    valid_parts[entry.path] = entry
                elif entry.path not in file_versions:  # Queries report it until it is unlisted.
                    self.unsaved_directories.add(directory)

        unindexed_files = [
            (path, file_version)
            for path, file_version in file_versions.items()
            if path not in valid_parts
        ]
        self._inspect_new_files(directory, unindexed_files)
        damaged_paths = set()
        for path, file_version in unindexed_files:
            metadata = self._inspected_parts[path, file_version]
            if metadata is None:
                damaged_paths.add(path)
            else:
                valid_parts[path] = replace(metadata, file_version=file_version)
                self.unsaved_directories.add(directory)
        snapshot = _Snapshot(file_versions, frozenset(damaged_paths))
        return _DirectoryState(valid_parts, damaged_paths, foreign_files, snapshot)

    def _inspect_new_files(self, directory: str, files: list[tuple[str, str]]) -> None:
        """Verify each (path, file version) in `files` that has not been verified yet."""
        new_files = [file for file in files if file not in self._inspected_parts]
        if not new_files:
            return
        _logger.debug("Verifying %d parts in %s.", len(new_files), directory)
        paths = [path for path, _ in new_files]
        results = map_in_threads(self._inspect_file, paths, get_request_concurrency(self.store))
        self._inspected_parts.update(zip(new_files, results, strict=True))

    def _inspect_file(self, path: str) -> PartMetadata | None:
        return parts.inspect_stored_part(self.store, path)


def _encode_entry(metadata: PartMetadata) -> dict[str, Any]:
    # Without these keys, the index of binary attributes is readable by every released version.
    entry = {
        key: value
        for key, value in vars(metadata).items()
        if value or key not in ("kinds", "classes")
    }
    entry[_FILE_VERSION_KEY] = entry.pop("file_version")
    return entry


def _decode_entry(entry: dict[str, Any]) -> PartMetadata:
    fields = {**entry}  # Raises TypeError unless the entry is a JSON object.
    file_version = fields.pop(_FILE_VERSION_KEY, "")
    return PartMetadata(**fields, file_version=file_version)
