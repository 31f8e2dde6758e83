"""Read images from an archive: a zip file in place, or a compressed tar file through a cache."""

import gzip
import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock
from platformdirs import user_cache_path

from midface.errors import InputError
from midface.io.atomic import open_atomic
from midface.io.file_versions import BROKEN_LINK_VERSION
from midface.io.locations import Location, get_bundled_name
from midface.sources.archive_links import (
    find_root,
    normalize_member_path,
    resolve_links,
)
from midface.sources.container import ContainerSource
from midface.sources.image_names import ARCHIVE_SUFFIX, is_image_name
from midface.sources.tar_members import check_end_of_archive, find_link_target
from midface.vision.codecs.errors import BadImageError
from midface.vision.codecs.headers import MAX_BYTES

_STREAM_ERRORS = zlib.error, EOFError, gzip.BadGzipFile, lzma.LZMAError
_UTF8_NAME_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_BLOCK_BYTES = 2**20
_UNIX_MODE_SHIFT = 16  # The position of the file mode in a zip member's `external_attr`.
_MAX_LINK_TARGET_BYTES = 4096
_CONVERSION_VERSION = 2


class _OpenArchive(NamedTuple):
    file: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo | None]  # By image id. None for a broken link.
    root: str


@dataclass(frozen=True)
class ArchiveSource(ContainerSource):
    """The images in an archive. Ids start at the innermost directory that contains them all."""

    archive_version: str

    @classmethod
    def try_open(cls, location: Location) -> Self | None:
        if ARCHIVE_SUFFIX.search(location.url) and location.get_type() == "file":
            return cls(location, location.get_version())
        return None

    def get_root_path(self) -> str:
        """Return the path that the images' directory would have if the archive were unpacked."""
        unpacked_path = ARCHIVE_SUFFIX.sub("", self.location.url)
        return posixpath.join(unpacked_path, _open_archive(self).root).rstrip("/")

    def list_versions(self) -> dict[str, str]:
        members = self.location.run_with_retries(lambda *_: _open_archive(self).members)
        return {
            path: f"{member.file_size}:{member.CRC}" if member else BROKEN_LINK_VERSION
            for path, member in members.items()
        }

    def read_file(self, path: str) -> bytes:
        def read_member(*_: object) -> bytes | None:
            archive = _open_archive(self)
            if (member := archive.members.get(path)) is None:
                raise FileNotFoundError(f"{self.location}/{path}")
            with (
                suppress(zipfile.BadZipFile, zlib.error, EOFError),
                archive.file.open(member) as stream,
            ):
                return stream.read(member.file_size)
            return None

        if (content := self.location.run_with_retries(read_member)) is None:
            raise BadImageError("corrupt")
        return content


@lru_cache(maxsize=8)  # Reading the member list of a large archive takes seconds.
def _open_archive(source: ArchiveSource) -> _OpenArchive:
    location = source.location
    filesystem, path = location.resolve_filesystem()
    try:
        if not location.url.lower().endswith(".zip"):
            file = zipfile.ZipFile(_convert_tar_to_zip(source))
        elif location.is_local:
            file = zipfile.ZipFile(path)
        else:
            stream = filesystem.open(path, block_size=_BLOCK_BYTES, cache_type="blockcache")
            file = zipfile.ZipFile(stream)
        return _index_images(location, file)
    except (zipfile.BadZipFile, tarfile.TarError, *_STREAM_ERRORS) as error:
        raise InputError(
            f"{location} is damaged, or is not an archive ({str(error).splitlines()[0]}). "
            "Download it again."
        ) from error


def _index_images(location: Location, file: zipfile.ZipFile) -> _OpenArchive:
    members = {_decode_name(member): member for member in file.infolist()}
    image_names = list(filter(is_image_name, members))
    links = {}
    for name, member in members.items():
        if stat.S_ISLNK(member.external_attr >> _UNIX_MODE_SHIFT) and _is_supported(member):
            with file.open(member) as stream:
                links[name] = stream.read(_MAX_LINK_TARGET_BYTES).decode(errors="replace")
    targets = resolve_links(members.keys() - links.keys(), links)
    root = find_root(image_names)
    prefix = f"{root}/" if root else ""
    by_image_id = {
        name.removeprefix(prefix): members[target] if (target := targets.get(name, name)) else None
        for name in (*image_names, *filter(is_image_name, targets))
        if name.startswith(prefix)
    }
    if not all(_is_supported(member) for member in by_image_id.values() if member):
        raise InputError(
            f"{location} has a password or an unsupported compression method. Unpack it."
        )
    return _OpenArchive(file, by_image_id, root)


def _is_supported(member: zipfile.ZipInfo) -> bool:
    is_encrypted = member.flag_bits & _ENCRYPTED_FLAG
    return not is_encrypted and member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def _decode_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME_FLAG:  # macOS writes UTF-8 without setting the flag.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return normalize_member_path(name)


def _convert_tar_to_zip(source: ArchiveSource) -> Path:
    """Return an uncompressed zip file of a tar file's images, from this machine's cache."""
    directory = user_cache_path("midface") / "archives" / get_bundled_name(source.location.url)
    zip_path = (
        directory / f"{zlib.crc32(source.archive_version.encode())}-{_CONVERSION_VERSION}.zip"
    )
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(directory / "lock"):
        if zip_path.is_file():
            return zip_path
        # These are conversions of earlier versions, and those that a killed process left.
        for outdated_path in [*directory.glob("*.zip"), *directory.rglob("partial")]:
            outdated_path.unlink()
        filesystem, path = source.location.resolve_filesystem()
        with (
            filesystem.open(path) as input_stream,
            tarfile.open(fileobj=input_stream) as tar_file,
            open_atomic(zip_path) as output_stream,
            zipfile.ZipFile(output_stream, "w") as zip_file,
        ):
            _copy_tar_members(source.location, tar_file, zip_file)
    return zip_path


def _copy_tar_members(
    location: Location, tar_file: tarfile.TarFile, zip_file: zipfile.ZipFile
) -> None:
    """Copy the images and the files that image links refer to. Every link becomes a symlink."""

    def copy_file(name: str, member: tarfile.TarInfo) -> None:
        _check_member(location, member)
        if stream := tar_file.extractfile(member):
            zip_file.writestr(name, stream.read())

    files: dict[str, tarfile.TarInfo] = {}
    links: dict[str, str] = {}
    for member in tar_file:
        name = normalize_member_path(member.name)
        if member.isfile():
            files[name] = member
            if is_image_name(name):
                copy_file(name, member)
        elif target := find_link_target(name, member):
            links[name] = target
    check_end_of_archive(tar_file)
    targets = {path for name, path in resolve_links(files, links).items() if is_image_name(name)}
    for name, member in files.items():  # In the archive's order, so that it is read once more.
        if name in targets and not is_image_name(name):
            copy_file(name, member)
    for name, target in links.items():
        link = zipfile.ZipInfo(name.encode(errors="replace").decode())
        link.external_attr = stat.S_IFLNK << _UNIX_MODE_SHIFT
        zip_file.writestr(link, target.encode(errors="replace"))


def _check_member(archive: Location, member: tarfile.TarInfo) -> None:
    if member.size > MAX_BYTES:
        raise InputError(f"{member.name!a} in {archive} is over 1 GiB. Remove it.")
    if member.name.encode(errors="replace").decode() != member.name:
        raise InputError(f"The name of {member.name!a} in {archive} is not UTF-8. Rename the file.")
