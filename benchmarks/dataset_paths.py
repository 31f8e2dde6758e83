"""Time shards, later labels, every face and `evaluate`, through the CLI and through Python.

    python benchmarks/dataset_paths.py --data DIR

The images are the centres of LFW's, repeated. Each has a yes/no label, a class and a number. The
network is truncated to two early layers at half size, and the published landmarks replace detection
except with `all_faces`, so that the times show midface's overhead. Each interface gets its own
shards, so their listings are not cached.
"""

import argparse
import io
import json
import os
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

import machine
import numpy as np
import polars as pl
import pyarrow.parquet as pq
from PIL import Image

from midface.annotations.columns import LANDMARK_COLUMNS

CROP_MARGIN, CROP_SIDE, IMAGE_SIDE = 45, 160, 128  # pixels
IMAGES_PER_CONTAINER = 10_000
IMAGES_PER_ROW_GROUP = 100  # As `datasets` writes images.
BACKBONE = {"preset": "paper", "layers": ["dw_conv1", "block0"], "size": 56, "mirror": False}
LABEL_COLUMNS = ["person", "split", "Smiling", "hair", "eye_distance"]
RUN_SCRIPT = "import midface, sys; midface.run(sys.argv[1], progress=False)"
EVALUATE_SCRIPT = (
    "import midface, sys; model, images, points = sys.argv[1:]; "
    "midface.evaluate(model, images=images, labels=images, landmarks=points)"
)


def read_faces(data_directory: Path, image_count: int) -> pl.DataFrame:
    """Return up to `image_count` rows with a small JPEG, its landmarks and its labels."""
    lines = (data_directory / "lfw/lfw_landmark.txt").read_text().splitlines()
    landmarks = pl.DataFrame([*map(str.split, lines)], ["image", *LANDMARK_COLUMNS], orient="row")
    faces = pl.read_csv(data_directory / "lfw/lfwa_40.csv").join(landmarks, on="image")
    faces = faces.sample(min(image_count, faces.height), seed=0)
    images, box = [], (CROP_MARGIN,) * 2 + (CROP_MARGIN + CROP_SIDE,) * 2
    for name in faces["image"]:
        buffer = io.BytesIO()
        image = Image.open(data_directory / "lfw/lfw" / name)
        image.resize((IMAGE_SIDE, IMAGE_SIDE), box=box).save(buffer, "JPEG")
        images.append(buffer.getvalue())
    hair = pl.coalesce(
        *(pl.when(pl.col(f"{name}_Hair") > 0).then(pl.lit(name)) for name in ("Black", "Gray")),
        pl.lit("Other"),
    )
    points = (pl.col(LANDMARK_COLUMNS).cast(pl.Float32) - CROP_MARGIN) * IMAGE_SIDE / CROP_SIDE
    return faces.with_columns(points).with_columns(
        bytes=pl.Series(images),
        person=pl.col("image").str.split("/").list.first(),
        hair=hair,
        eye_distance=pl.col("righteye_x") - pl.col("lefteye_x"),
    )


def write_shards(faces: pl.DataFrame, image_count: int, directory: Path) -> None:
    """Write `image_count` images as tars and as Parquet files, and their landmarks."""
    rows = faces[np.arange(image_count) % faces.height].with_columns(
        image=pl.format("{}.jpg", pl.int_range(image_count).cast(pl.String).str.zfill(7))
    )
    rows.select("image", *LANDMARK_COLUMNS).write_csv(directory / "landmarks.csv")
    for name in ("tars", "parquet"):
        (directory / name).mkdir()
    for number, shard in enumerate(rows.iter_slices(IMAGES_PER_CONTAINER)):
        table = shard.select(pl.struct("bytes", path="image").alias("image"), *LABEL_COLUMNS)
        path = directory / f"parquet/{number:05d}.parquet"
        pq.write_table(table.to_arrow(), path, row_group_size=IMAGES_PER_ROW_GROUP)
        with tarfile.open(directory / f"tars/{number:05d}.tar", "w") as archive:
            for row in shard.iter_rows(named=True):
                record = json.dumps({name: row[name] for name in LABEL_COLUMNS}).encode()
                for suffix, content in ((".jpg", row["bytes"]), (".json", record)):
                    member = tarfile.TarInfo(row["image"].replace(".jpg", suffix))
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def build_commands(directory: Path, interface: str) -> dict[str, Sequence[object]]:
    """Return the command line of each path, in the order in which they must run."""

    def build_run(name: str, store: str, **dataset: object) -> Sequence[object]:
        job_path = directory / f"{interface}-{name}.json"
        dataset["identities"] = dataset["images"]  # Otherwise the whole network would run too.
        job = {"datasets": {"faces": dataset}, "backbones": {"face": BACKBONE}}
        job_path.write_text(json.dumps(job | {"store": f"{interface}-{store}"}))
        if interface == "CLI":
            return [*machine.MIDFACE, "run", job_path]
        return [sys.executable, "-c", RUN_SCRIPT, job_path]

    points = {"landmarks": "landmarks.csv"}
    labels = {"labels": "tars", "categorical": ["hair"], "numeric": ["eye_distance"]}
    model, images, landmarks = (
        directory / name for name in (f"{interface}-tars", "parquet", "landmarks.csv")
    )
    evaluate = [sys.executable, "-c", EVALUATE_SCRIPT, model, images, landmarks]
    if interface == "CLI":
        flags = "--images", images, "--labels", images, "--landmarks", landmarks
        evaluate = [*machine.MIDFACE, "evaluate", model, *flags]
    return {
        "Tars, no labels": build_run("unlabelled", "tars", images="tars", **points),
        "Their labels: yes/no, class and number": build_run(
            "labelled", "tars", images="tars", **points, **labels
        ),
        "evaluate on Parquet": evaluate,
        "Parquet, every face": build_run("faces", "parquet", images="parquet", all_faces=True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--images", type=int, nargs="+", default=[200, 20_000, 200_000])
    parser.add_argument("--interfaces", nargs="+", default=["CLI", "Python"])
    parser.add_argument("--skip-all-faces", action="store_true", help="It takes the longest.")
    arguments = parser.parse_args()
    print(machine.describe_machine())
    faces = read_faces(arguments.data, max(arguments.images))
    for image_count in arguments.images:
        for interface in arguments.interfaces:
            with (
                tempfile.TemporaryDirectory() as directory,
                machine.track_peak_memory() as peak_bytes,
            ):
                write_shards(faces, image_count, Path(directory))
                for name, command in build_commands(Path(directory), interface).items():
                    if arguments.skip_all_faces and "every face" in name:
                        continue
                    peak_bytes.clear()
                    seconds = machine.time_command(*command)
                    max_bytes = max(
                        size for pid, size in peak_bytes.copy().items() if pid != os.getpid()
                    )
                    print(
                        f"{image_count:,} images, {interface}, {name}: {seconds:.1f} s, "
                        f"largest process {max_bytes / 1e9:.2f} GB",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
