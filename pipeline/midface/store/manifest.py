"""The manifest's schema: each attribute's selected probe, its scores and its inputs."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field, ValidationError

from midface.config.job import Job, Rows
from midface.io.locations import Location
from midface.models.records import BackboneRecord, JsonRecord, NetworkRecord
from midface.probes.attribute_kinds import AttributeKind
from midface.probes.metrics import AnyScores
from midface.probes.probe import compute_layer_width
from midface.store import layout

GROUPED_BY_HASH = "hash"
NO_FACE_NETWORK_WARNING = (
    "The job has no face network, so only identical images are kept in one split. If a person is "
    "in several images, the scores are too high: give `identities`, or add a mobilefacenet "
    "backbone, and use a new store."
)
_OVERLAP_PHRASES = {
    "person": "show a person who is also",
    "picture": "have a copy",
    "face": "have a face that closely matches one",
}


class AttributeRecord(JsonRecord):
    """The kind of an attribute's probe."""

    kind: AttributeKind = Field(default="binary", exclude_if=lambda kind: kind == "binary")
    classes: list[str] = Field(default=[], exclude_if=lambda classes: not classes)
    """The classes that a categorical attribute's probe predicts, sorted."""


class Candidate(JsonRecord):
    """A probe that was considered for an attribute, with its validation scores."""

    backbone: str
    layer: str
    C: float
    val: AnyScores


class Choice(Candidate, AttributeRecord):
    """The probe selected for an attribute."""

    rows: Rows
    """The rows of the pooled feature grid that the probe reads."""
    width: int
    """The number of feature values that the probe reads."""
    grid_height: int = Field(default=3, exclude_if=lambda height: height == 3)
    """If `rows` is not "all", the number of rows in the layer's grid."""
    threshold: float | None
    """A binary attribute is present when its probability is at least this value."""
    probe: str
    """The path in the store of the probe's part. The probe is the row with this C."""
    provisional: bool
    """Some of the attribute's layers await a refit, so a full run may change the selection."""
    converged: bool
    folds: int
    """The number of cross-validation folds of train, or 0 if the val split was used."""
    train: AnyScores
    test: AnyScores
    runner_up: Candidate | None
    """The best candidate from any other layer."""
    omitted_classes: list[str] = Field(default=[], exclude_if=lambda classes: not classes)
    """The classes of the train and val splits that have too few training faces to be predicted."""


class LayerSummary(JsonRecord):
    """One layer for the binary and categorical attributes, each with its selected C."""

    backbone: str
    layer: str
    mean_val_accuracy: float | None
    mean_test_accuracy: float | None


class LayerShare(JsonRecord):
    """A layer and its weight in the blend of a fused probe."""

    backbone: str
    layer: str
    share: float


class FusedChoice(AttributeRecord):
    """An attribute's probe in the fused model."""

    layers: list[LayerShare]
    """The layers that the probe reads. Their `share` values sum to 1."""
    threshold: float | None
    probe: str
    """The path in the store of the probe's part."""
    val: AnyScores
    """Each validation face is scored by a blend that was fitted without it."""
    val_single: AnyScores
    """Each validation face is scored by the best single probe, selected without it."""
    test: AnyScores


class FusedEntry(JsonRecord):
    """Each attribute's probes, blended over all layers and backbones."""

    mean_test_accuracy: float | None
    attributes: dict[str, FusedChoice]


class Overlap(JsonRecord):
    """The test images that duplicate an image or a person in train or val."""

    test_images: int
    examples: list[tuple[str, str]]
    """A few of these images, each with its counterpart in train or val."""


class SamplingCounts(JsonRecord):
    """The labelled faces that a labelling session chose."""

    biased: int
    """Those that were not sampled at random."""
    biased_in_test: int
    """Those of them that the user's splits put in test."""
    random: int
    """The others."""
    random_in_test: int


