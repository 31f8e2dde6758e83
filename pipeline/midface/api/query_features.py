"""Compute the features of a search's query image, with the networks that made a store's."""

from midface.errors import InputError
from midface.inference.batches import ImageBatch
from midface.inference.pipeline import DetectorConfig, FacePipeline
from midface.io.locations import Location
from midface.models.loading import (
    create_feature_networks,
    load_recorded_backbone,
    load_recorded_detector,
)
from midface.models.model import MODEL_FILE, LayerKey, read_model
from midface.models.pretrained import locate_model
from midface.sources.base import ImageSource
from midface.store.manifest import Manifest
from midface.vision.engines.base import Floats
from midface.vision.face_status import OK


def compute_query_features(
    source: ImageSource, store: Location, manifest: Manifest, dataset: str, key: LayerKey
) -> Floats:
    """Return layer `key` of the most prominent face in `source`, as if it were in `dataset`.

    Raises:
        InputError: The one image of `source` has no usable face.
    """
    job, entry, (backbone_name, layer) = manifest.job, manifest.datasets[dataset], key
    model_path = job.get_exported_model_path(dataset) if dataset in job.datasets else None
    directory = locate_model(model_path) if model_path else store
    backbone, layers = entry.backbones[backbone_name], [layer]
    detector, detector_settings = entry.detector, job.align
    if model_path and (model := read_model(directory / MODEL_FILE)):
        backbone = model.backbones.get(backbone_name, backbone)
        detector, detector_settings = model.detector, model.align
        layers += [
            name for model_backbone, name in model.list_layers() if model_backbone == backbone_name
        ]
    pipeline = FacePipeline(
        detector=DetectorConfig(
            lambda: load_recorded_detector(detector_settings, detector, directory).network,
            job.align,
        ),
        networks=create_feature_networks(
            {backbone_name: load_recorded_backbone(backbone, directory, layers)}
        ),
    )
    batch = pipeline.process_batch(ImageBatch(source, list(source.list_images())))
    if (status := batch.faces[0].status) != OK:
        raise InputError(f"The image to compare with has no face: its status is {status}.")
    features: Floats = batch.features[key][0]
    return features
