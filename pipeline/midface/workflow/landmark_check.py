"""Reject a landmarks table that belongs to another version of the images."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.annotations.dataset import Dataset
from midface.config.job import AlignSettings
from midface.errors import InputError
from midface.execution.progress import ProgressReporter
from midface.inference.batches import Face, ImageBatch, Landmarks
from midface.inference.pipeline import DetectorConfig, FacePipeline
from midface.io.locations import get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.models.detectors import load_detector
from midface.sources.base import ImageEntry, ImageSource
from midface.store import layout, parts
from midface.store.index import StoreIndex
from midface.vision.alignment import are_landmarks_plausible
from midface.vision.detection.detector import DetectorNetwork
from midface.vision.face_status import OK

_SAMPLE_SIZE = 16
_MIN_MISMATCH_COUNT = 3
# Correct landmarks differ from the detector's by under a tenth of their extent.
_MAX_RELATIVE_DISTANCE = 0.25


def check_dataset_landmarks(
    dataset: Dataset, index: StoreIndex, settings: AlignSettings, reporter: ProgressReporter
) -> None:
    """Apply `check_landmarks` to the images of `dataset` whose landmarks `index` lacks."""
    images = dataset.images
    if images.count_nulls("landmarks") == len(images) or not settings.check_landmarks:
        return
    indices = np.flatnonzero(_find_unchecked_images(dataset, index))
    indices = indices[:: max(1, len(indices) // _SAMPLE_SIZE)]
    rows = images.read_rows(indices)
    sample = rows["image_id", "file_version", "landmarks"].rows()
    check_landmarks(
        f"of dataset {dataset.name!r}",
        dataset.source.select_rows(rows),
        [(ImageEntry(image_id, version), landmarks) for image_id, version, landmarks in sample],
        settings,
        lambda: load_detector(settings).network,
        reporter,
    )


def check_landmarks(
    origin: str,
    source: ImageSource,
    images: Sequence[tuple[ImageEntry, Landmarks]],
    settings: AlignSettings,
    load_network: Callable[[], DetectorNetwork],
    reporter: ProgressReporter,
) -> None:
    """Check on a sample that landmarks are inside their image, and on a face if it has one.

    Args:
        origin: Completes "The landmarks ..." in messages.
        source: Reads the images.
        images: Each image, with its landmarks.
        settings: The detector's settings. Without `check_landmarks`, nothing is checked.
        load_network: Loads the detector. If it fails, only the first check is made.
        reporter: Receives a note in that case.

    Raises:
        InputError: At least half of the sample fails.
    """
    if not settings.check_landmarks or len(images) < _MIN_MISMATCH_COUNT:
        return
    entries, landmarks = zip(*images[:: max(1, len(images) // _SAMPLE_SIZE)], strict=True)
    try:
        network = load_network()
    except InputError as error:
        reporter.print_note(
            f"The landmarks {origin} are only checked to be inside their images. {error}"
        )
        batch = FacePipeline().process_batch(ImageBatch(source, entries, landmarks))
    else:
        pipeline = FacePipeline(detector=DetectorConfig(lambda: network, settings))
        batch = pipeline.process_batch(ImageBatch(source, entries))
        # A search for all faces runs at full resolution, which takes seconds on a large image.
        if _are_mismatched(_match_images(landmarks, batch.faces)):
            batch = pipeline.process_batch(ImageBatch(source, entries), all_faces=True)
    matches = _match_images(landmarks, batch.faces)
    if _are_mismatched(matches):
        mismatches = [entries[index].image_id for index, match in matches.items() if not match]
        raise InputError(
            f"The landmarks {origin} miss the face in {len(mismatches)} of {len(matches)} sampled "
            f"images, such as {mismatches[0]!r}. They belong to another version of the images "
            "(CelebA has one file for its aligned images and one for those in the wild), or are "
            "not (x, y) pixels of the upright image. Give the matching file, or none. If they are "
            "correct, set `check_landmarks = false` in [align]."
        )


def _find_unchecked_images(dataset: Dataset, index: StoreIndex) -> NDArray[np.bool_]:
    """Return, for each image, whether it has landmarks that the store has not seen.

    A stored failure does not count, since failures would be all that is left to sample.
    """
    batches = dataset.images.read_batches(["landmarks"])
    is_unchecked = np.concatenate([batch["landmarks"].is_not_null() for batch in batches])
    stored_parts = map_in_threads(
        partial(parts.read_part, index.store),
        index.list_parts(layout.get_faces_directory(dataset.name)),
        get_request_concurrency(index.store),
    )
    for part in stored_parts:
        faces = pl.DataFrame(part.table)
        rows = dataset.images.find_rows(faces["image_id"], ["landmarks"])
        is_checked = (faces["status"] != OK) | faces["landmarks"].eq_missing(rows["landmarks"])
        is_unchecked[rows["index"].filter(is_checked).drop_nulls().to_numpy()] = False
    return is_unchecked


def _match_images(landmarks: Sequence[Landmarks], faces: list[Face]) -> dict[int, bool]:
    """Return whether `landmarks` match, for each image index at which that is known."""
    matches = {}
    for index, image_faces in groupby(faces, attrgetter("image_index")):
        if (is_match := _compare_landmarks(landmarks[index], list(image_faces))) is not None:
            matches[index] = is_match
    return matches


def _are_mismatched(matches: dict[int, bool]) -> bool:
    return list(matches.values()).count(False) >= max(_MIN_MISMATCH_COUNT, len(matches) / 2)


def _compare_landmarks(landmarks: Landmarks, faces: list[Face]) -> bool | None:
    """Return whether `landmarks` match one of an image's `faces`, or None if that is unknown."""
    if (image_size := faces[0].image_size) is None:
        return None
    if not are_landmarks_plausible(landmarks, *image_size):
        return False
    points = np.reshape(landmarks, (5, 2))
    candidates = [
        np.reshape(face.landmarks, (5, 2)) for face in faces if face.landmarks is not None
    ]
    if not candidates:
        return None
    return any(
        np.linalg.norm(candidate - points, axis=1).mean()
        < _MAX_RELATIVE_DISTANCE * np.ptp(candidate, axis=0).max()
        for candidate in candidates
    )
