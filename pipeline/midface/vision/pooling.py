"""Pool a feature map to the paper's 3x3 grid, or to a grid of averages."""

import math

from torch import Tensor
from torch.nn import functional

_GRID_SIDE = 3


def pool_feature_maps(maps: Tensor, grid: int | None = None) -> Tensor:
    """Reduce feature maps to a small grid.

    Args:
        maps: `(face_count, channel_count, height, width)`.
        grid: None for the paper's pooling: a 2x2 average, then an overlapping maximum. Otherwise
            the maximum number of cells on a side, each the average of a square window.

    Returns:
        `(face_count, channel_count, row_count, column_count)`. Without `grid`, the grid is 3x3,
        except that a side under 3 is unchanged.
    """
    sides = [int(side) for side in maps.shape[2:]]
    if grid:
        cell_side = math.ceil(max(sides) / grid)
        kernel = [min(cell_side, side) for side in sides]
        return functional.avg_pool2d(maps, kernel, ceil_mode=True, count_include_pad=False)
    average_kernel, max_kernel, max_stride = zip(*map(_compute_kernels, sides), strict=True)
    if average_kernel != (1, 1):
        maps = functional.avg_pool2d(maps, average_kernel, ceil_mode=True, count_include_pad=False)
    if max_kernel != (1, 1):
        maps = functional.max_pool2d(maps, max_kernel, max_stride)
    return maps


def _compute_kernels(side: int) -> tuple[int, int, int]:
    """Return the average pool's kernel size, and the max pool's kernel size and stride."""
    if side < _GRID_SIDE:
        return 1, 1, 1
    average_kernel = 2 if side >= 2 * _GRID_SIDE else 1
    averaged_side = math.ceil(side / average_kernel)
    # Three windows that overlap by about half span four strides.
    max_stride = (averaged_side + 2) // 4
    return average_kernel, max(averaged_side - 2 * max_stride, 1), max_stride
