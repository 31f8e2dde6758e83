"""Load a weights file into a network: as data only, unless its SHA-256 is a pinned one."""

import io
import shlex
import zipfile
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from midface.errors import InputError
from midface.io.hashing import compute_sha256
from midface.vision.published_checkpoints import PUBLISHED_CHECKPOINTS

# A checkpoint in the format before PyTorch 1.6 starts with this number, pickled.
_LEGACY_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
_HEADER_BYTES = 32
_MAX_REASON_LENGTH = 200
_CONVERSION_SCRIPT = (
    "import sys, torch; "
    'torch.save(torch.load(sys.argv[1], map_location="cpu", weights_only=False), sys.argv[2])'
)


def load_checkpoint(network: nn.Module, path: Path) -> None:
    """Load the safetensors file or PyTorch checkpoint `path` into `network`, in place.

    Raises:
        InputError: If the file is unreadable or its tensors do not match `network`.
    """
    network_name = type(network).__name__
    state = read_tensors(path, network_name)
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise create_weights_error(path, network_name, error) from error


def read_tensors(path: Path, network_name: str) -> dict[str, Tensor]:
    """Return the state dict in the file `path`, without DataParallel's "module." key prefix.

    Args:
        path: A safetensors file, a PyTorch checkpoint, or a zip file of one checkpoint.
        network_name: The network's name in error messages.

    Raises:
        InputError: If the file is unreadable, or is an unpinned checkpoint in the legacy format.
    """
    try:
        state = _read_state_dict(path)
        return {key.removeprefix("module."): tensor for key, tensor in state.items()}
    except InputError:
        raise
    except Exception as error:  # Each reader raises different error types.
        raise create_weights_error(path, network_name, error) from error


def reject_legacy_checkpoint(path: Path) -> None:
    """Raise InputError if the file `path` is in the checkpoint format before PyTorch 1.6."""
    with path.open("rb") as file:
        if _has_legacy_format(file.read(_HEADER_BYTES)):
            raise _create_legacy_error(path)


def read_source_metadata(path: Path) -> str:
    """Return the "source" metadata of the safetensors file `path`, or else its file name."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return str((file.metadata() or {}).get("source", path.name))
    except safetensors.SafetensorError as error:
        raise create_weights_error(path, "this network", error) from error


def create_weights_error(path: Path, network_name: str, error: Exception) -> InputError:
    """Return the error to raise when loading `path` into `network_name` failed with `error`."""
    reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH]
    return InputError(
        f"{path} holds no weights for {network_name} ({reason}). "
        "Use a safetensors file or a PyTorch state dict of that network."
    )


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    # The file is read once, so that the bytes that are hashed are the ones that are unpickled.
    file_bytes = checkpoint = path.read_bytes()
    if path.suffix == ".zip":  # retinaface-pytorch publishes its checkpoint zipped.
        with zipfile.ZipFile(io.BytesIO(file_bytes)) as archive:
            checkpoint = archive.read(archive.namelist()[0])
    is_legacy = _has_legacy_format(checkpoint)
    if is_legacy and not _is_pinned(file_bytes):
        raise _create_legacy_error(path)
    contents = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=not is_legacy)
    state: dict[str, Tensor] = contents.get("net_state_dict", contents.get("state_dict", contents))
    return state


def _has_legacy_format(checkpoint: bytes) -> bool:
    return _LEGACY_MAGIC in checkpoint[:_HEADER_BYTES]


def _is_pinned(file_bytes: bytes) -> bool:
    digest = compute_sha256(file_bytes)
    return any(digest == published.sha256 for published in PUBLISHED_CHECKPOINTS.values())


def _create_legacy_error(path: Path) -> InputError:
    is_zipped = path.suffix == ".zip"
    source = "UNZIPPED_FILE" if is_zipped else str(path)
    command = shlex.join(["python", "-c", _CONVERSION_SCRIPT, source, "converted.pt"])
    return InputError(
        f"{path} is a checkpoint in the format before PyTorch 1.6, which cannot be loaded as data "
        f"only. If you trust it, {'unzip it and ' if is_zipped else ''}convert it with the command "
        f"below, which runs any code that it contains. Then set `weights` to converted.pt.\n"
        f"  {command}"
    )
