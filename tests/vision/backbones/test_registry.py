import subprocess
import sys

import pytest

from midface.vision.backbones import registry


@pytest.mark.parametrize("network", ["", "vgg", "nn1:x", "timm", "timm:", "timm:a b", "onnx:"])
def test_invalid_network_is_rejected_with_the_valid_forms(network):
    with pytest.raises(ValueError, match="mobilefacenet, nn1, timm:NAME"):
        registry.validate_network(network)


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        ("mobilefacenet", None),
        ("timm:resnet18", None),
        ("own:./name", None),
        ("hf:facebook/dinov2-small", None),
        ("hf:./model", "./model"),
        ("hf:~/model", "~/model"),
        ("onnx:s3://bucket/net.onnx", "s3://bucket/net.onnx"),
    ],
)
def test_network_path_is_the_argument_if_that_is_a_path(network, expected):
    registry.validate_network(network)
    assert registry.get_network_path(network) == expected


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        ("nn1", "nn1"),
        ("timm:resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("hf:facebook/dinov2-small", "dinov2-small"),
        ("onnx:models/r50.onnx", "r50"),
        ("invalid", "invalid"),
    ],
)
def test_default_backbone_name_omits_prefix_directory_and_extension(network, expected):
    assert registry.get_default_backbone_name(network) == expected


def test_registry_imports_neither_pytorch_nor_pydantic():
    code = f"import sys, {registry.__name__}; print({{'torch', 'pydantic'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
