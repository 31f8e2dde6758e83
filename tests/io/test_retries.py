import errno
import logging
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import botocore.exceptions
import botocore.parsers
import pytest
import s3fs
from fsspec.exceptions import FSTimeoutError
from s3fs.errors import translate_boto_error

from midface.errors import InputError, StorageError
from midface.io import retries
from midface.io.locations import Location
from midface.io.retries import MAX_ATTEMPTS, call_with_retries


class FailingOperation:
    def __init__(self, *errors):
        self.errors = errors
        self.call_count = 0

    def __call__(self):
        self.call_count += 1
        if self.call_count <= len(self.errors):
            raise self.errors[self.call_count - 1]
        return "result"


def create_os_error(code):
    return OSError(code, os.strerror(code))


def create_s3_error(code, status):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return translate_boto_error(botocore.exceptions.ClientError(response, "GetObject"))


def create_library_error(qualified_name, **attributes):
    """Imitate an exception of a library that is not installed."""
    module_name, _, class_name = qualified_name.rpartition(".")
    return type(class_name, (Exception,), {"__module__": module_name, **attributes})()


def wrap_error(cause):
    error = RuntimeError("Failed to upload block")
    error.__cause__ = cause
    return error


TRANSIENT_ERRORS = [
    create_os_error(errno.EIO),
    create_os_error(errno.ESTALE),
    ConnectionResetError(),
    socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution"),
    FSTimeoutError(),
    aiohttp.SocketTimeoutError(),
    botocore.exceptions.EndpointConnectionError(endpoint_url="endpoint"),
    botocore.exceptions.ReadTimeoutError(endpoint_url="endpoint"),
    botocore.exceptions.IncompleteReadError(actual_bytes=1, expected_bytes=2),
    botocore.parsers.ResponseParserError(),
    create_s3_error("SlowDown", 503),
    create_s3_error("RequestTimeout", 400),
    create_s3_error("IncompleteBody", 400),
    create_s3_error("ConditionalRequestConflict", 409),
    create_library_error("gcsfs.retry.HttpError", code=429),
    create_library_error("gcsfs.retry.HttpError", code="503"),
    create_library_error("gcsfs.retry.ChecksumError"),
    create_library_error("azure.core.exceptions.HttpResponseError", status_code=500),
    create_library_error("azure.core.exceptions.IncompleteReadError", status_code=206),
    wrap_error(create_library_error("azure.core.exceptions.ServiceResponseError")),
]
PERMANENT_ERRORS = [
    create_os_error(errno.ENOSPC),
    create_os_error(errno.EDQUOT),
    create_os_error(errno.EROFS),
    ssl.SSLCertVerificationError(),
    botocore.exceptions.NoCredentialsError(),
    create_s3_error("InvalidBucketName", 400),
    create_s3_error("CodeThatS3fsMapsToEIO", 400),
    create_s3_error("NotImplemented", 501),
    create_library_error("gcsfs.retry.HttpError", code=401),
    create_library_error("azure.core.exceptions.ClientAuthenticationError", status_code=401),
]
PROPAGATED_ERRORS = [
    TypeError(),
    AttributeError(),
    KeyError(),
    ValueError(),
    KeyboardInterrupt(),
    FileNotFoundError(),
    FileExistsError(),
    PermissionError(),
    IsADirectoryError(),
    InputError(),
]


@pytest.mark.parametrize("error", TRANSIENT_ERRORS, ids=repr)
def test_transient_error_is_retried(error):
    assert call_with_retries(FailingOperation(error, error), "url") == "result"


@pytest.mark.parametrize("error", PERMANENT_ERRORS, ids=repr)
def test_permanent_error_becomes_storage_error_without_a_retry(error):
    operation = FailingOperation(error)
    with pytest.raises(StorageError, match="Storage error at url") as raised:
        call_with_retries(operation, "url")
    assert raised.value.__cause__ is error
    assert operation.call_count == 1


