"""The settings that a job omits, in a new store and in one from version 0.2.0."""

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import midface
from midface.config.job import BackboneSettings
from midface.config.presets import apply_preset
from midface.errors import InputError
from midface.models.backbones import load_backbone
from midface.store import layout
from midface.vision.features import FeatureExtractor
from tests.vision.backbones.examples import draw_crops

pytestmark = pytest.mark.usefixtures("in_process_executor")


def extract_layer(workspace, setting=""):
    workspace.edit_job("[align]", f"{setting}\n[align]")
    workspace.run_job("extract")
    workspace.edit_job(f"{setting}\n[align]", "[align]")
    (path,) = sorted(workspace.store.glob("features/*/layer=block1/*/split=train/*"))[:1]
    return path, np.stack(pq.read_table(path, partitioning=None)["feature"].to_numpy())


def test_features_are_rounded_and_small_unless_precision_is_float32(workspace, monkeypatch):
    monkeypatch.setattr("midface.vision.features.cpu_has_bfloat16", lambda: False)
    path, exact = extract_layer(workspace, 'precision = "float32"')
    exact_size = path.stat().st_size
    path, rounded = extract_layer(workspace)
    assert rounded.shape[1] == 64 * 7 * 6
    assert path.stat().st_size < 0.5 * exact_size
    expected = torch.tensor(exact).bfloat16().float().numpy()
    assert (exact != expected).mean() > 0.99
    assert (rounded == expected).mean() > 0.9999  # Ties may round either way.
    assert np.array_equal(
        duckdb.read_parquet(str(path)).select("feature").fetchall()[0][0], rounded[0]
    )


def test_store_from_the_release_keeps_the_paper_preset(workspace):
    workspace.store.mkdir()
    (workspace.store / layout.MARKER).touch()
    assert extract_layer(workspace)[1].shape[1] == 64 * 3 * 3
    assert extract_layer(workspace, 'preset = "standard"')[1].shape[1] == 64 * 7 * 6
    assert extract_layer(workspace)[1].shape[1] == 64 * 3 * 3


def test_manifest_records_the_values_of_the_preset(workspace):
    workspace.run_job()
    settings = midface.open(workspace.store).manifest.datasets["toy"].backbones["net"].settings
    assert (settings["grid"], settings["mirror"], settings["precision"]) == (7, "block2", "rounded")


@pytest.mark.parametrize("options", [{}, {"crop": "face", "size": 112}, {"crop": "head"}])
def test_embedding_is_a_default_layer_wherever_it_exists(options):
    record = load_backbone(apply_preset(BackboneSettings(weights="random", **options))).record
    assert ("embedding" in record.layers) == (options.get("crop") != "head")


@pytest.mark.usefixtures("small_device_batches")
def test_only_layers_up_to_the_mirror_layer_are_averaged(drawings):
    def extract_features(mirror):
        weights = str(drawings / "weights.safetensors")
        settings = BackboneSettings(weights=weights, layers=["block0", "block3"], mirror=mirror)
        loaded = load_backbone(settings)
        extractor = FeatureExtractor(loaded.create_feature_network(), "cpu:0")
        extractor.engine = extractor.network.program.create_torch_engine("cpu")
        return extractor(draw_crops(loaded.backbone))

    actual = extract_features("block2")
    assert np.allclose(actual["block0"], extract_features(True)["block0"], atol=1e-5)
    assert np.allclose(actual["block3"], extract_features(False)["block3"], atol=1e-5)


@pytest.mark.parametrize("settings", [{"mirror": "true"}, {"network": "nn1", "mirror": "C3"}])
def test_invalid_mirror_layer_is_rejected(settings):
    with pytest.raises(InputError, match="`mirror` must be true"):
        load_backbone(BackboneSettings.parse(settings | {"weights": "random"}))
