"""Compare `midface predict` with its imports, with align plus extract, and with the store's rows.

    python benchmarks/predict.py runs/celeba

The images are those of the store's only dataset. Each time covers a command, including start-up.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import machine
import numpy as np
import polars as pl
from machine import MIDFACE, time_command

import midface
from midface.probes.metrics import compute_calibration_error

IMPORT_SCRIPT = (
    "import sys; sys.modules['openvino_telemetry'] = None; "
    "import torch, openvino, polars, pyarrow.parquet, pydantic, fsspec, rich"
)
ROUND_COUNT = 5


def time_one_image(store_path: str, image_path: Path, directory: Path) -> None:
    """Print the seconds of the imports alone, and of `predict` with an empty and a warm cache."""
    command = [*MIDFACE, "predict", store_path, image_path]
    rounds = [
        (
            time_command(sys.executable, "-c", IMPORT_SCRIPT),
            time_command(*command, XDG_CACHE_HOME=str(directory / f"cache{round_index}")),
            time_command(*command, XDG_CACHE_HOME=str(directory / f"cache{round_index}")),
        )
        for round_index in range(ROUND_COUNT)
    ]
    import_seconds, cold_seconds, warm_seconds = map(median, zip(*rounds, strict=True))
    print(
        f"One image: imports {import_seconds:.1f} s, "
        f"empty cache {cold_seconds:.1f} s ({cold_seconds / import_seconds:.2f}x),"
    )
    print(f"  warm cache {warm_seconds:.1f} s ({warm_seconds / import_seconds:.2f}x)")


def time_many_images(
    store_path: str, image_directory: Path, image_ids: list[str], directory: Path
) -> pl.DataFrame:
    """Print the seconds of `extract` and of `predict` on `image_ids`. Return the predictions."""
    subset_directory = directory / "images"
    for image_id in image_ids:
        link = subset_directory / image_id
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(image_directory / image_id)
    settings = midface.load_job(store_path).model_dump()
    ((dataset_name, dataset),) = settings["datasets"].items()
    settings |= {
        "store": str(directory / "store"),
        "datasets": {dataset_name: dataset | {"images": str(subset_directory)}},
    }
    job_path = directory / "job.json"
    job_path.write_text(midface.Job.parse(settings).model_dump_json())
    output_path = directory / "out.parquet"
    extract_seconds = time_command(*MIDFACE, "extract", job_path)
    predict_seconds = time_command(
        *MIDFACE, "predict", store_path, subset_directory, "--out", output_path
    )
    print(
        f"{len(image_ids):,} images: align plus extract {extract_seconds:.1f} s, "
        f"predict {predict_seconds:.1f} s,"
    )
    print(f"  {extract_seconds / predict_seconds:.0%} of their speed")
    return pl.read_parquet(output_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--photos", dest="image_count", type=int, default=10_000)
    arguments = parser.parse_args()
    print(machine.describe_machine())
    store = midface.open(arguments.store)
    (dataset,) = store.manifest.job.datasets.values()
    (entry,) = store.manifest.datasets.values()
    stored_predictions = store.predictions().sort(pl.col("split") != "test", "image_id").collect()
    image_ids = stored_predictions["image_id"].head(arguments.image_count).to_list()
    image_directory = Path(dataset.images)
    with tempfile.TemporaryDirectory() as directory:
        time_one_image(arguments.store, image_directory / image_ids[0], Path(directory))
        predictions = time_many_images(arguments.store, image_directory, image_ids, Path(directory))

    test_ids = stored_predictions.filter(split="test", status="ok").select("image_id")
    actual, expected, labels = (
        test_ids.join(table, on="image_id", maintain_order="left")[[*entry.attributes]].to_numpy()
        for table in (predictions, stored_predictions, store.labels(split="test").collect())
    )
    agreement = np.mean((actual >= 0.5) == (expected >= 0.5))
    print(f"{len(actual):,} test faces: {agreement:.4%} of decisions equal the store's, and no")
    print(f"  probability differs by more than {np.abs(actual - expected).max():.1g}")
    errors = np.array(
        [compute_calibration_error(*columns) for columns in zip(actual.T, labels.T, strict=True)]
    )
    print(f"Mean expected calibration error {errors.mean():.4f}, the worst {errors.max():.3f}")


if __name__ == "__main__":
    main()
