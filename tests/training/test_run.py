import json
import re
import shutil
from types import SimpleNamespace

import polars as pl
import pytest

from midface import InputError, load_job
from midface.cli import main
from midface.workflow.inputs import read_inputs
from midface.workflow.scope import Scope
from tests.support.processes import list_live_commands, start_command, watch_processes
from tests.support.workspace import Workspace

TRAIN_SETTINGS = """
[train]
images = "images"
identities = "people.csv"
landmarks = "labels.csv"
widths = [4, 4, 4, 4, 4, 4]
batch_size = 16
epochs = 6
workers = 2
batch_norm = true

[backbones.mine]
network = "nn1"
weights = "trained"
"""


def create_training_workspace(drawings, directory):
    """Return a job whose two "people" are the blurry drawings and the sharp ones."""
    workspace = Workspace(shutil.copytree(drawings, directory / "work"))
    people = pl.read_csv(workspace.labels).select("image", person="Blurry")
    people.write_csv(workspace.directory / "people.csv")
    workspace.job.write_text(workspace.job.read_text() + TRAIN_SETTINGS)
    return workspace


def read_epochs(workspace):
    files = list(workspace.store.glob("training/*/progress.json"))
    return json.loads(files[0].read_text())["epochs"] if files else []


@pytest.fixture
def training_workspace(drawings, tmp_path):
    return create_training_workspace(drawings, tmp_path)


@pytest.mark.ray
class TestTwoWorkersOfWhichOneIsKilled:
    @pytest.fixture(scope="class")
    @classmethod
    def training(cls, drawings, tmp_path_factory):
        workspace = create_training_workspace(drawings, tmp_path_factory.mktemp("training"))
        driver = start_command("train", workspace.job, "--cpus", 2)
        processes, addresses = watch_processes(driver, lambda: len(read_epochs(workspace)) >= 2)
        workers = [
            process
            for process in processes
            if "RayTrainWorker" in str(list_live_commands([process]))
        ]
        assert len(workers) == 2
        workers[0].kill()
        epochs_before_kill = read_epochs(workspace)
        later_processes, later_addresses = watch_processes(driver)
        stdout, stderr = driver.communicate(timeout=10)
        assert driver.returncode == 0, stderr
        return SimpleNamespace(
            workspace=workspace,
            epochs_before_kill=epochs_before_kill,
            addresses=addresses | later_addresses,
            remaining_commands=list_live_commands(processes | later_processes),
            stdout=stdout,
            stderr=stderr,
        )

    def test_training_resumes_from_its_checkpoint(self, training):
        epochs, earlier_epochs = read_epochs(training.workspace), training.epochs_before_kill
        assert len(earlier_epochs) < 6
        assert epochs[: len(earlier_epochs)] == earlier_epochs
        assert [epoch["faces"] for epoch in epochs] == [144 * count for count in range(1, 7)]

    def test_every_socket_is_on_loopback(self, training):
        assert all(address.is_loopback for address in training.addresses), training.addresses

    def test_no_process_remains(self, training):
        assert not training.remaining_commands

    def test_output_has_only_progress_and_the_result(self, training):
        lines = training.stderr.splitlines()
        assert all(re.match("training:|Align|Train|Epoch", line) for line in lines), lines
        assert "Weights: " in training.stdout

    def test_second_run_copies_the_weights_without_ray(
        self, training, forbid_ray, tmp_path, capsys
    ):
        store, output = training.workspace.store, tmp_path / "w.safetensors"
        assert main(["train", str(store), "--out", str(output)]) == 0
        assert "has seen 864 faces" in capsys.readouterr().err
        assert output.read_bytes() == (store / "trained/nn1.safetensors").read_bytes()

    def test_job_loads_the_trained_weights(self, training):
        store = training.workspace.store
        loaded = read_inputs(load_job(store), Scope()).backbones["toy"]["mine"]
        assert [layer.width for layer in loaded.backbone.layers] == [36] * 5 + [512] * 2
        assert loaded.weights.path == store / "trained/nn1.safetensors"


def test_job_before_its_training_is_refused(training_workspace):
    with pytest.raises(InputError, match="not trained yet"):
        read_inputs(load_job(training_workspace.job), Scope())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--identities", "folder"], "at least two people"),
        (["--network", "mobilefacenet"], "only nn1 has `widths`"),
        (["--out", "w.pt"], "must end in .safetensors"),
    ],
)
def test_wrong_input_exits_2_before_the_store_is_created(
    training_workspace, flags, message, capsys
):
    assert main(["train", str(training_workspace.job), *flags]) == 2
    assert message in capsys.readouterr().err
    assert not training_workspace.store.exists()
