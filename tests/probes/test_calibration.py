import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from midface.probes.calibration import adjust_offset_to_prior, fit_calibration, sigmoid
from tests.probes.arrays import encode_labels


def sample_logistic_data(row_count, slope, offset):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=row_count)
    return scores, encode_labels(rng.random(row_count) < sigmoid(slope * scores + offset))


def test_calibration_matches_logistic_regression():
    scores, labels = sample_logistic_data(20_000, slope=3, offset=-1)
    reference = LogisticRegression(alpha=1e-9).fit(scores[:, None], labels)
    expected = reference.coef_.item(), reference.intercept_.item()
    assert fit_calibration(scores, labels) == pytest.approx(expected, abs=0.01)


def test_slope_is_zero_for_negatively_correlated_scores():
    scores, labels = sample_logistic_data(20_000, slope=3, offset=-1)
    slope, _ = fit_calibration(-scores, labels)
    assert slope == 0


def test_slope_is_bounded_for_separable_scores():
    slope, _ = fit_calibration(np.array([-2, -1, 1, 2]), encode_labels([0, 0, 1, 1]))
    assert 0 < slope < 5


def test_adjusted_offset_makes_mean_probability_equal_the_prior():
    scores, labels = sample_logistic_data(5000, slope=2, offset=-1)
    offset = adjust_offset_to_prior(2, -1.4, scores, labels)
    assert sigmoid(2 * scores + offset).mean() == pytest.approx((labels > 0).mean(), abs=1e-4)


def test_offset_is_unchanged_if_the_odds_would_more_than_double():
    scores, labels = sample_logistic_data(5000, slope=2, offset=-1)
    assert adjust_offset_to_prior(2, -3, scores, labels) == -3
