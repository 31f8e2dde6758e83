"""Decode a JPEG at a reduced size, and reject one whose image data is incomplete or damaged."""

import io
import math
import re

import simplejpeg
from PIL import Image

from midface.vision.codecs.errors import BadImageError

_END_MARKER = b"\xff\xd9"
# The libjpeg warnings after which it makes up pixels. Pillow discards every warning.
_DAMAGE_WARNING = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST")
_READ_AHEAD_PADDING = bytes(16)  # libjpeg reads up to 8 bytes past a scan's last code.


def decode_jpeg(data: bytes, header: Image.Image, reduction: int) -> Image.Image:
    """Decode a JPEG, without applying its orientation or colour profile.

    Args:
        data: The file's contents. The end marker is optional.
        header: The file as Pillow opened it.
        reduction: 1, 2, 4 or 8. Each side is divided by it, and rounded up.

    Raises:
        BadImageError: The image data is damaged or ends early.
        OSError: Pillow found the same.
    """
    is_cmyk = header.mode == "CMYK"
    try:
        pixels = simplejpeg.decode_jpeg(
            data if data.endswith(_END_MARKER) else data + _END_MARKER,
            "CMYK" if is_cmyk else "RGB",
            min_width=math.ceil(header.width / reduction),
            min_height=math.ceil(header.height / reduction),
            strict=True,
        )
    except ValueError as error:
        if _DAMAGE_WARNING.search(str(error)):
            raise BadImageError("corrupt") from error
    else:
        if is_cmyk:  # JPEG stores inverted ink values.
            return Image.frombytes("CMYK", pixels.shape[1::-1], pixels, "raw", "CMYK;I")
        return Image.fromarray(pixels)
    return _decode_nonconforming_jpeg(data, header, reduction)


def _decode_nonconforming_jpeg(data: bytes, header: Image.Image, reduction: int) -> Image.Image:
    """Decode a JPEG with a harmless defect, such as stray bytes, at which simplejpeg stops.

    Pillow notices missing data only if no end marker follows it, so the marker is removed. A
    progressive JPEG keeps it, because nothing else identifies its last scan.
    """
    if not header.info.get("progressive"):
        data = data.removesuffix(_END_MARKER) + _READ_AHEAD_PADDING
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    image.draft(None, (image.width // reduction, image.height // reduction))
    image.load()
    return image
