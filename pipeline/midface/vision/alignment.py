"""Warp a face to an aligned crop, with a similarity transform fitted to five landmarks.

A point (x, y) is represented as the complex number x + iy. A similarity transform is then
`scale_rotation * point + translation`, with two complex coefficients.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

Point = tuple[float, float]

# These scales are in source pixels per crop pixel.
MAX_UNFILTERED_SCALE = 1.5  # Above this, bilinear sampling would alias.
FILTERED_SCALE = 1.25
_MIN_PLAUSIBLE_SCALE = 0.02


@dataclass(frozen=True)
class Crop:
    """A crop's size and its landmark template, in pixels.

    The landmarks are (x, y) of the left eye, right eye, nose, left and right mouth corner,
    with left and right as the viewer sees them.
    """

    width: int
    height: int
    landmarks: tuple[Point, ...]

    def scale_to_height(self, height: int) -> "Crop":
        """Return this crop scaled uniformly to `height` pixels."""
        scale = height / self.height
        landmarks = tuple((x * scale, y * scale) for x, y in self.landmarks)
        return Crop(round(self.width * scale), height, landmarks)

    def with_margin(self, margin: int) -> "Crop":
        """Return this crop extended by `margin` pixels on each side."""
        landmarks = tuple((x + margin, y + margin) for x, y in self.landmarks)
        return Crop(self.width + 2 * margin, self.height + 2 * margin, landmarks)


# In pixels of a 96x112 crop.
_FACE_TEMPLATE = ((30.29, 51.70), (65.53, 51.50), (48.03, 71.74), (33.55, 92.37), (62.73, 92.20))
# In fractions of a square from the top of the head to the neck.
_HEAD_TEMPLATE = ((0.403, 0.455), (0.597, 0.455), (0.498, 0.577), (0.412, 0.664), (0.588, 0.664))

CROPS = {
    "face": Crop(96, 112, _FACE_TEMPLATE),
    "arcface": Crop(112, 112, tuple((x + 8, y) for x, y in _FACE_TEMPLATE)),
    # The central 112 pixels of a 120-pixel square.
    "head": Crop(112, 112, tuple((x * 120 - 4, y * 120 - 4) for x, y in _HEAD_TEMPLATE)),
}


@dataclass(frozen=True)
class Patch:
    """A face's source pixels and the transform that aligns them, before the warp is applied.

    The crop's point `z` is sampled from `scale_rotation * z + translation` in `image`.
    """

    image: Image.Image
    scale_rotation: complex
    translation: complex
    crop: Crop

    def warp(self) -> NDArray[np.uint8]:
        """Return the aligned crop `(height, width, 3)`. Pixels outside the image are black."""
        warped = self.image.transform(
            (self.crop.width, self.crop.height),
            Image.Transform.AFFINE,
            create_affine_matrix(self.scale_rotation, self.translation),
            Image.Resampling.BILINEAR,
        )
        return np.asarray(warped)

    def trim(self) -> "Patch":
        """Return an equivalent patch whose image is only the region that the warp samples."""
        top_left, bottom_right = _compute_bounding_box(self.image, self.compute_corners(), 1)
        left, top = np.floor(top_left).tolist()
        right, bottom = np.ceil(bottom_right).tolist()
        region = self.image.crop((left, top, right, bottom))
        return Patch(region, self.scale_rotation, self.translation - complex(left, top), self.crop)

    def compute_corners(self) -> NDArray[np.complex128]:
        """Return the crop's four corners in the coordinates of `image`."""
        top_right, bottom_left = self.crop.width, self.crop.height * 1j
        corners = (0, top_right, bottom_left, top_right + bottom_left)
        return np.array([self.scale_rotation * corner + self.translation for corner in corners])


