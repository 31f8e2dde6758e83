"""The scores that a run prints. The report embeds them, so an unchanged rerun computes none."""

from collections.abc import Sequence
from dataclasses import dataclass

from midface.config.job import FitSettings
from midface.probes.intervals import Estimate
from midface.probes.metrics import Objective
from midface.probes.regression_intervals import ErrorMetric
from midface.report.scores import DatasetScores, ScoredSplit
from midface.store import layout
from midface.store.manifest import DatasetEntry
from midface.store.probe_rows import select_best_row

METRIC_LABELS = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "f1": "F1"}
_ERROR_METRICS: tuple[ErrorMetric, ...] = ("mae", "rmse", "r2")


@dataclass(frozen=True)
class BackboneScores:
    """The scores of each attribute's best probe on one backbone.

    Attributes:
        mean_accuracy: The mean over the binary and categorical attributes.
        errors: The mean absolute error of each numeric attribute, in the manifest's order.
    """

    mean_accuracy: Estimate | None
    errors: list[Estimate | None]


@dataclass(frozen=True)
class ScoreSummary:
    """One dataset's main scores. It has no text from the user, so it is safe in an HTML comment.

    Attributes:
        split: The split of `columns`, `error_columns` and `backbones`: "val" if there are no test
            labels.
        columns: By metric, the default model's score on each binary or categorical attribute, in
            the manifest's order.
        error_columns: The same for each numeric attribute.
        means: By model and metric, the mean test score.
        majority_accuracy: The mean test accuracy of the majority guess.
        backbones: The scores of each of the dataset's backbones, if it has several.
        face_count: The number of usable faces if the dataset keeps every face, and otherwise None.
        cluster_count: The number of people in the test split, if its predictions were read.
        means_without_overlap: By metric, the default model's mean score on the test images that
            overlap with neither train nor val. None if no overlap was found.
        errors_without_overlap: Its mean absolute error of each numeric attribute on those images.
    """

    split: ScoredSplit
    columns: dict[Objective, list[Estimate | None]]
    error_columns: dict[ErrorMetric, list[Estimate | None]]
    means: dict[str, dict[Objective, Estimate]]
    majority_accuracy: Estimate | None
    backbones: list[BackboneScores]
    face_count: int | None
    cluster_count: int | None
    means_without_overlap: dict[Objective, Estimate] | None
    errors_without_overlap: list[Estimate | None]

    @property
    def unit(self) -> str:
        """The noun for a scored row."""
        return "image" if self.face_count is None else "face"

    def describe_clusters(self) -> str:
        """Return a sentence with `cluster_count`, which must be known."""
        return describe_clusters(self.cluster_count or 0, self.unit)

    def describe_overlap(self, numeric_attributes: Sequence[str] = ()) -> str | None:
        """Return a sentence with the scores without the overlap, or None if there is no overlap.

        Args:
            numeric_attributes: The names of `errors_without_overlap`.
        """
        if self.means_without_overlap is None:
            return None
        scores = [
            f"mean test {METRIC_LABELS[metric]} {format_mean(mean, self.unit)}"
            for metric, mean in self.means_without_overlap.items()
        ]
        for name, error in zip(numeric_attributes, self.errors_without_overlap, strict=False):
            if error:
                scores.append(f"test MAE {format_error(error, self.unit)} for {name}")
        if not scores:
            return "No labelled test image is free of overlap, so no score applies to new people."
        return f"Without the overlap, the default model has {', and '.join(scores)}."


def format_count(count: int, unit: str) -> str:
    """Return text such as "1 image" or "2,000 faces"."""
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


def format_mean(mean: Estimate, unit: str) -> str:
    """Return text such as "87.50% (95% interval 47.34 to 99.69) on 8 images"."""
    return f"{mean.format_percent()} on {format_count(mean.count, unit)}"


