"""List the images of a WebDataset tar file, with their samples' label members."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from midface.errors import InputError
from midface.io.file_versions import BROKEN_LINK_VERSION
from midface.sources.archive_links import find_root, resolve_links
from midface.sources.image_names import is_hidden_path, is_image_name
from midface.sources.shards.files import ShardFile
from midface.sources.shards.listing import IMAGE_SCHEMA, ROOT_KEY, ListingOptions, ShardListing
from midface.sources.shards.tar_streams import compute_member_version, open_tar
from midface.sources.tar_members import TarMember, iterate_members
from midface.vision.codecs.headers import MAX_BYTES

_LABEL_SUFFIXES = ("json", "cls", "txt")
_MAX_LABEL_BYTES = 2**24
_MAX_LISTED_SUFFIX_COUNT = 5


class _Image(NamedTuple):
    name: str
    position: int
    version: str


@dataclass
class _Contents:
    """A tar file's members. `labels` has their bytes by suffix, then by name without suffix."""

    is_compressed: bool
    images: list[_Image] = field(default_factory=list)
    labels: dict[str, dict[str, bytes]] = field(default_factory=dict)
    files: dict[str, TarMember] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)


def list_tar_shard(shard: ShardFile, options: ListingOptions) -> ShardListing:
    """Read `shard` once, and return its images and label members.

    Raises:
        InputError: `shard` is damaged, or `options` does not select one image for each sample.
    """
    suffix = options.image_column and options.image_column.lower().lstrip(".")
    with open_tar(shard) as (stream, is_compressed):
        contents = _Contents(is_compressed)
        _scan_members(stream, suffix, contents)
        images = contents.images + _resolve_image_links(stream, contents)
    root = ""
    if options.is_archive:
        link_names = filter(is_image_name, contents.links)
        root = find_root([*(image.name for image in contents.images), *link_names])
        images = list({image.name: image for image in images}.values())  # The last one counts.
    prefix = f"{root}/" if root else ""
    images = [image for image in images if image.name.startswith(prefix)]
    images.sort(key=lambda image: image.position)
    if suffix:
        images = _select_images(shard, images, suffix)
    elif not options.is_archive:
        _check_one_image_per_sample(shard, images)

    member_names = [_check_name(shard, image.name) for image in images]
    labels = {
        label_suffix: [_find_label(members, name) for name in member_names]
        for label_suffix, members in sorted(contents.labels.items())
    }
    names = [name.removeprefix(prefix) for name in member_names]
    if options.id_column:
        rows = zip(member_names, labels.get("json") or [None] * len(names), strict=True)
        names = [_parse_id(shard, name, record, options.id_column) for name, record in rows]
    columns = [
        names,
        [image.position for image in images],
        [image.version for image in images],
        [0 if contents.is_compressed else None] * len(images),
    ]
    arrays = {key: pa.array(cells, pa.large_binary()) for key, cells in labels.items()}
    return ShardListing(
        pa.table(columns, schema=IMAGE_SCHEMA.with_metadata({ROOT_KEY: root})),
        pa.table({"name": pa.array(member_names, pa.string()), **arrays}),
    )


def _scan_members(stream: BinaryIO, image_suffix: str | None, contents: _Contents) -> None:
    for member in iterate_members(stream):
        name = member.name
        if member.link_target is not None:
            contents.links[name] = member.link_target
            continue
        contents.files[name] = member
        stem, _, suffix = name.rpartition(".")
        if suffix.lower() in _LABEL_SUFFIXES:
            if member.size <= _MAX_LABEL_BYTES:
                contents.labels.setdefault(suffix.lower(), {})[stem] = stream.read(member.size)
        elif is_image_name(name) or (
            _split_sample_name(name)[1] == image_suffix and not is_hidden_path(name)
        ):
            contents.images.append(_Image(name, member.offset, _read_version(stream, member)))


def _read_version(stream: BinaryIO, member: TarMember) -> str:
    if member.size > MAX_BYTES:
        return f"{member.size}:"
    stream.seek(member.offset)
    return compute_member_version(stream.read(member.size))


def _resolve_image_links(stream: BinaryIO, contents: _Contents) -> list[_Image]:
    """Return an image for each path with an image's name that is or passes through a link."""
    targets = resolve_links(contents.files, contents.links)
    targets = {name: target for name, target in targets.items() if is_image_name(name)}
    versions = {image.name: image.version for image in contents.images}
    for name, member in contents.files.items() if targets else ():
        if name not in versions and name in targets.values():
            versions[name] = _read_version(stream, member)
    return [
        _Image(name, contents.files[target].offset, versions[target])
        if target
        else _Image(name, 0, BROKEN_LINK_VERSION)
        for name, target in targets.items()
    ]


def _select_images(shard: ShardFile, images: list[_Image], suffix: str) -> list[_Image]:
    selected = [image for image in images if _split_sample_name(image.name)[1] == suffix]
    if images and not selected:
        raise InputError(
            f"No member of {shard.location} has the suffix {suffix!r}. "
            f"Set `image_column` (--image-column) to one of {_format_suffixes(images)}."
        )
    return selected


def _check_one_image_per_sample(shard: ShardFile, images: list[_Image]) -> None:
    """Reject a shard in which most samples have several images, such as a photo and a mask."""
    samples = [_split_sample_name(image.name) for image in images]
    sample_count = len({key for key, _ in samples})
    suffix_counts = Counter(suffix for _, suffix in samples).values()
    if sample_count > 1 and sum(2 * count > sample_count for count in suffix_counts) > 1:
        raise InputError(
            f"The samples in {shard.location} have several images each: "
            f"{_format_suffixes(images)}. Set `image_column` (--image-column) to the suffix of "
            "those that show the faces."
        )


def _format_suffixes(images: list[_Image]) -> str:
    counts = Counter(_split_sample_name(image.name)[1] for image in images)
    return ", ".join(repr(suffix) for suffix, _ in counts.most_common(_MAX_LISTED_SUFFIX_COUNT))


def _split_sample_name(name: str) -> tuple[str, str]:
    """Return WebDataset's key and suffix, which the first dot of the file name separates."""
    directory, slash, file_name = name.rpartition("/")
    stem, _, suffix = file_name.partition(".")
    return directory + slash + stem, suffix.lower()


def _check_name(shard: ShardFile, name: str) -> str:
    if not name.isascii() and name.encode(errors="replace").decode() != name:
        raise InputError(f"The name of {name!a} in {shard.location} is not UTF-8. Rename the file.")
    return name


def _find_label(members: dict[str, bytes], image_name: str) -> bytes | None:
    """Return the label member of "a.b.jpg": "a.b.json", "a.b.jpg.json" or else "a.json"."""
    for stem in (image_name.rpartition(".")[0], image_name):
        if stem in members:
            return members[stem]
    return members.get(_split_sample_name(image_name)[0])


def _parse_id(shard: ShardFile, image_name: str, record: bytes | None, id_column: str) -> str:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        value = json.loads(record or b"", parse_int=str, parse_float=str)[id_column]
        if value and isinstance(value, str):
            return value.encode().decode()  # This rejects a lone surrogate.
    raise InputError(
        f"{shard.location}: {image_name!r} has no JSON member with a text or number under the key "
        f"{id_column!r}. Correct `id_column` (--id-column), or omit it."
    )
