"""What a rerun computes and rewrites after a change to the job or its inputs."""

import os
import shutil
from types import SimpleNamespace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from midface import InputError, load_job
from midface.cli import main
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.workflow import plan as plan_module
from midface.workflow.run import execute_plan, plan_job
from midface.workflow.scope import Scope
from tests.support.workspace import count_computed

LAYER = "features/backbone=net/layer=block0"

pytestmark = pytest.mark.usefixtures("in_process_executor")


def test_second_run_writes_nothing_and_starts_no_ray(workspace_copy, forbid_ray, capsys):
    before = workspace_copy.snapshot_files()
    assert main(["run", str(workspace_copy.job)]) == 0
    assert main(["run", str(workspace_copy.store), "--cpus", "1"]) == 0
    assert capsys.readouterr().out.count("Nothing to do") == 2
    assert workspace_copy.snapshot_files() == before


class TestEditedImages:
    """Three images are added, one is replaced, one is deleted, and three change their split."""

    @pytest.fixture(scope="class")
    @classmethod
    def rerun(cls, copy_completed_workspace):
        workspace = copy_completed_workspace()
        before, old_features = workspace.snapshot_files(), workspace.read_table(LAYER)
        workspace.add_images(3)
        shutil.copyfile(workspace.images / "00002.jpg", workspace.images / "00001.jpg")
        (workspace.images / "00003.jpg").unlink()
        workspace.set_labels("split", 1, 10, 11)
        workspace.set_labels("split", 0, 100)
        planned_changes = workspace.plan_changes("extract")
        result = workspace.run_job("extract")
        new_features = workspace.read_table(LAYER)
        return SimpleNamespace(
            planned_changes=planned_changes,
            result=result,
            changed_files=workspace.list_changed_files(before),
            old_features=old_features,
            new_features=new_features,
            pairs=old_features.join(new_features, on="image_id"),
        )

    def test_only_new_and_replaced_images_are_computed(self, rerun):
        expected = {"Align and extract net": 3, "Align": 1, "Extract net": 1}
        assert count_computed(rerun.result) == expected

    def test_untouched_split_is_not_rewritten(self, rerun):
        assert not any("split=test" in path for path in rerun.changed_files)

    def test_exactly_the_planned_files_change(self, rerun):
        assert rerun.changed_files == {change.path for change in rerun.planned_changes}

    def test_each_image_has_one_row(self, rerun):
        features = rerun.new_features
        assert features["image_id"].n_unique() == features.height == rerun.old_features.height + 2

    def test_only_the_replaced_image_has_other_features(self, rerun):
        changed = rerun.pairs.filter(pl.col("feature") != pl.col("feature_right"))
        assert changed["image_id"].item() == "00001.jpg"

    def test_rows_move_to_their_new_split(self, rerun):
        moved = rerun.pairs.filter(pl.col("split") != pl.col("split_right"))
        expected = {"00010.jpg": "val", "00011.jpg": "val", "00100.jpg": "train"}
        assert dict(moved.select("image_id", "split_right").rows()) == expected


class TestEditedLabels:
    """Training labels of Smiling and a test label of Blurry change, and Eyeglasses is dropped."""

    @pytest.fixture(scope="class")
    @classmethod
    def rerun(cls, copy_completed_workspace):
        workspace = copy_completed_workspace()
        workspace.set_labels("Smiling", ~pl.col("Smiling"), 0, 1, 2)
        workspace.set_labels("Blurry", ~pl.col("Blurry"), 130)
        workspace.edit_labels(lambda labels: labels.drop("Eyeglasses"))
        before, old_entry = workspace.snapshot_files(), workspace.read_manifest_entry()
        planned_paths = workspace.plan_paths()
        return SimpleNamespace(
            workspace=workspace,
            planned_paths=planned_paths,
            result=workspace.run_job(),
            changed_files=workspace.list_changed_files(before),
            old_choices=old_entry["attributes"],
            new_choices=workspace.read_manifest_entry()["attributes"],
        )

    def test_only_the_edited_attributes_are_computed(self, rerun):
        assert count_computed(rerun.result) == {"Fit": 2, "Fuse": 2, "Tag": 159}

    def test_only_the_edited_attributes_change_in_the_manifest(self, rerun):
        old, new = rerun.old_choices, rerun.new_choices
        changed = {name for name in old if old[name] != new.get(name)}
        assert changed == {"Smiling", "Blurry", "Eyeglasses"}

    def test_test_label_causes_no_refit(self, rerun):
        assert rerun.new_choices["Blurry"]["probe"] not in rerun.changed_files

    def test_dropped_attribute_leaves_the_tables(self, rerun):
        assert "Eyeglasses" not in rerun.workspace.read_table("results")["attribute"]
        assert "Eyeglasses" not in rerun.workspace.read_table("predictions/model=best")

    def test_exactly_the_planned_files_change(self, rerun):
        assert rerun.changed_files == rerun.planned_paths


