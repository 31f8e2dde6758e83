"""Calibrate and score an attribute's fitted weights, which makes them a probe."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from midface.probes.attribute_labels import (
    AttributeLabels,
    BinaryLabels,
    CategoricalLabels,
    NumericLabels,
)
from midface.probes.calibration import adjust_offset_to_prior, fit_calibration, sigmoid, softmax
from midface.probes.class_metrics import ClassIndices, compute_class_scores
from midface.probes.metrics import Objective, Scores, compute_regression_scores, compute_scores
from midface.probes.probe import BinaryProbe, FitDetails, MulticlassProbe, Probe, RidgeProbe
from midface.probes.selection import select_class_thresholds, select_threshold
from midface.probes.softmax_stacking import fit_softmax

_MIN_SLOPE = 0.01  # With a slope of 0, the probability would not preserve the score's sign.


@dataclass(frozen=True)
class LinearFit:
    """The solver's result for one attribute and one C.

    Attributes:
        details: The fields that every kind of probe has.
        weights: `(output_count, width)`, on the stored features.
        biases: `(output_count,)`.
        train_scores: `(output_count, train_row_count)`.
        held_out_scores: `(output_count, held_out_row_count)`.
        held_out_labels: `(held_out_row_count,)`, including unlabelled rows.
    """

    details: FitDetails
    weights: NDArray[np.float32]
    biases: NDArray[np.float64]
    train_scores: NDArray[np.float32]
    held_out_scores: NDArray[np.float32]
    held_out_labels: NDArray[Any]

    def select_held_out_rows(self, mask: NDArray[np.bool_]) -> "LinearFit":
        """Return a copy with only the held-out rows in `mask`."""
        return replace(
            self,
            held_out_scores=self.held_out_scores[:, mask],
            held_out_labels=self.held_out_labels[mask],
        )


def create_probe(
    fit: LinearFit, attribute: AttributeLabels, objective: Objective, threshold_at_zero: bool
) -> Probe:
    """Return the probe of `fit`. See `fit_probes` for the arguments."""
    match attribute:
        case BinaryLabels():
            return _create_binary_probe(fit, attribute, objective, threshold_at_zero)
        case CategoricalLabels():
            fit = fit.select_held_out_rows(fit.held_out_labels >= 0)
            return _create_multiclass_probe(fit, attribute, objective)
        case NumericLabels():
            fit = fit.select_held_out_rows(~np.isnan(fit.held_out_labels))
            return _create_ridge_probe(fit, attribute)


def _create_binary_probe(
    fit: LinearFit, attribute: BinaryLabels, objective: Objective, threshold_at_zero: bool
) -> BinaryProbe:
    train_scores, held_out_scores = fit.train_scores[0], fit.held_out_scores[0]
    held_out_labels = fit.held_out_labels
    slope, platt_offset = fit_calibration(held_out_scores, held_out_labels)
    offset = platt_offset
    if not attribute.validation_folds:
        offset = adjust_offset_to_prior(
            slope,
            platt_offset,
            np.concatenate([train_scores, held_out_scores]),
            np.concatenate([attribute.train, held_out_labels]),
        )
    if threshold_at_zero:
        slope = max(slope, _MIN_SLOPE)
    train_probabilities = sigmoid(slope * train_scores + offset).astype(np.float32)
    val_probabilities = sigmoid(slope * held_out_scores + offset).astype(np.float32)
    if threshold_at_zero:
        threshold = float(np.float32(sigmoid(np.array(offset))))
    else:
        threshold = select_threshold(objective, val_probabilities[held_out_labels != 0])
    return BinaryProbe(
        **vars(fit.details),
        weights=fit.weights[0],
        bias=float(fit.biases[0]),
        slope=slope,
        offset=offset,
        threshold=threshold,
        train=compute_scores(train_probabilities, attribute.train, threshold, attribute.prior),
        val=compute_scores(val_probabilities, held_out_labels, threshold, attribute.prior),
        present=held_out_scores[held_out_labels > 0],
        absent=held_out_scores[held_out_labels < 0],
        shift=offset - platt_offset,
    )


def _create_multiclass_probe(
    fit: LinearFit, attribute: CategoricalLabels, objective: Objective
) -> MulticlassProbe:
    (weight,), offset, mixing = fit_softmax(fit.held_out_scores[None], fit.held_out_labels)
    slope = weight * mixing
    train_probabilities, val_probabilities = (
        softmax(slope @ scores + offset[:, None]).astype(np.float32)
        for scores in (fit.train_scores, fit.held_out_scores)
    )
    thresholds = select_class_thresholds(objective, val_probabilities)

    def score_split(probabilities: NDArray[np.float32], labels: ClassIndices) -> Scores:
        return compute_class_scores(probabilities, labels, thresholds, attribute.priors)

    return MulticlassProbe(
        **vars(fit.details),
        classes=attribute.classes,
        weights=fit.weights,
        bias=fit.biases,
        slope=slope,
        offset=offset,
        thresholds=thresholds,
        priors=attribute.priors,
        train=score_split(train_probabilities, attribute.train),
        val=score_split(val_probabilities, fit.held_out_labels),
        held_out_scores=fit.held_out_scores,
        held_out_labels=fit.held_out_labels,
    )


def _create_ridge_probe(fit: LinearFit, attribute: NumericLabels) -> RidgeProbe:
    """Convert the fit from standardized targets to the attribute's unit."""
    mean, std = attribute.mean, attribute.std
    train_predictions, val_predictions = (
        (mean + std * scores[0].astype(np.float64)).astype(np.float32)
        for scores in (fit.train_scores, fit.held_out_scores)
    )
    return RidgeProbe(
        **vars(fit.details),
        weights=std * fit.weights[0],
        bias=float(mean + std * fit.biases[0]),
        mean=mean,
        train=compute_regression_scores(train_predictions, attribute.train, mean),
        val=compute_regression_scores(val_predictions, fit.held_out_labels, mean),
        held_out_scores=val_predictions,
        held_out_labels=fit.held_out_labels,
    )
