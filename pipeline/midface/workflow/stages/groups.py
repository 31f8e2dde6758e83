"""The group stage: find the labelled faces that show one person, and assign the generated split.

Later stages are planned from its result, so a plan that includes it is followed by another.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from midface.annotations.face_keys import compute_face_keys
from midface.annotations.sampling import IS_BIASED, has_samplings
from midface.io.hashing import compute_fingerprint
from midface.models.model import LayerKey
from midface.probes.grouping import UNASSIGNED, FaceEmbeddings, find_groups, find_matches
from midface.store import layout, parts, tables
from midface.store.index import MISSING
from midface.store.manifest import Manifest
from midface.store.parts import Inputs, Part
from midface.workflow.changes import FORCED, NOT_GROUPED, RETRYING_FAILED, Change
from midface.workflow.context import RunContext
from midface.workflow.inputs import JobInputs
from midface.workflow.planned_index import PlannedIndex
from midface.workflow.planner import Planner
from midface.workflow.stages.align.plan import compute_detector_fingerprint
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.catalog.plan import create_catalog_parts
from midface.workflow.stages.catalog.splits import assign_image_splits
from midface.workflow.stages.fit.examples import read_feature_blocks
from midface.workflow.stages.stored_faces import list_missing_faces, read_image_hashes

_METHOD_VERSION = 1


@dataclass(frozen=True)
class Grouping:
    """The work that makes a dataset's groups table current.

    Attributes:
        catalog: The dataset.
        embedding: The layer that identifies people, or None if the job has no face network.
        change: The write of the groups table, which has one part.
    """

    catalog: Catalog
    embedding: LayerKey | None
    change: Change


def find_grouping(planner: Planner, catalog: Catalog, inputs: JobInputs) -> Grouping | None:
    """Return None if the dataset needs no groups table, or if the stored one is current.

    No step may have been added to `planner` yet.
    """
    if not catalog.dataset.needs_grouping:
        return None
    index, path = planner.index, layout.get_groups_path(catalog.name)
    missing_keys = _list_missing_faces(index, catalog)
    reason = index.find_stale_reason(path, _compute_inputs(catalog, inputs, missing_keys))
    if reason == MISSING and is_fitted_without_groups(planner.stored_manifest, catalog.name):
        reason = NOT_GROUPED
    scope = planner.scope
    if scope.force and scope.stage is None:
        reason = reason or FORCED
    if scope.retry_failed and missing_keys:
        reason = reason or RETRYING_FAILED
    if reason is None:
        return None
    return Grouping(catalog, inputs.embedding_layers[catalog.name], Change(path, reason))


def is_fitted_without_groups(manifest: Manifest | None, dataset: str) -> bool:
    """If so, the absence of what grouping needs makes the store stale, and not damaged."""
    entry = manifest.datasets.get(dataset) if manifest else None
    return entry is not None and entry.grouped_by is None


def plan_groups(planner: Planner, grouping: Grouping, inputs: JobInputs) -> None:
    """Plan the groups table, and the splits of the images that have none in the catalog."""
    planner.add_step([grouping.change], partial(_group_faces, planner.index, grouping, inputs))


def plan_groups_removal(planner: Planner, catalog: Catalog) -> None:
    """Plan to remove the groups table of a dataset that no longer needs it."""
    if not catalog.dataset.needs_grouping:
        paths = planner.index.list_paths(layout.get_groups_directory(catalog.name))
        planner.add_removal(lambda: paths)


def join_stored_groups(index: PlannedIndex, catalog: Catalog) -> Catalog:
    """Return `catalog` with the groups of its groups table, which must be current if needed."""
    if not catalog.dataset.needs_grouping:
        return catalog
    part = parts.read_part(index.store, index.get_part(layout.get_groups_path(catalog.name)))
    stored = pl.DataFrame(part.table)
    groups = catalog.labelled_faces["face_key"].replace_strict(
        compute_face_keys(stored), stored["group"]
    )
    return _replace_groups(catalog, groups)


def forecast_groups(index: PlannedIndex, catalog: Catalog) -> Catalog:
    """Return `catalog` with placeholders for the groups and splits that are not computed yet.

    The placeholders differ from every stored group, so whatever depends on groups is stale.
    """
    catalog = _replace_groups(catalog, "unresolved/" + catalog.label_rows["group"])
    return _assign_missing_splits(catalog, _list_missing_faces(index, catalog))


def _replace_groups(catalog: Catalog, groups: pl.Series) -> Catalog:
    return replace(catalog, label_rows=catalog.label_rows.with_columns(group=groups))


def _group_faces(
    index: PlannedIndex, grouping: Grouping, inputs: JobInputs, context: RunContext
) -> None:
    catalog = grouping.catalog
    rows = catalog.labelled_faces
    missing_keys = _list_missing_faces(index, catalog)
    with context.reporter.show_activity("Grouping the faces by person"):
        embeddings = _read_embeddings(index, grouping, rows["face_key"])
        groups = _compute_groups(
            index,
            catalog.name,
            rows,
            embeddings
            if catalog.dataset.has_unknown_people
            else FaceEmbeddings.from_blocks(rows.height, []),
        )
        catalog = _assign_missing_splits(_replace_groups(catalog, groups), missing_keys)
        rows = catalog.labelled_faces
        matches = pl.Series(find_matches(embeddings, (rows["split"] == "test").to_numpy()))
    # The catalog comes first, so that a current groups table implies that every split is stored.
    for part in create_catalog_parts(catalog):
        if reason := index.find_stale_reason(part.path, part.inputs):
            context.write_part(part, reason)
    is_all_faces = catalog.dataset.all_faces
    schema = tables.add_face_index(tables.GROUPS) if is_all_faces else tables.GROUPS
    table = rows.with_columns(match=rows["image_id"].gather(matches.replace(-1, None)))
    if is_all_faces:  # The catalog shows only the subjects who are on both sides.
        is_fitted = pl.col("split").is_in(["train", "val"])
        counterpart = pl.col("image_id").filter(is_fitted).first().over("person")
        is_known_test_face = (pl.col("split") == "test") & pl.col("person").is_not_null()
        table = table.with_columns(
            match=pl.coalesce(pl.when(is_known_test_face).then(counterpart), "match")
        )
    part_inputs = _compute_inputs(catalog, inputs, missing_keys)
    context.write_part(
        Part(grouping.change.path, table[schema.names].to_arrow().cast(schema), part_inputs),
        grouping.change.reason,
    )
    context.reporter.print_note(
        f"Group: {rows.height:,} labelled {'faces' if is_all_faces else 'images'} of "
        f"dataset {catalog.name!r} in {groups.n_unique():,} groups"
    )


def _read_embeddings(
    index: PlannedIndex, grouping: Grouping, face_keys: pl.Series
) -> FaceEmbeddings:
    """Read the embeddings of those `face_keys` that are stored. With no layer, there are none."""
    if grouping.embedding is None:
        return FaceEmbeddings.from_blocks(len(face_keys), [])
    catalog = grouping.catalog
    shards = set(catalog.labelled_faces["shard"].unique())
    directory = layout.get_features_directory(*grouping.embedding, catalog.name)
    feature_parts = [
        part for part in index.list_parts(directory) if layout.parse_shard(part.path) in shards
    ]
    blocks = read_feature_blocks(index.store, face_keys.to_list(), feature_parts)
    return FaceEmbeddings.from_blocks(len(face_keys), blocks)


def _compute_groups(
    index: PlannedIndex, dataset: str, rows: pl.DataFrame, embeddings: FaceEmbeddings
) -> pl.Series:
    """Return each row's group, which is named after its first face."""
    faces_parts = index.list_parts(layout.get_faces_directory(dataset))
    hashes = read_image_hashes(index.store, faces_parts, rows)
    rows = rows.join(hashes, on="image_id", how="left", maintain_order="left").with_row_index()
    rows = rows.with_columns(picture=pl.format("{}#{}", "picture", "face_index"))
    links = []
    for key in ("person", "picture"):
        # Rows of one key are linked within each split, and unassigned ones to any split.
        keyed_rows = rows.drop_nulls(key).sort(pl.col("split") == "none", maintain_order=True)
        for window in ([key, "split"], [key]):
            links.append(keyed_rows.select("index", other=pl.col("index").first().over(window)))
    split_codes = {split: code for code, split in enumerate(layout.SPLITS)} | {"none": UNASSIGNED}
    group_indices = find_groups(
        embeddings,
        rows["split"].replace_strict(split_codes, return_dtype=pl.Int64).to_numpy(),
        pl.concat(links).to_numpy().astype(np.int64),
    )
    return rows.select(pl.col("face_key").first().over(pl.Series(group_indices))).to_series()


