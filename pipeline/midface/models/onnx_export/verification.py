"""Trace `vision.detection.verification`, which decides whether a candidate is a human face."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from midface.models.onnx_export import candidates
from midface.models.onnx_export.arrays import argsort_descending, to_traced
from midface.models.onnx_export.candidates import BOX, HUMAN_LOGIT, LOGIT, QUARTER_TURNS
from midface.models.onnx_export.control_flow import map_rows, trace_branch
from midface.models.onnx_export.networks import Network
from midface.models.onnx_export.resampling import blur_pixels, get_image_size, render_region
from midface.vision.detection import verification
from midface.vision.detection.anchors import POINT_COUNT, compute_iou
from midface.vision.detection.candidates import Candidate
from midface.vision.detection.verification import MISSING_LOGIT, VIEW_SIDE
from midface.vision.detection.views import MIRRORED_POINT_ORDER, View
from midface.vision.engines.base import Array

# An upright face with a side of 1. The `scale` of its views is the face's side in them.
_UNIT_FACE = Candidate(0, np.arange(POINT_COUNT, dtype=np.float32).repeat(2).reshape(-1, 2), 0, 0)
_VIEW_SIZE = np.array([VIEW_SIDE, VIEW_SIDE], np.float32)


@dataclass(frozen=True)
class Verifier:
    """Verifies the candidates of `image` with the detector `network`."""

    network: Network
    image: Array

    def verify_candidate(self, face: Array) -> Array:
        """Trace `verify_candidates` for one `face`. One that it omits gets `MISSING_LOGIT`."""
        match = self._match_in_views(face, [verification.create_face_view(_UNIT_FACE)])[0]
        max_side = verification.MAX_VERIFIABLE_RELATIVE_SIDE * get_image_size(self.image).max()
        unmatched_logit = np.where(
            candidates.compute_side(face) > max_side,
            face[LOGIT] + verification.LOGIT_OFFSET,
            MISSING_LOGIT,
        )
        is_matched = match[LOGIT] > MISSING_LOGIT
        return trace_branch(
            is_matched & ~_is_conclusive(match),
            lambda: self._verify_rotations(match),
            lambda: np.where(is_matched, match, candidates.replace_logit(face, unmatched_logit)),
        )

    def _verify_rotations(self, face: Array) -> Array:
        rotated = self._match_in_views(face, verification.list_rotated_views(_UNIT_FACE))
        rotations = np.concatenate([face[None], rotated])
        upright_logits = map_rows(_get_upright_logit, rotations, 1)[:, 0]
        best_index = upright_logits.argmax()
        best = candidates.replace_logit(rotations[best_index], upright_logits[best_index])
        max_rotated_logit = rotations[~(best_index == np.arange(4)), LOGIT].max()
        return trace_branch(
            (best[LOGIT] > MISSING_LOGIT) & ~_is_conclusive(best),
            lambda: self._verify_variants(best, max_rotated_logit),
            lambda: best,
        )

    def _verify_variants(self, face: Array, max_rotated_logit: Array) -> Array:
        views = verification.list_variant_views(_UNIT_FACE)
        variants = self._match_in_views(face, views)
        side = candidates.compute_side(face)
        offsets = (candidates.get_points(variants) - candidates.get_points(face[None]))[:, 2:]
        shifts = np.where(
            variants[:, LOGIT] > MISSING_LOGIT,
            np.sqrt((offsets**2).sum(axis=2)).mean(axis=1) / side,
            verification.MISSING_LANDMARK_SHIFT,
        )
        middle_indices = argsort_descending(shifts)[[(len(views) - 1) // 2, len(views) // 2]]
        matches = np.concatenate([face[None], variants])
        logit = verification.correct_logit(
            matches[:, LOGIT].mean(),
            matches[:, HUMAN_LOGIT][matches[:, LOGIT] > MISSING_LOGIT].mean(),
            max_rotated_logit,
            shifts[middle_indices].mean(),
        )
        return candidates.replace_logit(face, logit - self._compute_prior_penalty(face))

    def _compute_prior_penalty(self, face: Array) -> Array:
        image_side = np.sqrt(get_image_size(self.image).prod())
        halving_count = np.log(image_side / candidates.compute_side(face)) / math.log(2)
        start, stop = verification.SMALL_FACE_HALVING_RANGE
        fraction = np.clip((halving_count - start) / (stop - start), 0, 1)
        rotation_penalty = np.where(face[QUARTER_TURNS] > 0, verification.ROTATED_FACE_PENALTY, 0)
        return verification.SMALL_FACE_PENALTY * fraction + rotation_penalty

    def _match_in_views(self, face: Array, unit_views: Sequence[View]) -> Array:
        """Return the match of `face` in each view, or `face` with `MISSING_LOGIT` if it has none.

        The views are the rows of a loop, so that the file has the network's nodes once for all.
        """
        blur_radii = sorted({view.blur_radius for view in unit_views} - {0})
        parameters = np.array(
            [
                (view.scale, view.quarter_turns, view.mirrored, view.blur_radius)
                for view in unit_views
            ],
            np.float32,
        )
        return map_rows(
            partial(self._match_in_view, face, blur_radii), parameters, candidates.COLUMN_COUNT
        )

    def _match_in_view(self, face: Array, blur_radii: Sequence[float], parameters: Array) -> Array:
        face_side, extra_turns, mirrored, blur_radius = (parameters[index] for index in range(4))
        turns = (face[QUARTER_TURNS] + extra_turns).astype(np.int64) % 4
        scale = face_side / candidates.compute_side(face)
        top_left = face[BOX].reshape(2, 2).mean(axis=0) - VIEW_SIDE / scale / 2
        pixels, origin, scale = render_region(self.image, top_left, scale, _VIEW_SIZE)
        for radius in blur_radii:
            pixels = trace_branch(
                blur_radius == radius,
                partial(blur_pixels, pixels, radius),
                partial(to_traced, pixels),
            )
        outputs = self.network(_orient_pixels(pixels, turns, mirrored > 0))
        faces = candidates.decode_candidates(outputs, _VIEW_SIZE, coarse=True)
        points = _restore_orientation(candidates.get_points(faces), turns, mirrored > 0)
        faces = candidates.replace_points(faces, origin + points / scale)
        faces = np.where(np.arange(candidates.COLUMN_COUNT) == QUARTER_TURNS, turns, faces)

        # The first row wins unless a candidate overlaps `face` enough.
        faces = np.concatenate([candidates.replace_logit(face, MISSING_LOGIT)[None], faces])
        ious = compute_iou(face[BOX], faces[1:, BOX])
        return faces[np.concatenate([[verification.MIN_MATCH_IOU], ious]).argmax()]


def _is_conclusive(face: Array) -> Array:
    return (face[LOGIT] >= verification.MIN_CONCLUSIVE_LOGIT) & candidates.is_confident(face)


def _get_upright_logit(face: Array) -> Array:
    roll_degrees, _ = candidates.measure_landmarks(face)
    is_upright = verification.are_measurements_upright(face[LOGIT], roll_degrees)
    return np.where(is_upright, face[LOGIT], MISSING_LOGIT)


def _orient_pixels(pixels: Array, turns: Array, is_mirrored: Array) -> Array:
    """Rotate the square `(1, side, side, 3)` counter-clockwise by quarter `turns`, then mirror."""
    transposed = trace_branch(turns % 2 == 1, lambda: pixels.transpose(0, 2, 1, 3), lambda: pixels)
    flipped = trace_branch(
        (turns == 1) | (turns == 2), lambda: transposed[:, ::-1], lambda: transposed
    )
    return trace_branch((turns >= 2) == is_mirrored, lambda: flipped, lambda: flipped[:, :, ::-1])


def _restore_orientation(points: Array, turns: Array, is_mirrored: Array) -> Array:
    """Undo `_orient_pixels` for `points` `(face_count, 7, 2)`."""
    centred = points - VIEW_SIDE / 2
    centred = np.where(is_mirrored, centred[:, MIRRORED_POINT_ORDER] * np.array([-1, 1]), centred)
    matrix = to_traced(candidates.QUARTER_TURN_MATRICES)[turns]
    points = centred[:, :, :1] * matrix[0] + centred[:, :, 1:] * matrix[1] + VIEW_SIDE / 2
    first, second = points[:, :1], points[:, 1:2]
    corners = [np.minimum(first, second), np.maximum(first, second)]
    return np.concatenate([*corners, points[:, 2:]], axis=1)
