"""Time the default LFWA job in this installation and in another, alternately, with empty caches.

    python benchmarks/release.py --data DIR --baseline PYTHON --predict 20000
    python benchmarks/release.py --data DIR --baseline PYTHON --images 200

PYTHON is the interpreter of an environment in which an earlier release is installed. It may also
be a wrapper that passes its arguments to an interpreter, for example after setting PYTHONPATH.
"""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median

import machine
import polars as pl

import midface
from midface.store.timings import read_timings

IMAGES_PATH = "lfw/lfw"
LABELS_PATH = "lfw/lfwa_40.csv"
WARM_UP_SCRIPT = "import ray.tune, ray.data, torchvision, midface; print(midface.__path__[0])"


def copy_subset(data_directory: Path, image_count: int, subset_directory: Path) -> None:
    """Copy the first `image_count` labelled images and their labels to `subset_directory`.

    Raises:
        SystemExit: `image_count` is out of range, or those images lack the train or test split.
    """
    labels_path = data_directory / LABELS_PATH
    header, *lines = labels_path.read_text().splitlines(keepends=True)
    if not 1 <= image_count <= len(lines):
        sys.exit(f"--images must be from 1 to {len(lines):,} for {labels_path}, got {image_count}.")
    subset_lines = [header, *lines[:image_count]]
    rows = list(csv.DictReader(subset_lines))
    for split in ("train", "test"):
        if not any(row["split"] == split for row in rows):
            sys.exit(
                f"The first {image_count} rows of {labels_path} have no {split} image. "
                "Increase --images."
            )
    for row in rows:
        image_path = subset_directory / IMAGES_PATH / row["image"]
        image_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data_directory / IMAGES_PATH / row["image"], image_path)
    (subset_directory / LABELS_PATH).write_text("".join(subset_lines))


def measure_installation(python: str, data_directory: Path, predict_count: int) -> dict[str, float]:
    """Run the job as a command, and then `predict` on `predict_count` images, with its store."""
    with tempfile.TemporaryDirectory() as directory:
        store_path, command = Path(directory, "store"), [python, "-P", "-m", "midface"]
        cache = {"XDG_CACHE_HOME": f"{directory}/cache"}
        flags = "--data", data_directory, "--store", store_path
        seconds = machine.time_command(*command, "run", machine.JOBS / "lfwa.toml", *flags, **cache)
        store = midface.open(store_path)
        entry = store.manifest.datasets["lfwa"]
        feature_files = store_path.glob("features/**/*.parquet")
        measurements = {
            "job seconds": seconds,
            "feature MB": sum(file.stat().st_size for file in feature_files) / 1e6,
            "accuracy": 100 * (entry.fused or entry).mean_test_accuracy,
        }
        timings = read_timings(store.location).items()
        print(", ".join(f"{name} {timing.seconds:.1f} s" for name, timing in timings))
        if predict_count:
            images, output_path = Path(directory, "images"), Path(directory, "tags.parquet")
            link_images(data_directory / IMAGES_PATH, predict_count, images)
            measurements["predict seconds"] = machine.time_command(
                *command, "predict", store_path, images, "--out", output_path, **cache
            )
            measurements["predict accuracy"] = score_predictions(store, output_path)
    return measurements


def link_images(source_directory: Path, image_count: int, output_directory: Path) -> None:
    """Link `image_count` images as `REPETITION/NAME`, repeating those of `source_directory`."""
    paths = sorted(source_directory.glob("*/*.jpg"))
    for index in range(image_count):
        repetition, path_index = divmod(index, len(paths))
        link = output_directory / str(repetition) / paths[path_index].name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(paths[path_index])


def score_predictions(store: midface.Store, predictions_path: Path) -> float:
    """Return the mean accuracy, in percent, of the predictions for the store's test images."""
    file_name = pl.col("image_id").str.split("/").list.last()
    labels = store.labels(split="test").drop("dataset", "split").with_columns(file_name).collect()
    tags = pl.read_parquet(predictions_path).select(file_name, "tags").unique("image_id")
    rows = labels.join(tags, on="image_id")
    attributes = labels.drop("image_id").columns
    return 100 * fmean(
        (rows["tags"].list.contains(name) == rows[name]).mean() for name in attributes
    )


def compare_installations(
    baseline_python: str, data_directory: Path, round_count: int, predict_count: int
) -> None:
    interpreters = {"baseline": baseline_python, "current": sys.executable}
    for name, python in interpreters.items():  # Loads each one's libraries into the page cache.
        package_path = subprocess.check_output([python, "-P", "-c", WARM_UP_SCRIPT], text=True)
        # An inherited PYTHONPATH can make both import the same package.
        print(f"{name} imports {package_path.strip()}", flush=True)
    rounds = {name: [] for name in interpreters}
    for round_index in range(round_count):
        for name in sorted(interpreters, reverse=round_index % 2 == 1):
            rounds[name].append(
                measure_installation(interpreters[name], data_directory, predict_count)
            )
            print(
                name, {key: round(value, 2) for key, value in rounds[name][-1].items()}, flush=True
            )
    for key in rounds["current"][0]:
        baseline, current = (
            median(values[key] for values in rounds[name]) for name in interpreters
        )
        print(f"Median {key}: {current:.2f} against {baseline:.2f}, ratio {current / baseline:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--baseline", metavar="PYTHON", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--images", type=int, metavar="N", help="use the first N labelled images")
    parser.add_argument("--predict", type=int, default=0, metavar="N", help="then tag N images")
    arguments = parser.parse_args()
    print(machine.describe_machine())
    data_directory = arguments.data.absolute()  # A wrapper may change the working directory.
    with tempfile.TemporaryDirectory() as subset_directory:
        if arguments.images is not None:
            copy_subset(data_directory, arguments.images, Path(subset_directory))
            data_directory = Path(subset_directory)
        compare_installations(
            arguments.baseline, data_directory, arguments.rounds, arguments.predict
        )


if __name__ == "__main__":
    main()
