"""Match a dataset's images to the stored catalog, and give the new ones shards."""

from dataclasses import dataclass, field
from itertools import count

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from midface.annotations.dataset import Dataset
from midface.errors import InputError
from midface.io.file_versions import BROKEN_LINK_VERSION
from midface.io.row_spool import Indices, RowSpool
from midface.store import layout, tables
from midface.store.parts import count_failures
from midface.workflow.planner import Planner
from midface.workflow.shard_sizes import compute_shard_size
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.catalog.sharded_images import ShardedImages, encode_splits
from midface.workflow.stages.catalog.splits import fill_splits, update_former_splits
from midface.workflow.stages.catalog.stored import divide_into_files, read_stored_catalog

# Without --prune, a run removes at most a tenth of a dataset's images or labels, within
# these bounds.
_MIN_REMOVAL_LIMIT, _MAX_REMOVAL_LIMIT = 5, 1000
_NO_SHARD = -1
_DELETED_SCHEMA = pa.schema([tables.CATALOG.field("image_id"), tables.CATALOG.field("shard")])


@dataclass
class _Assignment:
    """The shards that are known so far. See `ShardedImages` for the mappings.

    Attributes:
        shard_numbers: Each image's shard, or _NO_SHARD.
        stored_splits: The `image_id` and `split` of the images that are stored outside "none".
        next_shard: The lowest number above every stored shard.
        stored_count: How many images the store has, apart from those that it knows to be deleted.
        deleted_count: How many of those are no longer in the source.
        broken_link_count: How many stored images are dangling links.
    """

    shard_numbers: NDArray[np.int32]
    indices_by_shard: dict[int, Indices] = field(default_factory=dict)
    shards_by_file: dict[int, list[int]] = field(default_factory=dict)
    deleted_by_file: dict[int, RowSpool] = field(default_factory=dict)
    stored_splits: list[pa.Table] = field(default_factory=list)
    next_shard: int = 0
    stored_count: int = 0
    deleted_count: int = 0
    broken_link_count: int = 0

    def add_shard(self, file: int, shard: int, indices: Indices) -> None:
        self.shard_numbers[indices] = shard
        self.indices_by_shard[shard] = indices
        self.shards_by_file.setdefault(file, []).append(shard)

    def add_stored_file(self, file: int, rows: pl.DataFrame) -> None:
        """Add a catalog file's `rows`, with each image's current `index` and `file_version`."""
        self.next_shard = max(self.next_shard, int(rows["shard"].to_numpy().max(initial=-1)) + 1)
        deleted, rows = rows.filter(pl.col("index").is_null()), rows.drop_nulls("index")
        if deleted.height:
            self.deleted_by_file[file] = RowSpool(_DELETED_SCHEMA, [deleted.to_arrow()])
        rows = rows.filter(self.shard_numbers[rows["index"].to_numpy()] == _NO_SHARD)
        self.stored_count += deleted["split"].count() + rows["split"].count()
        self.deleted_count += deleted["split"].count()
        self.broken_link_count += int((rows["file_version"] == BROKEN_LINK_VERSION).sum())
        splits = rows.select("image_id", "split").filter(pl.col("split") != "none")
        self.stored_splits.append(splits.to_arrow().cast(tables.FORMER_SPLITS))
        for (shard,), group in rows["shard", "index"].partition_by("shard", as_dict=True).items():
            self.add_shard(file, shard, np.sort(group["index"].to_numpy()))


