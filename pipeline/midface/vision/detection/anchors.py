"""Decode RetinaFace's anchor outputs to boxes and landmarks, and apply non-maximum suppression."""

import math
from functools import lru_cache
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from midface.errors import JobError
from midface.vision.engines.base import Array, Engine, Floats

STRIDES = (8, 16, 32)  # of the feature pyramid's levels, in pixels
ANCHOR_SIZES = ((16, 32), (64, 128), (256, 512))
# The "variances" that scale RetinaFace's regression outputs.
_CENTRE_VARIANCE = 0.1
_SIZE_VARIANCE = 0.2
POINT_COUNT = 7  # two box corners and five landmarks
NMS_IOU_THRESHOLD = 0.4
VOTING_INVERSE_TEMPERATURE = 1.0

# A face logit; points `(7, 2)` in pixels: top left, bottom right, five landmarks; a human logit.
ScoredPoints = tuple[float, Floats, float]


def run_detection(engine: Engine, pixels: Array, min_score: float) -> list[list[ScoredPoints]]:
    """Run RetinaFace on a batch. Anchors are filtered and decoded on the engine's device.

    Args:
        engine: An engine that runs `AnchorScores`.
        pixels: RGB `(image_count, height, width, 3)` on that device. The sides are multiples of 32.
        min_score: The minimum face probability of an anchor, strictly between 0 and 1.

    Returns:
        Each image's faces, in descending order of logit.

    Raises:
        JobError: A logit is NaN or infinite.
    """
    library = engine.library
    output = engine(pixels)
    if not library.isfinite(output[..., 0].sum()):
        raise JobError(f"The detector's output is not finite ({engine.name}). Check its weights.")
    # A network without the finest pyramid level outputs only the last anchors.
    anchors = engine.upload_array(_create_anchors(*pixels.shape[1:3])[-output.shape[1] :])
    min_logit = math.log(min_score / (1 - min_score))
    image_indices, anchor_indices = library.where(output[..., 0] >= min_logit)
    candidates = output[image_indices, anchor_indices]
    points = decode_points(candidates, anchors[anchor_indices], library)

    image_indices, logits, points, human_logits = map(
        engine.download_array, (image_indices, candidates[:, 0], points, candidates[:, -1])
    )
    return _suppress_non_maxima(len(pixels), image_indices, logits, points, human_logits)


def decode_points(outputs: Array, anchors: Array, library: ModuleType = np) -> Array:
    """Decode the regression outputs of some anchors.

    Args:
        outputs: `(anchor_count, 16)`, from `AnchorScores`.
        anchors: `(anchor_count, 3)`: each anchor's centre x, centre y and side, in pixels.
        library: The module that operates on these arrays.

    Returns:
        `(anchor_count, 7, 2)` in pixels: top left, bottom right, and five landmarks.
    """
    anchor_centres, anchor_sizes = anchors[:, None, :2], anchors[:, None, 2:]
    # The regression outputs are the box's centre, the box's log size, and five landmarks.
    deltas = outputs[:, 1:-1].reshape(-1, POINT_COUNT, 2)
    positions = anchor_centres + deltas * _CENTRE_VARIANCE * anchor_sizes
    half_sizes = library.exp(deltas[:, 1:2] * _SIZE_VARIANCE) * anchor_sizes / 2
    centres, landmarks = positions[:, :1], positions[:, 2:]
    return library.concatenate([centres - half_sizes, centres + half_sizes, landmarks], axis=1)


def compute_iou(box: Floats, other_boxes: Floats) -> Floats:
    """Compute the intersection over union of one box with each of several.

    Args:
        box: `(4,)`, as (left, top, right, bottom), or one for each of `other_boxes`.
        other_boxes: `(box_count, 4)`.

    Returns:
        `(box_count,)`, from 0 to 1.
    """
    boxes = box.reshape(-1, 4)
    top_left = np.maximum(boxes[:, :2], other_boxes[:, :2])
    bottom_right = np.minimum(boxes[:, 2:], other_boxes[:, 2:])
    intersection_sizes = np.maximum(bottom_right - top_left, 0)
    intersections = intersection_sizes[:, 0] * intersection_sizes[:, 1]
    other_sizes = other_boxes[:, 2:] - other_boxes[:, :2]
    area = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    iou: Floats = intersections / (other_sizes[:, 0] * other_sizes[:, 1] + area - intersections)
    return iou


def _suppress_non_maxima(
    image_count: int,
    image_indices: NDArray[np.int64],
    logits: Floats,
    points: Floats,
    human_logits: Floats,
) -> list[list[ScoredPoints]]:
    """Apply NMS with box voting: a face's points are the softmax-weighted mean of its cluster's.

    Without voting, slight noise would change the top anchor and move the landmarks by pixels.
    Each iteration finds the next face of every image.
    """
    faces: list[list[ScoredPoints]] = [[] for _ in range(image_count)]
    values = np.column_stack([points.reshape(-1, 2 * POINT_COUNT), human_logits])
    boxes = values[:, :4].copy()
    remaining = np.lexsort((-logits, image_indices))
    while len(remaining):
        remaining_images = image_indices[remaining]
        top_positions = np.searchsorted(remaining_images, remaining_images)
        is_top = top_positions == np.arange(len(remaining))
        tops = remaining[top_positions]
        # A top anchor is in its cluster even if its box is degenerate, so that the loop terminates.
        in_cluster = is_top | (compute_iou(boxes[tops], boxes[remaining]) > NMS_IOU_THRESHOLD)
        members, starts = remaining[in_cluster], np.flatnonzero(is_top[in_cluster])
        weights = np.exp(VOTING_INVERSE_TEMPERATURE * (logits[members] - logits[tops[in_cluster]]))
        means = np.add.reduceat(weights[:, None] * values[members], starts)
        means /= np.add.reduceat(weights, starts)[:, None]
        for image_index, logit, mean_points, human_logit in zip(
            remaining_images[is_top].tolist(),
            logits[remaining[is_top]].tolist(),
            means[:, :-1].reshape(-1, POINT_COUNT, 2),
            means[:, -1].tolist(),
            strict=True,
        ):
            faces[image_index].append((logit, mean_points, human_logit))
        remaining = remaining[~in_cluster]
    return faces


@lru_cache(maxsize=32)
def _create_anchors(height: int, width: int) -> Floats:
    """Return `(anchor_count, 3)`: each anchor's centre x, centre y and side, in pixels."""
    levels = []
    for stride, sizes in zip(STRIDES, ANCHOR_SIZES, strict=True):
        y_centres = np.arange(stride / 2, height, stride)
        x_centres = np.arange(stride / 2, width, stride)
        y, x, side = np.meshgrid(y_centres, x_centres, sizes, indexing="ij")
        levels.append(np.stack([x, y, side], axis=-1).reshape(-1, 3))
    return np.concatenate(levels).astype(np.float32)
