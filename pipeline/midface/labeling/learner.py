"""The model of a labelling session: a logistic regression for each class, on all faces."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from midface.labeling.logistic import Posterior, Vector, add_intercept, fit_logistic
from midface.labeling.projection import Matrix
from midface.probes.calibration import sigmoid

Rows = NDArray[np.intp]  # Indices of faces.

# The prior variance of the weights is estimated from the labels, as if they had also determined
# `_HYPERPRIOR_COUNT` weights of the typical variance.
_TYPICAL_VARIANCE = 5.0
_HYPERPRIOR_COUNT = 5
_INTERCEPT_VARIANCE = 25.0
_MAX_VARIANCE_UPDATES = 30
_VARIANCE_TOLERANCE = 0.005  # relative

_PSEUDO_LABEL_COUNT = 2000
_PSEUDO_LABEL_WEIGHT = 0.25
_PSEUDO_LABEL_SHARPNESS = 2


@dataclass(frozen=True)
class Learner:
    """One-vs-rest classifiers. A yes/no attribute has only one, for its positives.

    Attributes:
        posteriors: Each classifier's weights. The last is the intercept.
        variances: The prior variance of each classifier's other weights.
    """

    posteriors: tuple[Posterior, ...]
    variances: tuple[float, ...]

    def compute_logits(self, components: Matrix) -> Matrix:
        """Return `(classifier_count, face_count)` logits for the faces in `components`."""
        return compute_logits([posterior.mode for posterior in self.posteriors], components)


def compute_logits(classifiers: Sequence[Vector], components: Matrix) -> Matrix:
    """Return `(classifier_count, face_count)` logits, from each classifier's weights."""
    weights = np.array(classifiers, np.float32)
    logits: Matrix = weights[:, :-1] @ components.T + weights[:, -1:]
    return logits


def fit_learner(
    components: Matrix, targets: NDArray[np.bool_], previous: Learner | None = None
) -> Learner:
    """Fit each classifier, with the regularization that makes its labels most probable.

    Args:
        components: `(label_count, component_count)`, the labelled faces.
        targets: `(classifier_count, label_count)`, whether each face is of each class.
        previous: A learner of the same classes on similar labels, from which the fit is faster.
    """
    design = add_intercept(components)
    fits = [
        _fit_classifier(
            design, is_positive, previous.posteriors[index].mode, previous.variances[index]
        )
        if previous
        else _fit_classifier(design, is_positive, None, _TYPICAL_VARIANCE)
        for index, is_positive in enumerate(targets)
    ]
    return Learner(*zip(*fits, strict=True))


def apply_self_training(
    learner: Learner, components: Matrix, rows: Rows, targets: NDArray[np.bool_]
) -> list[Vector]:
    """Return each classifier's weights after a refit that adds its guesses for other faces.

    Suggested faces lie near the boundary, and the guesses restore the easy faces' influence.

    Args:
        learner: The result of `fit_learner`.
        components: `(face_count, component_count)`, all faces.
        rows: `(label_count,)`, the labelled faces.
        targets: `(classifier_count, label_count)`, their labels.
    """
    count = min(len(components), _PSEUDO_LABEL_COUNT)
    other_rows = np.setdiff1d(np.linspace(0, len(components) - 1, count).astype(np.intp), rows)
    design = add_intercept(components[np.concatenate([rows, other_rows])])
    row_weights = np.repeat([1, _PSEUDO_LABEL_WEIGHT], [len(rows), len(other_rows)])
    classifiers = []
    for (weights, _), variance, labels in zip(
        learner.posteriors, learner.variances, targets, strict=True
    ):
        logits = design @ weights
        guesses = sigmoid(_PSEUDO_LABEL_SHARPNESS * logits[len(rows) :])
        refitted = fit_logistic(
            design,
            np.concatenate([labels, guesses]),
            _create_prior_precisions(design, variance),
            initial_weights=weights,
            row_weights=row_weights,
        ).mode
        # The sharpened guesses make the refit overconfident, so it takes the first fit's scale.
        scores = add_intercept(design @ refitted)
        slope, offset = fit_logistic(
            scores, sigmoid(logits), np.full(2, 1 / _INTERCEPT_VARIANCE)
        ).mode
        classifiers.append(np.append(slope * refitted[:-1], slope * refitted[-1] + offset))
    return classifiers


def _create_prior_precisions(design: Vector, variance: float) -> Vector:
    precisions = np.full(design.shape[1], 1 / variance)
    precisions[-1] = 1 / _INTERCEPT_VARIANCE
    return precisions


def _fit_classifier(
    design: Vector, is_positive: NDArray[np.bool_], weights: Vector | None, variance: float
) -> tuple[Posterior, float]:
    """Alternate a fit with MacKay's update of the variance, from `weights` and `variance`."""
    width = design.shape[1] - 1
    for _ in range(_MAX_VARIANCE_UPDATES):
        precisions = _create_prior_precisions(design, variance)
        posterior = fit_logistic(design, is_positive, precisions, initial_weights=weights)
        weights = posterior.mode
        determined_count = width - np.square(posterior.covariance_factor[:-1]).sum() / variance
        squared_norm = weights[:-1] @ weights[:-1] + _HYPERPRIOR_COUNT * _TYPICAL_VARIANCE
        next_variance = float(squared_norm / (determined_count + _HYPERPRIOR_COUNT))
        if abs(next_variance / variance - 1) < _VARIANCE_TOLERANCE:
            break
        variance = next_variance
    return posterior, variance
