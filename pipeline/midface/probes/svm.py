"""Fit many linear SVMs on one feature matrix, along a regularization path.

Each SVM minimizes LinearSVC's objective, in which the bias is regularized like a weight:
(|w|^2 + b^2) / 2 + C * sum(max(0, 1 - y * (w.x + b))^2).
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from midface.probes.matrix import StandardizedMatrix
from midface.probes.preconditioner import Preconditioner

# Tolerances bound the estimated suboptimality, as a fraction of the objective.
_TOLERANCE = 3e-6
_VALIDATION_TOLERANCE = 1e-4
_MAX_STEPS = 500
_RESIDUAL_REFRESH_STEP = 3
_MAX_EXTRAPOLATION = 1.5  # as a multiple of the change between the previous two solutions

_MAX_LINE_SEARCH_ITERATIONS = 20
_LINE_SEARCH_TOLERANCE = 0.02  # as a fraction of the step size

_MAX_LINEARSVC_ITERATIONS = 10_000


@dataclass(frozen=True)
class Solution:
    """The linear models of all problems for one C.

    Attributes:
        weights: `(problem_count, width + 1)`, with the bias last.
        steps: `(problem_count,)`, the iteration counts.
        converged: `(problem_count,)`, False where the solver stopped at its iteration limit.
    """

    weights: NDArray[np.float32]
    steps: NDArray[np.int64]
    converged: NDArray[np.bool_]


# The signature of `solve_block`.
Solver = Callable[[StandardizedMatrix, Tensor, Sequence[float], Tensor], list[Solution]]


def solve_block(
    features: StandardizedMatrix, labels: Tensor, c_path: Sequence[float], is_validation: Tensor
) -> list[Solution]:
    """Solve all problems together by preconditioned nonlinear conjugate gradient.

    A step costs two products with the feature matrix, which all problems share. Each C is
    warm-started from the previous solutions.

    Args:
        features: `(row_count, width)`.
        labels: `(problem_count, row_count)`, 1, -1, or 0 for a row to ignore.
        c_path: The values of C, in ascending order.
        is_validation: `(problem_count,)`, the validation folds, which get a looser tolerance.

    Returns:
        One solution for each C.
    """
    labels = labels.to(features.device, torch.float32)
    preconditioner = Preconditioner.from_features(features)
    tolerances = torch.where(is_validation, _VALIDATION_TOLERANCE, _TOLERANCE).to(labels)
    weights = labels.new_zeros(len(labels), features.shape[1] + 1)
    solutions: list[Solution] = []
    for index, c in enumerate(c_path):
        if index > 1:  # The weights are nearly linear in log C, so extrapolate the warm start.
            previous_interval, interval = np.diff(np.log(c_path[index - 2 : index + 1]))
            extrapolation = min(interval / previous_interval, _MAX_EXTRAPOLATION)
            weights += extrapolation * (weights - weights.new_tensor(solutions[-2].weights))
        steps, converged = _minimize_objective(
            features, labels, preconditioner, c, weights, tolerances
        )
        solutions.append(
            Solution(*(tensor.cpu().numpy().copy() for tensor in (weights, steps, converged)))
        )
    return solutions


def solve_linearsvc(
    features: StandardizedMatrix, labels: Tensor, c_path: Sequence[float], _is_validation: Tensor
) -> list[Solution]:
    """Solve one problem at a time with scikit-learn. See `solve_block` for the arguments."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    matrix = features.values.cpu().numpy()
    solutions = []
    for c in c_path:
        weights = np.zeros((len(labels), matrix.shape[1] + 1), np.float32)
        steps = np.zeros(len(labels), np.int64)
        for problem_index, problem_labels in enumerate(labels.cpu().numpy()):
            is_labelled = problem_labels != 0
            model = LinearSVC(C=c, dual=True, max_iter=_MAX_LINEARSVC_ITERATIONS, random_state=0)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(matrix[is_labelled], problem_labels[is_labelled])
            weights[problem_index] = np.append(model.coef_, model.intercept_)
            steps[problem_index] = model.n_iter_
        solutions.append(Solution(weights, steps, steps < _MAX_LINEARSVC_ITERATIONS))
    return solutions


SOLVERS: dict[str, Solver] = {"block": solve_block, "linearsvc": solve_linearsvc}


