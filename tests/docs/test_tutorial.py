"""Run the commands and Python blocks of docs/tutorial.md, and check what the page promises."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from huggingface_hub.constants import HF_HOME
from PIL import Image

from midface.cli import main
from tests.docs.pages import DOCS_DIRECTORY, list_code_blocks, split_sections

pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(
        os.environ.get("MIDFACE_TEST_HUB") != "1", reason="MIDFACE_TEST_HUB is not 1"
    ),
]

SECTIONS = split_sections((DOCS_DIRECTORY / "tutorial.md").read_text())
INSTALL_STEP = "1. Install"  # Not run: the tests already run in the environment that it creates.
DEMO_STEP = "2. Run a job"
INSPECT_STEP = "3. Inspect the store"
SEARCH_STEP = "4. Search"
RERUN_STEP = "5. Rerun one partition"
PREDICT_STEP = "6. Export the tagger and predict"
USER_DATA_STEP = "7. Use your own images"


def get_source(step, language):
    """Return the step's code blocks in `language`, concatenated."""
    blocks = list_code_blocks(SECTIONS[step])
    return "".join(source for block_language, source in blocks if block_language == language)


def list_commands(step):
    return get_source(step, "sh").splitlines()


def run_command(command):
    """Run a shell command. midface runs in this process, which saves its import time."""
    program, *arguments = shlex.split(command)
    if program == "midface":
        assert main(arguments) == 0, command
    else:
        subprocess.run(["bash", "-c", command], check=True)


def run_step(step):
    """Run the step's commands and then its Python blocks, and return the blocks' variables."""
    for command in list_commands(step):
        run_command(command)
    variables = {}
    exec(get_source(step, "python"), variables)
    return variables


def get_modification_times():
    paths = Path("runs/demo").rglob("part-*.parquet")
    return {path: path.stat().st_mtime_ns for path in paths}


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tutorial")


@pytest.fixture(scope="module")
def cache_variables(demo_directory):
    # The Hugging Face cache would otherwise move with XDG_CACHE_HOME.
    return {"XDG_CACHE_HOME": str(demo_directory / "cache"), "HF_HOME": HF_HOME}


@pytest.fixture(scope="module")
def demo_output(demo_directory, cache_variables):
    (command,) = list_commands(DEMO_STEP)
    result = subprocess.run(
        [sys.executable, "-m", *shlex.split(command)],
        cwd=demo_directory,
        env=os.environ | cache_variables,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def after_demo(demo_output, demo_directory, cache_variables, monkeypatch):
    """Enter the directory and environment in which the demo ran."""
    monkeypatch.chdir(demo_directory)
    for name, value in cache_variables.items():
        monkeypatch.setenv(name, value)


def test_every_step_with_code_is_covered():
    actual = [step for step, text in SECTIONS.items() if list_code_blocks(text)]
    assert actual == [
        INSTALL_STEP,
        DEMO_STEP,
        INSPECT_STEP,
        SEARCH_STEP,
        RERUN_STEP,
        PREDICT_STEP,
        USER_DATA_STEP,
    ]


def test_demo_learns_its_drawings(demo_output):
    assert "drawings" in demo_output
    assert "midface run --images" in demo_output
    assert float(demo_output.partition("mean test accuracy ")[2].partition("%")[0]) > 85


def test_store_is_complete_and_can_be_queried(after_demo, capsys):
    hats = run_step(INSPECT_STEP)["hats"]
    assert "The store is complete" in capsys.readouterr().out
    assert Path("runs/demo/report.html").is_file()
    assert hats.height > 0
    assert hats["Wearing_Hat"].min() >= 0.5


def test_search_prints_five_hits_and_draws_them(after_demo, capsys):
    run_step(SEARCH_STEP)
    assert capsys.readouterr().out.count("drawings") == 5
    with Image.open("hits.jpg") as contact_sheet:
        assert contact_sheet.format == "JPEG"


def test_rerun_rewrites_only_the_planned_partition(after_demo, capsys):
    partition = "features/backbone=resnet18.a1_in1k/layer=layer1/dataset=drawings/split=test"
    dry_run_command, rerun_command = list_commands(RERUN_STEP)
    times_before = get_modification_times()

    run_command(dry_run_command)
    assert partition in capsys.readouterr().out
    assert get_modification_times() == times_before

    run_command(rerun_command)
    changes = get_modification_times().items() - times_before.items()
    assert {path.parent for path, _ in changes} == {Path("runs/demo", partition)}

    run_command("midface status runs/demo")
    assert "The store is complete" in capsys.readouterr().out


def test_exported_tagger_predicts_from_the_command_line_and_python(after_demo, real_weights):
    python_row = run_step(PREDICT_STEP)["predictions"].row(0, named=True)
    command_row = pl.read_csv("predictions.csv").row(0, named=True)
    assert python_row["status"] == command_row["status"] == "ok"
    assert {"Smiling", "Eyeglasses"} <= set(python_row["tags"])
    assert command_row["Smiling"] == pytest.approx(python_row["Smiling"], abs=1e-3)


def test_example_label_file_and_command_form_a_valid_job(
    real_weights, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("labels.csv").write_text(get_source(USER_DATA_STEP, "csv"))
    for image_id in pl.read_csv("labels.csv")["image"]:
        path = Path("images", image_id)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 64)).save(path)
    (command,) = list_commands(USER_DATA_STEP)
    run_command(f"{command} --dry-run")  # Three images are too few to fit a probe.
    assert "features/backbone=mobilefacenet" in capsys.readouterr().out
