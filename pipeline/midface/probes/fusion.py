"""Fuse an attribute's probes into one linear model, by stacking their held-out scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from midface.probes.attribute_kinds import AttributeKind
from midface.probes.attribute_labels import Labels
from midface.probes.calibration import fit_calibration, sigmoid, smooth_labels, softmax, softplus
from midface.probes.class_metrics import compute_class_scores
from midface.probes.metrics import (
    AnyScores,
    Objective,
    Scores,
    compute_regression_scores,
    compute_scores,
)
from midface.probes.probe import BinaryProbe, MulticlassProbe, Probe, RidgeProbe
from midface.probes.selection import select_class_thresholds, select_threshold
from midface.probes.softmax_stacking import SHRINKAGE, compute_member_stds, fit_softmax
from midface.probes.validation import FOLD_COUNT

_MIN_SCORE_STD = 1e-6
_MIN_RELATIVE_SQUARED_ERROR = 1e-6  # Keeps the penalty positive if a member has no error.
_OPTIMIZER_TOLERANCE = 1e-5
_MAX_NNLS_ITERATIONS_PER_MEMBER = 100

Floats = NDArray[np.float64]
# Maps the members' scores and the labels to the other arguments of `_apply_weights`.
_Fitter = Callable[[NDArray[Any], NDArray[Any]], tuple[Any, ...]]


@dataclass(frozen=True)
class Blend:
    """A stacked model whose output, before its activation, is `weights @ member_scores + offset`.

    Attributes:
        weights: `(member_count,)`, non-negative, on the members' uncalibrated scores.
        weight_fractions: `(member_count,)`, the weights on standardized scores, with a sum of 1.
        offset: The intercept, or one for each class of a categorical attribute.
        val: The blend's cross-validated metrics.
        val_single: The cross-validated metrics of selecting the best single member. Unlike that
            member's own `val`, they have no selection bias.
        threshold: A binary attribute's minimum probability of a positive prediction.
        thresholds: A categorical attribute's threshold for each class.
        mixing: For a categorical attribute, `(class_count, class_count)`. It multiplies the
            weighted scores before `offset` is added.
    """

    weights: Floats
    weight_fractions: Floats
    offset: float | Floats
    val: AnyScores
    val_single: AnyScores
    threshold: float | None = None
    thresholds: list[float] | None = None
    mixing: Floats | None = None

    def mix_classes(self, values: Floats) -> Floats:
        """Apply `mixing`, if there is one, to the first axis of `values`."""
        return values if self.mixing is None else self.mixing @ values


def fit_blend(members: Sequence[Probe], objective: Objective) -> Blend:
    """Fit and cross-validate a non-negative regression on the members' held-out scores.

    It is a logistic, softmax or least-squares regression, according to the attribute's kind.

    Args:
        members: Probes of one attribute with the same held-out faces, at least two in each class.
        objective: The metric that the thresholds maximize.

    Returns:
        The blend that is fitted on all held-out faces.
    """
    return _BLEND_FITTERS[members[0].kind](members, objective)


def _fit_binary_blend(members: Sequence[BinaryProbe], objective: Objective) -> Blend:
    first_member = members[0]
    class_sizes = len(first_member.present), len(first_member.absent)
    labels = np.repeat(np.array([1, -1], np.int8), class_sizes)
    scores = np.array([np.concatenate([member.present, member.absent]) for member in members])
    means = scores.mean(axis=1)
    stds = scores.std(axis=1).clip(min=_MIN_SCORE_STD)
    scores = (scores - means[:, None]) / stds[:, None]

    calibrations = np.array([fit_calibration(member_scores, labels) for member_scores in scores])
    blend_logits, single_logits = _compute_out_of_fold_outputs(
        scores,
        labels,
        _assign_folds(labels),
        softplus(-labels * (calibrations[:, :1] * scores + calibrations[:, 1:])),
        _fit_logistic_regression,
        lambda single_scores, fold_labels: fit_calibration(single_scores[0], fold_labels),
    )
    weights, offset = _fit_logistic_regression(scores, labels)
    weight_fractions = _normalize_weights(weights)
    # Each member's shift corrects the prior of the held-out rows to that of all labelled rows.
    shift = float(weight_fractions @ [member.shift for member in members])
    threshold = select_threshold(objective, sigmoid(weights @ scores + offset + shift))
    prior = first_member.train.positives / first_member.train.rows

    def score_logits(logits: Floats) -> Scores:
        return compute_scores(sigmoid(logits + shift).astype(np.float32), labels, threshold, prior)

    raw_weights = weights / stds
    return Blend(
        raw_weights,
        weight_fractions,
        offset=float(offset + shift - raw_weights @ means),
        val=score_logits(blend_logits),
        val_single=score_logits(single_logits),
        threshold=threshold,
    )


def _fit_categorical_blend(members: Sequence[MulticlassProbe], objective: Objective) -> Blend:
    labels, priors = members[0].held_out_labels, members[0].priors
    scores = np.array([member.held_out_scores for member in members])
    losses = np.array([_compute_log_losses(member) for member in members])
    blend_logits, single_logits = _compute_out_of_fold_outputs(
        scores, labels, _assign_folds(labels), losses, fit_softmax, fit_softmax
    )
    weights, offset, mixing = fit_softmax(scores, labels)
    probabilities = softmax(_apply_weights(scores, weights, offset, mixing))
    thresholds = select_class_thresholds(objective, probabilities)

    def score_logits(logits: Floats) -> Scores:
        return compute_class_scores(softmax(logits).astype(np.float32), labels, thresholds, priors)

    return Blend(
        weights,
        _normalize_weights(weights * compute_member_stds(scores)),
        offset,
        val=score_logits(blend_logits),
        val_single=score_logits(single_logits),
        thresholds=thresholds,
        mixing=mixing,
    )


def _fit_numeric_blend(members: Sequence[RidgeProbe], _objective: Objective) -> Blend:
    labels, mean = members[0].held_out_labels, members[0].mean
    scores = np.array([member.held_out_scores for member in members], np.float64)
    blend_predictions, single_predictions = _compute_out_of_fold_outputs(
        scores,
        labels,
        _assign_folds(np.zeros(len(labels), np.int8)),
        np.square(scores - labels),
        _fit_least_squares,
        lambda *_: (1, 0),  # A single probe's predictions need no calibration.
    )
    weights, offset = _fit_least_squares(scores, labels)
    return Blend(
        weights,
        _normalize_weights(weights * scores.std(axis=1)),
        offset,
        val=compute_regression_scores(blend_predictions, labels, mean),
        val_single=compute_regression_scores(single_predictions, labels, mean),
    )


_BLEND_FITTERS: dict[AttributeKind, Callable[[Sequence[Any], Objective], Blend]] = {
    "binary": _fit_binary_blend,
    "categorical": _fit_categorical_blend,
    "numeric": _fit_numeric_blend,
}


def _assign_folds(classes: NDArray[np.integer]) -> NDArray[np.intp]:
    """Folds are contiguous within a class, because a person's images are usually adjacent."""
    folds = np.empty(len(classes), np.intp)
    for value, size in zip(*np.unique(classes, return_counts=True), strict=True):
        folds[classes == value] = np.arange(size) * FOLD_COUNT // size
    return folds


