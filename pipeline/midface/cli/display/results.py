"""Print the results of a run."""

from midface.cli.display.model_card import print_model_card
from midface.cli.display.scores import format_percent_cell, format_quantity, format_quantity_cell
from midface.config.job import Job
from midface.io.console import print_line, print_table
from midface.io.locations import Location
from midface.models.pretrained import locate_model
from midface.probes.metrics import RegressionScores
from midface.report.page import load_score_summaries
from midface.report.summary import (
    METRIC_LABELS,
    ScoreSummary,
    describe_extraction,
    format_error,
    format_mean,
)
from midface.store import layout
from midface.store.manifest import DatasetEntry, Manifest
from midface.store.models import find_model
from midface.workflow.scope import Scope

_COLUMN_LABELS = {"accuracy": "Accuracy %", "balanced_accuracy": "Balanced %", "f1": "F1 %"}
_ERROR_LABELS = {"mae": "MAE", "rmse": "RMSE", "r2": "R2"}
_SPLIT_LABELS = {"test": "Test", "val": "Validation"}
_MODEL_LABELS = {layout.BEST: "best layers", layout.FUSED: "fused"}


def print_results(job: Job, scope: Scope, manifest: Manifest) -> None:
    """Print the scores by attribute, the warnings and the mean scores of each dataset in scope."""
    summaries = load_score_summaries(Location(job.store), manifest)
    for name, settings in job.datasets.items():
        if scope.includes(dataset=name):
            _print_dataset(name, manifest.datasets[name], summaries[name], settings.has_labels)
    for name in job.list_pretrained_names():
        print_model_card(find_model(locate_model(name)).card)


def _print_dataset(
    dataset: str, entry: DatasetEntry, summary: ScoreSummary, has_labels: bool
) -> None:
    print_line("")
    if entry.attributes:
        _print_attribute_scores(entry, summary)
    if summary.backbones:
        _print_backbone_scores(entry, summary)
    _print_warnings(entry)
    if entry.probes_from:
        images = f"{entry.images['none']:,} images"
        if summary.face_count is not None:
            images = f"{summary.face_count:,} faces in {images}"
        print_line(f"{dataset}: {images} tagged by {entry.probes_from}.")
    elif not has_labels:
        print_line(
            f"Dataset {dataset!r} has no labels. {describe_extraction(entry, summary.face_count)}"
        )
    elif summary.split == "test":
        _print_mean_scores(dataset, entry, summary)
    elif entry.attributes:
        print_line(f"{dataset}: no labelled test images.")
    else:
        print_line(f"{dataset}: no attribute could be fitted.")


def _print_attribute_scores(entry: DatasetEntry, summary: ScoreSummary) -> None:
    """Print the default model's scores, with a table for each kind. The report has the rest."""
    model, split = entry.default_model, summary.split
    rows: dict[str, list[list[str]]] = {"binary": [], "categorical": [], "numeric": []}
    for attribute, model_choice in entry.get_choices(model).items():
        choice = entry.attributes[attribute]
        layer = f"{choice.backbone}/{choice.layer}" if len(entry.backbones) > 1 else choice.layer
        if choice.rows != "all":
            layer += f", {choice.rows}"
        scores = model_choice.test if split == "test" else model_choice.val
        if isinstance(scores, RegressionScores):
            index = len(rows["numeric"])
            cells = ["-" if scores.baseline_mae is None else format_quantity(scores.baseline_mae)]
            cells += [
                format_quantity_cell(column[index], 2 if metric == "r2" else None)
                for metric, column in summary.error_columns.items()
            ]
        else:
            index = len(rows["binary"]) + len(rows["categorical"])
            cells = [f"{scores.positives:,}"]
            if choice.kind == "categorical":
                majority = scores.majority_accuracy
                cells = [
                    f"{len(choice.classes):,}",
                    "-" if majority is None else f"{100 * majority:.1f}",
                ]
            cells += [format_percent_cell(column[index]) for column in summary.columns.values()]
        rows[choice.kind].append([attribute, layer, f"{scores.rows:,}", *cells])
    print_line(
        f"{_SPLIT_LABELS[split]} scores of the "
        f"{'fused model' if model == layout.FUSED else 'best layers'}, with 95% intervals:"
    )
    score_columns = [_COLUMN_LABELS[metric] for metric in summary.columns]
    columns = {
        "binary": ["Positive", *score_columns],
        "categorical": ["Classes", "Majority %", *score_columns],
        "numeric": ["Baseline", *(_ERROR_LABELS[metric] for metric in summary.error_columns)],
    }
    for kind, kind_rows in rows.items():
        if kind_rows:
            header = ["Attribute", "Best layer", f"{summary.unit.capitalize()}s", *columns[kind]]
            print_table(header, kind_rows, text_column_count=2)
            print_line("")


