import pytest

from midface.errors import InputError
from midface.vision.backbones import mobilefacenet


def test_another_size_has_only_the_convolutional_layers():
    layers = mobilefacenet.load_backbone(None, crop="head", size=160).layers
    assert {layer.pooled_shape[1:] for layer in layers} == {(3, 3)}


def test_vector_layer_is_rejected_at_another_size():
    with pytest.raises(InputError, match="needs the 'face' crop"):
        mobilefacenet.load_backbone(None, size=160, layers=["embedding"])


def test_unknown_layer_error_lists_the_valid_names():
    with pytest.raises(InputError, match="Choose from: conv1"):
        mobilefacenet.load_backbone(None, layers=["C2"])
