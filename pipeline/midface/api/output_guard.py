"""Refuse an output that would replace an input or a store's file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from midface.config.job import Job
from midface.errors import InputError, JobError
from midface.io.locations import Location, resolve_path
from midface.query.store import read_recorded_job
from midface.report.contact_sheet import is_contact_sheet
from midface.sources.image_names import is_image_name, is_metadata_name
from midface.sources.shards.files import has_shard_files, is_shard_name, list_shard_files
from midface.sources.shards.parquet_shards import has_image_bytes
from midface.store import layout
from midface.store.manifest import read_manifest

# The entries of a store's root that runs write. Any other name there is the user's.
_STORE_ENTRIES = frozenset(
    {*layout.TABLES, layout.MODELS, layout.TRAINING, layout.WRITERS, layout.STAGING}
    | {layout.MARKER, layout.MANIFEST, layout.JOB, layout.REPORT, "index", "trained"}
)
_PROTOCOL_ALIASES = {"s3a": "s3", "gcs": "gs", "abfs": "az"}
_MODEL_SUFFIXES = (".json", ".safetensors")


def check_output(
    output: Location,
    *,
    store: Location | None = None,
    inputs: Iterable[str | None] = (),
    images: Iterable[str] = (),
) -> None:
    """Check that writing `output` loses nothing. Every command calls this before its work.

    Args:
        output: The file or directory to write.
        store: The store that the command reads. The inputs of its job are inputs too.
        inputs: The path or URL of each table, weights file or model directory that is read.
        images: The path or URL of each image, archive, directory or set of shards that is read.

    Raises:
        InputError: `output` is an input or is among the files of any store, under any of its names.
    """
    output = _locate_file(output.url)
    _check_outside_stores(output, store)
    if output.get_type() != "file":
        return
    input_urls, image_urls = list(filter(None, inputs)), list(images)
    for job in _list_recorded_jobs(store) if store else ():
        input_urls += job.list_input_paths()
        image_urls += job.list_image_paths()
    candidates = list(map(_locate_file, [*input_urls, *image_urls]))
    names = [output.url, _get_canonical_path(output)]
    if any(name.endswith(_MODEL_SUFFIXES) for name in names):
        candidates += _list_local_or_nested_files(map(_locate_file, input_urls), output)
    file_names = [PurePosixPath(name).name for name in names]
    # An earlier contact sheet may be among the images, and an earlier table among the shards.
    is_image = any(map(is_image_name, file_names)) and not is_contact_sheet(output)
    if is_image or any(map(is_metadata_name, file_names)):
        candidates += _list_local_or_nested_files(map(_locate_file, image_urls), output)
    if any(map(is_shard_name, file_names)):
        candidates += _list_matching_shards(image_urls, output)
    for candidate in candidates:
        if is_same_file(candidate, output):
            raise InputError(
                f"The output {output} would replace the input {candidate}. Name another file."
            )


def check_job_store(job: Job) -> None:
    """Raise InputError if a run of `job` would write over its inputs or among a store's files."""
    store = Location(job.store)
    _check_outside_stores(store, None)
    for url in (*job.list_input_paths(), *job.list_image_paths()):
        # A backbone may name the weights that `midface train` wrote to the same store.
        if _find_store_entry(_locate_file(url), store) not in (None, "trained"):
            raise InputError(
                f"The input {url} is among the files that a run writes in the store {store}. "
                "Copy it out of the store, and use the copy."
            )


def is_same_file(first: Location, second: Location) -> bool:
    """Return whether the two locations name one file, also through links or different URLs."""
    if _is_local(first) and _is_local(second):
        with suppress(OSError):
            return Path(_get_canonical_path(first)).samefile(_get_canonical_path(second))
    return _get_canonical_path(first) == _get_canonical_path(second)


def _check_outside_stores(output: Location, store: Location | None) -> None:
    owner = store if store and _find_store_entry(output, store) else None
    for url in dict.fromkeys([output.url, _get_canonical_path(output)]):
        while (parts := url.rpartition("/"))[0]:
            url, _, name = parts
            if name in _STORE_ENTRIES and not url.endswith(":/") and _is_store(Location(url)):
                owner = Location(url)
    if owner:
        raise InputError(
            f"The output {output} is among the files of the store {owner}. Name another path."
        )


def _is_store(directory: Location) -> bool:
    try:
        return (directory / layout.MARKER).get_type() is not None
    except PermissionError:  # Credentials may cover only a prefix below `directory`.
        return False


def _find_store_entry(file: Location, store: Location) -> str | None:
    """Return the entry of `store` that is or contains `file`. An entry may be a link."""
    return next((name for name in _STORE_ENTRIES if _is_inside(file, store / name)), None)


def _is_inside(file: Location, directory: Location) -> bool:
    return f"{_get_canonical_path(file)}/".startswith(f"{_get_canonical_path(directory)}/")


def _list_local_or_nested_files(
    directories: Iterable[Location], output: Location
) -> Iterator[Location]:
    """Yield the files below `directories` that may be `output`. A local one may be a link to it."""
    for directory in directories:
        if _is_inside(output, directory):
            yield output
        elif _is_local(output) and _is_local(directory) and directory.get_type() == "directory":
            yield from (directory / path for path in directory.list_versions())


def _list_matching_shards(image_urls: Iterable[str], output: Location) -> Iterator[Location]:
    """Yield each shard file at `image_urls` that is `output` and has images."""
    for location in map(Location.from_user_path, image_urls):
        # A recorded job's images may be gone, or out of this machine's reach.
        with suppress(JobError, PermissionError):
            for shard in list_shard_files(location) if has_shard_files(location) else ():
                file = _locate_file(shard.location.url)
                if is_same_file(file, output) and (not shard.is_parquet or has_image_bytes(shard)):
                    yield file


def _list_recorded_jobs(store: Location) -> Iterator[Job]:
    """Yield the last job of `store`, and that of its manifest, which may be an earlier one."""
    if job := read_recorded_job(store):
        yield job
    if manifest := read_manifest(store):
        yield manifest.job


def _locate_file(path: str) -> Location:
    """Return the file that holds `path`: in a chained URL, that is the last component."""
    return Location(resolve_path(path.rpartition("::")[2] if "://" in path else path))


def _is_local(location: Location) -> bool:
    """Unlike `Location.is_local`, this needs no driver for the protocol of a job's input."""
    return "://" not in location.url or location.url.startswith(("file://", "local://"))


def _get_canonical_path(location: Location) -> str:
    if _is_local(location):
        return os.path.realpath(location.resolve_filesystem()[1])
    protocol, _, path = location.url.partition("://")
    return f"{_PROTOCOL_ALIASES.get(protocol, protocol)}://{path}"
