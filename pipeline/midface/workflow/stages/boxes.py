"""Find the stored face that each labelled box names."""

from dataclasses import replace

import polars as pl

from midface.annotations.face_matching import resolve_face_indices
from midface.models.detectors import LoadedDetector
from midface.store import layout
from midface.workflow.planner import Planner
from midface.workflow.stages.align.plan import list_stale_faces
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.stored_faces import read_faces


def match_boxes(planner: Planner, catalog: Catalog, detector: LoadedDetector | None) -> Catalog:
    """Return `catalog` with each box's `face_index`, unless its faces are yet to be aligned.

    No step may have been added to `planner` yet.

    Raises:
        InputError: The boxes contradict each other, or nearly none matches a face.
    """
    if not catalog.has_unmatched_boxes:
        return catalog
    if not planner.only_moves_rows and list_stale_faces(
        planner, [catalog], detector, ignore_scope=True
    ):
        return catalog
    faces_parts = planner.index.list_parts(layout.get_faces_directory(catalog.name))
    faces = read_faces(planner.store, faces_parts, catalog.images.labelled)
    faces = faces.select("image_id", "face_index", "box")
    return replace(catalog, label_rows=resolve_face_indices(catalog.label_rows, faces))


def forecast_boxes(catalog: Catalog) -> Catalog:
    """Return `catalog` as if its images' faces were in the order of their label rows."""
    if not catalog.has_unmatched_boxes:
        return catalog
    face_index = pl.int_range(pl.len(), dtype=pl.Int32).over("image_id")
    return replace(catalog, label_rows=catalog.label_rows.with_columns(face_index=face_index))
