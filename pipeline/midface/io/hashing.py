"""Hash JSON values, bytes and files."""

import hashlib
import json
from pathlib import Path
from typing import Any

_CHECKSUM_LENGTH = 20  # Hexadecimal digits.


def compute_fingerprint(*parts: object) -> str:
    """Return a short hash of the JSON-serializable `parts`, independent of dictionary order."""
    return compute_checksum(json.dumps(parts, sort_keys=True).encode())


def compute_checksum(data: Any) -> str:
    """Return a short hash of `data`, which is bytes or a contiguous array."""
    return hashlib.sha256(data).hexdigest()[:_CHECKSUM_LENGTH]


def compute_sha256(data: bytes) -> str:
    """Return the hexadecimal SHA-256 digest of `data`."""
    return hashlib.sha256(data).hexdigest()


def compute_file_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the local file `path`, read in chunks."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
