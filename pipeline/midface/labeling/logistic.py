"""Bayesian logistic regression: the posterior's mode, and its curvature there."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from midface.probes.calibration import sigmoid, softplus
from midface.probes.newton import minimize_convex

Vector = NDArray[np.float64]

_TOLERANCE = 1e-4  # of the squared Newton decrement


class Posterior(NamedTuple):
    """Laplace's approximation of the weights' posterior.

    Attributes:
        mode: `(width,)`, the most probable weights.
        covariance_factor: `(width, width)`. Its product with its transpose is their covariance.
    """

    mode: Vector
    covariance_factor: Vector


def add_intercept(features: NDArray[Any]) -> Vector:
    """Return `features` of shape `(row_count, width)` in float64, with a last column of ones."""
    return np.column_stack([features, np.ones(len(features))])


def fit_logistic(
    design: Vector,
    targets: NDArray[np.bool_] | Vector,
    prior_precisions: Vector,
    prior_mean: Vector | None = None,
    initial_weights: Vector | None = None,
    row_weights: Vector | float = 1.0,
) -> Posterior:
    """Fit `sigmoid(design @ weights)` with a damped Newton method.

    Args:
        design: `(row_count, width)`.
        targets: `(row_count,)`, each row's label, or its probability of being positive.
        prior_precisions: `(width,)`, the inverse variance of each weight's Gaussian prior.
        prior_mean: `(width,)`. The default is zero.
        initial_weights: `(width,)`, where to start. It affects only the number of iterations.
        row_weights: `(row_count,)`, how much each row counts.
    """
    mean = np.zeros(design.shape[1]) if prior_mean is None else prior_mean

    def compute_loss(candidate: Vector) -> float:
        logits = design @ candidate
        penalty = prior_precisions @ np.square(candidate - mean) / 2
        return float(np.sum(row_weights * (softplus(logits) - logits * targets)) + penalty)

    def compute_derivatives(candidate: Vector) -> tuple[Vector, Vector]:
        probabilities = sigmoid(design @ candidate)
        residuals = row_weights * (probabilities - targets)
        gradient = residuals @ design + prior_precisions * (candidate - mean)
        scaled_design = design * np.sqrt(row_weights * probabilities * (1 - probabilities))[:, None]
        return gradient, scaled_design.T @ scaled_design + np.diag(prior_precisions)

    start = mean if initial_weights is None else initial_weights
    weights, step, precision = minimize_convex(compute_loss, compute_derivatives, start, _TOLERANCE)
    return Posterior(weights - step, np.linalg.inv(np.linalg.cholesky(precision, upper=True)))
