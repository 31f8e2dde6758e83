"""The input and the output of `FacePipeline.process_batch`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from midface.models.model import LayerKey
from midface.sources.base import ImageEntry, ImageSource
from midface.vision.engines.base import Floats, Pixels
from midface.vision.face_status import OK

Landmarks = Sequence[float]  # Five (x, y) points as ten values, in pixels of the upright image.


@dataclass(frozen=True)
class ImageBatch:
    """The images to process.

    Attributes:
        source: The source that reads them.
        entries: The images.
        landmarks: Each image's landmarks, or None where the detector must find them. By default
            it finds all.
        is_aligned: Whether `landmarks` come from a faces table. They are then used unchecked, an
            image has ten values for each of its faces, and an image that is no longer readable is
            an error instead of a status.
        backbones: For each image, the names of the backbones to run. By default all run.
    """

    source: ImageSource
    entries: Sequence[ImageEntry]
    landmarks: Sequence[Landmarks | None] | None = None
    is_aligned: bool = False
    backbones: Sequence[Collection[str]] | None = None

    def select_range(self, start: int, stop: int) -> "ImageBatch":
        """Return the batch of the images from index `start` up to `stop`."""
        return replace(
            self,
            entries=self.entries[start:stop],
            landmarks=None if self.landmarks is None else self.landmarks[start:stop],
            backbones=None if self.backbones is None else self.backbones[start:stop],
        )


@dataclass(slots=True)
class Face:
    """One face or, if `status` is not "ok", the reason that an image has none.

    Attributes:
        image_index: The image's index in `ImageBatch.entries`.
        status: "ok", or a failure status of the faces table.
        face_index: The face's rank by prominence in its image.
        landmarks: Ten values, in pixels.
        box: The detector's (left, top, right, bottom), in pixels.
        score: The detector's confidence.
        detection_count: How many faces the detector found in the image, if it ran.
        image_size: The (width, height) of the upright image, if it was decoded.
        image_hash: The image's perceptual hash, if the pipeline computes it.
        pixels: The aligned `(height, width, 3)` crop, if the pipeline has an `output_crop`.
    """

    image_index: int
    status: str
    face_index: int | None = None
    landmarks: Landmarks | None = None
    box: Floats | None = None
    score: float | None = None
    detection_count: int | None = None
    image_size: tuple[int, int] | None = None
    image_hash: str | None = None
    pixels: Pixels | None = None


@dataclass(frozen=True)
class FaceBatch:
    """The result for an `ImageBatch`.

    Attributes:
        faces: At least one item for each image, in the images' order.
        features: Each layer's `(face_count, width)` array. It has a row for each face whose status
            is "ok" and whose image asked for that backbone, in the order of `faces`.
    """

    faces: list[Face]
    features: dict[LayerKey, Floats]

    @property
    def has_face(self) -> NDArray[np.bool_]:
        """For each of `faces`, whether its status is "ok"."""
        return np.array([face.status == OK for face in self.faces], bool)
