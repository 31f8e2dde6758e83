"""Time every command and the Python API, by the number of images, on a local store and on S3.

    python benchmarks/interfaces.py --data DIR

The images are LFW's, repeated, with their labels and published landmarks, on the local disk. The
network is truncated to two early layers at half size, so that the times show midface's overhead.
S3 is moto's server on loopback, which runs on the same cores.
"""

import argparse
import logging
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import machine
import polars as pl
import s3fs
from moto.server import ThreadedMotoServer

from midface.annotations.columns import LANDMARK_COLUMNS

JOB_TOML = """
[datasets.lfw]
images = "images"
labels = "labels.csv"
landmarks = "landmarks.csv"
identities = "folder"

[backbones.face]
preset = "paper"
layers = ["dw_conv1", "block0"]
size = 56
mirror = false
"""
API_SCRIPT = (
    "import midface, sys; store = midface.open(sys.argv[1]); store.predictions().collect(); "
    "store.matrix('block0', labels=True)"
)
TARGET_PAIR_IMAGE_COUNT = 3000


def create_dataset(data_directory: Path, image_count: int, directory: Path) -> list[str]:
    """Write a job with `image_count` images to `directory`, and return their ids.

    Each repetition of an LFW person counts as a different person.
    """
    landmark_columns = ["image", *LANDMARK_COLUMNS]
    landmark_lines = (data_directory / "lfw/lfw_landmark.txt").read_text().splitlines()
    landmarks = pl.DataFrame([*map(str.split, landmark_lines)], landmark_columns, orient="row")
    annotations = pl.read_csv(data_directory / "lfw/lfwa_40.csv").join(landmarks, on="image")
    rows = annotations[[*islice(cycle(range(annotations.height)), image_count)]]
    image_ids = []
    for index, source_id in enumerate(rows["image"]):
        person = source_id.partition("/")[0]
        image_id = source_id.replace(person, f"{person}{index // annotations.height}")
        image_ids.append(image_id)
        link = directory / "images" / image_id
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to((data_directory / "lfw/lfw" / source_id).resolve())
    rows = rows.with_columns(image=pl.Series(image_ids))
    rows.drop(LANDMARK_COLUMNS).write_csv(directory / "labels.csv")
    rows.select(landmark_columns).write_csv(directory / "landmarks.csv")
    (directory / "job.toml").write_text(JOB_TOML)
    step = max(1, image_count // TARGET_PAIR_IMAGE_COUNT)
    (directory / "pairs.txt").write_text(format_pairs(image_ids[::step]))
    return image_ids


def format_pairs(image_ids: Sequence[str]) -> str:
    """Return a pairs file that pairs each image with itself, and with one half the list away."""
    references = [" ".join(Path(image_id).stem.rsplit("_", 1)) for image_id in image_ids]
    lines = []
    for index, reference in enumerate(references):
        distant_reference = references[index - len(references) // 2]
        lines += [f"{reference} {reference}", f"{reference} {distant_reference}"]
    return "\n".join(lines)


def build_commands(directory: Path, store: str, query_image_id: str) -> dict[str, Sequence[object]]:
    """Return the command line of each interface, in the order in which they must run."""
    run_arguments = "run", directory / "job.toml", "--store", store
    image_arguments = directory / "images", "--landmarks", directory / "landmarks.csv"
    cli_arguments = {
        "run": run_arguments,
        "run, unchanged": run_arguments,
        "status": ("status", store),
        "predict": ("predict", store, *image_arguments, "--out", directory / "out.parquet"),
        "search --with": ("search", store, "--with", "Smiling"),
        "search --like": ("search", store, "--like", query_image_id),
        "report": ("report", store),
        "verify": ("verify", store, "--pairs", directory / "pairs.txt"),
    }
    commands = {name: [*machine.MIDFACE, *arguments] for name, arguments in cli_arguments.items()}
    return {**commands, "Python API": [sys.executable, "-c", API_SCRIPT, store]}


def start_s3_server() -> Counter[str]:
    """Start moto's S3 server, and return a counter that each of its requests increments."""
    request_counts = Counter()

    def count_request(record: logging.LogRecord) -> bool:
        request_counts["all"] += 1
        return False  # Discards the record.

    access_logger = logging.getLogger("werkzeug")
    access_logger.setLevel(logging.INFO)
    access_logger.addFilter(count_request)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark",
        AWS_EC2_METADATA_DISABLED="true",
    )
    s3fs.S3FileSystem().mkdir("bucket")
    return request_counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--images", type=int, nargs="+", default=[200, 20_000, 200_000])
    arguments = parser.parse_args()
    request_counts = start_s3_server()
    print(machine.describe_machine())
    for image_count in arguments.images:
        with tempfile.TemporaryDirectory() as directory, machine.track_peak_memory() as peak_bytes:
            query_image_id = create_dataset(arguments.data, image_count, Path(directory))[0]
            for store in (f"{directory}/store", f"s3://bucket/{image_count}"):
                for name, command in build_commands(Path(directory), store, query_image_id).items():
                    request_counts.clear()
                    peak_bytes.clear()
                    seconds = machine.time_command(*command)
                    max_bytes = max(
                        size for pid, size in peak_bytes.copy().items() if pid != os.getpid()
                    )
                    print(
                        f"{image_count:,} images, {name}: {seconds:.1f} s, largest process "
                        f"{max_bytes / 1e9:.2f} GB, {request_counts.total():,} requests",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
