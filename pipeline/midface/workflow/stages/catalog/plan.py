"""Plan the catalog and former splits tables."""

import pyarrow as pa

from midface.io.hashing import compute_fingerprint
from midface.store import layout, tables
from midface.store.parts import LazyPart, Part
from midface.workflow.changes import Change
from midface.workflow.context import RunContext
from midface.workflow.planner import Planner
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.catalog.summaries import compute_file_fingerprint


def plan_former_splits(planner: Planner, catalog: Catalog) -> None:
    """Plan the former splits table. It must precede the catalog, which forgets those splits."""
    directory, rows = layout.get_former_splits_directory(catalog.name), catalog.former_splits
    table = rows.to_arrow().cast(tables.FORMER_SPLITS)
    part = Part(
        layout.get_part_path(directory, 0), table, {"splits": compute_fingerprint(rows.rows())}
    )
    planner.add_table(directory, [part] if rows.height else [])


def plan_catalog(planner: Planner, catalog: Catalog) -> None:
    """Plan the catalog table."""
    planner.add_table(layout.get_catalog_directory(catalog.name), create_catalog_parts(catalog))


def create_catalog_parts(catalog: Catalog) -> list[LazyPart]:
    """Return the catalog table, in which deleted images keep a row with no split."""
    return [
        _create_part(catalog, file, summary.fingerprint, includes_deleted=True)
        for file, summary in catalog.images.file_summaries.items()
    ]


def plan_catalog_pruning(planner: Planner, catalog: Catalog) -> None:
    """Plan to drop deleted images from the catalog. No other table may have their rows by then."""
    directory, images = layout.get_catalog_directory(catalog.name), catalog.images
    files = images.deleted_by_file
    catalog_parts = [
        _create_part(catalog, file, compute_file_fingerprint(rows), includes_deleted=False)
        for file in files
        if (rows := images.read_catalog_file(file, includes_deleted=False)).height
    ]

    def write_parts(context: RunContext) -> None:
        for part in catalog_parts:
            context.write_part(part, "images changed")

    planner.add_step((Change(part.path, "images changed") for part in catalog_parts), write_parts)
    empty_paths = {layout.get_part_path(directory, file) for file in files}
    empty_paths -= {part.path for part in catalog_parts}
    planner.add_removal(lambda: empty_paths)


def _create_part(
    catalog: Catalog, file: int, fingerprint: str, *, includes_deleted: bool
) -> LazyPart:
    def read_row_groups() -> list[pa.Table]:
        rows = catalog.images.read_catalog_file(file, includes_deleted=includes_deleted)
        return [rows.to_arrow().cast(tables.CATALOG)]

    path = layout.get_part_path(layout.get_catalog_directory(catalog.name), file)
    return LazyPart(path, read_row_groups, {"images": fingerprint})
