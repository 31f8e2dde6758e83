"""Work that ends sooner than Ray starts runs in the driver."""

import os
import shutil
import tempfile

import numpy as np
import pytest

from tests.support.workspace import Workspace

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def workspace(drawings, tmp_path_factory):
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("small") / "work"))
    workspace.edit_job("[fit]", "[resources]\ngpus = 0\n[fit]")
    return workspace


@pytest.fixture(scope="module", autouse=True)
def first_run(workspace):
    return workspace.run_job()


def test_only_decoding_of_new_images_runs_outside_the_driver(first_run):
    actual = {
        log.title: log.results[0].context.process_id == os.getpid() for log in first_run.stage_logs
    }
    assert actual == {"Align and extract net": False, "Fit": True, "Fuse": True, "Tag": True}


def test_partition_reruns_without_ray_to_the_same_bytes(workspace, forbid_ray):
    before = workspace.snapshot_files("features")
    workspace.run_job("extract", shard=[0], force=True)
    after = workspace.snapshot_files("features")
    assert after != before
    assert [digest for digest, _ in after.values()] == [before[path][0] for path in after]


def test_layer_over_the_memory_limit_streams_to_the_same_probes(workspace, monkeypatch):
    files, create_file = [], tempfile.TemporaryFile

    def record_file():
        files.append(create_file())
        return files[-1]

    expected = workspace.read_table("predictions/model=best")["Smiling"]
    workspace.edit_job("gpus = 0", "gpus = 0\ntrial_memory_gb = 0.1")
    monkeypatch.setattr(tempfile, "TemporaryFile", record_file)
    workspace.run_job("fit", force=True)
    assert len(files) == 2
    assert np.array_equal(workspace.read_table("predictions/model=best")["Smiling"], expected)
