"""A backbone's feature network, on the engines that run it."""

import subprocess
import sys

import numpy as np
import pytest
from ray import cloudpickle
from torch import nn

from midface.demo.drawings import draw_face
from midface.vision import features
from midface.vision.alignment import create_patch
from midface.vision.backbones import mobilefacenet
from midface.vision.device_images import DeviceImages
from midface.vision.engines.openvino_engine import OpenVinoEngine
from midface.vision.features import FeatureExtractor, compute_cosines
from midface.vision.pooled_layers import create_feature_network


def test_engine_that_disagrees_with_float32_or_fails_is_rejected(monkeypatch):
    class InaccurateEngine(OpenVinoEngine):
        def __call__(self, pixels):
            return np.ones((len(pixels), 576), np.float32)

    def create_engine(graph, bfloat16=False, thread_count=1):
        if bfloat16:
            return InaccurateEngine(graph)
        raise ZeroDivisionError

    monkeypatch.setattr(features, "OpenVinoEngine", create_engine)
    monkeypatch.setattr(features, "cpu_has_bfloat16", lambda: True)
    network = create_feature_network(mobilefacenet.load_backbone(None, layers=["block0"]))
    extractor = FeatureExtractor(network, "cpu")
    assert extractor.engine.name == "PyTorch float32 on cpu"
    assert "cosine" in extractor.rejection_reasons[0]
    assert "ZeroDivisionError" in extractor.rejection_reasons[1]


def test_gpu_code_path_agrees_with_float32_on_the_published_weights(real_weights):
    backbone = mobilefacenet.load_backbone(real_weights / "mobilefacenet_casia_068.ckpt")
    network = create_feature_network(backbone)
    extractor = FeatureExtractor(network, "cpu")
    face = draw_face(np.random.default_rng(0))
    patch = create_patch(face.image, face.landmarks, network.crop)
    extractor.engine = network.program.create_torch_engine("cpu")
    expected = extractor([patch.warp()])

    extractor.engine = network.program.create_torch_engine("cpu", "bfloat16")
    modules = extractor.engine.module.modules()
    assert not any(isinstance(module, nn.BatchNorm2d) for module in modules)
    actual = extractor(DeviceImages("cpu:0").warp_patches([patch]).unbind())
    assert min(compute_cosines(actual[name], expected[name]) for name in actual) >= 0.999


@pytest.mark.slow
def test_cpu_worker_extracts_features_without_importing_pytorch(drawings):
    backbone = mobilefacenet.load_backbone(drawings / "weights.safetensors", layers=["block0"])
    pickled = cloudpickle.dumps(create_feature_network(backbone).to_portable(gpu=False))
    code = """
import pickle, sys
import midface.workflow.stages.align.worker, midface.workflow.stages.extract.worker
from midface.vision.features import FeatureExtractor, create_test_pattern

network = pickle.load(sys.stdin.buffer)
features = FeatureExtractor(network, "cpu")(create_test_pattern(network.crop))
print(features["block0"].shape, "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], input=pickled)
    assert output == b"(2, 576) False\n"


@pytest.mark.slow
def test_vision_and_probes_import_no_library_of_the_upper_layers():
    code = """
import sys
import midface.vision.features, midface.vision.detection.detector, midface.probes.fitting

print({"ray", "polars", "pydantic", "cv2"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
