"""Kill actors, nodes and drivers during a run, and compare its tables with a normal run's."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import tarfile
import threading
import time
from contextlib import contextmanager, suppress

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

from tests.support.group_photos import create_group_workspace
from tests.support.processes import list_live_commands, start_command, wait_until
from tests.support.workspace import Workspace, count_computed, run_command, run_in_process

RANDOM_KILL_COUNT = int(os.environ.get("MIDFACE_TEST_KILLS", "0"))
FEATURES = [f"features/backbone=net/layer={layer}" for layer in ("block0", "block1")]
IMAGE_TABLES = ["labels", "faces", *FEATURES, "predictions/model=best", "predictions/model=fused"]


def start_driver(workspace, cluster, *flags):
    flags = "--address", cluster.address, *flags
    return start_command("run", workspace.job, *flags, stdout=subprocess.DEVNULL)


def wait_for_exit(driver):
    """Return the driver's exit code and its standard error."""
    try:
        log = driver.communicate(timeout=300)[1]
        return driver.returncode, log
    finally:
        with suppress(psutil.NoSuchProcess):
            driver.kill()


def list_workers():
    """Return the actor and trial processes of this test's cluster."""
    workers = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith(("ray::MapWorker", "ray::TaskTrial")):
                workers.append(process)
    return workers


@contextmanager
def scan_continuously(workspace):
    """Assert that no scan during the block meets a broken file or a duplicate row."""
    has_ended, errors, scans = threading.Event(), [], []

    def read_table(table):
        if not table.startswith("predictions"):
            return workspace.read_table(table)
        # A refit replaces these files, and Polars would open each twice.
        files = (workspace.store / table).rglob("*.parquet")
        return pl.concat(pl.read_parquet(file.read_bytes()) for file in files)

    def scan_tables():
        while not has_ended.wait(0.5):
            for table in IMAGE_TABLES:
                try:
                    if any((workspace.store / table).rglob("*.parquet")):
                        scans.append(image_ids := read_table(table)["image_id"])
                        assert image_ids.is_unique().all(), table
                except BaseException as error:  # A Polars panic is not an Exception.
                    errors.append(error)

    thread = threading.Thread(target=scan_tables)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
    assert scans
    assert not errors


def assert_tables_equal(workspace, reference):
    for table in IMAGE_TABLES:
        actual, expected = (
            run.read_table(table).sort("image_id") for run in (workspace, reference)
        )
        assert actual["image_id"].is_unique().all()
        if table.startswith("predictions"):
            # The rest of an interrupted block of attributes converges slightly differently.
            assert_frame_equal(actual.drop("tags"), expected.drop("tags"), abs_tol=0.01)
        else:
            assert_frame_equal(actual, expected, check_exact=True)
    keys = ["attribute", "layer", "C"]
    actual, expected = (run.read_table("results").sort(keys) for run in (workspace, reference))
    assert_frame_equal(actual.drop("steps"), expected.drop("steps"), abs_tol=0.01)
    assert not list((workspace.store / "staging").iterdir())


def test_run_survives_the_death_of_a_driver_an_actor_and_a_node(
    workspace, cluster, reference_workspace, gates
):
    catalog = reference_workspace.read_table("catalog").filter(pl.col("shard") > 0).unique("shard")
    assert catalog.height == 2
    gates.close_gates(reference_workspace.images / image_id for image_id in catalog["image_id"])
    features = workspace.store / FEATURES[1]
    with scan_continuously(workspace):
        driver = start_driver(workspace, cluster)
        workers = gates.wait_for_blocked_workers(driver, 2)
        driver.kill()
        assert wait_for_exit(driver)[0] == -signal.SIGKILL
        wait_until(lambda: not list_live_commands(workers))

        driver = start_driver(workspace, cluster)
        actor, survivor = gates.wait_for_blocked_workers(driver, 2)
        actor.kill()
        workers = [survivor, *gates.wait_for_blocked_workers(driver, 1)]
        cluster.replace_worker_node()
        wait_until(lambda: len(list_live_commands(workers)) == 1)
        assert len(list(features.rglob("*.parquet"))) == 1
        gates.open_gates()
        exit_code, log = wait_for_exit(driver)
    assert exit_code == 0, log
    assert_tables_equal(workspace, reference_workspace)


