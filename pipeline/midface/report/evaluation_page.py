"""Hold the results of `evaluate`, and render their report."""

from dataclasses import dataclass
from functools import cached_property

from midface.probes.metrics import average_defined
from midface.report.baselines import BaselineComparison
from midface.report.evaluation import ModelEvaluation
from midface.report.rendering import render_template
from midface.report.subgroups import SubgroupComparison
from midface.report.summary import describe_clusters, format_count


@dataclass(frozen=True, eq=False)
class ScoredData:
    """A model's predictions on labelled data that is not in a store.

    Attributes:
        name: The name of the images' directory.
        model: "best" or "fused".
        split: The split that was scored, or None for every labelled image.
        unit: The noun for a row: "image" or "face".
        evaluation: The labels and predictions. Its baselines come from the model's train split.
        has_identities: Whether the intervals allow for several images of one person.
        failures: The number of rows with no usable face, by reason.
        subgroups: The scores by subgroup.
        store_scores: By attribute, its accuracy or mean absolute error on the test split of the
            model's store. Empty for an exported model.
        only_in_model: The model's attributes that the labels lack.
        only_in_labels: The labels' attributes that the model lacks.
        warnings: Sentences about what may make the scores misleading.
    """

    name: str
    model: str
    split: str | None
    unit: str
    evaluation: ModelEvaluation
    has_identities: bool
    failures: dict[str, int]
    subgroups: list[SubgroupComparison]
    store_scores: dict[str, float]
    only_in_model: list[str]
    only_in_labels: list[str]
    warnings: list[str]

    @cached_property
    def best_constants(self) -> ModelEvaluation:
        """`evaluation`, with the best constant for these labels as each attribute's baseline.

        Label frequencies differ between datasets, so the train split's constant is often far worse.
        """
        return self.evaluation.with_best_constants()

    @property
    def store_mean_accuracy(self) -> float | None:
        """The mean of `store_scores` over the binary and categorical attributes that are scored."""
        return average_defined(
            self.store_scores.get(name)
            for name, outcomes in self.evaluation.outcomes.items()
            if outcomes.is_scored.any()
        )

    def compare_with_best_constants(self, *, numeric: bool) -> list[BaselineComparison]:
        """Return the numeric attributes, or the others, beside their best constants."""
        evaluation, comparisons = self.best_constants, []
        for name in evaluation.numeric_outcomes if numeric else evaluation.outcomes:
            if numeric:
                score = evaluation.estimate_error("mae", name)
                baseline = evaluation.estimate_error("baseline_mae", name)
            else:
                score = evaluation.estimate_score("accuracy", [name])
                baseline = evaluation.estimate_score("majority_accuracy", [name])
            gain = evaluation.estimate_gain_over_baseline(name)
            baseline_value = baseline.value if baseline else None
            reference = self.store_scores.get(name)
            comparisons.append(BaselineComparison(name, score, baseline_value, gain, reference))
        return comparisons

    def describe_rows(self) -> str:
        """Return text such as "400 labelled images of the test split"."""
        rows = format_count(self.evaluation.labels.height, f"labelled {self.unit}")
        return f"{rows} of the {self.split} split" if self.split else rows

    def list_notes(self) -> list[str]:
        """Return a sentence on each thing that was left out, and on what the intervals assume."""
        notes = []
        for side, names in (
            ("model has", self.only_in_model),
            ("labels have", self.only_in_labels),
        ):
            if names:
                notes.append(f"Not scored, because only the {side} them: {', '.join(names)}.")
        if self.failures:
            reasons = ", ".join(f"{count:,} {status}" for status, count in self.failures.items())
            notes.append(f"Labels with no usable face, scored as the baseline guess: {reasons}.")
        if not self.has_identities:
            notes.append(
                "The intervals assume that no person is in two images. Otherwise give `identities`."
            )
        elif (cluster_count := self.evaluation.count_clusters()) < self.evaluation.labels.height:
            notes.append(describe_clusters(cluster_count, self.unit))
        return notes


def render_evaluation(scored: ScoredData) -> str:
    """Return the report of `scored`, as a self-contained HTML document with no images."""
    return render_template("evaluation.html", scored=scored)
