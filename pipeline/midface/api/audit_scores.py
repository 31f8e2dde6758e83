"""Compute out-of-fold scores for a store's labelled faces, from its stored features."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from midface.annotations.face_keys import compute_face_keys
from midface.annotations.splits import assign_folds
from midface.models.model import LayerKey
from midface.probes.matrix import FeatureBlocks, StandardizedMatrix, select_matrix_dtype
from midface.probes.out_of_fold import compute_out_of_fold_scores
from midface.query.store import Store
from midface.report.clusters import find_clusters, read_cluster_keys
from midface.report.outcomes import FACE_COLUMNS, get_values
from midface.store.manifest import Choice, DatasetEntry
from midface.vision.engines.openvino_engine import cpu_has_bfloat16
from midface.vision.face_status import OK

MAX_LAYER_COUNT = 4
_MAX_MATRIX_BYTES = 2**30  # A larger matrix is in a temporary file.
_MAX_BLOCK_SCORES = 10_000_000  # Of one layer, for the attributes that are scored together.


@dataclass(frozen=True)
class LabelledFaces:
    """The labelled faces of one dataset that have features.

    Attributes:
        store: The store.
        dataset: The dataset's name.
        rows: Its rows of the labels table.
        folds: The fold of each row. One person's faces have one fold.
        unusable_count: How many labelled faces have no features, and so no row.
    """

    store: Store
    dataset: str
    rows: pl.DataFrame
    folds: NDArray[np.int8]
    unusable_count: int

    @property
    def keys(self) -> pl.DataFrame:
        """The `image_id` and, with `all_faces`, the `face_index` of each row."""
        return self.rows.select(name for name in FACE_COLUMNS if name in self.rows)


@dataclass(frozen=True)
class AuditTarget:
    """One attribute to audit.

    Attributes:
        name: The attribute's name.
        choice: Its entry in the manifest.
        values: Its label of each row, as a class index or a number. NaN is unlabelled.
        c_by_layer: The layers to blend, with the C that validation selected for each.
    """

    name: str
    choice: Choice
    values: NDArray[np.float32]
    c_by_layer: dict[LayerKey, float]

    @property
    def output_count(self) -> int:
        return max(1, len(self.choice.classes))

    def create_targets(self) -> NDArray[np.float32]:
        """Return the solver's `(output_count, row_count)` targets."""
        if self.choice.kind == "numeric":
            return ((self.values - np.nanmean(self.values)) / np.nanstd(self.values))[None]
        classes = np.arange(self.output_count) if self.choice.classes else np.ones(1)
        signs = np.where(self.values == classes[:, None], np.float32(1), np.float32(-1))
        return np.where(np.isnan(self.values), np.nan, signs)


def read_labelled_faces(store: Store, dataset: str, entry: DatasetEntry) -> LabelledFaces:
    """Return the labelled faces of `dataset`, from every split."""
    labels = store.labels(dataset=dataset).collect()
    keys = [name for name in FACE_COLUMNS if name in labels]
    faces = store.faces(dataset=dataset).filter(pl.col("split") != "none", status=OK)
    rows = labels.join(faces.select(keys).collect(), on=keys, how="semi").sort(keys)
    people = find_clusters(rows, read_cluster_keys(store, dataset, entry))
    folds = assign_folds(people.fill_null(rows["image_id"])).to_numpy()
    return LabelledFaces(store, dataset, rows, folds, labels.height - rows.height)


