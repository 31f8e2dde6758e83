"""The behaviour that every registered backbone family must have."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from ray import cloudpickle

import midface
from midface.config.job import AlignSettings, BackboneSettings
from midface.errors import InputError
from midface.io.locations import Location
from midface.models.backbones import load_backbone
from midface.models.export import export_model
from midface.models.loading import load_model
from midface.models.model import Model, Term
from midface.store.models import find_model
from midface.vision.backbones.registry import FAMILIES
from midface.vision.engines.torch_engine import TorchEngine
from midface.vision.features import FeatureExtractor, compute_cosines
from midface.vision.pooled_layers import PooledLayers
from midface.vision.pooling import pool_feature_maps
from tests.vision.backbones import examples

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def create_mobilefacenet_settings(directory, drawings):
    return BackboneSettings(weights=shutil.copy(f"{drawings}/weights.safetensors", str(directory)))


def create_nn1_settings(directory, drawings):
    return BackboneSettings(network="nn1", weights="random", widths=[8, 16, 16, 24, 24, 16])


def create_timm_settings(model_name, directory, drawings):
    return BackboneSettings(network=f"timm:{model_name}", weights="random", size=64)


def create_hf_settings(architecture, directory, drawings):
    examples.save_transformers_model(architecture, directory / "hf")
    return BackboneSettings(network=f"hf:{directory}/hf", size=64)


def create_onnx_settings(directory, drawings):
    path = examples.export_to_onnx(examples.create_small_module(), directory / "net.onnx")
    return BackboneSettings(network=f"onnx:{path}")


def create_user_module_settings(directory, drawings):
    module = examples.create_small_module()
    network = midface.register_network("contract", module, layers=["0.0", "1", "4"])
    return BackboneSettings(network=network)


# By family and then by case name. Each factory writes its files to `directory`.
SETTINGS_FACTORIES = {
    "mobilefacenet": {"checkpoint": create_mobilefacenet_settings},
    "nn1": {"random": create_nn1_settings},
    "timm": {
        name: partial(create_timm_settings, name)
        for name in ("test_resnet", "test_convnext", "test_vit", "test_mambaout")
    },
    "hf": {name: partial(create_hf_settings, name) for name in ("dinov2", "resnet")},
    "onnx": {"file": create_onnx_settings},
    "own": {"module": create_user_module_settings},
}
CASES = [(family, case) for family in FAMILIES for case in SETTINGS_FACTORIES.get(family, ())]


@pytest.fixture(params=CASES, ids="-".join)
def settings(request, drawings, tmp_path):
    family, case = request.param
    torch.manual_seed(0)
    (tmp_path / "inputs").mkdir()
    settings = SETTINGS_FACTORIES[family][case](tmp_path / "inputs", drawings)
    assert settings.family is FAMILIES[family]
    return settings


@pytest.mark.parametrize("family", FAMILIES)
def test_family_has_a_contract_case(family):
    assert SETTINGS_FACTORIES.get(family), f"Add a case for {family!r} to SETTINGS_FACTORIES."


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_features_are_the_float32_mean_of_the_pooled_crop_and_its_mirror(settings, device):
    loaded = load_backbone(settings)
    backbone = loaded.backbone
    pickled = cloudpickle.dumps(loaded.create_feature_network().to_portable(gpu=device != "cpu"))
    extractor = FeatureExtractor(cloudpickle.loads(pickled), device)
    crops = examples.draw_crops(backbone)
    features = extractor(crops)

    expected_engine = "OpenVINO" if device == "cpu" else "PyTorch float16"
    assert extractor.engine.name.startswith(expected_engine), extractor.rejection_reasons

    inputs = torch.tensor((crops - backbone.mean) / backbone.std).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        original_maps = backbone.network(inputs)
        mirrored_maps = backbone.network(inputs.flip(3))
    for layer, original, mirrored in zip(
        backbone.layers, original_maps, mirrored_maps, strict=True
    ):
        actual = features[layer.name]
        pooled = (pool_feature_maps(original) + pool_feature_maps(mirrored)) / 2
        expected = pooled.flatten(1).numpy()
        assert original.shape[1:] == layer.shape
        assert actual.shape == (3, layer.width)
        assert compute_cosines(actual, expected).min() >= 0.999
        assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)

    last_name = backbone.layers[-1].name
    assert compute_cosines(extractor(crops[1:2])[last_name], features[last_name][1:2]) > 0.9999


@pytest.mark.slow
def test_export_needs_no_original_file_and_gives_the_same_features(settings, tmp_path, monkeypatch):
    def raise_input_error(*_):
        raise InputError("The detector is unavailable.")

    monkeypatch.setattr("midface.models.export.load_recorded_detector", raise_input_error)
    original = load_backbone(settings)
    last_layer = original.backbone.layers[-1]
    term = Term.from_array("b", last_layer.name, np.zeros(last_layer.width))
    model = Model(
        name="best",
        align=AlignSettings(detector="resnet50"),
        detector=None,
        backbones={"b": original.record},
        attributes={"a": {"terms": [term], "offset": 0, "threshold": 1}},
    )
    output_directory = Location(str(tmp_path / "model"))
    export_model(model, Location(str(tmp_path)), output_directory)
    shutil.rmtree(tmp_path / "inputs")
    assert str(tmp_path.parent) not in (tmp_path / "model/model.json").read_text()

    reloaded = load_model(find_model(output_directory), output_directory).backbones["b"]
    crops = torch.tensor(examples.draw_crops(original.backbone)[:1])
    expected = TorchEngine(PooledLayers(original.backbone), "cpu")(crops)
    actual = TorchEngine(PooledLayers(reloaded.backbone), "cpu")(crops)
    assert np.array_equal(actual, expected)
