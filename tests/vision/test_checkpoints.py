"""Weights load as data only, unless their SHA-256 is a pinned one."""

import hashlib
import os
import shlex
import subprocess
import sys
import zipfile
from functools import partial

import pytest
import torch

from midface.errors import InputError
from midface.vision.backbones import mobilefacenet, timm_models
from midface.vision.checkpoints import read_tensors
from midface.vision.published_checkpoints import PUBLISHED_CHECKPOINTS, PublishedCheckpoint

STATE = {"weight": torch.arange(4.0)}

save_legacy = partial(torch.save, _use_new_zipfile_serialization=False)


class CreatesDirectory:
    """Unpickling an instance creates the directory `path`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def compress_file(path):
    with zipfile.ZipFile(archive_path := path.with_suffix(".zip"), "w") as archive:
        archive.write(path, path.name)
    return archive_path


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (torch.save, "holds no weights"),
        (save_legacy, "format before PyTorch 1.6"),
        (partial(save_legacy, pickle_protocol=4), "format before PyTorch 1.6"),
    ],
)
@pytest.mark.parametrize(
    "load", [mobilefacenet.load_backbone, partial(timm_models.load_backbone, "test_resnet")]
)
def test_code_in_an_unpinned_checkpoint_is_not_run(load, save, message, tmp_path):
    save({"state_dict": CreatesDirectory(tmp_path / "created")}, tmp_path / "weights.pt")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "weights.pt")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("is_zipped", [False, True])
def test_legacy_checkpoint_loads_only_with_a_pinned_hash(is_zipped, tmp_path, monkeypatch):
    save_legacy(STATE, path := tmp_path / "weights.pth")
    path = compress_file(path) if is_zipped else path
    with pytest.raises(InputError, match=r"format before PyTorch 1\.6"):
        read_tensors(path, "a test")

    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(
        PUBLISHED_CHECKPOINTS, "test", PublishedCheckpoint(path.name, "url", digest, "terms")
    )
    assert torch.equal(read_tensors(path, "a test")["weight"], STATE["weight"])

    path.write_bytes(path.read_bytes() + b"\0")
    with pytest.raises(InputError, match=r"format before PyTorch 1\.6"):
        read_tensors(path, "a test")


@pytest.mark.slow
def test_command_in_the_error_converts_a_legacy_checkpoint(tmp_path):
    save_legacy(STATE, path := tmp_path / "it's $HOME; old.pth")
    with pytest.raises(InputError) as error:
        read_tensors(path, "a test")
    command = str(error.value).splitlines()[-1].replace("python", shlex.quote(sys.executable), 1)
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert torch.equal(read_tensors(tmp_path / "converted.pt", "a test")["weight"], STATE["weight"])
