from types import SimpleNamespace

import pytest

from midface.config.job import FitSettings
from midface.probes.metrics import RegressionScores
from midface.workflow.stages.select.rules import select_default_model


def create_entry(accuracy_gains, rmse_gains):
    pairs = [
        (SimpleNamespace(accuracy=0.5 + gain), SimpleNamespace(accuracy=0.5))
        for gain in accuracy_gains
    ] + [
        (RegressionScores(9, 0, 1e6 - gain, 0, 0), RegressionScores(9, 0, 1e6, 0, 0))
        for gain in rmse_gains
    ]
    choices = [SimpleNamespace(val=val, val_single=val_single) for val, val_single in pairs]
    return SimpleNamespace(attributes=dict(enumerate(choices)))


@pytest.mark.parametrize(
    ("accuracy_gains", "rmse_gains", "expected"),
    [
        ([0.03, -0.01, -0.01], [], "fused"),
        ([0.01, 0.01], [-5000], "fused"),
        ([], [5000, -0.1, -0.1], "best"),
        ([-0.01], [5000], "best"),
    ],
)
def test_a_large_unit_does_not_decide_the_default_model(accuracy_gains, rmse_gains, expected):
    assert select_default_model(create_entry(accuracy_gains, rmse_gains), FitSettings()) == expected
