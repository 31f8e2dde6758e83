"""Fixtures: a small store with no labels, a server for it, and a real browser."""

import shutil
import threading
from contextlib import ExitStack

import polars as pl
import pytest

from midface.labeling.page.controller import PageController
from midface.labeling.page.server import PageServer, open_listener
from midface.labeling.session import LabelingSession
from tests.labeling.page.stores import FACE_COUNT, LABELS_SETTING
from tests.support.workspace import Workspace, run_in_process

# The browser contacts no host of its own accord, and resolves no name.
BROWSER_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TIMEOUT_MS = 60_000


@pytest.fixture(scope="package")
def unlabelled_template(drawings, tmp_path_factory):
    """A job with non-default settings and no labels. `labels.csv` has the true ones."""
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("page") / "work"))
    workspace.edit_labels(lambda labels: labels.head(FACE_COUNT))
    for path in sorted(workspace.images.iterdir())[FACE_COUNT:]:
        path.unlink()
    landmarks = pl.read_csv(workspace.labels).select("image", "^.*_[xy]$")
    landmarks.write_csv(workspace.directory / "points.csv")
    workspace.edit_job(LABELS_SETTING, 'landmarks = "points.csv"')
    with pytest.MonkeyPatch.context() as patch:
        run_in_process(patch)
        workspace.run_job()
    return workspace


@pytest.fixture
def unlabelled(unlabelled_template, tmp_path):
    """A private copy. Until it is run again, its store reads the template's images."""
    return Workspace(shutil.copytree(unlabelled_template.directory, tmp_path / "my work"))


@pytest.fixture
def start_server(unlabelled_template, tmp_path):
    """A function that serves a new session on a thread, and returns that session and its URL."""
    with ExitStack() as cleanup:

        def start(attribute="Eyeglasses", *, store=unlabelled_template.store, like=(), **options):
            session = LabelingSession(store, attribute, labels_path=tmp_path / "out.csv", **options)
            listener = cleanup.enter_context(open_listener(0))
            server = PageServer(PageController(session, like), listener)
            thread = threading.Thread(target=server.run)
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(server.stop)
            return session, server.url

        yield start


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=BROWSER_ARGUMENTS)


@pytest.fixture
def open_tab(browser):
    """A function that opens a URL. A script error, or a request to another host, fails the test."""
    context = browser.new_context(reduced_motion="reduce")
    context.set_default_timeout(TIMEOUT_MS)
    errors, urls = [], []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: urls.append(request.url))

    def open_url(url):
        page = context.new_page()
        page.goto(url)
        return page

    yield open_url
    context.close()
    assert errors == []
    assert [url for url in urls if not url.startswith(("http://127.0.0.1:", "data:"))] == []
