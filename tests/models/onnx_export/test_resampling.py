import numpy as np
import pytest
from PIL import Image

from midface.models.onnx_export.arrays import to_traced
from midface.models.onnx_export.resampling import align_face, blur_pixels, render_region
from midface.vision.alignment import CROPS, create_patch
from midface.vision.decoding import DecodedImage
from midface.vision.detection.views import View, render_view
from tests.models.onnx_export.sessions import run_traced

NOISE = np.random.default_rng(0).integers(0, 256, (600, 500, 3), np.uint8)
# The noise aliases unless it is filtered, and the smooth part shows a shift.
SMOOTH = np.asarray(Image.fromarray(NOISE[:24, :20]).resize((500, 600)))
PIXELS = NOISE // 2 + SMOOTH // 2


@pytest.mark.parametrize(
    ("scale_rotation", "translation", "tolerance"),
    [(0.4 + 0.1j, 200 + 99j, 0.05), (1.4j, 60 - 30j, 0.05), (4 + 1j, 150 + 20j, 3), (9, -150, 3)],
    ids=["small", "across the border", "downscaled", "larger than the image"],
)
def test_aligned_crop_matches_pillow(scale_rotation, translation, tolerance):
    crop = CROPS["face"]
    points = (
        np.array(crop.landmarks) @ (1, 1j) + [1, -1j, 2, 0, 1j]
    ) * scale_rotation + translation
    landmarks = np.stack([points.real, points.imag], axis=1).astype(np.float32)
    expected = create_patch(Image.fromarray(PIXELS), landmarks, crop).warp()
    actual = run_traced(lambda *inputs: align_face(*inputs, crop), PIXELS, landmarks)
    assert np.abs(actual[0] - expected).mean() < tolerance


@pytest.mark.parametrize(
    "view",
    [
        View((-20, 560, 44, 624), 2),
        View((0, 0, 384, 384), 1 / 3),
        View((10, 10, 138, 138), 1, blur_radius=2),
    ],
    ids=["magnified and padded", "downscaled", "blurred"],
)
def test_region_matches_the_detectors_view(view):
    def render_pixels(image):
        arguments = view.box[:2], view.scale, (128, 128)
        pixels, _, _ = render_region(image, *(to_traced(np.float32(value)) for value in arguments))
        return blur_pixels(pixels, view.blur_radius) if view.blur_radius else pixels

    expected = render_view(DecodedImage(Image.fromarray(PIXELS)), view).pixels
    assert np.abs(run_traced(render_pixels, PIXELS)[0] - expected).mean() < 1
