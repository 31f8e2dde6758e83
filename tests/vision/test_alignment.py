import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from midface.vision.alignment import CROPS, are_landmarks_plausible, create_patch

TEMPLATE = np.array(CROPS["face"].landmarks)


@hypothesis.given(st.sampled_from(list(CROPS)), st.floats(0.8, 7), st.floats(-3.1, 3.1))
def test_warp_maps_the_landmarks_onto_the_template(crop_name, scale, angle):
    crop = CROPS[crop_name]
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    landmarks = (np.array(crop.landmarks) - 56) @ (scale * rotation) + 500
    image = Image.new("RGB", (1000, 1000))
    for x, y in landmarks:
        ImageDraw.Draw(image).circle((x, y), 2.5 * scale, "white")
    actual = create_patch(image, landmarks, crop).warp()
    assert actual.shape == (crop.height, crop.width, 3)
    assert all(actual[int(y), int(x), 0] > 120 for x, y in crop.landmarks)
    assert (actual[..., 0] > 120).mean() < 0.025


@pytest.mark.parametrize("scale", [2, 3.3, 6, 11])
def test_large_face_is_downsampled_without_aliasing(scale):
    stripes = np.zeros((1400, 1400, 3), np.uint8)
    stripes[:, ::2] = 255
    actual = create_patch(Image.fromarray(stripes), TEMPLATE * scale + 20.5, CROPS["face"]).warp()
    assert abs(actual.mean() - 127.5) < 10
    assert actual.std() < 30


@pytest.mark.parametrize(
    ("landmarks", "expected"),
    [(TEMPLATE, True), (TEMPLATE + 200, False), (np.zeros(10), False)],
    ids=["inside", "outside", "coincident"],
)
def test_plausible_landmarks_are_inside_the_image_and_not_coincident(landmarks, expected):
    assert are_landmarks_plausible(landmarks, 96, 112) is expected
