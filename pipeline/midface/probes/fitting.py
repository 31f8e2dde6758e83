"""Fit, validate and calibrate the probes of one layer, from train and val rows only."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from midface.probes.attribute_labels import AttributeLabels, LabelArray
from midface.probes.matrix import FeatureBlocks, StandardizedMatrix
from midface.probes.metrics import Objective
from midface.probes.probe import FitDetails, Probe, create_column_mask
from midface.probes.probe_creation import LinearFit, create_probe
from midface.probes.svm import Solver, solve_block


def fit_probes(
    train: StandardizedMatrix,
    val: FeatureBlocks,
    folds: NDArray[np.int8],
    attributes: Sequence[AttributeLabels],
    c_path: Sequence[float],
    *,
    grid: Sequence[int] = (1, 1),
    rows: str = "all",
    objective: Objective = "accuracy",
    threshold_at_zero: bool = False,
    solver: Solver = solve_block,
) -> list[list[Probe]]:
    """Fit one calibrated probe for each attribute and each C.

    A class is one problem on the same matrix, and so is a validation fold, with the fold's labels
    masked. All attributes, their cross-validation and their final fit share one call of the solver.

    Args:
        train: The features of the train rows.
        val: The unstandardized features of the val rows.
        folds: `(train_row_count,)`, the fold of each train row.
        attributes: The labels of each attribute. Either all or none of them are numeric.
        c_path: The values of C, in ascending order.
        grid: The `(height, width)` of each channel's pooling grid.
        rows: The grid rows that the features contain: "all", "upper" or "lower".
        objective: The metric that the thresholds maximize.
        threshold_at_zero: Put a binary attribute's threshold where the SVM score is zero.
        solver: An SVM solver, or `solve_ridge` for numeric attributes.

    Returns:
        The probes, indexed by attribute and then by C.
    """
    targets = np.concatenate([_create_targets(attribute, folds) for attribute in attributes])
    problem_slices = _create_slices([attribute.problem_count for attribute in attributes])
    output_slices = _create_slices([attribute.output_count for attribute in attributes])
    final_indices = [
        problems.start + output_index
        for attribute, problems in zip(attributes, problem_slices, strict=True)
        for output_index in range(attribute.output_count)
    ]
    is_validation = ~np.isin(np.arange(len(targets)), final_indices)
    solutions = solver(train, torch.from_numpy(targets), c_path, torch.from_numpy(is_validation))
    path_weights = torch.from_numpy(
        np.stack([solution.weights[final_indices] for solution in solutions])
    ).to(train.device)
    path_val_scores = _score_val_rows(path_weights, train, val, len(attributes[0].val))

    probes: list[list[Probe]] = [[] for _ in attributes]
    for c, solution, weights, val_scores in zip(
        c_path, solutions, path_weights, path_val_scores, strict=True
    ):
        device_scores = train.compute_scores(torch.from_numpy(solution.weights).to(train.device))
        problem_scores = device_scores.cpu().numpy()
        # Fold the standardization into the weights, so that probes apply to the stored features.
        raw_weights = weights[:, :-1] * train.scale
        biases = weights[:, -1] - raw_weights.double() @ train.mean.double()
        covariances = weights * train.sum_weighted_rows(device_scores[final_indices])

        for path, attribute, problems, outputs in zip(
            probes, attributes, problem_slices, output_slices, strict=True
        ):
            scores = problem_scores[problems].reshape(-1, attribute.output_count, len(folds))
            details = FitDetails(
                C=c,
                rows=rows,
                converged=bool(solution.converged[problems].all()),
                steps=int(solution.steps[final_indices[outputs]].max()),
                focus=_compute_focus(covariances[outputs, :-1], grid, rows),
            )
            fit = LinearFit(
                details,
                raw_weights[outputs].cpu().numpy(),
                biases[outputs].cpu().numpy(),
                scores[0],
                *_gather_held_out_scores(attribute, folds, scores[1:], val_scores[outputs]),
            )
            path.append(create_probe(fit, attribute, objective, threshold_at_zero))
    return probes


def _create_targets(attribute: AttributeLabels, folds: NDArray[np.int8]) -> NDArray[Any]:
    """Return `(problem_count, row_count)`: the final fit's outputs, and then each fold's."""
    masks = [np.ones(len(folds), bool), *(folds != fold for fold in attribute.validation_folds)]
    return np.concatenate([attribute.create_targets(mask) for mask in masks])


def _create_slices(lengths: Sequence[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]


def _score_val_rows(
    weights: Tensor, train: StandardizedMatrix, val: FeatureBlocks, row_count: int
) -> NDArray[np.float32]:
    """Map weights `(..., width + 1)` to scores `(..., row_count)`, one block at a time."""
    scores = np.empty((*weights.shape[:-1], row_count), np.float32)
    for row_indices, features in val:
        standardized = (torch.tensor(features, device=train.device) - train.mean) * train.scale
        block_scores = weights[..., :-1] @ standardized.T + weights[..., -1:]
        scores[..., row_indices] = block_scores.cpu().numpy()
    return scores


def _compute_focus(covariances: Tensor, grid: Sequence[int], rows: str) -> list[list[float]]:
    """Return each grid cell's fraction of a probe's score variance, summed over its outputs.

    `covariances` is `(output_count, width)`: the unnormalized covariance of each weighted feature
    with the score.
    """
    cell_mask = torch.from_numpy(create_column_mask(rows, grid, grid[0] * grid[1]))
    cells = covariances.new_zeros(len(cell_mask))
    cells[cell_mask] = covariances.reshape(-1, int(cell_mask.sum())).sum(dim=0)
    return (cells / cells.sum()).nan_to_num(0).round(decimals=3).view(*grid).tolist()


def _gather_held_out_scores(
    attribute: AttributeLabels,
    folds: NDArray[np.int8],
    fold_scores: NDArray[np.float32],
    val_scores: NDArray[np.float32],
) -> tuple[NDArray[np.float32], LabelArray]:
    """Return the held-out scores and their labels: those of the val split, or out-of-fold ones.

    `fold_scores` is `(validation_fold_count, output_count, train_row_count)`, from the fit without
    each fold.
    """
    if not attribute.validation_folds:
        return val_scores, attribute.val
    masks = [folds == fold for fold in attribute.validation_folds]
    held_out_scores = [scores[:, mask] for scores, mask in zip(fold_scores, masks, strict=True)]
    held_out_labels = [attribute.train[mask] for mask in masks]
    return np.concatenate(held_out_scores, axis=1), np.concatenate(held_out_labels)
