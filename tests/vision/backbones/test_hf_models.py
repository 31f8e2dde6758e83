import pytest
import safetensors.torch
import torch

from midface.config.job import BackboneSettings
from midface.errors import InputError
from midface.models.backbones import load_backbone
from tests.vision.backbones.examples import save_transformers_model

FIXED_SIZE_ARCHITECTURES = {"vit": 1, "clip": 1, "deit": 2, "beit": 1, "ijepa": 0, "siglip": 0}
PREFIX_TOKEN_COUNTS = FIXED_SIZE_ARCHITECTURES | {"dinov2": 5, "dinov3": 5, "swin": 0}


@pytest.fixture
def settings(tmp_path):
    return BackboneSettings(network=f"hf:{tmp_path}")


@pytest.mark.parametrize("architecture", [*PREFIX_TOKEN_COUNTS, "resnet", "regnet", "convnext"])
@pytest.mark.slow
def test_first_layer_equals_the_hidden_state_of_transformers(architecture, tmp_path):
    model = save_transformers_model(architecture, tmp_path)
    backbone = load_backbone(BackboneSettings(network=f"hf:{tmp_path}", size=112)).backbone
    inputs = torch.randn(1, 3, 112, 112)
    options = {"interpolate_pos_encoding": True} if architecture in FIXED_SIZE_ARCHITECTURES else {}
    expected = model(inputs, output_hidden_states=True, **options).hidden_states[1]
    actual = backbone.network(inputs)[0]
    if architecture in PREFIX_TOKEN_COUNTS:
        expected = expected[:, PREFIX_TOKEN_COUNTS[architecture] :]
        actual = actual.flatten(2).mT
    assert torch.allclose(actual, expected, atol=1e-5)
    assert backbone.mean == (102, 127.5, 153)


def test_directory_without_a_config_is_rejected(settings):
    with pytest.raises(InputError, match=r"no config\.json"):
        load_backbone(settings)


def test_text_model_is_rejected(settings, tmp_path):
    save_transformers_model("bert", tmp_path)
    with pytest.raises(InputError, match="no vision architecture 'bert'"):
        load_backbone(settings)


def test_weights_with_missing_keys_are_rejected(settings, tmp_path):
    save_transformers_model("dinov2", tmp_path)
    safetensors.torch.save_file({"other": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="it lacks"):
        load_backbone(settings)


def test_model_that_needs_repository_code_is_rejected(settings, tmp_path):
    save_transformers_model("dinov2", tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "x", "auto_map": {"AutoModel": "a.B"}}')
    with pytest.raises(InputError, match="runs no repository's code"):
        load_backbone(settings)
