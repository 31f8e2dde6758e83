import contextlib
import io
import json
import os
import shutil
from types import SimpleNamespace

import pytest

from midface.cli import main
from tests.support.workspace import count_computed

pytestmark = pytest.mark.usefixtures("in_process_executor")

BACKBONE = "features/backbone=net"
TRAIN_FEATURES = f"{BACKBONE}/layer=block0/dataset=toy/split=train"


def get_status(workspace, *flags):
    """Return the JSON of `midface status`, with its exit code and its partitions by path."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exit_code = main(["status", str(workspace.store), "--json", *flags])
    status = json.loads(output.getvalue())
    partitions = {partition["path"]: partition for partition in status["partitions"]}
    return status | {"exit_code": exit_code, "partitions": partitions}


def get_part_hashes(workspace):
    files = workspace.snapshot_files()
    return {path: digest for path, (digest, _) in files.items() if "part-" in path}


def test_completed_store_is_complete_and_counts_its_failures(completed_workspace):
    status = get_status(completed_workspace)
    assert status["complete"]
    train = status["partitions"]["faces/dataset=toy/split=train"]
    assert (train["rows"], train["failures"]) == (90, {"bad_landmarks": 1, "empty_file": 1})


@pytest.fixture(scope="module")
def outdated_status(copy_completed_workspace):
    workspace = copy_completed_workspace()
    workspace.edit_job('"block1"', '"block2"')
    workspace.run_job("align")
    (workspace.images / "00100.jpg").touch()
    (workspace.store / TRAIN_FEATURES / "part-000000.parquet").unlink()
    return get_status(workspace)


@pytest.mark.parametrize(
    ("partition", "expected"),
    [
        ("faces/dataset=toy/split=val", "stale"),
        (f"{BACKBONE}/layer=block0/dataset=toy/split=test", "complete"),
        (TRAIN_FEATURES, "partial"),
        (f"{BACKBONE}/layer=block1/dataset=toy/split=test", "unused"),
        (f"{BACKBONE}/layer=block2/dataset=toy/split=test", "missing"),
    ],
)
def test_partition_state(outdated_status, partition, expected):
    assert not outdated_status["complete"]
    assert outdated_status["partitions"][partition]["state"] == expected


def test_status_without_the_images_checks_the_store_alone(workspace_copy):
    (workspace_copy.store / TRAIN_FEATURES / "part-000000.parquet").unlink()
    shutil.rmtree(workspace_copy.images)
    shutil.rmtree(workspace_copy.store / "probes")
    status = get_status(workspace_copy)
    assert "no such directory" in status["notes"][0]
    assert status["partitions"]["probes/dataset=toy"]["state"] == "missing"
    assert status["partitions"][TRAIN_FEATURES]["state"] == "partial"


@pytest.fixture(scope="module")
def damaged(copy_completed_workspace):
    """A store with a missing, a truncated and an altered part, and a broken manifest."""
    workspace = copy_completed_workspace()
    part_hashes = get_part_hashes(workspace)
    missing, truncated, altered = (
        min(path for path in part_hashes if path.startswith(table))
        for table in ("predictions", "faces", "features")
    )
    store = workspace.store
    (store / missing).unlink()
    (store / "manifest.json").write_text("{")
    (store / truncated).write_bytes((store / truncated).read_bytes()[:-20])
    stat, content = (store / altered).stat(), bytearray((store / altered).read_bytes())
    content[5000] ^= 1
    (store / altered).write_bytes(content)
    os.utime(store / altered, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    return SimpleNamespace(
        workspace=workspace,
        part_hashes=part_hashes,
        missing=[missing],
        damaged=[truncated, altered, "manifest.json"],
        status=get_status(workspace, "--check"),
    )


def test_check_lists_damaged_and_missing_files(damaged):
    assert damaged.status["exit_code"] == 1
    assert damaged.status["damaged"] == damaged.damaged
    assert damaged.status["missing"] == damaged.missing


def test_run_after_check_restores_the_same_bytes_without_fitting(damaged):
    assert "Fit" not in count_computed(damaged.workspace.run_job())
    assert damaged.part_hashes.items() <= get_part_hashes(damaged.workspace).items()
    assert get_status(damaged.workspace, "--check")["exit_code"] == 0
