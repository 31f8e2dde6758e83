import hypothesis
import numpy as np
from hypothesis import strategies as st
from PIL import Image

from midface.vision.alignment import CROPS, create_patch
from midface.vision.decoding import DecodedImage
from midface.vision.detection.views import PADDING_COLOUR, View, render_view
from midface.vision.device_images import DeviceImages


def create_random_patch(rng):
    crop = CROPS["face"]
    image = Image.fromarray(rng.integers(0, 256, (*rng.integers(1, 300, 2), 3), np.uint8))
    scale_rotation = rng.uniform(0.3, 3) * np.exp(1j * rng.uniform(-3, 3))
    translation = complex(*rng.uniform(-30, 300, 2))
    points = scale_rotation * (np.array(crop.landmarks) - 56) @ [1, 1j] + translation
    return create_patch(image, np.stack([points.real, points.imag], axis=1), crop)


@hypothesis.given(st.integers(0, 999))
def test_batched_warp_matches_pillow_inside_and_outside_the_image(seed):
    rng = np.random.default_rng(seed)
    patches = [create_random_patch(rng) for _ in range(3)]
    images = DeviceImages("cpu:0")
    images.warp_patches(patches[1:2])  # This image is then already on the device.
    actual = images.warp_patches([patches[0].trim(), *patches[1:]]).numpy()
    errors = np.abs(actual.astype(int) - [patch.warp() for patch in patches])
    assert (errors > 1).mean() < 1e-4  # Rounding can move a sample across the image's border.
    assert errors.mean() < 0.03


@hypothesis.given(st.lists(st.tuples(st.integers(33, 64), st.integers(65, 96)), min_size=1))
def test_padded_images_of_mixed_sizes_equal_their_rendered_views(shapes):
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)) for shape in shapes]
    actual = DeviceImages("cpu:0").pad_images(images, 64, 96, PADDING_COLOUR)
    expected = [
        render_view(DecodedImage(image), View((0, 0, *image.size), 1)).pixels for image in images
    ]
    assert np.array_equal(actual, expected)
