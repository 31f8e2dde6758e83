"""Trace the resampling of an image: the detector's inputs, and aligned crops.

An image is uint8 `(height, width, 3)`. Only a region that is already resized becomes float32, so
that memory does not grow with the image. Sizes and points are `(x, y)`.
"""

import math

import numpy as np

from midface.models.onnx_export.arrays import apply_operator
from midface.vision.alignment import FILTERED_SCALE, MAX_UNFILTERED_SCALE, Crop
from midface.vision.detection.views import PADDING_COLOUR
from midface.vision.device_images import TRUNCATION_EPSILON
from midface.vision.engines.base import Array

_BLUR_STANDARD_DEVIATIONS = 3  # The half-width of the Gaussian kernel.
_SIZE_EPSILON = 0.01  # Resize rounds `side * scale` down.


def get_image_size(image: Array) -> Array:
    """Return `(width, height)` as float32."""
    return image.shape[[1, 0]].astype(np.float32)


def add_colour(pixels: Array, colour: Array) -> Array:
    """Add `colour` `(3,)` to `pixels` `(1, height, width, 3)`."""
    # onnxruntime adds a row of pixels far faster than it adds one pixel at a time.
    return pixels + apply_operator("Expand", colour, pixels.shape[2:])


def render_region(
    image: Array, top_left: Array, scale: Array, view_size: Array
) -> tuple[Array, Array, Array]:
    """Trace `views.render_view` up to its blur. The region is rounded to whole pixels.

    Args:
        image: The image.
        top_left: The image coordinates of the view's corner, which may be outside the image.
        scale: View pixels per image pixel.
        view_size: The view's size in pixels.

    Returns:
        Float32 `(1, height, width, 3)`, and the `origin` and `scale` of a `RenderedView`.
    """
    start, stop = _clip_region(image, top_left, top_left + view_size / scale)
    offset = np.clip(np.rint((start - top_left) * scale), 0, view_size - 1)
    size = np.clip(np.rint((stop - start) * scale), 1, view_size - offset)
    end = view_size - offset - size
    padding = np.concatenate([offset[::-1], end[::-1]]).astype(np.int64)
    colour = np.array(PADDING_COLOUR, np.float32)
    centred = add_colour(_resize_region(image, start, stop, size), -colour)
    pixels = add_colour(apply_operator("Pad", centred, padding, None, [1, 2]), colour)
    exact_scale = size / (stop - start)
    return pixels, start - offset / exact_scale, exact_scale


def blur_pixels(pixels: Array, radius: float) -> Array:
    """Apply a Gaussian blur with the standard deviation `radius` to `(1, height, width, 3)`."""
    margin = math.ceil(_BLUR_STANDARD_DEVIATIONS * radius)
    kernel = np.exp(-((np.arange(-margin, margin + 1) / radius) ** 2) / 2)
    kernel /= kernel.sum()
    channels = pixels.transpose(3, 0, 1, 2)
    channels = apply_operator("Pad", channels, [0, 0, margin, margin] * 2, mode="edge")
    for shape in ((1, 1, -1, 1), (1, 1, 1, -1)):
        channels = apply_operator("Conv", channels, kernel.reshape(shape))
    return channels.transpose(1, 2, 3, 0)


def align_face(image: Array, landmarks: Array, crop: Crop) -> Array:
    """Trace `create_patch(image, landmarks, crop).warp()`, as float32 `(1, height, width, 3)`."""
    # The least-squares similarity transform is linear in the landmarks.
    design = [row for x, y in crop.landmarks for row in ((x, -y, 1, 0), (y, x, 0, 1))]
    parameters = np.linalg.pinv(design) @ landmarks.reshape(-1)
    cos, sin, shift = parameters[0], parameters[1], parameters[2:, None, None]
    # `(2, height, width)`: the image's x and y at the centre of each of the crop's pixels.
    points = np.stack([cos, sin])[:, None, None] * (np.arange(crop.width) + 0.5) + (
        np.stack([-sin, cos])[:, None, None] * (np.arange(crop.height)[:, None] + 0.5) + shift
    )
    top_left, bottom_right = points.reshape(2, -1).min(axis=1), points.reshape(2, -1).max(axis=1)

    face_scale = np.sqrt(cos**2 + sin**2)
    scale = np.where(face_scale > MAX_UNFILTERED_SCALE, FILTERED_SCALE / face_scale, 1)
    margin = 2 / scale  # Covers the neighbours of a sample, and rounding.
    start, stop = _clip_region(image, top_left - margin, bottom_right + margin)
    region = _resize_region(image, start, stop, np.maximum(np.rint((stop - start) * scale), 1))

    grid = 2 * (points - start[:, None, None]) / (stop - start)[:, None, None] - 1
    samples = apply_operator(
        "GridSample",
        region.transpose(0, 3, 1, 2),
        grid.transpose(1, 2, 0)[None],
        padding_mode="border",
    )
    is_inside = (points >= 0) & (points < get_image_size(image)[:, None, None])
    pixels = np.floor(samples + TRUNCATION_EPSILON) * (is_inside[0] & is_inside[1])
    return pixels.transpose(0, 2, 3, 1)


def _clip_region(image: Array, top_left: Array, bottom_right: Array) -> tuple[Array, Array]:
    """Return the corners in whole pixels, inside `image` and at least one pixel apart."""
    image_size = get_image_size(image)
    start = np.clip(np.rint(top_left), 0, image_size - 1)
    return start, np.clip(np.rint(bottom_right), start + 1, image_size)


def _resize_region(image: Array, start: Array, stop: Array, size: Array) -> Array:
    """Return a region as float32 `(1, height, width, 3)`, resized by Pillow's bilinear filter."""
    # Resize also takes sizes, but ONNX's shape inference mistakes variable ones for zeros.
    scales = np.concatenate([[1], ((size + _SIZE_EPSILON) / (stop - start))[::-1], [1]])
    start, stop = start.astype(np.int64), stop.astype(np.int64)
    region = image[None, start[1] : stop[1], start[0] : stop[0]]
    resized = apply_operator(
        "Resize", region, None, scales, mode="linear", antialias=1, exclude_outside=1
    )
    return resized.astype(np.float32)
