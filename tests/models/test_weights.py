import hashlib
import threading
import time
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest.mock import MagicMock

import pytest
from huggingface_hub.errors import RemoteEntryNotFoundError

from midface import InputError
from midface.models import weights
from midface.models.weights import fetch_published_weights
from midface.vision.backbones.timm_models import _list_hub_file_names
from midface.vision.published_checkpoints import PublishedCheckpoint


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """A checkpoint on a local server, with an empty cache and an empty MIDFACE_WEIGHTS."""
    monkeypatch.setattr(weights, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setenv("MIDFACE_WEIGHTS", str(tmp_path))
    (tmp_path / "served").write_bytes(b"weights")
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/served"
        yield PublishedCheckpoint("w.pt", url, hashlib.sha256(b"weights").hexdigest(), "terms")
        server.shutdown()


def test_download_is_cached(checkpoint, tmp_path):
    path = fetch_published_weights(checkpoint).path
    assert path == tmp_path / "cache/weights/w.pt"
    assert path.read_bytes() == b"weights"
    (tmp_path / "served").unlink()
    assert fetch_published_weights(checkpoint).path == path


def test_download_prints_nothing(checkpoint, capfd):
    fetch_published_weights(checkpoint)
    assert capfd.readouterr() == ("", "")


def test_provided_file_takes_precedence_over_the_cache(checkpoint, tmp_path):
    fetch_published_weights(checkpoint)
    (tmp_path / "w.pt").write_bytes(b"weights")
    assert fetch_published_weights(checkpoint).path == tmp_path / "w.pt"


def test_download_with_a_wrong_hash_is_neither_used_nor_cached(checkpoint, tmp_path):
    with pytest.raises(InputError, match="wrong SHA-256"):
        fetch_published_weights(replace(checkpoint, sha256="0" * 64))
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("relative_path", ["w.pt", "cache/weights/w.pt"])
def test_local_file_with_a_wrong_hash_is_an_error(checkpoint, relative_path, tmp_path):
    path = tmp_path / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"other")
    with pytest.raises(InputError, match="not the published file"):
        fetch_published_weights(checkpoint)
    assert path.read_bytes() == b"other"


def test_failed_download_says_how_to_provide_the_file(checkpoint, tmp_path):
    (tmp_path / "served").unlink()
    with pytest.raises(InputError, match=r"as w\.pt in a directory, and set MIDFACE_WEIGHTS"):
        fetch_published_weights(checkpoint)


def test_stalled_download_times_out(checkpoint, monkeypatch):
    monkeypatch.setattr(weights, "_DOWNLOAD_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(QuietHandler, "do_GET", lambda _: time.sleep(0.5))
    with pytest.raises(InputError, match="timed out"):
        fetch_published_weights(checkpoint)


@pytest.mark.parametrize("available_name", ["model.safetensors", "pytorch_model.bin"])
def test_hub_download_takes_the_first_file_that_exists(available_name, tmp_path, monkeypatch):
    def download_file(repository, file_name):
        if file_name != available_name:
            raise RemoteEntryNotFoundError("404", response=MagicMock())
        (tmp_path / file_name).write_bytes(b"weights")
        return tmp_path / file_name

    def find_cached_file(repository, file_name):
        return "stale.bin" if file_name == "pytorch_model.bin" else None

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", find_cached_file)
    monkeypatch.delenv("MIDFACE_WEIGHTS", raising=False)
    file = weights.fetch_hub_file("timm/net", _list_hub_file_names(None), None)
    assert file.path == tmp_path / available_name
