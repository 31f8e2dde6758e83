"""OpenVINO models agree with the PyTorch modules that they are converted from."""

import numpy as np
import pytest
import torch
from torch import nn

import midface
from midface.config.job import BackboneSettings
from midface.models.backbones import load_backbone
from midface.vision.backbones.tapping import Tapped
from midface.vision.detection import retinaface
from midface.vision.detection.detector import DetectorNetwork
from midface.vision.engines.conversion import convert_to_openvino
from midface.vision.engines.openvino_engine import OpenVinoEngine, compile_for_cpu
from midface.vision.features import FeatureExtractor


def run_converted_module(module, inputs):
    model = convert_to_openvino(module, torch.zeros_like(inputs))
    return compile_for_cpu(model, bfloat16=False).infer(inputs.numpy()).to_tuple()


@torch.no_grad()
def test_taps_precede_batch_norm_and_in_place_activations_and_skip_later_layers():
    torch.manual_seed(0)
    first_block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    second_block = nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU(inplace=True))
    first_block[1].running_mean += 1
    incompatible_layer = nn.Linear(999, 1)  # It raises an error if it runs.
    module = nn.Sequential(first_block, second_block, incompatible_layer).eval()
    inputs = torch.randn(1, 3, 16, 16)
    actual = run_converted_module(Tapped(module, ["0.0", "1.0"]), inputs)
    np.testing.assert_allclose(actual[0], first_block[0](inputs), atol=1e-5)
    np.testing.assert_allclose(actual[1], second_block[0](first_block(inputs)), atol=1e-5)


@torch.no_grad()
def test_conversion_leaves_the_module_unchanged():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval()
    module[1].running_mean += 1
    inputs = torch.randn(1, 3, 8, 8)
    original_repr = repr(module)
    (actual,) = run_converted_module(module, inputs)
    assert repr(module) == original_repr
    np.testing.assert_allclose(actual, module(inputs), atol=1e-5)


@pytest.mark.parametrize("pyramid", ["full", "coarse"])
@pytest.mark.slow
def test_detector_exported_for_one_size_accepts_other_sizes(pyramid):
    torch.manual_seed(0)
    network = DetectorNetwork.from_module_factory(
        lambda: retinaface.load_retinaface("mobilenet0.25", None)
    )
    program = getattr(network, pyramid)
    engine = OpenVinoEngine(program.get_graph())
    reference = program.create_torch_engine("cpu")
    for size in ((32, 32), (32, 160), (224, 256), (352, 96)):
        pixels = np.random.default_rng(0).integers(0, 256, (1, *size, 3), dtype=np.uint8)
        np.testing.assert_allclose(engine(pixels), reference(torch.from_numpy(pixels)), atol=1e-4)


class BranchesOnValues(nn.Conv2d):
    def forward(self, x):
        return super().forward(x if x.mean() > 0 else -x)


def test_network_that_branches_on_values_falls_back_to_pytorch():
    module = nn.Sequential(BranchesOnValues(3, 4, 3))
    settings = BackboneSettings(network=midface.register_network("branches", module, layers=["0"]))
    extractor = FeatureExtractor(load_backbone(settings).create_feature_network(), "cpu")
    assert extractor.engine.name == "PyTorch float32 on cpu"
    assert "a faster engine failed" in extractor.rejection_reasons[0]
