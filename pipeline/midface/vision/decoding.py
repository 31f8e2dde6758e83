"""Decode an image file to upright sRGB pixels, at the lowest resolution that suffices."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, JpegImagePlugin

from midface.vision.alignment import Crop, Patch, create_patch, estimate_similarity
from midface.vision.codecs import high_depth
from midface.vision.codecs.colour import convert_image_to_srgb, convert_strip_to_srgb
from midface.vision.codecs.errors import BadImageError as BadImageError
from midface.vision.codecs.errors import translate_decoding_errors
from midface.vision.codecs.headers import estimate_decoding_bytes, open_image
from midface.vision.codecs.jpeg import decode_jpeg
from midface.vision.codecs.strips import join_strips

_JPEG_REDUCTIONS = (2, 4, 8)
_CROP_OVERSAMPLING = 1.5  # The decoded pixels per crop pixel that a reduction must preserve.
# In pixels. It is the detector's default input size, so that both use one decoded image.
# Perceptual hashes depend on it.
_PREVIEW_SIDE = 640
# Above this `memory_bytes`, a JPEG's reduced copies are released before it is decoded in full.
_MAX_BYTES_WITH_REDUCED_COPIES = 2**30

_ORIENTATION_TAG = 0x0112
_UPRIGHT_ORIENTATION = 1
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
_X_REVERSING_ORIENTATIONS = (2, 3, 6, 7)
_Y_REVERSING_ORIENTATIONS = (3, 4, 7, 8)

_HASH_SIDE = 32
# The DCT-II basis of the eight lowest non-zero frequencies.
_DCT_BASIS = np.cos(np.pi / _HASH_SIDE * np.arange(1, 9)[:, None] * (np.arange(_HASH_SIDE) + 0.5))


class DecodedImage:
    """An sRGB image with its EXIF orientation applied and its transparency composited on white.

    The constructor reads only the header, so `size` and every method can raise BadImageError. A
    JPEG is decoded at 1/2, 1/4 or 1/8 of its size if that resolution suffices. No method's result
    depends on earlier calls.

    Args:
        source: The contents of an image file, or a Pillow image.

    Attributes:
        memory_bytes: The estimated peak memory of the file and of decoding it.

    Raises:
        BadImageError: `source` is empty, too large, corrupt, or not an image.
    """

    def __init__(self, source: bytes | Image.Image) -> None:
        self._source = source
        self._images_by_reduction: dict[int, Image.Image] = {}
        self._jpeg_header: Image.Image | None = None
        self._orientation = _UPRIGHT_ORIENTATION
        with translate_decoding_errors():
            header = open_image(source)
            self.memory_bytes = estimate_decoding_bytes(header)
            if isinstance(source, bytes):
                self.memory_bytes += len(source)
                if isinstance(header, JpegImagePlugin.JpegImageFile):
                    self._jpeg_header = header
                    self._orientation = _read_orientation(header)

    @cached_property
    def size(self) -> tuple[int, int]:
        """`(width, height)` of the upright image. All coordinates are in its pixels."""
        if not self._jpeg_header:  # Other formats may store the orientation after the pixels.
            return self._decode_reduced(1).size
        width, height = self._jpeg_header.size
        swaps_axes = self._orientation in _AXIS_SWAPPING_ORIENTATIONS
        return (height, width) if swaps_axes else (width, height)

    def check_decodable(self) -> "DecodedImage":
        """Decode the image now, so that a corrupt file raises BadImageError, and return `self`."""
        self._decode_preview()
        return self

    def resize_region(self, box: Sequence[float], size: tuple[int, int]) -> Image.Image:
        """Resize a region of the image, with antialiasing.

        Args:
            box: `(left, top, right, bottom)`, inside the image.
            size: The result's `(width, height)`.
        """
        left, top, right, bottom = box
        image, reduction, (origin_x, origin_y) = self._decode_for_scale(size[0] / (right - left))
        reduced_box = (
            (left - origin_x) / reduction,
            (top - origin_y) / reduction,
            (right - origin_x) / reduction,
            (bottom - origin_y) / reduction,
        )
        if reduced_box == (0, 0, *size) and size == image.size:
            return image
        return image.resize(size, Image.Resampling.BILINEAR, reduced_box, reducing_gap=2)

    def crop_face(self, landmarks: ArrayLike, crop: Crop) -> NDArray[np.uint8]:
        """Return the face with `landmarks` `(5, 2)` aligned to `crop`, as `(height, width, 3)`."""
        return self.create_patch(landmarks, crop).warp()

    def create_patch(self, landmarks: ArrayLike, crop: Crop) -> Patch:
        """Return the patch that aligns the face with `landmarks` `(5, 2)` to `crop`."""
        scale_rotation, _ = estimate_similarity(crop.landmarks, landmarks)
        image, reduction, origin = self._decode_for_scale(_CROP_OVERSAMPLING / abs(scale_rotation))
        return create_patch(image, (np.reshape(landmarks, (5, 2)) - origin) / reduction, crop)

    def compute_perceptual_hash(self) -> str:
        """Return a 64-bit DCT hash in hexadecimal. Re-encoding an image usually preserves it."""
        grey = self._decode_preview().convert("L")
        thumbnail = np.asarray(grey.resize((_HASH_SIDE, _HASH_SIDE), Image.Resampling.BOX))
        coefficients = _DCT_BASIS @ thumbnail @ _DCT_BASIS.T
        return np.packbits(coefficients > 0).tobytes().hex()

    def _decode_preview(self) -> Image.Image:
        image, _, _ = self._decode_for_scale(_PREVIEW_SIDE / max(self.size))
        return image

    def _decode_for_scale(self, min_scale: float) -> tuple[Image.Image, int, tuple[int, int]]:
        """Decode the image with the largest reduction that keeps at least `min_scale` of its size.

        Returns:
            The reduced image, the reduction factor, and the full-size coordinates of its origin.
        """
        if not self._jpeg_header:
            return self._decode_reduced(1), 1, (0, 0)
        valid_reductions = [
            reduction
            for reduction in _JPEG_REDUCTIONS
            if reduction * min_scale <= 1 and reduction <= min(self.size)
        ]
        reduction = max(valid_reductions, default=1)
        # A reduced size is rounded up, which pads the end of each stored axis. On an axis that the
        # orientation reverses, the padding precedes the image.
        padding_x, padding_y = (-side % reduction for side in self.size)
        origin_x = -padding_x if self._orientation in _X_REVERSING_ORIENTATIONS else 0
        origin_y = -padding_y if self._orientation in _Y_REVERSING_ORIENTATIONS else 0
        return self._decode_reduced(reduction), reduction, (origin_x, origin_y)

    def _decode_reduced(self, reduction: int) -> Image.Image:
        """Return the upright image at 1/`reduction` of its size, from the cache if possible."""
        if reduction not in self._images_by_reduction:
            if reduction == 1 and self.memory_bytes > _MAX_BYTES_WITH_REDUCED_COPIES:
                self._images_by_reduction.clear()
            with translate_decoding_errors():
                image, orientation = self._decode_unrotated(reduction)
            if orientation != _UPRIGHT_ORIENTATION:
                image = image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])
            self._images_by_reduction[reduction] = image
        return self._images_by_reduction[reduction]

    def _decode_unrotated(self, reduction: int) -> tuple[Image.Image, int]:
        """Return the sRGB image, and the orientation that remains to be applied."""
        source = self._source
        if (header := self._jpeg_header) and isinstance(source, bytes):
            image = decode_jpeg(source, header, reduction)
            return convert_image_to_srgb(image, header.info.get("icc_profile")), self._orientation
        image = open_image(source)
        profile = image.info.get("icc_profile")
        if isinstance(source, bytes) and high_depth.needs_sample_decoder(image):
            # Reading a PNG's orientation loads its pixels, so that is done on a temporary image.
            orientation = _read_orientation(open_image(source))
            samples = high_depth.decode_samples(source, image)
            strips = high_depth.rescale_colour_strips(samples, image)
            size = (samples.shape[1], samples.shape[0])
        else:
            image.load()  # For a TIFF, this applies the orientation and removes its tag.
            orientation = _read_orientation(image)
            if not high_depth.has_wide_grey_samples(image):
                return convert_image_to_srgb(image, profile), orientation
            strips = high_depth.rescale_grey_strips(image)
            size = image.size
        srgb_strips = (convert_strip_to_srgb(strip, profile) for strip in strips)
        return join_strips(srgb_strips, size), orientation


def _read_orientation(image: Image.Image) -> int:
    with suppress(SyntaxError, ValueError, KeyError, struct.error):  # Viewers ignore corrupt EXIF.
        if (orientation := image.getexif().get(_ORIENTATION_TAG)) in _TRANSPOSE_BY_ORIENTATION:
            return int(orientation)
    return _UPRIGHT_ORIENTATION
