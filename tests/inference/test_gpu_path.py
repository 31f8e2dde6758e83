"""The GPU's code path, on a GPU if there is one, and otherwise on CPU tensors."""

import numpy as np
import pytest
import torch
from PIL import Image

from midface.config.job import AlignSettings, BackboneSettings
from midface.config.presets import apply_preset
from midface.inference.batches import ImageBatch
from midface.inference.pipeline import DetectorConfig, FacePipeline
from midface.models.backbones import load_backbone
from midface.models.detectors import load_detector
from midface.sources.arguments import open_arguments
from midface.vision import device_images
from midface.vision.features import compute_cosines

DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"


@pytest.fixture
def portraits(sample):
    return [Image.open(path) for path in sorted(sample.glob("lfw/lfw/*/*.jpg"))[:3]]


@pytest.fixture
def process_images(real_weights, small_device_batches):
    settings = AlignSettings()
    detector = DetectorConfig(lambda: load_detector(settings).network, settings)
    network = load_backbone(apply_preset(BackboneSettings())).create_feature_network()

    def process_on_device(device, images, landmarks=None):
        source = open_arguments(images)
        pipeline = FacePipeline(device, detector=detector, networks={"face": network})
        return pipeline.process_batch(ImageBatch(source, list(source.list_images()), landmarks))

    return process_on_device


@pytest.mark.slow
def test_mixed_batch_agrees_with_the_cpu(process_images, portraits):
    first, second, third = portraits
    images = [first, b"", second.crop((10, 0, 240, 235)), third.resize((700, 700)), first]
    landmarks = [*[None] * 4, [103, 114, 147, 112, 125, 138, 108, 160, 146, 158]]
    expected = process_images("cpu", images, landmarks)
    actual = process_images(DEVICE, images, landmarks)
    assert [face.status for face in actual.faces] == ["ok", "empty_file", "ok", "ok", "ok"]
    for key, features in expected.features.items():
        assert compute_cosines(actual.features[key], features).min() >= 0.995
        assert not (actual.features[key].view(np.uint32) & 0xFFFF).any()


@pytest.mark.slow
def test_small_image_is_uploaded_once_without_padding(process_images, portraits, monkeypatch):
    uploaded_pixel_counts = []
    upload_arrays = device_images.upload_arrays

    def record_upload(arrays, device):
        uploaded_pixel_counts.extend(len(array) for array in arrays if array.size > 1000)
        return upload_arrays(arrays, device)

    for module in ("device_images", "engines.torch_engine"):
        monkeypatch.setattr(f"midface.vision.{module}.upload_arrays", record_upload)
    monkeypatch.setattr("midface.vision.detection.views.RenderedView.pixels", None)
    process_images(DEVICE, portraits[:2])
    assert [count for count in uploaded_pixel_counts if count > 5000] == [250 * 250] * 2