def _compute_out_of_fold_outputs(
    scores: NDArray[np.floating],
    labels: NDArray[Any],
    folds: NDArray[np.intp],
    losses: NDArray[np.floating],
    fit_all_members: _Fitter,
    fit_single_member: _Fitter,
) -> tuple[Floats, Floats]:
    """Return the out-of-fold outputs of the blend, and of the member with the lowest loss.

    `scores` is `(member_count, ..., row_count)`, and `losses` is `(member_count, row_count)`.
    """
    blend_outputs, single_outputs = np.empty((2, *scores.shape[1:]))
    for fold in np.unique(folds):
        in_fold = folds == fold
        best_index = losses[:, ~in_fold].sum(axis=1).argmin()
        for outputs, member_scores, fit in (
            (blend_outputs, scores, fit_all_members),
            (single_outputs, scores[[best_index]], fit_single_member),
        ):
            parameters = fit(member_scores[..., ~in_fold], labels[~in_fold])
            outputs[..., in_fold] = _apply_weights(member_scores[..., in_fold], *parameters)
    return blend_outputs, single_outputs


def _apply_weights(
    scores: NDArray[np.floating],
    weights: float | Floats,
    offset: float | Floats,
    mixing: Floats | None = None,
) -> Floats:
    weighted_sums: Floats = np.einsum("m,m...->...", np.atleast_1d(weights), scores)
    if mixing is not None:
        weighted_sums = mixing @ weighted_sums
    return weighted_sums + np.asarray(offset, np.float64)[..., None]