def _minimize_objective(
    features: StandardizedMatrix,
    labels: Tensor,
    preconditioner: Preconditioner,
    c: float,
    weights: Tensor,
    tolerances: Tensor,
) -> tuple[Tensor, Tensor]:
    """Update `weights` to the optimum in place, and return `Solution`'s steps and converged.

    Both matrix products are incremental: one is of the search direction, and one of the change in
    the residuals. Their 16-bit rounding error therefore shrinks with the step size. The error of
    the first, large steps is discarded by recomputing both at `_RESIDUAL_REFRESH_STEP`.

    A problem that has converged is removed from the batch.
    """
    steps = torch.zeros(len(labels), dtype=torch.int64, device=features.device)
    converged = torch.zeros_like(steps, dtype=torch.bool)
    active_indices = torch.arange(len(labels), device=features.device)
    iterate = weights
    direction = torch.zeros_like(iterate)
    previous_gradient = torch.zeros_like(iterate)
    previous_decrement = torch.full_like(iterate[:, 0], torch.inf)
    for step in range(_MAX_STEPS + 1):
        if step == 0 or (step == _RESIDUAL_REFRESH_STEP and features.dtype != torch.float32):
            # 1 - margin, where the margin is label * score. It is 0 for an ignored row.
            slack = features.compute_scores(iterate).neg_().add_(labels).mul_(labels)
            residuals = torch.zeros_like(slack)  # label * hinge, accumulated from rounded updates
            residual_sums = torch.zeros_like(iterate)  # features.sum_weighted_rows(residuals)
        hinge = slack.relu()
        objective = dot_rows(iterate, iterate) / 2 + c * dot_rows(hinge, hinge)
        support_vector_counts, score_means, score_scatters = _summarize_support_vectors(
            hinge, labels
        )
        residual_change = hinge.mul_(labels).sub_(residuals).to(features.dtype)
        del hinge  # Tensors with a value for each row dominate the peak memory.
        residual_sums += features.sum_weighted_rows(residual_change)
        residuals += residual_change
        del residual_change

        gradient = iterate - 2 * c * residual_sums
        newton_step = preconditioner.apply_inverse(gradient, 2 * c * support_vector_counts)
        newton_step += _compute_scaling_step(c, iterate, gradient, score_means, score_scatters)
        # The squared Newton decrement, which is about twice the suboptimality.
        decrement = dot_rows(gradient, newton_step)
        # Polak-Ribiere, with a restart where beta would be negative.
        beta = (decrement - dot_rows(previous_gradient, newton_step)) / previous_decrement
        beta = beta.clamp(min=0)
        direction = (beta[:, None] * direction - newton_step).to(features.dtype).float()
        previous_gradient = gradient
        previous_decrement = decrement

        is_converged = decrement <= 2 * tolerances[active_indices] * objective
        is_finished = is_converged | (step == _MAX_STEPS)
        if is_finished.any():
            finished_indices = active_indices[is_finished]
            weights[finished_indices] = iterate[is_finished]
            steps[finished_indices] = step
            converged[finished_indices] = is_converged[is_finished]
            if is_finished.all():
                break
            is_active = ~is_finished
            active_indices = active_indices[is_active]
            iterate = iterate[is_active]
            direction = direction[is_active]
            previous_gradient = previous_gradient[is_active]
            previous_decrement = previous_decrement[is_active]
            residual_sums = residual_sums[is_active]
            residuals = residuals[is_active]
            slack = slack[is_active]
            labels = labels[is_active]

        margin_change = features.compute_scores(direction).mul_(labels)
        step_size = _search_step_size(c, iterate, direction, slack, margin_change)[:, None]
        iterate = iterate + step_size * direction
        slack.addcmul_(step_size, margin_change, value=-1)
        del margin_change
    return steps, converged


def _summarize_support_vectors(hinge: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count of each problem's support vectors, and their scores' mean and scatter.

    The scatter is the sum of squared deviations. Each result is `(problem_count, 1)`.
    """
    margins = hinge.sign()
    counts = margins.sum(dim=1, keepdim=True)
    margins -= hinge  # This is label * score for a support vector, and 0 for any other row.
    means = dot_rows(margins, labels)[:, None] / counts.clamp(min=1)
    scatters = dot_rows(margins, margins)[:, None] - counts * means**2
    return counts, means, scatters.clamp(min=0)


def _compute_scaling_step(
    c: float, weights: Tensor, gradient: Tensor, score_means: Tensor, score_scatters: Tensor
) -> Tensor:
    """Return the Newton step along the direction that scales the scores around `score_means`.

    Support vectors have similar scores, so the curvature along it is far lower than the covariance
    of all rows implies. The preconditioner alone would need many steps to find that out.
    """
    direction = torch.cat([weights[:, :-1], weights[:, -1:] - score_means], dim=1)
    curvature = dot_rows(direction, direction)[:, None] + 2 * c * score_scatters
    return direction * (dot_rows(direction, gradient)[:, None] / curvature).nan_to_num(0, 0, 0)


def _search_step_size(
    c: float, weights: Tensor, direction: Tensor, slack: Tensor, margin_change: Tensor
) -> Tensor:
    """Minimize each objective along `direction`, by Newton's method on its derivative.

    The derivative is piecewise linear and increasing. Newton's method can cycle on such a function,
    so an iterate outside the bracket of the root is replaced by the bracket's midpoint.
    """
    weights_dot_direction = dot_rows(weights, direction)
    squared_norm = dot_rows(direction, direction)
    squared_change = margin_change.square()
    step_size = torch.zeros_like(squared_norm)
    low = torch.full_like(step_size, -torch.inf)
    high = torch.full_like(step_size, torch.inf)
    for _ in range(_MAX_LINE_SEARCH_ITERATIONS):
        hinge = torch.addcmul(slack, step_size[:, None], margin_change, value=-1).relu_()
        penalty_derivative = weights_dot_direction + step_size * squared_norm
        derivative = penalty_derivative - 2 * c * dot_rows(hinge, margin_change)
        update = derivative / (squared_norm + 2 * c * dot_rows(hinge.sign_(), squared_change))
        low = step_size.where(derivative < 0, low)
        high = step_size.where(derivative > 0, high)
        step_size = step_size - update
        is_converged = update.abs() <= _LINE_SEARCH_TOLERANCE * step_size.abs()
        if is_converged.all():
            break
        is_bracketed = (low < step_size) & (step_size < high)
        step_size = step_size.where(is_converged | is_bracketed, (low + high) / 2)
    return step_size


def dot_rows(left: Tensor, right: Tensor) -> Tensor:
    """Return the dot product of each row of `left` with the same row of `right`."""
    return (left * right).sum(dim=1)
