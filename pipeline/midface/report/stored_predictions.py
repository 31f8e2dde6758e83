"""Score a dataset's models on its test split, from the stored predictions."""

import math

import polars as pl

from midface.errors import UnfinishedError
from midface.models.model import PROBABILITIES_SUFFIX, ModelProbe, read_model
from midface.probes.metrics import Scores
from midface.probes.regression_intervals import RegressionOutcomes
from midface.query.store import Store
from midface.report.clusters import find_clusters
from midface.report.evaluation import AttributeOutcomes, ModelEvaluation
from midface.report.outcomes import (
    FACE_COLUMNS,
    BinaryRule,
    DecisionRule,
    add_face_index,
    compare_predictions,
    compute_positive_fraction,
    get_values,
)
from midface.store import layout
from midface.store.manifest import Choice, DatasetEntry, FusedChoice

# A probability that equals its threshold may round either way, so one decision may differ.
_CORRECT_COUNT_TOLERANCE = 1.5
_ERROR_TOLERANCE = 1e-3  # As a fraction of the baseline's error. Predictions are float32.


def evaluate_models(
    store: Store, dataset: str, entry: DatasetEntry, cluster_keys: pl.DataFrame
) -> dict[str, ModelEvaluation]:
    """Read the test labels and predictions of `dataset`.

    Args:
        store: The store to read.
        dataset: The dataset's name.
        entry: The dataset's entry in the manifest.
        cluster_keys: The result of `read_cluster_keys`.

    Returns:
        The evaluation of each model, by name.

    Raises:
        UnfinishedError: The tables do not reproduce the manifest's test scores.
    """
    rows = add_face_index(store.labels(dataset=dataset).filter(pl.col("split") != "val").collect())
    labels = rows.filter(split="test").drop("dataset", "split").sort(FACE_COLUMNS)
    train_labels = rows.filter(split="train")
    clusters = find_clusters(labels, cluster_keys.filter(split="test"))
    image_ids = set(labels["image_id"])

    def evaluate_model(model: str) -> ModelEvaluation:
        choices = entry.get_choices(model)
        predictions = store.predictions(dataset=dataset, split="test", model=model).collect()
        stale_error = UnfinishedError.from_stale_path(
            layout.get_predictions_directory(model, dataset), "does not match the manifest"
        )
        if clusters.has_nulls() or set(predictions["image_id"]) != image_ids:
            raise stale_error
        stored_model = None
        if any(choice.kind != "binary" for choice in choices.values()):
            stored_model = read_model(store.location / layout.get_model_path(model, dataset))
        probes = stored_model.attributes if stored_model else {}
        rules: dict[str, DecisionRule] = {}
        for name, choice in choices.items():
            if not _has_columns(labels, predictions, name, choice):
                raise stale_error
            probe = probes.get(name)
            if choice.threshold is not None:
                prior = compute_positive_fraction(get_values(train_labels, name))
                rules[name] = BinaryRule(choice.threshold, prior)
            elif probe and not isinstance(probe, ModelProbe) and probe.kind == choice.kind:
                rules[name] = probe
            else:
                raise stale_error
        evaluation = compare_predictions(labels, predictions, clusters, rules)
        for name, outcomes in evaluation.all_outcomes.items():
            if not _matches_record(outcomes, choices[name]):
                raise stale_error
        return evaluation

    return {model: evaluate_model(model) for model in entry.list_model_names()}


def _has_columns(
    labels: pl.DataFrame, predictions: pl.DataFrame, name: str, choice: Choice | FusedChoice
) -> bool:
    """Return whether both tables have the attribute `name`, with the kind of `choice`."""
    if name not in labels or name not in predictions:
        return False
    if choice.kind != "categorical":
        label_dtype = pl.Boolean if choice.kind == "binary" else pl.Float32
        return labels.schema[name] == label_dtype and predictions.schema[name] == pl.Float32
    probabilities = predictions.get_column(name + PROBABILITIES_SUFFIX, default=None)
    return (
        labels.schema[name] == pl.String
        and probabilities is not None
        and probabilities.alias("").struct.fields == choice.classes
    )


def _matches_record(outcomes: AttributeOutcomes, choice: Choice | FusedChoice) -> bool:
    recorded = choice.test
    if outcomes.is_scored.sum() != recorded.rows:
        return False
    if isinstance(recorded, Scores):
        assert not isinstance(outcomes, RegressionOutcomes)
        correct_count = int((outcomes.is_correct & outcomes.is_scored).sum())
        difference = correct_count - (recorded.accuracy or 0) * recorded.rows
        return abs(difference) <= _CORRECT_COUNT_TOLERANCE
    assert isinstance(outcomes, RegressionOutcomes)
    mae = outcomes.compute_metric("mae")
    tolerance = _ERROR_TOLERANCE * (recorded.baseline_mae or 0)
    return not mae or math.isclose(mae.estimate.value, recorded.mae or 0, abs_tol=tolerance)
