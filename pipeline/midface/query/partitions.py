"""Find the partitions of a table that a query selects, and each dataset's columns."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from midface.errors import InputError
from midface.io.locations import Location
from midface.query.inventory import Inventory, check_absent_parts
from midface.store import layout, parts
from midface.store.parts import PartMetadata

Names = str | Iterable[str] | None  # One name, several, or None for all.


@dataclass(frozen=True)
class Partitions:
    """A selection of one table's partitions.

    Attributes:
        paths: The partitions' paths, relative to the store.
        samples: By dataset directory, the metadata of one part, which lists its columns.
        expected_parts: The paths of the parts that the store's records list in these directories.
        part_bytes: By dataset directory, the decoded size of the features in its largest part.
    """

    paths: list[str]
    samples: dict[str, PartMetadata]
    expected_parts: frozenset[str]
    part_bytes: Mapping[str, int]

    def list_values(self, key: str) -> list[str]:
        """Return the distinct values of the partition key `key`, in path order."""
        return list(dict.fromkeys(layout.parse_keys(path)[key] for path in self.paths))

    def has_column(self, name: str) -> bool:
        """Return whether any of the dataset directories has the column `name`."""
        return any(name in sample.columns for sample in self.samples.values())

    def select_directories(self, directories: Collection[str]) -> "Partitions":
        """Return the partitions that are in the dataset directories `directories`."""
        return Partitions(
            [path for path in self.paths if layout.parse_directory(path) in directories],
            {name: sample for name, sample in self.samples.items() if name in directories},
            self.expected_parts,
            self.part_bytes,
        )


def find_partitions(store: Location, table: str, filters: Mapping[str, Names]) -> Partitions:
    """Find the partitions of `table` that match `filters`.

    Args:
        store: The store's root directory.
        table: The table's directory name, such as "faces".
        filters: The accepted values of each of the table's partition keys, outermost key first.

    Returns:
        The matching partitions of the dataset directories that have at least one valid part.

    Raises:
        InputError: A value in `filters` matches no directory, or no partition has a part.
        UnfinishedError: A directory has lost its index and every matching part.
    """
    inventory = Inventory(store)
    # A listing alone would overlook a directory that was deleted.
    expected_paths: Collection[str] = inventory.list_finished_directories(table)
    paths = [table]
    for key, names in filters.items():
        paths = _list_subdirectories(store, paths, key, names, expected_paths)
        if key == "dataset":
            expected_paths = set[str]().union(*map(inventory.list_expected_parts, paths))

    samples = {}
    for directory in dict.fromkeys(map(layout.parse_directory, paths)):
        partitions = [path for path in paths if layout.parse_directory(path) == directory]
        if sample := _find_sample_metadata(inventory, directory, partitions):
            samples[directory] = sample
        else:
            check_absent_parts(store, select_parts(expected_paths, partitions))
    if not samples:
        raise InputError(f"The store {store} has no such {table} yet. `midface run` writes them.")
    part_bytes = {
        directory: max(
            part.feature_bytes for part in [sample, *inventory.list_indexed_parts(directory)]
        )
        for directory, sample in samples.items()
    }
    return Partitions(paths, samples, frozenset(expected_paths), part_bytes).select_directories(
        samples
    )


def select_parts(paths: Iterable[str], partitions: Collection[str]) -> set[str]:
    """Return those of the part `paths` that are in `partitions`."""
    return {path for path in paths if layout.parse_partition(path) in partitions}


def list_parts(store: Location, partition: str) -> list[str]:
    """Return the sorted paths of the committed parts in `partition`, relative to `store`."""
    paths = (f"{partition}/{name}" for name in sorted((store / partition).list_names()))
    prefix_length = len(layout.parse_directory(partition)) + 1
    return [path for path in paths if layout.PART_PATTERN.fullmatch(path[prefix_length:])]


def _list_subdirectories(
    store: Location, parents: list[str], key: str, names: Names, expected_paths: Collection[str]
) -> list[str]:
    """Return the `key=VALUE` subdirectories of `parents` whose value is in `names`.

    One that is or contains any of `expected_paths` is included even if it does not exist.
    """
    value_by_path = {}
    for parent in parents:
        expected_names = {
            path.removeprefix(f"{parent}/").partition("/")[0]
            for path in expected_paths
            if path.startswith(f"{parent}/")
        }
        for name in sorted(expected_names.union((store / parent).list_names())):
            if value := layout.parse_keys(f"{parent}/{name}").get(key):
                value_by_path[f"{parent}/{name}"] = value
    if names is None:
        return list(value_by_path)
    requested_values = {names} if isinstance(names, str) else set(names)
    unmatched_values = requested_values.difference(value_by_path.values())
    if value_by_path and unmatched_values:
        raise InputError.from_unknown_name(key, min(unmatched_values), value_by_path.values())
    return [path for path, value in value_by_path.items() if value in requested_values]


def _find_sample_metadata(
    inventory: Inventory, directory: str, partitions: list[str]
) -> PartMetadata | None:
    """Return the metadata of one part, from the index if possible, so that no part is opened."""
    store = inventory.store
    for indexed_metadata in inventory.list_indexed_parts(directory):
        if layout.parse_partition(indexed_metadata.path) in partitions:
            return indexed_metadata
    for partition in partitions:
        for path in list_parts(store, partition):
            if metadata := parts.inspect_part(path, (store / path).read_bytes()):
                return metadata
    return None
