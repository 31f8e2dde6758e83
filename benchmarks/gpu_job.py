"""Run the whole CelebA job on a GPU, beside an idiomatic Ray Data recipe for its features.

    python benchmarks/gpu_job.py --data DIR

The recipe decodes and warps in CPU tasks, and runs pyfacer's detector and the same backbone in
float16 actors, at the best of several pool sizes. Every time includes starting Ray.
`--gpus 0 --images 500` checks this script on a machine without a GPU.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Generator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from statistics import fmean
from typing import Any

import machine
import numpy as np
import polars as pl
import stock
import torch
from PIL import Image

import midface
from midface.config.presets import apply_preset
from midface.execution.ray.runtime import start_private_ray, suppress_ray_logging
from midface.models.backbones import load_backbone
from midface.models.detectors import load_detector
from midface.store.timings import read_timings
from midface.vision.alignment import create_patch
from midface.vision.features import compute_cosines
from midface.vision.pooled_layers import PooledLayers

RECIPE_BATCH_SIZE = 256
CHECKED_IMAGE_COUNT = 200

Batch = dict[str, Any]


@contextmanager
def report_utilization(gpu_count: int) -> Generator[None]:
    """Print the mean utilization of the GPUs during the block."""
    if not gpu_count:
        yield
        return
    query = "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(["nvidia-smi", *query], stdout=log) as process,
    ):
        try:
            yield
        finally:
            process.terminate()
        log.seek(0)
        print(f"GPU utilization: {fmean(map(float, log.read().split())):.0f}%")


def run_recipe(job: midface.Job, gpu_count: int, actor_count: int, directory: Path) -> None:
    """Write the features of `job` to `directory`, with `actor_count` actors for each network."""
    import ray.cloudpickle
    import ray.data

    for module in (stock, machine):
        ray.cloudpickle.register_pickle_by_value(module)
    backbone = load_backbone(apply_preset(job.backbones["face"])).backbone
    detector_weights, crop = load_detector(job.align).weights.file, backbone.crop
    device = "cuda" if gpu_count else "cpu"

    def decode_image(row: Batch) -> Batch:
        pixels = np.asarray(Image.open(BytesIO(row["bytes"])).convert("RGB"))
        return {"image_id": Path(row["path"]).name, "pixels": pixels}

    class DetectorActor:
        def __init__(self) -> None:
            self.detector = stock.Pyfacer(detector_weights, device)

        def __call__(self, batch: Batch) -> Batch:
            with torch.autocast(device, torch.float16, enabled=bool(gpu_count)):
                landmarks = self.detector(batch["pixels"])
            rows = [index for index, points in enumerate(landmarks) if points is not None]
            columns = {name: values[rows] for name, values in batch.items()}
            return columns | {"landmarks": np.stack([landmarks[row] for row in rows])}

    def warp_face(row: Batch) -> Batch:
        patch = create_patch(Image.fromarray(row["pixels"]), row["landmarks"], crop)
        return {"image_id": row["image_id"], "crop": patch.warp()}

    class BackboneActor:
        def __init__(self) -> None:
            self.model = PooledLayers(backbone).eval().to(device, memory_format=torch.channels_last)

        @torch.inference_mode()
        def __call__(self, batch: Batch) -> Batch:
            with torch.autocast(device, torch.float16, enabled=bool(gpu_count)):
                features = self.model(torch.tensor(batch["crop"], device=device))
            return {"image_id": batch["image_id"], "features": features.cpu().numpy()}

    options = {
        "batch_size": RECIPE_BATCH_SIZE,
        "compute": ray.data.ActorPoolStrategy(size=actor_count),
        "num_cpus": 0.01,
        "num_gpus": gpu_count / actor_count / 2,
    }
    with start_private_ray(), suppress_ray_logging():
        ray.data.DataContext.get_current().enable_progress_bars = False
        files = ray.data.read_binary_files(job.datasets["celeba"].images, include_paths=True)
        faces = files.map(decode_image).map_batches(DetectorActor, **options).map(warp_face)
        features = faces.map_batches(BackboneActor, **options)
        features.write_parquet(str(directory), compression="none", use_dictionary=False)


def write_job(data: str, directory: Path, image_count: int | None, gpu_count: int) -> Path:
    """Write the job for the first `image_count` images to `directory`, and return its path."""
    directory.mkdir()
    store_path = str(directory / "store")
    settings = midface.load_job(
        machine.JOBS / "celeba.toml", data=data, store=store_path
    ).model_dump()
    settings["resources"]["gpus"] = gpu_count
    if image_count:
        dataset, subset_directory = settings["datasets"]["celeba"], directory / "images"
        subset_directory.mkdir()
        for path in sorted(Path(dataset["images"]).iterdir())[:image_count]:
            (subset_directory / path.name).symlink_to(path)
        dataset["images"] = str(subset_directory)
    (directory / "job.json").write_text(midface.Job.parse(settings).model_dump_json())
    return directory / "job.json"


def read_features(store: midface.Store, image_ids: pl.Series) -> pl.DataFrame:
    """Return `image_id`, and `features` with all layers concatenated."""
    (record,) = store.manifest.datasets["celeba"].backbones.values()
    is_selected = pl.col("image_id").is_in(image_ids.implode())
    layers = [
        store.features(name).filter(is_selected).sort("image_id").collect()
        for name in record.layers
    ]
    features = np.hstack([layer["feature"].to_numpy() for layer in layers])
    return pl.DataFrame({"image_id": layers[0]["image_id"], "features": features})


def print_agreement(name: str, actual: pl.DataFrame, expected: pl.DataFrame) -> None:
    pairs = actual.join(expected, on="image_id")
    cosines = compute_cosines(
        *(np.stack(pairs[key].to_numpy()) for key in ("features", "features_right"))
    )
    print(
        f"Cosine of {name} to the CPU job: "
        f"median {np.median(cosines):.5f}, minimum {cosines.min():.5f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--images", type=int, help="use only this many images")
    parser.add_argument("--gpus", type=int, default=1)
    parser.add_argument("--recipe-actors", type=int, nargs="+", default=[1, 2, 4])
    arguments = parser.parse_args()
    print(machine.describe_machine())
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        durations = {}
        for command in ("extract", "run"):
            job_path = write_job(
                arguments.data, directory / command, arguments.images, arguments.gpus
            )
            with report_utilization(arguments.gpus):
                durations[command] = machine.time_command(*machine.MIDFACE, command, job_path)
            print(f"midface {command}: {durations[command]:.1f} s")
        job = midface.load_job(job_path)
        store = midface.open(job.store)
        for stage, timing in read_timings(store.location).items():
            print(f"  {stage}: {timing.computed / timing.seconds:,.0f} {timing.unit}/s")

        for actor_count in arguments.recipe_actors:
            with report_utilization(arguments.gpus):
                start_time = time.perf_counter()
                run_recipe(job, arguments.gpus, actor_count, directory / f"recipe{actor_count}")
                seconds = time.perf_counter() - start_time
            print(
                f"The recipe with {actor_count} actors: {seconds:.1f} s, "
                f"{seconds / durations['extract']:.1f} times that of `extract`"
            )

        cpu_job_path = write_job(arguments.data, directory / "cpu", CHECKED_IMAGE_COUNT, 0)
        machine.time_command(*machine.MIDFACE, "run", cpu_job_path)
        cpu_store = midface.open(directory / "cpu/store")
        image_ids = cpu_store.faces().collect()["image_id"]
        expected = read_features(cpu_store, image_ids)
        print_agreement("midface", read_features(store, image_ids), expected)
        recipe_features = pl.scan_parquet(directory / f"recipe{actor_count}")
        is_checked = pl.col("image_id").is_in(image_ids.implode())
        print_agreement("the recipe", recipe_features.filter(is_checked).collect(), expected)


if __name__ == "__main__":
    main()
