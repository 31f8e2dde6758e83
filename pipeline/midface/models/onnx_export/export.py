"""Write a model, its detector and its backbones to one ONNX file."""

import json
from collections.abc import Iterable
from contextlib import suppress

import onnx
from google.protobuf.message import DecodeError
from torch import nn

from midface.errors import InputError
from midface.io.locations import Location
from midface.io.outputs import write_output_file
from midface.models.loading import load_model, load_recorded_detector
from midface.models.model import Model
from midface.models.onnx_export.graphs import OPSET_VERSION
from midface.models.onnx_export.networks import convert_backbone, convert_detector
from midface.models.onnx_export.pipeline import TracedBackbone, build_graph
from midface.version import __version__

_SUFFIX = ".onnx"
_PRODUCER_NAME = "midface"
_MAX_WEIGHT_BYTES = 2 * 10**9  # Protobuf's limit is 2 GiB, for the weights and the nodes.


def export_onnx(model: Model, source: Location, output_file: Location) -> Model:
    """Write `model` as one ONNX file, from an image's pixels to each face's probabilities.

    Args:
        model: The model to export. Its `align.size` and `align.min_score` are fixed in the file.
        source: Its store, or the directory of an earlier export.
        output_file: A new file, or an earlier ONNX export, whose name ends in ".onnx".

    Returns:
        `model` with the records of exactly the networks that the file contains.

    Raises:
        InputError: `output_file` is invalid, or a network cannot be loaded or converted.
        StorageError: The file cannot be written. An earlier one is unchanged.
    """
    _check_output_file(output_file)
    backbones = load_model(model, source).backbones
    detector = load_recorded_detector(model.align, model.detector, source)
    _check_size(
        model, [detector.load_module(), *(loaded.backbone.network for loaded in backbones.values())]
    )
    traced_backbones = {
        name: TracedBackbone(
            convert_backbone(loaded),
            loaded.backbone.crop,
            {layer.name: layer.width for layer in loaded.backbone.layers},
        )
        for name, loaded in backbones.items()
    }
    records = {name: model.backbones[name] for name in backbones}
    model = model.model_copy(update={"detector": detector.record, "backbones": records})
    onnx_model = create_onnx_model(build_graph(model, convert_detector(detector), traced_backbones))
    onnx.helper.set_model_props(onnx_model, _create_metadata(model))
    write_output_file(output_file, onnx_model.SerializeToString())
    return model


def create_onnx_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    """Return a model of `graph`, in the oldest file format that has its operators."""
    return onnx.helper.make_model_gen_version(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", OPSET_VERSION)],
        producer_name=_PRODUCER_NAME,
        producer_version=__version__,
    )


def _check_output_file(file: Location) -> None:
    """Refuse to replace anything but an earlier export, such as the file of an `onnx:` backbone."""
    if not file.url.lower().endswith(_SUFFIX):
        raise InputError(f"The name of an ONNX file must end in {_SUFFIX}, got {file}.")
    file_type = file.get_type()
    if file_type is None:
        return
    if file_type != "file":
        raise InputError(f"{file} is a directory. Name a file.")
    content = file.read_bytes()
    with suppress(DecodeError):
        if not content or onnx.load_model_from_string(content).producer_name == _PRODUCER_NAME:
            return
    raise InputError(f"{file} exists, and midface did not export it. Name another file.")


def _check_size(model: Model, networks: Iterable[nn.Module]) -> None:
    byte_count = sum(
        len(term.weights) for probe in model.attributes.values() for term in probe.terms
    )
    byte_count += sum(
        tensor.nbytes for network in networks for tensor in network.state_dict().values()
    )
    if byte_count > _MAX_WEIGHT_BYTES:
        raise InputError(
            f"The model's weights take {byte_count / 1e9:.1f} GB, and an ONNX file holds at most "
            f"{_MAX_WEIGHT_BYTES / 1e9:.0f} GB. Export the model to a directory instead."
        )


def _create_metadata(model: Model) -> dict[str, str]:
    """Return the file's metadata. Each value is JSON."""
    probes = model.attributes.items()
    thresholds = {name: probe.threshold for name, probe in probes if probe.kind == "binary"}
    values = {
        "attributes": list(thresholds),
        "thresholds": list(thresholds.values()),
        "categorical": {
            name: {"classes": probe.classes, "thresholds": probe.thresholds}
            for name, probe in probes
            if probe.kind == "categorical"
        },
        "numeric": [name for name, probe in probes if probe.kind == "numeric"],
        "detector_size": model.align.size,
        "min_score": model.align.min_score,
        "terms": {
            "detector": model.detector and model.detector.terms,
            "backbones": {name: record.terms for name, record in model.backbones.items()},
        },
    }
    if model.card:
        values["card"] = model.card.model_dump(mode="json")
    return {key: json.dumps(value) for key, value in values.items()}
