"""Local servers that imitate S3, Azure Blob Storage and Google Cloud Storage.

Each context manager yields a file system with an empty bucket called "bucket". Within it, this
process and its children find the server through environment variables.
"""

import base64
import socket
import subprocess
import sys
from contextlib import contextmanager

import fsspec
import pytest

from tests.support.processes import wait_until

SECRET = "secret-that-must-stay-in-the-environment"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_server(protocol, command, port):
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **streams) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_listening(port))
            filesystem = fsspec.filesystem(
                protocol, skip_instance_cache=True, use_listings_cache=False
            )
            filesystem.mkdir("bucket")
            yield filesystem
        finally:
            server.kill()


@contextmanager
def serve_s3():
    port = find_free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "tester")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        with run_server("s3", command, port) as filesystem:
            yield filesystem


@contextmanager
def serve_azure():
    port, key = find_free_port(), base64.b64encode(SECRET.encode()).decode()
    flags = "--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AZURITE_ACCOUNTS", f"tester:{key}")
        patch.setenv(
            "AZURE_STORAGE_CONNECTION_STRING",
            f"AccountName=tester;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/tester",
        )
        with run_server("abfs", command, port) as filesystem:
            yield filesystem


@contextmanager
def serve_gcs():
    port = find_free_port()
    flags = "--host", "127.0.0.1", "--port", str(port), "--in-memory"
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", *flags]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # The emulator has no gRPC.
        # Without a token, gcsfs would query the cloud's metadata address.
        patch.setenv("FSSPEC_GS_TOKEN", "anon")
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
        with run_server("gs", command, port) as filesystem:
            yield filesystem
