"""The part of a job that a command covers, and what it recomputes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from midface.errors import InputError

Stage = Literal["align", "extract", "fit", "tag"]
# The stages that are also commands, in order, with the filters that each accepts.
STAGE_FILTERS: dict[Stage, tuple[str, ...]] = {
    "align": ("dataset", "split", "shard"),
    "extract": ("dataset", "split", "shard", "backbone", "layer"),
    "fit": ("dataset", "backbone", "layer", "attribute"),
    "tag": ("dataset", "split", "shard"),
}
_MAX_LISTED_VALUES = 100


@dataclass(frozen=True)
class Scope:
    """A command's stage, filters and flags. Each field has the name of its command-line flag.

    The default is everything in the job that is stale. An empty filter matches every value.
    """

    stage: Stage | None = None
    dataset: Collection[str] = ()
    split: Collection[str] = ()
    shard: Collection[int] = ()
    backbone: Collection[str] = ()
    layer: Collection[str] = ()
    attribute: Collection[str] = ()
    force: bool = False
    retry_failed: bool = False
    prune: bool = False
    drop_unused: bool = False

    def __post_init__(self) -> None:
        allowed_filters = STAGE_FILTERS[self.stage] if self.stage else ("dataset",)
        for key in {*STAGE_FILTERS["extract"], *STAGE_FILTERS["fit"]}.difference(allowed_filters):
            if getattr(self, key):
                flags = ", ".join(f"--{name}" for name in allowed_filters)
                raise InputError(f"{self.stage or 'run'} has no --{key}. Its filters are {flags}.")
        if self.stage and self.drop_unused:
            raise InputError(f"{self.stage} has no --drop-unused. Use it with `midface run`.")

    @property
    def extracts_whole_datasets(self) -> bool:
        """Whether the command brings all features of the datasets in its scope up to date."""
        scope = self.narrow_to_stage("extract")
        has_filters = any((scope.split, scope.shard, scope.backbone, scope.layer))
        return self.includes_stage("extract") and not has_filters

    def includes(self, **keys: object) -> bool:
        """Return whether each value in `keys` passes the filter of that name."""
        filters = ((getattr(self, key), value) for key, value in keys.items())
        return all(
            not allowed_values or value in allowed_values for allowed_values, value in filters
        )

    def includes_stage(self, stage: Stage) -> bool:
        """Return whether the command runs as far as `stage`."""
        stages = list(STAGE_FILTERS)
        return self.stage is None or stages.index(self.stage) >= stages.index(stage)

    def narrow_to_stage(self, stage: Stage) -> "Scope":
        """Return the scope that applies to `stage`. Only the command's own stage is forced."""
        if self.stage in (None, stage):
            return self
        # Extraction needs only its own shards aligned. Fitting needs every shard and, to update
        # the predictions, any layer.
        keys = STAGE_FILTERS["align"] if self.stage == "extract" else ("dataset",)
        filters = {key: getattr(self, key) for key in keys}
        return Scope(stage, retry_failed=self.retry_failed, **filters)

    def check_filter(self, key: str, existing_values: Iterable[str] | Iterable[int]) -> None:
        """Raise InputError if the filter `key` has a value that is not in `existing_values`."""
        valid_values = list(dict.fromkeys(existing_values))
        for value in getattr(self, key):
            if value not in valid_values:
                names = [*map(str, valid_values)]
                if len(names) > _MAX_LISTED_VALUES:
                    names = [*names[:50], "...", *names[-10:]]
                raise InputError(f"--{key} {value} matches nothing. There are: {', '.join(names)}.")
