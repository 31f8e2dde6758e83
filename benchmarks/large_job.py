"""Measure the memory and time of jobs with millions of synthetic images in Parquet shard files.

    python benchmarks/large_job.py plan --images 5000000 20000000
    python benchmarks/large_job.py run --images 1000000

`plan` times a first plan, writes the store with made-up rows in place of the workers' results, and
times `status` and an unchanged `run`. `run` uses Ray, a tiny network and given landmarks. It kills
the driver part-way, resumes, and checks every prediction.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import machine
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
from PIL import Image

FILE_ROW_COUNT = 20_000
DISTINCT_IMAGE_COUNT = 1000
LABELLED_COUNT = 5000
IMAGE_SIZE = 32
POINTS = [11, 14, 21, 14, 16, 20, 12, 26, 20, 26]
KILL_FRACTION = 0.4
REPORT_COUNT = 5
TAGGING_JOB = """
store = "store"
[datasets.archive]
images = "shards"
probes_from = "pretrained:celeba"
"""


def create_ids(rows: np.ndarray) -> pl.Series:
    """Return names of 32 characters, which sort in another order than their rows."""
    frame = pl.DataFrame({"row": rows}).cast(pl.UInt64)
    digits = pl.col("row").hash().cast(pl.String).str.zfill(20).str.tail(18)
    return frame.select(pl.format("{}-{}.jpg", digits, pl.col("row").cast(pl.String).str.zfill(9)))[
        :, 0
    ]


def write_shards(directory: Path, image_count: int, images: list[bytes], columns: dict) -> None:
    """Write files in which row `i` has the image `i % len(images)`, and the constant `columns`."""
    (directory / "shards").mkdir()
    for start in range(0, image_count, FILE_ROW_COUNT):
        rows = np.arange(start, min(start + FILE_ROW_COUNT, image_count))
        frame = pl.DataFrame(
            {"image_id": create_ids(rows), "image": pl.Series(images).gather(rows % len(images))}
        )
        path = directory / f"shards/{start // FILE_ROW_COUNT:05d}.parquet"
        frame.with_columns(**columns).write_parquet(path, row_group_size=1000)


def start_process(directory: Path, *command: object) -> subprocess.Popen:
    """Start `command` in `directory`, with a listing cache and a log there."""
    environment = os.environ | {"XDG_CACHE_HOME": str(directory / "cache")}
    with (directory / "log.txt").open("w") as log:
        return subprocess.Popen(
            [*map(str, command)], cwd=directory, env=environment, stdout=log, stderr=log
        )


def measure_process(directory: Path, *command: object) -> tuple[float, int]:
    """Run `command`, and return its seconds and its peak resident bytes."""
    start_time = time.perf_counter()
    process = start_process(directory, *command)
    _, exit_status, usage = os.wait4(process.pid, 0)
    assert exit_status == 0, (directory / "log.txt").read_text()
    return time.perf_counter() - start_time, 1024 * usage.ru_maxrss


def write_synthetic_store() -> None:
    """Run the job in the working directory. Each task commits a made-up row for each image."""
    from ray import cloudpickle

    import midface
    from midface.execution.executor import TaskResult
    from midface.store import layout, tables
    from midface.store.parts import Part
    from midface.workflow.context import RunContext
    from midface.workflow.shard_update import commit_shard

    def create_part(output, image_ids, inputs):
        columns = {"image_id": image_ids}
        if layout.parse_table(output.path) == "features":
            columns["feature"] = tables.create_vector_array(np.zeros((len(image_ids), 1), "f4"))
        return Part(output.path, pa.table(columns), output.inputs | inputs)

    def run_synthetic_task(context, task):
        task = cloudpickle.loads(cloudpickle.dumps(task))
        if hasattr(task, "alignment"):
            image_ids = task.alignment.images.get()["none"]["image_id"]
            faces_part = create_part(task.alignment.update.outputs[0], image_ids, {})
            faces = commit_shard(context.writer, [faces_part], []).written_parts
            updates, inputs = task.feature_updates, {"faces": faces[0].digest}
        else:
            path = context.writer.store / task.faces_parts["none"].path
            image_ids = pl.read_parquet(path.url)["image_id"].to_arrow()
            faces, updates, inputs = [], task.updates, {}
        parts = (create_part(update.outputs[0], image_ids, inputs) for update in updates.values())
        update = commit_shard(context.writer, parts, [])
        update.written_parts.extend(faces)
        return TaskResult(update)

    def run_tasks(context, group, on_result=None):
        for task in group.tasks:
            context.changes += task.changes
            context.index.add_parts(run_synthetic_task(context, task).output.written_parts)

    with mock.patch.object(RunContext, "run_tasks", run_tasks):
        midface.run("job.toml")


def measure_planning(directory: Path, image_count: int) -> dict[str, tuple[float, int]]:
    write_shards(directory, image_count, [b"x"], {})
    (directory / "job.toml").write_text(TAGGING_JOB)
    commands = {
        "first plan, listing included": [*machine.MIDFACE, "run", "job.toml", "--dry-run"],
        "writing the store": [sys.executable, Path(__file__).absolute(), "write-store"],
        "status": [*machine.MIDFACE, "status", "store", "--json"],
        "unchanged run": [*machine.MIDFACE, "run", "job.toml"],
    }
    results = {}
    for name, command in commands.items():
        results[name] = seconds, peak_bytes = measure_process(directory, *command)
        print(f"{image_count:,} images, {name}: {seconds:.0f} s, {peak_bytes / 1e9:.2f} GB")
        if name == "status":
            partitions = json.loads((directory / "log.txt").read_text())["partitions"]
            assert all(partition["state"] == "complete" for partition in partitions)
            print(f"  {sum(partition['files'] for partition in partitions):,} files")
    assert [path.name for path in (directory / "store/writers").iterdir()] == ["1"]
    return results


def compare_planning(image_counts: list[int]) -> None:
    results = []
    for image_count in image_counts:
        with tempfile.TemporaryDirectory() as directory:
            results.append(measure_planning(Path(directory), image_count))
    if added_count := image_counts[-1] - image_counts[0]:
        for name in results[0]:
            growth = (results[-1][name][1] - results[0][name][1]) / added_count
            print(f"{name}: {growth:.0f} bytes for each further image")


def run_tiny_job() -> None:
    """Run the job in the working directory, with a network of one convolution."""
    import torch

    import midface

    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8))
    network = midface.register_network(
        "tiny", module, layers=["0"], crop="arcface", size=IMAGE_SIZE, mean=[128] * 3, std=[64] * 3
    )
    settings = {
        "store": "store",
        "datasets": {"all": {"images": "shards", "landmarks": "shards", "labels": "labels.csv"}},
        "backbones": {"tiny": {"network": network}},
        "align": {"check_landmarks": False},
    }
    midface.run(midface.Job.parse(settings))


def write_tiny_job(directory: Path, image_count: int) -> np.ndarray:
    """Write noise images, of which the label says whether they are bright. Return that label."""
    from midface.annotations.columns import LANDMARK_COLUMNS

    random = np.random.default_rng(0)
    is_bright = random.random(DISTINCT_IMAGE_COUNT) < 0.5
    images = []
    for offset in np.where(is_bright, 100, 0):
        pixels = random.integers(offset, offset + 156, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG")
        images.append(buffer.getvalue())
    write_shards(directory, image_count, images, dict(zip(LANDMARK_COLUMNS, POINTS, strict=True)))
    rows = np.sort(random.choice(image_count, LABELLED_COUNT, replace=False))
    labels = {"image": create_ids(rows), "bright": is_bright[rows % len(images)], "person": rows}
    pl.DataFrame(labels).write_csv(directory / "labels.csv")
    return is_bright


def count_stored_images(directory: Path) -> int:
    with suppress(FileNotFoundError):
        index_file = directory / "store/index/faces/dataset=all.json"
        return sum(entry["rows"] for entry in json.loads(index_file.read_text()))
    return 0


def follow_job(directory: Path, image_count: int, kill_count: int | None) -> None:
    """Run the job until it ends or has `kill_count` images, and print its memory as it goes."""
    start_time = time.perf_counter()
    process = start_process(directory, sys.executable, Path(__file__).absolute(), "run-job")
    driver, peak_bytes = psutil.Process(process.pid), {}
    while process.poll() is None:
        stored_count = count_stored_images(directory)
        if kill_count and stored_count >= kill_count:
            process.kill()
        with suppress(psutil.Error):
            children = driver.children(recursive=True)
            workers = [child for child in children if "ShardActor" in str(child.cmdline())]
            worker_bytes = max((worker.memory_info().rss for worker in workers), default=0)
            step = REPORT_COUNT * stored_count // image_count
            sample = driver.memory_info().rss, worker_bytes
            peak_bytes[step] = np.maximum(peak_bytes.get(step, 0), sample)
        time.sleep(machine.MEMORY_POLL_SECONDS)
    assert kill_count or process.returncode == 0, (directory / "log.txt").read_text()
    for step, (driver_bytes, worker_bytes) in peak_bytes.items():
        print(
            f"  from {step / REPORT_COUNT:.0%} of the images: driver {driver_bytes / 1e9:.2f} GB, "
            f"largest worker {worker_bytes / 1e9:.2f} GB"
        )
    seconds = time.perf_counter() - start_time
    print(f"{'Killed' if kill_count else 'Finished'} after {seconds:.0f} s")


def measure_run(directory: Path, image_count: int) -> None:
    is_bright = write_tiny_job(directory, image_count)
    follow_job(directory, image_count, int(KILL_FRACTION * image_count))
    features = directory / "store/features"
    kept_times = {path: path.stat().st_mtime_ns for path in features.rglob("*.parquet")}
    follow_job(directory, image_count, None)
    assert all(path.stat().st_mtime_ns == mtime for path, mtime in kept_times.items())
    predictions = pl.read_parquet(directory / "store/predictions/model=best")
    rows = predictions["image_id"].str.slice(-13, 9).cast(pl.Int64).to_numpy()
    assert np.array_equal(np.sort(rows), np.arange(image_count))
    assert np.array_equal(predictions["bright"] > 0.5, is_bright[rows % len(is_bright)])
    print(f"{len(kept_times)} feature files were kept. All {image_count:,} tags are correct.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["plan", "run", "write-store", "run-job"])
    parser.add_argument("--images", type=int, nargs="+", default=[1_000_000])
    arguments = parser.parse_args()
    match arguments.part:
        case "write-store":
            write_synthetic_store()
        case "run-job":
            run_tiny_job()
        case "plan":
            print(machine.describe_machine())
            compare_planning(arguments.images)
        case "run":
            print(machine.describe_machine())
            for image_count in arguments.images:
                with tempfile.TemporaryDirectory() as directory:
                    measure_run(Path(directory), image_count)


if __name__ == "__main__":
    main()