class TestPartialRefit:
    """Labels of Blurry and Smiling change, and only Blurry is refitted, on one layer."""

    @pytest.fixture(scope="class")
    @classmethod
    def rerun(cls, copy_completed_workspace):
        workspace = copy_completed_workspace()
        workspace.set_labels("Blurry", ~pl.col("Blurry"), *range(120))
        workspace.set_labels("Smiling", ~pl.col("Smiling"), 0)
        return SimpleNamespace(
            old_entry=workspace.read_manifest_entry(),
            old_predictions=workspace.read_table("predictions/model=best"),
            result=workspace.run_job("fit", attribute=["Blurry"], layer=["block1"]),
            new_entry=workspace.read_manifest_entry(),
            new_predictions=workspace.read_table("predictions/model=best"),
        )

    def test_one_probe_is_fitted(self, rerun):
        assert count_computed(rerun.result)["Fit"] == 1

    def test_attributes_with_stale_probes_are_provisional(self, rerun):
        choices = rerun.new_entry["attributes"]
        assert {name for name in choices if choices[name]["provisional"]} == {"Blurry", "Smiling"}

    def test_only_the_refitted_choice_changes(self, rerun):
        old, new = rerun.old_entry["attributes"], rerun.new_entry["attributes"]
        changed = {name for name in old if old[name] != new[name] | {"provisional": False}}
        assert changed == {"Blurry"}
        assert (new["Blurry"]["layer"], new["Blurry"]["runner_up"]) == ("block1", None)

    def test_stale_probes_are_not_blended_with_current_ones(self, rerun):
        old, new = rerun.old_entry["fused"]["attributes"], rerun.new_entry["fused"]["attributes"]
        assert [term["layer"] for term in new["Blurry"]["layers"]] == ["block1"]
        assert new["Smiling"] == old["Smiling"]

    def test_only_the_refitted_predictions_change(self, rerun):
        old, new = rerun.old_predictions, rerun.new_predictions
        assert_frame_equal(old.drop("Blurry", "tags"), new.drop("Blurry", "tags"))
        assert (old["Blurry"] + new["Blurry"] - 1).abs().mean() < 0.2


def test_planned_work_is_skipped_if_its_inputs_come_out_the_same(workspace_copy):
    (workspace_copy.store / f"{LAYER}/dataset=toy/split=train/part-000000.parquet").unlink()
    assert any(path.startswith("probes/") for path in workspace_copy.plan_paths())
    assert count_computed(workspace_copy.run_job()).keys() == {"Extract net"}


def test_fit_targets_are_listed_once_for_a_run(workspace_copy, monkeypatch):
    calls, list_fit_targets = [], plan_module.list_fit_targets

    def record_call(*arguments):
        calls.append(arguments)
        return list_fit_targets(*arguments)

    monkeypatch.setattr(plan_module, "list_fit_targets", record_call)
    workspace_copy.set_labels("Smiling", ~pl.col("Smiling"), 0)
    assert count_computed(workspace_copy.run_job())["Fit"] == 2
    assert len(calls) == 1


def test_plan_is_replaced_if_another_run_changed_the_store(workspace_copy, forbid_ray):
    job, reporter = load_job(workspace_copy.job), ProgressReporter()
    plan = plan_job(job, Scope(), reporter)
    assert not plan.changes
    (labels_part,) = (workspace_copy.store / "labels/dataset=toy/split=val").iterdir()
    labels_part.unlink()
    execute_plan(plan, lambda: plan_job(job, Scope(), reporter), Cluster(job.resources), reporter)
    assert labels_part.exists()


def test_forced_partition_is_the_only_file_rewritten(workspace_copy):
    before = workspace_copy.snapshot_files()
    result = workspace_copy.run_job("extract", split=["val"], layer=["block0"], force=True)
    assert count_computed(result) == {"Extract net": 30}
    (path,) = workspace_copy.list_changed_files(before)
    assert path.startswith(f"{LAYER}/dataset=toy/split=val/")
    assert workspace_copy.snapshot_files()[path][0] == before[path][0]
    assert not workspace_copy.plan_changes()


