"""Score a stored layer on face verification: whether two images show the same person."""

import os
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
import polars as pl

from midface.annotations.name_matching import ImageMatcher
from midface.annotations.pairs import Pairs, read_pairs
from midface.errors import InputError, UnfinishedError
from midface.io.locations import resolve_path
from midface.probes.verification import classify_pairs, estimate_accuracy
from midface.query.store import Store
from midface.vision.face_status import OK

_NO_ROW = -1


@dataclass(frozen=True)
class Verification:
    """The result of `midface.verify`. Its fields are the keys of `midface verify --json`.

    Attributes:
        accuracy: The mean of `folds`, from 0 to 1.
        standard_error: The standard error of that mean.
        pairs: The number of pairs.
        faceless_pairs: The number of pairs in which an image has no usable face. They are
            classified as different people.
        folds: The accuracy on each fold, from 0 to 1.
        dataset: The dataset that contains the images.
        backbone: The backbone that was scored.
        layer: The layer that was scored.
        interval: The bounds of the 95% confidence interval of `accuracy`.
    """

    accuracy: float
    standard_error: float
    pairs: int
    faceless_pairs: int
    folds: list[float]
    dataset: str
    backbone: str
    layer: str
    interval: tuple[float, float]


def verify(
    store: Store | str | os.PathLike[str],
    pairs: str | os.PathLike[str],
    *,
    layer: str | None = None,
    backbone: str | None = None,
    dataset: str | None = None,
) -> Verification:
    """Score a layer's stored features on LFW's ten-fold pair protocol.

    Args:
        store: An open store, or its path or fsspec URL.
        pairs: The path or URL of a file in the format of LFW's pairs.txt.
        layer: The layer to score. Defaults to the first backbone's deepest stored layer.
        backbone: The layer's backbone. Needed only if several have the layer.
        dataset: The dataset to use. Needed only if several contain all of the images.

    Returns:
        The accuracy over the folds, and the dataset, backbone and layer that were used.

    Raises:
        InputError: `pairs` is invalid, a name matches nothing or is ambiguous, no dataset contains
            all of the images, or fewer than two folds have a pair with two faces.
        UnfinishedError: Some of the images have no features yet.
    """
    store = store if isinstance(store, Store) else Store(store)
    pair_list = read_pairs(resolve_path(os.fspath(pairs)))
    dataset, image_ids = _match_images(store, pair_list, dataset)
    partitions = store.find_layer(layer, backbone, dataset, None)
    is_paired = pl.col("image_id").is_in(list(set(image_ids)))
    features = store.scan_layer(partitions).filter(is_paired)
    if "face_index" in features.collect_schema():
        features = features.filter(face_index=0)  # A pair compares the subjects of its images.
    rows = features.select("image_id", "feature").collect()
    failures = store.faces(dataset=dataset).filter(is_paired, pl.col("status") != OK).collect()
    row_by_id = {image_id: index for index, image_id in enumerate(rows["image_id"])}
    if pending_ids := set(image_ids).difference(row_by_id, failures["image_id"]):
        raise UnfinishedError(
            f"{len(pending_ids):,} of the pairs' images have no features yet. "
            "Run `midface run` first."
        )
    row_indices = np.array([row_by_id.get(name, _NO_ROW) for name in image_ids]).reshape(-1, 2)
    is_usable = np.all(row_indices != _NO_ROW, axis=1)
    if len(set(pair_list.folds[is_usable])) < 2:
        raise InputError(
            "Fewer than two folds have a pair with two usable faces. "
            "See the `status` column of the faces table."
        )
    predictions = classify_pairs(
        rows["feature"].to_numpy()[row_indices],
        is_usable,
        pair_list.is_same_person,
        pair_list.folds,
    )
    is_correct, folds = predictions == pair_list.is_same_person, pair_list.folds
    accuracies = [float(is_correct[folds == fold].mean()) for fold in np.unique(folds)]
    people = np.array([[name.partition("/")[0] for name in pair] for pair in pair_list.names])
    estimate = estimate_accuracy(is_correct, folds, people)
    return Verification(
        accuracy=fmean(accuracies),
        standard_error=stdev(accuracies) / len(accuracies) ** 0.5,
        pairs=len(is_usable),
        faceless_pairs=int((~is_usable).sum()),
        folds=accuracies,
        dataset=dataset,
        backbone=partitions.list_values("backbone")[0],
        layer=partitions.list_values("layer")[0],
        interval=(estimate.low, estimate.high),
    )


def _match_images(store: Store, pairs: Pairs, dataset: str | None) -> tuple[str, list[str]]:
    """Return the dataset that contains every image, and their ids in it, two for each pair."""
    names = [name for pair in pairs.names for name in pair]
    catalog = store.catalog(dataset=dataset).drop_nulls("split").select("dataset", "image_id")
    ids_by_dataset = {}
    for (dataset_name,), rows in catalog.collect().partition_by("dataset", as_dict=True).items():
        # The images may be nested deeper in the dataset, as in lfw/NAME/NAME_0001.jpg.
        id_by_suffix = {
            "/".join(image_id.split("/")[-2:]): image_id for image_id in rows["image_id"]
        }
        matcher = ImageMatcher(dataset_name, id_by_suffix)
        if len(id_by_suffix) == rows.height:
            ids_by_dataset[dataset_name] = [
                id_by_suffix.get(matcher.find_image(name) or "") for name in names
            ]
    complete_matches = {
        dataset_name: [image_id for image_id in ids if image_id]
        for dataset_name, ids in ids_by_dataset.items()
        if all(ids)
    }
    if len(complete_matches) > 1:
        raise InputError(
            "Several datasets contain these images. "
            f"Set `dataset` to one of: {', '.join(complete_matches)}."
        )
    if not complete_matches:
        closest_ids = min(
            ids_by_dataset.values(), key=lambda ids: ids.count(None), default=[None] * len(names)
        )
        missing_names = {
            name for name, image_id in zip(names, closest_ids, strict=True) if image_id is None
        }
        raise InputError(
            f"The store lacks {len(missing_names):,} of the pairs' images, such as "
            f"{min(missing_names)!r}. Run a job on all of LFW: images with no label row get "
            "features too."
        )
    return complete_matches.popitem()
