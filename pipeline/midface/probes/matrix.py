"""Store a layer's standardized training features, and multiply by them block by block."""

import logging
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from midface.errors import JobError

_logger = logging.getLogger(__name__)

# Each block is its rows' indices in the matrix, and their features `(row_count, width)`.
FeatureBlocks = Iterable[tuple[NDArray[np.int64], NDArray[np.float32]]]

_ELEMENTS_PER_BLOCK = {"cpu": 2**23, "cuda": 2**28}
_MIN_BFLOAT16_ELEMENTS = 2**22
_MAX_BFLOAT16_C = 10  # Above this, rounding increases the SVM objective by over 1e-4 of its value.
_MIN_RELATIVE_STD = 1e-6  # A column with a smaller std, relative to its mean, is constant.
_MIN_ABSOLUTE_MEAN = 1e-6


def select_matrix_dtype(
    shape: tuple[int, int], max_c: float, device: str, cpu_has_bfloat16: Callable[[], bool]
) -> torch.dtype:
    """Select the dtype in which a feature matrix is stored and multiplied.

    Args:
        shape: `(row_count, width)` of the matrix.
        max_c: The largest C that will be solved for.
        device: The PyTorch device that multiplies.
        cpu_has_bfloat16: Reports CPU support. It is called only if the result depends on it.

    Returns:
        bfloat16 if it is supported, faster, and gives the same SVMs as float32. Otherwise float32.
    """
    if shape[0] * shape[1] < _MIN_BFLOAT16_ELEMENTS or max_c > _MAX_BFLOAT16_C:
        return torch.float32
    is_supported = cpu_has_bfloat16() if device == "cpu" else torch.cuda.is_bf16_supported(False)
    return torch.bfloat16 if is_supported else torch.float32


