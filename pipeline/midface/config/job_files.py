"""Read a job from a TOML or JSON file."""

import json
import tomllib
from typing import Any

from midface.config.job import Job
from midface.errors import InputError
from midface.io.locations import Location, read_with_limit, resolve_path
from midface.io.text import decode_text

_MAX_JOB_FILE_BYTES = 2**22


def read_job_file(file: Location, *, data: str | None = None, store: str | None = None) -> Job:
    """Read and validate a job file, and resolve its relative paths.

    Args:
        file: An existing file. It is parsed as JSON if its name ends in ".json", else as TOML.
        data: The base directory of relative input paths. Defaults to the directory of `file`.
        store: A path or URL that replaces the file's `store`.

    Returns:
        The job, with absolute paths or URLs.

    Raises:
        InputError: The file is too large, cannot be parsed, or has an invalid setting.
    """
    settings = _read_settings(file)
    if store is not None:
        settings["store"] = resolve_path(store)
    job_directory = file.url.rpartition("/")[0] or "/"
    data_directory = resolve_path(data) if data else job_directory
    return Job.parse(settings, file.url).resolve_paths(data_directory, job_directory)


def _read_settings(file: Location) -> dict[str, Any]:
    text = decode_text(file.url, read_with_limit(file.url, _MAX_JOB_FILE_BYTES))
    try:
        return dict(json.loads(text) if file.url.endswith(".json") else tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file} is not valid TOML: {error}. "
            "Put text in straight quotes, and a path with backslashes in single quotes."
        ) from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is damaged ({error}). Run the job from its TOML file.") from None
