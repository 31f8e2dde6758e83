"""Stores and exported models that a release wrote keep working, and serialized names stay fixed."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import midface
from tests.compatibility import released_interface as interface
from tests.support.workspace import run_in_process

JOB_FILES = {"store": "job.toml", "random-store": "random-job.toml"}
IMAGE_SIDE = 96
ROW_KEYS = ("dataset", "image_id", "attribute", "backbone", "layer", "rows", "C")

for_each_store = pytest.mark.parametrize("store", interface.STORES)


def skip_if_random_weights_differ(store):
    """A random backbone is rebuilt from a seed, with a result that depends on PyTorch's build."""
    has_same_kernels = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if store == "random-store" and not (has_same_kernels and torch.__version__ >= "2.14"):
        pytest.skip("the fixture's random weights need PyTorch 2.14 or later on a CPU with AVX2")


def sort_rows(table):
    return table.sort([name for name in ROW_KEYS if name in table.columns])


def read_expected_tables(root, store):
    paths = (root / "expected" / store).glob("*.parquet")
    return {path.stem: pl.read_parquet(path, glob=False) for path in paths}


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def assert_json_contains(actual, expected):
    """Assert that `actual` equals `expected`, apart from keys that only `actual` has."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys()
        for key, value in expected.items():
            assert_json_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_json_contains(actual_item, expected_item)
    else:
        assert actual == pytest.approx(expected)


@for_each_store
def test_every_table_opens_with_all_rows_and_columns(release_root, store):
    actual_tables = interface.read_tables(release_root / store)
    expected_tables = read_expected_tables(release_root, store)
    assert actual_tables.keys() == expected_tables.keys()
    for name, expected in expected_tables.items():
        assert expected.height > 0
        actual = actual_tables[name].select(expected.columns)
        assert_frame_equal(sort_rows(actual), sort_rows(expected), check_exact=True)


@for_each_store
def test_manifest_opens_with_all_values(release_root, store):
    actual = midface.open(release_root / store).manifest.model_dump(mode="json", by_alias=True)
    assert_json_contains(actual, json.loads((release_root / store / "manifest.json").read_text()))


def test_every_stored_probe_loads_and_best_probe_reproduces_predictions(release_root):
    store = midface.open(release_root / "store")
    for attribute, choice in store.manifest.datasets["labelled"].attributes.items():
        features, rows = store.matrix(choice.layer, backbone=choice.backbone, dataset="labelled")
        predictions = store.predictions(model="best", dataset="labelled").collect()
        expected = rows.join(predictions, on="image_id", maintain_order="left")[attribute]
        actual = store.estimator(attribute).predict_proba(features)[:, 1]
        np.testing.assert_allclose(actual, expected, atol=1e-3)
    for result in store.results().filter(attribute="Smiling").collect().iter_rows(named=True):
        keys = {key: result[key] for key in ("backbone", "layer", "C")}
        width = store.matrix(keys["layer"], backbone=keys["backbone"]).features.shape[1]
        assert store.estimator("Smiling", **keys).n_features_in_ == width


@for_each_store
def test_status_check_passes_and_finds_nothing_stale(release_root, store):
    skip_if_random_weights_differ(store)
    exit_code, output = interface.run_command("status", release_root / store, "--check", "--json")
    assert exit_code == 0
    actual = json.loads(output)
    expected = json.loads((release_root / "expected" / store / "status.json").read_text())
    # The report's fingerprint covers the job's absolute paths, which `release_root` replaces.
    for status in (actual, expected):
        status["partitions"] = [p for p in status["partitions"] if p["path"] != "report.html"]
    del expected["complete"]
    assert "complete" in actual
    assert {partition["state"] for partition in actual["partitions"]} == {"complete"}
    assert_json_contains(actual, expected)


@pytest.mark.parametrize("name", interface.PREDICTORS)
@pytest.mark.slow
def test_predict_agrees_with_the_release(release_root, name, monkeypatch):
    # The release predicted in float32, and random networks amplify 16-bit rounding.
    for module in ("detection.detector", "features"):
        monkeypatch.setattr(f"midface.vision.{module}.cpu_has_bfloat16", lambda: False)
    source, model = interface.PREDICTORS[name]
    skip_if_random_weights_differ(source)
    if source.startswith("exported"):  # An exported model needs no other file.
        for directory in ("weights", *interface.STORES):
            shutil.rmtree(release_root / directory)
    for mode, actual in interface.predict_images(release_root, source, model).items():
        expected = pl.read_parquet(release_root / f"expected/predict-{name}-{mode}.parquet")
        # The release did not clip boxes to the image.
        box = pl.col("box").arr.eval(pl.element().clip(0, IMAGE_SIDE))
        expected = expected.with_columns(box)
        assert_frame_equal(actual.select(expected.columns), expected, abs_tol=2e-3)


@for_each_store
def test_rerun_of_an_unchanged_job_rewrites_only_the_report(release_root, store):
    skip_if_random_weights_differ(store)
    before = read_files(release_root / store)
    assert interface.run_command("run", release_root / JOB_FILES[store])[0] == 0
    after = read_files(release_root / store)
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    assert {path for path in changed if not path.startswith("writers/")} == {"report.html"}


@pytest.mark.slow
def test_rerun_with_a_new_image_keeps_every_stored_face_and_feature(release_root, monkeypatch):
    run_in_process(monkeypatch)
    shutil.copy(release_root / "images/p0/p0_0001.jpg", release_root / "images/p0/p0_0003.jpg")
    assert interface.run_command("run", release_root / "job.toml")[0] == 0
    actual_tables = interface.read_tables(release_root / "store")
    for name, expected in read_expected_tables(release_root, "store").items():
        actual = actual_tables[name].select(expected.columns)
        if name not in ("labels", "results"):  # The new image has no label.
            assert actual.height == expected.height + 1
            actual = actual.filter(pl.col("image_id") != "p0/p0_0003.jpg")
        assert_frame_equal(sort_rows(actual), sort_rows(expected), check_exact=True)


def test_train_restores_the_checkpoint(release_root):
    weights_path = release_root / "store/trained/nn1.safetensors"
    expected = weights_path.read_bytes()
    weights_path.unlink()
    exit_code, output = interface.run_command("train", release_root / "job.toml")
    assert exit_code == 0
    assert "Trained on 64 faces (2 epochs)" in output
    assert weights_path.read_bytes() == expected


def test_verify_prints_the_same_json(release_root):
    pairs_flags = "--pairs", release_root / "pairs.txt", "--json", *interface.VERIFY_FLAGS
    exit_code, output = interface.run_command("verify", release_root / "store", *pairs_flags)
    assert exit_code == 0
    expected = json.loads((release_root / "expected/verify.json").read_text())
    assert_json_contains(json.loads(output), expected)


def test_every_command_keeps_its_flags(release_root):
    for command, flags in json.loads((release_root / "expected/flags.json").read_text()).items():
        assert set(flags) <= set(interface.list_flags(command)), command


@pytest.mark.parametrize(
    ("arguments", "table", "partition_count"),
    [
        ("extract --force --dataset labelled --split test --backbone own", "features", 1),
        ("extract --force --dataset labelled --layer C2 --shard 0", "features", 1),
        ("align --retry-failed", "faces", 1),
        ("align", "faces", 0),
    ],
)
def test_scope_flags_select_partitions(release_root, arguments, table, partition_count):
    command, *flags = arguments.split()
    exit_code, output = interface.run_command(command, release_root / "store", *flags, "--dry-run")
    assert exit_code == 0
    assert sum(line.startswith(table) for line in output.splitlines()) == partition_count, output
