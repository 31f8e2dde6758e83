"""Expose a store's tables as Polars LazyFrames, through `midface.open`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import ValidationError

from midface.config.job import Job
from midface.errors import InputError, UnfinishedError
from midface.io.locations import Location
from midface.query.inventory import Inventory
from midface.query.partitions import Names, Partitions, find_partitions
from midface.query.probes import find_probe
from midface.query.reading import PartReader, join_labels
from midface.query.scan import Reader, scan_partitions
from midface.query.schemas import (
    combine_candidates_schemas,
    combine_labels_schemas,
    combine_predictions_schemas,
    convert_schema,
)
from midface.store import layout, tables
from midface.store.manifest import Manifest, read_manifest
from midface.store.marker import check_store

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

# The tables that a dataset without labels lacks, and their names in messages.
_TABLES_FROM_LABELS = {
    "labels": "labels",
    "groups": "groups",
    "candidates": "results",
    "predictions": "predictions",
}
# In a query over both kinds of dataset, one without `all_faces` has only its subjects.
_DEFAULT_VALUES = {"face_index": 0}


class Matrix(NamedTuple):
    """The result of `Store.matrix`.

    Attributes:
        features: A writable array of shape `(face_count, width)`.
        rows: The other columns of `Store.features`, for the same faces in the same order.
    """

    features: NDArray[np.float32]
    rows: pl.DataFrame


class Store:
    """A read-only view of a store.

    A table's frame ends with its partition keys, and a filter on them opens no file of any other
    partition. Parts are read when the frame is collected, which raises UnfinishedError rather than
    omit a missing part or mix the output of two inconsistent runs, and JobError if one is damaged.

    If a dataset has `all_faces`, its tables have a row for each face, and a `face_index` column. A
    query raises InputError if an attribute has different kinds in two of its datasets.

    Args:
        store: The store's path or fsspec URL.

    Attributes:
        location: The store's root directory.

    Raises:
        InputError: `store` is not a midface store.

    Example:
        >>> store = midface.Store("runs/lfwa")
        >>> smiling = store.predictions(split="test").filter(pl.col("Smiling") > 0.6).collect()
        >>> features, rows = store.matrix("block8", split="train", labels=True)
    """

    def __init__(self, store: str | os.PathLike[str] | Location) -> None:
        self.location = store if isinstance(store, Location) else Location.from_user_path(store)
        if self.location.get_type() != "directory" or not check_store(self.location):
            raise InputError(f"There is no store at {self.location}. Correct the path.")

    def __repr__(self) -> str:
        return f"midface.open({self.location.url!r})"

    @property
    def manifest(self) -> Manifest:
        """The job, and each attribute's selected layer and scores. Each access reads the file.

        Raises:
            InputError: No run has written the manifest yet.
        """
        if (manifest := read_manifest(self.location)) is None:
            raise InputError(f"{self.location} has no manifest yet. `midface run` writes it.")
        return manifest

    def catalog(self, *, dataset: Names = None) -> pl.LazyFrame:
        """Scan the catalog table.

        Args:
            dataset: A name or several names. Defaults to all of the job's datasets.

        Returns:
            A row for each image, with its shard, split and person.

        Raises:
            InputError: A name matches nothing, or no run has written the table yet.
        """
        return self._scan_table(self._find_partitions("catalog", dataset=dataset), tables.CATALOG)

    def labels(self, *, dataset: Names = None, split: Names = None) -> pl.LazyFrame:
        """Scan the labels table.

        Args:
            dataset: A name or several names. Defaults to all of the job's datasets.
            split: A name or several names. Defaults to all splits.

        Returns:
            A row for each labelled face, with a Boolean, String or Float32 column for each binary,
            categorical or numeric attribute. A label is null if it is unknown, or if the dataset
            lacks the attribute.

        Raises:
            InputError: A name matches nothing, or no run has written the table yet.
        """
        partitions = self._find_partitions("labels", dataset=dataset, split=split)
        return self._scan_table(partitions, combine_labels_schemas(partitions))

    def faces(self, *, dataset: Names = None, split: Names = None) -> pl.LazyFrame:
        """Scan the faces table.

        Args:
            dataset: A name or several names. Defaults to all of the job's datasets.
            split: A name or several names. Defaults to all splits.

        Returns:
            A row for each image, with its status, and its face's box and landmarks in pixels.

        Raises:
            InputError: A name matches nothing, or no run has written the table yet.
        """
        partitions = self._find_partitions("faces", dataset=dataset, split=split)
        return self._scan_table(partitions, tables.FACES)

    def groups(self, *, dataset: Names = None) -> pl.LazyFrame:
        """Scan the groups table, which a dataset has if a labelled image has no identity.

        Args:
            dataset: A name or several names. Defaults to all of the job's datasets that have one.

        Returns:
            A row for each labelled image, with its `group`. A test image's `match` is an image in
            train or val whose face closely matches its own.

        Raises:
            InputError: A name matches nothing, or no run has written the table yet.
        """
        return self._scan_table(self._find_partitions("groups", dataset=dataset), tables.GROUPS)

    def predictions(
        self, *, dataset: Names = None, split: Names = None, model: str | None = None
    ) -> pl.LazyFrame:
        """Scan the predictions table.

        Args:
            dataset: A name or several names. Defaults to all of the job's datasets.
            split: A name or several names. Defaults to all splits.
            model: "best" or "fused". Defaults to the one that validation selected for each dataset.

        Returns:
            A row for each image, with its status, each attribute's probability, class or number,
            and its tags. A categorical attribute also has `NAME_probabilities`, a struct with a
            field for each class. The predictions are null for an image with no usable face.

        Raises:
            InputError: A name matches nothing, or no run has written the table yet.
        """
        partitions = self._find_partitions("predictions", model=model, dataset=dataset, split=split)
        source_datasets = {}
        if job := read_recorded_job(self.location):
            for name, settings in job.datasets.items():
                source_datasets[name] = settings.probes_from or name
        if len(partitions.list_values("model")) > 1:
            partitions = self._select_default_models(partitions, source_datasets)
        schema = convert_schema(combine_predictions_schemas(partitions), partitions)
        reader = PartReader(self.location, partitions, source_datasets=source_datasets)
        return scan_partitions(partitions.paths, schema, reader, _DEFAULT_VALUES)

    def results(self, *, dataset: Names = None) -> pl.LazyFrame:
        """Scan the scores of the probes that the manifest selected from: the candidates table.

        Args:
            dataset: A name or several names. Defaults to all of the job's datasets.

        Returns:
            A row for each attribute, backbone, layer and C. `best_of_layer` marks each layer's best
            C, `chosen` the attribute's selected probe, and `near_tie` the rows within one standard
            error of its best validation objective. If an attribute is categorical or numeric, there
            are also `kind` and the regression metrics, such as `val_rmse`.

        Raises:
            InputError: A name matches nothing, or no run has written the table yet.
        """
        partitions = self._find_partitions("candidates", dataset=dataset)
        return self._scan_table(
            partitions, combine_candidates_schemas(partitions), {"kind": "binary"}
        )

    def features(
        self,
        layer: str,
        *,
        backbone: str | None = None,
        dataset: Names = None,
        split: Names = None,
        labels: bool = False,
    ) -> pl.LazyFrame:
        """Scan one layer's features.

        Args:
            layer: The layer's name.
            backbone: The backbone's name. Needed only if several have the layer.
            dataset: A name or several names. Defaults to all of the job's datasets.
            split: A name or several names. Defaults to all splits.
            labels: Whether to add a column of labels for each attribute.

        Returns:
            A row for each usable face. Its `feature` is a Float32 array of the layer's width.

        Raises:
            InputError: A name matches nothing, or `backbone` is needed.
            UnfinishedError: The layer's width differs between datasets.
        """
        return self.scan_layer(self.find_layer(layer, backbone, dataset, split), labels=labels)

    def matrix(
        self,
        layer: str,
        *,
        backbone: str | None = None,
        dataset: Names = None,
        split: Names = None,
        labels: bool = False,
    ) -> Matrix:
        """Read one layer's features into an array that `torch.from_numpy` takes without a copy.

        Args:
            layer: The layer's name.
            backbone: The backbone's name. Needed only if several have the layer.
            dataset: A name or several names. Defaults to all of the job's datasets.
            split: A name or several names. Defaults to all splits.
            labels: Whether to add a column of labels for each attribute.

        Returns:
            `(features, rows)`: a writable float32 array of shape `(face_count, width)`, and a
            DataFrame of the other columns in the same order.

        Raises:
            InputError: A name matches nothing, or `backbone` is needed.
            UnfinishedError: The features come from inconsistent runs.
        """
        frame = self.features(layer, backbone=backbone, dataset=dataset, split=split, labels=labels)
        empty_frame = pl.DataFrame(schema=frame.collect_schema())
        features = np.empty(empty_frame["feature"].to_numpy().shape, np.float32)
        row_frames = [empty_frame.drop("feature")]
        for batch in frame.collect_batches():
            # An in-place resize remaps the array's pages, so the features are never held twice.
            start = len(features)
            features.resize((start + batch.height, features.shape[1]), refcheck=False)
            features[start:] = batch["feature"].to_numpy()
            row_frames.append(batch.drop("feature"))
        return Matrix(features, pl.concat(row_frames))

    def estimator(
        self,
        attribute: str,
        *,
        dataset: str | None = None,
        backbone: str | None = None,
        layer: str | None = None,
        C: float | None = None,
    ) -> "BaseEstimator":
        """Load a single-layer probe as a fitted scikit-learn classifier or regressor.

        Of the probes that match the arguments, it is the attribute's selected one, or else the best
        by validation.

        Args:
            attribute: The attribute's name.
            dataset: The dataset that it was fitted on. Needed only if several have the attribute.
            backbone: The backbone's name. Defaults to any.
            layer: The layer's name. Defaults to any.
            C: The regularization parameter, a value in `results`. Defaults to any.

        Returns:
            An estimator for features as they are stored, of shape `(face_count, width)`.

        Raises:
            InputError: An argument matches no probe, or `dataset` is needed.
            UnfinishedError: A run has replaced the probe since it was scored.
        """
        from midface.probes.estimators import create_estimator

        filters = {"attribute": attribute, "backbone": backbone, "layer": layer, "C": C}
        probe = find_probe(self.location, self.results(dataset=dataset).collect(), filters)
        return create_estimator(probe.to_linear_model(layer))

    def find_layer(
        self, layer: str | None, backbone: str | None, dataset: Names, split: Names
    ) -> Partitions:
        """Find the feature partitions of one layer, for `scan_layer`.

        Args:
            layer: The layer's name, or None for the first backbone's deepest stored layer, which
                is the most specific to a person's identity.
            backbone: The backbone's name, or None for any.
            dataset: A name, several names, or None for all of the job's datasets.
            split: A name, several names, or None for all splits.

        Raises:
            InputError: A name matches nothing, or `layer` is None and the manifest does not order
                the stored layers.
        """
        partitions = self._find_partitions(
            "features", backbone=backbone, layer=layer, dataset=dataset, split=split
        )
        if layer is not None:
            return partitions
        stored_layers = {
            (keys["backbone"], keys["layer"]) for keys in map(layout.parse_keys, partitions.paths)
        }
        manifest = read_manifest(self.location)
        for entry in manifest.datasets.values() if manifest else ():
            for backbone_name, record in entry.backbones.items():
                for layer_name in reversed(list(record.layers)):
                    if (backbone_name, layer_name) in stored_layers:
                        return self.find_layer(layer_name, backbone_name, dataset, split)
        if len(stored_layers) > 1:
            raise InputError(
                f"Set `layer` to one of: {', '.join(partitions.list_values('layer'))}."
            )
        return partitions

    def scan_layer(
        self,
        partitions: Partitions,
        *,
        labels: bool = False,
        backbone_fingerprint: str | None = None,
    ) -> pl.LazyFrame:
        """Scan the features in `partitions`.

        Args:
            partitions: A result of `find_layer`.
            labels: Whether to add a column of labels for each attribute.
            backbone_fingerprint: The one that every part must have when the frame is collected.

        Raises:
            InputError: `partitions` spans several backbones.
            UnfinishedError: The layer's width differs between datasets.
        """
        if len(backbones := partitions.list_values("backbone")) > 1:
            raise InputError(
                "Several backbones have this layer. "
                f"Set `backbone` to one of: {', '.join(backbones)}."
            )
        widths = {sample.width for sample in partitions.samples.values()}
        if len(widths) > 1:
            raise UnfinishedError.from_stale_path(
                partitions.paths[0], "has a different width in other datasets"
            )
        schema = convert_schema(tables.create_features_schema(widths.pop()), partitions)
        expected_fingerprints = {backbones[0]: backbone_fingerprint} if backbone_fingerprint else {}
        reader: Reader = PartReader(self.location, partitions, expected_fingerprints)
        if labels:
            label_partitions = self._find_label_partitions(partitions.list_values("dataset"))
            label_schema = combine_labels_schemas(label_partitions)
            schema = {**schema, **convert_schema(label_schema, partitions)}
            reader = join_labels(reader, PartReader(self.location, label_partitions))
        return scan_partitions(partitions.paths, schema, reader, _DEFAULT_VALUES)

    def _find_partitions(self, table: str, **filters: Names) -> Partitions:
        """A dataset that has left the job is no longer updated, so it matches only by name."""
        try:
            partitions = find_partitions(self.location, table, filters)
        except InputError:
            if job := read_recorded_job(self.location):
                _check_table_applies(job, table, filters["dataset"])
            raise
        if filters["dataset"] is not None or not (job := read_recorded_job(self.location)):
            return partitions
        current_datasets = [
            name
            for name, settings in job.datasets.items()
            if settings.keep_features or table != "features"
        ]
        directories = {
            layout.parse_directory(path)
            for path in partitions.paths
            if layout.parse_keys(path)["dataset"] in current_datasets
        }
        if not directories:
            raise InputError(
                f"The job keeps no such {table}. To read outdated ones, set `dataset` to one of: "
                f"{', '.join(partitions.list_values('dataset'))}."
            )
        return partitions.select_directories(directories)

    def _find_label_partitions(self, datasets: list[str]) -> Partitions:
        """Return the label partitions of those `datasets` that have labels."""
        directories = (self.location / "labels").list_names()
        directories += Inventory(self.location).list_finished_directories("labels")
        labelled_datasets = {layout.parse_keys(path).get("dataset") for path in directories}
        names = [name for name in datasets if name in labelled_datasets]
        return self._find_partitions("labels", dataset=names or datasets, split=None)

    def _select_default_models(
        self, partitions: Partitions, source_datasets: dict[str, str]
    ) -> Partitions:
        """Keep each dataset's default model. One that an exported model tags has only one model."""
        manifest = read_manifest(self.location)
        directories = {}
        for directory in partitions.samples:
            keys = layout.parse_keys(directory)
            name = keys["dataset"]
            entry = manifest.datasets.get(source_datasets.get(name, name)) if manifest else None
            if name not in directories or (entry and entry.default_model == keys["model"]):
                directories[name] = directory
        return partitions.select_directories(set(directories.values()))

    def _scan_table(
        self,
        partitions: Partitions,
        schema: pa.Schema,
        defaults: Mapping[str, object] = _DEFAULT_VALUES,
    ) -> pl.LazyFrame:
        reader = PartReader(self.location, partitions)
        return scan_partitions(
            partitions.paths, convert_schema(schema, partitions), reader, defaults
        )