def test_run_on_every_face_in_shards_resumes_after_a_kill(
    sample, real_weights, cluster, gates, tmp_path, monkeypatch
):
    workspace = create_group_workspace(sample, tmp_path / "work", photo_count=18)
    reference = Workspace(shutil.copytree(workspace.directory, tmp_path / "reference"))
    paths = sorted(workspace.images.iterdir())
    for number, shard_paths in enumerate(itertools.batched(paths, 6)):
        with tarfile.open(workspace.directory / f"photos-{number}.tar", "w") as archive:
            for path in shard_paths:
                archive.add(path, path.name)
    workspace.edit_job('images = "images"', 'images = "photos-{0..2}.tar"')
    gates.close_gates([paths[8], paths[14]])
    driver = start_driver(workspace, cluster)
    workers = gates.wait_for_blocked_workers(driver, 2)
    driver.kill()
    wait_for_exit(driver)
    wait_until(lambda: not list_live_commands(workers))
    gates.open_gates()

    run_in_process(monkeypatch)
    assert count_computed(workspace.run_job())["Align and extract net"] == 12
    reference.run_job()
    before = workspace.snapshot_files()
    workspace.run_job("extract", shard=[1], force=True)
    after, rewritten_paths = workspace.snapshot_files(), workspace.list_changed_files(before)
    assert {path.rpartition("/")[2] for path in rewritten_paths} == {"part-000001.parquet"}
    assert all(after[path][0] == before[path][0] for path in rewritten_paths)
    for table in (
        "labels",
        "faces",
        "features/backbone=net/layer=block5",
        "predictions/model=best",
    ):
        actual, expected = (
            run.read_table(table).sort("image_id", "face_index") for run in (workspace, reference)
        )
        assert_frame_equal(actual, expected, abs_tol=1e-3)


def test_paused_writer_neither_blocks_nor_overwrites_the_next(
    workspace, cluster, reference_workspace
):
    # The paused run has other settings, so any file that it published later would differ.
    workspace.edit_job("layers =", 'crop = "head"\nlayers =')
    driver = start_driver(workspace, cluster)
    wait_until(lambda: driver.poll() is not None or (workspace.store / "features").exists())
    paused_processes = [driver, *list_workers()]
    for process in paused_processes:
        process.send_signal(signal.SIGSTOP)
    try:
        workspace.edit_job('crop = "head"\n', "")
        result = run_command("run", workspace.job)
        assert result.returncode == 0, result.stderr
        expected_files = workspace.snapshot_files()
    finally:
        for process in paused_processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGCONT)
    exit_code, log = wait_for_exit(driver)
    assert exit_code == 1
    assert "A later run has taken over" in log
    assert workspace.snapshot_files() == expected_files
    assert_tables_equal(workspace, reference_workspace)


def run_with_random_kills(workspace, cluster, generator):
    """Run to the end, with up to three kills at random times. Return what was killed."""

    def wait_for_workers():
        wait_until(lambda: driver.poll() is not None or list_workers())
        return list_workers() if driver.poll() is None else []

    victims, driver = [], start_driver(workspace, cluster)
    for victim in generator.sample(["actor", "driver", "node"], 3):
        wait_for_workers()
        time.sleep(generator.uniform(0, 5))
        if not (workers := wait_for_workers()):
            continue
        if victim == "actor":
            with suppress(psutil.NoSuchProcess):
                generator.choice(workers).kill()
        elif victim == "node":
            cluster.replace_worker_node()
        else:
            driver.kill()
            driver.communicate()
            driver = start_driver(workspace, cluster)
        victims.append(victim)
    exit_code, log = wait_for_exit(driver)
    assert exit_code == 0, log
    return victims


def modify_images(workspace, generator):
    """Replace one image, delete three, and assign every image a new split."""
    replaced, source, *deleted = generator.sample(sorted(workspace.images.iterdir()), 5)
    shutil.copyfile(source, replaced)
    for file in deleted:
        file.unlink()
    splits = generator.choices([0, 0, 0, 1, 2], k=pl.read_csv(workspace.labels).height)
    workspace.edit_labels(lambda labels: labels.with_columns(split=pl.Series(splits)))


@pytest.mark.skipif(not RANDOM_KILL_COUNT, reason="MIDFACE_TEST_KILLS is not set")
@pytest.mark.timeout(0)
def test_reruns_survive_kills_at_random_times(workspace, cluster):
    generator, victims = random.Random(0), []
    for round_index in itertools.count():
        if round_index % 2:
            modify_images(workspace, generator)
            victims += run_with_random_kills(workspace, cluster, generator)
        else:
            workspace.add_images(70, start=1000 * (round_index + 1))
            with scan_continuously(workspace):
                victims += run_with_random_kills(workspace, cluster, generator)
        reference = Workspace(workspace.directory)
        reference.store = workspace.directory / f"reference{round_index}"
        assert wait_for_exit(start_driver(reference, cluster, "--store", reference.store))[0] == 0
        assert_tables_equal(workspace, reference)
        if len(victims) >= RANDOM_KILL_COUNT and len(set(victims)) == 3:
            break
