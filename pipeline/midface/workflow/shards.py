"""Plan the sharded tables: which of a shard's parts to write, to reuse rows from and to remove."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from midface.store import layout
from midface.store.parts import PartMetadata
from midface.workflow.changes import FORCED, RETRYING_FAILED, UNNEEDED, Change
from midface.workflow.planned_index import LazyInputs, PlannedIndex, forecast_inputs
from midface.workflow.scope import Scope
from midface.workflow.shard_update import OutputPart, ShardUpdate
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.tasks import StoreTask

_MAX_SMALL_FACE_COUNT = 256
_MAX_SMALL_MOVE_COUNT = 20_000

ShardKey = tuple[str, int]  # (dataset, shard)


@dataclass(frozen=True)
class ShardTarget:
    """The parts that one shard should have in one table.

    A shard is updated in all of its splits at once, so that a moved row is never in two.

    Attributes:
        directory: The table's directory for the dataset.
        shard: The shard's number.
        inputs: The inputs of its part in each split. It is empty if the shard has no images left.
        stored_paths: Its parts that are in the store now.
        scope: Decides which splits are forced.
        retry_failed: Whether to rewrite a current part that has failed images.
    """

    directory: str
    shard: int
    inputs: dict[str, LazyInputs]
    stored_paths: set[str]
    scope: Scope
    retry_failed: bool

    def find_update(self, index: PlannedIndex) -> ShardUpdate | None:
        """Return the work that makes the shard current, or None if it is."""
        outputs = [
            OutputPart(
                layout.get_part_path(self.directory, self.shard, split),
                split,
                forecast_inputs(inputs),
            )
            for split, inputs in self.inputs.items()
        ]
        reasons = dict.fromkeys(self.stored_paths - {output.path for output in outputs}, UNNEEDED)
        for output in outputs:
            if reason := self._find_write_reason(index, output):
                reasons[output.path] = reason
        if not reasons:
            return None
        reusable_parts = [
            part
            for path in sorted(self.stored_paths)
            if not (self.scope.force and self._is_selected(path))
            and (part := index.find_part(path))
        ]
        return ShardUpdate(
            [output for output in outputs if output.path in reasons],
            reusable_parts,
            [Change(path, reason) for path, reason in sorted(reasons.items())],
        )

    def _find_write_reason(self, index: PlannedIndex, output: OutputPart) -> str | None:
        if reason := index.find_stale_reason(output.path, output.inputs):
            return reason
        if self.scope.force and self._is_selected(output.path):
            return FORCED
        if self.retry_failed and self._is_selected(output.path):
            return RETRYING_FAILED if index.get_part(output.path).failures else None
        return None

    def _is_selected(self, path: str) -> bool:
        return self.scope.includes(shard=self.shard, split=layout.parse_keys(path)["split"])


def list_stale_shards(
    index: PlannedIndex,
    scope: Scope,
    catalog: Catalog,
    directory: str,
    get_inputs: Callable[[int, str], LazyInputs],
    *,
    retry_failed: bool = False,
    ignore_scope: bool = False,
) -> Iterator[tuple[ShardTarget, ShardUpdate]]:
    """Yield each shard of the table in `directory` that needs an update, with a forecast of it.

    Args:
        index: The index to compare with.
        scope: Selects the shards, and those that are forced.
        catalog: The dataset's shards.
        directory: The table's directory for the dataset.
        get_inputs: Takes a shard and a split, and returns that part's inputs.
        retry_failed: Also rewrite current parts that have failed images.
        ignore_scope: Also yield stale shards that `scope` excludes.
    """
    stored_paths = defaultdict[int, set[str]](set)
    for path in index.list_paths(directory):
        stored_paths[layout.parse_shard(path)].add(path)
    for shard in sorted(catalog.shards.keys() | stored_paths.keys()):
        if ignore_scope or catalog.is_in_scope(shard, scope):
            inputs = {split: get_inputs(shard, split) for split in catalog.shards.get(shard, ())}
            target = ShardTarget(directory, shard, inputs, stored_paths[shard], scope, retry_failed)
            if update := target.find_update(index):
                yield target, update


def get_shard_parts(
    index: PlannedIndex, directory: str, shard: int, splits: Sequence[str]
) -> dict[str, PartMetadata]:
    """Return the part of `shard` in each of `splits`, from the current table in `directory`."""
    return {
        split: index.get_part(layout.get_part_path(directory, shard, split)) for split in splits
    }


def has_few_moves(tasks: Sequence[StoreTask]) -> bool:
    """Return whether `tasks`, which only move rows between splits, are too little work for Ray."""
    return sum(task.size for task in tasks) <= _MAX_SMALL_MOVE_COUNT


def has_few_faces(tasks: Sequence[StoreTask]) -> bool:
    """Return whether `tasks`, which run a backbone, are too little work to start Ray for.

    That includes any single task, since it cannot be divided among workers.
    """
    return len(tasks) == 1 or sum(task.size for task in tasks) <= _MAX_SMALL_FACE_COUNT
