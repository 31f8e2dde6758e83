"""Unpack the archive that `generate_fixture.py` wrote for each release."""

import tarfile
from pathlib import Path

import pytest

from tests.compatibility import released_interface as interface

ARCHIVES = {
    path.name.removesuffix(".tar.xz"): path
    for path in sorted((Path(__file__).parent / "fixtures").glob("*.tar.xz"))
}


@pytest.fixture(params=ARCHIVES)
def release_root(request, tmp_path):
    """A release's inputs, stores and exported models, as if it had run in this directory."""
    root = tmp_path / "release"
    with tarfile.open(ARCHIVES[request.param]) as archive:
        archive.extractall(root, filter="data")
    for path in root.rglob("*.json"):
        if interface.ROOT_PLACEHOLDER in (text := path.read_text()):
            path.write_text(text.replace(interface.ROOT_PLACEHOLDER, str(root)))
    interface.register_own_network(root)
    return root
