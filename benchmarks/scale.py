"""Measure memory and time on synthetic rows, far beyond the size of the real datasets.

    python benchmarks/scale.py fit --rows 162770 --width 4608 --memory 6
    python benchmarks/scale.py fit --rows 2000000 --width 1152 --memory 4
    python benchmarks/scale.py plan --rows 5000000

`fit` stores random features with a realistic spectrum, and runs the fit stage's trials on them.
`plan` gives a synthetic listing and labels to a first run, and stops it where it would start Ray.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

import machine
import numpy as np
import polars as pl

from midface.config.job import Job
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.io.locations import Location
from midface.probes.attribute_labels import BinaryLabels
from midface.store import layout, tables
from midface.store.index import StoreIndex
from midface.store.parts import Part
from midface.store.writer import StoreWriter
from midface.vision.backbones.base import Layer
from midface.workflow.planner import Plan, Planner
from midface.workflow.run import execute_plan, run_job
from midface.workflow.scope import Scope
from midface.workflow.stages.fit import targets
from midface.workflow.stages.fit.examples import Examples
from midface.workflow.stages.fit.plan import plan_fit

DATASET = "synthetic"
BACKBONE = "synthetic"
LAYER = "synthetic"
ATTRIBUTES = [f"a{index}" for index in range(40)]
FACTOR_COUNT = 128
HELD_OUT_ROW_COUNT = 20_000
SHARD_SIZE = 2048


def write_synthetic_features(store: Location, row_count: int, width: int) -> Examples:
    """Write one layer with `row_count` training rows to `store`, and return its labelled rows.

    Each label thresholds a noisy linear function of the features' factors, at 2% to 50% positives.
    """
    writer = StoreWriter.claim_store(store)
    index = StoreIndex(store)
    directory = layout.get_features_directory(BACKBONE, LAYER, DATASET)
    random = np.random.default_rng(0)
    factor_ranks = np.arange(1, FACTOR_COUNT + 1)[:, None]
    mixing = (random.normal(size=(FACTOR_COUNT, width)) / factor_ranks**0.5).astype(np.float32)
    label_weights = random.normal(size=(FACTOR_COUNT, len(ATTRIBUTES))) / FACTOR_COUNT**0.5
    thresholds = np.linspace(0, 2.3, len(ATTRIBUTES))
    split_sizes = {"train": row_count, "val": HELD_OUT_ROW_COUNT, "test": HELD_OUT_ROW_COUNT}
    image_ids = {}
    labels = {}
    for split, split_size in split_sizes.items():
        image_ids[split] = [f"{split}/{row:08d}.jpg" for row in range(split_size)]
        shard_labels = []
        for shard, start in enumerate(range(0, split_size, SHARD_SIZE)):
            shard_ids = image_ids[split][start : start + SHARD_SIZE]
            factors = random.standard_normal((len(shard_ids), FACTOR_COUNT), np.float32)
            features = factors @ mixing + 4 * random.random((len(shard_ids), width), np.float32)
            noise = random.normal(0, 0.5, (len(shard_ids), len(ATTRIBUTES)))
            scores = factors @ label_weights + noise
            shard_labels.append(np.where(scores > thresholds, 1, -1).astype(np.int8))
            path = layout.get_part_path(directory, shard, split)
            part = Part(path, tables.create_feature_table(shard_ids, features), {})
            index.add_parts(writer.commit_parts([part]))
        label_matrix = np.ascontiguousarray(np.vstack(shard_labels).T)
        labels[split] = dict(zip(ATTRIBUTES, label_matrix, strict=True))
    index.save_changes(writer)
    fit_labels = {
        name: BinaryLabels(train_labels, labels["val"][name], (), np.mean(train_labels > 0))
        for name, train_labels in labels["train"].items()
    }
    return Examples(image_ids, np.zeros(row_count, np.int8), fit_labels, labels["test"], {})


def plan_synthetic_fit(job: Job, width: int) -> Plan:
    """Plan the fit stage alone, with stubs for the catalog and the backbone."""
    catalog = mock.Mock(dataset=mock.Mock(attribute_kinds=dict.fromkeys(ATTRIBUTES, "binary")))
    catalog.name = DATASET
    layer = Layer(LAYER, (width, 1, 1), (width, 1, 1))
    backbone = mock.Mock(fingerprint="synthetic", backbone=mock.Mock(layers=[layer]))
    planner = Planner(job, Scope(), StoreIndex(Location(job.store)))
    plan_fit(planner, {DATASET: targets.list_fit_targets(planner, catalog, {BACKBONE: backbone})})
    return planner.build_plan()


def measure_fit(directory: Path, row_count: int, width: int, memory_gb: float | None) -> None:
    job = Job.parse(
        {
            "store": str(directory / "store"),
            "datasets": {DATASET: {"images": "-", "labels": "-"}},
            "resources": {"trial_memory_gb": memory_gb},
        }
    )
    examples = write_synthetic_features(Location(job.store), row_count, width)
    with (
        mock.patch.object(targets, "collect_examples", return_value=examples),
        Cluster(job.resources) as cluster,
        machine.track_peak_memory() as peak_bytes,
    ):
        plan = plan_synthetic_fit(job, width)
        context, _ = execute_plan(
            plan, lambda: plan_synthetic_fit(job, width), cluster, ProgressReporter()
        )
    (stage_log,) = context.stage_logs
    max_bytes = max(peak_bytes[trial.context.process_id] for trial in stage_log.results)
    results = pl.read_parquet(directory / "store/results")
    print(
        f"{row_count:,} x {width:,}: {len(stage_log.results)} trials in {stage_log.seconds:.0f} s, "
        f"the largest {max_bytes / 1e9:.2f} GB. "
        f"{results['converged'].sum()} of {results.height} SVMs converged; test accuracy "
        f"{results['test_accuracy'].mean():.2%}, "
        f"majority {results['test_majority_accuracy'].mean():.2%}"
    )


class RayStartRequested(Exception):
    """Stops a run where it would start Ray."""


def measure_planning(directory: Path, row_count: int) -> None:
    image_ids = [f"{row // 20:06d}/{row:08d}.jpg" for row in range(row_count)]
    random = np.random.default_rng(0)
    label_columns = {name: random.random(row_count) < 0.3 for name in ATTRIBUTES}
    pl.DataFrame({"image": image_ids} | label_columns).write_parquet(directory / "labels.parquet")
    versions = {
        image_id: f"{9000 + row % 999}:{1.7e9 + row}" for row, image_id in enumerate(image_ids)
    }
    del label_columns
    list_real_versions = Location.list_versions

    def list_versions(location: Location, **options: object) -> dict[str, str]:
        if location.url == str(directory):
            return versions
        return list_real_versions(location, **options)

    dataset = {"images": ".", "labels": "labels.parquet", "identities": "folder"}
    job = Job.parse({"store": "store", "datasets": {DATASET: dataset}})
    job = job.resolve_paths(str(directory), str(directory))
    with (
        mock.patch.object(Location, "list_versions", list_versions),
        mock.patch.object(Cluster, "start", side_effect=RayStartRequested),
        machine.track_peak_memory() as peak_bytes,
    ):
        start_time = time.perf_counter()
        try:
            run_job(job, Scope(), ProgressReporter())
        except RayStartRequested:
            seconds = time.perf_counter() - start_time
    catalog = pl.scan_parquet(directory / "store/catalog")
    assert catalog.select(pl.len()).collect().item() == row_count
    max_bytes = max(peak_bytes.values())
    print(f"{row_count:,} labelled images: {seconds:.0f} s, {max_bytes / 1e9:.1f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["fit", "plan"])
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--width", type=int, default=1152)
    parser.add_argument("--memory", type=float, help="trial_memory_gb")
    arguments = parser.parse_args()
    print(machine.describe_machine())
    with tempfile.TemporaryDirectory() as directory:
        if arguments.part == "fit":
            measure_fit(Path(directory), arguments.rows, arguments.width, arguments.memory)
        else:
            measure_planning(Path(directory), arguments.rows)


if __name__ == "__main__":
    main()
