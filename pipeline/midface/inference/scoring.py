"""Apply a model's probes to features."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from midface.inference.arrays import (
    compute_offsets,
    create_number_array,
    create_string_array,
    insert_nulls,
)
from midface.models.model import PROBABILITIES_SUFFIX, LayerKey, Model
from midface.probes.class_metrics import predict_classes
from midface.probes.linear_models import LinearModelBatch, LogisticModel, SoftmaxModel

# Returns one layer's `(face_count, width)` features.
FeatureGetter = Callable[[LayerKey], NDArray[np.float32]]


class ModelScorer:
    """Computes the predictions and tags of all of `model`'s attributes."""

    def __init__(self, model: Model) -> None:
        self.attributes = list(model.attributes)
        self.kinds = {name: probe.kind for name, probe in model.attributes.items()}
        self.classes = {
            name: probe.classes
            for name, probe in model.attributes.items()
            if probe.kind == "categorical"
        }
        self._batch = LinearModelBatch(
            [probe.to_linear_model() for probe in model.attributes.values()]
        )
        thresholds = {
            name: probe.threshold
            for name, probe in model.attributes.items()
            if probe.kind == "binary"
        }
        self._tag_names = create_string_array(list(thresholds))
        self._thresholds = np.array(list(thresholds.values()), np.float64)[:, None]

    def compute_columns(
        self, get_features: FeatureGetter, has_face: NDArray[np.bool_]
    ) -> dict[str, pa.Array]:
        """Return each attribute's columns, and the `tags` column.

        A binary attribute has a probability, and a numeric one a value. A categorical one has a
        class, and a second column with a struct of probabilities.

        Args:
            get_features: Gives a layer's features, for only the rows that have a face.
            has_face: For each output row, whether it has a face. The other rows are null.
        """
        face_count = int(has_face.sum())
        columns = {}
        probabilities = []
        for attribute, model, values in zip(
            self.attributes, self._batch.models, self._batch(get_features, face_count), strict=True
        ):
            if isinstance(model, SoftmaxModel):
                class_indices = create_number_array(predict_classes(values, model.thresholds))
                columns[attribute] = create_string_array(model.classes).take(class_indices)
                columns[attribute + PROBABILITIES_SUFFIX] = pa.StructArray.from_arrays(
                    list(map(create_number_array, values)), model.classes
                )
            else:
                columns[attribute] = create_number_array(values)
            if isinstance(model, LogisticModel):
                probabilities.append(values)
        is_present = np.reshape(probabilities, (len(probabilities), face_count)) >= self._thresholds
        _, tag_indices = is_present.T.nonzero()
        columns["tags"] = pa.ListArray.from_arrays(
            create_number_array(compute_offsets(is_present.sum(axis=0))),
            self._tag_names.take(create_number_array(tag_indices)),
        )
        if face_count == len(has_face):
            return columns
        return {name: insert_nulls(column, has_face) for name, column in columns.items()}
