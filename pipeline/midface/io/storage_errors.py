"""Classify the exceptions of file systems and storage libraries.

Exception types are matched by name, as "top-level package.class", so that no optional library
has to be imported.
"""

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from midface.errors import JobError, StorageError

# These describe the path or the input, not the state of the storage, and callers handle them.
_EXPECTED_ERRORS = (
    FileNotFoundError,
    FileExistsError,
    PermissionError,
    IsADirectoryError,
    NotADirectoryError,
    JobError,
)
_PROGRAMMING_ERRORS = (TypeError, AttributeError, NameError, AssertionError)
# fsspec is on the call stack of every asynchronous backend, such as s3fs, gcsfs and adlfs.
_FILESYSTEM_PACKAGES = frozenset({"fsspec", "huggingface_hub"})

# Dropped connections, timeouts, and truncated or corrupted bodies. Most are not OSErrors.
_TRANSIENT_TYPES_BY_PACKAGE = {
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "azure": ("IncompleteReadError", "ServiceRequestError", "ServiceResponseError"),
    "botocore": (
        "ChecksumError",
        "ConnectionError",
        "FlexibleChecksumError",
        "HTTPClientError",
        "IncompleteReadError",
        "ResponseParserError",  # Some throttling responses are invalid XML.
    ),
    "builtins": ("ConnectionError", "TimeoutError"),
    "ftplib": ("error_temp",),
    "gcsfs": ("ChecksumError",),
    "google": ("TransportError",),
    "http": ("IncompleteRead",),
    "httpx": ("NetworkError", "RemoteProtocolError", "TimeoutException"),
    "httpx2": ("NetworkError", "RemoteProtocolError", "TimeoutException"),
    "requests": ("ChunkedEncodingError", "ConnectionError", "ContentDecodingError", "Timeout"),
    "socket": ("gaierror",),
    "ssl": ("SSLEOFError",),
    "urllib3": ("ProtocolError", "TimeoutError"),
}
_TRANSIENT_TYPE_NAMES = frozenset(
    f"{package}.{name}" for package, names in _TRANSIENT_TYPES_BY_PACKAGE.items() for name in names
)
# aiohttp reports a rejected certificate as a connection error.
_CERTIFICATE_TYPE_NAME = "ssl.SSLCertVerificationError"

# S3 sends these with status 400 or 409, although the same request can succeed later.
_TRANSIENT_S3_CODES = frozenset(
    {
        "BadDigest",
        "ConditionalRequestConflict",
        "IncompleteBody",
        "OperationAborted",
        "RequestTimeout",
        "Throttling",
        "ThrottlingException",
        "XAmzContentSHA256Mismatch",
    }
)
_ERROR_STATUSES = range(400, 600)
_MISSING_STATUSES = (404, 410)
# Request Timeout, Too Many Requests, and server errors other than "not implemented".
_TRANSIENT_STATUSES = frozenset({408, 429, *range(500, 600)}) - {501, 505}

_TRANSIENT_ERRNOS = frozenset(
    {
        # Network file systems, and s3fs's translation of a server error.
        *(errno.EIO, errno.ESTALE, errno.EBUSY, getattr(errno, "EREMOTEIO", errno.EIO)),
        # The network.
        *(errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH, errno.ENOTCONN),
        *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL),
        # Resources that other threads and processes release.
        *(errno.EAGAIN, errno.EINTR, errno.EMFILE, errno.ENFILE),
        *(errno.ENOBUFS, errno.ENOLCK, errno.ENOMEM),
    }
)
_FULL_DISK_ERRNOS = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EFBIG})
_FULL_DISK_HINT = "Free disk space, or raise the quota or file size limit, then run again."


def is_transient_error(error: BaseException) -> bool:
    """Return whether the storage operation that raised `error` may succeed if it is repeated."""
    if isinstance(error, _EXPECTED_ERRORS + _PROGRAMMING_ERRORS):
        return False
    # s3fs and adlfs wrap their client's exception, which is the more specific one.
    chain = _list_exception_chain(error)
    type_names = {_get_type_name(base) for cause in chain for base in type(cause).__mro__}
    if _CERTIFICATE_TYPE_NAME in type_names:
        return False
    if type_names & _TRANSIENT_TYPE_NAMES:
        return True
    for cause in chain:
        if _get_s3_code(cause) in _TRANSIENT_S3_CODES:
            return True
        if (status := _get_error_status(cause)) is not None:
            return status in _TRANSIENT_STATUSES
    return isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS


