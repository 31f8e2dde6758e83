"""The server's checks, and the errors of `midface label`."""

import base64
import io
import json
import shutil
import signal
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
import uvicorn
from PIL import Image

from midface.cli import main
from midface.labeling.page.server import open_listener

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process_executor")]

API_ROUTES = ["session", "batch", "labels", "status", "release", "insights", "full-image", "finish"]


def send_request(url, path, message=None, *, query=None, headers=None):
    """Return the status and the body of a POST of `message` or, without one, of a GET."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    target = f"{path}?{parts.query if query is None else query}"
    body = None if message is None else json.dumps(message)
    connection.request("POST" if body else "GET", target, body, headers or {})
    with connection.getresponse() as response:
        result = response.status, response.read()
    connection.close()
    return result


def run_label_command(store, out, *flags):
    return main(list(map(str, ["label", store, "--attribute", "Hat", "--out", out, *flags])))


def test_listener_is_on_loopback():
    with open_listener(0) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


def test_request_needs_the_token_and_a_local_host_name(start_server):
    _, url = start_server()
    for query in ("", "token=0", "token=%C3%A9"):
        assert send_request(url, "/", query=query)[0] == 403
        for name in API_ROUTES:
            assert send_request(url, f"/api/{name}", {}, query=query)[0] == 403
    assert send_request(url, "/", headers={"Host": "example.test"})[0] == 400
    assert send_request(url, "/", headers={"Host": "localhost:9000"})[0] == 200


def test_only_stored_images_are_served(unlabelled, start_server):
    unlabelled.run_job()
    shutil.copy(unlabelled.images / "00000.jpg", unlabelled.images / "new.jpg")
    _, url = start_server(store=unlabelled.store)
    for image_id in ("new.jpg", "../images/00000.jpg", str(unlabelled.images / "00000.jpg")):
        assert (
            send_request(url, "/api/full-image", {"image_id": image_id, "face_index": 0})[0] == 400
        )
    _, body = send_request(url, "/api/full-image", {"image_id": "00000.jpg", "face_index": 0})
    data = base64.b64decode(json.loads(body)["image"].partition(",")[2])
    actual, expected = (
        np.asarray(Image.open(file), float)
        for file in (io.BytesIO(data), unlabelled.images / "00000.jpg")
    )
    assert np.abs(actual - expected).mean() < 3


def test_deleted_image_has_no_crop_and_spares_its_batch(unlabelled, start_server):
    unlabelled.run_job()
    (unlabelled.images / "00003.jpg").unlink()
    _, url = start_server(store=unlabelled.store, like=["00003.jpg"])
    faces = json.loads(send_request(url, "/api/batch", {"tab_id": "a"})[1])["faces"]
    assert [face["image_id"] for face in faces if not face["image"]] == ["00003.jpg"]


def test_invalid_answer_is_refused_and_saves_nothing(start_server):
    session, url = start_server()
    valid_row = {"image_id": "00000.jpg", "face_index": 0, "label": True}
    for change in ({"label": "maybe"}, {"label": 1}, {"image_id": "missing.jpg"}):
        message = {"added": [valid_row, valid_row | {"image_id": "00001.jpg"} | change]}
        assert send_request(url, "/api/labels", message)[0] == 400
    assert session.get_labels().is_empty()


def test_interrupt_prints_the_run_command(unlabelled_template, tmp_path, monkeypatch, capsys):
    path, store = tmp_path / "out.csv", unlabelled_template.store
    path.write_text("image_id,Hat\n00000.jpg,1\n")
    run_main_loop = uvicorn.Server.main_loop

    async def interrupt_main_loop(server):
        signal.raise_signal(signal.SIGTERM)  # A background test run ignores SIGINT.
        await run_main_loop(server)

    # Later tests must not see the signal.
    monkeypatch.setattr("midface.execution.interrupts._received", threading.Event())
    monkeypatch.setattr(uvicorn.Server, "main_loop", interrupt_main_loop)
    assert run_label_command(store, path) == 0
    assert capsys.readouterr().out.endswith(f"midface run {store} --labels {path}\n")


def test_store_with_no_usable_face_is_refused(unlabelled, tmp_path, capsys):
    shutil.rmtree(unlabelled.store)
    for index, path in enumerate(sorted(unlabelled.images.iterdir())):
        path.write_bytes(b"") if index < 2 else path.unlink()
    unlabelled.run_job()
    assert run_label_command(unlabelled.store, tmp_path / "out.csv") == 2
    assert "no usable face" in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()


def test_moved_images_are_reported(unlabelled, tmp_path, capsys):
    unlabelled.run_job()
    shutil.rmtree(unlabelled.images)
    assert run_label_command(unlabelled.store, tmp_path / "out.csv") == 2
    assert f"no longer at {unlabelled.images}" in capsys.readouterr().err


def test_invalid_flag_is_reported(unlabelled_template, tmp_path, capsys):
    store, out = unlabelled_template.store, tmp_path / "out.csv"
    with open_listener(0) as listener:
        for arguments, expected in [
            ([out, "--port", listener.getsockname()[1]], "already in use"),
            ([out, "--port", 70000], "--port must be"),
            ([out, "--like", "00000.jpg", "00000.jpg#1"], "has no face '00000.jpg#1'"),
            ([unlabelled_template.directory / "points.csv"], "would replace the input"),
        ]:
            assert run_label_command(store, *arguments) == 2
            assert expected in capsys.readouterr().err
