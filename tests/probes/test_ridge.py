import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from midface.probes.attribute_labels import NumericLabels
from midface.probes.fitting import fit_probes
from midface.probes.fusion import fit_blend
from midface.probes.ridge import RIDGE_C_PATH, solve_ridge
from midface.probes.selection import select_best_candidate
from tests.probes.arrays import create_matrix, create_single_block

C_PATH = [0.001, 1, 100]
NO_VALUES = np.zeros(0, np.float32)


def create_dataset(row_count, width):
    """Return correlated features and four targets. The last two each lack their own labels."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(row_count, 8))
    features = factors @ rng.normal(size=(8, width)) + rng.normal(size=(row_count, width)) + 9
    targets = (factors[:, :4] + rng.normal(size=(row_count, 4)) / 3 + 5).T.astype(np.float32)
    targets[2, rng.random(row_count) < 0.2] = np.nan
    targets[3, factors[:, 0] < 0.5] = np.nan
    return features.astype(np.float32), targets


@pytest.mark.parametrize("by_decomposition", [True, False])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((700, 300), {}),
        ((60, 300), {}),
        ((300, 40), {"dtype": torch.bfloat16}),
        ((300, 40), {"memory_bytes": 0}),
    ],
)
def test_path_matches_scikit_learn(shape, options, by_decomposition, monkeypatch):
    monkeypatch.setattr(
        "midface.probes.ridge._is_decomposition_cheaper", lambda *_: by_decomposition
    )
    monkeypatch.setattr("midface.probes.matrix._ELEMENTS_PER_BLOCK", {"cpu": shape[1] * 256})
    features, targets = create_dataset(*shape)
    matrix = create_matrix(features, **options)
    values = matrix.values.double().numpy()
    solutions = solve_ridge(matrix, torch.from_numpy(targets), C_PATH, torch.zeros(4, dtype=bool))
    for c, solution in zip(C_PATH, solutions, strict=True):
        assert solution.converged.all()
        for weights, target in zip(solution.weights, targets, strict=True):
            rows = ~np.isnan(target)
            expected = Ridge(alpha=1 / (2 * c)).fit(values[rows], target[rows]).predict(values)
            assert values @ weights[:-1] + weights[-1] == pytest.approx(expected, abs=0.02)


def fit_path(features, target):
    train = target[:300]
    labels = NumericLabels(train, target[300:], (), float(train.mean()), float(train.std()))
    matrix, val = create_matrix(features[:300]), create_single_block(features[300:])
    return fit_probes(matrix, val, np.zeros(300), [labels], RIDGE_C_PATH, solver=solve_ridge)[0]


def test_selection_and_blend_do_not_depend_on_the_unit():
    features, targets = create_dataset(400, 100)
    paths = [fit_path(features, target) for target in (targets[0], 1e6 * targets[0] + 1e7)]
    index, scaled_index = (select_best_candidate([probe.val for probe in path]) for path in paths)
    assert 0 < index == scaled_index < len(RIDGE_C_PATH) - 1
    blend, scaled_blend = (fit_blend(path, "accuracy") for path in paths)
    assert scaled_blend.weights == pytest.approx(blend.weights, abs=1e-3)
    assert scaled_blend.val.mae == pytest.approx(1e6 * blend.val.mae, rel=1e-3)


def test_cross_validation_detects_overfitting_to_noise():
    rng = np.random.default_rng(0)
    target = rng.normal(size=100).astype(np.float32)
    labels = NumericLabels(target, NO_VALUES, (0, 1, 2, 3, 4), 0, 1)
    matrix, folds = create_matrix(rng.normal(size=(100, 300))), np.arange(100) % 5
    ((probe,),) = fit_probes(matrix, [], folds, [labels], [100], solver=solve_ridge)
    assert probe.train.r2 > 0.99
    assert probe.val.rows == 100
    assert probe.val.r2 < 0
