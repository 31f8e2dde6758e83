"""Convert linear models to fitted scikit-learn estimators. Importing it imports scikit-learn."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier

from midface.probes.class_metrics import predict_classes
from midface.probes.linear_models import LinearModel, LogisticModel, RegressionModel, SoftmaxModel

_FLOAT32_UNIT_ROUNDOFF = 2.0**-24


class ClassThresholdClassifier(LogisticRegression):  # type: ignore[misc]
    """A LogisticRegression that predicts the class with the highest `probability / threshold`."""

    thresholds_: Sequence[float]

    def predict(self, X: ArrayLike) -> NDArray[np.str_]:
        """Return the class of each row of `X`."""
        indices = predict_classes(self.predict_proba(X).T, self.thresholds_)
        return np.asarray(self.classes_[indices])


def create_estimator(model: LinearModel) -> BaseEstimator:
    """Return a fitted classifier or regressor that makes the same predictions as `model`.

    Its input is the features of the model's layers, concatenated in the order of `model.weights`.
    """
    weights = np.concatenate(list(model.weights.values()), axis=-1, dtype=np.float64)
    match model:
        case LogisticModel():
            return _create_binary_classifier(model, weights)
        case SoftmaxModel():
            return _create_multiclass_classifier(model, weights)
        case RegressionModel():
            return _set_coefficients(Ridge(), weights, model.offset)


def _create_binary_classifier(model: LogisticModel, weights: NDArray[np.float64]) -> BaseEstimator:
    # A probability that rounds to 0.5 in float32 is positive here. scikit-learn requires over 0.5.
    intercept = np.array([model.offset + _FLOAT32_UNIT_ROUNDOFF])
    estimator = _set_coefficients(LogisticRegression(), weights[None], intercept)
    estimator.classes_ = np.array([False, True])
    if model.threshold == 0.5:
        return estimator
    return FixedThresholdClassifier(
        estimator, threshold=model.threshold, response_method="predict_proba"
    )


def _create_multiclass_classifier(
    model: SoftmaxModel, weights: NDArray[np.float64]
) -> BaseEstimator:
    estimator = LogisticRegression()
    if len(set(model.thresholds)) > 1:
        estimator = ClassThresholdClassifier()
        estimator.thresholds_ = model.thresholds
    estimator.classes_ = np.array(model.classes)
    intercept = np.array(model.offset)
    if len(model.classes) == 2:  # scikit-learn represents two classes by one logit.
        return _set_coefficients(estimator, np.diff(weights, axis=0), np.diff(intercept))
    return _set_coefficients(estimator, weights, intercept)


def _set_coefficients(
    estimator: BaseEstimator, weights: NDArray[np.float64], intercept: ArrayLike
) -> BaseEstimator:
    estimator.coef_ = weights
    estimator.intercept_ = intercept
    estimator.n_features_in_ = weights.shape[-1]
    return estimator
