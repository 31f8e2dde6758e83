"""A dataset whose images have shards, as every later stage sees it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from midface.annotations.dataset import Dataset
from midface.annotations.face_keys import compute_face_keys
from midface.execution.deferred import Deferred
from midface.sources.container import ContainerSource
from midface.store import layout
from midface.workflow.scope import Scope
from midface.workflow.stages.catalog.sharded_images import ShardedImages
from midface.workflow.stages.catalog.summaries import SplitSummary


@dataclass(frozen=True)
class Catalog:
    """The result of `assign_shards`.

    Attributes:
        dataset: The dataset.
        images: Its images, with their shards and splits.
        label_rows: Its label rows, plus the `group` with which each shares a split and a fold.
        shards_in_stored_splits: The shards that have a stored part in a split that the command
            is limited to.
        former_splits: The generated `split` of each `image_id` that has ever lost its label row,
            to which it returns with the row.
    """

    dataset: Dataset
    images: ShardedImages
    label_rows: pl.DataFrame
    shards_in_stored_splits: set[int]
    former_splits: pl.DataFrame

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def shards(self) -> dict[int, dict[str, SplitSummary]]:
        """Each shard's images, by split."""
        return self.images.shard_summaries

    @property
    def has_unmatched_boxes(self) -> bool:
        """Whether a label names its face by a box, which is yet to be compared with the faces."""
        return self.label_rows["face_index"].has_nulls()

    @cached_property
    def labelled_faces(self) -> pl.DataFrame:
        """`label_rows`, with each one's `face_key`, and the other columns of its image."""
        key_columns = ["image_id", "face_index"] if self.dataset.all_faces else ["image_id"]
        rows = self.label_rows.with_columns(compute_face_keys(self.label_rows[key_columns]))
        images = self.images.labelled.drop("index", "person")
        return rows.join(images, on="image_id", maintain_order="left")

    def count_images(self) -> dict[str, int]:
        """Return the number of images in each split."""
        counts = dict.fromkeys(layout.SPLITS, 0)
        counts.update(self.images.labelled["split"].value_counts().iter_rows())
        counts["none"] += len(self.images.table) - self.images.labelled.height
        return counts

    def replace_splits(self, labelled_images: pl.DataFrame) -> Self:
        """Return this catalog with `labelled_images`, which differ only in `split`."""
        if labelled_images["split"].equals(self.images.labelled["split"]):
            return self  # The summaries are still valid.
        return replace(self, images=replace(self.images, labelled=labelled_images))

    def select_source(self, shard: int) -> Deferred[ContainerSource]:
        """Return a source of the images of `shard`, to send with its task."""
        return Deferred(lambda: self.dataset.source.select_rows(self.images.read_shard(shard)))

    def is_in_splits(self, shard: int, scope: Scope) -> bool:
        """Return whether `shard` has, or had, rows in a split of `scope`."""
        if not scope.split or shard in self.shards_in_stored_splits:
            return True
        return not self.shards.get(shard, {}).keys().isdisjoint(scope.split)

    def is_in_scope(self, shard: int, scope: Scope) -> bool:
        """Return whether `shard` passes the shard and split filters of `scope`."""
        return scope.includes(shard=shard) and self.is_in_splits(shard, scope)
