"""Read and write files at a local path or any fsspec URL."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from midface.errors import InputError
from midface.errors import StorageError as StorageError
from midface.io import atomic
from midface.io.file_versions import format_file_version, iterate_local_versions
from midface.io.file_versions import parse_file_size as parse_file_size
from midface.io.object_copies import copy_object
from midface.io.retries import call_with_retries
from midface.io.storage_errors import translate_storage_errors

# In a submitted job, this variable names a directory of copies that replace local files.
BUNDLE_VARIABLE = "MIDFACE_SHIPPED"

_REMOTE_REQUEST_CONCURRENCY = 16


def is_url(location: str) -> bool:
    """Return whether `location` is a URL rather than a local path."""
    return "://" in location


def resolve_path(location: str, base: str = ".") -> str:
    """Return `location` as a URL or an absolute path. A relative path is joined to `base`."""
    if is_url(location):
        return location.rstrip("/")
    location = os.path.expanduser(location)
    if is_url(base) and not os.path.isabs(location):
        return f"{base.rstrip('/')}/{location}"
    return os.path.abspath(os.path.join(os.path.expanduser(base), location))


@dataclass(frozen=True)
class Location:
    """A file or directory. It holds only the URL, so each process loads its own credentials.

    Methods that access the storage retry transient errors, and raise StorageError if it fails.

    Attributes:
        url: An absolute local path, or an fsspec URL.
    """

    url: str

    @staticmethod
    def from_user_path(path: str | os.PathLike[str]) -> "Location":
        """Create a Location from a URL, or a `path` that may be relative or start with "~"."""
        return Location(resolve_path(os.fspath(path)))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        # Built on the parsed path, so that no character of `name` is read as URL syntax.
        return _ChildLocation(f"{self.url}/{name}", self, name) if name else self

    def resolve_filesystem(self) -> tuple[Any, str]:
        """Return the fsspec file system and the path within it.

        Raises:
            InputError: The URL is invalid, or the library for its protocol is not installed.
        """
        return _resolve_url(self.url)

    @property
    def is_local(self) -> bool:
        """Whether the location is on the local file system."""
        return isinstance(self.resolve_filesystem()[0], LocalFileSystem)

    def get_type(self) -> str | None:
        """Return "file" or "directory", or None if the location does not exist."""
        try:
            return str(self._fetch_info()["type"])
        except FileNotFoundError:
            return None

    def get_version(self) -> str:
        """Return a string that changes whenever the file is written."""
        return format_file_version(self._fetch_info())

    def read_bytes(self) -> bytes:
        """Return the contents of the file, or raise FileNotFoundError."""
        return self.run_with_retries(_read_file)

    def write_bytes(self, data: bytes, *, exclusive: bool = False) -> None:
        """Write the file, and create its parent directories. The write is not atomic.

        Args:
            data: The new contents.
            exclusive: Whether to fail instead of replacing an existing file.

        Raises:
            FileExistsError: `exclusive` is set and the file exists.
        """

        def write_file(filesystem: Any, path: str) -> None:
            _create_parent_directory(filesystem, path)
            filesystem.pipe_file(path, data, mode="create" if exclusive else "overwrite")

        self.run_with_retries(write_file)

    @contextmanager
    def open_atomic(self) -> Iterator[BinaryIO]:
        """Yield a stream whose contents replace the file only if the block raises no exception.

        The stream is backed by a local temporary file, so the contents need not fit in memory.

        Raises:
            InputError: The location is a directory, or one of its parents is a file.
        """
        if self.get_type() == "directory":
            raise InputError(f"{self} is a directory. Name a file.")
        try:
            self.run_with_retries(_create_parent_directory)
        except (FileExistsError, FileNotFoundError):
            raise InputError(f"Cannot write {self}: part of its path is a file.") from None
        with self._open_local() if self.is_local else self._open_upload() as stream:
            yield stream

    def move_to(self, target: "Location") -> str | None:
        """Move this file to `target` on the same file system, and return its ETag if that is known.

        Readers never see a partial file, except during a copy that Azure runs asynchronously.
        """
        filesystem, target_path = target.resolve_filesystem()
        if isinstance(filesystem, LocalFileSystem):
            target.run_with_retries(_create_parent_directory)
            self.run_with_retries(lambda _, path: Path(path).replace(target_path))
            return None
        etag = self.run_with_retries(lambda _, path: copy_object(filesystem, path, target_path))
        self.remove_file()
        return etag

    def remove_file(self) -> None:
        """Delete the file if it exists."""
        with suppress(FileNotFoundError):
            self.run_with_retries(lambda filesystem, path: filesystem.rm_file(path))

    def list_names(self) -> list[str]:
        """Return the names of this directory's direct children, or [] if it does not exist."""

        def list_children(filesystem: Any, directory: str) -> list[str]:
            filesystem.invalidate_cache()
            paths = [path.rstrip("/") for path in filesystem.ls(directory, detail=False)]
            return [path.rpartition("/")[2] for path in paths if path != directory.rstrip("/")]

        try:
            return self.run_with_retries(list_children)
        except FileNotFoundError:
            return []

    def list_versions(self, until: Callable[[str], bool] | None = None) -> dict[str, str]:
        """Return the version of every file below this directory, from one recursive listing.

        Args:
            until: If set, the listing ends with the first relative path for which it is true.

        Returns:
            File versions by relative path. Empty if the directory does not exist.
        """

        def list_files(filesystem: Any, directory: str) -> dict[str, str]:
            versions = {}
            for path, version in _iterate_versions(filesystem, directory, is_lazy=bool(until)):
                versions[path] = version
                if until and until(path):
                    break
            return versions

        try:
            return self.run_with_retries(list_files)
        except FileNotFoundError:
            return {}

    def run_with_retries[T](self, operation: Callable[[Any, str], T]) -> T:
        """Call `operation(filesystem, path)`, and retry it after transient errors.

        Programming errors, JobErrors and errors about the path propagate at once.

        Args:
            operation: Receives the fsspec file system and this location's path within it. It
                must be safe to repeat.

        Returns:
            The result of `operation`.

        Raises:
            FileNotFoundError: The path does not exist, or one of its parents is a file.
            StorageError: A permanent storage error occurred, or the last attempt failed. Its
                `__cause__` is the original exception.
        """
        filesystem, path = self.resolve_filesystem()
        try:
            return call_with_retries(lambda: operation(filesystem, path), self.url)
        except NotADirectoryError as error:
            raise FileNotFoundError(*error.args, path) from error

    def _fetch_info(self) -> dict[str, Any]:
        return self.run_with_retries(_fetch_uncached_info)

    @contextmanager
    def _open_local(self) -> Iterator[BinaryIO]:
        # Only creating and committing the file are translated. The caller's exceptions are not.
        with ExitStack() as stack:
            with translate_storage_errors(self.url):
                stream = stack.enter_context(atomic.open_atomic(Path(self.resolve_filesystem()[1])))
            yield stream
            with translate_storage_errors(self.url):
                stack.close()

    @contextmanager
    def _open_upload(self) -> Iterator[BinaryIO]:
        # An object becomes visible only when its upload completes, so no rename is needed.
        with tempfile.TemporaryDirectory(prefix=".midface-") as temporary_directory:
            upload_path = Path(temporary_directory, "partial")
            with upload_path.open("wb") as stream:
                yield stream
            self.run_with_retries(
                lambda filesystem, path: filesystem.put_file(str(upload_path), path)
            )


