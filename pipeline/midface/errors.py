"""The errors that midface reports as a message instead of a traceback."""

from collections.abc import Iterable


class JobError(Exception):
    """The job could not finish. The message states the cause and what to do."""


class InputError(JobError):
    """The user's input is invalid: a job file, a flag, a label file, a path or a weights file."""

    @classmethod
    def from_unknown_name(
        cls, kind: str, name: object, valid_names: Iterable[object]
    ) -> "InputError":
        """Create the error for a name that does not exist.

        Args:
            kind: What `name` should identify, such as "dataset".
            name: The name that the user passed.
            valid_names: The names that exist. Duplicates are listed once.
        """
        listing = ", ".join(map(str, dict.fromkeys(valid_names)))
        alternatives = f"There are: {listing}." if listing else "There are none."
        return cls(f"There is no {kind} {name!r}. {alternatives}")


class StorageError(JobError):
    """A storage operation failed. This implies nothing about the content of any file."""


class UnfinishedError(JobError):
    """A run is replacing the files that a query would read, or was stopped while doing so."""

    @classmethod
    def from_stale_path(cls, path: str, reason: str) -> "UnfinishedError":
        """Create the error for the stale file `path`. `reason` reads like "is damaged"."""
        return cls(
            f"{path} {reason}, so this query would mix old and new results. "
            "Let the running job finish, or run `midface run` on the store."
        )
