"""Define a candidate face, and measure its geometry and its prominence."""

import cmath
import math
import operator
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np

from midface.vision.alignment import CROPS
from midface.vision.detection.anchors import compute_iou
from midface.vision.detection.views import View
from midface.vision.engines.base import Floats

HALF_PROMINENCE_DISTANCE = 0.15  # as a fraction of the image's diagonal
# The landmarks as complex numbers, centred and scaled to unit norm.
_TEMPLATE = np.array(CROPS["face"].landmarks) @ (1, 1j)
_TEMPLATE -= _TEMPLATE.mean()
CONJUGATE_TEMPLATE: list[complex] = (_TEMPLATE.conj() / np.linalg.norm(_TEMPLATE)).tolist()


@dataclass(frozen=True, eq=False)
class Candidate:
    """A possible face.

    Attributes:
        logit: The network's face logit, or the combination of several after verification.
        points: `(7, 2)` in image pixels: the box's top left and bottom right, and five landmarks.
        quarter_turns: The rotation of the view in which it was detected.
        human_logit: The output of `HumanProbe`. It is meaningful only in a verification view.
    """

    logit: float
    points: Floats
    quarter_turns: int
    human_logit: float

    @property
    def box(self) -> Floats:
        """`(4,)`, as (left, top, right, bottom). It may extend beyond the image."""
        return self.points[:2].ravel()

    @property
    def side(self) -> float:
        """The square root of the box's area."""
        left, top, right, bottom = self.box.tolist()
        return math.sqrt((right - left) * (bottom - top))

    def measure_landmarks(self) -> tuple[float, float]:
        """Compare the landmarks with those of a frontal face that is upright in the view.

        Returns:
            The roll in degrees, from 0 to 180, and the shape error: the Procrustes distance, from
            0 for the same shape at any size and rotation to 1.
        """
        # This runs for every image, and pure Python is several times faster than NumPy here.
        points = [complex(x, y) for x, y in self.points[2:].tolist()]
        mean = sum(points) / len(points)
        norm = math.hypot(*[abs(point - mean) for point in points])
        correlation = sum(map(operator.mul, CONJUGATE_TEMPLATE, points)) / (norm or math.inf)
        roll = cmath.phase(correlation * (-1j) ** self.quarter_turns)
        return abs(math.degrees(roll)), math.sqrt(max(1 - abs(correlation) ** 2, 0))


# A coroutine that yields the views that it needs, and is sent the candidates of each view.
type ViewCoroutine[Result] = Generator[list[View], list[list[Candidate]], Result]


def compute_prominence(box: Floats, image_size: tuple[int, int]) -> float:
    """Return `side / (1 + min(distance / 0.15, 1)^2)` for `box` (left, top, right, bottom).

    `side` is the square root of the box's area. `distance` is from the box's centre to the
    image's, as a fraction of the image's diagonal.
    """
    left, top, right, bottom = box.tolist()
    width, height = image_size
    distance_pixels = math.hypot(left + right - width, top + bottom - height) / 2
    distance = distance_pixels / math.hypot(width, height)
    side = math.sqrt((right - left) * (bottom - top))
    return side / (1 + min(distance / HALF_PROMINENCE_DISTANCE, 1) ** 2)


def compute_ious(candidate: Candidate, others: Sequence[Candidate]) -> Floats:
    """Return the intersection over union of the box of `candidate` with each of `others`."""
    return compute_iou(candidate.box, np.array([other.box for other in others]).reshape(-1, 4))


def compute_overlaps(candidate: Candidate, others: Sequence[Candidate]) -> tuple[Floats, Floats]:
    """Return each intersection as a fraction of the area of `candidate`, and of the other box."""
    ious = compute_ious(candidate, others)
    area, other_areas = candidate.side**2, np.array([other.side**2 for other in others])
    intersections = ious * (area + other_areas) / (1 + ious)
    return intersections / area, intersections / other_areas
