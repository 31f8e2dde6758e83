"""Trace the decoding, suppression and geometry of candidate faces.

This is the counterpart of `vision.detection.anchors` and `candidates`. A candidate is a float32
row with the fields of a `Candidate`, so that a loop can carry a table of them.
"""

import math

import numpy as np

from midface.models.onnx_export.arrays import (
    apply_operator,
    argsort_descending,
    create_range,
    to_traced,
)
from midface.models.onnx_export.control_flow import trace_loop
from midface.vision.detection.anchors import (
    ANCHOR_SIZES,
    NMS_IOU_THRESHOLD,
    POINT_COUNT,
    STRIDES,
    VOTING_INVERSE_TEMPERATURE,
    compute_iou,
    decode_points,
)
from midface.vision.detection.candidates import CONJUGATE_TEMPLATE, HALF_PROMINENCE_DISTANCE
from midface.vision.detection.verification import (
    LOGIT_OFFSET,
    MISSING_LOGIT,
    are_measurements_confident,
)
from midface.vision.engines.base import Array

# The columns of a row.
LOGIT, HUMAN_LOGIT, QUARTER_TURNS = range(3)
POINTS, BOX, LANDMARKS = slice(3, None), slice(3, 7), slice(7, None)
COLUMN_COUNT = 3 + 2 * POINT_COUNT
NO_CANDIDATES = np.empty((0, COLUMN_COUNT), np.float32)

# `points @ QUARTER_TURN_MATRICES[k]` undoes k counter-clockwise quarter turns about the origin.
QUARTER_TURN_MATRICES = np.array(
    [np.linalg.matrix_power([[0, 1], [-1, 0]], turns) for turns in range(4)], np.float32
)


def decode_candidates(outputs: Array, view_size: Array, *, coarse: bool = False) -> Array:
    """Trace `run_detection` after the network.

    Args:
        outputs: `(1, anchor_count, 16)`, from `AnchorScores` with every pyramid level.
        view_size: The `(width, height)` of its input.
        coarse: Whether to ignore the finest level.

    Returns:
        The candidates in view coordinates, in descending order of logit.
    """
    anchors = _create_anchors(to_traced(view_size), first_level=int(coarse))
    outputs = outputs[0, -anchors.shape[0] :]
    is_candidate = outputs[:, 0] >= MISSING_LOGIT
    outputs = outputs[is_candidate]
    points = decode_points(outputs, anchors[is_candidate]).reshape(-1, 2 * POINT_COUNT)
    logits = outputs[:, :1]
    rows = np.concatenate([logits, outputs[:, -1:], 0 * logits, points], axis=1)
    return _suppress_non_maxima(sort_by_logit(rows))


def sort_by_logit(faces: Array) -> Array:
    """Return `faces` in descending order of logit."""
    return faces[argsort_descending(faces[:, LOGIT])]


def replace_logit(face: Array, logit: Array) -> Array:
    """Return `face` with another `logit`."""
    return np.where(np.arange(COLUMN_COUNT) == LOGIT, logit, face)


def get_points(faces: Array) -> Array:
    """Return `(face_count, 7, 2)`: two box corners and five landmarks."""
    return faces[:, POINTS].reshape(-1, POINT_COUNT, 2)


def replace_points(faces: Array, points: Array) -> Array:
    """Return `faces` with the `points` `(face_count, 7, 2)`."""
    return np.concatenate([faces[:, : POINTS.start], points.reshape(-1, 2 * POINT_COUNT)], axis=1)


