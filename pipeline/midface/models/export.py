"""Write a model and its networks to one portable directory."""

import safetensors.torch
from torch import nn

from midface.errors import InputError
from midface.io.hashing import compute_sha256
from midface.io.locations import Location
from midface.io.outputs import write_output_directory
from midface.models.backbones import create_backbone_loader
from midface.models.loading import find_embedding_layer, load_model, load_recorded_detector
from midface.models.model import MODEL_FILE, Model
from midface.models.records import NetworkRecord
from midface.models.weights import USER_SUPPLIED_TERMS

_DETECTOR_FILE = "detector.safetensors"


def export_model(model: Model, source: Location, output_directory: Location) -> Model:
    """Write `model` and its networks to a directory that contains no local path.

    Args:
        model: The model to export.
        source: Its store, or the directory of an earlier export.
        output_directory: A missing or empty directory.

    Returns:
        The model as written, whose records name the exported files.

    Raises:
        InputError: If `output_directory` is not empty, or a network cannot be loaded.
        StorageError: If a file cannot be written. No file is left.
    """
    if output_directory.get_type() == "file" or output_directory.list_names():
        raise InputError(f"{output_directory} is not empty. Export to a new directory.")
    loaded_model = load_model(model, source, embedding=find_embedding_layer(model) is not None)
    files: dict[str, bytes] = {}

    backbone_records = {}
    for index, (name, loaded) in enumerate(loaded_model.backbones.items()):
        file_name = f"backbone-{index}.safetensors"
        files[file_name] = _serialize_weights(loaded.backbone.network)
        overrides = create_backbone_loader(loaded.settings).get_export_settings(loaded.backbone)
        backbone_records[name] = _create_exported_record(
            model.backbones[name], file_name, files[file_name], overrides
        )

    try:
        detector = load_recorded_detector(model.align, model.detector, source)
        files[_DETECTOR_FILE] = _serialize_weights(detector.load_module())
        detector_record = _create_exported_record(
            detector.record, _DETECTOR_FILE, files[_DETECTOR_FILE], {}
        )
    except InputError:
        if model.detector or model.align.weights:
            raise
        # The model was fitted on provided landmarks, and the default detector is unavailable.
        detector_record = None

    exported_model = model.model_copy(
        update={
            "align": model.align.model_copy(update={"weights": None}),
            "detector": detector_record,
            "backbones": backbone_records,
        }
    )
    # The model file is written last, so that its presence marks a complete export.
    files[MODEL_FILE] = exported_model.model_dump_json().encode()
    write_output_directory(output_directory, files)
    return exported_model


def _serialize_weights(network: nn.Module) -> bytes:
    state = {key: tensor.contiguous().clone() for key, tensor in network.state_dict().items()}
    return safetensors.torch.save(state)


def _create_exported_record[RecordT: NetworkRecord](
    record: RecordT, file_name: str, file_bytes: bytes, setting_overrides: dict[str, object]
) -> RecordT:
    """Return a copy of `record` that refers to the exported file and to no local path."""
    is_user_supplied = record.settings["weights"] or record.terms == USER_SUPPLIED_TERMS
    return record.model_copy(
        update={
            "settings": record.settings | {"weights": None} | setting_overrides,
            "source": record.source.rpartition("/")[2] if is_user_supplied else record.source,
            "file": file_name,
            "file_sha256": compute_sha256(file_bytes),
        }
    )