def compute_removal_limit(stored_count: int) -> int:
    """Return how many of `stored_count` images or labels a run may remove without --prune."""
    return min(max(_MIN_REMOVAL_LIMIT, stored_count // 10), _MAX_REMOVAL_LIMIT)


def assign_shards(planner: Planner, dataset: Dataset) -> Catalog:
    """Return the catalog of `dataset`. A stored image keeps its shard, and others get new ones.

    Raises:
        InputError: Many stored images are missing from the source, and the scope has no `prune`.
    """
    assignment = _Assignment(np.full(len(dataset.images), _NO_SHARD, np.int32))
    for file, rows in read_stored_catalog(planner.index, dataset.name):
        current_rows = dataset.images.find_rows(rows["image_id"], ["file_version"])
        assignment.add_stored_file(file, rows.hstack(current_rows))
    if not planner.scope.prune:
        _check_deletions(planner, dataset, assignment)

    stored_splits = pl.DataFrame(
        pa.concat_tables([tables.FORMER_SPLITS.empty_table(), *assignment.stored_splits])
    )
    former_splits = update_former_splits(planner.index, dataset, stored_splits)
    label_rows = dataset.label_rows.with_columns(group=pl.coalesce("person", "image_id"))
    labelled = fill_splits(dataset, label_rows, stored_splits, former_splits)

    new_indices = np.flatnonzero(assignment.shard_numbers == _NO_SHARD).astype(np.uint32)
    new_shards = dict(
        zip(count(assignment.next_shard), _divide_new_images(dataset, labelled, new_indices))
    )
    sizes = {shard: len(indices) for shard, indices in new_shards.items()}
    for file, shards in divide_into_files(sizes).items():
        for shard in shards:
            assignment.add_shard(file, shard, new_shards[shard])
    images = ShardedImages(
        dataset.images,
        assignment.indices_by_shard,
        assignment.shards_by_file,
        assignment.deleted_by_file,
        _add_shard_columns(labelled, assignment),
        (planner.store.url, dataset.name),
    )
    stored_shards = _find_shards_in_stored_splits(planner, dataset.name)
    return Catalog(dataset, images, label_rows, stored_shards, former_splits)


def _check_deletions(planner: Planner, dataset: Dataset, assignment: _Assignment) -> None:
    """An image that has become a dangling link, as when a disk is unmounted, counts as deleted."""
    deleted_count, stored_count = assignment.deleted_count, assignment.stored_count
    if assignment.broken_link_count:
        faces_parts = planner.index.list_parts(layout.get_faces_directory(dataset.name))
        known_count = count_failures(faces_parts).get("broken_link", 0)
        deleted_count += max(assignment.broken_link_count - known_count, 0)
    if deleted_count <= compute_removal_limit(stored_count):
        return
    hint = "Check the mount, or pass --prune to delete their rows."
    if _have_gained_prefixes(dataset, assignment):
        hint = (
            "Their ids now start with a directory, or with a shard's name because shards "
            "repeat a name. Pass --prune to process them again under the new ids."
        )
    raise InputError(
        f"{deleted_count:,} of the {stored_count:,} images in dataset {dataset.name!r} are "
        f"missing from {dataset.source.location}. {hint}"
    )


def _have_gained_prefixes(dataset: Dataset, assignment: _Assignment) -> bool:
    """Return whether the file with the most deleted ids has one that now follows a prefix."""
    if (spool := max(assignment.deleted_by_file.values(), key=len, default=None)) is None:
        return False
    deleted_ids = pl.Series(spool.read_rows(np.arange(len(spool)), ["image_id"])["image_id"])
    return any(
        batch["image_id"].str.replace("^[^/]*/", "").is_in(deleted_ids.implode()).any()
        for batch in dataset.images.read_batches(["image_id"])
    )


def _divide_new_images(dataset: Dataset, labelled: pl.DataFrame, indices: Indices) -> list[Indices]:
    """Divide `indices` into shards: as the source prefers them, or else by split."""
    if not len(indices):
        return []
    shard_size = compute_shard_size(len(dataset.images), all_faces=dataset.all_faces)
    if (shards := dataset.source.divide_images(dataset.images, indices, shard_size)) is not None:
        return shards
    shards = []
    split_codes = encode_splits(len(dataset.images), labelled)[indices]
    for code in np.unique(split_codes):
        split_indices = indices[split_codes == code]
        shard_count = -(-len(split_indices) // shard_size)
        starts = [-(-index * len(split_indices) // shard_count) for index in range(1, shard_count)]
        shards += np.split(split_indices, starts)
    return shards


def _add_shard_columns(labelled: pl.DataFrame, assignment: _Assignment) -> pl.DataFrame:
    shards = pl.Series(assignment.shard_numbers[labelled["index"].to_numpy()], dtype=pl.Int64)
    files = {shard: file for file, group in assignment.shards_by_file.items() for shard in group}
    return labelled.with_columns(
        shard=shards, file=shards.replace_strict(files, return_dtype=pl.Int64)
    )


def _find_shards_in_stored_splits(planner: Planner, dataset: str) -> set[int]:
    if not (splits := planner.scope.split):
        return set()
    return {
        layout.parse_shard(path)
        for directory in planner.index.list_directories(layout.SHARDED_TABLES)
        if layout.parse_keys(directory)["dataset"] == dataset
        for path in planner.index.list_paths(directory)
        if layout.parse_keys(path)["split"] in splits
    }
