"""Iterate over the files and links of a tar stream, and check that it is complete."""

import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from midface.sources.archive_links import normalize_member_path, relate_hard_link

_PADDING_READ_BYTES = 2**20


class TarMember(NamedTuple):
    """A file or link.

    Attributes:
        name: The normalized path. Bytes that are not UTF-8 are surrogates.
        offset: The position of its contents in the decompressed stream.
        size: The number of bytes of its contents.
        link_target: For a link, its target, relative to the link's directory.
    """

    name: str
    offset: int
    size: int
    link_target: str | None


def iterate_members(stream: BinaryIO) -> Iterator[TarMember]:
    """Yield each file and link in `stream`, which is then at the start of that member's contents.

    Raises:
        tarfile.ReadError: The stream is truncated, or has an invalid header or a sparse member.
    """
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as tar_file:
        for member in tar_file:
            name = normalize_member_path(member.name)
            if member.issparse():
                raise tarfile.ReadError(f"{name!a} is a sparse member")
            if member.isfile():
                yield TarMember(name, member.offset_data, member.size, None)
            elif target := find_link_target(name, member):
                yield TarMember(name, member.offset_data, 0, target)
        check_end_of_archive(tar_file)


def find_link_target(name: str, member: tarfile.TarInfo) -> str | None:
    """Return the target of `member`, relative to the directory of `name`, if it is a link."""
    if member.issym():
        return member.linkname
    # A file that is added twice links to itself.
    if member.islnk() and (target := normalize_member_path(member.linkname)) != name:
        return relate_hard_link(name, target)
    return None


def check_end_of_archive(tar_file: Any) -> None:
    """Read to the checksum, because tarfile treats a damaged header as the end of the archive."""
    if tar_file.fileobj.tell() < tar_file.offset + tarfile.BLOCKSIZE:
        raise tarfile.ReadError("it is truncated")
    while padding := tar_file.fileobj.read(_PADDING_READ_BYTES):
        if padding.strip(b"\0"):
            raise tarfile.ReadError(f"the header at byte {tar_file.offset:,} is invalid")
