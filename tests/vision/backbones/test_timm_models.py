import logging

import pytest
import safetensors.torch
import timm
import torch

from midface.errors import InputError
from midface.vision.backbones import timm_models


@pytest.fixture(scope="module")
def vit_model():
    return timm.create_model("test_vit").eval()


@pytest.fixture(scope="module")
def vit_weights_path(vit_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("timm") / "vit.safetensors"
    safetensors.torch.save_file(vit_model.state_dict(), path)
    return path


def test_backbone_uses_the_weights_file(vit_model, vit_weights_path):
    backbone = timm_models.load_backbone("test_vit", vit_weights_path, layers=["blocks.2"])
    inputs = torch.randn(1, 3, 160, 160)
    (expected,) = vit_model.forward_intermediates(inputs, indices=[2], intermediates_only=True)
    assert torch.allclose(backbone.network(inputs)[0], expected)


def test_weights_of_another_model_are_rejected(vit_weights_path):
    with pytest.raises(InputError, match="holds no weights"):
        timm_models.load_backbone("test_resnet", vit_weights_path)


def test_timm_logger_is_disabled_only_while_loading(vit_weights_path, caplog):
    logger = logging.getLogger("timm.models._builder")
    with caplog.at_level(logging.INFO, logger.name):
        timm_models.load_backbone("test_vit", vit_weights_path)
        logger.info("after loading")
    assert caplog.messages == ["after loading"]


def test_model_that_cannot_run_at_112_pixels_defaults_to_128():
    assert timm_models.load_backbone("dla34", None).crop.height == 128
