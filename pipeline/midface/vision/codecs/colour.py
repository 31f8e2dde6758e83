"""Convert an 8-bit image of any mode and colour profile to opaque sRGB."""

import io
from functools import lru_cache

from PIL import Image, ImageCms

from midface.vision.codecs.strips import crop_strips, join_strips


def convert_image_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return `image`, whose ICC profile is `profile`, as sRGB. It is copied only if it changes."""
    needs_transform = profile and _build_srgb_transform(profile, "RGB")
    if image.mode == "RGB" and not image.has_transparency_data and not needs_transform:
        return image
    strips = (convert_strip_to_srgb(strip, profile) for strip in crop_strips(image))
    return join_strips(strips, image.size)


def convert_strip_to_srgb(strip: Image.Image, profile: bytes | None) -> Image.Image:
    """Composite `strip` on white, and convert it to sRGB. This makes up to four copies of it."""
    if strip.has_transparency_data:
        background = Image.new("RGBA", strip.size, "white")
        strip = Image.alpha_composite(background, strip.convert("RGBA"))
    if strip.mode not in ("RGB", "CMYK"):
        strip = strip.convert("RGB")
    if profile and (transform := _build_srgb_transform(profile, strip.mode)):
        return transform.apply(strip)
    return strip if strip.mode == "RGB" else strip.convert("RGB")


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if the ICC `profile` is sRGB, is corrupt, or does not apply to `mode`."""
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(source).lower():
            return None
        target = ImageCms.createProfile("sRGB")
        # NOCACHE makes the transform safe to use from several threads.
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:
        return None
