"""Write to a store atomically, and only while no later run has taken it over.

Each run claims the next number in writers/ by exclusive creation. It stages a file, checks that
its number is still the highest, and then moves the file to its final path. A new run deletes
the files that earlier runs staged, so a run that was paused after its check has nothing to move.
"""

import logging
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from midface.config.presets import NEW_STORE_PRESET
from midface.errors import InputError, JobError
from midface.io.file_versions import format_file_version
from midface.io.locations import Location, get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.store import layout
from midface.store.marker import check_store
from midface.store.parts import LazyPart, Part, PartMetadata, encode_part

_logger = logging.getLogger(__name__)
_MAX_STAGING_BYTES = 2**27


class SupersededError(JobError):
    """A later run has taken the store over."""


@dataclass(frozen=True)
class StoreWriter:
    """A run's exclusive right to write to a store. Workers receive a copy.

    Attributes:
        store: The store's root.
        number: The number that this run claimed in writers/. The highest number owns the store.
    """

    store: Location
    number: int

    @classmethod
    def claim_store(cls, store: Location) -> "StoreWriter":
        """Create `store` if necessary, and take it over from any earlier run.

        Returns:
            The writer that now owns the store.

        Raises:
            InputError: `store` cannot be created, or exists and is not a supported store.
        """
        if not check_store(store):
            try:
                (store / layout.MARKER).write_bytes(NEW_STORE_PRESET.encode())
            except (FileNotFoundError, PermissionError) as error:
                raise InputError(f"Cannot create the store {store}: {error}.") from error
        while True:
            earlier_numbers = _list_claims(store)
            writer = cls(store, max(earlier_numbers, default=0) + 1)
            try:
                (store / layout.WRITERS / str(writer.number)).write_bytes(b"", exclusive=True)
                break
            except FileExistsError:
                continue
        _logger.debug("Claimed the store as writer %d.", writer.number)
        writer.delete_staged_files()
        for number in earlier_numbers:
            (store / layout.WRITERS / str(number)).remove_file()
        return writer

    def delete_staged_files(self) -> None:
        """Delete the files that earlier runs, and this run's dead workers, left in staging/."""
        for name in (self.store / layout.STAGING).list_names():
            number = name.partition("-")[0]
            if number.isdigit() and int(number) <= self.number:
                (self.store / layout.STAGING / name).remove_file()

    def is_visible(self) -> bool:
        """Return whether this machine sees the store in which the claim was made."""
        return max(_list_claims(self.store), default=0) >= self.number

    def check_ownership(self) -> None:
        """Raise SupersededError unless this writer holds the highest claim."""
        if max(_list_claims(self.store), default=None) != self.number:
            raise SupersededError(
                f"A later run has taken over the store {self.store}, so this one stops. "
                "Finished work is kept."
            )

    def write_files(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Write files. Each file is replaced atomically, but the set of files is not.

        Args:
            files: The contents of each file, by path relative to the store's root.

        Returns:
            The version of each file for which the storage reported one, by path.

        Raises:
            SupersededError: A later run has claimed the store.
            StorageError: The storage failed.
        """
        return self._write_stream(files.items())

    def commit_parts(self, parts: Iterable[Part | LazyPart]) -> list[PartMetadata]:
        """Encode `parts` one at a time, and write each atomically.

        Returns:
            The metadata of each part, in order, with its file version.

        Raises:
            SupersededError: A later run has claimed the store.
            StorageError: The storage failed.
        """
        unversioned: list[PartMetadata] = []

        def encode_file(part: Part | LazyPart) -> tuple[str, bytes]:
            data, metadata = encode_part(part)
            unversioned.append(metadata)
            return part.path, data

        versions = self._write_stream(map(encode_file, parts))

        def add_file_version(metadata: PartMetadata) -> PartMetadata:
            version = versions.get(metadata.path) or (self.store / metadata.path).get_version()
            return replace(metadata, file_version=version)

        thread_count = get_request_concurrency(self.store)
        return list(map_in_threads(add_file_version, unversioned, thread_count))

    def remove_files(self, paths: Iterable[str]) -> None:
        """Delete the files at `paths`. Raises SupersededError if a later run claims the store."""
        for path in paths:
            self.check_ownership()
            (self.store / path).remove_file()

    def _write_stream(self, files: Iterable[tuple[str, bytes]]) -> dict[str, str]:
        """Implement `write_files`. A file leaves memory once it is staged."""
        staged_files: dict[str, Location] = {}
        thread_count = get_request_concurrency(self.store)

        def stage_file(file: tuple[str, bytes]) -> tuple[str, int]:
            path, data = file
            staged_files[path] = self.store / layout.STAGING / f"{self.number}-{uuid.uuid4().hex}"
            staged_files[path].write_bytes(data)
            return path, len(data)

        def publish_file(path: str) -> str | None:
            return staged_files[path].move_to(self.store / path)

        try:
            sizes = dict(
                map_in_threads(
                    stage_file,
                    files,
                    thread_count,
                    estimate_bytes=lambda file: len(file[1]),
                    max_bytes=_MAX_STAGING_BYTES,
                )
            )
            if sizes:
                self.check_ownership()
            etags = list(map_in_threads(publish_file, sizes, thread_count))
        except BaseException as error:
            for file in staged_files.values():  # On a full disk, this frees the space.
                file.remove_file()
            if isinstance(error, FileNotFoundError):  # A later run may have deleted the file.
                self.check_ownership()
            raise
        return {
            path: format_file_version({"size": size, "ETag": etag})
            for (path, size), etag in zip(sizes.items(), etags, strict=True)
            if etag
        }


def _list_claims(store: Location) -> list[int]:
    return [int(name) for name in (store / layout.WRITERS).list_names() if name.isdigit()]
