"""Whole jobs whose images and store are on an emulator of each cloud's object store."""

import json
import shutil

import pyarrow as pa
import pytest

import midface
from midface.execution.progress import ProgressReporter
from midface.io.locations import Location
from midface.store.parts import Part
from midface.store.writer import StoreWriter, SupersededError
from midface.workflow.run import run_job
from midface.workflow.scope import Scope
from tests.support.object_stores import serve_azure, serve_gcs, serve_s3
from tests.support.workspace import Workspace, count_computed, run_command

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("isolated_network", "in_process_executor")]

SERVERS = {"s3": serve_s3, "abfs": serve_azure, "gs": serve_gcs}


@pytest.fixture(scope="module", params=SERVERS)
def bucket(request, isolated_network, drawings):
    with SERVERS[request.param]() as filesystem:
        for path in (drawings / "images").iterdir():
            filesystem.pipe_file(f"bucket/images/{path.name}", path.read_bytes())
        yield f"{request.param}://bucket"


@pytest.fixture(scope="module")
def local_workspace(in_process_executor, drawings, tmp_path_factory):
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("local") / "work"))
    workspace.run_job()
    return workspace


@pytest.fixture(scope="module")
def remote_workspace(bucket, drawings, tmp_path_factory):
    """A job that ran as a command, on Ray."""
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("remote") / "work"))
    workspace.edit_job('"images"', f'"{bucket}/images"')
    workspace.edit_job('"store"', f'"{bucket}/store"')
    result = run_command("run", workspace.job)
    assert result.returncode == 0, result.stderr
    return workspace


def assert_equals_local_store(url, local_workspace):
    for query in (lambda store: store.features("block1"), lambda store: store.predictions()):
        actual, expected = (
            query(midface.open(store)).sort("image_id").collect()
            for store in (url, local_workspace.store)
        )
        assert actual.equals(expected)


def test_run_writes_the_tables_of_a_local_run(bucket, remote_workspace, local_workspace):
    assert_equals_local_store(f"{bucket}/store", local_workspace)
    status = run_command("status", f"{bucket}/store", "--check", "--json")
    assert json.loads(status.stdout)["complete"]


def test_committed_part_has_the_version_that_a_listing_gives(bucket):
    store = Location(f"{bucket}/versions")
    part = Part("faces/dataset=a/split=train/part-00000.parquet", pa.table({"image_id": ["a"]}), {})
    (metadata,) = StoreWriter.claim_store(store).commit_parts([part])
    assert metadata.file_version == store.list_versions()[part.path]


def test_unchanged_rerun_writes_nothing(bucket, remote_workspace):
    versions = Location(f"{bucket}/store").list_versions()
    assert not remote_workspace.run_job().changes
    assert Location(f"{bucket}/store").list_versions() == versions


def test_rerun_restores_a_deleted_part(bucket, remote_workspace, local_workspace):
    features = Location(f"{bucket}/store/features")
    (features / next(path for path in features.list_versions() if "block1" in path)).remove_file()
    assert 0 < sum(count_computed(remote_workspace.run_job()).values()) < 160
    assert_equals_local_store(f"{bucket}/store", local_workspace)


def test_later_run_supersedes_one_that_is_about_to_publish(
    bucket, remote_workspace, local_workspace, monkeypatch
):
    job = midface.load_job(remote_workspace.job, store=f"{bucket}/contested")
    move_to = Location.move_to

    def run_later_job_then_move(source, target):
        if target.url.endswith("manifest.json") and Location.move_to is not move_to:
            monkeypatch.setattr(Location, "move_to", move_to)
            run_job(job, Scope(), ProgressReporter())
            versions.append(target.get_version())
        return move_to(source, target)

    versions = []
    monkeypatch.setattr(Location, "move_to", run_later_job_then_move)
    with pytest.raises(SupersededError):
        run_job(job, Scope(), ProgressReporter())
    assert versions == [Location(f"{bucket}/contested/manifest.json").get_version()]
    assert_equals_local_store(f"{bucket}/contested", local_workspace)


def test_writer_number_cannot_be_claimed_twice(bucket):
    if bucket.startswith("gs:"):
        pytest.skip("the emulator ignores ifGenerationMatch")
    store = Location(f"{bucket}/claimed")
    StoreWriter.claim_store(store)
    with pytest.raises(FileExistsError):
        (store / "writers/1").write_bytes(b"", exclusive=True)
