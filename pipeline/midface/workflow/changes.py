"""A change to one file of a store, and the reasons for it."""

from dataclasses import dataclass

FORCED = "forced"
NOT_GROUPED = "faces not grouped yet"
OUT_OF_DATE = "out of date"
RESULTS_CHANGED = "results changed"
RETRYING_FAILED = "retrying failed images"
UNNEEDED = "no longer needed"
UNUSED = "not in the job"


@dataclass(frozen=True)
class Change:
    """A write of the file at `path` or, if `reason` is UNNEEDED or UNUSED, its removal."""

    path: str
    reason: str

    @property
    def is_removal(self) -> bool:
        return self.reason in (UNNEEDED, UNUSED)
