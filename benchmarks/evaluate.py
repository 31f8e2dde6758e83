"""Check `midface evaluate` against a store's manifest, score the model on LFWA, and time it.

    python benchmarks/evaluate.py runs/celeba --lfw data/lfw [--sizes 200 20000 200000]

The store has one dataset of loose images. `--sizes` times the command and the function on that many
links to its test images. Scoring and rendering alone are always timed up to 200,000 rows.
"""

import argparse
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import machine
import numpy as np
import polars as pl
from machine import MIDFACE, time_command

import midface
from midface.api.evaluation_result import summarize_evaluation
from midface.report.evaluation_page import ScoredData, render_evaluation
from midface.report.outcomes import BinaryRule, add_face_index, compare_predictions
from midface.report.subgroups import compare_subgroups

SCORED_ROW_COUNTS = (200, 20_000, 200_000)


def compare_with_manifest(store: midface.Store) -> None:
    """Print how far `evaluate` on the store's test split is from the manifest."""
    (settings,) = store.manifest.job.datasets.values()
    (entry,) = store.manifest.datasets.values()
    options = settings.model_dump(exclude={"probes_from", "keep_features"})
    start_time = time.perf_counter()
    result = midface.evaluate(store.location.url, **options, split="test", progress=False)
    seconds = time.perf_counter() - start_time
    differences: dict[str, list[float]] = {}
    for name, choice in entry.get_choices(entry.default_model).items():
        for metric, expected in asdict(choice.test).items():
            if (actual := result.attributes[name].get(metric)) is not None:
                differences.setdefault(metric, []).append(abs(actual - expected))
    print(f"Own test split: {result.rows:,} rows in {seconds:.1f} s, {result.failures}")
    print(f"  mean accuracy {result.mean_accuracy}")
    for metric, values in differences.items():
        print(f"  {metric}: at most {max(values):.1g} from the manifest")


def evaluate_on_lfwa(store: midface.Store, directory: Path) -> None:
    """Print the model's mean scores on the test split of LFWA."""
    images, labels = directory / "lfw", directory / "lfwa_40.csv"
    result = midface.evaluate(
        store.location.url, images, labels, split="test", identities="folder", progress=False
    )
    print(f"LFWA: {result.rows:,} test images")
    for name, value in asdict(result).items():
        if name.startswith("mean_"):
            print(f"  {name}: {np.round(100 * np.array(value), 2)}")


def repeat_rows(rows: pl.DataFrame, row_count: int) -> pl.DataFrame:
    """Return `row_count` of `rows` in rotation, each with its own `image_id`."""
    repeated = rows.sort("image_id")[np.arange(row_count) % rows.height]
    return repeated.with_columns(
        original="image_id", image_id=pl.format("{}.jpg", pl.int_range(row_count))
    )


def time_scoring(store: midface.Store, row_count: int) -> None:
    """Print the seconds that the metrics and the report of `row_count` predictions take."""
    labels = repeat_rows(store.labels(split="test").collect(), row_count)
    labels = add_face_index(labels.select("image_id", pl.selectors.boolean()))
    predictions = repeat_rows(store.predictions(split="test").collect(), row_count)
    rules = {name: BinaryRule(0.5, 0.5) for name in labels.select(pl.selectors.boolean()).columns}
    start_time = time.perf_counter()
    evaluation = compare_predictions(labels, predictions, labels["image_id"], rules)
    scored = ScoredData(
        name="links",
        model="fused",
        split=None,
        unit="image",
        evaluation=evaluation,
        has_identities=False,
        failures={},
        subgroups=compare_subgroups(evaluation, None),
        store_scores={},
        only_in_model=[],
        only_in_labels=[],
        warnings=[],
    )
    summarize_evaluation(scored)
    middle_time = time.perf_counter()
    render_evaluation(scored)
    print(
        f"{row_count:,} rows, {len(rules)} attributes: metrics {middle_time - start_time:.1f} s, "
        f"report {time.perf_counter() - middle_time:.1f} s"
    )


def time_evaluation(store: midface.Store, image_count: int, directory: Path) -> None:
    """Print the seconds of the command and of the function on `image_count` images."""
    (settings,) = store.manifest.job.datasets.values()
    rows = repeat_rows(store.labels(split="test").collect(), image_count)
    images, labels = directory / "images", directory / "labels.csv"
    images.mkdir()
    for image_id, original in rows.select("image_id", "original").iter_rows():
        (images / image_id).symlink_to(Path(settings.images) / original)
    rows.drop("original", "dataset", "split").write_csv(labels)
    url = store.location.url
    seconds = time_command(*MIDFACE, "evaluate", url, "--images", images, "--labels", labels)
    start_time = time.perf_counter()
    midface.evaluate(url, images, labels, progress=False)
    print(
        f"{image_count:,} images: command {seconds:.1f} s, "
        f"function {time.perf_counter() - start_time:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--lfw", type=Path, help="the directory of lfw/ and lfwa_40.csv")
    parser.add_argument("--sizes", type=int, nargs="*", default=[200])
    arguments = parser.parse_args()
    print(machine.describe_machine())
    store = midface.open(arguments.store)
    compare_with_manifest(store)
    if arguments.lfw:
        evaluate_on_lfwa(store, arguments.lfw)
    for row_count in SCORED_ROW_COUNTS:
        time_scoring(store, row_count)
    for image_count in arguments.sizes:
        with tempfile.TemporaryDirectory() as directory:
            time_evaluation(store, image_count, Path(directory))


if __name__ == "__main__":
    main()
