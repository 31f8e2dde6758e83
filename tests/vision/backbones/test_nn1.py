import pytest
import torch
from torch import nn

from midface.config.job import BackboneSettings
from midface.errors import InputError
from midface.models.backbones import load_backbone
from midface.vision.backbones import nn1


def test_layers_have_the_shapes_of_the_papers_table():
    layers = nn1.load_backbone(None).layers
    assert [(layer.name, layer.shape, layer.width) for layer in layers] == [
        ("C2", (192, 28, 28), 3 * 3 * 192),
        ("C3", (384, 14, 14), 3 * 3 * 384),
        ("C4", (256, 14, 14), 3 * 3 * 256),
        ("C5", (256, 14, 14), 3 * 3 * 256),
        ("C6", (256, 7, 7), 3 * 3 * 256),
        ("F1", (512, 1, 1), 512),
        ("F2", (512, 1, 1), 512),
    ]


def test_another_size_has_only_the_convolutional_layers():
    layers = nn1.load_backbone(None, size=224, widths=[4, 4, 4, 6, 6, 4]).layers
    assert [layer.pooled_shape for layer in layers] == [(width, 3, 3) for width in (4, 4, 6, 6, 4)]


def test_response_norm_agrees_with_pytorch():
    inputs = 30 * torch.randn(2, 9, 4, 4)
    assert torch.allclose(nn1.ResponseNorm(9)(inputs), nn.LocalResponseNorm(5)(inputs), atol=1e-4)


def test_missing_weights_error_suggests_training_or_random_weights():
    with pytest.raises(InputError, match=r'midface train.* "random"'):
        load_backbone(BackboneSettings(network="nn1"))
