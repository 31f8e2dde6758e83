"""Compare a table of predictions with a table of labels, for a store and for `evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.models.model import PROBABILITIES_SUFFIX, CategoricalProbe, NumericProbe
from midface.probes.categorical_intervals import CategoricalOutcomes
from midface.probes.intervals import Clusters, Mask
from midface.probes.metric_intervals import Outcomes
from midface.probes.metrics import compute_majority_probability
from midface.probes.regression_intervals import RegressionOutcomes
from midface.report.evaluation import ModelEvaluation
from midface.vision.face_status import OK

FACE_COLUMNS = ["image_id", "face_index"]


@dataclass(frozen=True)
class BinaryRule:
    """A binary attribute's threshold, and its fraction of positives in the train split."""

    threshold: float
    prior: float


# What turns an attribute's prediction into a decision, and gives its baseline.
DecisionRule = BinaryRule | CategoricalProbe | NumericProbe


def add_face_index(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with a `face_index` column, which is 0 if each row is an image's subject."""
    return rows if "face_index" in rows else rows.with_columns(face_index=pl.lit(0, pl.Int32))


def get_values(table: pl.DataFrame, column: str) -> pl.Series:
    """Return `column` without its name, which the methods of a Series may read as a pattern."""
    return table.get_column(column).alias("")


def compute_positive_fraction(labels: pl.Series) -> float:
    """Return the fraction of the known Boolean `labels` that are true, or 0 if none is known."""
    return int(labels.sum()) / max(labels.count(), 1)


def align_rows(labels: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """Return the row of `table` for each face of `labels`. It is null if `table` lacks the face."""
    return labels.select(FACE_COLUMNS).join(
        add_face_index(table), on=FACE_COLUMNS, how="left", maintain_order="left"
    )


def compare_predictions(
    labels: pl.DataFrame,
    predictions: pl.DataFrame,
    cluster_keys: pl.Series,
    rules: Mapping[str, DecisionRule],
) -> ModelEvaluation:
    """Score each attribute of `rules`. A labelled face with no prediction gets the baseline guess.

    Args:
        labels: A row for each labelled face, with `image_id`, `face_index` and the attributes.
        predictions: Rows of a predictions table, in any order.
        cluster_keys: For each row of `labels`, a value that the rows of one person share.
        rules: The rule of each attribute to score.
    """
    predictions = align_rows(labels, predictions)
    has_face = predictions["status"].eq_missing(OK).to_numpy()
    clusters = cluster_keys.rank("dense").to_numpy().astype(np.intp) - 1
    evaluation = ModelEvaluation(labels, {}, {})
    for name, rule in rules.items():
        arguments = (get_values(labels, name), get_values(predictions, name), clusters, has_face)
        if isinstance(rule, NumericProbe):
            evaluation.numeric_outcomes[name] = _compare_values(*arguments, rule)
        elif isinstance(rule, CategoricalProbe):
            probabilities = get_values(predictions, name + PROBABILITIES_SUFFIX)
            evaluation.outcomes[name] = _compare_classes(*arguments, probabilities, rule)
        else:
            evaluation.outcomes[name] = _compare_decisions(*arguments, rule)
    return evaluation


def _compare_decisions(
    labels: pl.Series,
    predictions: pl.Series,
    clusters: Clusters,
    has_face: Mask,
    rule: BinaryRule,
) -> Outcomes:
    values = labels.cast(pl.Float32).to_numpy()  # A null becomes NaN.
    probabilities = predictions.to_numpy()
    majority_guess = rule.prior >= 0.5
    decisions = np.where(has_face, probabilities >= np.float64(rule.threshold), majority_guess)
    default_probability = compute_majority_probability(rule.prior, rule.threshold)
    return Outcomes(
        clusters=clusters,
        is_scored=~np.isnan(values),
        is_correct=decisions == (values == 1),
        has_face=has_face,
        is_positive=values == 1,
        probabilities=np.where(has_face, probabilities, default_probability),
        majority_guess=majority_guess,
    )


def _compare_classes(
    labels: pl.Series,
    predictions: pl.Series,
    clusters: Clusters,
    has_face: Mask,
    class_probabilities: pl.Series,
    probe: CategoricalProbe,
) -> CategoricalOutcomes:
    classes = [*probe.classes, *sorted(set(labels.drop_nulls().unique()) - set(probe.classes))]
    majority_guess = classes.index(probe.majority_class)

    def encode_classes(names: pl.Series) -> NDArray[np.intp]:
        indices = names.cast(pl.Enum(classes)).to_physical().fill_null(majority_guess)
        return indices.to_numpy().astype(np.intp)

    label_indices = encode_classes(labels)
    decisions = encode_classes(predictions)
    columns = class_probabilities.struct.unnest()
    probabilities = np.column_stack([columns.get_column(name).to_numpy() for name in probe.classes])
    probabilities[~has_face] = probe.priors
    return CategoricalOutcomes(
        clusters=clusters,
        is_scored=labels.is_not_null().to_numpy(),
        is_correct=label_indices == decisions,
        has_face=has_face,
        classes=classes,
        labels=label_indices,
        decisions=decisions,
        probabilities=probabilities,
        majority_guess=majority_guess,
    )


def _compare_values(
    labels: pl.Series,
    predictions: pl.Series,
    clusters: Clusters,
    has_face: Mask,
    probe: NumericProbe,
) -> RegressionOutcomes:
    values = predictions.cast(pl.Float64).to_numpy()
    return RegressionOutcomes(
        clusters=clusters,
        is_scored=labels.is_not_null().to_numpy(),
        has_face=has_face,
        labels=labels.cast(pl.Float64).fill_null(probe.mean).to_numpy(),
        predictions=np.where(has_face, values, probe.mean),
        baseline=probe.mean,
    )