def _assign_missing_splits(catalog: Catalog, missing_keys: list[str]) -> Catalog:
    """An image of an unknown person stays in "none" until it has a face to be grouped by."""
    is_groupable = pl.col("person").is_not_null() | ~pl.col("face_key").is_in(missing_keys)
    rows = catalog.labelled_faces.filter(is_groupable | (pl.col("split") != "none"))
    rows = rows.with_columns(pl.col("split").replace("none", None))
    return catalog.replace_splits(
        assign_image_splits(catalog.dataset, catalog.images.labelled, rows)
    )


def _list_missing_faces(index: PlannedIndex, catalog: Catalog) -> list[str]:
    faces_parts = index.list_parts(layout.get_faces_directory(catalog.name))
    return list_missing_faces(index.store, faces_parts, catalog.labelled_faces)


def _compute_inputs(catalog: Catalog, inputs: JobInputs, missing_keys: list[str]) -> Inputs:
    """Fingerprint what determines the embeddings, since their parts change when rows move."""
    rows, name = catalog.labelled_faces, catalog.name
    embedding = inputs.embedding_layers[name]
    backbone_fingerprint = embedding and inputs.extracted_backbones[name][embedding[0]].fingerprint

    def hash_columns(*columns: str) -> str:
        return compute_fingerprint(*(rows[column].to_list() for column in columns))

    # A face that becomes biased leaves the test split.
    biased_keys = rows.filter(IS_BIASED)["face_key"].to_list() if has_samplings(rows) else []
    samplings = {"samplings": compute_fingerprint(biased_keys)} if biased_keys else {}
    return samplings | {
        "labelled images": hash_columns("face_key", "file_version", "landmarks"),
        "splits": hash_columns("split"),
        "identities": hash_columns("person"),
        "faces": compute_fingerprint(
            compute_detector_fingerprint(catalog, inputs.detectors[name]), missing_keys
        ),
        "face network": compute_fingerprint(
            _METHOD_VERSION, backbone_fingerprint, embedding and embedding[1]
        ),
    }
