"""Compare the entire LFWA job, with the paper's method, with the stock pipeline, each as a command.

    python benchmarks/whole_job.py --data DIR

midface runs before and after the stock pipeline: first with an empty cache, then with its converted
networks cached. Only midface cross-validates, and writes predictions and a report.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import machine

import midface
from midface.store.timings import read_timings

STOCK_BATCH_SIZE = 8


def run_stock_job(job: midface.Job) -> None:
    """Run `job` with the stock pipeline, and write its times and accuracy to STORE/summary."""
    import polars as pl
    import stock

    from midface.annotations.splits import assign_folds
    from midface.execution.ray.runtime import start_private_ray, suppress_ray_logging
    from midface.models.backbones import load_backbone
    from midface.models.detectors import load_detector

    dataset = job.datasets["lfwa"]
    output_directory = Path(job.store)
    features_directory = output_directory / "features"
    assert dataset.labels, "The dataset lfwa must have `labels`"
    labels = pl.read_csv(dataset.labels).rename({"image": "image_id"})
    attributes = labels.drop("image_id", "split").columns
    labels = labels.with_columns(fold=assign_folds(labels["image_id"].str.split("/").list.first()))
    rows = [
        {"image_id": f"{path.parent.name}/{path.name}", "path": str(path)}
        for path in sorted(Path(dataset.images).glob("*/*.jpg"))
    ]
    backbone = load_backbone(job.backbones["face"]).backbone
    detector_weights = load_detector(job.align).weights.file
    with start_private_ray(), suppress_ray_logging():
        start_time = time.perf_counter()
        stock.extract_features(
            backbone, rows, STOCK_BATCH_SIZE, features_directory, detector_weights
        )
        fit_start_time = time.perf_counter()
        table = pl.read_parquet(features_directory).join(labels, on="image_id")
        layers = [layer.name for layer in backbone.layers]
        accuracy = stock.fit_probes(table, attributes, layers, job.fit.C, output_directory / "tune")
    (output_directory / "summary").write_text(
        f"features {fit_start_time - start_time:.0f} s, "
        f"trials {time.perf_counter() - fit_start_time:.0f} s, accuracy {accuracy:.2%}"
    )


def time_job(data_directory: str | None, store_path: Path, *command: str) -> float:
    """Return the seconds of `command` on the job without fusion. Sibling stores use one cache."""
    job = midface.load_job(
        machine.JOBS / "lfwa-paper.toml", data=data_directory, store=str(store_path)
    )
    job = midface.Job.parse(job.model_dump() | {"fit": {"fuse": False}})
    job_path = store_path.with_suffix(".json")
    job_path.write_text(job.model_dump_json())
    return machine.time_command(*command, job_path, XDG_CACHE_HOME=str(store_path.parent / "cache"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--stock", metavar="JOB", help="run only the stock pipeline")
    arguments = parser.parse_args()
    if arguments.stock:
        run_stock_job(midface.load_job(arguments.stock))
        return
    print(machine.describe_machine())
    midface_command = *machine.MIDFACE, "run"
    stock_command = sys.executable, __file__, "--stock"
    commands = {"cold": midface_command, "stock": stock_command, "warm": midface_command}
    with tempfile.TemporaryDirectory() as directory:
        durations = {
            name: time_job(arguments.data, Path(directory, name), *command)
            for name, command in commands.items()
        }
        stock_seconds = durations.pop("stock")
        print(f"Stock: {stock_seconds:.0f} s; {Path(directory, 'stock/summary').read_text()}")
        for name, seconds in durations.items():
            store = midface.open(Path(directory, name))
            timings = read_timings(store.location)
            stages = ", ".join(f"{stage} {timings[stage].seconds:.0f} s" for stage in timings)
            accuracy = store.manifest.datasets["lfwa"].mean_test_accuracy
            speedup = stock_seconds / seconds
            print(f"{name} cache: {seconds:.0f} s, {speedup:.1f}x; {stages}; {accuracy:.2%}")


if __name__ == "__main__":
    main()
