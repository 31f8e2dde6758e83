"""Define the linear models that map features to an attribute's predictions."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from midface.probes.calibration import sigmoid, softmax

LayerWeights = Mapping[Any, NDArray[np.floating]]


@dataclass(frozen=True)
class LogisticModel:
    """A binary attribute's model on the features of one or more layers.

    Attributes:
        weights: The weights `(width,)` of each layer.
        offset: The intercept. The logit is this plus each layer's `weights @ features`.
        threshold: The minimum probability of a positive prediction.
    """

    weights: LayerWeights
    offset: float
    threshold: float

    def apply_activation(self, outputs: NDArray[np.float64]) -> NDArray[np.float32]:
        """Map `outputs` of shape `(1, face_count)` to probabilities `(face_count,)`."""
        return sigmoid(outputs[0]).astype(np.float32)


@dataclass(frozen=True)
class SoftmaxModel:
    """A categorical attribute's model on the features of one or more layers.

    Attributes:
        weights: The weights `(class_count, width)` of each layer.
        offset: Each class's intercept.
        classes: The class names, sorted.
        thresholds: The prediction is the class with the highest `probability / threshold`.
        priors: Each class's fraction of the train labels.
    """

    weights: LayerWeights
    offset: Sequence[float]
    classes: Sequence[str]
    thresholds: Sequence[float]
    priors: Sequence[float]

    def apply_activation(self, outputs: NDArray[np.float64]) -> NDArray[np.float32]:
        """Map `outputs` of shape `(class_count, face_count)` to probabilities of that shape."""
        return softmax(outputs).astype(np.float32)


@dataclass(frozen=True)
class RegressionModel:
    """A numeric attribute's model on the features of one or more layers.

    Attributes:
        weights: The weights `(width,)` of each layer.
        offset: The intercept. The prediction is this plus each layer's `weights @ features`.
        mean: The mean of the train labels.
    """

    weights: LayerWeights
    offset: float
    mean: float

    def apply_activation(self, outputs: NDArray[np.float64]) -> NDArray[np.float32]:
        """Map `outputs` of shape `(1, face_count)` to predictions `(face_count,)`."""
        values: NDArray[np.float32] = outputs[0].astype(np.float32)
        return values


LinearModel = LogisticModel | SoftmaxModel | RegressionModel


class LinearModelBatch:
    """Linear models that are evaluated together, with one matrix product for each layer.

    A SoftmaxModel has an output for each class, and any other model has one output. Sums are in
    float64, so that a float32 result does not depend on the batch of faces.

    Attributes:
        models: The models.
        offsets: `(output_count, 1)`.
        output_indices: For each layer, the indices of the outputs that read it.
        weights: For each layer, those outputs' weights `(len(output_indices[layer]), width)`.
    """

    def __init__(self, models: Sequence[LinearModel]) -> None:
        self.models = models
        offsets = [np.atleast_1d(model.offset) for model in models]
        self.offsets = np.concatenate([[], *offsets])[:, None]
        self._output_ranges = list(pairwise(accumulate(map(len, offsets), initial=0)))
        self.output_indices: dict[Any, list[int]] = defaultdict(list)
        layer_weights = defaultdict(list)
        for model, (start, stop) in zip(models, self._output_ranges, strict=True):
            for layer, weights in model.weights.items():
                self.output_indices[layer] += range(start, stop)
                layer_weights[layer].append(weights)
        self.weights = {
            layer: np.vstack(layer_weights[layer], dtype=np.float64)
            for layer in sorted(layer_weights)
        }

    def __call__(
        self, get_features: Callable[[Any], NDArray[np.float32]], face_count: int
    ) -> list[NDArray[np.float32]]:
        """Apply every model to every face.

        Args:
            get_features: Returns a layer's `(face_count, width)`. It is called once for each layer,
                unless `face_count` is 0.
            face_count: The number of faces.

        Returns:
            The result of each model's `apply_activation`.
        """
        outputs = np.repeat(self.offsets, face_count, axis=1)
        if face_count:
            for layer, weights in self.weights.items():
                outputs[self.output_indices[layer]] += weights @ get_features(layer).T
        return self.apply_activations(outputs)

    def apply_activations(self, outputs: NDArray[np.float64]) -> list[NDArray[np.float32]]:
        """Apply each model's activation to its rows of `outputs`, `(output_count, face_count)`."""
        if all(isinstance(model, LogisticModel) for model in self.models):
            return list(sigmoid(outputs).astype(np.float32))  # Much faster for a single face.
        return [
            model.apply_activation(outputs[start:stop])
            for model, (start, stop) in zip(self.models, self._output_ranges, strict=True)
        ]
