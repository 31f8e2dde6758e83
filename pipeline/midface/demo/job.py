"""Create the demo's job, on synthetic faces that are stored like a user's dataset."""

from pathlib import Path

import numpy as np
import polars as pl
from platformdirs import user_cache_path

from midface.annotations.columns import LANDMARK_COLUMNS
from midface.config.job import Job
from midface.demo.drawings import draw_face
from midface.io.atomic import open_atomic

_FACE_COUNT = 600
_TIMM_MODEL = "resnet18.a1_in1k"
_CACHE_DIRECTORY_NAME = "demo-2"
_JPEG_QUALITY = 90


def create_demo_job(store: str) -> Job:
    """Create the demo's job, and write its dataset to the user's cache directory if it is missing.

    Args:
        store: The store's path or URL. A relative path is resolved against the dataset's directory.

    Returns:
        The job, with absolute paths.
    """
    directory = user_cache_path("midface") / _CACHE_DIRECTORY_NAME
    if not (directory / "labels.csv").exists():
        write_drawings(directory, _FACE_COUNT)
    settings = {
        "store": store,
        "datasets": {"drawings": {"images": "images", "labels": "labels.csv"}},
        "align": {"check_landmarks": False},  # The detector is trained on real faces only.
        "backbones": {_TIMM_MODEL: {"network": f"timm:{_TIMM_MODEL}"}},
    }
    return Job.parse(settings).resolve_paths(str(directory))


def write_drawings(directory: Path, face_count: int) -> None:
    """Write a dataset of synthetic faces: `images/`, and `labels.csv` with their landmarks.

    Every drawing is a different person.

    `labels.csv` is written last and atomically, so its existence marks a complete dataset.

    Args:
        directory: The dataset's directory, which is created if it is missing.
        face_count: The number of images. Each is seeded with its index.
    """
    image_directory = directory / "images"
    image_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(face_count):
        drawing = draw_face(np.random.default_rng(index))
        image_name = f"{index:05d}.jpg"
        drawing.image.save(image_directory / image_name, quality=_JPEG_QUALITY)
        coordinates = drawing.landmarks.ravel().round(2).tolist()
        landmarks = dict(zip(LANDMARK_COLUMNS, coordinates, strict=True))
        rows.append({"image": image_name, "person": image_name, **drawing.attributes, **landmarks})
    with open_atomic(directory / "labels.csv") as stream:
        pl.DataFrame(rows).write_csv(stream)
