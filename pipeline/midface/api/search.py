"""Rank a store's faces by attributes, or by similarity to an image."""

import os
import re
from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.api.search_conditions import Conditions, parse_conditions, select_column
from midface.errors import InputError
from midface.io.locations import Location, is_url
from midface.models.model import MODEL_FILE, read_model
from midface.models.pretrained import locate_model
from midface.query.inventory import create_missing_parts_error
from midface.query.partitions import Names, Partitions
from midface.query.store import Store
from midface.sources.arguments import ImageArgument, open_arguments
from midface.store import layout, parts, tables
from midface.store.manifest import read_manifest

_KEY_COLUMNS = ("image_id", "face_index", "dataset", "split")  # Only some stores have face_index.
_STORED_FACE = re.compile(r"(.+?) ?#([0-9]{1,9})", re.DOTALL)


def search(
    store: Store | str | os.PathLike[str],
    *,
    wanted: str | Sequence[str] = (),
    unwanted: str | Sequence[str] = (),
    like: ImageArgument | None = None,
    layer: str | None = None,
    backbone: str | None = None,
    dataset: Names = None,
    split: Names = None,
    model: str | None = None,
    top: int = 20,
) -> pl.DataFrame:
    """Return a store's best-matching faces.

    A condition is a yes/no attribute ("Smiling"), a class ("hair=blond") or a comparison
    ("age>=40"). Without `like`, a face's score is the product of p for each attribute or class in
    `wanted` and 1 - p for each in `unwanted`, and the comparisons filter. With `like`, the score
    is the cosine similarity, and all conditions filter.

    Args:
        store: A store, or its path or URL.
        wanted: Conditions that a face should satisfy. Classes of one attribute are alternatives.
        unwanted: Conditions that it should not satisfy.
        like: An image that faces should resemble, the id of a stored image, or a stored face as
            "IMAGE_ID#FACE_INDEX".
        layer: The layer in which to compare with `like`. The default is the deepest.
        backbone: The backbone of `layer`, if several have one of that name.
        dataset: The datasets to search. The default is all.
        split: The splits to search. The default is all.
        model: "best" or "fused". The default is the one that validation prefers.
        top: How many faces to return.

    Returns:
        `image_id`, `dataset`, `split`, `score` and each named attribute, by descending score.
        `face_index` follows `image_id` if a dataset has `all_faces`.

    Raises:
        InputError: The arguments conflict or name something that the store lacks.

    Example:
        >>> midface.search("runs/celeba", wanted="Smiling", unwanted="Eyeglasses", top=5)
        >>> midface.search("runs/people", wanted=["hair=blond", "age>=40"])
    """
    store = store if isinstance(store, Store) else Store(store)
    required = [wanted] if isinstance(wanted, str) else list(wanted)
    excluded = [unwanted] if isinstance(unwanted, str) else list(unwanted)
    if not (required or excluded or like is not None):
        raise InputError("Give attributes to search for, or an image that faces should be like.")
    if conflicts := set(required) & set(excluded):
        raise InputError(f"{min(conflicts)!r} is both wanted and unwanted.")
    if like is None and (layer or backbone):
        raise InputError("`layer` and `backbone` set where similarity is measured. Add `like`.")
    if model is not None and not (required or excluded):
        raise InputError("`model` has no effect without attributes. Add some, or omit `model`.")
    if top < 1:
        raise InputError(f"`top` must be at least 1, got {top}.")
    conditions = Conditions()
    if required or excluded:
        hits = store.predictions(dataset=dataset, split=split, model=model)
        numeric_attributes = _list_numeric_attributes(store, dataset)
        conditions = parse_conditions(required, excluded, hits.collect_schema(), numeric_attributes)
        is_predicted = (select_column(name).is_not_null() for name in conditions.attributes)
        hits = hits.filter(*is_predicted, *conditions.comparisons)
    if like is None:
        hits = hits.with_columns(score=reduce(mul, conditions.probabilities, pl.lit(1, pl.Float64)))
    else:
        partitions = store.find_layer(layer, backbone, dataset, split)
        similarities = _compute_similarities(store, like, partitions)
        if conditions.attributes:
            matches = hits.filter(True, *conditions.decisions)
            # A table has `face_index` if any of its datasets needs it.
            common_keys = set(_list_keys(similarities)).intersection(_list_keys(matches))
            similarities = similarities.join(matches, on=sorted(common_keys))
        hits = similarities
    keys = _list_keys(hits)
    ranked = hits.select(*keys, "score", *map(select_column, conditions.attributes)).sort(
        -pl.col("score"), *conditions.sort_keys, "dataset", *keys[:-2]
    )
    return ranked.head(top).collect(engine="streaming")


