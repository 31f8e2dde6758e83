"""Score every row with a linear model that was fitted without the row's fold."""

import numpy as np
import torch
from numpy.typing import NDArray

from midface.probes.matrix import StandardizedMatrix
from midface.probes.ridge import solve_ridge
from midface.probes.svm import solve_block

# A cell is one row of one problem. The solver holds about ten float32 arrays of all cells.
_MAX_BLOCK_CELLS = 10_000_000


def compute_out_of_fold_scores(
    matrix: StandardizedMatrix,
    targets: NDArray[np.float32],
    folds: NDArray[np.int8],
    c: float,
    *,
    is_numeric: bool,
) -> NDArray[np.float32]:
    """Cross-validate an SVM or a ridge regression for each row of `targets`.

    Args:
        matrix: `(row_count, width)`.
        targets: `(output_count, row_count)`: 1 and -1, or numbers. NaN is unlabelled. Each output
            must have labels in two folds.
        folds: `(row_count,)`.
        c: The regularization parameter.
        is_numeric: Whether to fit regressions.

    Returns:
        `(output_count, row_count)`, including the unlabelled rows.
    """
    problems = [(output, fold) for fold in np.unique(folds) for output in range(len(targets))]
    block_size = max(1, _MAX_BLOCK_CELLS // len(folds))
    scores = np.empty(targets.shape, np.float32)
    for start in range(0, len(problems), block_size):
        outputs, block_folds = np.transpose(problems[start : start + block_size])
        is_held_out = folds == block_folds[:, None]
        labels = torch.from_numpy(np.where(is_held_out, np.nan, targets[outputs]))
        is_validation = torch.ones(len(labels), dtype=torch.bool)
        if is_numeric:
            (solution,) = solve_ridge(matrix, labels, [c], is_validation)
        else:
            (solution,) = solve_block(matrix, labels.nan_to_num_(0), [c], is_validation)
        block_scores = matrix.compute_scores(torch.from_numpy(solution.weights)).numpy()
        for output, mask, problem_scores in zip(outputs, is_held_out, block_scores, strict=True):
            scores[output, mask] = problem_scores[mask]
    return scores
