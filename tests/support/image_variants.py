"""Encode one image in each file format, colour mode and orientation that users have."""

import io

import imagecodecs
import numpy as np
from PIL import Image

# Maps upright pixels to the stored pixels of each orientation, as in the EXIF standard's table.
ORIENTATION_TRANSFORMS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}
_ORIENTATION_TAG = 0x0112
_HIGH_QUALITY_OPTIONS = {
    "JPEG": {"quality": 98, "subsampling": 0},
    "WEBP": {"lossless": True},
    "HEIF": {"quality": 95, "chroma": 444},
    "AVIF": {"quality": 95, "subsampling": "4:4:4"},
}


def encode_image(image, file_format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, file_format, **_HIGH_QUALITY_OPTIONS.get(file_format, {}) | options)
    return stream.getvalue()


def encode_with_orientation(image, orientation, file_format):
    """Return a file that equals `image` once its EXIF `orientation` is applied."""
    exif = Image.Exif()
    exif[_ORIENTATION_TAG] = orientation
    stored = Image.fromarray(ORIENTATION_TRANSFORMS[orientation](np.asarray(image)))
    return encode_image(stored, file_format, exif=exif.tobytes() if file_format == "HEIF" else exif)


def encode_16_bit_files(samples, name=""):
    """Return the greyscale or RGB uint16 `samples` in each 16-bit format, by name."""
    height, width = samples.shape[:2]
    is_colour = samples.ndim == 3
    photometric = "rgb" if is_colour else "minisblack"
    ppm_header = b"P%d %d %d 65535 " % (6 if is_colour else 5, width, height)
    files = {
        f"{name} PNG": imagecodecs.png_encode(samples),
        f"{name} PPM": ppm_header + samples.astype(">u2").tobytes(),
        f"{name} TIFF": imagecodecs.tiff_encode(samples, photometric=photometric),
    }
    if is_colour:
        planes = np.ascontiguousarray(np.moveaxis(samples, -1, 0))
        for compression in ("none", "lzw"):
            files[f"{name} planar TIFF ({compression})"] = imagecodecs.tiff_encode(
                planes, photometric="rgb", planarconfig="separate", compression=compression
            )
    return files


def generate_variants(image):
    """Yield reference images, each with its encoded files by name.

    Greyscale and palette conversions are lossy, so each has a separate reference.
    """
    yield image, _encode_colour_variants(image)
    grey = image.convert("L")
    yield grey, _encode_grey_variants(grey)
    palette = image.quantize()
    palette_files = {"palette": encode_image(palette), "GIF": encode_image(palette, "GIF")}
    yield palette.convert("RGB"), palette_files


def _encode_colour_variants(image):
    oriented_files = {
        f"{file_format} orientation {orientation}": encode_with_orientation(
            image, orientation, file_format
        )
        for file_format in ("JPEG", "PNG", "WEBP", "TIFF", "HEIF")
        for orientation in ORIENTATION_TRANSFORMS
    }
    jpeg_options = _HIGH_QUALITY_OPTIONS["JPEG"]
    return oriented_files | {
        "BMP": encode_image(image, "BMP"),
        "AVIF": encode_image(image, "AVIF"),
        "progressive": encode_image(image, "JPEG", progressive=True),
        "MPO": encode_image(image, "MPO", save_all=True, append_images=[image], **jpeg_options),
        "corrupt EXIF": encode_image(image, "JPEG", dpi=(72, 72), exif=b"Exif\0\0junkjunk"),
        "RGBA": encode_image(image.convert("RGBA")),
        "CMYK JPEG": encode_image(image.convert("CMYK"), "JPEG"),
        "CMYK TIFF": encode_image(image.convert("CMYK"), "TIFF"),
        "16-bit CMYK TIFF": imagecodecs.tiff_encode(
            _to_uint16(image.convert("CMYK"), "u2"), photometric="separated"
        ),
        **encode_16_bit_files(_to_uint16(image, "u2"), "16-bit colour"),
        **encode_16_bit_files(np.asarray(image, np.uint16) * 16, "12-bit colour"),
    }


def _encode_grey_variants(image):
    return {
        "grey": encode_image(image),
        "grey JPEG": encode_image(image, "JPEG"),
        "grey with alpha": encode_image(image.convert("LA")),
        "grey palette": encode_image(image.convert("P"), "GIF"),
        "16-bit PNG": encode_image(Image.fromarray(_to_uint16(image, "<u2"))),
        "16-bit TIFF": encode_image(Image.fromarray(_to_uint16(image, ">u2")), "TIFF"),
        **encode_16_bit_files(np.asarray(image, np.uint16) * 4, "10-bit grey"),
        "32-bit TIFF": encode_image(image.convert("I"), "TIFF"),
        "float TIFF": encode_image(Image.fromarray(np.asarray(image, np.float32) / 255), "TIFF"),
    }


def _to_uint16(image, dtype):
    return (np.asarray(image).astype(np.uint16) * 257).astype(dtype)
