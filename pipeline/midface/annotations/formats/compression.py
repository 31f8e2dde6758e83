"""Read a table file that may be compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from midface.errors import InputError
from midface.io.locations import read_with_limit
from midface.sources.image_names import is_hidden_path

_OPEN_BY_MAGIC: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.input_stream(stream, "zstd"),
}
ZIP_MAGIC = b"PK\x03\x04"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}  # Of .xlsx and of .ods.
_TAR_MAGICS, _TAR_MAGIC_OFFSET = (b"ustar\0", b"ustar  \0"), 257
_BLOCK_BYTES = 2**22
# zipfile raises RuntimeError for a password or an unsupported method.
_STREAM_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def read_decompressed(url: str, max_bytes: int) -> bytes:
    """Return the file at `url`, decompressed if it is gzip, bzip2, xz, Zstandard or one-file zip.

    Raises:
        InputError: The file is damaged, is an archive of several files, or exceeds `max_bytes`
            before or after decompression.
    """
    data = read_with_limit(url, max_bytes)
    try:
        if stream := _open_compressed(url, data):
            output = io.BytesIO()
            while block := stream.read(_BLOCK_BYTES):
                if output.tell() + len(block) > max_bytes:
                    raise InputError(f"{url} unpacks to over the limit of {max_bytes:,} bytes.")
                output.write(block)
            data = output.getvalue()
    except _STREAM_ERRORS as error:
        raise InputError(
            f"{url} cannot be decompressed ({error}). Download or save it again."
        ) from error
    if data.startswith(_TAR_MAGICS, _TAR_MAGIC_OFFSET):
        raise InputError(f"{url} is a tar archive. Unpack it, and name the table's file.")
    return data


def is_compressed(data: bytes) -> bool:
    """Return whether `data` starts like a compressed file or a zip archive."""
    return data.startswith((*_OPEN_BY_MAGIC, ZIP_MAGIC))


def _open_compressed(url: str, data: bytes) -> Any:
    """Return a stream of the decompressed `data`, or None if it is a workbook or uncompressed."""
    for magic, open_stream in _OPEN_BY_MAGIC.items():
        if data.startswith(magic):
            return open_stream(io.BytesIO(data))
    if not data.startswith(ZIP_MAGIC):
        return None
    if not url.lower().endswith(".zip") and not zipfile.is_zipfile(io.BytesIO(data)):
        return None  # The workbook reader reports the damage.
    archive = zipfile.ZipFile(io.BytesIO(data))
    names = [name for name in archive.namelist() if name[-1:] != "/" and not is_hidden_path(name)]
    if _WORKBOOK_MEMBERS.intersection(names):
        return None
    if len(names) != 1:
        raise InputError(
            f"{url} is a zip archive of {len(names):,} files. Unpack it, and name the table's file."
        )
    return archive.open(names[0])
