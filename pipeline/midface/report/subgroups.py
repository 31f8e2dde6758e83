"""Compare a model's scores on a subgroup of the faces with its scores on the rest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from midface.probes.intervals import Estimate, Mask, estimate_difference
from midface.probes.metric_intervals import compute_mean_metric
from midface.report.evaluation import ModelEvaluation
from midface.report.outcomes import FACE_COLUMNS, compute_positive_fraction, get_values

_DEMOGRAPHIC_ATTRIBUTES = frozenset(
    {"male", "female", "young", "child", "senior", "asian", "black", "indian", "white"}
    | {"gender", "sex", "race", "ethnicity"}
)
_FALLBACK_SUBGROUP_COUNT = 2
_MAX_CLASS_COUNT = 20  # Of a categorical attribute with more, the most common ones are subgroups.


@dataclass(frozen=True)
class SubgroupMetrics:
    """The metrics of the faces on one side of a comparison.

    Attributes:
        row_count: The number of these faces.
        mean_accuracy: The mean over the other binary and categorical attributes.
        accuracy: By each of those.
        recall: By each of those. That of a categorical attribute is the mean over its classes.
        mae: By other numeric attribute.
    """

    row_count: int
    mean_accuracy: Estimate | None
    accuracy: dict[str, Estimate | None]
    recall: dict[str, Estimate | None]
    mae: dict[str, Estimate | None]


@dataclass(frozen=True)
class SubgroupComparison:
    """The faces in a subgroup (`present`), compared with those known not to be (`absent`).

    Attributes:
        attribute: The label that defines the subgroup.
        name: The subgroup, such as "Male", "hair = Blond" or "age > 35".
        mean_gap: The mean of `gaps`.
        gaps: By other attribute, the accuracy of `present` minus that of `absent`, largest in
            magnitude first.
        mae_gaps: By other numeric attribute, the error of `present` minus that of `absent`.
    """

    attribute: str
    name: str
    present: SubgroupMetrics
    absent: SubgroupMetrics
    mean_gap: Estimate | None
    gaps: dict[str, Estimate]
    mae_gaps: dict[str, Estimate]


def compare_subgroups(
    evaluation: ModelEvaluation, attributes: Sequence[str] | None
) -> list[SubgroupComparison]:
    """Compare each subgroup with the other faces. One that leaves nothing to compare is omitted.

    Args:
        evaluation: The model's predictions.
        attributes: The labels that define the subgroups, or None for the defaults.
    """
    labels = evaluation.labels
    comparisons = (
        _compare_rows(evaluation, attribute, name, is_present)
        for attribute in (_select_default_attributes(labels) if attributes is None else attributes)
        if attribute in labels
        for name, is_present in _list_subgroups(attribute, get_values(labels, attribute))
    )
    return [comparison for comparison in comparisons if comparison.gaps or comparison.mae_gaps]


def _select_default_attributes(labels: pl.DataFrame) -> list[str]:
    """Return the demographic attributes, or else the two binary ones that are most balanced."""
    columns = {
        name: get_values(labels, name) for name in labels.columns if name not in FACE_COLUMNS
    }
    names = [name for name, values in columns.items() if values.drop_nulls().n_unique() > 1]
    if demographic := [name for name in names if name.lower() in _DEMOGRAPHIC_ATTRIBUTES]:
        return demographic
    imbalances = {
        name: abs(compute_positive_fraction(columns[name]) - 0.5)
        for name in names
        if columns[name].dtype == pl.Boolean
    }
    return sorted(imbalances, key=imbalances.__getitem__)[:_FALLBACK_SUBGROUP_COUNT]


def _list_subgroups(attribute: str, labels: pl.Series) -> Iterator[tuple[str, Mask]]:
    """Yield the name and the rows of each subgroup that the `labels` of `attribute` define."""
    values = labels.drop_nulls()
    if labels.dtype == pl.Boolean:
        yield attribute, labels.fill_null(False).to_numpy()
    elif labels.dtype == pl.String:
        counts = (
            values.alias("class").value_counts().sort("count", "class", descending=[True, False])
        )
        for name in counts["class"].head(_MAX_CLASS_COUNT):
            yield f"{attribute} = {name}", labels.eq_missing(name).to_numpy()
    elif len(values):
        median = float(np.median(values.to_numpy()))
        yield f"{attribute} > {median:.4g}", labels.to_numpy() > median


def _compare_rows(
    evaluation: ModelEvaluation, attribute: str, subgroup_name: str, is_present: Mask
) -> SubgroupComparison:
    names = [name for name in evaluation.outcomes if name != attribute]
    numeric_names = [name for name in evaluation.numeric_outcomes if name != attribute]
    is_absent = get_values(evaluation.labels, attribute).is_not_null().to_numpy() & ~is_present
    present, absent = evaluation.select_rows(is_present), evaluation.select_rows(is_absent)

    def score_subgroup(subgroup: ModelEvaluation, rows: Mask) -> SubgroupMetrics:
        return SubgroupMetrics(
            row_count=int(rows.sum()),
            mean_accuracy=subgroup.estimate_score("accuracy", names),
            accuracy={name: subgroup.estimate_score("accuracy", [name]) for name in names},
            recall={name: subgroup.estimate_score("recall", [name]) for name in names},
            mae={name: subgroup.estimate_error("mae", name) for name in numeric_names},
        )

    def estimate_gap(attributes: list[str]) -> Estimate | None:
        return estimate_difference(
            compute_mean_metric([present.outcomes[name] for name in attributes], "accuracy"),
            compute_mean_metric([absent.outcomes[name] for name in attributes], "accuracy"),
        )

    def estimate_mae_gap(name: str) -> Estimate | None:
        return estimate_difference(
            present.numeric_outcomes[name].compute_metric("mae"),
            absent.numeric_outcomes[name].compute_metric("mae"),
            limit=math.inf,
        )

    gaps = {name: gap for name in names if (gap := estimate_gap([name]))}
    return SubgroupComparison(
        attribute=attribute,
        name=subgroup_name,
        present=score_subgroup(present, is_present),
        absent=score_subgroup(absent, is_absent),
        mean_gap=estimate_gap(list(gaps)),
        gaps=dict(sorted(gaps.items(), key=lambda pair: -abs(pair[1].value))),
        mae_gaps={name: gap for name in numeric_names if (gap := estimate_mae_gap(name))},
    )
