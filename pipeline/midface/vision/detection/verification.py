"""Decide whether a candidate is a human face, and at which rotation it is upright."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean, median

import numpy as np

from midface.vision.detection.candidates import Candidate, ViewCoroutine, compute_ious
from midface.vision.detection.views import View
from midface.vision.engines.base import Array

# The network gives a face of 32 pixels a low probability until verification magnifies it.
MIN_CANDIDATE_SCORE = 0.03
MISSING_LOGIT = math.log(MIN_CANDIDATE_SCORE / (1 - MIN_CANDIDATE_SCORE))

# The logit that is reported as a score of 0.5. Animal faces often reach logits of 0 to 3.
LOGIT_OFFSET = 3.5

_MIN_CONFIDENT_LOGIT = 5
MIN_CONCLUSIVE_LOGIT = 7  # Magnification raises the logits of animal faces too.
_MAX_CONFIDENT_ROLL_DEGREES = 35
# An upside-down face can get upright landmarks, but they are distorted. So are a profile's.
_MAX_CONFIDENT_SHAPE_ERROR = 0.35
_MAX_CONCLUSIVE_SHAPE_ERROR = 0.5
_MIN_UPRIGHT_LOGIT = -2
_MAX_UPRIGHT_ROLL_DEGREES = 60

# Tuned with the MobileNet weights. docs/detection.md describes the data.
_ROTATED_LOGIT_WEIGHT = 0.5
_TYPICAL_ROTATED_LOGIT = 3
_LANDMARK_SHIFT_WEIGHT = 15  # A shift is a fraction of the face's side.
MISSING_LANDMARK_SHIFT = 0.3
_HUMAN_LOGIT_WEIGHT, _MAX_HUMAN_LOGIT = 0.5, 4  # The probe cannot overrule a clear result.
SMALL_FACE_HALVING_RANGE = (1.5, 2.5)  # From 35% to 18% of the image's side.
SMALL_FACE_PENALTY = 2
ROTATED_FACE_PENALTY = 1.5

# In pixels of the network's input.
VIEW_SIDE = 224
_FACE_SIDE = 112
_ZOOMED_FACE_SIDE = 140
_BLUR_RADIUS = 2

MIN_MATCH_IOU = 0.3
MAX_VERIFIABLE_RELATIVE_SIDE = 3  # as a multiple of the image's longer side

_Matches = list[Candidate | None]  # One face as detected in each of several views, if it was.


def compute_score(logit: float) -> float:
    """Convert `Candidate.logit` to the score from 0 to 1 that `min_score` applies to."""
    return (1 + math.tanh((logit - LOGIT_OFFSET) / 2)) / 2


def is_confident(face: Candidate) -> bool:
    """Return whether `face` has a high logit and the landmarks of an upright face."""
    if face.logit < _MIN_CONFIDENT_LOGIT:
        return False
    return bool(are_measurements_confident(face.logit, *face.measure_landmarks()))


# The next three functions have no branches, so that the ONNX export can trace them.


def are_measurements_confident(logit: Array, roll_degrees: Array, shape_error: Array) -> Array:
    """Return `is_confident` from a face's logit and its `measure_landmarks`."""
    is_frontal = (logit >= _MIN_CONFIDENT_LOGIT) & (shape_error <= _MAX_CONFIDENT_SHAPE_ERROR)
    is_conclusive = (logit >= MIN_CONCLUSIVE_LOGIT) & (shape_error <= _MAX_CONCLUSIVE_SHAPE_ERROR)
    return (roll_degrees <= _MAX_CONFIDENT_ROLL_DEGREES) & (is_frontal | is_conclusive)


def are_measurements_upright(logit: Array, roll_degrees: Array) -> Array:
    """Return whether a face with this logit and roll may be upright in its view."""
    return (logit > _MIN_UPRIGHT_LOGIT) & (roll_degrees <= _MAX_UPRIGHT_ROLL_DEGREES)


def correct_logit(
    mean_logit: Array, human_logit: Array, max_rotated_logit: Array, landmark_shift: Array
) -> Array:
    """Correct the mean logit of a face's upright views for three signs of a false detection.

    Unlike a human face, an animal's face or a texture scores almost as high when it is rotated,
    its landmarks move between views, and its human logit is negative.
    """
    return (
        mean_logit
        + _HUMAN_LOGIT_WEIGHT * np.clip(human_logit, -_MAX_HUMAN_LOGIT, _MAX_HUMAN_LOGIT)
        - _ROTATED_LOGIT_WEIGHT * (max_rotated_logit - _TYPICAL_ROTATED_LOGIT)
        - _LANDMARK_SHIFT_WEIGHT * landmark_shift
    )


