import numpy as np
import pytest
import torch
from ray import cloudpickle
from torch import nn

from midface.config.job import BackboneSettings
from midface.errors import InputError
from midface.models.backbones import load_backbone
from midface.vision.alignment import CROPS
from midface.vision.backbones import mobilefacenet, onnx_models
from midface.vision.features import FeatureExtractor, compute_cosines
from midface.vision.pooled_layers import create_feature_network
from tests.vision.backbones import examples

# The names of MobileFaceNet's layers in its ONNX export.
INNER_TENSORS = {"block4": "add_3", "block8": "add_6", "conv2": "prelu_32"}


class SelfNormalisingConv(nn.Conv2d):
    """Starts as InsightFace's MXNet exports do."""

    def forward(self, inputs):
        return super().forward((inputs - 127.5) * 0.0078125).relu()


@pytest.fixture(scope="module")
def mobilefacenet_settings(drawings, tmp_path_factory):
    backbone = mobilefacenet.load_backbone(drawings / "weights.safetensors", layers=["embedding"])
    path = tmp_path_factory.mktemp("onnx") / "mobilefacenet.onnx"
    examples.export_to_onnx(backbone.network, path, 112, 96)
    return BackboneSettings(network=f"onnx:{path}", std=[128] * 3)


def load_with_overrides(settings, **overrides):
    return load_backbone(settings.model_copy(update=overrides)).backbone


def extract_float32_features(backbone, crops):
    return FeatureExtractor(create_feature_network(backbone, precision="float32"), "cpu")(crops)


@pytest.mark.slow
def test_exported_mobilefacenet_gives_its_native_features(mobilefacenet_settings, drawings):
    native_backbone = mobilefacenet.load_backbone(drawings / "weights.safetensors")
    last_layer = load_with_overrides(mobilefacenet_settings, layers=["all"]).layers[-1]
    tensor_names = INNER_TENSORS | {"embedding": last_layer.name}
    onnx_backbone = load_with_overrides(mobilefacenet_settings, layers=[*tensor_names.values()])
    assert onnx_backbone.crop == native_backbone.crop

    crops = examples.draw_crops(native_backbone)
    expected = extract_float32_features(native_backbone, crops)
    actual = extract_float32_features(onnx_backbone, crops)
    for layer_name, tensor_name in tensor_names.items():
        tolerance = 1e-4 * np.abs(expected[layer_name]).max()
        assert np.allclose(actual[tensor_name], expected[layer_name], atol=tolerance)


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.slow
def test_gpu_runs_the_translated_graph(mobilefacenet_settings, precision):
    backbone = load_backbone(mobilefacenet_settings).backbone
    crops = examples.draw_crops(backbone)
    network = create_feature_network(backbone, precision=precision).to_portable(gpu=True)
    extractor = FeatureExtractor(cloudpickle.loads(cloudpickle.dumps(network)), "cpu:0")
    dtype = "float32" if precision == "float32" else "float16"
    assert extractor.engine.name == f"PyTorch {dtype} on cpu", extractor.rejection_reasons
    actual = extractor(crops)
    for name, expected in extract_float32_features(backbone, crops).items():
        assert compute_cosines(actual[name], expected).min() > 0.9999


@pytest.mark.slow
def test_translated_operators_agree_with_pytorch(tmp_path):
    module = nn.Sequential(
        nn.Conv2d(3, 8, 4, padding="same"),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.BatchNorm2d(8),
        nn.Hardswish(),
        nn.Conv2d(8, 8, 3, dilation=2, groups=2),
        nn.ReLU6(),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.Sigmoid(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 5),
        nn.BatchNorm1d(5),
    ).eval()
    module[2].running_mean.normal_()
    backbone = onnx_models.load_backbone(examples.export_to_onnx(module, tmp_path / "net.onnx"))
    inputs = torch.randn(3, 3, 112, 112)
    assert torch.allclose(backbone.gpu_network(inputs)[-1].flatten(1), module(inputs), atol=1e-5)


@pytest.mark.slow
def test_network_with_another_operator_stays_on_the_cpu(tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Softplus())
    backbone = onnx_models.load_backbone(examples.export_to_onnx(module, tmp_path / "net.onnx"))
    assert not backbone.supports_gpu
    extractor = FeatureExtractor(create_feature_network(backbone), "cpu:0")
    assert extractor.engine.name.startswith("OpenVINO")


@pytest.mark.slow
def test_convolutional_layers_run_at_another_size(mobilefacenet_settings):
    tensor_names = list(INNER_TENSORS.values())
    backbone = load_with_overrides(mobilefacenet_settings, layers=tensor_names, size=224)
    assert [layer.shape[1:] for layer in backbone.layers] == [(56, 48), (28, 24), (14, 12)]


@pytest.mark.parametrize(
    ("create_module", "expected_mean"),
    [(lambda: SelfNormalisingConv(3, 4, 3), 0), (examples.create_small_module, 127.5)],
)
@pytest.mark.slow
def test_input_is_normalised_exactly_once(create_module, expected_mean, tmp_path):
    path = examples.export_to_onnx(create_module(), tmp_path / "net.onnx")
    backbone = onnx_models.load_backbone(path)
    assert (backbone.mean[0], backbone.crop) == (expected_mean, CROPS["arcface"])


@pytest.mark.slow
def test_fingerprint_depends_on_external_weights(tmp_path):
    fingerprints = set()
    for _ in range(2):  # The same graph, with different random weights.
        path = examples.export_to_onnx(examples.create_small_module(), tmp_path / "net.onnx")
        examples.move_weights_to_external_file(path)
        fingerprints.add(load_backbone(BackboneSettings(network=f"onnx:{path}")).fingerprint)
    assert len(fingerprints) == 2


def test_file_in_another_format_is_rejected(tmp_path):
    (tmp_path / "net.onnx").write_text("<html>")
    with pytest.raises(InputError, match="is not an ONNX network"):
        onnx_models.load_backbone(tmp_path / "net.onnx")