def open(store: str | os.PathLike[str]) -> Store:
    """Open a store for reading. This imports neither Ray nor PyTorch.

    Args:
        store: The store's path or fsspec URL.

    Returns:
        A read-only view of the store's tables and manifest.

    Raises:
        InputError: `store` is not a midface store.

    Example:
        >>> store = midface.open("runs/lfwa")
        >>> store.results().filter("chosen").select("attribute", "layer").collect()
    """
    return Store(store)


def read_recorded_job(store: Location) -> Job | None:
    """Return the last job of `store`, or None if its record is missing or invalid."""
    try:
        return Job.model_validate_json((store / layout.JOB).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _check_table_applies(job: Job, table: str, dataset: Names) -> None:
    """Raise InputError if `table` needs labels or probes that the datasets in `job` lack."""
    if table not in _TABLES_FROM_LABELS:
        return
    unlabelled_names = [
        name
        for name, settings in job.datasets.items()
        if not settings.has_labels and not (table == "predictions" and settings.probes_from)
    ]
    if dataset is not None:
        names = [dataset] if isinstance(dataset, str) else list(dataset)
        unlabelled_names = [name for name in unlabelled_names if name in names]
    elif len(unlabelled_names) < len(job.datasets):
        return
    if unlabelled_names:
        raise InputError(
            f"Dataset {unlabelled_names[0]!r} has no {_TABLES_FROM_LABELS[table]}, because its job "
            "gives it no labels. Run the job again with --labels."
        )
