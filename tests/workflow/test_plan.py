"""What a plan forecasts. Nothing here executes one."""

import polars as pl
import pytest

from midface.cli import main


def list_tables(paths):
    return {path.partition("/")[0] for path in paths}


def test_completed_job_has_no_changes(completed_workspace):
    assert completed_workspace.plan_changes() == []


def test_planning_creates_no_store(workspace):
    assert "manifest.json" in workspace.plan_paths()
    assert not workspace.store.exists()


def test_added_images_replace_no_file_before_the_fit_stage(workspace_copy):
    before = workspace_copy.snapshot_files()
    workspace_copy.add_images(3)
    paths = workspace_copy.plan_paths("extract")
    assert list_tables(paths) == {"catalog", "labels", "faces", "features"}
    assert not before.keys() & paths


@pytest.mark.usefixtures("real_weights")
def test_unlabelled_image_plans_no_fit_and_only_its_own_predictions(workspace_copy):
    (workspace_copy.images / "new.jpg").write_bytes(b"")
    paths = workspace_copy.plan_paths()
    assert not list_tables(paths) & {"probes", "results", "fused", "candidates"}
    predictions = [path for path in paths if path.startswith("predictions/")]
    assert [path.split("/")[3] for path in predictions] == ["split=none"] * 2


def test_dry_run_prints_the_reasons_and_writes_nothing(workspace_copy, capsys):
    workspace_copy.set_labels("Smiling", ~pl.col("Smiling"), 0, 1, 2)
    workspace_copy.set_labels("Blurry", ~pl.col("Blurry"), 130)
    before = workspace_copy.snapshot_files()
    assert main(["run", str(workspace_copy.job), "--dry-run"]) == 0
    output = capsys.readouterr().out
    assert "2 labels changed" in output
    assert "2 test labels changed" in output
    assert "features/" not in output
    assert workspace_copy.snapshot_files() == before


def test_new_layer_backbone_or_dataset_plans_only_itself(workspace_copy):
    second_backbone = '[backbones.two]\nweights = "weights.safetensors"\nlayers = ["conv1"]'
    workspace_copy.edit_job('"block1"]', f'"block1", "block2"]\n{second_backbone}')
    workspace_copy.edit_job(
        "[fit]", '[datasets.more]\nimages = "images"\nlabels = "labels.csv"\n[fit]'
    )
    paths = [path for path in workspace_copy.plan_paths() if "dataset=toy" in path]
    expected = {"models", "features", "probes", "results", "candidates", "fused", "predictions"}
    assert list_tables(paths) == expected
    layers = {path.split("/")[2] for path in paths if "layer=" in path}
    assert layers == {"layer=block2", "layer=conv1"}
    assert not workspace_copy.snapshot_files("probes").keys() & paths


def test_attribute_filter_leaves_no_probe_that_saw_test_rows(workspace_copy):
    workspace_copy.set_labels("split", 2, 0)
    paths = workspace_copy.plan_paths("fit", attribute=["Blurry"])
    assert workspace_copy.snapshot_files("probes").keys() <= paths


def test_split_filter_leaves_no_predictions_of_an_old_model(workspace_copy):
    workspace_copy.set_labels("split", 2, 0)
    paths = workspace_copy.plan_paths("tag", split=["val"])
    assert workspace_copy.snapshot_files("predictions").keys() <= paths


def test_partial_refit_never_mixes_objectives(workspace_copy):
    workspace_copy.edit_job("[fit]", '[fit]\nobjective = "f1"')
    paths = workspace_copy.plan_paths("fit", attribute=["Blurry"])
    assert workspace_copy.snapshot_files("probes").keys() <= paths


def test_blends_are_only_removed_once_fusion_is_disabled(workspace_copy):
    workspace_copy.edit_job("[fit]", '[fit]\nobjective = "f1"\nfuse = false')
    changes = workspace_copy.plan_changes("fit", attribute=["Blurry"])
    assert {change.is_removal for change in changes if "fused" in change.path} == {True}


def test_one_split_can_be_extracted_before_the_others_are_aligned(workspace):
    paths = workspace.plan_paths("extract", split=["test"])
    paths = [path for path in paths if path.startswith(("faces", "features"))]
    assert len(paths) == 3
    assert all("split=test" in path for path in paths)


def test_new_weights_replace_every_feature_and_probe_but_no_face(workspace_copy):
    workspace_copy.replace_weights()
    changes = workspace_copy.plan_changes("fit", attribute=["Blurry"])
    reasons = {change.reason for change in changes if change.path.startswith("features/")}
    assert reasons == {"backbone changed"}
    assert not any(change.path.startswith("faces/") for change in changes)
    assert workspace_copy.snapshot_files("probes").keys() <= {change.path for change in changes}


def test_tables_that_left_the_job_are_not_removed_by_default(workspace_copy):
    workspace_copy.edit_job(', "block1"', "")
    workspace_copy.edit_job("datasets.toy", "datasets.other")
    part_paths = {path for path in workspace_copy.snapshot_files() if "part-" in path}
    assert not part_paths & workspace_copy.plan_paths(prune=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("align --dataset x", "There are: toy"),
        ("align --split none", "There are: test, train, val"),
        ("tag --split val --shard 0", "There are: 2."),
        ("extract --backbone x", "There are: net"),
        ("extract --layer block9", "There are: block0, block1"),
        ("fit --attribute smiling", "There are: Smiling, Eyeglasses"),
    ],
)
def test_filter_that_matches_nothing_lists_the_valid_values(
    completed_workspace, flags, message, capsys
):
    assert main([*flags.split(), str(completed_workspace.store)]) == 2
    assert message in capsys.readouterr().err
