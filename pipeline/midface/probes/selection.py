"""Hold the rule that selects an attribute's C and layer, and the rule for its threshold.

A candidate is one fitted probe: one combination of backbone, layer and C. `select_best_candidate`
selects among them by their validation metrics, so change it, or `find_near_ties`, to change how C
and the layer are selected. The workflow's select stage calls it, unless the job sets
`selection = "training"`, which takes the highest training accuracy instead.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from midface.probes.metrics import AnyScores, Objective, RegressionScores


def select_best_candidate(
    candidates: Sequence[AnyScores], objective: Objective = "accuracy"
) -> int:
    """Select the candidate with the best ranking metric among the near ties in `objective`.

    Within one standard error, a difference in the objective is sampling noise from the few faces
    near the threshold, whereas a ranking metric uses every face. The ranking metric is average
    precision for F1, and AUC otherwise. Exact ties go to the objective, then to the lowest index.
    A numeric attribute has no threshold, so its candidate with the lowest RMSE is selected.

    Args:
        candidates: Each candidate's metrics on the same validation rows.
        objective: The metric to maximize.

    Returns:
        An index into `candidates`.
    """
    if isinstance(candidates[0], RegressionScores):
        return int(np.argmin(_list_values(candidates, "rmse")))
    ranking_metric = "average_precision" if objective == "f1" else "auc"

    def get_sort_key(index: int) -> tuple[float, float]:
        scores = candidates[index]
        return getattr(scores, ranking_metric) or 0.0, getattr(scores, objective) or 0.0

    return max(find_near_ties(candidates, objective), key=get_sort_key)


def find_near_ties(candidates: Sequence[AnyScores], objective: Objective = "accuracy") -> list[int]:
    """Find the candidates whose `objective` is within one standard error of the best.

    A numeric attribute's objective is always its RMSE.

    Args:
        candidates: Each candidate's metrics on the same validation rows.
        objective: The metric to maximize. An undefined value counts as 0.

    Returns:
        Indices into `candidates`, in ascending order.
    """
    if isinstance(candidates[0], RegressionScores):
        errors = _list_values(candidates, "rmse")
        # The standard error of an RMSE, if the errors are normally distributed.
        max_error = min(errors) * (1 + 1 / sqrt(2 * candidates[0].rows))
        return [index for index, error in enumerate(errors) if error <= max_error]
    values = _list_values(candidates, objective)
    best_value = max(values)
    row_count, positive_count = candidates[0].rows, candidates[0].positives
    # The sample size that gives a binomial proportion the same variance as the objective.
    effective_sample_size = {
        "accuracy": row_count,
        "balanced_accuracy": 4 * positive_count * (row_count - positive_count) / row_count,
        "f1": positive_count,
    }[objective]
    standard_error = sqrt(best_value * (1 - best_value) / max(effective_sample_size, 1))
    return [index for index, value in enumerate(values) if value >= best_value - standard_error]


def select_threshold(objective: Objective, probabilities: NDArray[np.floating]) -> float:
    """Select the threshold that maximizes the expected `objective`.

    It uses no labels, so it has far less variance than a threshold that is tuned on a few held-out
    positives.

    Args:
        objective: The metric to maximize.
        probabilities: `(row_count,)`, the calibrated probabilities of the held-out faces.

    Returns:
        The minimum probability of a positive prediction, rounded to float32.
    """
    if objective == "accuracy":
        return 0.5
    if objective == "balanced_accuracy":
        return float(np.float32(probabilities.mean(dtype=np.float64)))
    expected_true_positives = np.sort(probabilities)[::-1].cumsum(dtype=np.float64)
    predicted_positives = np.arange(1, len(probabilities) + 1)
    expected_f1 = 2 * expected_true_positives / (predicted_positives + expected_true_positives[-1])
    # A positive prediction raises the expected F1 if its probability exceeds half the maximum F1.
    return float(np.float32(expected_f1.max() / 2))


def select_class_thresholds(
    objective: Objective, probabilities: NDArray[np.floating]
) -> list[float]:
    """Return the one-vs-rest threshold of each row of `probabilities`, `(class_count, rows)`.

    The class with the highest `probability / threshold` maximizes the expected accuracy or balanced
    accuracy. For macro F1 it is an approximation.
    """
    return [select_threshold(objective, values) for values in probabilities]


def _list_values(candidates: Sequence[AnyScores], metric: str) -> list[float]:
    return [getattr(scores, metric) or 0.0 for scores in candidates]
