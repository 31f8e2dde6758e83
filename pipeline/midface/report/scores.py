"""Give each score of a dataset its count and interval, with or without stored predictions."""

import logging
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Literal

import polars as pl

from midface.errors import JobError
from midface.probes.intervals import Estimate, compute_effective_cluster_count, estimate_binomial
from midface.probes.metric_intervals import Metric, compute_mean_metric
from midface.probes.regression_intervals import ErrorMetric, estimate_recorded_mae
from midface.query.store import Store
from midface.report.baselines import BaselineComparison
from midface.report.clusters import list_overlapping_images, read_cluster_keys
from midface.report.evaluation import ModelEvaluation
from midface.report.stored_predictions import evaluate_models
from midface.store import layout
from midface.store.manifest import DatasetEntry
from midface.store.probe_rows import Row
from midface.vision.face_status import OK

_logger = logging.getLogger(__name__)

ScoredSplit = Literal["val", "test"]


class DatasetScores:
    """The source of every score that the terminal and the report show for one dataset.

    Args:
        store: The store to read.
        dataset: The dataset's name.
        entry: The dataset's entry in the manifest.

    Attributes:
        evaluations: By model, its test predictions. Empty if there are no test labels, or if
            `is_stale`.
        without_overlap: The default model's predictions on the test images that overlap with
            neither train nor val. None if there is no overlap, or no evaluation.
        split: The split whose scores are shown: "val" if there are no test labels.
        classifiers: The binary and categorical attributes.
        numeric_attributes: The others.
        candidates: By attribute, its rows of the candidates table.
        face_count: The number of usable faces if the dataset keeps every face, and otherwise None.
        is_stale: Whether the tables are unreadable or no longer match the manifest.
    """

    def __init__(self, store: Store, dataset: str, entry: DatasetEntry) -> None:
        self._entry = entry
        self._clusters_per_image: dict[str, float] = {}
        self._test_effective_counts: dict[tuple[str, ...], float | None] = {}
        self.evaluations: dict[str, ModelEvaluation] = {}
        self.without_overlap: ModelEvaluation | None = None
        self.is_stale = False
        choices = entry.attributes
        has_test_rows = any(choice.test.rows for choice in choices.values())
        self.split: ScoredSplit = "test" if has_test_rows else "val"
        self.numeric_attributes = [name for name in choices if choices[name].kind == "numeric"]
        self.classifiers = [name for name in choices if choices[name].kind != "numeric"]
        self.candidates: dict[str, list[Row]] = {}
        self.face_count: int | None = None
        try:
            if sum(entry.images.values()):
                faces = store.faces(dataset=dataset)
                if "face_index" in faces.collect_schema():
                    self.face_count = faces.filter(status=OK).select(pl.len()).collect().item()
            if not choices:
                return
            for row in store.results(dataset=dataset).collect().iter_rows(named=True):
                self.candidates.setdefault(row["attribute"], []).append(row)
            cluster_keys = read_cluster_keys(store, dataset, entry)
            self._clusters_per_image = _compute_clusters_per_image(cluster_keys)
            if has_test_rows:
                self.evaluations = evaluate_models(store, dataset, entry, cluster_keys)
            if self.evaluations and entry.overlaps:
                evaluation = self.evaluations[entry.default_model]
                overlapping_ids = list_overlapping_images(store, dataset, entry)
                is_overlapping = evaluation.labels["image_id"].is_in(overlapping_ids).to_numpy()
                self.without_overlap = evaluation.select_rows(~is_overlapping)
        except JobError as error:
            _logger.debug("The scores of %s come from the manifest alone: %s", dataset, error)
            self.is_stale = True

    def estimate_score(
        self,
        metric: Metric,
        model: str = layout.BEST,
        attributes: Iterable[str] | None = None,
        split: ScoredSplit = "test",
    ) -> Estimate | None:
        """Return the mean of `metric` over `attributes` (default: all `classifiers`).

        Returns:
            None if the score is undefined. Without predictions, only the accuracies of the model
            and of the majority guess have an interval, and every other metric is None.
        """
        if split == "test" and self.evaluations:
            return self.evaluations[model].estimate_score(metric, attributes)
        if metric not in ("accuracy", "majority_accuracy"):
            return None
        choices = self._entry.get_choices(model)
        names = self.list_attributes(model, numeric=False) if attributes is None else attributes
        values = {name: getattr(getattr(choices[name], split), metric) for name in names}
        return self._estimate_recorded_accuracy(values, split)

    def estimate_error(
        self, metric: ErrorMetric, model: str, attribute: str, split: ScoredSplit = "test"
    ) -> Estimate | None:
        """Return `metric` of the numeric `attribute`. Without predictions, only "mae" exists."""
        if split == "test" and self.evaluations:
            return self.evaluations[model].estimate_error(metric, attribute)
        if metric != "mae":
            return None
        scores = getattr(self._entry.get_choices(model)[attribute], split)
        return self._estimate_recorded_error(attribute, scores.mae, scores.rmse, split)

    def list_attributes(self, model: str, *, numeric: bool) -> list[str]:
        """Return the numeric attributes of `model`, or the binary and categorical ones."""
        choices = self._entry.get_choices(model)
        names = self.numeric_attributes if numeric else self.classifiers
        return [name for name in names if name in choices]

    def compare_with_baseline(self, model: str, attribute: str) -> BaselineComparison:
        """Return the accuracy or the error of `attribute` on `split`, beside its baseline's."""
        recorded = getattr(self._entry.get_choices(model)[attribute], self.split)
        if attribute in self.numeric_attributes:
            score = self.estimate_error("mae", model, attribute, self.split)
            baseline = recorded.baseline_mae
        else:
            score = self.estimate_score("accuracy", model, [attribute], self.split)
            baseline = recorded.majority_accuracy
        evaluation = self.evaluations.get(model)
        gain = evaluation.estimate_gain_over_baseline(attribute) if evaluation else None
        return BaselineComparison(attribute, score, baseline, gain)

    def estimate_probe_accuracy(self, rows: Iterable[Row], split: ScoredSplit) -> Estimate | None:
        """Return the mean accuracy of `rows` of `candidates`, each of another attribute."""
        accuracies = {row["attribute"]: row[f"{split}_accuracy"] for row in rows}
        return self._estimate_recorded_accuracy(accuracies, split)

    def estimate_probe_error(self, row: Row, split: ScoredSplit) -> Estimate | None:
        """Return the mean absolute error of a numeric attribute's `row` of `candidates`."""
        mae, rmse = row.get(f"{split}_mae"), row.get(f"{split}_rmse")
        return self._estimate_recorded_error(row["attribute"], mae, rmse, split)

    def _estimate_recorded_error(
        self, attribute: str, mae: float | None, rmse: float | None, split: ScoredSplit
    ) -> Estimate | None:
        row_count = getattr(self._entry.attributes[attribute], split).rows
        if mae is None or rmse is None or not row_count:
            return None
        effective_count = self._compute_effective_count((attribute,), split)
        return estimate_recorded_mae(mae, rmse, row_count, effective_count)

    def _estimate_recorded_accuracy(
        self, accuracies: Mapping[str, float | None], split: ScoredSplit
    ) -> Estimate | None:
        """Return the mean of `accuracies`, by attribute, of probes with no stored predictions."""
        choices = self._entry.attributes
        values = {
            name: value
            for name, value in accuracies.items()
            if value is not None and getattr(choices[name], split).rows
        }
        if not values:
            return None
        row_count = max(getattr(choices[name], split).rows for name in values)
        effective_count = self._compute_effective_count(tuple(values), split)
        return estimate_binomial(fmean(values.values()), row_count, effective_count)

    def _compute_effective_count(self, attributes: tuple[str, ...], split: ScoredSplit) -> float:
        """Return the effective sample size of a mean over `attributes`, for a recorded score.

        It assumes the design effect of the best layers' test predictions. Without those, it assumes
        the worst: that the rows of each cluster have the same result.
        """
        effective_count = self._compute_min_effective_count(attributes, split)
        if test_effective_count := self._get_test_effective_count(attributes):
            ratio = test_effective_count / self._compute_min_effective_count(attributes, "test")
            choices = [self._entry.attributes[name] for name in attributes]
            row_count = sum(getattr(choice, split).rows for choice in choices)
            effective_count = min(effective_count * max(ratio, 1), row_count)
        return effective_count

    def _compute_min_effective_count(self, attributes: Iterable[str], split: ScoredSplit) -> float:
        """Return the effective sample size of a mean if each cluster is a single trial."""
        standard_errors = []
        for name in attributes:
            choice = self._entry.attributes[name]
            source_split = "train" if split == "val" and choice.folds else split
            if row_count := getattr(choice, split).rows:
                cluster_count = row_count * self._clusters_per_image.get(source_split, 0)
                standard_errors.append(max(cluster_count, 1) ** -0.5)
        return fmean(standard_errors) ** -2

    def _get_test_effective_count(self, attributes: tuple[str, ...]) -> float | None:
        if self.evaluations and attributes not in self._test_effective_counts:
            best = self.evaluations[layout.BEST]
            if numeric_outcomes := best.numeric_outcomes.get(attributes[0]):
                mean = numeric_outcomes.compute_metric("mae")
            else:
                mean = compute_mean_metric([best.outcomes[name] for name in attributes], "accuracy")
            self._test_effective_counts[attributes] = mean.effective_count if mean else None
        return self._test_effective_counts.get(attributes)


def _compute_clusters_per_image(cluster_keys: pl.DataFrame) -> dict[str, float]:
    """Return each split's effective number of clusters, divided by its number of images."""
    ratios = {}
    for (split,), rows in cluster_keys.group_by("split"):
        sizes = rows["cluster"].unique_counts().cast(pl.Float64).to_numpy()
        ratios[split] = compute_effective_cluster_count(sizes) / rows.height
    return ratios
