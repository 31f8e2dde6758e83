"""One shard's work in one table, as its worker receives and commits it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from midface.store.parts import Inputs, LazyPart, Part, PartMetadata
from midface.store.writer import StoreWriter
from midface.workflow.changes import Change
from midface.workflow.tasks import StoreUpdate


@dataclass(frozen=True)
class OutputPart:
    """A part to write, and the input fingerprints to record in it."""

    path: str
    split: str
    inputs: Inputs


@dataclass(frozen=True)
class ShardUpdate:
    """The work on one shard of one table.

    Attributes:
        outputs: The parts to write.
        reusable_parts: Stored parts whose rows need not be computed again. A retried task may
            find them replaced by its own first attempt.
        changes: The writes of `outputs`, and the removals.
    """

    outputs: list[OutputPart]
    reusable_parts: list[PartMetadata]
    changes: list[Change]

    @property
    def is_from_scratch(self) -> bool:
        """Whether it computes every row of the shard."""
        return bool(self.outputs) and not self.reusable_parts


def list_output_splits(updates: Iterable[ShardUpdate]) -> list[str]:
    """Return the splits in which `updates` write a part."""
    return sorted({output.split for update in updates for output in update.outputs})


def describe_shard(dataset: str, shard: int, splits: Iterable[str]) -> dict[str, str | int]:
    """Return a shard task's description."""
    return {"dataset": dataset, "split": ", ".join(splits), "shard": shard}


def commit_shard(
    writer: StoreWriter, parts: Iterable[Part | LazyPart], changes: Sequence[Change]
) -> StoreUpdate:
    """Commit `parts`, and only then make the removals among `changes`."""
    written_parts = writer.commit_parts(parts)
    removed_paths = [change.path for change in changes if change.is_removal]
    writer.remove_files(removed_paths)
    return StoreUpdate(written_parts, removed_paths)