def verify_candidates(
    candidates: Sequence[Candidate], image_size: tuple[int, int]
) -> ViewCoroutine[list[Candidate]]:
    """Detect each candidate again: magnified, then rotated, then in variants of its best rotation.

    A candidate skips the remaining steps once its logit is conclusive.

    Returns:
        The candidates that are upright at some rotation, with refined points and verified logits.
    """
    refined_matches = yield from _match_in_views(candidates, lambda face: [create_face_view(face)])
    verified, doubtful = _split_conclusive([match for (match,) in refined_matches if match])
    for face, (match,) in zip(candidates, refined_matches, strict=True):
        # The view of a box that is far larger than the image is mostly padding, so it refutes
        # nothing. The network's own probability becomes the score.
        if not match and face.side > MAX_VERIFIABLE_RELATIVE_SIDE * max(image_size):
            verified.append(replace(face, logit=face.logit + LOGIT_OFFSET))

    rotated_matches = yield from _match_in_views(doubtful, list_rotated_views)
    max_rotated_logits: dict[Candidate, float] = {}
    for face, matches in zip(doubtful, rotated_matches, strict=True):
        rotations = [face, *matches]
        upright = [match for match in rotations if match and _is_upright(match)]
        if best := max(upright, key=_get_logit, default=None):
            rotations.remove(best)
            max_rotated_logits[best] = max(map(_get_logit, rotations))
    conclusive, doubtful = _split_conclusive(list(max_rotated_logits))
    verified += conclusive

    variant_matches = yield from _match_in_views(doubtful, list_variant_views)
    for face, variants in zip(doubtful, variant_matches, strict=True):
        logit = _combine_logits(face, variants, max_rotated_logits[face])
        verified.append(replace(face, logit=logit - _compute_prior_penalty(face, image_size)))
    return verified


def _split_conclusive(faces: list[Candidate]) -> tuple[list[Candidate], list[Candidate]]:
    """Return the magnified `faces` that are beyond doubt, and the others."""
    conclusive = [
        face for face in faces if face.logit >= MIN_CONCLUSIVE_LOGIT and is_confident(face)
    ]
    return conclusive, [face for face in faces if face not in conclusive]


def _combine_logits(face: Candidate, variants: _Matches, max_rotated_logit: float) -> float:
    """Return the `correct_logit` of `face` and its upright `variants`."""
    landmark_shift = median(
        float(np.linalg.norm(variant.points[2:] - face.points[2:], axis=1).mean()) / face.side
        if variant
        else MISSING_LANDMARK_SHIFT
        for variant in variants
    )
    human_logit = fmean(match.human_logit for match in (face, *variants) if match)
    mean_logit = fmean(map(_get_logit, [face, *variants]))
    return float(correct_logit(mean_logit, human_logit, max_rotated_logit, landmark_shift))


def _compute_prior_penalty(face: Candidate, image_size: tuple[int, int]) -> float:
    """Penalize a small or rotated face, since an image has many more such regions to test."""
    halving_count = math.log2(math.sqrt(math.prod(image_size)) / face.side)
    penalty = float(np.interp(halving_count, SMALL_FACE_HALVING_RANGE, (0, SMALL_FACE_PENALTY)))
    return penalty + ROTATED_FACE_PENALTY if face.quarter_turns else penalty


def _is_upright(face: Candidate) -> bool:
    roll_degrees, _ = face.measure_landmarks()
    return bool(are_measurements_upright(face.logit, roll_degrees))


def _get_logit(match: Candidate | None) -> float:
    return match.logit if match else MISSING_LOGIT


def _match_in_views(
    faces: Sequence[Candidate], list_views: Callable[[Candidate], list[View]]
) -> ViewCoroutine[list[_Matches]]:
    """Return the match of each face in each of its views."""
    face_views = [list_views(face) for face in faces]
    results = iter((yield list(chain.from_iterable(face_views))) if faces else [])
    return [
        [_find_match(face, next(results)) for _ in views]
        for face, views in zip(faces, face_views, strict=True)
    ]


def list_rotated_views(face: Candidate) -> list[View]:
    """Return the views of `face` at the other three rotations."""
    view = create_face_view(face)
    return [replace(view, quarter_turns=(view.quarter_turns + turns) % 4) for turns in (1, 2, 3)]


def list_variant_views(face: Candidate) -> list[View]:
    """Return the mirrored, blurred and enlarged views of `face`."""
    view, zoomed_view = create_face_view(face), create_face_view(face, _ZOOMED_FACE_SIDE)
    return [
        replace(view, mirrored=True),
        replace(view, blur_radius=_BLUR_RADIUS),
        zoomed_view,
        replace(zoomed_view, mirrored=True, blur_radius=_BLUR_RADIUS),
    ]


def create_face_view(face: Candidate, face_side: int = _FACE_SIDE) -> View:
    """Return the verification view in which `face` is centred, upright and `face_side` pixels."""
    x, y = face.points[:2].mean(axis=0).tolist()
    radius = face.side * VIEW_SIDE / face_side / 2
    box = (x - radius, y - radius, x + radius, y + radius)
    return View(box, face_side / face.side, quarter_turns=face.quarter_turns, coarse=True)


def _find_match(face: Candidate, candidates: list[Candidate]) -> Candidate | None:
    """Return the candidate with the highest IoU with `face`, or None if none overlaps enough."""
    ious = compute_ious(face, candidates)
    return candidates[ious.argmax()] if ious.max(initial=0) > MIN_MATCH_IOU else None
