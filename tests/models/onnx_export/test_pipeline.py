import numpy as np

from midface.config.job import AlignSettings
from midface.models.model import Model, NumericProbe, Term
from midface.models.onnx_export.pipeline import TracedBackbone, build_graph
from midface.vision.alignment import CROPS
from tests.models.onnx_export.sessions import compile_graph

CROP = CROPS["face"]
ANCHOR_COUNT = 2 * (16**2 + 8**2 + 4**2)  # of a 128-pixel square
# The 64-pixel anchor of the cell (4, 4) at stride 16, which is centred on (72, 72).
ANCHOR_INDEX = 2 * (16**2 + 4 * 8 + 4)
LANDMARKS = np.array(CROP.landmarks) / 2 + 40


def detect_unless_black(pixels):
    """A detector with one confident anchor, whose landmarks are `LANDMARKS`."""
    outputs = np.zeros((1, ANCHOR_COUNT, 16))
    outputs[..., 0] = -20
    outputs[0, ANCHOR_INDEX, 5:15] = (LANDMARKS - 72).ravel() / 6.4
    with_face = outputs.copy()
    with_face[0, ANCHOR_INDEX, 0] = 9
    return np.where(pixels.max() > 0, with_face, outputs)


def test_model_without_a_binary_attribute_has_a_row_for_each_face():
    backbone = TracedBackbone(lambda crops: crops.mean(axis=1).mean(axis=1), CROP, {"mean": 3})
    term = Term.from_array("colour", "mean", np.array([1, 0, -1]))
    model = Model(
        name="best",
        align=AlignSettings(),
        detector=None,
        backbones={},
        attributes={"age": NumericProbe(terms=[term], offset=5, mean=0)},
    )
    session = compile_graph(build_graph(model, detect_unless_black, {"colour": backbone}))

    image = np.full((128, 128, 3), (90, 60, 20), np.uint8)
    boxes, scores, landmarks, probabilities, ages = session.run(None, {"image": image})
    np.testing.assert_allclose(boxes, [[40, 40, 104, 104]], atol=1e-3)
    np.testing.assert_allclose(scores, [1 / (1 + np.exp(3.5 - 9))], atol=1e-5)
    np.testing.assert_allclose(landmarks, [LANDMARKS], atol=1e-3)
    np.testing.assert_allclose(ages, [5 + 90 - 20], atol=1e-3)
    assert probabilities.shape == (1, 0)

    shapes = [array.shape for array in session.run(None, {"image": 0 * image})]
    assert shapes == [(0, 4), (0,), (0, 5, 2), (0, 0), (0,)]
