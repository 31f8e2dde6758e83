"""Apply the job's selection rule to rows of results, each of which is one (layer, C).

The rule that compares validation scores is `probes.selection.select_best_candidate`.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from midface.config.job import FitSettings
from midface.probes.attribute_labels import AttributeLabels, CategoricalLabels
from midface.probes.metrics import RegressionScores
from midface.probes.selection import find_near_ties
from midface.store import layout
from midface.store.manifest import Candidate, Choice, FusedEntry
from midface.store.probe_rows import Row, parse_scores, select_best_row


def mark_best_of_layer(rows: Sequence[Row], settings: FitSettings) -> None:
    """Set `best_of_layer` in `rows`, which are one attribute's on one layer."""
    best_row = select_best_row(rows, settings)
    for row in rows:
        row["best_of_layer"] = row is best_row


def mark_selection(rows: Sequence[Row], settings: FitSettings) -> None:
    """Set `chosen` and `near_tie` in `rows`, which are one attribute's on all layers."""
    best_row = select_best_row(rows, settings)
    near_ties = find_near_ties([parse_scores("val", row) for row in rows], settings.objective)
    for index, row in enumerate(rows):
        row |= {"chosen": row is best_row, "near_tie": index in near_ties}


def select_default_model(
    fused: FusedEntry | None, settings: FitSettings
) -> Literal["best", "fused"]:
    """Return "fused" if the blends beat the best single probes on validation, else "best".

    Each attribute has one vote, so that no two units are added. A numeric attribute votes for the
    lower RMSE. The others all vote for the higher mean objective.
    """
    objective_gains = []
    votes = 0
    for choice in fused.attributes.values() if fused else ():
        metric = "rmse" if isinstance(choice.val, RegressionScores) else settings.objective
        difference = getattr(choice.val, metric) - getattr(choice.val_single, metric)
        if metric == "rmse":
            votes -= np.sign(difference)
        else:
            objective_gains.append(difference)
    votes += len(objective_gains) * np.sign(sum(objective_gains))
    return "fused" if votes > 0 else "best"


def create_choice(
    dataset: str,
    rows: Sequence[Row],
    labels: AttributeLabels,
    settings: FitSettings,
    is_provisional: bool,
) -> Choice:
    """Return the manifest's record of the row that `mark_selection` chose among `rows`."""
    row = next(row for row in rows if row["chosen"])
    key = row["backbone"], row["layer"]
    other_layers = [other for other in rows if (other["backbone"], other["layer"]) != key]
    runner_up = select_best_row(other_layers, settings) if other_layers else None
    return Choice(
        **dict(_create_candidate(row)),
        kind=labels.kind,
        classes=labels.classes if isinstance(labels, CategoricalLabels) else [],
        omitted_classes=labels.omitted_classes if isinstance(labels, CategoricalLabels) else [],
        rows=row["rows"],
        width=row["width"],
        grid_height=3 if row["rows"] == "all" else len(row["focus"]),
        threshold=row.get("threshold"),
        probe=layout.get_probe_path(
            layout.get_probes_directory(dataset, labels.kind), *key, row["attribute"]
        ),
        provisional=is_provisional,
        converged=row["converged"],
        folds=row["folds"],
        train=parse_scores("train", row),
        test=parse_scores("test", row),
        runner_up=_create_candidate(runner_up) if runner_up else None,
    )


def _create_candidate(row: Row) -> Candidate:
    return Candidate(
        backbone=row["backbone"], layer=row["layer"], C=row["C"], val=parse_scores("val", row)
    )