def compute_sides(faces: Array) -> Array:
    """Return the `Candidate.side` of each of `faces`."""
    boxes = faces[:, BOX]
    return np.sqrt((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


def compute_side(face: Array) -> Array:
    """Return the `Candidate.side` of one `face`."""
    return compute_sides(face[None])[0]


def compute_scores(logits: Array) -> Array:
    """Trace `compute_score`."""
    return apply_operator("Sigmoid", logits - LOGIT_OFFSET)


def compute_prominences(faces: Array, image_size: Array) -> Array:
    """Trace `compute_prominence` for each of `faces`."""
    boxes = faces[:, BOX]
    squares = ((boxes[:, :2] + boxes[:, 2:] - image_size) / 2) ** 2
    distances = np.sqrt((squares[:, 0] + squares[:, 1]) / (image_size**2).sum())
    return compute_sides(faces) / (1 + np.minimum(distances / HALF_PROMINENCE_DISTANCE, 1) ** 2)


def compute_overlaps(face: Array, others: Array) -> tuple[Array, Array]:
    """Return each intersection as a fraction of the area of `face`, and of the other box."""
    ious = compute_iou(face[BOX], others[:, BOX])
    area, other_areas = compute_side(face) ** 2, compute_sides(others) ** 2
    intersections = ious * (area + other_areas) / (1 + ious)
    return intersections / area, intersections / other_areas


def measure_landmarks(face: Array) -> tuple[Array, Array]:
    """Trace `Candidate.measure_landmarks`, which returns the roll and the shape error."""
    landmarks = face[LANDMARKS].reshape(-1, 2)
    centred = landmarks - landmarks.mean(axis=0)
    # The real and imaginary parts of the product with the template, summed over the points.
    factors = np.outer(CONJUGATE_TEMPLATE, (1, 1j)).ravel()
    product = centred.reshape(-1) @ np.stack([factors.real, factors.imag], axis=1)
    correlation = product / np.maximum(np.sqrt((centred**2).sum()), np.finfo(np.float32).tiny)
    magnitude = np.sqrt((correlation**2).sum())
    upright_direction = to_traced(QUARTER_TURN_MATRICES[:, 0])[face[QUARTER_TURNS].astype(np.int64)]
    cosine = (correlation * upright_direction).sum() / magnitude
    roll_degrees = np.arccos(np.clip(cosine, -1, 1)) * math.degrees(1)
    return roll_degrees, np.sqrt(np.maximum(1 - magnitude**2, 0))


def is_confident(face: Array) -> Array:
    """Trace `verification.is_confident`."""
    return are_measurements_confident(face[LOGIT], *measure_landmarks(face))


def _create_anchors(view_size: Array, first_level: int) -> Array:
    """Return `(anchor_count, 3)`: each anchor's centre x, centre y and side, in pixels."""
    levels = []
    for stride, sides in list(zip(STRIDES, ANCHOR_SIZES, strict=True))[first_level:]:
        x = (create_range(view_size[0] / stride) + 0.5) * stride
        y = (create_range(view_size[1] / stride) + 0.5) * stride
        x_axis, y_axis, side_axis = np.eye(3)
        anchors = y[:, None, None, None] * y_axis + (
            x[:, None, None] * x_axis + np.outer(sides, side_axis)
        )
        levels.append(anchors.reshape(-1, 3))
    return np.concatenate(levels)


def _suppress_non_maxima(rows: Array) -> Array:
    """Apply NMS with box voting to `rows`, which are in descending order of logit."""

    def merge_top_cluster(faces: Array, remaining: Array) -> tuple[Array, Array]:
        top = remaining[0]
        is_top = create_range(remaining.shape[0]) == 0  # Its IoU is NaN if its box is degenerate.
        in_cluster = is_top | (compute_iou(top[BOX], remaining[:, BOX]) > NMS_IOU_THRESHOLD)
        cluster = remaining[in_cluster]
        weights = np.exp(VOTING_INVERSE_TEMPERATURE * (cluster[:, LOGIT] - top[LOGIT]))
        face = replace_logit((weights / weights.sum()) @ cluster, top[LOGIT])
        return np.concatenate([faces, face[None]]), remaining[~in_cluster]

    faces, _ = trace_loop(
        lambda _, remaining: remaining.shape[0] > 0, merge_top_cluster, NO_CANDIDATES, rows
    )
    return faces
