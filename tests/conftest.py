"""Fixtures: drawn faces, an untrained network, a completed job, and the real-face sample."""

import gc
import os
import shutil
from pathlib import Path

import polars as pl
import pytest
import safetensors.torch
import torch
from hypothesis import settings

from midface.demo.job import write_drawings
from midface.execution.factory import create_executor
from midface.vision.backbones.mobilefacenet import MobileFaceNet
from tests.support.shared_ray import uses_shared_ray
from tests.support.workspace import Workspace, run_in_process

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Ray lowers its workers' priority, so they would starve beside the other test process.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

LONGEST_GROUPS = ["shared_ray", "cluster", "training", "workflow", "execution", "vision", "cli"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the tests that share a Ray consecutively in one process, and the longest groups first."""

    def get_group(item):
        if uses_shared_ray(item):
            return "shared_ray"
        if item.path.parent.name == "cluster":
            return "cluster"
        return item.path.relative_to(Path(__file__).parent).parts[0]

    ranks = {group: rank for rank, group in enumerate(LONGEST_GROUPS)}
    items.sort(key=lambda item: ranks.get(get_group(item), len(ranks)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group := get_group(item)))
        if group in ("shared_ray", "cluster"):
            item.add_marker(pytest.mark.ray)


def pytest_unconfigure():
    # Commands that run in this process freeze its objects, which Triton reports as leaks at exit.
    gc.unfreeze()


@pytest.fixture(autouse=True)
def require_ray_marker(request, monkeypatch):
    """Fail a test that starts Ray in this process without the `ray` marker."""
    if not request.node.get_closest_marker("ray"):
        monkeypatch.setattr(
            "midface.execution.ray.cluster.Cluster.start",
            lambda *_: pytest.fail("This test starts Ray. Add `@pytest.mark.ray` to it."),
        )


@pytest.fixture
def forbid_ray(monkeypatch):
    # This undoes `in_process_executor`, which would hide a stage that asks for Ray.
    monkeypatch.setattr("midface.workflow.context.create_executor", create_executor)
    monkeypatch.setattr(
        "midface.execution.ray.cluster.Cluster.start", lambda *_: pytest.fail("Ray was started")
    )


@pytest.fixture
def small_device_batches(monkeypatch):
    """A GPU's padded batches would take a minute on CPU tensors."""
    monkeypatch.setattr("midface.vision.engines.batching._INITIAL_MAX_PIXELS", 2**17)


@pytest.fixture(scope="module")
def in_process_executor():
    """Run every stage in this process, alignment included, which saves starting each pool."""
    with pytest.MonkeyPatch.context() as patch:
        run_in_process(patch)
        yield


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few images fill several blocks and batches of an image table, on disk."""
    monkeypatch.setattr("midface.io.row_spool._BLOCK_ROW_COUNT", 7)
    monkeypatch.setattr("midface.io.row_spool._MAX_MEMORY_BYTES", 1)
    monkeypatch.setattr("midface.sources.image_table._BATCH_ROW_COUNT", 16)


@pytest.fixture(scope="session", autouse=True)
def private_engine_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("cache")
        patch.setattr("midface.models.weights.user_cache_path", lambda name: directory)
        yield


@pytest.fixture(scope="session")
def sample():
    """The directory of real faces and weights that MIDFACE_SAMPLE names."""
    if not (directory := os.environ.get("MIDFACE_SAMPLE")):
        pytest.skip("MIDFACE_SAMPLE does not name the real-face sample")
    return Path(directory).resolve()


@pytest.fixture
def real_weights(sample, monkeypatch):
    monkeypatch.setenv("MIDFACE_WEIGHTS", str(sample / "weights"))
    return sample / "weights"


@pytest.fixture(scope="session")
def drawings(tmp_path_factory):
    """160 drawn faces with their labels, and seeded random weights for MobileFaceNet."""
    directory = tmp_path_factory.mktemp("drawings")
    write_drawings(directory, 160)
    torch.manual_seed(0)
    network = MobileFaceNet().train()
    with torch.no_grad():
        for _ in range(10):  # Fits batch norm, so that deep layers keep their scale.
            network(torch.randn(2, 3, 112, 96))
    safetensors.torch.save_file(network.state_dict(), directory / "weights.safetensors")
    return directory


@pytest.fixture
def workspace(drawings, tmp_path):
    """A private copy of the drawings, with no store yet."""
    return Workspace(shutil.copytree(drawings, tmp_path / "work"))


@pytest.fixture(scope="session")
def completed_workspace(shared_ray, drawings, tmp_path_factory):
    """A completed job with every kind of imperfect row. Tests only read it."""
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("completed") / "work"))
    row = pl.int_range(pl.len())
    workspace.edit_labels(
        lambda labels: labels.drop("Wide_Face", "Long_Hair", "Wearing_Earrings").with_columns(
            split=pl.when(row < 90).then(0).when(row < 120).then(1).otherwise(2),
            Mustache=pl.when(row % 3 > 0).then("Mustache"),
            Never=False,
            Rare=row < 3,
            nose_x=pl.when(row == 7).then(9000).otherwise("nose_x"),
        )
    )
    (workspace.images / "00005.jpg").write_bytes(b"")
    (workspace.images / "00150.jpg").write_bytes(b"<html></html>")
    (workspace.images / "00159.jpg").unlink()
    workspace.run_job()
    return workspace


@pytest.fixture(scope="session")
def copy_completed_workspace(completed_workspace, tmp_path_factory):
    """A function that returns a copy of the completed job and its store, to modify."""

    def copy_workspace():
        directory = tmp_path_factory.mktemp("copy") / "work"
        workspace = Workspace(shutil.copytree(completed_workspace.directory, directory))
        workspace.run_job()  # Only the job's paths differ.
        return workspace

    return copy_workspace


@pytest.fixture
def workspace_copy(copy_completed_workspace):
    return copy_completed_workspace()
