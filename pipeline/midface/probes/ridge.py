"""Fit many ridge regressions on one feature matrix, along a regularization path.

Each minimizes |w|^2 / 2 + C * sum((y - w.x - b)^2), which is the objective of scikit-learn's Ridge
with alpha = 1 / (2 * C). Scaling y scales the solution, so the best C does not depend on y's unit.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from midface.probes.matrix import StandardizedMatrix
from midface.probes.preconditioner import Preconditioner
from midface.probes.svm import Solution, dot_rows

# The best C is about half the ratio of explained to unexplained variance, or more if the signal is
# in the features' weak directions. It therefore varies far more between targets than an SVM's.
RIDGE_C_PATH = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)

_MAX_DECOMPOSITION_WIDTH = 4608
_DECOMPOSITION_BYTES_PER_ENTRY = 40  # The Gram matrix, its eigenvectors and LAPACK's workspace.
_GRAM_PANEL_WIDTH = 256
# Costs are in float32 multiply-adds.
_DECOMPOSITION_COST_PER_CUBED_WIDTH = 10
_TYPICAL_PRODUCT_COUNT = 100  # of conjugate gradient, for one target and one C

_TOLERANCE = 1e-11  # The squared residual norm, as a fraction of its initial value.
_MAX_STEPS = 1000


def solve_ridge(
    features: StandardizedMatrix, targets: Tensor, c_path: Sequence[float], _is_validation: Tensor
) -> list[Solution]:
    """Solve each problem for each C.

    Problems with the same labelled rows share one eigendecomposition, which gives the whole path.
    Where that would cost more, as for a wide layer or for a target with its own missing labels,
    they are solved by conjugate gradient, with one preconditioner for all of them.

    Args:
        features: `(row_count, width)`, in any dtype. Products are computed in float32.
        targets: `(problem_count, row_count)`, with NaN for a row to ignore.
        c_path: The values of C.

    Returns:
        One solution for each C. Its `steps` are 0 for a problem that was solved by decomposition.
    """
    problem_groups = defaultdict(list)
    for index, is_unlabelled in enumerate(targets.isnan().cpu().numpy()):
        problem_groups[is_unlabelled.tobytes()].append(index)
    targets = targets.to(features.device, torch.float32)
    is_labelled = ~targets.isnan()
    means = targets.nanmean(dim=1)
    targets = (targets - means[:, None]).nan_to_num_(0)
    alphas = 1 / (2 * targets.new_tensor(c_path))

    weights = targets.new_zeros(len(c_path), len(targets), features.shape[1] + 1)
    steps = torch.zeros(weights.shape[:2], dtype=torch.int64, device=features.device)
    iterative_indices = []
    for indices in problem_groups.values():
        if _is_decomposition_cheaper(features.shape, len(indices) * len(c_path)):
            weights[:, indices] = _solve_by_decomposition(
                features, targets[indices], is_labelled[indices[0]], alphas
            )
        else:
            iterative_indices += indices
    if iterative_indices:
        weights[:, iterative_indices], steps[:, iterative_indices] = _solve_by_conjugate_gradient(
            features, targets[iterative_indices], is_labelled[iterative_indices], alphas
        )
    weights[..., -1] += means
    return [
        Solution(c_weights, c_steps, np.less(c_steps, _MAX_STEPS))
        for c_weights, c_steps in zip(weights.cpu().numpy(), steps.cpu().numpy(), strict=True)
    ]


def estimate_decomposition_bytes(width: int) -> int:
    """Return the most memory that `solve_ridge` needs to decompose a matrix of `width` columns."""
    return _DECOMPOSITION_BYTES_PER_ENTRY * min(width, _MAX_DECOMPOSITION_WIDTH) ** 2


def _is_decomposition_cheaper(shape: tuple[int, int], solution_count: int) -> bool:
    row_count, width = shape
    decomposition_cost = row_count * width**2 / 2 + _DECOMPOSITION_COST_PER_CUBED_WIDTH * width**3
    iteration_cost = _TYPICAL_PRODUCT_COUNT * solution_count * row_count * width
    return width <= _MAX_DECOMPOSITION_WIDTH and decomposition_cost < iteration_cost


def _solve_by_decomposition(
    features: StandardizedMatrix, targets: Tensor, is_labelled: Tensor, alphas: Tensor
) -> Tensor:
    """Return the weights `(alpha_count, problem_count, width + 1)` of centred `targets`."""
    width = features.shape[1]
    gram = targets.new_zeros(width, width, dtype=torch.float64)
    column_sums = gram.new_zeros(width)
    correlations = gram.new_zeros(len(targets), width)
    for rows, stored_block in features.iterate_blocks():
        mask = is_labelled[rows]
        block = (stored_block if mask.all() else stored_block[mask]).float()
        column_sums += block.sum(dim=0)
        correlations += targets[:, rows][:, mask] @ block
        for start in range(0, width, _GRAM_PANEL_WIDTH):  # eigh reads only the lower triangle.
            stop = start + _GRAM_PANEL_WIDTH
            gram[start:stop, :stop] += block[:, start:stop].T @ block[:, :stop]
    column_means = column_sums / is_labelled.sum()
    eigenvalues, eigenvectors = torch.linalg.eigh(gram.addr_(column_sums, column_means, alpha=-1))
    coordinates = correlations @ eigenvectors / (eigenvalues.clamp(min=0) + alphas[:, None, None])
    weights = coordinates @ eigenvectors.T
    return torch.cat([weights, -weights @ column_means[:, None]], dim=2).float()


def _solve_by_conjugate_gradient(
    features: StandardizedMatrix, targets: Tensor, is_labelled: Tensor, alphas: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the weights `(alpha_count, problem_count, width + 1)`, and the step counts.

    Each (alpha, problem) is one system of normal equations. A step reads the matrix once for all
    systems that have not converged.
    """
    preconditioner = Preconditioner.from_features(features)
    problem_indices = torch.arange(len(targets), device=features.device).repeat(len(alphas))
    system_alphas = alphas.repeat_interleave(len(targets))[:, None]
    scales = is_labelled.sum(dim=1, keepdim=True)[problem_indices] / system_alphas

    def multiply_normal_matrix(vectors: Tensor, systems: Tensor) -> Tensor:
        products = system_alphas[systems] * vectors
        products[:, -1] = 0  # The bias is not regularized.
        for rows, stored_block in features.iterate_blocks():
            block = stored_block.float()
            scores = torch.addmm(vectors[:, -1:], vectors[:, :-1], block.T)
            scores *= is_labelled[problem_indices[systems], rows]
            products[:, :-1] += scores @ block
            products[:, -1] += scores.sum(dim=1)
        return products

    residuals = targets.new_zeros(len(targets), features.shape[1] + 1)
    for rows, block in features.iterate_blocks():
        residuals[:, :-1] += targets[:, rows] @ block.float()
    residuals = residuals[problem_indices]
    weights = torch.zeros_like(residuals)
    steps = torch.zeros_like(problem_indices)
    directions = preconditioner.apply_inverse(residuals, scales)
    squared_norms = dot_rows(residuals, directions)
    tolerances = _TOLERANCE * squared_norms
    for _ in range(_MAX_STEPS):
        (active,) = torch.where(squared_norms > tolerances)
        if not len(active):
            break
        direction = directions[active]
        product = multiply_normal_matrix(direction, active)
        step_size = (squared_norms[active] / dot_rows(direction, product))[:, None]
        weights[active] += step_size * direction
        residuals[active] -= step_size * product
        preconditioned = preconditioner.apply_inverse(residuals[active], scales[active])
        next_norms = dot_rows(residuals[active], preconditioned)
        beta = (next_norms / squared_norms[active])[:, None]
        directions[active] = preconditioned + beta * direction
        squared_norms[active] = next_norms
        steps[active] += 1
    return weights.view(len(alphas), len(targets), -1), steps.view(len(alphas), -1)
