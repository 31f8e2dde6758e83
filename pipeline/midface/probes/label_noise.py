"""Estimate the probability that each label is wrong, from out-of-fold predictions.

The model is that a label is wrong with one probability for the whole attribute, its error rate.
Fitting that rate together with the calibration keeps wrong labels from flattening the latter.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from midface.probes.calibration import sigmoid
from midface.probes.class_metrics import ClassIndices
from midface.probes.softmax_stacking import fit_softmax

Floats = NDArray[np.float64]

# A prior of 1 wrong label in 50 keeps the error rate defined where the data cannot tell.
_PRIOR_ERROR_COUNT, _PRIOR_LABEL_COUNT = 1, 50
_MAX_ERROR_RATE = 0.3
_CALIBRATION_PENALTY = 0.1  # Keeps the temperature finite on separable scores.
_NORMAL_MAD = 0.6745  # The median absolute deviation of the standard normal distribution.
_MIN_RELATIVE_STD = 1e-3
_EM_ITERATIONS = 50


@dataclass(frozen=True)
class ClassEstimate:
    """What the features say of a binary or categorical attribute's labels.

    Attributes:
        probabilities: `(class_count, row_count)`, of each face's true class.
        error_logits: `(row_count,)`, the log odds that each label is wrong.
    """

    probabilities: Floats
    error_logits: Floats


def estimate_class_errors(scores: NDArray[np.float32], labels: ClassIndices) -> ClassEstimate:
    """Blend and calibrate out-of-fold SVM scores, and compare them with `labels`.

    Args:
        scores: `(layer_count, class_count, row_count)`.
        labels: `(row_count,)`, each row's class.
    """
    weights, offsets, mixing = fit_softmax(scores, labels)
    logits = mixing @ np.einsum("m,mkr->kr", weights, scores) + offsets[:, None]
    class_count, row_count = logits.shape
    is_label = labels == np.arange(class_count)[:, None]

    def compute_posterior(parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """Return log P(class), log P(class, label), and log P(label)."""
        error_rate, log_scale = parameters[:2]
        log_priors = log_softmax(np.exp(log_scale) * logits + parameters[2:, None], axis=0)
        log_noise = np.log([error_rate / (class_count - 1), 1 - error_rate])
        log_joint = log_priors + np.where(is_label, log_noise[1], log_noise[0])
        return log_priors, log_joint, logsumexp(log_joint, axis=0)

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        error_rate, calibration = _MAX_ERROR_RATE * sigmoid(parameters[0]), parameters[1:]
        log_priors, log_joint, log_evidence = compute_posterior(np.append(error_rate, calibration))
        posteriors = np.exp(log_joint - log_evidence)
        residuals = np.exp(log_priors) - posteriors
        error_count = posteriors[~is_label].sum() + _PRIOR_ERROR_COUNT
        correct_count = row_count + _PRIOR_LABEL_COUNT - error_count
        rate_gradient = correct_count / (1 - error_rate) - error_count / error_rate
        gradient = np.concatenate(
            [
                [rate_gradient * error_rate * (1 - error_rate / _MAX_ERROR_RATE)],
                [np.exp(calibration[0]) * np.vdot(residuals, logits)],
                residuals.sum(axis=1),
            ]
        )
        gradient[1:] += 2 * _CALIBRATION_PENALTY * calibration
        log_prior = _PRIOR_ERROR_COUNT * np.log(error_rate)
        log_prior += (_PRIOR_LABEL_COUNT - _PRIOR_ERROR_COUNT) * np.log1p(-error_rate)
        loss = _CALIBRATION_PENALTY * calibration @ calibration - log_evidence.sum() - log_prior
        return float(loss), gradient

    initial = np.append(-2, np.zeros(1 + class_count))
    bounds = [(-15, 15), (-5, 5), *[(None, None)] * class_count]
    solution = minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds).x
    solution[0] = _MAX_ERROR_RATE * sigmoid(solution[0])
    log_priors, log_joint, _ = compute_posterior(solution)
    log_wrong = logsumexp(np.where(is_label, -np.inf, log_joint), axis=0)
    return ClassEstimate(np.exp(log_priors), log_wrong - log_joint[labels, np.arange(row_count)])


def estimate_value_errors(predictions: Floats, values: Floats) -> Floats:
    """Return the log odds that each of a numeric attribute's `values` is wrong.

    A correct value has a normal residual. A wrong one is unrelated to its face, so its residual
    also has the variance of the values and of the out-of-fold `predictions`.
    """
    residuals = values - predictions
    residuals -= np.median(residuals)
    std = max(np.median(np.abs(residuals)) / _NORMAL_MAD, _MIN_RELATIVE_STD * values.std())
    wrong_std = np.sqrt(std**2 + values.var() + predictions.var())
    log_ratios = np.log(std / wrong_std) + residuals**2 * (std**-2 - wrong_std**-2) / 2
    error_rate = _PRIOR_ERROR_COUNT / _PRIOR_LABEL_COUNT
    for _ in range(_EM_ITERATIONS):
        error_logits: Floats = log_ratios + np.log(error_rate / (1 - error_rate))
        error_count = sigmoid(error_logits).sum() + _PRIOR_ERROR_COUNT
        error_rate = min(error_count / (len(values) + _PRIOR_LABEL_COUNT), _MAX_ERROR_RATE)
    return error_logits
