"""Flip some labels, and count the flips among as many top suspects of `audit` and of cleanlab.

    python benchmarks/audit.py --store CELEBA_STORE

It refits a copy of the finished store on the flipped labels. cleanlab gets audit's probabilities.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import machine
import numpy as np
import polars as pl
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores

import midface

OBJECTIVE_ATTRIBUTES = ["Male", "Eyeglasses", "Wearing_Hat", "Smiling", "Mouth_Slightly_Open"]
FLIPPED_FRACTION = 0.04


def flip_labels(labels: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return `labels`, with FLIPPED_FRACTION of each attribute's inverted."""
    rng = np.random.default_rng(seed)
    flip_count = round(FLIPPED_FRACTION * labels.height)
    return labels.with_columns(
        labels[name] ^ pl.Series(rng.permutation(labels.height) < flip_count)
        for name in labels.columns[1:]
    )


def refit_copy(store: Path, labels: pl.DataFrame, directory: Path) -> Path:
    """Return a copy of `store` that was fitted on `labels`."""
    copy = shutil.copytree(store, directory / "store")
    labels.write_csv(directory / "labels.csv")
    job = midface.load_job(copy)
    datasets = {
        name: settings.model_copy(update={"labels": str(directory / "labels.csv")})
        for name, settings in job.datasets.items()
    }
    midface.run(job.model_copy(update={"store": str(copy), "datasets": datasets}))
    return copy


def count_found_flips(ranking: pl.DataFrame, true_labels: pl.DataFrame, name: str) -> dict:
    """Return the flips of one attribute, and how many each method has among as many suspects."""
    rows = ranking.filter(attribute=name).with_row_index("rank")
    rows = rows.join(true_labels["image_id", name], on="image_id").sort("image_id")
    is_flipped = (rows["label"] != rows[name]).to_numpy()
    flip_count = int(is_flipped.sum())
    labels = rows["label"].cast(pl.Int64).to_numpy()
    probabilities = np.column_stack([1 - rows["probability"], rows["probability"]])
    orders = {
        "midface": np.argsort(rows["rank"].to_numpy()),
        "cleanlab issues": find_label_issues(
            labels, probabilities, return_indices_ranked_by="self_confidence", n_jobs=1
        ),
        "cleanlab scores": np.argsort(get_label_quality_scores(labels, probabilities)),
    }
    found_counts = {key: int(is_flipped[order[:flip_count]].sum()) for key, order in orders.items()}
    return {"attribute": name, "flips": flip_count, **found_counts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, required=True)
    parser.add_argument("--attributes", nargs="+", default=OBJECTIVE_ATTRIBUTES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(machine.describe_machine())
    true_labels = midface.open(arguments.store).labels().select("image_id", *arguments.attributes)
    true_labels = true_labels.sort("image_id").collect()
    with tempfile.TemporaryDirectory() as name:
        store = refit_copy(arguments.store, flip_labels(true_labels, arguments.seed), Path(name))
        start_time = time.perf_counter()
        ranking = midface.audit(store, progress=False)
        print(f"Audited {ranking.height:,} labels in {time.perf_counter() - start_time:.1f} s")
    counts = [count_found_flips(ranking, true_labels, name) for name in arguments.attributes]
    totals = pl.DataFrame(counts).sum().row(0, named=True) | {"attribute": "All"}
    for row in (*counts, totals):
        name, flip_count = row.pop("attribute"), row.pop("flips")
        cells = (f"{key} {count:,} ({count / flip_count:.1%})" for key, count in row.items())
        print(f"{name}, {flip_count:,} flips: {', '.join(cells)}")


if __name__ == "__main__":
    main()
