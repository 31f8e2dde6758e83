"""Each setting, from a flag or a job file, is applied or refused."""

import pytest

import midface
from midface.api.job_checks import check_job
from midface.cli import main
from midface.store import layout
from tests.support.workspace import JOB

TAGGING_FLAGS = "--images images --probes-from model --store new"
TAGGING_JOB = 'store = "new"\n[datasets.d]\nimages = "images"\nprobes_from = "model"\n'
SECOND_DATASET = '[datasets.other]\nimages = "other"\nlabels = "other.csv"\n'
SECOND_BACKBONE = '[backbones.other]\nnetwork = "nn1"\n'


@pytest.fixture(autouse=True)
def executed_jobs(tmp_path, monkeypatch):
    """The jobs that would have run, in a directory with `job.toml` and a store that records it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.toml").write_text(JOB)
    record_job(tmp_path / "store", midface.load_job("job.toml"))
    jobs = []
    monkeypatch.setattr(
        "midface.cli.commands.run.run_and_print_results", lambda job, *_: jobs.append(job)
    )
    return jobs


def record_job(store_path, job):
    store_path.mkdir()
    (store_path / layout.MARKER).touch()
    (store_path / layout.JOB).write_text(job.model_dump_json())


@pytest.mark.parametrize("source", ["job.toml", "store"])
def test_flags_override_only_their_settings(source, executed_jobs, tmp_path):
    flags = "--objective f1 --detector-size 320 --min-score 0.7 --size 64 --splits splits.csv"
    assert main(["run", source, *flags.split()]) == 0
    expected = midface.load_job("job.toml").model_dump()
    expected["fit"]["objective"] = "f1"
    expected["align"] |= {"size": 320, "min_score": 0.7}
    expected["backbones"]["net"]["size"] = 64
    expected["datasets"]["toy"]["splits"] = str(tmp_path / "splits.csv")
    assert executed_jobs[0].model_dump() == expected


def test_other_network_replaces_the_backbone(executed_jobs):
    assert main(["run", "store", "--network", "nn1"]) == 0
    ((name, backbone),) = executed_jobs[0].backbones.items()
    assert (name, backbone.network, backbone.weights, backbone.layers) == ("nn1", "nn1", None, None)


def test_name_and_network_select_among_several_tables(executed_jobs, tmp_path):
    (tmp_path / "job.toml").write_text(JOB + SECOND_DATASET + SECOND_BACKBONE)
    flags = "--name other --unknown 0 --network nn1 --size 64"
    assert main(["run", "job.toml", *flags.split()]) == 0
    (job,) = executed_jobs
    assert [dataset.unknown for dataset in job.datasets.values()] == [None, 0]
    assert [backbone.size for backbone in job.backbones.values()] == [None, 64]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--unknown 0", "Add --name"),
        ("--size 64", "Add --network"),
        ("--name x --unknown 0", "toy"),
    ],
)
def test_ambiguous_flag_is_refused(flags, message, tmp_path, capsys):
    (tmp_path / "job.toml").write_text(JOB + SECOND_DATASET + SECOND_BACKBONE)
    assert main(["run", "job.toml", *flags.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command_line", "flag"),
    [
        (f"run {TAGGING_FLAGS}", "--size 64"),
        (f"run {TAGGING_FLAGS}", "--network mobilefacenet"),
        (f"run {TAGGING_FLAGS}", "--objective accuracy"),
        (f"run {TAGGING_FLAGS}", "--unknown 0"),
        (f"run {TAGGING_FLAGS}", "--check-landmarks"),
        ("run store", "--name toy"),
        ("run store --selection training", "--fuse"),
        ("run store --layers block0", "--fuse"),
        ("run store --grid 1", "--rows upper"),
        ("run store --layers embedding", "--grid 2"),
        ("train --images images --store new --network mobilefacenet", "--batch-norm"),
    ],
)
def test_flag_without_effect_is_refused(command_line, flag, capsys):
    assert main(f"{command_line} {flag}".split()) == 2
    assert f"{flag.split()[0]} has no effect" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[backbones.b]\nsize = 64", r"`size` in \[backbones.b\]"),
        ("[fit]\nC = [1]", r"`C` in \[fit\]"),
        ("[resources]\ngpus = 0\ngpus_per_actor = 0.5", "`gpus_per_actor`"),
    ],
)
def test_key_without_effect_is_refused_unless_the_store_records_it(table, message, tmp_path):
    (tmp_path / "job.toml").write_text(TAGGING_JOB + table)
    with pytest.raises(midface.InputError, match=f"{message}.* has no effect"):
        midface.run("job.toml")
    record_job(tmp_path / "new", midface.load_job("job.toml"))
    check_job(midface.load_job("new"))
