from types import SimpleNamespace

import pytest

from midface.cli import main
from midface.cli.app import parse_command
from tests.support.workspace import JOB


@pytest.fixture
def submit_arguments(tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    return ["submit", str(tmp_path / "job.toml"), "--address", "http://unused.invalid", "--detach"]


@pytest.fixture(autouse=True)
def submitted_commands(monkeypatch):
    commands = []

    def record_submission(job, address, command, reporter):
        commands.append(command)
        return SimpleNamespace(job_id="raysubmit_1")

    monkeypatch.setattr("midface.execution.ray.submission.submit_job", record_submission)
    return commands


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "run"),
        ("--verbose --drop-unused", "run --drop-unused --verbose"),
        ("train --force --gpus 0 --verbose", "train --force --gpus=0 --verbose"),
        ("align --shard 0 --shard 1 --dry-run", "align --shard=0 --shard=1 --dry-run"),
        ("fit --attribute=-x --retry-failed", "fit --attribute=-x --retry-failed"),
    ],
)
def test_flags_are_forwarded_to_the_cluster(submit_arguments, submitted_commands, flags, expected):
    assert main([*submit_arguments, *flags.split()]) == 0
    assert submitted_commands == [expected.split()]
    _, arguments = parse_command([*submitted_commands[0], "job.json", "--address=auto"])
    assert arguments.args == ("job.json",)


@pytest.mark.parametrize(
    "flags", ["--split val", "align --drop-unused", "train --dry-run", "--cpus 0"]
)
def test_invalid_flags_exit_2_before_submission(submit_arguments, submitted_commands, flags):
    assert main([*submit_arguments, *flags.split()]) == 2
    assert submitted_commands == []
