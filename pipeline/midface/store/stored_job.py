"""Load a job from a job file, or from the store that recorded it."""

import os

from midface.config.job import Job
from midface.config.job_files import read_job_file
from midface.errors import InputError
from midface.io.locations import Location
from midface.store import layout
from midface.store.marker import check_store


def load_job(
    path: str | os.PathLike[str], *, data: str | None = None, store: str | None = None
) -> Job:
    """Load a job from a job file or a store.

    Args:
        path: The path or URL of a TOML or JSON job file, or of a store, which records its job.
        data: The base directory of the job file's relative input paths. Defaults to the
            directory of the job file. Not allowed with a store.
        store: A path or URL that replaces the job's `store`. If `path` is a store, this defaults
            to `path`, so a store can be moved or copied.

    Returns:
        The validated job, with absolute paths or URLs.

    Raises:
        InputError: `path` is neither a job file nor a store, the job is invalid, or `data` is
            passed with a store.

    Example:
        >>> job = midface.load_job("jobs/lfwa.toml", data="data")
        >>> manifest = midface.run(job)
    """
    file = Location.from_user_path(path)
    if file.get_type() == "directory" and check_store(file):
        if data:
            raise InputError(
                "--data needs a job file, because a store records absolute input paths. "
                "Omit --data, or pass the job file."
            )
        store = store or file.url
        file = file / layout.JOB
    if file.get_type() != "file":
        raise InputError(f"There is no job file or store at {file}. Correct the path.")
    return read_job_file(file, data=data, store=store)
