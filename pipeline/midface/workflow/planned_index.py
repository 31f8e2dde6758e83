"""The store's index as seen by a stage that runs after the steps planned so far.

A stage defines what it writes through functions that read this index. While the plan is built,
reading a part that an earlier step will rewrite raises UnresolvedError, and the plan assumes that
whatever depends on that part changes. When the plan executes, the same functions return the final
values. A function that succeeded during planning read no such part, so its result may be cached.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from midface.store import layout
from midface.store.index import StoreIndex
from midface.store.parts import Inputs, PartMetadata
from midface.workflow.changes import Change

# A part's input fingerprints. A function gives one that depends on other parts.
LazyInputs = Mapping[str, str | Callable[[], str]]
_UNRESOLVED_FINGERPRINT = "unresolved"  # It equals no stored fingerprint.


class UnresolvedError(Exception):
    """A value depends on a part that an earlier step of the plan will rewrite."""


def forecast_value[T](get_value: Callable[[], T], get_fallback: Callable[[], T]) -> T:
    """Return `get_value()`, or `get_fallback()` if that value is unresolved."""
    try:
        return get_value()
    except UnresolvedError:
        return get_fallback()


def resolve_inputs(inputs: LazyInputs) -> Inputs:
    """Evaluate `inputs`. Raise UnresolvedError if one of them is unresolved."""
    return {name: value if isinstance(value, str) else value() for name, value in inputs.items()}


def forecast_inputs(inputs: LazyInputs) -> Inputs:
    """Evaluate `inputs`. An unresolved one gets a value that makes its part stale."""
    return {
        name: (
            value
            if isinstance(value, str)
            else forecast_value(value, lambda: _UNRESOLVED_FINGERPRINT)
        )
        for name, value in inputs.items()
    }


def drop_unresolved(inputs: Inputs) -> Inputs:
    """Return the result of `forecast_inputs` without its unresolved values."""
    return {name: value for name, value in inputs.items() if value != _UNRESOLVED_FINGERPRINT}


class PlannedIndex:
    """A read-only view of `index`, overlaid with the changes that are scheduled."""

    def __init__(self, index: StoreIndex) -> None:
        self.store = index.store
        self._index = index
        # The scheduled paths, by partition.
        self._writes = defaultdict[str, set[str]](set)
        self._removals: set[str] = set()
        self._unresolved_calls: set[tuple[object, ...]] = set()

    def schedule_changes(self, changes: Iterable[Change]) -> None:
        """Overlay `changes`."""
        for change in changes:
            if change.is_removal:
                self._removals.add(change.path)
            else:
                self._writes[layout.parse_partition(change.path)].add(change.path)

    def clear_schedule(self) -> None:
        """Remove the overlay. From then on, every read returns what the store holds."""
        self._writes.clear()
        self._removals.clear()
        self._unresolved_calls.clear()

    def memoize[**P, T](self, function: Callable[P, T]) -> Callable[P, T]:
        """Cache the results of `function`, and during planning its UnresolvedErrors too.

        Without the latter, every shard that depends on an unresolved value would compute it again.
        """
        cached_function: Callable[..., T] = cache(function)

        def call_function(*arguments: P.args, **options: P.kwargs) -> T:
            call = cached_function, arguments, *options.items()
            if call in self._unresolved_calls:
                raise UnresolvedError
            try:
                return cached_function(*arguments, **options)
            except UnresolvedError:
                self._unresolved_calls.add(call)
                raise

        return call_function

    def find_part(self, path: str) -> PartMetadata | None:
        """Return the valid part at `path`, if there is one. May raise UnresolvedError."""
        if self._will_write(path):
            raise UnresolvedError(path)
        return None if path in self._removals else self._index.get(path)

    def get_part(self, path: str) -> PartMetadata:
        """Return the part at `path`, which must exist. May raise UnresolvedError."""
        part = self.find_part(path)
        assert part is not None, f"{path} is neither stored nor planned"
        return part

    def get_digest(self, path: str) -> str:
        """Return the digest of the part at `path`. May raise UnresolvedError."""
        return self.get_part(path).digest

    def list_parts(self, directory: str, splits: Iterable[str] | None = None) -> list[PartMetadata]:
        """Return the valid parts in `directory`, or in its `splits`. May raise UnresolvedError."""
        partitions = _list_partitions(directory, splits)
        if any(self._writes.get(partition) for partition in partitions):
            raise UnresolvedError(directory)
        return self.list_unchanged_parts(directory, splits)

    def list_unchanged_parts(
        self, directory: str, splits: Iterable[str] | None = None
    ) -> list[PartMetadata]:
        """Return those valid parts in `directory`, or in its `splits`, that no step changes."""
        partitions = _list_partitions(directory, splits)
        return [
            part
            for part in self._index.list_parts(directory)
            if layout.parse_partition(part.path) in partitions
            and not (self._will_write(part.path) or part.path in self._removals)
        ]

    def list_paths(self, directory: str) -> set[str]:
        """Return the paths of the parts that `directory` will hold, including damaged ones."""
        writes = (self._writes.get(partition, ()) for partition in _list_partitions(directory))
        return (self._index.list_paths(directory) - self._removals).union(*writes)

    def list_directories(self, tables: Iterable[str] = layout.TABLES) -> list[str]:
        """Return the stored dataset directories of `tables`."""
        return self._index.list_directories(tables)

    def find_stale_reason(self, path: str, inputs: Inputs) -> str | None:
        """Return why the stored part at `path` was not made from `inputs`, or None if it was."""
        return self._index.find_stale_reason(path, inputs)

    def _will_write(self, path: str) -> bool:
        return path in self._writes.get(layout.parse_partition(path), ())


def _list_partitions(directory: str, splits: Iterable[str] | None = None) -> set[str]:
    if splits is None:  # A table without splits keeps its parts in the directory itself.
        return {directory, *_list_partitions(directory, layout.SPLITS)}
    return {layout.get_partition_directory(directory, split) for split in splits}
