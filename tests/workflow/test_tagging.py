"""Datasets without labels, which another dataset's probes or an exported model tag."""

import shutil

import pytest
from polars.testing import assert_frame_equal

import midface
from midface.cli import main
from tests.support.workspace import Workspace, count_computed

TAGGED_DATASET = """
[datasets.{name}]
images = "{workspace.images}"
landmarks = "{workspace.labels}"
probes_from = "{source}"
keep_features = {keep_features}
"""


def read_predictions(workspace, dataset):
    predictions = midface.open(workspace.store).predictions(dataset=dataset)
    return predictions.drop("model", "dataset", "split").sort("image_id").collect()


def copy_workspace(workspace, directory):
    return Workspace(shutil.copytree(workspace.directory, directory / "work"))


class TestProbesFromDataset:
    @pytest.fixture(scope="class")
    @classmethod
    def tagged(cls, copy_completed_workspace, completed_workspace):
        workspace = copy_completed_workspace()
        dataset = TAGGED_DATASET.format(
            name="lean", workspace=completed_workspace, source="toy", keep_features="false"
        )
        workspace.job.write_text(workspace.job.read_text() + dataset)
        result = workspace.run_job(dataset=["lean"])
        assert count_computed(result) == {"Align": 159, "Tag photos": 159}
        return workspace

    @pytest.fixture
    def tagged_copy(self, tagged, tmp_path):
        workspace = copy_workspace(tagged, tmp_path)
        workspace.run_job()
        return workspace

    def test_predictions_equal_those_from_stored_features(self, tagged):
        expected = read_predictions(tagged, "toy")
        assert_frame_equal(read_predictions(tagged, "lean"), expected, abs_tol=1e-6)

    def test_no_features_are_stored(self, tagged):
        paths = [path for path in tagged.snapshot_files() if "dataset=lean/" in path]
        assert {path.split("/")[0] for path in paths} == {"catalog", "faces", "predictions"}
        assert not tagged.plan_changes()

    def test_lost_part_is_the_only_one_planned(self, tagged_copy):
        path = "predictions/model=best/dataset=lean/split=none/part-000001.parquet"
        (tagged_copy.store / path).unlink()
        assert tagged_copy.plan_paths() == {path, "report.html"}

    def test_new_probes_make_every_shard_stale(self, tagged_copy):
        tagged_copy.edit_labels(lambda labels: labels.drop("Smiling"))
        assert sum("=lean/split=none" in path for path in tagged_copy.plan_paths()) == 6
        tagged_copy.run_job(dataset=["toy"])
        with pytest.raises(midface.UnfinishedError, match="change of probes"):
            midface.open(tagged_copy.store).predictions().collect()

    def test_probes_of_other_weights_are_refused(self, tagged_copy):
        tagged_copy.replace_weights()
        with pytest.raises(midface.InputError, match="Add --dataset toy"):
            tagged_copy.run_job(dataset=["lean"])


class TestProbesFromExportedModel:
    @pytest.fixture(scope="class")
    @classmethod
    def tagged(cls, completed_workspace, tmp_path_factory):
        workspace = Workspace(tmp_path_factory.mktemp("exported"))
        midface.Predictor(completed_workspace.store).export(workspace.directory / "model")
        dataset = TAGGED_DATASET.format(
            name="new", workspace=completed_workspace, source="model", keep_features="true"
        )
        workspace.job.write_text(f'store = "store"\nalign.check_landmarks = false{dataset}')
        workspace.run_job()
        return workspace

    def test_model_brings_its_own_networks(self, tagged, completed_workspace):
        # The job's default backbone, MobileFaceNet with published weights, would differ.
        expected = read_predictions(completed_workspace, "toy")
        assert_frame_equal(read_predictions(tagged, "new"), expected, abs_tol=1e-6)

    def test_run_needs_no_published_weights(self, tagged, monkeypatch, capsys):
        monkeypatch.delenv("MIDFACE_WEIGHTS", raising=False)
        monkeypatch.setattr("pooch.retrieve", lambda *_, **__: pytest.fail("a download started"))
        assert main(["run", str(tagged.job)]) == 0
        assert "159 images tagged" in capsys.readouterr().out

    def test_features_can_be_searched(self, tagged):
        assert midface.search(tagged.store, like="00001.jpg")["image_id"][0] == "00001.jpg"

    def test_status_check_passes(self, tagged):
        assert main(["status", str(tagged.store), "--check"]) == 0

    def test_features_can_be_dropped_without_recomputing(self, tagged, tmp_path):
        workspace = copy_workspace(tagged, tmp_path)
        workspace.edit_job("true", "false")
        assert count_computed(workspace.run_job(drop_unused=True)) == {}
        assert not workspace.snapshot_files("features")

    def test_missing_model_is_refused(self, tagged, tmp_path):
        workspace = copy_workspace(tagged, tmp_path)
        shutil.rmtree(workspace.directory / "model")
        with pytest.raises(midface.InputError, match="no exported model there"):
            workspace.run_job()