@contextmanager
def translate_storage_errors(url: str) -> Iterator[None]:
    """Convert a storage failure in the block to a StorageError.

    Programming errors, JobErrors and errors about the path, such as FileNotFoundError, propagate
    unchanged.

    Args:
        url: The path or URL that the block accesses, for the message.

    Raises:
        StorageError: The storage failed. Its `__cause__` is the original exception.
    """
    try:
        yield
    except Exception as error:  # Each storage library has its own exception types.
        if is_transient_error(error):
            hint = "Run again when the storage is available."
        elif _is_full_disk(error):
            hint = _FULL_DISK_HINT
        elif _is_storage_failure(error):
            hint = "Correct the cause, then run again."
        else:
            raise
        reason = str(error).rstrip(".") or type(error).__name__
        raise StorageError(
            f"Storage error at {url}: {reason}. Finished work is kept. {hint}"
        ) from error


@contextmanager
def translate_full_disk() -> Iterator[None]:
    """Raise StorageError if a cache or a temporary file that the block writes does not fit."""
    try:
        yield
    except OSError as error:
        if not _is_full_disk(error):
            raise
        target = error.filename or "standard output, the cache or the temporary directory (TMPDIR)"
        raise StorageError(
            f"Cannot write to {target}: {error.strerror}. {_FULL_DISK_HINT}"
        ) from error


def find_masked_error(error: OSError) -> BaseException | None:
    """Return the failure that `error` hides, or None if its type describes the failure.

    gcsfs raises a plain OSError for status 403. The `info` of fsspec's HTTP file system raises
    FileNotFoundError whatever went wrong.
    """
    if type(error) is OSError and str(error).startswith("Forbidden: "):
        return PermissionError(" ".join(str(error).splitlines()))
    if not isinstance(error, FileNotFoundError):
        return None
    cause = error.__cause__
    if cause is None or _get_error_status(cause) in _MISSING_STATUSES:
        return None
    is_http_failure = _get_package(type(cause).__module__) == "aiohttp"
    return cause if is_http_failure or is_transient_error(cause) else None


def summarize_error(error: BaseException) -> str:
    """Return the type and code of `error`, without its message, which may contain a signed URL."""
    name = type(error).__name__
    for cause in _list_exception_chain(error):
        if (status := _get_error_status(cause)) is not None:
            return f"{name} (HTTP {status})"
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return f"{name} ({errno.errorcode[error.errno]})"
    return name


def _is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in _FULL_DISK_ERRNOS


def _is_storage_failure(error: Exception) -> bool:
    if isinstance(error, _EXPECTED_ERRORS + _PROGRAMMING_ERRORS):
        return False
    if isinstance(error, OSError):
        return True
    if _get_package(type(error).__module__) not in ("builtins", "midface"):
        return True
    # A ValueError or NotImplementedError is a bug if midface raised it. From a file system it
    # means a rejected request, such as an invalid bucket name or a write to an HTTP URL.
    return any(
        _get_package(frame.f_globals.get("__name__", "")) in _FILESYSTEM_PACKAGES
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _list_exception_chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _get_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _get_type_name(error_type: type) -> str:
    return f"{_get_package(error_type.__module__)}.{error_type.__name__}"


def _get_s3_code(error: BaseException) -> str | None:
    response = getattr(error, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def _get_error_status(error: BaseException) -> int | None:
    """Return the 4xx or 5xx HTTP status that `error` carries, if any."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = (
            getattr(error, "status", None)  # aiohttp
            or getattr(error, "status_code", None)  # Azure
            or getattr(response, "status_code", None)  # requests and httpx
            or getattr(error, "code", None)  # gcsfs, as a number or as text
        )
    if str(status).isdecimal() and int(str(status)) in _ERROR_STATUSES:
        return int(str(status))
    return None
