"""Look up what a model's store knows about the data that `evaluate` scores it on."""

import logging
from dataclasses import dataclass

import polars as pl

from midface.api.output_guard import is_same_file
from midface.errors import JobError
from midface.io.locations import Location
from midface.probes.metrics import Scores
from midface.query.store import Store
from midface.report.clusters import read_cluster_keys
from midface.report.outcomes import FACE_COLUMNS, add_face_index
from midface.store.manifest import DatasetEntry, read_manifest

_logger = logging.getLogger(__name__)

# Pixels. Detections of one image differ by less between devices and precisions.
_MAX_LANDMARK_DIFFERENCE = 1.0


@dataclass(frozen=True)
class ModelOrigin:
    """The dataset of a store on which a model was fitted.

    Attributes:
        store: The store.
        dataset: The dataset's name.
        entry: Its entry in the manifest.
        has_same_images: Whether its `images` is the location that is being evaluated.
    """

    store: Store
    dataset: str
    entry: DatasetEntry
    has_same_images: bool

    def get_test_scores(self, model: str) -> dict[str, float]:
        """Return each attribute's test accuracy or, if it is numeric, its mean absolute error."""
        scores = {
            name: choice.test.accuracy if isinstance(choice.test, Scores) else choice.test.mae
            for name, choice in self.entry.get_choices(model).items()
        }
        return {name: score for name, score in scores.items() if score is not None}

    def read_assignments(self) -> pl.DataFrame | None:
        """Return the store's `image_id`, `split` and `cluster`, if the images are the same."""
        if not self.has_same_images:
            return None
        try:
            return read_cluster_keys(self.store, self.dataset, self.entry, includes_unlabelled=True)
        except JobError as error:
            _logger.debug("The store's splits are unavailable: %s", error)
            return None

    def list_fitted_images(self, predictions: pl.DataFrame) -> list[str]:
        """Return the images of `predictions` that are in the train or val split.

        Ids such as "000001.jpg" recur in unrelated datasets, so an image from another location must
        also have the same landmarks.
        """
        is_fitted = pl.col("split").is_in(["train", "val"])
        is_evaluated = pl.col("image_id").is_in(predictions["image_id"].implode())
        try:
            faces = self.store.faces(dataset=self.dataset).filter(is_fitted, is_evaluated).collect()
        except JobError as error:
            _logger.debug("The store's faces are unavailable: %s", error)
            return []
        if not self.has_same_images:
            evaluated = add_face_index(predictions).select(*FACE_COLUMNS, evaluated="landmarks")
            differences = pl.col("landmarks") - pl.col("evaluated")
            faces = add_face_index(faces).join(evaluated, on=FACE_COLUMNS)
            faces = faces.filter(
                differences.arr.max() < _MAX_LANDMARK_DIFFERENCE,
                differences.arr.min() > -_MAX_LANDMARK_DIFFERENCE,
            )
        return faces["image_id"].unique().sort().to_list()


def find_origin(source: Location, dataset: str | None, images: str) -> ModelOrigin | None:
    """Return the origin of a model, or None if it is exported or its store has no manifest.

    Args:
        source: The store, or the exported model's directory.
        dataset: The store's dataset whose probes the model has, or None for an exported model.
        images: The URL of the images that are being evaluated.
    """
    manifest = read_manifest(source) if dataset else None
    if not dataset or not manifest or dataset not in manifest.datasets:
        return None
    settings = manifest.job.datasets.get(dataset)
    has_same_images = bool(settings and is_same_file(Location(settings.images), Location(images)))
    return ModelOrigin(Store(source), dataset, manifest.datasets[dataset], has_same_images)
