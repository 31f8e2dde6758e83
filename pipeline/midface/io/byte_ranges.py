"""Stream a byte range of one version of a file, with as few requests as its storage allows."""

import io
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from fsspec.asyn import sync

from midface.errors import StorageError
from midface.io.file_versions import format_file_version, get_local_version, parse_file_size
from midface.io.locations import Location

_CHUNK_BYTES = 2**20
# fsspec cannot stream a range, so other storage than S3 gets a request for each window.
_WINDOW_BYTES = 2**26
# An object store sends this much in about the time that a few new requests take.
_MAX_REMOTE_GAP_BYTES = 2**23
_MAX_LOCAL_GAP_BYTES = 2**14

_Chunks = Generator[bytes]


class ChangedFileError(StorageError):
    """A file was replaced or removed after it was listed."""

    @classmethod
    def from_location(cls, file: Location) -> "ChangedFileError":
        return cls(
            f"{file} has changed since it was listed, or a worker cannot find it. "
            "Check that every node can read it, and run again."
        )


class RangeReader(io.RawIOBase):
    """A seekable stream of `version` of `file`, which is fast when it is read forward.

    It resumes a broken connection at the next byte. A read raises ChangedFileError instead of
    returning bytes of another version.

    Args:
        file: The file to read.
        version: Its version when it was listed.
        ranges: The ascending (start, stop) byte ranges that the caller expects to read. Those
            that are close to each other share a request. The default is the whole file.
    """

    def __init__(
        self, file: Location, version: str, ranges: list[tuple[int, int]] | None = None
    ) -> None:
        self._file = file
        self._version = version
        self._size = parse_file_size(version)
        self._is_local = file.is_local
        self._max_gap = _MAX_LOCAL_GAP_BYTES if self._is_local else _MAX_REMOTE_GAP_BYTES
        self._ranges = _merge_ranges(ranges or [(0, self._size)], self._max_gap)
        self._offset = 0
        self._chunks: _Chunks | None = None
        self._chunk = b""
        self._chunk_start = 0
        self._request_stop = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def read(self, size: int = -1) -> bytes:
        """Return `size` bytes. There are fewer only at the end of the file."""
        start = self._offset - self._chunk_start
        if start >= 0 and 0 <= size <= len(self._chunk) - start:
            self._offset += size
            return self._chunk[start : start + size]
        stop = self._size if size < 0 else min(self._offset + size, self._size)
        pieces = []
        while self._offset < stop:
            while not 0 <= (start := self._offset - self._chunk_start) < len(self._chunk):
                self._load_chunk(stop)
            pieces.append(memoryview(self._chunk)[start : start + stop - self._offset])
            self._offset += len(pieces[-1])
        return b"".join(pieces)

    def close(self) -> None:
        self._close_request()
        super().close()

    def _close_request(self) -> None:
        if self._chunks:
            self._chunks.close()
        self._chunks = None

    def _load_chunk(self, read_stop: int) -> None:
        """Replace the chunk with the next one of the open request, or the first of a new one."""

        def fetch_chunk(filesystem: Any, path: str) -> None:
            start = self._chunk_start + len(self._chunk)
            is_ahead = start <= self._offset < self._request_stop
            if not self._chunks or not is_ahead or self._offset - start > self._max_gap:
                self._close_request()
                start = self._offset
                stops = (stop for first, stop in self._ranges if first <= start < stop)
                self._request_stop = min(next(stops, read_stop), self._size)
                self._chunks = self._request_range(filesystem, path, start, self._request_stop)
            try:
                chunk = next(self._chunks, b"")
            except BaseException:
                self._close_request()
                raise
            if not chunk:
                raise ChangedFileError.from_location(self._file)
            self._chunk, self._chunk_start = chunk, start

        try:
            self._file.run_with_retries(fetch_chunk)
        except FileNotFoundError:
            raise ChangedFileError.from_location(self._file) from None

    def _request_range(self, filesystem: Any, path: str, start: int, stop: int) -> _Chunks:
        """Yield the bytes from `start` to `stop`. End early if the file's version changes."""
        if self._is_local:
            return _stream_local_file(path, self._version, start, stop)
        if hasattr(filesystem, "call_s3"):
            return _stream_s3_object(filesystem, path, self._version, start, stop)
        return _stream_windows(filesystem, path, self._version, start, stop)


def _merge_ranges(ranges: list[tuple[int, int]], max_gap: int) -> list[tuple[int, int]]:
    merged = ranges[:1]
    for start, stop in ranges[1:]:
        if start - merged[-1][1] <= max_gap:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def _stream_local_file(path: str, version: str, start: int, stop: int) -> _Chunks:
    with io.FileIO(path) as file:
        file.seek(start)
        while chunk := file.read(min(_CHUNK_BYTES, stop - file.tell())):
            if get_local_version(file.fileno()) != version:
                return
            yield chunk


def _stream_s3_object(filesystem: Any, path: str, version: str, start: int, stop: int) -> _Chunks:
    bucket, key, _ = filesystem.split_path(path)
    response = filesystem.call_s3(
        "get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}", **filesystem.req_kw
    )
    body = response["Body"]
    try:
        if response["ETag"].strip('"') == version.partition(":")[2].strip('"'):
            while chunk := sync(filesystem.loop, body.read, _CHUNK_BYTES):
                yield chunk
    finally:
        with suppress(RuntimeError):  # The loop is closed when the interpreter exits.
            filesystem.loop.call_soon_threadsafe(body.close)


def _stream_windows(filesystem: Any, path: str, version: str, start: int, stop: int) -> _Chunks:
    for window_start in range(start, stop, _WINDOW_BYTES):
        window_stop = min(window_start + _WINDOW_BYTES, stop)
        window = bytes(filesystem.cat_file(path, start=window_start, end=window_stop))
        filesystem.invalidate_cache(path)
        if format_file_version(filesystem.info(path)) != version:
            return
        if len(window) == parse_file_size(version):  # An HTTP server may ignore the range.
            yield window[window_start:stop]
            return
        yield window
