"""The session's numerical parts, each against an independent computation."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from midface.labeling.acquisition import select_informative_faces
from midface.labeling.learner import fit_learner
from midface.labeling.logistic import add_intercept, fit_logistic
from midface.labeling.quality import estimate_quality
from midface.labeling.sampling import Draw, compute_sample_weights, draw_faces, mark_reserved_faces


def test_logistic_regression_matches_scikit_learn():
    generator = np.random.default_rng(0)
    design = add_intercept(generator.standard_normal((200, 8)))
    labels = design[:, 0] + generator.logistic(size=200) > 1
    expected = (
        LogisticRegression(alpha=0.5, fit_intercept=False, tol=1e-9).fit(design, labels).coef_[0]
    )
    np.testing.assert_allclose(
        fit_logistic(design, labels, np.full(9, 0.5)).mode, expected, atol=1e-3
    )


def test_batch_avoids_copies_of_one_face():
    generator = np.random.default_rng(0)
    components = np.repeat(generator.standard_normal((60, 30), np.float32) / 5, 5, axis=0)
    learner = fit_learner(components[:50:5], components[None, :50:5, 0] > 0)
    rows = select_informative_faces(learner, components, np.arange(50, 300), 8, generator)
    assert len(set(rows // 5)) == 8


def test_reserve_is_a_fifth_of_sequential_names():
    is_reserved = mark_reserved_faces(pl.Series([f"{number:06d}.jpg" for number in range(5000)]))
    assert is_reserved.reshape(5, -1).mean(axis=1) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("sample_size", [40, 240])
def test_weighted_sample_is_unbiased_and_its_interval_covers(sample_size):
    generator = np.random.default_rng(0)
    probabilities = generator.beta(0.2, 1.5, 300)
    truth = generator.random(300) < probabilities
    precision = truth[probabilities >= 0.3].mean()
    prevalences, covered = [], []
    for _ in range(60):
        # The first half is drawn under a worse model, as early in a session.
        draws = draw_faces(
            np.arange(300), probabilities[None] ** 0.2, sample_size // 2, 1, generator
        )
        rows = np.setdiff1d(np.arange(300), list(draws))
        draws |= draw_faces(rows, probabilities[None, rows], sample_size // 2, 1000, generator)
        cells = [Draw.parse_cell(str(draw)) for draw in draws.values()]
        weights = compute_sample_weights(cells, 300 - sample_size)
        quality = estimate_quality(probabilities[list(draws)], truth[list(draws)], weights, 0.3)
        prevalences.append(np.mean(weights * truth[list(draws)]))
        covered.append(quality.precision.low <= precision <= quality.precision.high)
    assert np.mean(prevalences) == pytest.approx(truth.mean(), abs=0.015)
    assert np.mean(covered) >= 0.93
