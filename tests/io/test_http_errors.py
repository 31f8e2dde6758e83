"""Only a server's "not found" means that a file is missing."""

import http.server
import threading

import pytest

from midface.errors import StorageError
from midface.io.locations import Location


class StatusHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(int(self.path.lstrip("/")))


@pytest.fixture(scope="module")
def server_root():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StatusHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("status", [404, 410])
def test_absent_file_has_no_type(server_root, status):
    assert Location(f"{server_root}/{status}").get_type() is None


@pytest.mark.parametrize(("status", "hint"), [(503, "is available"), (403, "Correct the cause")])
def test_other_status_is_a_storage_error(server_root, status, hint, monkeypatch):
    monkeypatch.setattr("midface.io.retries.BASE_WAIT_SECONDS", 0)
    with pytest.raises(StorageError, match=f"{status}.*{hint}"):
        Location(f"{server_root}/{status}").get_type()
