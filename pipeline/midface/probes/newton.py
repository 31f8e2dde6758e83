"""Minimize a convex function with a damped Newton method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_MAX_ITERATIONS = 50


class NewtonResult(NamedTuple):
    """The last iterate, with the last Newton step and Hessian that were computed."""

    parameters: Floats
    step: Floats
    hessian: Floats


def minimize_convex(
    compute_loss: Callable[[Floats], float],
    compute_derivatives: Callable[[Floats], tuple[Floats, Floats]],
    parameters: Floats,
    tolerance: float,
) -> NewtonResult:
    """Take Newton steps from `parameters`, halving each until it does not raise the loss.

    Args:
        compute_loss: The function to minimize.
        compute_derivatives: Returns its gradient and its positive definite Hessian.
        parameters: Where to start.
        tolerance: The squared Newton decrement below which to stop.
    """
    loss = compute_loss(parameters)
    for _ in range(_MAX_ITERATIONS):
        gradient, hessian = compute_derivatives(parameters)
        # SciPy's solvers have a second BLAS, whose threads would compete with NumPy's.
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < tolerance:
            break
        while (next_loss := compute_loss(parameters - step)) > loss:
            step /= 2
        parameters = parameters - step
        loss = next_loss
    return NewtonResult(parameters, step, hessian)