def estimate_similarity(source: ArrayLike, target: ArrayLike) -> tuple[complex, complex]:
    """Fit a similarity transform between corresponding points by least squares.

    Args:
        source: `(point_count, 2)`, or the same values flattened.
        target: The points that `source` should map to.

    Returns:
        `(scale_rotation, translation)` of `target = scale_rotation * source + translation`.
    """
    # For five points, pure Python is several times faster than NumPy.
    source_points = _to_complex_points(source)
    target_points = _to_complex_points(target)
    source_mean = sum(source_points) / len(source_points)
    target_mean = sum(target_points) / len(target_points)
    covariance = sum(
        (source_point - source_mean).conjugate() * target_point
        for source_point, target_point in zip(source_points, target_points, strict=True)
    )
    scale_rotation = covariance / sum(abs(point - source_mean) ** 2 for point in source_points)
    return scale_rotation, target_mean - scale_rotation * source_mean


def create_affine_matrix(scale_rotation: complex, translation: complex) -> tuple[float, ...]:
    """Return a similarity transform as the row-major 2x3 matrix that Pillow takes."""
    cos, sin = scale_rotation.real, scale_rotation.imag
    return cos, -sin, translation.real, sin, cos, translation.imag


def create_patch(image: Image.Image, landmarks: ArrayLike, crop: Crop) -> Patch:
    """Prepare a face for warping. A large face is downsampled first, to prevent aliasing.

    Args:
        image: An RGB image.
        landmarks: `(5, 2)`, in pixels of `image`.
        crop: The crop to align to.

    Returns:
        The patch whose warp maps `landmarks` onto `crop.landmarks`.
    """
    scale_rotation, translation = estimate_similarity(crop.landmarks, landmarks)
    patch = Patch(image, scale_rotation, translation, crop)
    if abs(scale_rotation) <= MAX_UNFILTERED_SCALE:
        return patch
    region, origin, scale = _downsample_region(
        image, patch.compute_corners(), FILTERED_SCALE / abs(scale_rotation)
    )
    return Patch(region, scale_rotation * scale, (translation - origin) * scale, crop)


def are_landmarks_plausible(landmarks: ArrayLike, width: int, height: int) -> bool:
    """Check that landmarks are centred inside an image and do not collapse to one point.

    Args:
        landmarks: `(5, 2)` in pixels, or the same values flattened.
        width: The image's width in pixels.
        height: The image's height in pixels.
    """
    points = np.reshape(landmarks, (5, 2))
    x, y = points.mean(axis=0)
    scale_rotation, _ = estimate_similarity(CROPS["face"].landmarks, points)
    return bool(0 <= x <= width and 0 <= y <= height and abs(scale_rotation) > _MIN_PLAUSIBLE_SCALE)


def _to_complex_points(points: ArrayLike) -> list[complex]:
    complex_points: list[complex] = np.array(points, float).ravel().view(complex).tolist()
    return complex_points


def _compute_bounding_box(
    image: Image.Image, points: NDArray[np.complex128], margin: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the two corners of the box around `points`: inside `image`, and at least 1x1."""
    coordinates = np.stack([points.real, points.imag], axis=1)
    top_left = np.clip(coordinates.min(axis=0) - margin, 0, np.subtract(image.size, 1))
    bottom_right = np.clip(coordinates.max(axis=0) + margin, top_left + 1, image.size)
    return top_left, bottom_right


def _downsample_region(
    image: Image.Image, points: NDArray[np.complex128], scale: float
) -> tuple[Image.Image, complex, float]:
    """Return the region around `points` resized by about `scale`, its origin and exact scale."""
    top_left, bottom_right = _compute_bounding_box(image, points, 1 / scale)
    extent = bottom_right - top_left
    scale = max(scale, 1 / extent.min())
    size = np.maximum(extent * scale, 1).astype(int)
    left, top = top_left
    right, bottom = np.minimum(top_left + size / scale, bottom_right)
    region = image.resize(
        tuple(size.tolist()), Image.Resampling.BILINEAR, (left, top, right, bottom), reducing_gap=3
    )
    return region, complex(left, top), scale
