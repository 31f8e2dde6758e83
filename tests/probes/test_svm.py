import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from sklearn.svm import LinearSVC

from midface.probes import svm
from tests.probes.arrays import create_matrix

C_PATH = [0.03, 0.3, 3]


def run_solver(matrix, labels, c_path, solver="block"):
    is_validation = torch.zeros(len(labels), dtype=torch.bool)
    return svm.SOLVERS[solver](matrix, torch.tensor(labels), c_path, is_validation)


def create_problems(seed, row_count, width, unlabelled_fraction):
    """Return standardized, correlated features, and three label vectors with different priors."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(width, width)) / np.arange(1, width + 1)[:, None]
    features = create_matrix(rng.normal(size=(row_count, width)) @ mixing).values
    scores = rng.normal(size=(3, width)) @ features.numpy().T + rng.normal(size=(3, row_count)) / 2
    labels = np.where(scores > np.array([[0], [1], [-1.5]]), 1, -1)
    labels[rng.random(labels.shape) < unlabelled_fraction] = 0
    labels[:, :2] = 1, -1
    return features, labels.astype(np.int8)


def compute_objective(weights, x, y, c):
    hinge = np.maximum(np.abs(y) - y * (x @ weights[:-1] + weights[-1]), 0)
    return weights @ weights / 2 + c * hinge @ hinge


@pytest.mark.parametrize("solver", svm.SOLVERS)
@hypothesis.settings(max_examples=15)
@hypothesis.given(
    st.integers(0, 99), st.integers(10, 600), st.integers(1, 300), st.sampled_from([0, 0.6])
)
def test_solver_reaches_linearsvc_optimum(solver, seed, row_count, width, unlabelled_fraction):
    features, labels = create_problems(seed, row_count, width, unlabelled_fraction)
    x = features.double().numpy()
    solutions = run_solver(create_matrix(features), labels, C_PATH, solver)
    for c, solution in zip(C_PATH, solutions, strict=True):
        assert solution.converged.all()
        for y, actual in zip(labels, solution.weights, strict=True):
            reference = LinearSVC(C=c, dual=False, tol=1e-8).fit(x[y != 0], y[y != 0])
            expected = np.append(reference.coef_, reference.intercept_)
            assert compute_objective(actual, x, y, c) == pytest.approx(
                compute_objective(expected, x, y, c), rel=1e-4
            )
            actual_scores = x @ actual[:-1] + actual[-1]
            assert np.abs(actual_scores - reference.decision_function(x)).max() < 0.05


@pytest.mark.parametrize(
    ("row_count", "width", "unlabelled_fraction"), [(3000, 60, 0.6), (200, 500, 0)]
)
def test_bfloat16_reaches_float32_optimum_with_large_mean(row_count, width, unlabelled_fraction):
    features, labels = create_problems(1, row_count, width, unlabelled_fraction)
    x = features.double().numpy()
    c_path = [*C_PATH, 10]
    references = run_solver(create_matrix(features + 30, dtype=torch.float32), labels, c_path)
    solutions = run_solver(create_matrix(features + 30, dtype=torch.bfloat16), labels, c_path)
    for c, reference, solution in zip(c_path, references, solutions, strict=True):
        assert solution.converged.all()
        for y, expected, actual in zip(labels, reference.weights, solution.weights, strict=True):
            assert compute_objective(actual, x, y, c) == pytest.approx(
                compute_objective(expected, x, y, c), rel=2e-4
            )


def test_reaching_the_step_limit_is_reported_as_not_converged(monkeypatch):
    monkeypatch.setattr(svm, "_MAX_STEPS", 1)
    features, labels = create_problems(0, 300, 50, 0)
    (solution,) = run_solver(create_matrix(features), labels, [3])
    assert not solution.converged.any()
    assert solution.steps.tolist() == [1, 1, 1]


def test_constant_features_give_only_a_bias():
    (solution,) = run_solver(create_matrix(np.full((10, 4), 7.0)), [[1] * 8 + [-1] * 2], [1])
    # The objective's derivative in the bias b: b + 2 (8 (b - 1) + 2 (b + 1)) = 0
    assert solution.weights[0] == pytest.approx([0, 0, 0, 0, 12 / 21], abs=1e-4)
