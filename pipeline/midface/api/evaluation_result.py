"""The result of `midface.evaluate`, in plain values that `evaluate --json` prints."""

import math
from dataclasses import dataclass
from typing import Any, get_args

from midface.probes.categorical_intervals import CategoricalOutcomes
from midface.probes.intervals import Estimate
from midface.probes.metric_intervals import Metric
from midface.probes.regression_intervals import ErrorMetric
from midface.report.breakdowns import break_down_by_class, break_down_by_value
from midface.report.evaluation_page import ScoredData
from midface.report.subgroups import SubgroupComparison, SubgroupMetrics

Metrics = dict[str, Any]

_CLASSIFIER_METRICS: tuple[Metric, ...] = (
    *("accuracy", "majority_accuracy", "balanced_accuracy"),
    *("f1", "recall", "auc", "calibration_error"),
)


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on labelled data. Accuracies are from 0 to 1.

    Each score NAME has its 95% interval in NAME_interval. An undefined score or bound is None.

    Attributes:
        mean_accuracy: The mean over the binary and categorical attributes.
        mean_majority_accuracy: That of guessing the most common label of the model's train split.
        mean_best_constant_accuracy: That of guessing the most common of these labels.
        attributes: By attribute, its `kind`, its number of `rows`, and its metrics.
        subgroups: By subgroup, its scores, those of the `rest`, and the gaps between them.
        model: "best" or "fused".
        split: The split that was scored, or None for every labelled image.
        rows: The number of labelled images or, with `all_faces`, of labelled faces.
        clusters: The number of independent units that the intervals assume.
        failures: The number of rows with no usable face, by reason. They get the baseline guess.
        only_in_model: The model's attributes that the labels lack.
        only_in_labels: The labels' attributes that the model lacks.
        warnings: Sentences about what may make the scores misleading.
    """

    mean_accuracy: float | None
    mean_accuracy_interval: list[float] | None
    mean_balanced_accuracy: float | None
    mean_balanced_accuracy_interval: list[float] | None
    mean_majority_accuracy: float | None
    mean_majority_accuracy_interval: list[float] | None
    mean_best_constant_accuracy: float | None
    mean_best_constant_accuracy_interval: list[float] | None
    attributes: dict[str, Metrics]
    subgroups: dict[str, Metrics]
    model: str
    split: str | None
    rows: int
    clusters: int
    failures: dict[str, int]
    only_in_model: list[str]
    only_in_labels: list[str]
    warnings: list[str]


def summarize_evaluation(scored: ScoredData) -> Evaluation:
    """Compute every metric of `scored`."""
    evaluation = scored.evaluation
    return Evaluation(
        **_encode_estimates(
            mean_accuracy=evaluation.estimate_score("accuracy"),
            mean_balanced_accuracy=evaluation.estimate_score("balanced_accuracy"),
            mean_majority_accuracy=evaluation.estimate_score("majority_accuracy"),
            mean_best_constant_accuracy=scored.best_constants.estimate_score("majority_accuracy"),
        ),
        attributes={name: _summarize_classifier(scored, name) for name in evaluation.outcomes}
        | {name: _summarize_numeric(scored, name) for name in evaluation.numeric_outcomes},
        subgroups={subgroup.name: _summarize_subgroup(subgroup) for subgroup in scored.subgroups},
        model=scored.model,
        split=scored.split,
        rows=evaluation.labels.height,
        clusters=evaluation.count_clusters(),
        failures=scored.failures,
        only_in_model=scored.only_in_model,
        only_in_labels=scored.only_in_labels,
        warnings=scored.warnings,
    )


def _summarize_classifier(scored: ScoredData, name: str) -> Metrics:
    outcomes = scored.evaluation.outcomes[name]
    metrics = _encode_estimates(
        **{
            metric: scored.evaluation.estimate_score(metric, [name])
            for metric in _CLASSIFIER_METRICS
        },
        best_constant_accuracy=scored.best_constants.estimate_score("majority_accuracy", [name]),
    )
    metrics = {"rows": int(outcomes.is_scored.sum()), **metrics}
    if not isinstance(outcomes, CategoricalOutcomes):
        positive_count = int((outcomes.is_positive & outcomes.is_scored).sum())
        return {"kind": "binary", **metrics, "positives": positive_count}
    classes = {
        result.name: {
            "rows": sum(result.decision_counts.values()),
            **_encode_estimates(recall=result.recall, precision=result.precision),
            "predicted": {key: count for key, count in result.decision_counts.items() if count},
        }
        for result in break_down_by_class(outcomes)
    }
    unseen_classes = outcomes.unseen_classes
    return {"kind": "categorical", **metrics, "classes": classes, "unseen_classes": unseen_classes}


def _summarize_numeric(scored: ScoredData, name: str) -> Metrics:
    outcomes = scored.evaluation.numeric_outcomes[name]
    return {
        "kind": "numeric",
        "rows": int(outcomes.is_scored.sum()),
        **_encode_estimates(
            **{
                metric: scored.evaluation.estimate_error(metric, name)
                for metric in get_args(ErrorMetric)
                if metric != "gain"
            },
            best_constant_mae=scored.best_constants.estimate_error("baseline_mae", name),
        ),
        "by_value": [
            {
                "range": [value_bin.low, value_bin.high],
                "rows": value_bin.mae.count if value_bin.mae else 0,
                **_encode_estimates(mae=value_bin.mae, bias=value_bin.bias),
            }
            for value_bin in break_down_by_value(outcomes)
        ],
    }


def _summarize_subgroup(comparison: SubgroupComparison) -> Metrics:
    def summarize_side(side: SubgroupMetrics) -> Metrics:
        attributes = {
            name: _encode_estimates(accuracy=accuracy, recall=side.recall[name])
            for name, accuracy in side.accuracy.items()
        }
        attributes |= {name: _encode_estimates(mae=mae) for name, mae in side.mae.items()}
        mean = _encode_estimates(mean_accuracy=side.mean_accuracy)
        return {"rows": side.row_count, **mean, "attributes": attributes}

    metrics = summarize_side(comparison.present) | _encode_estimates(mean_gap=comparison.mean_gap)
    gaps = comparison.gaps | comparison.mae_gaps
    for name, attribute_metrics in metrics["attributes"].items():
        attribute_metrics |= _encode_estimates(gap=gaps.get(name))
    return metrics | {"rest": summarize_side(comparison.absent)}


def _encode_estimates(**estimates: Estimate | None) -> Metrics:
    """Return each value as NAME, and its bounds as NAME_interval. JSON has no infinity."""
    metrics: Metrics = {}
    for name, estimate in estimates.items():
        metrics[name] = metrics[f"{name}_interval"] = None
        if estimate:
            bounds = [float(x) if math.isfinite(x) else None for x in (estimate.low, estimate.high)]
            metrics |= {name: float(estimate.value), f"{name}_interval": bounds}
    return metrics
