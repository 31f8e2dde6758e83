"""Open a tar shard, which may be compressed, and read its members' contents."""

import bz2
import gzip
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from midface.errors import InputError
from midface.io.byte_ranges import RangeReader
from midface.sources.shards.files import ShardFile
from midface.sources.tar_members import iterate_members
from midface.vision.codecs.headers import MAX_BYTES

_OPEN_BY_MAGIC: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_MAGIC_BYTES = 10
# Storage failures are StorageErrors by now, so an OSError comes from a decompressor.
_FORMAT_ERRORS = (tarfile.ReadError, OSError, EOFError, zlib.error, lzma.LZMAError)


@contextmanager
def open_tar(shard: ShardFile) -> Iterator[tuple[BinaryIO, bool]]:
    """Yield the decompressed stream of `shard`, and whether `shard` is compressed.

    Raises:
        InputError: The block finds that `shard` is damaged.
    """
    try:
        with RangeReader(shard.location, shard.version) as stream:
            magic = stream.read(_MAGIC_BYTES)
            stream.seek(0)
            for pattern, open_compressed in _OPEN_BY_MAGIC.items():
                if re.match(pattern, magic):
                    yield open_compressed(stream), True
                    return
            yield cast(BinaryIO, stream), False
    except PermissionError:
        raise
    except _FORMAT_ERRORS as error:
        raise InputError(
            f"{shard.location} is damaged, or is not a tar file ({error}). Download it again."
        ) from error


def read_tar_ranges(
    shard: ShardFile, ranges: list[tuple[int, int]]
) -> Generator[tuple[int, bytes]]:
    """Yield the start and the bytes of each of the ascending `ranges` of an uncompressed shard."""
    with RangeReader(shard.location, shard.version, ranges) as stream:
        for start, stop in ranges:
            stream.seek(start)
            yield start, stream.read(stop - start)


def read_tar_members(shard: ShardFile) -> Generator[tuple[int, bytes]]:
    """Yield the position and the contents of every member that is small enough for an image."""
    with open_tar(shard) as (stream, _):
        for member in iterate_members(stream):
            if member.size <= MAX_BYTES:
                yield member.offset, stream.read(member.size)


def compute_member_version(content: bytes) -> str:
    """Return the version of a member, which survives any change to the other members."""
    return f"{len(content)}:{zlib.crc32(content)}"
