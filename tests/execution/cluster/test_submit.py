import json
import os
import re
import shutil
from collections import Counter
from types import SimpleNamespace

import polars as pl
import pyarrow as pa
import pytest
from aiobotocore.client import AioBaseClient

import midface
from midface.cli.app import main
from midface.io.locations import Location
from midface.store.parts import Part
from midface.store.writer import StoreWriter, SupersededError
from tests.support.object_stores import SECRET
from tests.support.workspace import Workspace, run_command

STORE = "s3://bucket/store"


@pytest.fixture(scope="module")
def submitted(drawings, cluster, s3, tmp_path_factory):
    """A job that ran on two nodes, with its images and its store on S3."""
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("submit") / "work"))
    s3.put(str(workspace.images), "bucket/images", recursive=True)
    shutil.rmtree(workspace.images)
    workspace.edit_job('"images"', '"s3://bucket/images"')
    workspace.edit_job('"store"', f'"{STORE}"')
    result = run_command("submit", workspace.job, "--address", cluster.dashboard)
    assert result.returncode == 0, result.stdout + result.stderr
    manifest = json.loads(s3.cat(f"{STORE}/manifest.json"))
    return SimpleNamespace(workspace=workspace, result=result, manifest=manifest)


def test_submit_streams_the_log_of_both_nodes(submitted):
    assert "Align and extract net: tasks ran on 2 nodes" in submitted.result.stdout
    assert "mean test accuracy" in submitted.result.stdout
    assert len(submitted.result.stderr.splitlines()) <= 2, submitted.result.stderr


def test_submitted_job_selects_the_probes_of_a_local_run(submitted, reference_workspace):
    expected = reference_workspace.read_manifest_entry()["attributes"]
    assert submitted.manifest["datasets"]["toy"]["attributes"] == expected


@pytest.mark.parametrize(
    "query",
    [lambda store: store.features("block1", labels=True), lambda store: store.predictions()],
    ids=["features", "predictions"],
)
def test_submitted_job_writes_the_tables_of_a_local_run(submitted, reference_workspace, query):
    actual, expected = (
        query(midface.open(store)).filter(split="test").collect()
        for store in (STORE, reference_workspace.store)
    )
    assert actual.equals(expected)


def test_store_records_the_original_paths(submitted):
    assert submitted.manifest["job"]["datasets"]["toy"]["labels"] == str(submitted.workspace.labels)


def test_no_secret_is_stored_or_printed(submitted, s3):
    content = b"".join(s3.cat(s3.find(STORE)).values())
    content += (submitted.result.stdout + submitted.result.stderr).encode()
    for secret in (SECRET, os.environ["RAY_AUTH_TOKEN"]):
        assert secret.encode() not in content


def test_store_on_s3_passes_the_check_and_records_its_nodes(submitted):
    status = json.loads(run_command("status", STORE, "--check", "--json").stdout)
    assert status["complete"]
    (stage,) = (stage for stage in status["stages"] if stage["stage"] == "Align and extract net")
    assert len(stage["nodes"]) == 2
    assert sum(stage["nodes"].values()) == stage["computed"] == 160


def test_submit_returns_the_exit_code_of_the_job(submitted, cluster):
    result = run_command("submit", STORE, "--address", cluster.dashboard, "align", "--shard", 99)
    assert result.returncode == 2
    assert "--shard 99 matches nothing" in result.stdout


def test_detached_job_is_listed_and_stopped(workspace, cluster, capsys):
    address = "--address", cluster.dashboard
    result = run_command("submit", workspace.job, *address, "--detach")
    assert re.fullmatch(r"raysubmit_\w+\n", result.stdout)
    job_id = result.stdout.strip()
    assert f"midface jobs logs {job_id} --follow --address {cluster.dashboard}" in result.stderr

    assert main(["jobs", "stop", job_id, *address]) == 0
    assert f"{job_id}: stopped" in capsys.readouterr().out
    assert main(["jobs", "list", *address, "--json"]) == 0
    job = json.loads(capsys.readouterr().out)[-1]
    assert (job["id"], job["status"], job["store"]) == (job_id, "stopped", str(workspace.store))
    assert main(["jobs", "list", *address]) == 0
    assert re.search(f"{job_id} +stopped +run", capsys.readouterr().out)