class DatasetEntry(JsonRecord):
    """One dataset's image counts, selected probes and scores."""

    images: dict[str, int]
    """The number of images in each split."""
    failures: dict[str, int]
    """The number of images without a usable face, by reason."""
    overlaps: dict[str, Overlap] = {}
    """Test images that are also in train or val, by identity ("person"), by perceptual hash
    ("picture") or else by face embedding ("face")."""
    grouped_by: str | None = Field(default=None, exclude_if=lambda method: method is None)
    """What made the groups table: "BACKBONE/LAYER", "hash" if the job has no face network, or
    "identities" if every labelled face has one."""
    sampling: SamplingCounts | None = Field(default=None, exclude_if=lambda counts: counts is None)
    """Present if the labels have a column `sampling:ATTRIBUTE`."""
    faces: str = Field(default="", exclude_if=lambda fingerprint: not fingerprint)
    """The fingerprint of the images, people and faces from which `overlaps` was computed."""
    probes_from: str | None = None
    """The source of the probes for an unlabelled dataset, which has no attributes or scores."""
    mean_test_accuracy: float | None = None
    mean_test_majority_accuracy: float | None = None
    attributes: dict[str, Choice] = {}
    skipped: dict[str, str] = {}
    """For each attribute without a probe, the reason."""
    layers: list[LayerSummary] = []
    fused: FusedEntry | None = None
    """The scores above are those of the model "best", which reads one layer for each attribute."""
    default_model: Literal["best", "fused"] = "best"
    """The model with the better mean objective on validation."""
    backbones: dict[str, BackboneRecord]
    detector: NetworkRecord | None
    """Null when landmarks were supplied for every image."""

    def list_model_names(self) -> list[str]:
        """Return the names of the dataset's models."""
        return [layout.BEST, layout.FUSED] if self.fused else [layout.BEST]

    def get_choices(self, model: str) -> Mapping[str, Choice | FusedChoice]:
        """Return the probe of each attribute in `model`, which is "best" or "fused"."""
        return self.fused.attributes if self.fused and model == layout.FUSED else self.attributes

    def format_overlap_warnings(self) -> list[str]:
        """Return a warning for each kind of overlap, and one if overlap may be undetected."""
        warnings = [NO_FACE_NETWORK_WARNING] if self.grouped_by == GROUPED_BY_HASH else []
        for kind, overlap in self.overlaps.items():
            test_image, counterpart = overlap.examples[0]
            warnings.append(
                f"{overlap.test_images:,} of {self.images['test']:,} test images "
                f"{_OVERLAP_PHRASES[kind]} in train or val, which inflates the test scores: "
                f"for example, {test_image} and {counterpart}."
            )
        return warnings

    def format_sampling_warnings(self) -> list[str]:
        """Explain how a session's sampling limits the test split and the meaning of the scores."""
        if not (counts := self.sampling) or not counts.biased:
            return []
        if counts.biased_in_test:
            return [
                f"Your splits put {counts.biased_in_test:,} faces in test that a session did not "
                "sample at random, so its attributes' test scores are not those of the dataset. "
                "`midface evaluate` scores without those faces."
            ]
        warning = (
            f"{counts.biased:,} faces were suggested, selected or stratified in a session. "
            "They are not typical, so they and their people stay out of a generated test split, "
            "and validation scores on them are not those of the dataset. "
        )
        if counts.random:
            warning += (
                f"Of the {counts.random:,} random faces, {counts.random_in_test:,} are in test. "
            )
        else:
            warning += "No face was sampled at random. "
        return [warning + "For a more precise test score, label more random faces."]

    def format_row_savings(self) -> str | None:
        """Describe the width saved by probes that omit grid rows, or return None if none do."""
        choices = self.attributes.values()
        if not (condensed_count := sum(choice.rows != "all" for choice in choices)):
            return None
        width = sum(choice.width for choice in choices)
        full_width = sum(
            compute_layer_width(choice.width, choice.rows, choice.grid_height) for choice in choices
        )
        return (
            f"{condensed_count} of {len(self.attributes)} probes read only the upper or lower "
            f"rows of the grid: {width:,} values instead of {full_width:,}, "
            f"which saves {1 - width / full_width:.1%}."
        )


class Manifest(JsonRecord):
    """The best representation for each attribute of each dataset. Accuracy runs from 0 to 1."""

    format_version: Literal[1] = 1
    datasets: dict[str, DatasetEntry]
    job: Job
    versions: dict[str, str]


def read_manifest(store: Location) -> Manifest | None:
    """Return the manifest of `store`, or None if it is missing or invalid."""
    try:
        return Manifest.model_validate_json((store / layout.MANIFEST).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
