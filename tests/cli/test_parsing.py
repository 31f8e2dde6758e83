import re
import shlex
import subprocess
import sys
from dataclasses import asdict, is_dataclass

import pytest

from midface import __version__
from midface.cli import main
from midface.cli.app import COMMANDS, parse_command
from midface.workflow.scope import STAGE_FILTERS

DECOMPOSED = "Gaiete\N{COMBINING ACUTE ACCENT}"
COMPOSED = "Gaiet\N{LATIN SMALL LETTER E WITH ACUTE}"

# A command line, and the values that it must produce.
VALID_FORMS = [
    ("run --layers A B", {"layers": ["A", "B"], "job_path": None}),
    ("run --layers A B --layers C", {"layers": ["C"]}),
    ("run --rows upper lower --fuse", {"rows": ["upper", "lower"], "fuse": True}),
    ("run --layers=A job", {"layers": ["A"], "job_path": "job"}),
    ("run --rows=all job", {"rows": ["all"], "job_path": "job"}),
    ("run --unknown -1", {"unknown": -1}),
    ("run --unknown=-1", {"unknown": -1}),
    ("run --unknown 0", {"unknown": 0}),
    ("run", {"fuse": None, "keep_features": None, "check_landmarks": None, "force": False}),
    ("run --no-fuse", {"fuse": False}),
    ("run --no-fuse --fuse", {"fuse": True}),
    ("run --keep-features job", {"keep_features": True, "job_path": "job"}),
    ("run --no-keep-features", {"keep_features": False}),
    ("run --check-landmarks", {"check_landmarks": True}),
    ("run --no-check-landmarks", {"check_landmarks": False}),
    ("run --store a --store b", {"store": "b"}),
    ("run --force --force", {"force": True}),
    ("run --force true", {"force": True, "job_path": "true"}),
    ("run --store=s3://a/b=c --cpus=2", {"store": "s3://a/b=c", "cpus": 2}),
    ("run --name=-x", {"name": "-x"}),
    ("run --name=--help", {"name": "--help"}),
    ("run --name ''", {"name": ""}),
    ("run -- --job", {"job_path": "--job"}),
    ("run -- -h", {"job_path": "-h"}),
    ("train", {"batch_norm": None, "widths": None}),
    ("train --batch-norm", {"batch_norm": True}),
    ("train --no-batch-norm", {"batch_norm": False}),
    ("train --widths 1 2 3 4 5 6 job", {"widths": [1, 2, 3, 4, 5, 6], "job_path": "job"}),
    ("train --widths 9 9 9 9 9 9 --widths 1 2 3 4 5 6", {"widths": [1, 2, 3, 4, 5, 6]}),
    ("train --learning-rate 1e-3 --minutes 2", {"learning_rate": 0.001, "minutes": 2.0}),
    ("align --dataset a --dataset b job", {"dataset": ["a", "b"], "job_path": "job"}),
    ("tag --split val job --split test", {"split": ["val", "test"], "job_path": "job"}),
    ("extract --shard 0 --shard=007 job", {"shard": [0, 7], "job_path": "job"}),
    ("submit job --address u", {"stage": "run", "address": "u"}),
    ("submit --detach job --address u align --shard 9", {"stage": "align", "shard": [9]}),
    ("predict --gpus 0 m --all-faces a --out o b c", {"source": "m", "images": ("a", "b", "c")}),
    ("predict m a -- -b", {"images": ("a", "-b")}),
    ("search s --with A B --without C", {"present": ["A", "B"], "absent": ["C"]}),
    ("search s --with A --without C --with B D", {"present": ["A", "B", "D"]}),
    ("search --with A B -- s", {"present": ["A", "B"], "store_path": "s"}),
    ("search --with A --without=B s", {"present": ["A"], "absent": ["B"], "store_path": "s"}),
    ("search --split val s", {"split": ["val"], "store_path": "s", "top": 20}),
    ("layers --grid 2 timm:resnet18", {"network": "timm:resnet18", "grid": 2}),
    ("demo", {"store": "runs/demo"}),
    (f"fit job --attribute {DECOMPOSED}", {"attribute": [COMPOSED]}),
    (f"extract job --dataset {DECOMPOSED}", {"dataset": [COMPOSED]}),
    (f"extract job --backbone {DECOMPOSED}", {"backbone": [COMPOSED]}),
    (f"search s --with {DECOMPOSED}", {"present": [COMPOSED]}),
    (f"search s --without {DECOMPOSED}", {"absent": [COMPOSED]}),
    (f"report s --subgroup {DECOMPOSED}", {"subgroup": [COMPOSED]}),
    (f"export s --out o --dataset {DECOMPOSED}", {"dataset": COMPOSED}),
    (f"verify s --pairs p --backbone {DECOMPOSED}", {"backbone": COMPOSED}),
    (f"status {DECOMPOSED}", {"job_path": DECOMPOSED}),  # A path is not a name.
]

