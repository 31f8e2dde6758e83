"""Convert the class scores of one or more one-vs-rest probes to softmax probabilities."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from midface.probes.class_metrics import ClassIndices

SHRINKAGE = 1.0  # Strength of the L2 penalty on the weights' deviations from their mean.
_MIXING_PENALTY = 1.0
# With fewer rows, the mixing matrix would overfit them, and inflate the validation scores.
_MIN_ROWS_PER_MIXING_ENTRY = 20
_MIN_SCORE_STD = 1e-6
_OPTIMIZER_TOLERANCE = 1e-7

Floats = NDArray[np.float64]


def fit_softmax(scores: NDArray[np.float32], labels: ClassIndices) -> tuple[Floats, Floats, Floats]:
    """Fit `softmax(mixing @ sum(weights[m] * scores[m]) + offsets)` by maximum likelihood.

    The weights are fitted first. With one member, that is temperature scaling. The mixing matrix
    then lets each class's logit read the other classes' scores, which one-vs-rest needs for a class
    that lies between two others. It is the identity unless there are 20 rows for each entry.

    Args:
        scores: `(member_count, class_count, row_count)`, held-out SVM scores.
        labels: `(row_count,)`. A row of a class that the members lack is ignored.

    Returns:
        Non-negative `weights` of shape `(member_count,)`, `offsets` of shape `(class_count,)`, and
        `mixing` of shape `(class_count, class_count)`.
    """
    class_count = scores.shape[1]
    is_fitted = labels < class_count
    targets = _smooth_labels(labels[is_fitted], class_count)
    design = scores.compress(is_fitted, axis=2)
    means, stds = design.mean(axis=2), compute_member_stds(design)
    design -= means[:, :, None]
    design /= stds[:, None, None]

    weights, offsets = _fit_member_weights(design, targets)
    mixing = np.eye(class_count)
    if targets.shape[1] >= _MIN_ROWS_PER_MIXING_ENTRY * mixing.size:
        mixing, offsets = _fit_mixing(np.einsum("m,mkr->kr", weights, design), offsets, targets)
    weights = weights / stds
    return weights, offsets - mixing @ (weights @ means), mixing


def compute_member_stds(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each member's pooled standard deviation of `(member_count, class_count, rows)`."""
    variances = np.array([member_scores.var(axis=1).mean() for member_scores in scores])
    stds: NDArray[np.float32] = np.sqrt(variances).clip(min=_MIN_SCORE_STD)
    return stds


def _smooth_labels(labels: ClassIndices, class_count: int) -> Floats:
    """Return Platt's targets, which keep the fit finite if a class is separable or has no rows."""
    error_rates = 1 / (np.bincount(labels)[labels] + 2)
    is_label = labels == np.arange(class_count)[:, None]
    return np.where(is_label, 1 - error_rates, error_rates / (class_count - 1))


def _fit_member_weights(design: NDArray[np.float32], targets: Floats) -> tuple[Floats, Floats]:
    member_count, class_count, _ = design.shape
    flat_design = design.reshape(member_count, -1)
    class_totals = targets.sum(axis=1)
    # Scaling each offset by its curvature lets rare classes converge as fast as frequent ones.
    offset_scales = np.sqrt(class_totals.max() / class_totals)

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        weights, offsets = parameters[:member_count], parameters[member_count:] * offset_scales
        sums = (weights.astype(np.float32) @ flat_design).reshape(class_count, -1)
        loss, errors = _compute_cross_entropy(sums + offsets[:, None], targets)
        deviations = weights - weights.mean()
        penalty_gradient = SHRINKAGE * member_count * deviations
        weight_gradient = flat_design @ errors.ravel().astype(np.float32) + penalty_gradient
        gradient = np.append(weight_gradient, errors.sum(axis=1) * offset_scales)
        return loss + penalty_gradient @ deviations / 2, gradient

    initial_offsets = np.log(class_totals / class_totals.max()) / offset_scales
    initial = np.append(np.full(member_count, 1 / member_count), initial_offsets)
    solution = _minimize_loss(compute_loss_and_gradient, initial, member_count)
    return solution[:member_count], solution[member_count:] * offset_scales


def _fit_mixing(logits: Floats, offsets: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return a matrix that is shrunk toward the identity, and new offsets, for centred `logits`."""
    class_count, std = len(logits), max(logits.std(), _MIN_SCORE_STD)
    design = np.vstack([logits / std, np.ones(logits.shape[1])])
    initial_logits = logits + offsets[:, None]

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        changes = parameters.reshape(class_count, -1)
        loss, errors = _compute_cross_entropy(initial_logits + changes @ design, targets)
        gradient = (errors @ design.T).ravel() + _MIXING_PENALTY * parameters
        return loss + _MIXING_PENALTY * float(parameters @ parameters) / 2, gradient

    solution = _minimize_loss(compute_loss_and_gradient, np.zeros(class_count * len(design)), 0)
    changes = solution.reshape(class_count, -1)
    return np.eye(class_count) + changes[:, :-1] / std, offsets + changes[:, -1]


def _compute_cross_entropy(logits: Floats, targets: Floats) -> tuple[float, Floats]:
    """Return the loss, and its gradient with respect to `logits`, `(class_count, row_count)`."""
    logits = logits - logits.max(axis=0)
    exponentials = np.exp(logits)
    normalizers = exponentials.sum(axis=0)
    loss = np.log(normalizers).sum() - np.vdot(targets, logits)
    return float(loss), exponentials / normalizers - targets


def _minimize_loss(
    compute_loss_and_gradient: Callable[[Floats], tuple[float, Floats]],
    initial: Floats,
    non_negative_count: int,
) -> Floats:
    """Return the optimal parameters, of which the first `non_negative_count` are at least 0."""
    from scipy.optimize import minimize

    bounds = [(0 if index < non_negative_count else None, None) for index in range(len(initial))]
    solution: Floats = minimize(
        compute_loss_and_gradient,
        initial,
        jac=True,
        bounds=bounds,
        method="L-BFGS-B",
        tol=_OPTIMIZER_TOLERANCE,
    ).x
    return solution
