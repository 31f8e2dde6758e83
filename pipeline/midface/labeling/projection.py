"""Reduce several layers' features to a few principal components, on which a refit is fast."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

COMPONENT_COUNT = 256
# A component is divided by its standard deviation to this power. 1 would whiten it.
_WHITENING_POWER = 0.25
_OVERSAMPLING = 64
_POWER_ITERATIONS = 2
_MIN_RELATIVE_STD = 1e-3


@dataclass(frozen=True)
class Projection:
    """An affine map: the components are `offset` plus each layer's features times its `weights`.

    Attributes:
        weights: For each layer, `(width, component_count)`.
        offset: `(component_count,)`. It centres the components. Their mean squared norm is 1.
    """

    weights: list[Matrix]
    offset: Matrix


def fit_projection(samples: Sequence[Matrix], component_count: int = COMPONENT_COUNT) -> Projection:
    """Fit the principal components of standardized features, with equal variance for each layer.

    Args:
        samples: For each layer, `(row_count, width)` features of the same faces.
        component_count: The most components to keep. Those with no variance are dropped.
    """
    from sklearn.utils.extmath import randomized_svd

    matrix = np.concatenate(samples, axis=1)
    means = matrix.mean(axis=0)
    matrix -= means
    widths = [sample.shape[1] for sample in samples]
    boundaries = np.cumsum(widths)[:-1]
    stds = np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix))
    # The floor keeps rounding errors of a nearly constant feature from becoming a component.
    stds = np.concatenate(
        [
            np.maximum(part, _MIN_RELATIVE_STD * (part.max() or 1))
            for part in np.split(stds, boundaries)
        ]
    )
    scales = (1 / (stds * np.sqrt(np.repeat(widths, widths)))).astype(np.float32)
    matrix *= scales
    _, singular_values, axes = randomized_svd(
        matrix,
        min(component_count, *matrix.shape),
        n_oversamples=_OVERSAMPLING,
        n_iter=_POWER_ITERATIONS,
        power_iteration_normalizer="LU",
        random_state=0,
    )
    has_variance = singular_values > _MIN_RELATIVE_STD * singular_values[0]
    component_stds = singular_values[has_variance] / np.sqrt(len(matrix))
    gains = component_stds**-_WHITENING_POWER
    gains /= np.linalg.norm(gains * component_stds)
    weights = (scales[:, None] * axes[has_variance].T * gains).astype(np.float32)
    return Projection(np.split(weights, boundaries), -means @ weights)