def _list_keys(frame: pl.LazyFrame) -> list[str]:
    schema = frame.collect_schema()
    return [name for name in _KEY_COLUMNS if name in schema]


def _list_numeric_attributes(store: Store, dataset: Names) -> set[str]:
    """Return the numeric attributes of the probes that predict for the selected datasets."""
    if not (manifest := read_manifest(store.location)):
        return set()
    job = manifest.job
    attributes: set[str] = set()
    for name in [dataset] if isinstance(dataset, str) else dataset or job.datasets:
        settings = job.datasets.get(name)
        if settings and (model_path := job.get_exported_model_path(name)):
            model = read_model(locate_model(model_path) / MODEL_FILE)
            kinds = {key: probe.kind for key, probe in model.attributes.items()} if model else {}
        else:
            entry = manifest.datasets.get((settings and settings.probes_from) or name)
            kinds = {key: choice.kind for key, choice in entry.attributes.items()} if entry else {}
        attributes.update(key for key, kind in kinds.items() if kind == "numeric")
    return attributes


def _compute_similarities(
    store: Store, like: ImageArgument, partitions: Partitions
) -> pl.LazyFrame:
    if isinstance(like, str) and not is_url(like) and not Location.from_user_path(like).get_type():
        query, backbone_fingerprint = _read_stored_query(store, like, partitions)
    else:
        query, backbone_fingerprint = _compute_query(store, like, partitions)

    def compute_cosines(features: pl.Series) -> pl.Series:
        matrix = features.to_numpy().reshape(-1, len(query))
        norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) * np.linalg.norm(query)
        return pl.Series(matrix @ query / np.maximum(norms, 1e-30), dtype=pl.Float64)

    score = pl.col("feature").map_batches(compute_cosines, pl.Float64, is_elementwise=True)
    features = store.scan_layer(partitions, backbone_fingerprint=backbone_fingerprint)
    return features.select(*_list_keys(features), score=score)


def _read_stored_query(
    store: Store, name: str, partitions: Partitions
) -> tuple[NDArray[np.float32], str]:
    """Return a stored face's features, and the fingerprint of the backbone that made them."""
    image_id, face_index = name, 0
    rows = _find_catalog_rows(store, image_id)
    if not rows and (match := _STORED_FACE.fullmatch(name)):
        image_id, face_index = match[1], int(match[2])
        rows = _find_catalog_rows(store, image_id)
    rows = [row for row in rows if row["dataset"] in partitions.list_values("dataset")] or rows
    if len(rows) != 1:
        problem = "names images in several datasets" if rows else "is no file, and no stored image"
        raise InputError(f"{name!r} {problem}. Give the image's path.")
    (row,) = rows
    directory = layout.get_features_directory(*_get_layer_key(partitions), row["dataset"])
    path = layout.get_part_path(directory, row["shard"], row["split"])
    part = parts.read_part_if_valid(store.location, path)
    if not part and path in partitions.expected_parts:
        raise create_missing_parts_error(store.location, [path])
    keys = tables.select_key_columns(part.table).to_pylist() if part else []
    faces = [(key["image_id"], key.get("face_index", 0)) for key in keys]
    if not part or (image_id, face_index) not in faces:
        raise InputError(f"The store has no features of {name!r}. See its faces table.")
    features = tables.read_feature_matrix(part.table)[faces.index((image_id, face_index))]
    return features, part.inputs["backbone"]


def _find_catalog_rows(store: Store, image_id: str) -> list[dict[str, Any]]:
    return store.catalog().filter(image_id=image_id).drop_nulls("split").collect().to_dicts()


def _compute_query(
    store: Store, image: ImageArgument, partitions: Partitions
) -> tuple[NDArray[np.float32], str]:
    """Return a new image's features, and the fingerprint of the backbone that made them."""
    from midface.api.query_features import compute_query_features  # It imports PyTorch.

    manifest, source, key = store.manifest, open_arguments(image), _get_layer_key(partitions)
    if len(source) != 1:
        raise InputError(f"`like` must be one image, got {len(source):,}.")
    for dataset in partitions.list_values("dataset"):
        if (entry := manifest.datasets.get(dataset)) and key[0] in entry.backbones:
            features = compute_query_features(source, store.location, manifest, dataset, key)
            return features, entry.backbones[key[0]].recipe
    raise InputError("The manifest does not record this backbone yet. Run `midface run` first.")


def _get_layer_key(partitions: Partitions) -> tuple[str, str]:
    return partitions.list_values("backbone")[0], partitions.list_values("layer")[0]
