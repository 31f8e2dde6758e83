"""Encode an output image with a marker, by which a later command tells it from a source image."""

import io

from PIL import Image, PngImagePlugin

from midface.io.locations import Location

IMAGE_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}  # By suffix, in lower case.
_JPEG_QUALITY = 90


def encode_marked_image(image: Image.Image, image_format: str, marker: str) -> bytes:
    """Return `image` as a "JPEG" or "PNG" file whose comment is `marker`."""
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("comment", marker)
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=_JPEG_QUALITY, comment=marker, pnginfo=png_info)
    return buffer.getvalue()


def has_marker(file: Location, marker: str) -> bool:
    """Return whether the existing `file` is a result of `encode_marked_image` with `marker`."""
    try:
        with Image.open(io.BytesIO(file.read_bytes()), formats=["JPEG", "PNG"]) as image:
            return image.info.get("comment") in (marker, marker.encode())
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
