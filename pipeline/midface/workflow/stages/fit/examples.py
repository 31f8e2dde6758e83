"""A dataset's labelled rows: read their stored features, and score models on the test rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.annotations.face_keys import compute_face_keys
from midface.io.locations import Location, get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.models.model import LayerKey
from midface.probes.attribute_labels import AttributeLabels, BinaryLabels, LabelArray
from midface.probes.class_metrics import compute_class_scores
from midface.probes.linear_models import (
    LinearModel,
    LinearModelBatch,
    RegressionModel,
    SoftmaxModel,
)
from midface.probes.metrics import (
    AnyScores,
    compute_majority_probability,
    compute_regression_scores,
    compute_scores,
)
from midface.store import parts, tables
from midface.store.parts import PartMetadata

_MAX_CONCURRENT_REQUESTS = 4
_MAX_DECODING_THREADS = 8


@dataclass(frozen=True)
class Examples:
    """The rows on which a dataset's probes are fitted and scored.

    Attributes:
        face_keys: The order of each split's rows.
        folds: The validation fold of each training row.
        labels: The training and validation labels of each attribute that can be fitted.
        test_labels: The test labels of those attributes.
        skip_reasons: For each other attribute, why it cannot be fitted.
    """

    face_keys: dict[str, list[str]]
    folds: NDArray[np.int8]
    labels: dict[str, AttributeLabels]
    test_labels: dict[str, LabelArray]
    skip_reasons: dict[str, str]

    @property
    def train_row_count(self) -> int:
        return len(self.folds)


def read_feature_blocks(
    store: Location,
    face_keys: Sequence[str],
    feature_parts: Sequence[PartMetadata],
    cpu_count: int = 1,
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
    """Yield each part's row indices in `face_keys`, and its `(row_count, width)` features.

    Rows of other faces are omitted. Up to `cpu_count` threads decode the parts.
    """
    row_indices = {face_key: index for index, face_key in enumerate(face_keys)}
    request_count = min(_MAX_CONCURRENT_REQUESTS, get_request_concurrency(store))
    thread_count = max(request_count, min(cpu_count, _MAX_DECODING_THREADS))
    for part in map_in_threads(
        partial(parts.read_part, store),
        feature_parts,
        thread_count,
        estimate_bytes=lambda part: part.feature_bytes,
        max_bytes=parts.MAX_READ_AHEAD_BYTES,
    ):
        part_keys = compute_face_keys(pl.DataFrame(tables.select_key_columns(part.table)))
        rows = np.array([row_indices.get(key, -1) for key in part_keys], np.int64)
        features, is_included = tables.read_feature_matrix(part.table), rows >= 0
        yield (rows, features) if is_included.all() else (rows[is_included], features[is_included])


def score_on_test_rows(
    store: Location,
    examples: Examples,
    test_parts: Mapping[LayerKey, Sequence[PartMetadata]],
    models: Sequence[tuple[str, LinearModel]],
) -> list[AnyScores]:
    """Return the test scores of each (attribute, model). One part is in memory at a time.

    `test_parts` has each layer's features. A row without a face gets the majority guess, or the
    train split's mean.
    """
    face_keys = examples.face_keys["test"]
    batch = LinearModelBatch([model for _, model in models])
    outputs = np.repeat(batch.offsets, len(face_keys), axis=1)
    has_face = np.zeros(len(face_keys), bool)
    for layer, weights in batch.weights.items():
        for rows, features in read_feature_blocks(store, face_keys, test_parts[layer]):
            outputs[np.ix_(np.array(batch.output_indices[layer]), rows)] += weights @ features.T
            has_face[rows] = True
    return [
        _score_predictions(
            model, predictions, has_face, examples.labels[name], examples.test_labels[name]
        )
        for (name, model), predictions in zip(models, batch.apply_activations(outputs), strict=True)
    ]


def _score_predictions(
    model: LinearModel,
    predictions: NDArray[np.float32],
    has_face: NDArray[np.bool_],
    attribute: AttributeLabels,
    labels: NDArray[Any],
) -> AnyScores:
    if isinstance(model, SoftmaxModel):
        return compute_class_scores(predictions, labels, model.thresholds, model.priors, has_face)
    if isinstance(model, RegressionModel):
        values = np.where(has_face, predictions, np.float64(model.mean))
        return compute_regression_scores(values, labels, model.mean)
    assert isinstance(attribute, BinaryLabels)
    majority_probability = compute_majority_probability(attribute.prior, model.threshold)
    probabilities = np.where(has_face, predictions, np.float32(majority_probability))
    return compute_scores(probabilities, labels, model.threshold, attribute.prior)
