"""Decide which images are not independent: of each other, or of the training images."""

import polars as pl

from midface.query.overlaps import find_overlapping_images
from midface.query.store import Store
from midface.report.outcomes import FACE_COLUMNS
from midface.store.manifest import DatasetEntry
from midface.vision.face_status import OK


def read_cluster_keys(
    store: Store, dataset: str, entry: DatasetEntry, *, includes_unlabelled: bool = False
) -> pl.DataFrame:
    """Return the `image_id`, `split` and `cluster` of each image of `dataset` outside "none".

    Images with the same `cluster` show one person. Every interval takes its clusters from here.
    If the dataset's faces were grouped one by one, each labelled face has a row, with `face_index`.
    With `includes_unlabelled`, every image in the catalog has a row.
    """
    rows = store.catalog(dataset=dataset)
    if not includes_unlabelled:
        rows = rows.filter(pl.col("split") != "none")
    cluster = pl.coalesce("person", "image_id")
    if entry.grouped_by:
        rows = rows.join(store.groups(dataset=dataset), on="image_id", how="left")
        cluster = pl.coalesce("group", "image_id")
    keys = pl.selectors.by_name(FACE_COLUMNS, require_all=False)
    return rows.select(keys, "split", cluster=cluster).collect()


def find_clusters(faces: pl.DataFrame, cluster_keys: pl.DataFrame) -> pl.Series:
    """Return the cluster of each row of `faces`, or null if `cluster_keys` lacks it."""
    keys = [column for column in FACE_COLUMNS if column in cluster_keys]
    return faces.select(keys).join(cluster_keys, on=keys, how="left", maintain_order="left")[
        "cluster"
    ]


def list_overlapping_images(store: Store, dataset: str, entry: DatasetEntry) -> list[str]:
    """Return the ids of the test images that `entry.overlaps` counts."""
    faces = store.faces(dataset=dataset).filter(pl.col("split") != "none", status=OK)
    if "face_index" in faces.collect_schema():
        faces = faces.filter(face_index=0)
    pairs = find_overlapping_images(
        store.catalog(dataset=dataset).filter(pl.col("split") != "none").collect(),
        faces.select("image_id", picture="look").collect(),
        store.groups(dataset=dataset).collect() if entry.grouped_by else None,
    )
    return [image_id for frame in pairs.values() for image_id in frame["image_id"]]
