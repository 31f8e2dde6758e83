import numpy as np
import pytest

from midface.models.onnx_export.arrays import argsort_descending
from midface.models.onnx_export.control_flow import map_rows, trace_branch
from midface.vision.detection.anchors import compute_iou
from tests.models.onnx_export.sessions import run_traced

ROWS = np.random.default_rng(0).random((5, 4), np.float32) + np.float32([0, 0, 1, 1])
EXPRESSIONS = {
    "promotion": lambda x: (1 - x.astype(np.int64)) / 2 + (x > 1) * x,
    "slices": lambda x: x[1:-1, None, ::-1],
    "integer and new axis": lambda x: x[:, None, -1],
    "mask and column": lambda x: x[x[:, 0] > 0.5, 2],
    "traced bound": lambda x: x[-(x.shape[1] - 1) :, [2, 0]],
    "reductions": lambda x: np.stack([x.sum(), x.prod(), x.mean(axis=0).max(), x[0].argmax()]),
    "selection": lambda x: np.where(~(x < 1) | (x == x.min()), np.clip(x, 0.2, 1.5), 0),
    "constant on the left": lambda x: np.arange(5) @ x,
}


@pytest.mark.parametrize("expression", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_traced_expression_equals_numpy(expression):
    actual, expected = run_traced(expression, ROWS), expression(ROWS)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("row_count", [0, 1, 5])
def test_loop_with_a_branch_handles_any_row_count(row_count):
    def compute_rows(box, rows):
        ious = compute_iou(box, rows)
        return map_rows(
            lambda iou: trace_branch(iou > 0.3, lambda: iou, lambda: -iou),
            ious[argsort_descending(ious)],
            1,
        )

    ious = np.sort(compute_iou(ROWS[0], ROWS[:row_count]))[::-1, None]
    actual = run_traced(compute_rows, ROWS[0], ROWS[:row_count])
    assert actual.shape == (row_count, 1)
    np.testing.assert_allclose(actual, np.where(ious > 0.3, ious, -ious), rtol=1e-5)


def test_python_branch_on_a_traced_value_is_refused():
    with pytest.raises(TypeError, match="trace_branch"):
        run_traced(lambda x: x if x.any() else -x, ROWS)
