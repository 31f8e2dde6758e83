"""The contents of `model.json`: each attribute's probe, and the networks that feed it."""

from statistics import fmean
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, ValidationError

from midface.config.job import AlignSettings
from midface.errors import InputError
from midface.io.hashing import compute_checksum, compute_fingerprint
from midface.io.locations import Location
from midface.models.records import BackboneRecord, JsonRecord, NetworkRecord
from midface.probes.linear_models import LinearModel, LogisticModel, RegressionModel, SoftmaxModel
from midface.probes.metrics import Scores

MODEL_FILE = "model.json"
PROBABILITIES_SUFFIX = "_probabilities"  # of a categorical attribute's second prediction column

LayerKey = tuple[str, str]  # (backbone, layer)


class Term(JsonRecord):
    """A probe's weights for one layer."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    backbone: str
    layer: str
    weights: bytes
    """Little-endian float32, one for each value of the layer's feature, and for each class in turn
    if the attribute is categorical."""

    @classmethod
    def from_array(cls, backbone: str, layer: str, weights: NDArray[np.floating]) -> Self:
        """Return the term for `layer` of `backbone`, with `weights` of shape `(..., width)`."""
        return cls(backbone=backbone, layer=layer, weights=weights.astype("<f4").tobytes())


class _LinearProbe(JsonRecord):
    terms: list[Term]

    def _decode_weights(self, *shape: int) -> dict[LayerKey, NDArray[np.float32]]:
        return {
            (term.backbone, term.layer): np.frombuffer(term.weights, "<f4").reshape(*shape, -1)
            for term in self.terms
        }


class ModelProbe(_LinearProbe):
    """A probe's probability is the sigmoid of `offset` plus each term's `weights . feature`."""

    kind: Literal["binary"] = Field(default="binary", exclude=True)
    offset: float
    threshold: float

    def to_linear_model(self) -> LogisticModel:
        """Return the probe with its weights decoded to arrays."""
        return LogisticModel(self._decode_weights(), self.offset, self.threshold)


class CategoricalProbe(_LinearProbe):
    """The probabilities are the softmax of `offset` plus each term's `weights . feature`."""

    kind: Literal["categorical"] = "categorical"
    classes: list[str]
    """The class names, sorted. The other lists, and each term's weights, are in this order."""
    offset: list[float]
    thresholds: list[float]
    """The prediction is the class with the highest probability divided by its threshold."""
    priors: list[float]
    """Each class's fraction of the train labels."""

    @property
    def majority_class(self) -> str:
        """The most frequent class in the train split."""
        return self.classes[int(np.argmax(self.priors))]

    def to_linear_model(self) -> SoftmaxModel:
        """Return the probe with its weights decoded to arrays."""
        weights = self._decode_weights(len(self.classes))
        return SoftmaxModel(weights, self.offset, self.classes, self.thresholds, self.priors)


class NumericProbe(_LinearProbe):
    """The prediction is `offset` plus each term's `weights . feature`."""

    kind: Literal["numeric"] = "numeric"
    offset: float
    mean: float
    """The mean of the train labels."""

    def to_linear_model(self) -> RegressionModel:
        """Return the probe with its weights decoded to arrays."""
        return RegressionModel(self._decode_weights(), self.offset, self.mean)


AttributeProbe = ModelProbe | CategoricalProbe | NumericProbe


def create_attribute_probe(model: LinearModel) -> AttributeProbe:
    """Return the record of `model`, whose weights are keyed by (backbone, layer)."""
    terms = [
        Term.from_array(backbone, layer, weights)
        for (backbone, layer), weights in model.weights.items()
    ]
    match model:
        case LogisticModel():
            return ModelProbe(terms=terms, offset=model.offset, threshold=model.threshold)
        case SoftmaxModel():
            return CategoricalProbe.model_validate(vars(model) | {"terms": terms})
        case RegressionModel():
            return NumericProbe(terms=terms, offset=model.offset, mean=model.mean)


class ModelCard(JsonRecord):
    """A pretrained model's terms of use, data and test scores."""

    name: str
    terms: str
    data: str
    """The images on which it was fitted and tested."""
    test_scores: dict[str, Scores]
    """Each attribute's row counts, and its metrics from 0 to 1."""

    @property
    def mean_test_accuracy(self) -> float:
        """The mean accuracy of the attributes, from 0 to 1."""
        accuracies = (scores.accuracy for scores in self.test_scores.values())
        return fmean(accuracy for accuracy in accuracies if accuracy is not None)


class Model(JsonRecord):
    """All that prediction needs, except the networks' weights, which it refers to."""

    format_version: Literal[1, 2] = 1
    """2 if an attribute is categorical or numeric."""
    name: Literal["best", "fused"]
    card: ModelCard | None = Field(default=None, exclude_if=lambda card: card is None)
    """Present in a pretrained model, and in its exports."""
    align: AlignSettings
    detector: NetworkRecord | None
    """Null in a store in which landmarks were provided for every image."""
    backbones: dict[str, BackboneRecord]
    attributes: dict[str, AttributeProbe]
    priors: dict[str, float] = Field(default={}, exclude_if=lambda priors: not priors)
    """In an exported model, each binary attribute's fraction of positives in the train split."""

    def list_layers(self) -> list[LayerKey]:
        """Return the distinct layers that the probes read, sorted."""
        terms = [term for probe in self.attributes.values() for term in probe.terms]
        return sorted({(term.backbone, term.layer) for term in terms})

    def compute_fingerprint(self) -> str:
        """Return a fingerprint of the probes and of the backbones that they read."""
        probes_json = self.model_dump_json(include={"attributes"}).encode()
        backbone_fingerprints = [self.backbones[name].recipe for name, _ in self.list_layers()]
        return compute_fingerprint(compute_checksum(probes_json), backbone_fingerprints)


def read_model(location: Location) -> Model | None:
    """Return the model in the JSON file `location`, or None if the file does not exist.

    Raises:
        InputError: If the file is invalid or has a newer format version.
    """
    try:
        return Model.model_validate_json(location.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        details = error.errors()[0]
        if details["loc"] == ("format_version",):
            raise InputError(
                f"A later version of midface wrote {location}. Upgrade midface to use it."
            ) from None
        raise InputError(
            f"{location} is damaged, or is not a midface model ({details['msg']}). "
            "Run the job, or export the model, again."
        ) from None
