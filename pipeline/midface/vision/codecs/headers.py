"""Open an image file without decoding it, and check its header against the size limits."""

import io

import pillow_heif
from PIL import ExifTags, Image

from midface.vision.codecs.errors import BadImageError
from midface.vision.codecs.high_depth import needs_sample_decoder

MAX_BYTES = 2**30
MAX_PIXELS = 256_000_000
MAX_SIDE = 65_535
MAX_DECODING_BYTES = 2**31

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF")
# Pillow stores RGB in 4 bytes. Converting or rotating an image holds two copies.
_RGB_PIXEL_BYTES = 4
# The WebP, AVIF and HEIF decoders have buffers of their own, which measure up to 14 bytes in all.
_BUFFERED_PIXEL_BYTES = 16

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
if Image.MAX_IMAGE_PIXELS:  # Pillow's default limit rejects the largest phone cameras' images.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def open_image(source: bytes | Image.Image) -> Image.Image:
    """Return `source` as a Pillow image, of which only the header may have been read.

    Raises:
        BadImageError: `source` is empty, or exceeds MAX_SIDE, MAX_PIXELS or MAX_DECODING_BYTES.
    """
    if not source:
        raise BadImageError("empty_file")
    if isinstance(source, bytes):
        source = Image.open(io.BytesIO(source), formats=_FORMATS)
    if (
        max(source.size) > MAX_SIDE
        or source.width * source.height > MAX_PIXELS
        or estimate_decoding_bytes(source) > MAX_DECODING_BYTES
    ):
        raise BadImageError("too_large")
    return source


def estimate_decoding_bytes(image: Image.Image) -> int:
    """Return the peak memory of decoding the opened `image` to upright RGB at its full size."""
    pixel_bytes = max(_estimate_decoder_pixel_bytes(image), 2 * _RGB_PIXEL_BYTES)
    return image.width * image.height * pixel_bytes


def _estimate_decoder_pixel_bytes(image: Image.Image) -> int:
    band_count = len(image.getbands())
    if needs_sample_decoder(image):  # The 16-bit samples, and a buffer that may be as large.
        return 4 * band_count
    if image.info.get("progressive"):  # A 16-bit coefficient and a sample for each band.
        return 3 * band_count
    if image.format == "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        return 3 * _RGB_PIXEL_BYTES  # Pillow rotates it before it releases libtiff's buffer.
    is_phone_heif = (image.info.get("chroma"), image.info.get("bit_depth")) == (420, 8)
    if image.format in ("WEBP", "AVIF", "HEIF") and not (is_phone_heif and image.mode == "RGB"):
        return _BUFFERED_PIXEL_BYTES
    return _RGB_PIXEL_BYTES
