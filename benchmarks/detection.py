"""Compare the detector with pyfacer's, with the same weights, on one core.

    python benchmarks/detection.py runs/lfwa

The two alternate on the store's images, so that a drift in the machine's speed affects both. Then
the store's job runs again with pyfacer's landmarks.
"""

import argparse
import tempfile
import timeit
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import machine
import numpy as np
import polars as pl
import stock
import torch
from PIL import Image

import midface
from midface.annotations.columns import LANDMARK_COLUMNS
from midface.models.detectors import load_detector
from midface.vision.decoding import DecodedImage
from midface.vision.detection.detector import Detector

MIDFACE_BATCH_SIZE = 16
PYFACER_BATCH_SIZES = (4, 8, 16, 32)
WARM_UP_IMAGE_COUNT = 64
IMAGES_PER_ROUND = 256


def decode_images(directory: str, image_ids: Sequence[str]) -> list[Image.Image]:
    return [Image.open(Path(directory, image_id)).convert("RGB") for image_id in image_ids]


def detect_with_pyfacer(
    pyfacer: stock.Pyfacer, images: list[Image.Image], batch_size: int
) -> list[np.ndarray | None]:
    return [landmarks for batch in batched(images, batch_size) for landmarks in pyfacer(batch)]


def detect_with_midface(detector: Detector, images: list[Image.Image]) -> list[np.ndarray | None]:
    return [
        detections[0].landmarks if detections else None
        for batch in batched(images, MIDFACE_BATCH_SIZE)
        for detections in detector([*map(DecodedImage, batch)])
    ]


def select_batch_size(pyfacer: stock.Pyfacer, images: list[Image.Image]) -> int:
    """Return the batch size at which `pyfacer` processes `images` fastest."""

    def time_batch_size(batch_size: int) -> float:
        detect = partial(detect_with_pyfacer, pyfacer, images, batch_size)
        return min(timeit.repeat(detect, number=1))

    return min(PYFACER_BATCH_SIZES, key=time_batch_size)


def compare_speed(store: midface.Store) -> pl.DataFrame:
    """Print both detectors' speed on the images of `store`, and return pyfacer's landmarks."""
    job = store.manifest.job
    (dataset,) = job.datasets.values()
    image_ids = store.catalog().collect()["image_id"].to_list()
    loaded = load_detector(job.align)
    torch.set_num_threads(1)
    pyfacer = stock.Pyfacer(loaded.weights.file)
    detector = Detector(loaded.network, "cpu", size=job.align.size, min_score=job.align.min_score)
    warm_up_images = decode_images(dataset.images, image_ids[:WARM_UP_IMAGE_COUNT])
    detect_with_midface(detector, warm_up_images)
    batch_size = select_batch_size(pyfacer, warm_up_images)

    seconds = defaultdict[str, float](float)

    def time_step(step: str, function: Callable[..., list], *arguments: object) -> list:
        start_time = timeit.default_timer()
        result = function(*arguments)
        seconds[step] += timeit.default_timer() - start_time
        return result

    rows = []
    relative_distances = []
    for round_ids in batched(image_ids, IMAGES_PER_ROUND):
        images = time_step("decode", decode_images, dataset.images, round_ids)
        pyfacer_faces = time_step("pyfacer", detect_with_pyfacer, pyfacer, images, batch_size)
        midface_faces = time_step("midface", detect_with_midface, detector, images)
        for image_id, expected, actual in zip(round_ids, pyfacer_faces, midface_faces, strict=True):
            if expected is not None:
                rows.append([image_id, *expected.ravel().tolist()])
                distance = np.linalg.norm(expected - actual, axis=1).mean()
                relative_distances.append(distance / np.linalg.norm(expected[0] - expected[1]))

    image_count = len(image_ids)
    decode_seconds, pyfacer_seconds, midface_seconds = seconds.values()
    total_speedup = (pyfacer_seconds + decode_seconds) / (midface_seconds + decode_seconds)
    print(machine.describe_machine())
    print(
        f"pyfacer, batches of {batch_size}: {image_count / pyfacer_seconds:.0f}/s, "
        f"{len(rows):,} of {image_count:,} detected"
    )
    print(
        f"midface: {image_count / midface_seconds:.0f}/s, {pyfacer_seconds / midface_seconds:.1f}x"
    )
    print(f"With decoding on both sides: {total_speedup:.1f}x")
    print(
        f"Median distance between their landmarks: {np.median(relative_distances):.1%} "
        "of the distance between the eyes"
    )
    return pl.DataFrame(rows, ["image", *LANDMARK_COLUMNS], orient="row")


def compare_accuracy(store: midface.Store, pyfacer_landmarks: pl.DataFrame) -> None:
    """Run the job of `store` with `pyfacer_landmarks`, and print the accuracy of both runs."""
    job = store.manifest.job
    ((dataset_name, dataset),) = job.datasets.items()
    with tempfile.TemporaryDirectory() as directory:
        landmarks_path = f"{directory}/landmarks.parquet"
        pyfacer_landmarks.write_parquet(landmarks_path)
        overrides = {
            "datasets": {dataset_name: dataset.model_dump() | {"landmarks": landmarks_path}},
            "store": f"{directory}/store",
        }
        pyfacer_job = midface.Job.parse(job.model_dump() | overrides)
        manifests = {"pyfacer": midface.run(pyfacer_job, progress=False), "midface": store.manifest}
    for detector_name, manifest in manifests.items():
        entry = manifest.datasets[dataset_name]
        assert entry.fused, "The store's job must have `fuse = true`"
        print(
            f"{detector_name}: {entry.mean_test_accuracy:.2%}, "
            f"fused {entry.fused.mean_test_accuracy:.2%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    store = midface.open(parser.parse_args().store)
    pyfacer_landmarks = compare_speed(store)
    compare_accuracy(store, pyfacer_landmarks)


if __name__ == "__main__":
    main()
