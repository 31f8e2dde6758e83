import io
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from midface.demo.drawings import draw_face
from midface.vision.alignment import CROPS, create_patch
from midface.vision.decoding import BadImageError, DecodedImage
from tests.support.image_variants import (
    ORIENTATION_TRANSFORMS,
    encode_16_bit_files,
    encode_image,
    encode_with_orientation,
    generate_variants,
)

DRAWING = draw_face(np.random.default_rng(0))
IMAGE = DRAWING.image.crop((0, 0, 150, 160))


def decode_pixels(data):
    image = DecodedImage(data)
    return np.asarray(image.resize_region((0, 0, *image.size), image.size), float)


def test_every_file_variant_decodes_to_the_reference_pixels():
    for reference, files in generate_variants(IMAGE):
        expected = np.asarray(reference.convert("RGB"))
        for name, data in files.items():
            assert np.abs(decode_pixels(data) - expected).mean() < 4, name


def test_transparency_is_composited_on_white():
    assert decode_pixels(encode_image(Image.new("RGBA", (2, 2)))).min() == 255


def test_colour_profile_is_applied():
    # The sRGB profile under another name, with the red and blue primaries swapped.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    bgr_image = Image.fromarray(np.asarray(IMAGE)[..., ::-1])
    assert np.abs(decode_pixels(encode_image(bgr_image, icc_profile=profile)) - IMAGE).max() <= 2


def test_corrupt_colour_profile_is_ignored():
    assert np.array_equal(decode_pixels(encode_image(IMAGE, icc_profile=b"junk")), IMAGE)


@pytest.mark.parametrize("orientation", ORIENTATION_TRANSFORMS)
def test_reduced_jpeg_decoding_gives_the_full_size_crop(orientation):
    large_image = IMAGE.resize((1801, 1921))  # The sides are not multiples of the reduction.
    landmarks = DRAWING.landmarks * 12
    crop = CROPS["face"]
    decoded = DecodedImage(encode_with_orientation(large_image, orientation, "JPEG"))
    actual = decoded.crop_face(landmarks, crop).astype(float)
    assert [image.size for image in decoded._images_by_reduction.values()] == [(451, 481)]
    errors = [
        np.abs(actual - create_patch(large_image, landmarks + shift, crop).warp()).mean()
        for shift in ((0, 0), (3, 0), (-3, 0), (0, 3), (0, -3))
    ]
    assert errors[0] == min(errors) < 2


@pytest.fixture(scope="module")
def striped_jpeg():
    stripes = np.zeros((2000, 2000), np.uint8)
    stripes[:, ::2] = 255
    return DecodedImage(encode_image(Image.fromarray(stripes), "JPEG"))


def test_large_jpeg_is_resized_without_aliasing(striped_jpeg):
    assert np.std(striped_jpeg.resize_region((0, 0, 2000, 2000), (333, 333))) < 10


def test_large_jpeg_is_cropped_without_aliasing(striped_jpeg):
    landmarks = np.array(CROPS["face"].landmarks) * 15.3 + 20
    assert striped_jpeg.crop_face(landmarks, CROPS["face"]).std() < 10


def test_different_images_have_different_perceptual_hashes():
    images = [draw_face(np.random.default_rng(seed)).image for seed in range(50)]
    assert len({DecodedImage(image).compute_perceptual_hash() for image in images}) == 50


def test_reencoded_image_has_the_same_perceptual_hash():
    reencoded = DecodedImage(encode_with_orientation(DRAWING.image, 6, "PNG"))
    expected = DecodedImage(DRAWING.image).compute_perceptual_hash()
    assert reencoded.compute_perceptual_hash() == expected