@dataclass(frozen=True)
class _ChildLocation(Location):
    parent: Location
    name: str

    def resolve_filesystem(self) -> tuple[Any, str]:
        filesystem, parent_path = self.parent.resolve_filesystem()
        return filesystem, f"{parent_path.rstrip('/')}/{self.name}"


def get_request_concurrency(location: Location) -> int:
    """Return how many concurrent requests to send to `location`.

    Object stores have a high latency, but serve many requests at a time.
    """
    return 1 if location.is_local else _REMOTE_REQUEST_CONCURRENCY


def read_with_limit(url: str, max_bytes: int) -> bytes:
    """Return the contents of the user's file at `url`.

    Raises:
        InputError: The file is larger than `max_bytes`.
    """
    file = Location(url)
    size = parse_file_size(file.get_version())
    if size > max_bytes:
        raise InputError(
            f"{url} has {size:,} bytes, and the limit for such a file is {max_bytes:,}."
        )
    return file.read_bytes()


def get_bundled_name(path: str) -> str:
    """Return the name that the copy of the local file `path` has in a submitted job's bundle."""
    return hashlib.sha256(os.fsencode(path)).hexdigest() + Path(path).suffix


@lru_cache(maxsize=256)
def _resolve_url(url: str) -> tuple[Any, str]:
    if not is_url(url):
        return LocalFileSystem(), _find_bundled_copy(url) or url
    # fsspec's HTTP retries would multiply those of `run_with_retries`.
    options = {"retries": 0} if url.startswith(("http://", "https://")) else {}
    try:
        filesystem, path = fsspec.url_to_fs(url, **options)
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"Cannot open {url}: {error}") from error
    return filesystem, path


def _find_bundled_copy(path: str) -> str | None:
    bundle_directory = os.environ.get(BUNDLE_VARIABLE)
    if not bundle_directory:
        return None
    copy_path = Path(bundle_directory, get_bundled_name(path))
    return str(copy_path.absolute()) if copy_path.exists() else None


def _iterate_versions(
    filesystem: Any, directory: str, *, is_lazy: bool
) -> Iterator[tuple[str, str]]:
    if isinstance(filesystem, LocalFileSystem):
        return iterate_local_versions(directory)
    if is_lazy and hasattr(filesystem, "call_s3"):
        return _iterate_s3_versions(filesystem, directory)
    filesystem.invalidate_cache()
    return (
        (path[len(directory) :].lstrip("/"), format_file_version(info))
        for path, info in filesystem.find(directory, detail=True).items()
    )


def _iterate_s3_versions(filesystem: Any, directory: str) -> Iterator[tuple[str, str]]:
    """Request a page at a time. The listings of s3fs return only after their last page."""
    bucket, key, _ = filesystem.split_path(directory)
    prefix = f"{key.rstrip('/')}/" if key else ""
    options = {"Bucket": bucket, "Prefix": prefix, **filesystem.req_kw}
    while True:
        page = filesystem.call_s3("list_objects_v2", **options)
        for item in page.get("Contents", ()):
            version = format_file_version(item | {"size": item["Size"]})
            yield item["Key"].removeprefix(prefix), version
        if not page.get("IsTruncated"):
            return
        options["ContinuationToken"] = page["NextContinuationToken"]


def _read_file(filesystem: Any, path: str) -> bytes:
    # Otherwise s3fs sends a second request for each file, to decide on a parallel download.
    options = {"max_concurrency": 1} if "s3" in filesystem.protocol else {}
    return bytes(filesystem.cat_file(path, **options))


def _fetch_uncached_info(filesystem: Any, path: str) -> dict[str, Any]:
    filesystem.invalidate_cache()
    return dict(filesystem.info(path))


def _create_parent_directory(filesystem: Any, path: str) -> None:
    if isinstance(filesystem, LocalFileSystem):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
