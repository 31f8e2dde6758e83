"""The detector's views, ranking and verification, with a simulated network."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from PIL import Image

from midface.vision.alignment import CROPS
from midface.vision.decoding import DecodedImage
from midface.vision.detection.candidates import Candidate, compute_prominence
from midface.vision.detection.search import FaceSearch
from midface.vision.detection.views import View, list_tiles, render_view

FACE_POINTS = np.array([(8, 10), (88, 112), *CROPS["face"].landmarks], np.float32)


@pytest.mark.parametrize(("quarter_turns", "mirrored"), [*product(range(4), (False, True))])
def test_view_points_map_to_their_image_pixels(quarter_turns, mirrored):
    image = Image.new("RGB", (200, 120))
    image.paste("white", (130, 40, 134, 44))
    view = View((100, -10, 180, 110), 0.5, 16, quarter_turns=quarter_turns, mirrored=mirrored)
    rendered = render_view(DecodedImage(image), view)
    centre = np.argwhere(rendered.pixels[..., 2] > 150).mean(axis=0)[::-1] + 0.5
    actual = rendered.map_to_image(np.array([centre - 1, centre + 1, *[centre] * 5], np.float32))
    assert np.allclose(actual, [(130, 40), (134, 44), *[(132, 42)] * 5], atol=0.1)


@pytest.mark.parametrize("image_size", [(1, 1), (1024, 1025), (4000, 3000), (20000, 100)])
@pytest.mark.parametrize("scale", [0.3, 1])
def test_tiles_are_bounded_and_overlap_by_128_pixels(image_size, scale):
    tiles = np.array(list_tiles(image_size, scale))
    for axis, image_side in enumerate(image_size):
        starts, stops = np.unique(tiles[:, axis::2], axis=0).T
        assert (starts[0], stops[-1]) == (0, image_side)
        assert ((stops - starts) * scale <= 1024).all()
        assert ((stops[:-1] - starts[1:]) * scale >= 128).all()


def test_landmark_measures_match_a_least_squares_fit():
    points = np.random.default_rng(0).normal(size=(7, 2)).astype(np.float32)
    template, landmarks = ((p - p.mean(axis=0)) @ (1, 1j) for p in (FACE_POINTS[2:], points[2:]))
    (scale_rotation,), (residual,), *_ = np.linalg.lstsq(template[:, None], landmarks)
    expected = abs(np.angle(scale_rotation, deg=True)), residual**0.5 / np.linalg.norm(landmarks)
    assert Candidate(0, points, 0, 0).measure_landmarks() == pytest.approx(expected, rel=1e-4)


def test_central_face_outranks_a_peripheral_one_of_up_to_twice_its_side():
    def get_prominence(left, top, side):
        return compute_prominence(np.array([left, top, left + side, top + side]), (1000, 1000))

    assert get_prominence(0, 0, 210) > get_prominence(450, 450, 100) > get_prominence(0, 0, 190)


def search_image(logits, *, quarter_turns=0, min_score=0.5):
    """Search an image with one pattern, whose logit at each view rotation is in `logits`.

    Returns:
        The faces, and the number of views that the search requested.
    """
    offsets = (FACE_POINTS - (48, 61)) @ (1, 1j) * 1j**quarter_turns
    points = np.stack([offsets.real, offsets.imag], axis=1).astype(np.float32) + 125
    points[:2].sort(axis=0)
    pattern = Candidate(0, points, 0, 0)
    search = FaceSearch((250, 250), 640, min_score, all_faces=False)
    coroutine, results, view_count = search.run(), None, 0
    while True:
        try:
            views = coroutine.send(results)
        except StopIteration:
            return search.faces, view_count
        view_count += len(views)
        rotations = (view.quarter_turns for view in views)
        results = [[replace(pattern, logit=logits[k], quarter_turns=k)] for k in rotations]


def test_confident_upright_face_costs_one_view():
    faces, view_count = search_image([8, 5, 5, 5])
    assert (len(faces), view_count) == (1, 1)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_face_that_is_not_upright_is_found_at_its_rotation(quarter_turns):
    (face,), _ = search_image(np.roll([9, 6, 6, 6], quarter_turns), quarter_turns=quarter_turns)
    assert face.quarter_turns == quarter_turns


def test_doubtful_pattern_is_a_face_only_if_rotation_lowers_its_logit():
    assert len(search_image([3, -3, -3, -3])[0]) == 1
    assert search_image([3, 3, 3, 3])[0] == []
    assert len(search_image([3, 3, 3, 3], min_score=0.1)[0]) == 1