@pytest.mark.parametrize("transient_count", [0, 1])
@pytest.mark.parametrize("error", PROPAGATED_ERRORS, ids=repr)
def test_other_error_propagates_unchanged(error, transient_count):
    operation = FailingOperation(*[TimeoutError()] * transient_count, error)
    with pytest.raises(type(error)) as raised:
        call_with_retries(operation, "url")
    assert raised.value is error
    assert operation.call_count == transient_count + 1


def test_last_error_is_the_cause_after_all_attempts_fail():
    errors = [TimeoutError() for _ in range(MAX_ATTEMPTS)]
    with pytest.raises(StorageError, match="TimeoutError") as raised:
        call_with_retries(FailingOperation(*errors), "url")
    assert raised.value.__cause__ is errors[-1]


def test_waits_grow_exponentially_with_jitter(monkeypatch):
    monkeypatch.undo()  # Restores the default wait.
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    for _ in range(2):
        call_with_retries(FailingOperation(*[TimeoutError()] * 4), "url")
    for actual, minimum in zip(waits, [0.1, 0.3, 0.9, 2.7] * 2, strict=True):
        assert minimum <= actual <= 2 * minimum
    assert waits[:4] != waits[4:]


def test_each_retry_is_logged_without_credentials(caplog):
    url = "https://user:secret@example.invalid/a.jpg?token=secret"
    with caplog.at_level(logging.INFO, retries.__name__):
        call_with_retries(FailingOperation(TimeoutError(url), TimeoutError(url)), url)
    assert [record.levelno for record in caplog.records] == [logging.INFO] * 2
    assert "https://example.invalid/a.jpg failed with TimeoutError" in caplog.text
    assert "secret" not in caplog.text


def test_successful_read_imports_no_retry_or_cloud_library():
    script = (
        "import sys; from midface.io.locations import Location;"
        f"Location({__file__!r}).read_bytes();"
        "assert not {'tenacity', 'aiohttp', 'botocore'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


class FaultInjectingHandler(BaseHTTPRequestHandler):
    """Applies the server's `fault` to every request."""

    def do_GET(self):
        self.server.request_count += 1
        fault = self.server.fault
        if fault == "disconnect":
            return
        self.send_response(200 if fault == "truncate" else fault)
        self.send_header("Content-Length", "10" if fault == "truncate" else "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as server:
        server.request_count = 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["http", "s3"])
def read_from_server(request, server, monkeypatch):
    if request.param == "http":
        return Location(f"{server.url}/bucket/key").read_bytes
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    filesystem = s3fs.S3FileSystem(
        anon=True,
        endpoint_url=server.url,
        client_kwargs={"region_name": "us-east-1"},
        config_kwargs={"retries": {"total_max_attempts": 1}, "proxies": {}},
        skip_instance_cache=True,
    )
    filesystem.retries = 1
    return lambda: call_with_retries(
        lambda: filesystem.cat_file("bucket/key", max_concurrency=1), "s3://bucket/key"
    )


@pytest.mark.parametrize("fault", ["disconnect", "truncate", 429, 500, 502, 503])
def test_transient_server_fault_is_retried(server, read_from_server, fault, caplog):
    server.fault = fault
    with caplog.at_level(logging.INFO, retries.__name__), pytest.raises(StorageError):
        read_from_server()
    assert caplog.text.count("Retrying") == MAX_ATTEMPTS - 1
    assert server.request_count >= MAX_ATTEMPTS


@pytest.mark.parametrize("status", [401, 410])
def test_client_error_status_is_not_retried(server, read_from_server, status):
    server.fault = status
    with pytest.raises(StorageError):
        read_from_server()
    assert server.request_count == 1


def test_forbidden_error_of_gcsfs_is_a_permission_error():
    operation = FailingOperation(OSError("Forbidden: b/bucket/o/a.jpg\nNo access."))
    with pytest.raises(PermissionError, match=r"a\.jpg No access"):
        call_with_retries(operation, "gs://bucket/a.jpg")
    assert operation.call_count == 1
