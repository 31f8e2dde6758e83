import pytest
import torch

import midface
from midface.config.job import BackboneSettings
from midface.errors import InputError
from midface.models.backbones import load_backbone
from midface.vision.backbones.base import use_torch_seed
from tests.vision.backbones.examples import create_small_module


def test_layer_is_copied_before_an_in_place_activation():
    module = create_small_module()
    network = midface.register_network("in-place", module, layers=["0.0", "1"])
    backbone = load_backbone(BackboneSettings(network=network)).backbone
    inputs = torch.randn(1, 3, 112, 96)
    assert torch.equal(backbone.network(inputs)[0], module[0][0](inputs))


def test_unregistered_name_is_rejected():
    with pytest.raises(InputError, match="'own:missing' is not registered"):
        load_backbone(BackboneSettings(network="own:missing"))


class ScaledInput(torch.nn.Module):
    """Its `factor` is in neither its state dict nor its `repr`."""

    def __init__(self, factor):
        super().__init__()
        with use_torch_seed(0):
            self.body = create_small_module()
        self.factor = factor

    def forward(self, inputs):
        return self.body(inputs * self.factor)


def load_scaled_backbone(factor, layers=("body.0",)):
    network = midface.register_network("scaled", ScaledInput(factor), layers=layers)
    return load_backbone(BackboneSettings(network=network))


@pytest.mark.parametrize(("factor", "is_same"), [(1, True), (1.00003, True), (1.1, False)])
def test_fingerprint_changes_with_forward_but_not_with_rounding_or_layers(factor, is_same):
    record = load_scaled_backbone(1).record
    actual = load_scaled_backbone(factor, ["body.0", "body.1"]).align_with_record(record)
    assert (actual.fingerprint == record.recipe) == is_same
