from dataclasses import replace

import pytest

from midface.training.schedule import Epoch, Hyperparameters, Progress

HYPERPARAMETERS = Hyperparameters(
    learning_rate=0.015, batch_size=4, patience=2, epochs=100, minutes=None, seed=0
)
ONE_MINUTE_BUDGET = replace(HYPERPARAMETERS, minutes=1)


def test_learning_rate_decays_on_two_plateaus_and_the_third_ends_training():
    progress = Progress(per_epoch=8)
    accuracies = iter([0.1, 0.2, 0.2, 0.1, 0.3, 0.3, 0.3, 0.3, 0.3])
    rates = []
    while not progress.is_done(HYPERPARAMETERS):
        rates.append(progress.compute_learning_rate(HYPERPARAMETERS))
        progress.record_epoch(Epoch(0, 0, rates[-1], 1, 1, next(accuracies)), HYPERPARAMETERS)
    assert rates == pytest.approx([0.015] * 4 + [0.0015] * 3 + [0.00015] * 2)


@pytest.mark.parametrize(("seconds", "expected"), [(44, 0.015), (45, 0.0015), (54, 0.00015)])
def test_learning_rate_decays_at_the_budget_milestones(seconds, expected):
    actual = Progress(8, seconds=seconds).compute_learning_rate(ONE_MINUTE_BUDGET)
    assert actual == pytest.approx(expected)


def test_spent_budget_ends_training_without_a_third_decay():
    progress = Progress(8, seconds=60)
    expected = Progress(8, seconds=54).compute_learning_rate(ONE_MINUTE_BUDGET)
    assert progress.is_done(ONE_MINUTE_BUDGET)
    assert progress.compute_learning_rate(ONE_MINUTE_BUDGET) == expected


def test_larger_budget_reverts_the_milestone_decays():
    larger_budget = replace(HYPERPARAMETERS, minutes=9)
    assert Progress(8, seconds=60).compute_learning_rate(larger_budget) == 0.015
