"""Read a dataset's middle layers from a store, as one row of principal components for each face."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from midface.errors import InputError, UnfinishedError
from midface.labeling.projection import Matrix, fit_projection
from midface.query.store import Store
from midface.report.outcomes import FACE_COLUMNS
from midface.store.manifest import DatasetEntry

# Where a default layer lies among a backbone's stored layers, from 0 (shallowest) to 1 (deepest).
_RELATIVE_DEPTHS = (0.15, 0.35, 0.7)
_MAX_LAYERS_WITHOUT_SPACING = 5  # Of so few layers, the deepest three are the default.
_MAX_SAMPLE_ROWS = 8000
_MAX_SAMPLE_VALUES = 2**26


class FaceComponents(NamedTuple):
    """The usable faces of a dataset.

    Attributes:
        faces: `image_id`, and `face_index` if the dataset has `all_faces`.
        components: `(face_count, component_count)`, in the same order.
    """

    faces: pl.DataFrame
    components: Matrix


def select_dataset(store: Store, dataset: str | None) -> str:
    """Return `dataset`, or the only dataset of the store's job. Raise InputError otherwise."""
    manifest = store.manifest
    names = [name for name in manifest.datasets if name in manifest.job.datasets]
    if dataset is None and len(names) > 1:
        raise InputError(f"The store has several datasets. Choose one of: {', '.join(names)}.")
    if dataset is None and names:
        return names[0]
    if dataset not in names:
        raise InputError.from_unknown_name("dataset", dataset, names)
    return dataset


def read_face_components(
    store: Store, dataset: str, layers: Sequence[str] | None
) -> FaceComponents:
    """Read the features twice: a sample to fit the projection, and then every face, in batches.

    Args:
        store: The store.
        dataset: The dataset's name.
        layers: The layers' names, or None for up to three middle layers of each backbone.

    Raises:
        InputError: A layer is not stored, or the dataset has no usable face.
        UnfinishedError: A run changes the features while they are read.
    """
    entry = store.manifest.datasets[dataset]
    frames = [
        store.features(layer, backbone=backbone, dataset=dataset)
        for backbone, layer in _select_layers(entry, layers)
    ]
    key_columns = [name for name in FACE_COLUMNS if name in frames[0].collect_schema()]
    faces = frames[0].select(key_columns).collect().rechunk()
    if faces.is_empty():
        raise InputError(
            f"Dataset {dataset!r} has no usable face to label. `midface status` gives the reasons."
        )

    def read_layer(frame: pl.LazyFrame) -> Iterator[tuple[int, Matrix]]:
        start = 0
        for batch in frame.select(*key_columns, "feature").collect_batches():
            if not batch.drop("feature").equals(faces.slice(start, batch.height)):
                break
            yield start, batch["feature"].to_numpy()
            start += batch.height
        if start != faces.height:
            raise UnfinishedError.from_stale_path("A layer", "has other faces than another layer")

    width = sum(frame.head(0).collect()["feature"].to_numpy().shape[1] for frame in frames)
    stride = math.ceil(faces.height / min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES / width))
    projection = fit_projection(
        [
            np.concatenate(
                [batch[-start % stride :: stride].copy() for start, batch in read_layer(frame)]
            )
            for frame in frames
        ]
    )
    components = np.tile(projection.offset, (faces.height, 1))
    for frame, weights in zip(frames, projection.weights, strict=True):
        for start, batch in read_layer(frame):
            components[start : start + len(batch)] += batch @ weights
    return FaceComponents(faces, components)


def _select_layers(entry: DatasetEntry, layers: Sequence[str] | None) -> list[tuple[str, str]]:
    """Return the (backbone, layer) of each layer to read."""
    stored_layers = [
        (backbone, layer) for backbone, record in entry.backbones.items() for layer in record.layers
    ]
    if layers is not None:
        stored_names = [layer for _, layer in stored_layers]
        if unknown_names := [name for name in layers if name not in stored_names]:
            raise InputError.from_unknown_name("layer", unknown_names[0], stored_names)
        if not layers:
            raise InputError("`layers` is empty. Name a layer, or omit it.")
        return [(backbone, layer) for backbone, layer in stored_layers if layer in layers]
    selected_layers = []
    for backbone, record in entry.backbones.items():
        # An identity embedding is trained to ignore most attributes.
        names = [name for name in record.layers if name != record.embedding] or record.layers
        if len(names) > _MAX_LAYERS_WITHOUT_SPACING:
            names = [names[round(depth * (len(names) - 1))] for depth in _RELATIVE_DEPTHS]
        selected_layers += [(backbone, name) for name in names[-3:]]
    return selected_layers
