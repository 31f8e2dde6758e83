"""Print the results of `midface evaluate`."""

from midface.cli.display.scores import format_percent_cell, format_quantity, format_quantity_cell
from midface.io.console import print_line, print_table
from midface.probes.intervals import Estimate
from midface.report.baselines import BaselineComparison
from midface.report.evaluation_page import ScoredData
from midface.report.summary import format_mean


def print_evaluation(scored: ScoredData) -> None:
    """Print the scores by attribute and by subgroup, the notes, and the mean scores."""
    accuracies = scored.compare_with_best_constants(numeric=False)
    errors = scored.compare_with_best_constants(numeric=True)
    model = "fused model" if scored.model == "fused" else "best layers"
    print_line(f"\nScores of the {model} on {scored.describe_rows()}, with 95% intervals:")
    _print_accuracies(scored, accuracies)
    _print_errors(scored, errors)
    _print_subgroups(scored)
    for note in scored.list_notes():
        print_line(note)
    if weak_names := [row.name for row in (*accuracies, *errors) if row.is_weak]:
        print_line(f"No better than the best constant: {', '.join(weak_names)}.")
    means = {
        f"{scored.name}: mean accuracy": scored.evaluation.estimate_score("accuracy"),
        "The best constant, which is the most common of these labels, gets": (
            scored.best_constants.estimate_score("majority_accuracy")
        ),
        "The majority guess from the model's train split gets": (
            scored.evaluation.estimate_score("majority_accuracy")
        ),
    }
    for subject, mean in means.items():
        if mean:
            print_line(f"{subject} {format_mean(mean, scored.unit)}.")
    if (accuracy := scored.store_mean_accuracy) is not None:
        print_line(f"On its store's test split, the model gets {accuracy:.2%} on these attributes.")
    if errors:
        print_line(
            "Baseline is the mean absolute error (MAE) of the train split's mean, and Constant is "
            "that of the median of these labels."
        )
    for warning in scored.warnings:
        print_line(f"Warning: {warning}")


def _print_accuracies(scored: ScoredData, comparisons: list[BaselineComparison]) -> None:
    rows = []
    for row in comparisons:
        auc = scored.evaluation.estimate_score("auc", [row.name])
        rows.append(
            [
                row.name,
                _format_row_count(row.score),
                "-" if row.baseline is None else f"{100 * row.baseline:.1f}",
                format_percent_cell(row.score),
                format_percent_cell(
                    scored.evaluation.estimate_score("balanced_accuracy", [row.name])
                ),
                format_percent_cell(auc),
            ]
        )
    columns = ["Constant", "Accuracy %", "Balanced %", "AUC %"]
    _print_rows(["Attribute", f"{scored.unit.capitalize()}s", *columns], rows)


def _print_errors(scored: ScoredData, comparisons: list[BaselineComparison]) -> None:
    rows = []
    for row in comparisons:
        baseline = scored.evaluation.estimate_error("baseline_mae", row.name)
        rows.append(
            [
                row.name,
                _format_row_count(row.score),
                format_quantity(baseline.value) if baseline else "-",
                "-" if row.baseline is None else format_quantity(row.baseline),
                format_quantity_cell(row.score),
                format_quantity_cell(scored.evaluation.estimate_error("rmse", row.name)),
                format_quantity_cell(scored.evaluation.estimate_error("r2", row.name), decimals=2),
            ]
        )
    columns = ["Baseline", "Constant", "MAE", "RMSE", "R2"]
    _print_rows(["Attribute", f"{scored.unit.capitalize()}s", *columns], rows)


def _print_subgroups(scored: ScoredData) -> None:
    accuracy_rows, error_rows = [], []
    for subgroup in scored.subgroups:
        sides = (subgroup.present, subgroup.absent)
        count = f"{subgroup.present.row_count:,}"
        if gap := subgroup.mean_gap:
            low, high = (100 * bound for bound in gap.round_bounds(3))
            cells = [format_percent_cell(side.mean_accuracy) for side in sides]
            cells.append(f"{100 * gap.value:+.1f} ({low:+.1f} to {high:+.1f})")
            accuracy_rows.append([subgroup.name, count, *cells])
        for name, gap in subgroup.mae_gaps.items():
            cells = list(map(format_quantity_cell, (*(side.mae[name] for side in sides), gap)))
            error_rows.append([subgroup.name, name, count, *cells])
    unit = f"{scored.unit.capitalize()}s"
    _print_rows(["Subgroup", unit, "Mean accuracy %", "The rest %", "Gap"], accuracy_rows)
    _print_rows(["Subgroup", "Attribute", unit, "MAE", "The rest", "Gap"], error_rows, 2)


def _print_rows(columns: list[str], rows: list[list[str]], text_column_count: int = 1) -> None:
    if rows:
        print_table(columns, rows, text_column_count=text_column_count)
        print_line("")


def _format_row_count(score: Estimate | None) -> str:
    return f"{score.count if score else 0:,}"