@pytest.mark.parametrize("flags", [[], ["--follow"]])
def test_jobs_logs_prints_the_log_of_a_finished_job(submitted, cluster, capsys, flags):
    (job_id,) = re.findall(r"raysubmit_\w+", submitted.result.stderr)
    assert main(["jobs", "logs", job_id, "--address", cluster.dashboard, *flags]) == 0
    assert "mean test accuracy" in capsys.readouterr().out


def test_unknown_job_id_is_refused(cluster, capsys):
    assert main(["jobs", "stop", "../version", "--address", cluster.dashboard]) == 2
    assert "has no midface job '../version'" in capsys.readouterr().err


def test_submit_with_the_wrong_token_is_refused(workspace, cluster):
    flags = "--address", cluster.dashboard, "--dry-run", "--detach"
    environment = os.environ | {"RAY_AUTH_TOKEN": "wrong"}
    result = run_command("submit", workspace.job, *flags, env=environment)
    assert result.returncode == 1
    assert "Set RAY_AUTH_TOKEN" in result.stderr


def test_wait_for_gpus_times_out_with_the_reason(workspace, cluster):
    workspace.edit_job("[fit]", "[resources]\ngpus = 1\nwait_seconds = 5\n[fit]")
    result = run_command("extract", workspace.job, "--address", cluster.address)
    assert result.returncode == 1
    assert "Waited 5 s for 1 free GPU" in result.stderr
    assert not (workspace.store / "features").exists()


def test_store_that_a_node_cannot_read_fails_with_the_reason(workspace, cluster):
    flags = "--store", "memory://s", "--address", cluster.address
    result = run_command("align", workspace.job, *flags)
    assert result.returncode == 1
    assert "cannot see the store" in result.stderr


def test_image_that_crashes_its_worker_gets_a_status(workspace, cluster):
    with (workspace.images / "00042.jpg").open("ab") as file:
        file.write(b"CRASH")
    result = run_command("align", workspace.job, "--address", cluster.address)
    assert result.returncode == 0, result.stderr
    faces = workspace.read_table("faces")
    assert faces.height == 160
    failures = faces.filter(pl.col("status") != "ok").select("image_id", "status")
    assert failures.rows() == [("00042.jpg", "crashes_decoder")]


def test_s3_refuses_a_second_claim_of_one_writer_number(s3):
    store = Location("s3://bucket/claimed [1]")
    StoreWriter.claim_store(store)
    with pytest.raises(FileExistsError):
        (store / "writers/1").write_bytes(b"", exclusive=True)


def test_commit_to_s3_takes_three_requests_for_each_part_and_one_listing(s3, monkeypatch):
    store = Location("s3://bucket/counted [1]")
    writer = StoreWriter.claim_store(store)
    operations, make_call = Counter(), AioBaseClient._make_api_call

    async def count_request(client, operation, parameters):
        operations[operation] += 1
        return await make_call(client, operation, parameters)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", count_request)
    table = pa.table({"image_id": ["a"]})
    parts = writer.commit_parts(Part(f"faces/{name}.parquet", table, {}) for name in "ab")
    assert operations == {"PutObject": 2, "ListObjectsV2": 1, "CopyObject": 2, "DeleteObject": 2}
    versions = store.list_versions()
    assert [part.file_version for part in parts] == [versions[part.path] for part in parts]


def test_superseded_writer_cannot_write_to_s3(s3):
    store = Location("s3://bucket/fenced [1]")
    first_writer = StoreWriter.claim_store(store)
    StoreWriter.claim_store(store).write_files({"manifest.json": b"second"})
    with pytest.raises(SupersededError):
        first_writer.write_files({"manifest.json": b"first"})
    assert (store / "manifest.json").read_bytes() == b"second"
