"""Divide work into batches that fit in a GPU's memory."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from midface.errors import JobError

_logger = logging.getLogger(__name__)

_INITIAL_MAX_PIXELS = 2**22
_SMALL_BATCHES_PER_FULL_BATCH = 8


class BatchRunner:
    """Runs a function on batches of images. Running out of memory halves all later batches.

    Args:
        fixed_sizes: Whether images of one size run in batches of only two sizes. The last slice
            may then end past the images, and the function returns a row for each of its indices.
    """

    def __init__(self, *, fixed_sizes: bool = False) -> None:
        self._fixed_sizes = fixed_sizes
        self._max_pixels = _INITIAL_MAX_PIXELS

    def __call__(
        self, function: Callable[[slice], Tensor], image_count: int, pixels_per_image: int
    ) -> Tensor:
        """Return the concatenated results of `function` for slices that cover `image_count`.

        Raises:
            JobError: The GPU has too little memory for one image.
        """
        outputs = []
        start = 0
        while start < image_count:
            batch_size = self._select_batch_size(image_count - start, pixels_per_image)
            try:
                outputs.append(function(slice(start, start + batch_size)))
            except torch.OutOfMemoryError as error:
                if batch_size == 1:
                    raise JobError(
                        f"The GPU has too little free memory for one image of {pixels_per_image:,} "
                        "pixels. Raise `gpus_per_actor` in [resources], so fewer actors share it."
                    ) from error
                self._max_pixels = batch_size // 2 * pixels_per_image
                _logger.info("Out of GPU memory with %d images in a batch", batch_size)
            else:
                start += batch_size
        return torch.cat(outputs)[:image_count]

    def _select_batch_size(self, remaining_count: int, pixels_per_image: int) -> int:
        full_size = max(1, self._max_pixels // pixels_per_image)
        if not self._fixed_sizes:
            return min(full_size, remaining_count)
        if remaining_count > full_size // 2:
            return full_size
        return max(1, full_size // _SMALL_BATCHES_PER_FULL_BATCH)
