"""Find a network's weights: in MIDFACE_WEIGHTS, in the user's cache, or at their publisher.

This module implements the `WeightsResolver` protocol.
"""

import io
import logging
import os
import ssl
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from midface.errors import InputError
from midface.io.atomic import open_atomic
from midface.io.hashing import compute_file_sha256, compute_sha256
from midface.io.locations import Location
from midface.vision.published_checkpoints import PublishedCheckpoint
from midface.vision.weights_files import WeightsFile

USER_SUPPLIED_TERMS = "Supplied by the user."

_DOWNLOAD_TIMEOUT_SECONDS = 30
_DOWNLOAD_CHUNK_BYTES = 2**16

_logger = logging.getLogger(__name__)


def fetch_published_weights(checkpoint: PublishedCheckpoint) -> WeightsFile:
    """Return the file of `checkpoint`, from MIDFACE_WEIGHTS, the cache, or a download to the cache.

    Raises:
        InputError: If the download fails, or the file has another SHA-256 than the pinned one.
    """
    file_name = checkpoint.file_name
    path = _find_provided_file(file_name) or _get_weights_cache_directory() / file_name
    if not path.is_file():
        _write_cache_file(path, _download_checkpoint(checkpoint))
    if compute_file_sha256(path) != checkpoint.sha256:
        raise InputError(
            f"{path} is not the published file: its SHA-256 differs. Delete it, or replace it "
            f"with {checkpoint.url}. To use other weights, set `weights` in the job."
        )
    _logger.debug("Using the published weights in %s", path)
    return WeightsFile(path, file_name, checkpoint.sha256, checkpoint.url, checkpoint.terms)


def fetch_hub_file(
    repository: str | None, file_names: Sequence[str], licence: str | None
) -> WeightsFile:
    """Return a file of the Hugging Face hub, from MIDFACE_WEIGHTS, the hub's cache or a download.

    Args:
        repository: The repository's name, or None if the model is not on the hub.
        file_names: Alternative paths of the file in the repository, in order of preference.
        licence: The licence to record, if the model states one.

    Raises:
        InputError: If `repository` is None or the download fails.
    """
    if file_names[0].endswith(".json"):
        hint = "Check the name, or download the model and set `network` to hf:./DIRECTORY."
    else:
        hint = "Download its weights, and set `weights` in the job (or --weights) to the file."
    if not repository:
        raise InputError(f"This model has no weights on the Hugging Face hub. {hint}")
    try:
        file_name, path = _find_or_download_hub_file(repository, file_names)
    except Exception as error:  # The client also raises the errors of its HTTP library.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot download {repository} from the Hugging Face hub ({reason}). {hint}"
        ) from error
    source = f"https://huggingface.co/{repository}"
    terms = f"{licence or 'No stated licence'}; see {source}."
    flat_name = _get_flat_name(repository, file_name)
    return WeightsFile(path, flat_name, compute_file_sha256(path), source, terms)


def find_file(location: Location) -> WeightsFile | None:
    """Return the user's file at `location`, or None. A remote file is copied to the cache."""
    url = location.url
    if location.get_type() != "file":
        return None
    if location.is_local:
        path = Path(location.resolve_filesystem()[1])
    else:
        data = location.read_bytes()
        path = _get_weights_cache_directory() / (compute_sha256(data) + Path(url).suffix)
        _write_cache_file(path, data)
    return WeightsFile(path, path.name, compute_file_sha256(path), url, USER_SUPPLIED_TERMS)


def find_user_file(url: str) -> WeightsFile | None:
    """Like `find_file`, for the path or URL `url`."""
    return find_file(Location(url))


def find_file_in_directory(directory: str, file_name: str) -> WeightsFile | None:
    """Like `find_file`, for the file `file_name` in `directory`, which may be relative."""
    return find_file(Location.from_user_path(directory) / file_name)


def fetch_user_weights(url: str) -> WeightsFile:
    """Like `find_user_file`, for a job's `weights`. Raise InputError if the file is missing."""
    if weights := find_user_file(url):
        return weights
    raise InputError(f"There is no weights file at {url}. Correct `weights` in the job.")


def get_trained_weights_path(network: str) -> str:
    """Return the path, relative to a store, of the weights that training `network` writes."""
    return f"trained/{network}.safetensors"


def get_engine_cache_directory() -> Path:
    """Return the directory that caches networks after their conversion for an engine."""
    return user_cache_path("midface") / "engines"


def _get_weights_cache_directory() -> Path:
    return user_cache_path("midface") / "weights"


def _download_checkpoint(checkpoint: PublishedCheckpoint) -> bytes:
    import pooch

    hint = (
        f"Download {checkpoint.url} yourself, save it as {checkpoint.file_name} in a directory, "
        "and set MIDFACE_WEIGHTS to that directory."
    )
    # `pooch.retrieve` would log to stderr, and silently replace a cached file with a wrong hash.
    download = pooch.HTTPDownloader(
        timeout=_DOWNLOAD_TIMEOUT_SECONDS,
        chunk_size=_DOWNLOAD_CHUNK_BYTES,
        # By default, requests ignores the system's certificates and SSL_CERT_FILE.
        verify=ssl.get_default_verify_paths().cafile or True,
    )
    _logger.info("Downloading %s", checkpoint.url)
    buffer = io.BytesIO()
    try:
        download(checkpoint.url, buffer, None)
    except OSError as error:  # The base class of requests' errors.
        raise InputError(
            f"The weights {checkpoint.file_name} are missing, and the download failed. {hint} "
            f"The cause: {error}"
        ) from error
    data = buffer.getvalue()
    if compute_sha256(data) != checkpoint.sha256:
        raise InputError(f"The download of {checkpoint.file_name} has the wrong SHA-256. {hint}")
    return data


def _find_or_download_hub_file(repository: str, file_names: Sequence[str]) -> tuple[str, Path]:
    """Return the name and the local path of the first of `file_names` that exists."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    # Local copies come first, so that a job works offline and its features do not become stale.
    for name in file_names:
        if provided_path := _find_provided_file(_get_flat_name(repository, name)):
            return name, provided_path
    for name in file_names:
        cached_path = try_to_load_from_cache(repository, name)
        if cached_path is None:  # The cache does not know whether the repository has this file.
            break
        if isinstance(cached_path, str):
            return name, Path(cached_path)
    _logger.info("Downloading %s of %s from the Hugging Face hub", file_names[0], repository)
    for name in file_names[:-1]:
        with suppress(RemoteEntryNotFoundError):
            return name, Path(hf_hub_download(repository, name))
    return file_names[-1], Path(hf_hub_download(repository, file_names[-1]))


def _get_flat_name(repository: str, file_name: str) -> str:
    return f"{repository}/{file_name}".replace("/", "--")


def _find_provided_file(file_name: str) -> Path | None:
    """Return the file `file_name` in the directory MIDFACE_WEIGHTS, if it exists."""
    directory = os.environ.get("MIDFACE_WEIGHTS")
    if not directory:
        return None
    path = Path(directory, file_name).expanduser()
    return path if path.is_file() else None


def _write_cache_file(path: Path, data: bytes) -> None:
    with open_atomic(path) as stream:
        stream.write(data)
