"""Build the file's graph: detection, then alignment, backbones and probes for each face."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import onnx

from midface.models.model import LayerKey, Model
from midface.models.onnx_export import candidates
from midface.models.onnx_export.arrays import apply_operator
from midface.models.onnx_export.control_flow import add_input, add_output, map_rows
from midface.models.onnx_export.graphs import open_graph
from midface.models.onnx_export.networks import Network
from midface.models.onnx_export.resampling import align_face, get_image_size
from midface.models.onnx_export.search import detect_faces
from midface.probes.linear_models import LinearModelBatch
from midface.vision.alignment import Crop
from midface.vision.engines.base import Array

_FACE_COUNT = "face_count"


@dataclass(frozen=True)
class TracedBackbone:
    """A backbone that traced code can call.

    Attributes:
        network: Maps one crop `(1, height, width, 3)` to `(1, sum of widths)`.
        crop: The crop that it takes.
        widths: The feature count of each layer, in the order of the output.
    """

    network: Network
    crop: Crop
    widths: Mapping[str, int]


def build_graph(
    model: Model, detector: Network, backbones: Mapping[str, TracedBackbone]
) -> onnx.GraphProto:
    """Return the graph of `model`, with the input and outputs that docs/onnx.md describes."""
    probes = LinearModelBatch([probe.to_linear_model() for probe in model.attributes.values()])
    with open_graph() as graph:
        image = add_input(np.uint8, ("height", "width", 3), "image")
        faces = detect_faces(detector, image, model.align)
        points = candidates.get_points(faces)
        boxes = np.clip(points[:, :2], 0, get_image_size(image)).reshape(-1, 4)
        add_output(boxes, (_FACE_COUNT, 4), "boxes")
        add_output(candidates.compute_scores(faces[:, candidates.LOGIT]), (_FACE_COUNT,), "scores")
        add_output(points[:, 2:], (_FACE_COUNT, 5, 2), "landmarks")
        outputs = map_rows(
            lambda landmarks: _apply_probes(probes, _extract_features(backbones, image, landmarks)),
            points[:, 2:],
            len(probes.offsets),
        )
        _add_attribute_outputs(model, outputs)
    return graph


def _extract_features(
    backbones: Mapping[str, TracedBackbone], image: Array, landmarks: Array
) -> dict[LayerKey, Array]:
    """Return each layer's `(1, width)` features of one face."""
    distinct_crops = dict.fromkeys(backbone.crop for backbone in backbones.values())
    crop_pixels = {crop: align_face(image, landmarks, crop) for crop in distinct_crops}
    features = {}
    for name, backbone in backbones.items():
        output = backbone.network(crop_pixels[backbone.crop])
        ranges = pairwise(accumulate(backbone.widths.values(), initial=0))
        for layer, (start, stop) in zip(backbone.widths, ranges, strict=True):
            features[name, layer] = output[:, start:stop]
    return features


def _apply_probes(probes: LinearModelBatch, features: Mapping[LayerKey, Array]) -> Array:
    """Return `(1, output_count)`: the outputs of `probes` before their activations."""
    outputs = probes.offsets.T
    for layer, weights in probes.weights.items():
        indices = [probes.output_indices[layer]]
        terms = features[layer] @ weights.T
        outputs = apply_operator(
            "ScatterElements", outputs, indices, terms, axis=1, reduction="add"
        )
    return outputs


def _add_attribute_outputs(model: Model, outputs: Array) -> None:
    """Apply each attribute's activation to its columns of `outputs`."""
    probes = model.attributes
    widths = {name: np.size(probe.offset) for name, probe in probes.items()}
    starts = dict(zip(probes, accumulate(widths.values(), initial=0), strict=False))
    columns = np.array([starts[name] for name in probes if probes[name].kind == "binary"], np.int64)
    probabilities = apply_operator("Sigmoid", outputs[:, columns])
    add_output(probabilities, (_FACE_COUNT, len(columns)), "probabilities")
    # The prefixes keep an attribute such as "scores" from colliding with another output.
    for name, probe in probes.items():
        start, width = starts[name], widths[name]
        if probe.kind == "categorical":
            probabilities = apply_operator("Softmax", outputs[:, start : start + width], axis=1)
            add_output(probabilities, (_FACE_COUNT, width), f"categorical/{name}")
        elif probe.kind == "numeric":
            add_output(outputs[:, start], (_FACE_COUNT,), f"numeric/{name}")
