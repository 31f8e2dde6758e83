"""Trace the first pass of `FaceSearch` with `all_faces`: the whole image, upright, at one scale."""

import numpy as np

from midface.config.job import AlignSettings
from midface.models.onnx_export import candidates
from midface.models.onnx_export.arrays import argsort_descending
from midface.models.onnx_export.candidates import BOX, LOGIT
from midface.models.onnx_export.control_flow import map_rows, reduce_rows, trace_branch
from midface.models.onnx_export.networks import Network
from midface.models.onnx_export.resampling import get_image_size, render_region
from midface.models.onnx_export.verification import Verifier
from midface.vision.detection.anchors import STRIDES
from midface.vision.detection.search import MIN_DUPLICATE_OVERLAP, MIN_WEAK_FACE_SIDE, WEAK_LOGIT
from midface.vision.detection.verification import MISSING_LOGIT
from midface.vision.engines.base import Array


def detect_faces(network: Network, image: Array, settings: AlignSettings) -> Array:
    """Return the faces of `image`, as rows of `candidates`, in descending order of prominence."""
    image_size = get_image_size(image)
    scale = np.minimum(settings.size / image_size.max(), 1)
    is_full_resolution = scale == 1
    view_size = np.ceil(np.maximum(np.rint(image_size * scale), 1) / STRIDES[-1]) * STRIDES[-1]
    pixels, _, exact_scale = render_region(image, np.zeros(2), scale, view_size)
    detections = candidates.decode_candidates(network(pixels), view_size)
    detections = candidates.replace_points(
        detections, candidates.get_points(detections) / exact_scale
    )

    def add_face(faces: Array, face: Array, is_eligible: Array = True) -> Array:
        has_min_score = candidates.compute_scores(face[LOGIT]) >= settings.min_score
        is_part = candidates.compute_overlaps(face, faces)[1] > MIN_DUPLICATE_OVERLAP
        return trace_branch(
            is_eligible & has_min_score & _is_new(face, faces, image_size),
            lambda: np.concatenate([faces[~is_part], face[None]]),
            lambda: faces,
        )

    def add_if_final(faces: Array, face: Array) -> Array:
        has_margin = candidates.compute_side(face) ** 2 <= image_size.prod() / 2
        return add_face(
            faces, face, is_full_resolution & has_margin & candidates.is_confident(face)
        )

    final_faces = reduce_rows(add_if_final, detections, candidates.NO_CANDIDATES)

    def verify_if_needed(face: Array) -> Array:
        verify_weak = is_full_resolution & (candidates.compute_side(face) >= MIN_WEAK_FACE_SIDE)
        return trace_branch(
            ((face[LOGIT] >= WEAK_LOGIT) | verify_weak) & _is_new(face, final_faces, image_size),
            lambda: Verifier(network, image).verify_candidate(face),
            lambda: candidates.replace_logit(face, MISSING_LOGIT),
        )

    verified = map_rows(verify_if_needed, detections, candidates.COLUMN_COUNT)
    faces = reduce_rows(add_face, candidates.sort_by_logit(verified), final_faces)
    return faces[argsort_descending(candidates.compute_prominences(faces, image_size))]


def _is_new(face: Array, faces: Array, image_size: Array) -> Array:
    """Return whether `face` intersects the image, and is neither one of `faces` nor part of one."""
    corners = np.clip(face[BOX].reshape(2, 2), 0, image_size)
    is_duplicate = (candidates.compute_overlaps(face, faces)[0] > MIN_DUPLICATE_OVERLAP).any()
    return ((corners[1] - corners[0]).min() > 0) & ~is_duplicate
