"""Summarize, for the manifest, the overlap between a dataset's test split and the others."""

import polars as pl

from midface.io.hashing import compute_fingerprint
from midface.query.overlaps import find_overlapping_images
from midface.store import layout, parts
from midface.store.manifest import Overlap
from midface.workflow.planned_index import PlannedIndex
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.stored_faces import read_image_hashes

_EXAMPLE_COUNT = 5


def compute_overlap_fingerprint(index: PlannedIndex, dataset: str) -> str:
    """Return the fingerprint of the parts that determine the overlaps of `dataset`."""
    directories = (
        layout.get_catalog_directory(dataset),
        layout.get_faces_directory(dataset),
        layout.get_groups_directory(dataset),
    )
    return compute_fingerprint(
        [
            (part.path, part.digest)
            for directory in directories
            for part in index.list_parts(directory)
        ]
    )


def find_overlaps(index: PlannedIndex, catalog: Catalog) -> dict[str, Overlap]:
    """Return the test images that share a "person", "picture" or "face" with train or val."""
    store, name = index.store, catalog.name
    faces_parts = index.list_parts(layout.get_faces_directory(name), ["train", "val", "test"])
    groups = None
    if groups_part := index.find_part(layout.get_groups_path(name)):
        groups = pl.DataFrame(parts.read_part(store, groups_part).table)
    images = catalog.images.labelled
    pairs = find_overlapping_images(images, read_image_hashes(store, faces_parts, images), groups)
    return {
        kind: Overlap(test_images=frame.height, examples=frame.head(_EXAMPLE_COUNT).rows())
        for kind, frame in pairs.items()
    }