def _print_backbone_scores(entry: DatasetEntry, summary: ScoreSummary) -> None:
    numeric_attributes = _list_numeric_attributes(entry, layout.BEST)
    has_classifiers = len(numeric_attributes) < len(entry.attributes)
    columns = ["Backbone", *(f"MAE of {name}" for name in numeric_attributes)]
    rows = []
    for name, scores in zip(entry.backbones, summary.backbones, strict=True):
        rows.append([name, *map(format_quantity_cell, scores.errors)])
        if has_classifiers:
            rows[-1].insert(1, format_percent_cell(scores.mean_accuracy, digits=2))
    if has_classifiers:
        columns.insert(1, "Mean accuracy %")
    print_line(
        f"{_SPLIT_LABELS[summary.split]} scores of each backbone alone, with its best layer for "
        "each attribute:"
    )
    print_table(columns, rows, text_column_count=1)
    print_line("")


def _list_numeric_attributes(entry: DatasetEntry, model: str) -> list[str]:
    return [name for name, choice in entry.get_choices(model).items() if choice.kind == "numeric"]


def _print_warnings(entry: DatasetEntry) -> None:
    for attribute, reason in entry.skipped.items():
        print_line(f"Skipped {attribute}: {reason}.")
    for attribute, choice in entry.attributes.items():
        if choice.omitted_classes:
            print_line(
                f"Classes of {attribute} with too few training faces, which count as errors: "
                f"{', '.join(choice.omitted_classes)}."
            )
    if unconverged := [name for name, choice in entry.attributes.items() if not choice.converged]:
        print_line(f"The solver did not converge for: {', '.join(unconverged)}.")
    if provisional := [name for name, choice in entry.attributes.items() if choice.provisional]:
        print_line(
            f"Provisional until `midface run` refits their other layers: {', '.join(provisional)}."
        )
    if row_savings := entry.format_row_savings():
        print_line(row_savings)
    for warning in (*entry.format_sampling_warnings(), *entry.format_overlap_warnings()):
        print_line(warning)
    if entry.failures:
        reasons = ", ".join(f"{count:,} {status}" for status, count in entry.failures.items())
        print_line(f"Images with no usable face: {reasons}.")


def _print_mean_scores(dataset: str, entry: DatasetEntry, summary: ScoreSummary) -> None:
    for model, means in summary.means.items():
        label = _MODEL_LABELS[model]
        if entry.fused and entry.fused.attributes and model == entry.default_model:
            label += " (default)"
        for metric, mean in means.items():
            score = f"{METRIC_LABELS[metric]} {format_mean(mean, summary.unit)}"
            print_line(f"{dataset}, {label}: mean test {score}.")
    numeric_attributes = _list_numeric_attributes(entry, entry.default_model)
    errors = summary.error_columns["mae"]
    for name, error in zip(numeric_attributes, errors, strict=True):
        if error and entry.mean_test_accuracy is None:
            print_line(f"{dataset}, {name}: test MAE {format_error(error, summary.unit)}.")
    if sentence := summary.describe_overlap(numeric_attributes):
        print_line(sentence)
    if majority := summary.majority_accuracy:
        print_line(f"The majority guess gets {format_mean(majority, summary.unit)}.")
    if numeric_attributes:
        print_line(
            "Baseline is the mean absolute error (MAE) of predicting the train split's mean."
        )
    row_count = max((score.count for score in (majority, *errors) if score), default=0)
    if summary.cluster_count and summary.cluster_count < row_count:
        print_line(summary.describe_clusters())
