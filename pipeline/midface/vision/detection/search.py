"""Search one image for faces, at as few scales and rotations as its content allows."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, compress

from midface.vision.detection.candidates import (
    Candidate,
    ViewCoroutine,
    compute_ious,
    compute_overlaps,
    compute_prominence,
)
from midface.vision.detection.verification import (
    compute_score,
    is_confident,
    verify_candidates,
)
from midface.vision.detection.views import View, list_tiles

# Sides and margins are in pixels of the network's input.
_CLOSE_UP_IMAGE_SIDE = 128
_CLOSE_UP_MARGIN = 64
_MAX_FINE_LEVEL_FACE_SIDE = 56  # The finest pyramid level detects no larger face.
_MIN_RELIABLE_FACE_SIDE = 32
_SCALE_STEP = 3  # A face that the previous scale missed is then smaller than the tiles' overlap.

# A candidate below this logit is verified only if no other pass could detect it better.
WEAK_LOGIT = -1
MIN_WEAK_FACE_SIDE = 20
_MIN_REPEAT_IOU = 0.5
MIN_DUPLICATE_OVERLAP = 0.6  # as a fraction of the area of the duplicate's box


class FaceSearch:
    """The search of one image. It requests views, and neither renders nor runs them.

    Args:
        image_size: `(width, height)`.
        size: The maximum side of the image in the first pass, in pixels.
        min_score: The minimum score of a face.
        all_faces: Whether to continue after the most prominent face is known.

    Attributes:
        faces: The faces found so far, in descending order of prominence.
    """

    def __init__(
        self, image_size: tuple[int, int], size: int, min_score: float, *, all_faces: bool
    ) -> None:
        self.image_size = image_size
        self.faces: list[Candidate] = []
        self._min_score = min_score
        self._all_faces = all_faces
        self._whole_view = View((0, 0, *image_size), min(size / max(image_size), 1))
        self._rejected: list[Candidate] = []
        self._quarter_turns = 0  # The rotation at which the most prominent face is upright.

    def run(self) -> ViewCoroutine[None]:
        """Fill `faces`."""
        whole_view = self._whole_view
        if whole_view.scale == 1 and not self._all_faces:
            yield from self._run_quick_pass()
            if self._is_subject_final(_MAX_FINE_LEVEL_FACE_SIDE) and not self._quarter_turns:
                return

        # A face that fills the image is detected only with a margin around it.
        close_up_scale = _CLOSE_UP_IMAGE_SIDE / max(self.image_size)
        close_up = View(whole_view.box, close_up_scale, _CLOSE_UP_MARGIN, coarse=True)
        pending_turns = [0, 1, 3, 2]
        while pending_turns and (not self.faces or self._quarter_turns in pending_turns):
            turns = self._quarter_turns if self.faces else pending_turns[0]
            pending_turns.remove(turns)
            # These passes are more accurate than a coarse or wrongly rotated one, so they go first.
            earlier_faces, self.faces = self.faces, []
            for view in (whole_view, close_up):
                yield from self._run_pass([replace(view, quarter_turns=turns)])
            self._add_faces(earlier_faces)

        scale = whole_view.scale
        while scale < 1 and not self._is_subject_final(_MIN_RELIABLE_FACE_SIDE / scale):
            scale = min(scale * _SCALE_STEP, 1)
            tiles = list_tiles(self.image_size, scale)
            turns = self._quarter_turns
            yield from self._run_pass([View(tile, scale, quarter_turns=turns) for tile in tiles])

    def _run_quick_pass(self) -> ViewCoroutine[None]:
        """Run the coarse network, and verify only the candidates that could be the subject."""
        (candidates,) = yield [replace(self._whole_view, coarse=True)]
        for face in sorted(candidates, key=self._compute_prominence, reverse=True):
            if self._is_subject_final(self._compute_prominence(face)) or self._is_final(face):
                self._add_faces([face])
            elif self._is_new(face):
                yield from self._verify_and_add([face])

    def _run_pass(self, views: list[View]) -> ViewCoroutine[None]:
        """Add the new faces in `views`, which have one scale."""
        candidates = sorted(chain.from_iterable((yield views)), key=lambda face: -face.logit)
        is_full_resolution = views[0].scale == 1 and not views[0].margin
        if is_full_resolution and len(views) == 1:  # A tile's border may cut through a face.
            self._add_faces(filter(self._is_final, candidates))
        verify_weak = is_full_resolution and views[0].quarter_turns == self._quarter_turns
        # In a large image, an earlier pass has shown the network each larger face.
        max_weak_side = _MAX_FINE_LEVEL_FACE_SIDE if self._whole_view.scale < 1 else math.inf

        def needs_verification(face: Candidate) -> bool:
            if face.logit >= WEAK_LOGIT:
                return True
            return (
                verify_weak
                and MIN_WEAK_FACE_SIDE <= face.side <= max_weak_side
                and not self._is_subject_final(self._compute_prominence(face))
            )

        yield from self._verify_and_add(
            [face for face in candidates if needs_verification(face) and self._is_new(face)]
        )

    def _verify_and_add(self, candidates: list[Candidate]) -> ViewCoroutine[None]:
        verified = yield from verify_candidates(candidates, self.image_size)
        self._rejected += [face for face in verified if not self._is_accepted(face)]
        self._add_faces(sorted(verified, key=lambda face: -face.logit))

    def _is_final(self, face: Candidate) -> bool:
        """Return whether a `face` from a full-resolution view needs no other view."""
        width, height = self.image_size
        # Landmarks are inaccurate on a face without a margin around it.
        return is_confident(face) and face.side**2 <= width * height / 2

    def _add_faces(self, candidates: Iterable[Candidate]) -> None:
        for face in candidates:
            if not self._is_accepted(face):
                continue
            if not self.faces:
                self.faces = [face]
            elif not self._is_duplicate(face):
                # A view that cuts through a face detects a part of it, which `face` replaces.
                is_part = compute_overlaps(face, self.faces)[1] > MIN_DUPLICATE_OVERLAP
                self.faces = [*compress(self.faces, ~is_part), face]
        self.faces.sort(key=self._compute_prominence, reverse=True)
        if self.faces:
            self._quarter_turns = self.faces[0].quarter_turns

    def _compute_prominence(self, face: Candidate) -> float:
        return compute_prominence(face.box, self.image_size)

    def _is_subject_final(self, max_other_prominence: float) -> bool:
        """Return whether a face of at most `max_other_prominence` cannot change the result."""
        if self._all_faces or not self.faces:
            return False
        return self._compute_prominence(self.faces[0]) >= max_other_prominence

    def _is_accepted(self, face: Candidate) -> bool:
        return compute_score(face.logit) >= self._min_score and self._intersects_image(face)

    def _intersects_image(self, face: Candidate) -> bool:
        left, top, right, bottom = face.box.tolist()
        width, height = self.image_size
        return bool(max(left, 0) < min(right, width) and max(top, 0) < min(bottom, height))

    def _is_new(self, face: Candidate) -> bool:
        """Return whether `face` is in the image, and was neither accepted nor rejected before.

        A confident `face` overrides a rejection, which may have been at the wrong rotation.
        """
        is_repeat = (compute_ious(face, self._rejected) > _MIN_REPEAT_IOU).any()
        return (
            self._intersects_image(face)
            and not self._is_duplicate(face)
            and (is_confident(face) or not is_repeat)
        )

    def _is_duplicate(self, face: Candidate) -> bool:
        """Return whether `face` is an accepted face, or the part of one that a tile contains."""
        return bool((compute_overlaps(face, self.faces)[0] > MIN_DUPLICATE_OVERLAP).any())
