"""Plan the labels table, and stop a run that would lose many of the stored labels."""

import numpy as np
import polars as pl
import pyarrow as pa

from midface.annotations.cells import encode_signs
from midface.annotations.dataset import Dataset
from midface.errors import InputError
from midface.io.hashing import compute_checksum, compute_fingerprint
from midface.store import layout, parts
from midface.store.parts import Part
from midface.workflow.planner import Planner
from midface.workflow.stages.catalog.assignment import compute_removal_limit
from midface.workflow.stages.catalog.catalog import Catalog


def plan_labels(planner: Planner, catalog: Catalog) -> None:
    """Plan the labels table.

    Raises:
        InputError: Many stored labels are missing from the label file, and the scope has no
            `prune`.
    """
    index, directory = planner.index, layout.get_labels_directory(catalog.name)
    labelled = catalog.labelled_faces.filter(pl.col("split") != "none")
    label_parts = [
        _create_part(layout.get_part_path(directory, file, split), rows, catalog.dataset)
        for (file, split), rows in labelled.partition_by("file", "split", as_dict=True).items()
    ]
    current_paths = {
        part.path for part in label_parts if not index.find_stale_reason(part.path, part.inputs)
    }
    if index.list_paths(directory) - current_paths and not planner.scope.prune:
        _check_lost_labels(planner, catalog)
    planner.add_table(directory, label_parts)


def _create_part(path: str, rows: pl.DataFrame, dataset: Dataset) -> Part:
    labels = rows["labels"].struct.unnest()
    keys = rows["image_id", "face_index"] if dataset.all_faces else rows[["image_id"]]
    columns = {
        column.name: pa.array(column.to_arrow(), pa.string() if column.dtype == pl.String else None)
        for column in (*keys, *labels)
    }
    signs = np.transpose([encode_signs(column) for column in labels if column.dtype == pl.Boolean])
    fingerprint = compute_fingerprint(
        rows["face_key"].to_list(),
        dataset.attributes,
        compute_checksum(signs.tobytes()),
        *((column.name, column.to_list()) for column in labels if column.dtype != pl.Boolean),
    )
    return Part(path, pa.table(columns), {"labels": fingerprint})


def _check_lost_labels(planner: Planner, catalog: Catalog) -> None:
    """Compare each attribute's stored labels with the file's, for the images that still exist.

    A missing row and an empty cell both count. An attribute whose column was removed does not.
    """
    stored_parts = planner.index.list_parts(layout.get_labels_directory(catalog.name))
    if not stored_parts:
        return
    frames = (pl.DataFrame(parts.read_part(planner.store, part).table) for part in stored_parts)
    stored = pl.concat(frames, how="diagonal_relaxed")
    stored = stored.filter(
        catalog.images.table.find_rows(stored["image_id"])["index"].is_not_null()
    )
    rows = catalog.label_rows
    image_ids = pl.concat([stored["image_id"], rows["image_id"]]).unique().sort()
    # Labels are counted by image, since a face's index changes with the detector.
    stored_images, current_images = (
        image_ids.search_sorted(frame["image_id"]).to_numpy() for frame in (stored, rows)
    )
    for labels in rows["labels"].struct.unnest():
        if (attribute := labels.name) not in stored:
            continue
        stored_counts, current_counts = (
            np.bincount(images[column.alias("").is_not_null().to_numpy()], minlength=len(image_ids))
            for images, column in (
                (stored_images, stored.get_column(attribute)),
                (current_images, labels),
            )
        )
        lost_ids = image_ids.gather(
            np.repeat(np.arange(len(image_ids)), (stored_counts - current_counts).clip(min=0))
        )
        stored_count = int(stored_counts.sum())
        if len(lost_ids) > compute_removal_limit(stored_count):
            settings = planner.job.datasets[catalog.name]
            raise InputError(
                f"{len(lost_ids):,} of the {stored_count:,} stored labels of {attribute!r} in "
                f"dataset {catalog.name!r} are missing from "
                f"{settings.labels or settings.images}, such as that of {lost_ids[0]!r}. "
                "Check that the file is complete, or pass --prune to delete those labels."
            )
