"""Give the labelled images their splits: the user's, the stored ones, or new ones."""

import numpy as np
import polars as pl

from midface.annotations.dataset import Dataset
from midface.annotations.sampling import has_samplings
from midface.annotations.splits import assign_sampled_splits, assign_splits
from midface.store import layout, parts, tables
from midface.workflow.planned_index import PlannedIndex


def assign_image_splits(dataset: Dataset, frame: pl.DataFrame, faces: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with a split for the image of each of `faces`.

    Args:
        dataset: The dataset, which has the splits that the user gave.
        frame: A row for each labelled image.
        faces: Label rows, with each one's `group` and `split`, which is null if it has none.
    """
    groups = _join_groups_in_images(faces)
    if has_samplings(faces):
        generated_ids = dataset.labelled_images.filter(pl.col("split").is_null())["image_id"]
        is_generated = pl.col("image_id").is_in(generated_ids.implode())
        splits = assign_sampled_splits(faces.with_columns(group=groups, is_generated=is_generated))
    else:
        splits = assign_splits(groups, faces["split"])
    return frame.update(faces.select("image_id", split=splits).unique("image_id"), on="image_id")


def update_former_splits(
    index: PlannedIndex, dataset: Dataset, stored_splits: pl.DataFrame
) -> pl.DataFrame:
    """Return the stored table's rows for the images that still exist, plus those that lose a split.

    `stored_splits` has the `image_id` and `split` of those that are stored outside "none".
    """
    stored_parts = index.list_parts(layout.get_former_splits_directory(dataset.name))
    frames = [pl.DataFrame(parts.read_part(index.store, part).table) for part in stored_parts]
    if dataset.labelled_images["split"].has_nulls():  # The user gave no splits.
        staying = dataset.labelled_images.filter(pl.col("split").ne_missing("none"))
        frames.append(stored_splits.join(staying, on="image_id", how="anti"))
    rows = pl.concat([pl.DataFrame(tables.FORMER_SPLITS.empty_table()), *frames])
    rows = rows.unique("image_id", keep="last").sort("image_id")
    return rows.filter(dataset.images.find_rows(rows["image_id"])["index"].is_not_null())


def fill_splits(
    dataset: Dataset, label_rows: pl.DataFrame, *earlier_splits: pl.DataFrame
) -> pl.DataFrame:
    """Return the labelled images. One without a split takes it from the first of `earlier_splits`.

    The other images are assigned now, or wait in "none" if `dataset` needs grouping.
    """
    frame = dataset.labelled_images
    for splits in earlier_splits:
        earlier = frame[["image_id"]].join(splits, on="image_id", how="left", maintain_order="left")
        frame = frame.with_columns(pl.col("split").fill_null(earlier["split"]))
    if (frame["split"].has_nulls() or has_samplings(label_rows)) and not dataset.needs_grouping:
        faces = label_rows.join(frame["image_id", "split"], on="image_id", maintain_order="left")
        return assign_image_splits(dataset, frame, faces)
    return frame.with_columns(pl.col("split").fill_null("none"))


def _join_groups_in_images(faces: pl.DataFrame) -> pl.Series:
    """Return each face's `group`, merged with those that share an image, which has one split."""
    if not faces["image_id"].is_duplicated().any():
        return faces["group"]
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = faces.select(node=pl.col("group").rank("dense") - 1, image="image_id").select(
        "node", neighbour=pl.col("node").first().over("image")
    )
    node_count = faces["group"].n_unique()
    graph = coo_array((np.ones(edges.height), edges.to_numpy().T), (node_count, node_count))
    components = connected_components(graph, directed=False)[1][edges["node"].to_numpy()]
    return faces.select(pl.col("group").min().over(pl.Series(components))).to_series()