def format_error(error: Estimate, unit: str) -> str:
    """Return text such as "4.21 (95% interval 3.90 to 4.55) on 800 images"."""
    value, low, high = error.format_values()
    return f"{value} (95% interval {low} to {high}) on {format_count(error.count, unit)}"


def describe_clusters(cluster_count: int, unit: str) -> str:
    """Return a sentence that says how many independent units the intervals assume."""
    if unit == "face":
        groups = f"The faces form {format_count(cluster_count, 'group')} by person or image"
    else:
        groups = f"The images show {cluster_count:,} {'person' if cluster_count == 1 else 'people'}"
    return f"{groups}, and the intervals allow for that."


def describe_extraction(entry: DatasetEntry, face_count: int | None) -> str:
    """Return what a dataset with no labels has stored, and how to add labels."""
    image_count = sum(entry.images.values())
    if face_count is None:
        face_count = image_count - sum(entry.failures.values())
    layer_count = sum(len(record.layers) for record in entry.backbones.values())
    return (
        f"The store has the features of {format_count(face_count, 'face')} in "
        f"{format_count(image_count, 'image')}, from {format_count(layer_count, 'layer')}. "
        "To fit attributes, run `midface run STORE --labels FILE`, which reads no image again."
    )


def summarize_scores(
    entry: DatasetEntry, scores: DatasetScores, settings: FitSettings
) -> ScoreSummary:
    """Return the summary of a dataset whose probes were selected with `settings`."""
    model, split, objective = entry.default_model, scores.split, settings.objective
    numeric_attributes = scores.list_attributes(model, numeric=True)
    column_metrics: list[Objective] = ["accuracy"]
    if best := scores.evaluations.get(layout.BEST):
        column_metrics.append("f1" if objective == "f1" else "balanced_accuracy")
    mean_metrics: tuple[Objective, ...] = ("accuracy", objective)
    means_without_overlap, errors_without_overlap = None, []
    if evaluation := scores.without_overlap:
        means_without_overlap = {
            metric: mean for metric in mean_metrics if (mean := evaluation.estimate_score(metric))
        }
        errors_without_overlap = [
            evaluation.estimate_error("mae", name) for name in numeric_attributes
        ]
    has_several_backbones = len(entry.backbones) > 1 and scores.candidates and not scores.is_stale
    return ScoreSummary(
        split=split,
        columns={
            metric: [
                scores.estimate_score(metric, model, [attribute], split)
                for attribute in scores.list_attributes(model, numeric=False)
            ]
            for metric in column_metrics
        },
        error_columns={
            metric: [
                scores.estimate_error(metric, model, name, split) for name in numeric_attributes
            ]
            for metric in (_ERROR_METRICS if best else _ERROR_METRICS[:1])
        },
        means={
            name: {
                metric: mean
                for metric in mean_metrics
                if (mean := scores.estimate_score(metric, name))
            }
            for name in entry.list_model_names()
        },
        majority_accuracy=scores.estimate_score("majority_accuracy"),
        backbones=[
            _score_backbone(scores, backbone, settings)
            for backbone in (entry.backbones if has_several_backbones else ())
        ],
        face_count=scores.face_count,
        cluster_count=best.count_clusters() if best else None,
        means_without_overlap=means_without_overlap,
        errors_without_overlap=errors_without_overlap,
    )


def _score_backbone(scores: DatasetScores, backbone: str, settings: FitSettings) -> BackboneScores:
    best_rows = {}
    for attribute, candidates in scores.candidates.items():
        if rows := [row for row in candidates if row["backbone"] == backbone]:
            best_rows[attribute] = select_best_row(rows, settings)
    classifier_rows = [best_rows[name] for name in scores.classifiers if name in best_rows]
    return BackboneScores(
        mean_accuracy=scores.estimate_probe_accuracy(classifier_rows, scores.split),
        errors=[
            scores.estimate_probe_error(best_rows[name], scores.split)
            if name in best_rows
            else None
            for name in scores.numeric_attributes
        ],
    )