class StandardizedMatrix:
    """The matrix `(features - mean) * scale`, where `scale = 1 / (std * sqrt(width))` by column.

    A constant column has a scale of 0.

    Args:
        blocks: The features, in any order. They are iterated once, and must cover every row.
        shape: `(row_count, width)`.
        dtype: The dtype of storage and of matrix products.
        device: The PyTorch device that multiplies. A matrix that needs at least half of a GPU's
            free memory stays on the host and is transferred block by block.
        memory_bytes: The limit in host memory. A larger matrix is stored in a memory-mapped
            temporary file, of which one block at a time is resident.

    Raises:
        JobError: The temporary file cannot be allocated.
    """

    def __init__(
        self,
        blocks: FeatureBlocks,
        shape: tuple[int, int],
        *,
        dtype: torch.dtype = torch.float32,
        device: str = "cpu",
        memory_bytes: float = float("inf"),
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = torch.device(device)
        self._memory_map: mmap.mmap | None = None
        if self.device.type == "cuda":  # Long reductions must accumulate in float32.
            torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        size_bytes = shape[0] * shape[1] * dtype.itemsize
        if self.device.type == "cuda" and size_bytes < _get_free_gpu_bytes(self.device) / 2:
            self.values = torch.empty(shape, dtype=dtype, device=device)
        elif size_bytes <= memory_bytes:
            self.values = torch.empty(shape, dtype=dtype)
        else:
            _logger.info("Storing a feature matrix of %d bytes in a temporary file", size_bytes)
            self._memory_map = _map_temporary_file(size_bytes)
            self.values = torch.frombuffer(self._memory_map, dtype=dtype).view(shape)
        self.mean, self.scale = self._load_and_standardize(blocks)

    def compute_scores(self, weights: Tensor) -> Tensor:
        """Apply linear models to every row.

        Args:
            weights: `(problem_count, width + 1)`, with the bias last.

        Returns:
            `(problem_count, row_count)`.
        """
        feature_weights = weights[:, :-1].to(self.dtype)
        scores = weights.new_empty(len(weights), self.shape[0])
        for rows, block in self.iterate_blocks():
            scores[:, rows] = feature_weights @ block.T
        return scores.add_(weights[:, -1:])

    def sum_weighted_rows(self, row_weights: Tensor) -> Tensor:
        """Sum the rows, each extended by a 1 for the bias. This transposes `compute_scores`.

        Args:
            row_weights: `(problem_count, row_count)`.

        Returns:
            `(problem_count, width + 1)`, in float32.
        """
        sums = torch.zeros(len(row_weights), self.shape[1] + 1, device=self.device)
        # Reversed, to start with the file's blocks that `compute_scores` left in the page cache.
        for rows, block in self.iterate_blocks(reverse=True):
            sums[:, :-1] += row_weights[:, rows].to(self.dtype) @ block
            sums[:, -1] += row_weights[:, rows].sum(dim=1, dtype=torch.float32)
        return sums

    def sample_rows(self, min_count: int) -> Tensor:
        """Return `min_count` to `2 * min_count` evenly spaced rows, or all if there are fewer."""
        step = max(1, self.shape[0] // min_count)
        return torch.cat(
            [block[-rows.start % step :: step].clone() for rows, block in self.iterate_blocks()]
        )

    def iterate_blocks(self, *, reverse: bool = False) -> Iterator[tuple[slice, Tensor]]:
        """Yield each block's rows and values, on `device` and in `dtype`."""
        rows_per_block = max(1, _ELEMENTS_PER_BLOCK[self.device.type] // self.shape[1])
        starts = range(0, self.shape[0], rows_per_block)
        for start in reversed(starts) if reverse else starts:
            rows = slice(start, start + rows_per_block)
            yield rows, self.values[rows].to(self.device)
            self._release_pages()

    def _load_and_standardize(self, blocks: FeatureBlocks) -> tuple[Tensor, Tensor]:
        """Fill `values` in one pass over `blocks`, and return the mean and scale of each column."""
        row_count, width = self.shape
        loaded_count = 0
        moments = torch.zeros(2, width, dtype=torch.float64, device=self.device)
        for row_indices, features in blocks:
            if not len(row_indices):
                continue
            # Until the true mean is available, the first block's limits the rounding error.
            shifted = torch.tensor(features, device=self.device)
            if not loaded_count:
                origin = shifted.mean(dim=0)
            shifted -= origin
            moments += torch.stack([shifted.sum(dim=0), shifted.square().sum(dim=0)])
            self.values[torch.tensor(row_indices)] = shifted.to(self.values)
            self._release_pages()
            loaded_count += len(row_indices)
        assert loaded_count == row_count, (
            f"the features table has {loaded_count} of the faces table's {row_count} rows"
        )

        shifted_mean, mean_square = moments / row_count
        std = (mean_square - shifted_mean**2).clamp(min=0).sqrt().float()
        shifted_mean = shifted_mean.float()
        mean = origin + shifted_mean
        is_variable = std > _MIN_RELATIVE_STD * mean.abs().clamp(min=_MIN_ABSOLUTE_MEAN)
        scale = torch.where(is_variable, 1 / (std * width**0.5), 0)
        for rows, block in self.iterate_blocks():
            self.values[rows] = (block - shifted_mean).mul_(scale)
        return mean, scale

    def _release_pages(self) -> None:
        if self._memory_map is not None:
            self._memory_map.madvise(mmap.MADV_DONTNEED)  # The values persist in the file.


def _get_free_gpu_bytes(device: torch.device) -> int:
    torch.cuda.empty_cache()  # Otherwise the previous trial's matrix would count as allocated.
    return torch.cuda.mem_get_info(device)[0]


def _map_temporary_file(size_bytes: int) -> mmap.mmap:
    with tempfile.TemporaryFile() as file:
        try:
            # Without preallocation, a full disk would kill the process with SIGBUS.
            os.posix_fallocate(file.fileno(), 0, size_bytes)
        except OSError as error:
            raise JobError(
                f"A layer's feature matrix of {size_bytes / 1e9:.1f} GB exceeds the memory limit "
                f"and cannot be allocated in {tempfile.gettempdir()} ({error.strerror}). "
                "Set TMPDIR to a directory on a larger disk."
            ) from error
        return mmap.mmap(file.fileno(), size_bytes)