def create_target(
    faces: LabelledFaces, name: str, entry: DatasetEntry, results: pl.DataFrame
) -> AuditTarget:
    """Return the attribute `name`. `results` has the best C of each attribute and layer."""
    choice, labels = entry.attributes[name], get_values(faces.rows, name)
    if choice.kind == "categorical":
        indices = {class_name: index for index, class_name in enumerate(choice.classes)}
        labels = labels.replace_strict(indices, default=None, return_dtype=pl.Int32)
    rows = results.filter(attribute=name).select("backbone", "layer", "C").iter_rows()
    c_by_layer = {(backbone, layer): c for backbone, layer, c in rows}
    layers = [(choice.backbone, choice.layer)]
    if entry.fused and name in entry.fused.attributes:
        shares = sorted(entry.fused.attributes[name].layers, key=lambda layer: -layer.share)
        layers = [(layer.backbone, layer.layer) for layer in shares[:MAX_LAYER_COUNT]]
    values = labels.cast(pl.Float32).fill_null(np.nan).to_numpy()
    return AuditTarget(name, choice, values, {key: c_by_layer.get(key, choice.C) for key in layers})


def score_targets(
    faces: LabelledFaces, targets: Sequence[AuditTarget], on_progress: Callable[[int], None]
) -> Iterator[tuple[AuditTarget, NDArray[np.float32]]]:
    """Yield each target with its out-of-fold scores `(layer_count, output_count, row_count)`.

    One layer is in memory at a time. `on_progress` gets each count of (target, layer) pairs done.
    """
    row_indices = {key: index for index, key in enumerate(compute_face_keys(faces.keys))}
    for block in _divide_into_blocks(targets, len(faces.folds)):
        scores = defaultdict[str, list[NDArray[np.float32]]](list)
        for layer in dict.fromkeys(layer for target in block for layer in target.c_by_layer):
            layer_targets = [target for target in block if layer in target.c_by_layer]
            for name, values in _score_layer(faces, row_indices, layer, layer_targets).items():
                scores[name].append(values)
            on_progress(len(layer_targets))
        for target in block:
            yield target, np.stack(scores.pop(target.name))


def _divide_into_blocks(
    targets: Sequence[AuditTarget], row_count: int
) -> Iterator[list[AuditTarget]]:
    block: list[AuditTarget] = []
    for target in targets:
        output_count = sum(item.output_count for item in (*block, target))
        if block and output_count * row_count > _MAX_BLOCK_SCORES:
            yield block
            block = []
        block.append(target)
    yield block


def _score_layer(
    faces: LabelledFaces, row_indices: dict[str, int], layer: LayerKey, targets: list[AuditTarget]
) -> dict[str, NDArray[np.float32]]:
    """Return the scores `(output_count, row_count)` of each of `targets`, by its name."""
    groups = defaultdict[tuple[bool, float], list[AuditTarget]](list)
    for target in targets:
        groups[target.choice.kind == "numeric", target.c_by_layer[layer]].append(target)
    features = faces.store.features(layer[1], backbone=layer[0], dataset=faces.dataset)
    width = pl.Series(dtype=features.collect_schema()["feature"]).to_numpy().shape[1]
    shape, dtype = (len(row_indices), width), torch.float32
    if not any(is_numeric for is_numeric, _ in groups):
        dtype = select_matrix_dtype(shape, max(c for _, c in groups), "cpu", cpu_has_bfloat16)
    blocks = _read_blocks(features.filter(pl.col("split") != "none"), row_indices)
    matrix = StandardizedMatrix(blocks, shape, dtype=dtype, memory_bytes=_MAX_MATRIX_BYTES)
    scores: dict[str, NDArray[np.float32]] = {}
    for (is_numeric, c), group in groups.items():
        labels = np.concatenate([target.create_targets() for target in group])
        outputs = compute_out_of_fold_scores(matrix, labels, faces.folds, c, is_numeric=is_numeric)
        stops = np.cumsum([target.output_count for target in group])
        scores |= dict(
            zip([item.name for item in group], np.split(outputs, stops[:-1]), strict=True)
        )
    return scores


def _read_blocks(features: pl.LazyFrame, row_indices: dict[str, int]) -> FeatureBlocks:
    for batch in features.collect_batches():
        rows = np.array([row_indices.get(key, -1) for key in compute_face_keys(batch)], np.int64)
        yield rows[rows >= 0], batch["feature"].to_numpy()[rows >= 0]
