"""Derive from a store's own records which parts its tables should have."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

import polars as pl

from midface.errors import UnfinishedError
from midface.io.locations import Location
from midface.store import layout, parts
from midface.store.index import read_index
from midface.store.manifest import Manifest, read_manifest
from midface.store.parts import PartMetadata

# The number and the split of a part. The number is its shard or, for labels, its catalog file.
_PartKey = tuple[int, str]


class Inventory:
    """The parts that runs have written to `store`. It reads each index and the manifest once.

    A part is expected if its directory's index lists it, or if the manifest shows that a run has
    finished the directory. A part that a run has yet to write for the first time is not.
    """

    def __init__(self, store: Location) -> None:
        self.store = store
        self._indexes: dict[str, list[PartMetadata]] = {}

    def list_indexed_parts(self, directory: str) -> list[PartMetadata]:
        """Return the saved index of `directory`."""
        if directory not in self._indexes:
            self._indexes[directory] = read_index(self.store, directory)
        return self._indexes[directory]

    def list_finished_directories(self, table: str) -> list[str]:
        """Return the dataset directories of `table` that the manifest's run wrote."""
        if not (manifest := self._manifest):
            return []
        return [
            directory
            for dataset in manifest.job.datasets
            if dataset in manifest.datasets
            for directory in self._list_dataset_directories(manifest, dataset, table)
        ]

    def list_expected_parts(self, directory: str) -> set[str]:
        """Return the path of each part that the dataset directory `directory` should have."""
        paths = {part.path for part in self.list_indexed_parts(directory)}
        table, dataset = layout.parse_table(directory), layout.parse_keys(directory)["dataset"]
        if not self._manifest or directory not in self.list_finished_directories(table):
            return paths
        if table not in layout.SHARDED_TABLES and paths:
            return paths
        if table in ("catalog", "groups", "candidates"):
            return {layout.get_part_path(directory, 0)}
        row_counts = Counter[_PartKey]()
        # With `all_faces`, a faces part's rows do not count its images.
        if table in layout.SHARDED_TABLES and not self._manifest.job.datasets[dataset].all_faces:
            for part in self.list_indexed_parts(layout.get_faces_directory(dataset)):
                row_counts[_parse_part_key(part.path)] = part.rows
        image_count = sum(self._manifest.datasets[dataset].images.values())
        if row_counts.total() != image_count:
            row_counts = _count_catalog_rows(self.store, dataset, table)
        if row_counts.total() != image_count:  # A later run is adding or removing images.
            return paths
        return paths | {
            layout.get_part_path(directory, number, split)
            for number, split in row_counts
            if (table, split) != ("labels", "none")
        }

    @cached_property
    def _manifest(self) -> Manifest | None:
        return read_manifest(self.store)

    def _list_dataset_directories(self, manifest: Manifest, dataset: str, table: str) -> list[str]:
        entry, settings = manifest.datasets[dataset], manifest.job.datasets[dataset]
        match table:
            case "catalog":
                return [layout.get_catalog_directory(dataset)]
            case "faces":
                return [layout.get_faces_directory(dataset)]
            case "labels" if settings.has_labels:
                return [layout.get_labels_directory(dataset)]
            case "groups" if entry.grouped_by:
                return [layout.get_groups_directory(dataset)]
            case "candidates" if entry.attributes:
                return [layout.get_candidates_directory(dataset)]
            case "features" if settings.keep_features:
                return [
                    layout.get_features_directory(backbone, layer, dataset)
                    for backbone, record in entry.backbones.items()
                    for layer in record.layers
                ]
            case "predictions" if not entry.probes_from and entry.attributes:
                names = entry.list_model_names()
                return [layout.get_predictions_directory(name, dataset) for name in names]
            case "predictions":  # The manifest does not name the models that tagged this dataset.
                names = [layout.BEST, layout.FUSED]
                directories = (layout.get_predictions_directory(name, dataset) for name in names)
                return list(filter(self.list_indexed_parts, directories))
        return []


def check_absent_parts(store: Location, absent_paths: Collection[str]) -> None:
    """Raise UnfinishedError if the catalog has rows for any of the parts at `absent_paths`.

    A run removes a part that has no rows left before it saves the index, so such a part is ignored.
    """
    missing_paths: list[str] = []
    for directory in sorted(set(map(layout.parse_directory, absent_paths))):
        table, dataset = layout.parse_table(directory), layout.parse_keys(directory)["dataset"]
        paths = sorted(path for path in absent_paths if layout.parse_directory(path) == directory)
        if table in ("labels", *layout.SHARDED_TABLES):
            row_counts = _count_catalog_rows(store, dataset, table)
            paths = [path for path in paths if not row_counts or row_counts[_parse_part_key(path)]]
        missing_paths += paths
    if missing_paths:
        raise create_missing_parts_error(store, missing_paths)


def create_missing_parts_error(store: Location, paths: Iterable[str]) -> UnfinishedError:
    """Create the error for the missing parts at `paths`, which are relative to `store`."""
    first_path, *other_paths = sorted(paths)
    others = f", with {len(other_paths):,} more of its table's parts" if other_paths else ""
    return UnfinishedError(
        f"{store / first_path} is missing{others}, so this query would be incomplete. "
        f"Let any running job finish, or run `midface run {store}` to write it again."
    )


def _parse_part_key(path: str) -> _PartKey:
    return layout.parse_shard(path), layout.parse_keys(path)["split"]


def _count_catalog_rows(store: Location, dataset: str, table: str) -> Counter[_PartKey]:
    """Return how many of the catalog's images belong to each part of `table`."""
    directory = layout.get_catalog_directory(dataset)
    row_counts = Counter[_PartKey]()
    for name in filter(layout.PART_PATTERN.fullmatch, (store / directory).list_names()):
        if part := parts.read_part_if_valid(store, f"{directory}/{name}"):
            rows = pl.DataFrame(part.table.select(["shard", "split"])).drop_nulls("split")
            if table == "labels":
                rows = rows.with_columns(shard=layout.parse_shard(name))
            for number, split, row_count in rows.group_by("shard", "split").len().rows():
                row_counts[number, split] += row_count
    return row_counts
