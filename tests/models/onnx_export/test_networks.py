import numpy as np
import onnx
import pytest
import torch
from torch import nn

import midface
from midface.config.job import BackboneSettings
from midface.errors import InputError
from midface.models.backbones import load_backbone
from midface.models.onnx_export.networks import InlinedGraph, convert_backbone
from midface.vision.pooled_layers import PooledLayers
from tests.models.onnx_export.sessions import run_traced
from tests.vision.backbones import examples

ONNX_BACKBONE = """
<ir_version: 7, opset_import: ["": 13]>
network (float[1, 3, 112, 112] pixels) => (float[1, 3] vector) <float scale = {2}> {
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(pixels)
    maps = Mul(pooled, scale)
    vector = ReduceMean<axes = [2, 3], keepdims = 0>(maps)
}
"""


class DataDependent(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@pytest.fixture(params=["own", "onnx"])
def settings(request, tmp_path):
    """The two families that take another path than that of MobileFaceNet."""
    if request.param == "onnx":
        onnx.save(onnx.parser.parse_model(ONNX_BACKBONE), tmp_path / "network.onnx")
        return BackboneSettings(network=f"onnx:{tmp_path}/network.onnx", layers=["maps", "vector"])
    torch.manual_seed(0)
    network = midface.register_network("small", examples.create_small_module(), layers=["0.0", "4"])
    return BackboneSettings(network=network, channels="bgr", grid=5)


@pytest.mark.slow
def test_converted_backbone_gives_the_same_features(settings):
    loaded = load_backbone(settings)
    crops = examples.draw_crops(loaded.backbone)[:1]
    with torch.no_grad():
        expected = PooledLayers(loaded.backbone).eval()(torch.tensor(crops))
    np.testing.assert_allclose(run_traced(convert_backbone(loaded), crops), expected, atol=1e-4)


def test_network_that_cannot_be_converted_is_named():
    network = midface.register_network("branching", nn.Sequential(DataDependent()), layers=["0"])
    with pytest.raises(InputError, match="own:branching cannot be converted to ONNX"):
        convert_backbone(load_backbone(BackboneSettings(network=network)))


def test_graph_with_a_subgraph_can_be_inlined_twice():
    graph = InlinedGraph(
        onnx.parser.parse_graph("""
        scale (float x) => (float y) <float limit = {5}> {
            is_small = Less(x, limit)
            y = If(is_small) <
                then_branch = yes () => (float z) <float factor = {3}> { z = Mul(x, factor) },
                else_branch = no () => (float z) { z = Neg(x) }
            >
        }
        """)
    )
    assert run_traced(lambda x: graph(*graph(x))[0], np.array(2, np.float32)) == -6
