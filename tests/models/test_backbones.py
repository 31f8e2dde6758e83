import os
from pathlib import Path

import pytest
import torch

import midface
from midface.config.job import BackboneSettings
from midface.models.backbones import load_backbone
from midface.vision.pooled_layers import PooledLayers
from tests.vision.backbones.examples import create_small_module, draw_crops


@pytest.fixture
def settings():
    network = midface.register_network("small", create_small_module(), layers=["0.0", "1"])
    return BackboneSettings(network=network)


def test_fingerprint_does_not_depend_on_the_tapped_layers(settings):
    one_layer = load_backbone(settings.model_copy(update={"layers": ["1"]}))
    assert one_layer.fingerprint == load_backbone(settings).fingerprint


def test_fingerprint_depends_on_the_channel_order(settings):
    bgr = load_backbone(settings.model_copy(update={"channels": "bgr"}))
    assert bgr.fingerprint != load_backbone(settings).fingerprint


def test_fingerprint_depends_on_the_weights_of_a_registered_module(settings):
    previous_fingerprint = load_backbone(settings).fingerprint
    midface.register_network("small", create_small_module(), layers=["0.0", "1"])
    assert load_backbone(settings).fingerprint != previous_fingerprint


def test_bgr_reverses_the_input_channels(settings):
    rgb = load_backbone(settings).backbone
    bgr = load_backbone(settings.model_copy(update={"channels": "bgr"})).backbone
    crops = torch.tensor(draw_crops(rgb))
    assert torch.allclose(PooledLayers(bgr)(crops), PooledLayers(rgb)(crops.flip(3)), atol=1e-5)


@pytest.mark.skipif(not os.environ.get("MIDFACE_TEST_HUB"), reason="MIDFACE_TEST_HUB is not set")
@pytest.mark.slow
def test_backbone_of_the_accurate_job_loads_from_the_hub():
    job = midface.load_job(Path(__file__).parents[2] / "jobs/celeba-accurate.toml")
    layers = load_backbone(job.backbones["dino"]).backbone.layers
    assert [layer.width for layer in layers] == [3456] * 3