def _normalize_weights(weights: Floats) -> Floats:
    if not weights.any():
        return np.full(len(weights), 1 / len(weights))
    return weights / float(weights.sum())


def _compute_log_losses(probe: MulticlassProbe) -> Floats:
    """Return each held-out row's log loss, or 0 if its class is not among the probe's."""
    probabilities = softmax(probe.slope @ probe.held_out_scores + probe.offset[:, None])
    (rows,) = np.nonzero(probe.held_out_labels < len(probe.classes))
    losses = np.zeros(len(probe.held_out_labels))
    losses[rows] = -np.log(probabilities[probe.held_out_labels[rows], rows])
    return losses


def _fit_least_squares(scores: Floats, labels: NDArray[np.float32]) -> tuple[Floats, float]:
    """Return non-negative weights that are shrunk toward their mean, and the intercept.

    The penalty is proportional to the best member's mean squared error, so the weights do not
    depend on the unit of `labels`.
    """
    from scipy.optimize import nnls

    member_count = len(scores)
    score_means, label_mean = scores.mean(axis=1), labels.mean(dtype=np.float64)
    design, targets = scores - score_means[:, None], labels - label_mean
    if not targets.any():
        return np.zeros(member_count), float(label_mean)
    scale = targets.std()
    design, targets = design / scale, targets / scale
    squared_error = max(np.square(design - targets).mean(axis=1).min(), _MIN_RELATIVE_SQUARED_ERROR)
    penalty_weight = np.sqrt(SHRINKAGE * member_count * squared_error)
    penalty_rows = penalty_weight * (np.eye(member_count) - 1 / member_count)
    system = np.block([[design.T, targets[:, None]], [penalty_rows, np.zeros((member_count, 1))]])
    system = np.linalg.qr(system, mode="r")  # This has the same solution, and far fewer rows.
    max_iterations = _MAX_NNLS_ITERATIONS_PER_MEMBER * member_count
    weights, _ = nnls(system[:, :-1], system[:, -1], maxiter=max_iterations)
    return weights, float(label_mean - weights @ score_means)


def _fit_logistic_regression(scores: NDArray[np.float32], labels: Labels) -> tuple[Floats, float]:
    """Return non-negative weights that are shrunk toward their mean, and the intercept."""
    from scipy.optimize import minimize

    member_count = len(scores)
    targets = smooth_labels(labels > 0)
    design = np.vstack([scores, np.ones(len(labels))])

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits = parameters @ design
        deviations = parameters[:-1] - parameters[:-1].mean()
        gradient = design @ (sigmoid(logits) - targets)
        gradient[:-1] += SHRINKAGE * member_count * deviations
        penalty = SHRINKAGE * member_count * (deviations @ deviations) / 2
        return softplus(logits).sum() - targets @ logits + penalty, gradient

    prior_logit = np.log(targets.mean() / (1 - targets.mean()))
    solution = minimize(
        compute_loss_and_gradient,
        np.append(np.full(member_count, 2 / member_count), prior_logit),
        jac=True,
        bounds=[(0, None)] * member_count + [(None, None)],
        method="L-BFGS-B",
        tol=_OPTIMIZER_TOLERANCE,
    ).x
    return solution[:-1], float(solution[-1])
