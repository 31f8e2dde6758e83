"""Run the installed `midface` command with the default networks, in the current directory."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import midface
from midface.demo.job import write_drawings

IMAGE_COUNT = 200
ATTRIBUTES = ["Smiling", "Eyeglasses", "Wearing_Hat"]


def run_command(arguments):
    """Run `midface` with `arguments`, and return its standard error."""
    command = [Path(sys.prefix, "bin/midface"), *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stderr


def main():
    assert Path(midface.__file__).is_relative_to(sys.prefix), midface.__file__
    write_drawings(Path(), IMAGE_COUNT)
    # Without the landmark columns, the detector has to find the faces.
    pl.read_csv("labels.csv").select("image", *ATTRIBUTES).write_csv("labels.csv")

    progress = run_command("run --images images --labels labels.csv --store store --gpus 0")
    assert "OpenVINO" in progress, progress
    assert all(
        line.startswith(("images:", "Align", "Extract", "Group", "Move", "Fit", "Fuse", "Tag"))
        for line in progress.splitlines()
    ), progress
    store = midface.open("store")
    face_count = store.faces().filter(status="ok").collect().height
    accuracy = store.manifest.datasets["images"].mean_test_accuracy
    assert face_count > 0.9 * IMAGE_COUNT, face_count
    assert accuracy > 0.85, accuracy

    run_command("export store --out model")
    run_command("predict model images --out predictions.parquet --gpus 0")
    actual = pl.read_parquet("predictions.parquet").sort("image_id").select(ATTRIBUTES)
    expected = store.predictions().collect().sort("image_id").select(ATTRIBUTES)
    assert_frame_equal(actual, expected, abs_tol=0.05)

    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "ray", "openvino"))
    print(f"Passed on {versions}: {face_count} faces, mean test accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
