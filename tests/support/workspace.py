"""A directory of drawn faces with a job and a store, and ways to inspect it from outside."""

import hashlib
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.torch

from midface import load_job
from midface.demo.drawings import draw_face
from midface.execution.in_process import InProcessExecutor
from midface.execution.progress import ProgressReporter
from midface.workflow.run import plan_job, run_job
from midface.workflow.scope import Scope

MIDFACE = [sys.executable, "-m", "midface"]
JOB = """
store = "store"

[datasets.toy]
images = "images"
labels = "labels.csv"

[backbones.net]
weights = "weights.safetensors"
layers = ["block0", "block1"]

[align]
check_landmarks = false

[fit]
C = [0.1, 1]
"""


def run_command(*arguments, **options):
    command = [*MIDFACE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)


def run_in_process(patch):
    """Make every stage run in this process until the MonkeyPatch `patch` is undone."""
    patch.setattr(
        "midface.workflow.context.create_executor",
        lambda kind, name, cluster, reporter: InProcessExecutor(cluster.settings),
    )
    patch.setattr("midface.execution.ray.cluster.Cluster.count_gpus", lambda _: 0)


def count_computed(run_result):
    """Return how many items each stage that ran had to compute."""
    return {
        log.title: sum(result.computed_count for result in log.results)
        for log in run_result.stage_logs
    }


@dataclass
class Workspace:
    directory: Path

    def __post_init__(self):
        self.job, self.store = self.directory / "job.toml", self.directory / "store"
        self.images, self.labels = self.directory / "images", self.directory / "labels.csv"
        if not self.job.exists():
            self.job.write_text(JOB)

    def run_job(self, stage=None, **scope):
        return run_job(load_job(self.job), Scope(stage, **scope), ProgressReporter())

    def plan_changes(self, stage=None, **scope):
        return plan_job(load_job(self.job), Scope(stage, **scope), ProgressReporter()).changes

    def plan_paths(self, stage=None, **scope):
        return {change.path for change in self.plan_changes(stage, **scope)}

    def edit_job(self, old, new):
        assert old in self.job.read_text()
        self.job.write_text(self.job.read_text().replace(old, new))

    def edit_labels(self, transform):
        transform(pl.read_csv(self.labels, glob=False)).write_csv(self.labels)

    def set_labels(self, column, value, *image_numbers):
        is_selected = pl.col("image").is_in([f"{number:05d}.jpg" for number in image_numbers])
        expression = pl.when(is_selected).then(value).otherwise(column).alias(column)
        self.edit_labels(lambda labels: labels.with_columns(expression))

    def replace_weights(self):
        path = self.directory / "weights.safetensors"
        state = safetensors.torch.load_file(path)
        state["conv1.conv.weight"] = state["conv1.conv.weight"].flip(2)
        safetensors.torch.save_file(state, path)

    def add_images(self, count, start=1000):
        """Draw more faces, and list them with the first row's labels and landmarks."""
        names = [f"{number:05d}.jpg" for number in range(start, start + count)]
        for number, name in enumerate(names, start):
            draw_face(np.random.default_rng(number)).image.save(self.images / name)
        rows = pl.read_csv(self.labels)[[0] * count].with_columns(image=pl.Series(names))
        rows = rows.with_columns(person="image") if "person" in rows else rows
        self.edit_labels(lambda labels: pl.concat([labels, rows]))

    def read_table(self, name):
        """Read a table with Polars alone."""
        return pl.read_parquet(self.store / name, hive_partitioning=True)

    def read_manifest_entry(self, dataset="toy"):
        return json.loads((self.store / "manifest.json").read_text())["datasets"][dataset]

    def snapshot_files(self, directory=""):
        """Return the hash and modification time of each file, by its path in the store."""
        return {
            str(path.relative_to(self.store)): (
                hashlib.sha256(path.read_bytes()).hexdigest(),
                path.stat().st_mtime_ns,
            )
            for path in (self.store / directory).rglob("*")
            if path.is_file()
        }

    def list_changed_files(self, before):
        """Return the files that differ from the snapshot `before`, apart from bookkeeping."""
        after = self.snapshot_files()
        paths = {path for path in before | after if before.get(path) != after.get(path)}
        return {path for path in paths if not path.startswith(("index/", "writers/"))}