def test_test_label_changes_no_choice_in_a_partial_refit(workspace_copy):
    old = workspace_copy.read_manifest_entry()["attributes"]["Smiling"]
    workspace_copy.set_labels("Smiling", ~pl.col("Smiling"), 130)
    result = workspace_copy.run_job("fit", layer=[old["runner_up"]["layer"]])
    assert count_computed(result) == {"Fit": 0, "Fuse": 1}
    new = workspace_copy.read_manifest_entry()["attributes"]["Smiling"]
    assert new["test"] != old["test"]
    assert new | {"test": None} == old | {"test": None}


def test_image_that_returns_keeps_its_shard(workspace_copy):
    features = workspace_copy.snapshot_files("features")
    image, moved_image = workspace_copy.images / "00003.jpg", workspace_copy.directory / "moved.jpg"
    image.rename(moved_image)
    workspace_copy.run_job("align")
    moved_image.rename(image)
    assert count_computed(workspace_copy.run_job()) == {"Align": 1}
    assert workspace_copy.snapshot_files("features") == features


def test_lost_catalog_is_rebuilt_with_the_same_shards(workspace_copy):
    features = workspace_copy.snapshot_files("features")
    shutil.rmtree(workspace_copy.store / "catalog")
    assert count_computed(workspace_copy.run_job()) == {}
    assert workspace_copy.snapshot_files("features") == features


def test_full_run_drops_deleted_images_from_the_catalog(workspace_copy):
    (workspace_copy.images / "00150.jpg").unlink()
    workspace_copy.run_job()
    assert workspace_copy.read_table("catalog").height == 158
    assert not workspace_copy.plan_changes()


def test_drop_unused_removes_layers_and_datasets_that_left_the_job(workspace_copy):
    store = workspace_copy.store
    workspace_copy.edit_job(', "block1"', "")
    shutil.copytree(store / "faces/dataset=toy", store / "faces/dataset=old")
    workspace_copy.run_job(drop_unused=True)
    part_paths = [path for path in workspace_copy.snapshot_files() if "part-" in path]
    assert not [path for path in part_paths if "block1" in path or "=old" in path]
    assert set(workspace_copy.read_table("results")["layer"]) == {"block0"}


def test_retry_failed_recomputes_only_failed_images(workspace_copy):
    # The file is repaired with its size and time unchanged, so no other run would read it.
    file = workspace_copy.images / "00020.jpg"
    content = file.read_bytes()
    file.write_bytes(bytes(len(content)))
    workspace_copy.run_job("align")
    stat = file.stat()
    file.write_bytes(content)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert not workspace_copy.run_job("align").changes
    assert count_computed(workspace_copy.run_job("align", retry_failed=True)) == {"Align": 4}
    assert workspace_copy.read_table("faces").filter(image_id=file.name)["status"].item() == "ok"


@pytest.fixture
def workspace_without_69_images(workspace_copy):
    for file in sorted(workspace_copy.images.iterdir())[90:]:
        file.unlink()
    return workspace_copy


def test_large_removal_is_refused_without_prune(workspace_without_69_images):
    before = workspace_without_69_images.snapshot_files()
    with pytest.raises(InputError, match=r"69 of the 159 images .* --prune"):
        workspace_without_69_images.run_job()
    assert workspace_without_69_images.snapshot_files() == before


def test_prune_removes_rows_without_computing_any(workspace_without_69_images):
    result = workspace_without_69_images.run_job("extract", prune=True)
    assert count_computed(result) == {"Align": 0, "Extract net": 0}
    assert set(workspace_without_69_images.read_table(LAYER)["split"]) == {"train"}


def test_many_unreadable_images_stop_the_job_and_erase_no_features(workspace_copy):
    for file in sorted(workspace_copy.images.iterdir())[:50]:
        file.write_bytes(b"")
    features = workspace_copy.snapshot_files("features")
    for _ in range(2):
        with pytest.raises(InputError, match="Over 20% of the 159 images"):
            workspace_copy.run_job()
    assert workspace_copy.snapshot_files("features") == features


def test_plan_covers_the_scoring_of_probes_that_turn_out_to_be_current(workspace_copy):
    # This is a run that stopped between storing its probes and scoring them, and lost a part.
    for table in ("results", "candidates", "fused", "models", "predictions"):
        shutil.rmtree(workspace_copy.store / table)
    (workspace_copy.store / "manifest.json").unlink()
    for path in workspace_copy.store.glob("features/*/*/*/split=train/part-000000.parquet"):
        path.unlink()
    planned_paths = workspace_copy.plan_paths("fit", attribute=["Rare"])
    result = workspace_copy.run_job("fit", attribute=["Rare"])
    assert count_computed(result)["Fit"] == 0
    assert {change.path for change in result.changes} <= planned_paths
    assert not workspace_copy.plan_changes()