INVALID_FORMS = [
    "",
    "--",
    "nope",
    "ru job",
    "--verbose",
    "align",
    "align job extra",
    "align job --layer x",
    "align job --shard x",
    "align job --shard [1]",
    "align job --dataset",
    "run --dry",
    "run --unknown none",
    "train --minutes none",
    "run --version",
    "run --layers",
    "run --unknown 1",
    "run --cpus 1.5",
    "run --cpus none",
    "run --no-force",
    "run --empty-layers",
    "run --job-path job",
    "train --widths 1 2 3",
    "submit job",
    "submit job nope --address u",
    "predict model",
    "export store",
    "search store --with",
]

LITERAL_VALUES = [
    "1",
    "-1",
    "[a]",
    '["a"]',
    '{"x":1}',
    "none",
    "null",
    "help",
    "run",
    "a,b",
    "[bold]x[/]",
    "@file",
    "$HOME",
]


def parse_values(argv):
    """Return the command's arguments by name, with the option groups flattened."""
    _, arguments = parse_command(argv)
    arguments.apply_defaults()
    values = {}
    for name, value in arguments.arguments.items():
        values |= asdict(value) if is_dataclass(value) else {name: value}
    return values


def list_flags(command, capsys):
    assert main([command, "--help"]) == 0
    return set(re.findall(r"--[a-z][a-z.-]*[a-z]", capsys.readouterr().out))


@pytest.mark.parametrize(("command_line", "expected"), VALID_FORMS)
def test_valid_form_is_parsed(command_line, expected):
    actual = parse_values(shlex.split(command_line))
    assert {name: actual[name] for name in expected} == expected


@pytest.mark.parametrize("command_line", INVALID_FORMS)
def test_usage_error_exits_2(command_line, capsys):
    assert main(command_line.split()) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.startswith("midface: error: ")
    assert "--help`" in output.err


@pytest.mark.parametrize("text", LITERAL_VALUES)
def test_values_stay_text(text):
    actual = parse_values(["run", text, "--name", text, "--dataset", text, "--layers", text])
    assert (actual["job_path"], actual["name"]) == (text, text)
    assert actual["dataset"] == actual["layers"] == [text]
    actual = parse_values(["extract", "job", "--store", text, "--split", text])
    assert (actual["store"], actual["split"]) == (text, [text])
    actual = parse_values(["search", "s", "--like", text, "--with", text, text])
    assert (actual["like"], actual["present"]) == (text, [text, text])


@pytest.mark.parametrize(
    "argv", [["[bold]x[/]"], ["run", "--cpus", "[bold]x[/]"], ["layers", "[bold]x[/]"]]
)
def test_error_message_quotes_the_value_literally(argv, capsys):
    assert main(argv) == 2
    assert "[bold]x[/]" in capsys.readouterr().err


def test_environment_sets_no_flag(monkeypatch):
    for name in ("STORE", "MIDFACE_STORE", "MIDFACE_RUN_STORE"):
        monkeypatch.setenv(name, "elsewhere")
    assert parse_values(["run"])["store"] is None


def test_version_is_printed(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"midface {__version__}\n"


@pytest.mark.parametrize("argv", [["-h"], ["--help"], ["fit", "-h"], ["fit", "job", "--help"]])
def test_help_exits_0(argv, capsys):
    assert main(argv) == 0
    assert "Usage: midface" in capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_verbose_and_no_generated_flag(command, capsys):
    flags = list_flags(command, capsys)
    expected_negatives = {
        "run": {"--no-fuse", "--no-keep-features", "--no-check-landmarks", "--no-all-faces"},
        "train": {"--no-batch-norm"},
    }
    assert "--verbose" in flags
    generated_flags = {flag for flag in flags if re.search(r"^--(no|empty)-|\.", flag)}
    assert generated_flags == expected_negatives.get(command, set())


@pytest.mark.parametrize("stage", STAGE_FILTERS)
def test_stage_has_the_filters_of_its_scope(stage, capsys):
    all_filters = {f"--{key}" for keys in STAGE_FILTERS.values() for key in keys}
    assert list_flags(stage, capsys) & all_filters == {f"--{key}" for key in STAGE_FILTERS[stage]}


def test_help_imports_no_large_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "midface", "run", "--help"],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--images" in result.stdout
    assert not imported & {"ray", "torch", "polars", "pydantic", "numpy", "pyarrow"}