def create_png_with_declared_size(width, height, bit_depth=8):
    data = encode_image(IMAGE)
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, bit_depth, 2, 0, 0, 0)
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"", "empty_file"),
        (b"<html>Not found</html>", "not_an_image"),
        *(
            (encode_image(IMAGE, file_format)[:-3000], "corrupt")
            for file_format in ("JPEG", "PNG", "HEIF", "BMP")
        ),
        (create_png_with_declared_size(20_000, 20_000), "too_large"),
        (create_png_with_declared_size(90_000, 90_000), "too_large"),
        (create_png_with_declared_size(1, 200_000_000), "too_large"),
        (create_png_with_declared_size(15_000, 15_000, bit_depth=16), "too_large"),
        *(
            (data[: len(data) // 2], "corrupt")
            for name, data in encode_16_bit_files(np.asarray(IMAGE, np.uint16) * 16).items()
            if "TIFF" not in name
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_raises_its_status(data, status):
    with pytest.raises(BadImageError, match=status):
        DecodedImage(data).check_decodable()


@pytest.mark.parametrize("bit_count", range(8, 17))
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_partial_range_in_a_16_bit_file_gives_the_8_bit_pixels(mode, bit_count):
    image = IMAGE.convert(mode)
    samples = np.round(np.asarray(image) / 255 * (2**bit_count - 1)).astype(np.uint16)
    for name, data in encode_16_bit_files(samples).items():
        assert np.array_equal(decode_pixels(data), image.convert("RGB")), name


def test_saturated_pixel_does_not_darken_a_12_bit_image():
    samples = np.array([[65535, 4095, 2048]], np.uint16)
    assert decode_pixels(imagecodecs.png_encode(samples))[0, :, 0].tolist() == [255, 255, 128]


def test_dark_image_that_was_widened_from_8_bits_stays_dark():
    pixels = np.asarray(IMAGE, np.uint16) // 4
    assert np.array_equal(decode_pixels(imagecodecs.png_encode(pixels * 257)), pixels)


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize("band_count", [1, 3])
def test_alpha_of_a_12_bit_image_may_have_either_range(band_count, opaque):
    samples = np.array([[[2048] * band_count + [alpha] for alpha in (opaque, 0)]], np.uint16)
    assert decode_pixels(imagecodecs.png_encode(samples)).tolist() == [[[128] * 3, [255] * 3]]


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{"subsampling": 2}, {"progressive": True}])
@pytest.mark.parametrize("reduction", [1, 2, 8])
def test_jpeg_has_the_pixels_that_pillow_decodes(mode, options, reduction):
    data = encode_image(IMAGE.convert(mode).crop((0, 0, 144, 160)), "JPEG", **options)
    size = (144 // reduction, 160 // reduction)
    expected = Image.open(io.BytesIO(data))
    expected.draft(None, size)
    actual = DecodedImage(data).resize_region((0, 0, 144, 160), size)
    assert np.array_equal(actual, expected.convert("RGB"))


END_MARKER, SCAN_MARKER = b"\xff\xd9", b"\xff\xda"
JPEG = encode_image(IMAGE, "JPEG")
SPECTRAL_END_OFFSET = JPEG.index(SCAN_MARKER) + 12
COMPLETE_JPEGS = {
    "baseline": JPEG,
    "progressive": encode_image(IMAGE, "JPEG", progressive=True),
    "restart markers": encode_image(IMAGE, "JPEG", restart_marker_rows=1),
    "stray bytes in the header": JPEG.replace(SCAN_MARKER, bytes(3) + SCAN_MARKER),
    "stray bytes before the end": JPEG[:-2] + bytes(50) + END_MARKER,
    "invalid scan header": JPEG[:SPECTRAL_END_OFFSET] + b"\0" + JPEG[SPECTRAL_END_OFFSET + 1 :],
    "unknown JFIF version": JPEG.replace(b"JFIF\0\1", b"JFIF\0\2"),
}


@pytest.mark.parametrize("ending", [END_MARKER, b"", END_MARKER + b"appended video" * 9])
@pytest.mark.parametrize("name", COMPLETE_JPEGS)
def test_jpeg_with_all_of_its_image_data_is_decoded(name, ending):
    assert np.array_equal(decode_pixels(COMPLETE_JPEGS[name][:-2] + ending), decode_pixels(JPEG))


@pytest.mark.parametrize("ending", [END_MARKER, b""])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.98])
@pytest.mark.parametrize("name", COMPLETE_JPEGS)
def test_jpeg_without_the_end_of_its_image_data_is_corrupt(name, fraction, ending):
    data = COMPLETE_JPEGS[name]
    with pytest.raises(BadImageError, match="corrupt"):
        DecodedImage(data[: int(fraction * len(data))] + ending).check_decodable()


MEASURE_DECODING = """
import re, sys
from pathlib import Path
from midface.vision.decoding import DecodedImage

def read_peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

image = DecodedImage(sys.stdin.buffer.read())
baseline = read_peak_bytes()
image.compute_perceptual_hash()
print((read_peak_bytes() - baseline) / image.memory_bytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_transparent_png_is_decoded_within_its_memory_estimate():
    data = encode_image(Image.new("P", (4000, 4000)), transparency=0)
    output = subprocess.check_output([sys.executable, "-c", MEASURE_DECODING], input=data)
    assert 0.5 < float(output) < 1
