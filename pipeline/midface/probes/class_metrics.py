"""Compute a categorical attribute's predictions and metrics from its class probabilities."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from midface.probes.metrics import Scores, average_defined, compute_scores

# Each row's index in the model's classes, or -1 if it is unlabelled. Each class that the model
# lacks has an index of its own after the model's.
ClassIndices = NDArray[np.int32]


def predict_classes(
    probabilities: NDArray[np.floating], thresholds: Sequence[float]
) -> NDArray[np.intp]:
    """Return each row's class index: the one with the highest `probability / threshold`.

    Args:
        probabilities: `(class_count, row_count)`.
        thresholds: A positive value for each class.
    """
    indices: NDArray[np.intp] = (probabilities / np.array(thresholds)[:, None]).argmax(axis=0)
    return indices


def compute_class_scores(
    probabilities: NDArray[np.float32],
    labels: ClassIndices,
    thresholds: Sequence[float],
    priors: Sequence[float],
    has_face: NDArray[np.bool_] | None = None,
) -> Scores:
    """Compute every metric of one categorical attribute.

    Balanced accuracy and F1 are scikit-learn's macro averages, so a labelled class that the model
    lacks counts as 0. Average precision and AUC are one-vs-rest means over the model's classes.
    `positives` is the number of rows outside the majority class.

    Args:
        probabilities: `(class_count, row_count)`.
        labels: `(row_count,)`.
        thresholds: The argument of `predict_classes`.
        priors: Each class's fraction of the train split, which defines the majority class.
        has_face: `(row_count,)`. A row without a face gets the majority class, and `priors` as its
            probabilities. By default, every row has a face.

    Returns:
        The metrics over the labelled rows.
    """
    majority_index = int(np.argmax(priors))
    predictions = predict_classes(probabilities, thresholds)
    if has_face is not None:
        predictions[~has_face] = majority_index
        probabilities = np.where(has_face, probabilities, np.array(priors, np.float32)[:, None])
    is_labelled = labels >= 0
    labels, predictions = labels[is_labelled], predictions[is_labelled]
    if not len(labels):
        return Scores(0, 0, None, None, None, None, None, None)

    class_count = max(len(priors), int(labels.max()) + 1)
    label_counts, predicted_counts, correct_counts = (
        np.bincount(indices, minlength=class_count)
        for indices in (labels, predictions, labels[labels == predictions])
    )
    totals = label_counts + predicted_counts
    rankings = [
        compute_scores(values[is_labelled], np.where(labels == index, 1, -1).astype(np.int8), 1, 0)
        for index, values in enumerate(probabilities)
    ]
    return Scores(
        rows=len(labels),
        positives=len(labels) - int(label_counts[majority_index]),
        accuracy=float(correct_counts.sum() / len(labels)),
        balanced_accuracy=_average_ratios(correct_counts, label_counts),
        f1=_average_ratios(2 * correct_counts, totals),
        average_precision=average_defined(scores.average_precision for scores in rankings),
        auc=average_defined(scores.auc for scores in rankings),
        majority_accuracy=float(label_counts[majority_index] / len(labels)),
    )


def _average_ratios(numerators: NDArray[np.intp], denominators: NDArray[np.intp]) -> float:
    is_defined = denominators > 0
    return float(np.mean(numerators[is_defined] / denominators[is_defined]))
