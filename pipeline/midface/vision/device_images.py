"""Keep images of mixed sizes on a GPU, where they are padded for the detector and then warped."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from midface.vision.alignment import Patch
from midface.vision.engines.batching import BatchRunner
from midface.vision.engines.transfers import upload_arrays

# Pillow truncates to uint8. This keeps rounding error from truncating an integer to the one below.
TRUNCATION_EPSILON = 0.01


class DeviceImages:
    """RGB images in one flat buffer on `device`. Each is uploaded on its first use only."""

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self._run_batches = BatchRunner()
        self.release_images()

    def __contains__(self, image: Image.Image) -> bool:
        return id(image) in self._offsets

    def release_images(self) -> None:
        """Empty the buffer."""
        self._pixels = torch.empty((0, 3), dtype=torch.uint8, device=self._device)
        self._offsets: dict[int, int] = {}  # Each image's first row of `_pixels`, by its id.
        self._images: list[Image.Image] = []  # These references keep the ids unique.

    def upload_images(self, images: Sequence[Image.Image]) -> Tensor:
        """Upload the new `images`, and return each one's offset, width and height."""
        arrays = []
        offset = len(self._pixels)
        for image in images:
            if image not in self:
                self._offsets[id(image)] = offset
                self._images.append(image)
                arrays.append(np.asarray(image).reshape(-1, 3))
                offset += len(arrays[-1])
        if arrays:
            self._pixels = torch.cat([self._pixels, upload_arrays(arrays, self._device)])
        layouts = [(self._offsets[id(image)], *image.size) for image in images]
        return upload_arrays([np.array(layouts, np.int64)], self._device)

    def pad_images(
        self, images: Sequence[Image.Image], height: int, width: int, colour: Sequence[int]
    ) -> Tensor:
        """Return uint8 `(image_count, height, width, 3)`, with each image at the top left."""
        layouts = self.upload_images(images)
        padding = upload_arrays([np.array(colour, np.uint8)], self._device)
        x = torch.arange(width, device=self._device)
        y = torch.arange(height, device=self._device)[:, None]

        def pad_batch(rows: slice) -> Tensor:
            _, widths, heights = layout = layouts[rows].T[..., None, None]
            is_inside = (x < widths) & (y < heights)
            return self._gather_pixels(layout, x, y).where(is_inside[..., None], padding)

        return self._run_batches(pad_batch, len(images), height * width)

    def warp_patches(self, patches: Sequence[Patch]) -> Tensor:
        """Return the `Patch.warp` of patches with one crop, as `(face_count, height, width, 3)`."""
        crop = patches[0].crop
        layouts = self.upload_images([patch.image for patch in patches])
        coefficients = [(patch.scale_rotation, patch.translation) for patch in patches]
        transforms = upload_arrays(
            [np.array(coefficients, np.complex64).view(np.float32)], self._device
        )
        crop_x = torch.arange(crop.width, device=self._device) + 0.5  # The pixels' centres.
        crop_y = torch.arange(crop.height, device=self._device)[:, None] + 0.5

        def warp_batch(rows: slice) -> Tensor:
            cos, sin, shift_x, shift_y = transforms[rows].T[..., None, None]
            x = cos * crop_x - sin * crop_y + shift_x
            y = sin * crop_x + cos * crop_y + shift_y
            return self._interpolate_pixels(layouts[rows].T[..., None, None], x, y)

        return self._run_batches(warp_batch, len(patches), crop.height * crop.width)

    def _interpolate_pixels(self, layout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Sample each image bilinearly at its `x` and `y`. A point outside the image is black."""
        _, widths, heights = layout
        is_inside = (x >= 0) & (x < widths) & (y >= 0) & (y < heights)
        left, top = (x - 0.5).floor(), (y - 0.5).floor()
        x_fractions, y_fractions = (x - 0.5 - left)[..., None], (y - 0.5 - top)[..., None]
        columns = left.long(), left.long() + 1
        upper, lower = (
            torch.lerp(
                self._gather_pixels(layout, columns[0], row).float(),
                self._gather_pixels(layout, columns[1], row).float(),
                x_fractions,
            )
            for row in (top.long(), top.long() + 1)
        )
        values = upper.lerp_(lower, y_fractions).add_(TRUNCATION_EPSILON)
        return values.masked_fill_(~is_inside[..., None], 0).to(torch.uint8)

    def _gather_pixels(self, layout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Return each image's pixels at the integers `x` and `y`, which are clamped to it."""
        offsets, widths, heights = layout
        rows, columns = y.clamp(min=0).minimum(heights - 1), x.clamp(min=0).minimum(widths - 1)
        return self._pixels[offsets + rows * widths + columns]
