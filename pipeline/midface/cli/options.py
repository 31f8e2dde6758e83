"""Declare the argument types and option groups that several commands share.

Each field of a group is one flag, and its docstring is the flag's help text. A field has the name
of the setting, or of the field of `Scope`, that it sets. None means that the flag was not passed.
"""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from midface.cli.parsing import convert_last_occurrence, convert_names, convert_tokens

File = Annotated[str | None, Parameter(metavar="FILE")]
Directory = Annotated[str | None, Parameter(metavar="DIR")]
# The fields of an option group do not inherit the default converter, so numbers name it.
NUMBER = Parameter(metavar="N", converter=convert_tokens)
Integer = Annotated[int | None, NUMBER]
Float = Annotated[float | None, NUMBER]
# Has a --no-... form too.
Toggle = Annotated[bool | None, Parameter(negative_bool="no-")]
NormalizedName = Annotated[str | None, Parameter(metavar="NAME", converter=convert_names)]
# Repeatable, with one value for each occurrence.
NormalizedNames = Annotated[list[str] | None, Parameter(metavar="NAME", converter=convert_names)]
Names = Annotated[list[str] | None, Parameter(metavar="NAME")]
# One occurrence takes several values. Add a flag of this type to `parsing.VARIADIC_FLAGS`.
VariadicNames = Annotated[
    list[str] | None,
    Parameter(metavar="NAME", consume_multiple=1, converter=convert_last_occurrence),
]

_JOB = Parameter(
    name="JOB_OR_STORE", help="A TOML job file, or a store, which records its last job."
)
JobArgument = Annotated[str, _JOB]
OptionalJobArgument = Annotated[str | None, _JOB]
StoreArgument = Annotated[str, Parameter(name="STORE", help="A store's directory or URL.")]
ModelArgument = Annotated[
    str, Parameter(name="STORE_OR_MODEL", help="A store, an exported model, or pretrained:celeba.")
]

VerboseFlag = Annotated[
    bool, Parameter(help="Log debug messages, and an error's traceback, to standard error.")
]
JsonFlag = Annotated[bool, Parameter(name="--json", help="Print JSON.")]
DropUnusedFlag = Annotated[
    bool, Parameter(help="Delete the layers and datasets that are no longer in the job.")
]
AddressOption = Annotated[
    str | None, Parameter(metavar="RAY", help="Run on the Ray cluster at this address.")
]
ModelOption = Annotated[
    str | None, Parameter(help="best or fused. Default: the one with the better validation score.")
]
TableOutputOption = Annotated[
    File, Parameter(help="A .parquet or .csv file. Default: print a table.")
]

_JOB_GROUP = Group.create_ordered("Job settings (they override those of JOB_OR_STORE)")
_FILTER_GROUP = Group.create_ordered("Filters (repeatable)")
_EXECUTION_GROUP = Group.create_ordered("Execution")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PathOptions:
    """The paths that override those of a job."""

    data: Directory = None
    """The base directory of relative input paths."""
    store: Annotated[str | None, Parameter(metavar="PATH")] = None
    """The directory or URL for the results."""


@Parameter(name="*", group=_JOB_GROUP)
@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """The fields of `DatasetSettings`."""

    images: Directory = None
    """A directory or archive of images, or WebDataset or Parquet shards."""
    image_column: NormalizedName = None
    """The column of the images, if shards have several."""
    id_column: NormalizedName = None
    """The column that names the images in shards. Default: their paths."""
    all_faces: Toggle = None
    """Process every face in an image, instead of only its subject."""
    labels: File = None
    """CSV, Excel, Parquet, the label file of CelebA or LFWA, or the shards of --images."""
    labels_from_directories: NormalizedName = None
    """Learn this categorical attribute, whose class is each image's parent directory."""
    categorical: NormalizedNames = None
    """A label column that holds one of several classes. May be repeated."""
    numeric: NormalizedNames = None
    """A label column that holds a number. May be repeated."""
    tag_lists: NormalizedNames = None
    """A label column that holds lists of tags, each a yes/no attribute. May be repeated."""
    unknown: Annotated[Literal[0, -1] | None, NUMBER] = None
    """The number that marks an unknown label."""
    splits: File = None
    """Each image's split."""
    landmarks: File = None
    """Five points for each image."""
    identities: File = None
    """Each image's person, or 'folder' to use the name of its directory."""
    probes_from: Directory = None
    """Instead of --labels: an exported model, or pretrained:celeba, that tags the images."""
    keep_features: Toggle = None
    """With --probes-from, store the features. Default: on."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class CropOptions:
    """The fields of `BackboneSettings` that determine a layer's shape."""

    preset: str | None = None
    """The omitted layers and pooling: standard (the default in a new store) or paper."""
    crop: str | None = None
    """face, arcface or head."""
    size: Annotated[Integer, Parameter(metavar="PX")] = None
    """The crop's height in pixels."""
    grid: Integer = None
    """Average-pool each feature map to at most N by N cells. Default: the preset's."""


@Parameter(name="*", group=_JOB_GROUP)
@dataclass(frozen=True, kw_only=True)
class BackboneOptions(CropOptions):
    """The fields of `BackboneSettings` that have flags."""

    network: str | None = None
    """mobilefacenet (the default), nn1, timm:NAME, hf:NAME or onnx:PATH."""
    weights: File = None
    """The network's weights, or 'random'."""
    layers: VariadicNames = None
    """One or more names from `midface layers`."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DetectorOptions:
    """The fields of `AlignSettings` that `predict` can override. `detector_size` sets `size`."""

    detector_size: Annotated[Integer, Parameter(metavar="PX")] = None
    """Downscale larger images to this longer side for the detector's first search."""
    min_score: Annotated[Float, Parameter(metavar="SCORE")] = None
    """The minimum detector confidence that counts as a face."""


@Parameter(name="*", group=_JOB_GROUP)
@dataclass(frozen=True, kw_only=True)
class AlignOptions(DetectorOptions):
    """The fields of `AlignSettings` that have flags."""

    detector: str | None = None
    """mobilenet0.25 (the default) or resnet50."""
    check_landmarks: Toggle = None
    """Check supplied landmarks against the detector on a few images. Default: on."""


@Parameter(name="*", group=_JOB_GROUP)
@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The fields of `FitSettings` that have flags."""

    solver: str | None = None
    """block (the default) or linearsvc."""
    selection: str | None = None
    """validation (the default), or training for the paper's rule."""
    objective: str | None = None
    """accuracy (the default), balanced_accuracy or f1."""
    fuse: Toggle = None
    """Also fit the fused model, which blends the layers. Default: on."""
    rows: VariadicNames = None
    """The grid rows to use: all (the default), upper or lower. Of several, validation picks."""


@Parameter(name="*", group=_FILTER_GROUP)
@dataclass(frozen=True, kw_only=True)
class DatasetFilter:
    """The filter of `run`, which every stage has too."""

    dataset: NormalizedNames = None
    """Only this dataset."""


@dataclass(frozen=True, kw_only=True)
class ShardFilters(DatasetFilter):
    """The filters of `align` and `tag`."""

    split: Names = None
    """Only this split."""
    shard: Annotated[list[int] | None, NUMBER] = None
    """Only this shard."""


@dataclass(frozen=True, kw_only=True)
class _LayerFilters(DatasetFilter):
    backbone: NormalizedNames = None
    """Only this backbone."""
    layer: Names = None
    """Only this layer."""


@dataclass(frozen=True, kw_only=True)
class ExtractFilters(_LayerFilters, ShardFilters):
    """The filters of `extract`."""


@dataclass(frozen=True, kw_only=True)
class FitFilters(_LayerFilters):
    """The filters of `fit`."""

    attribute: NormalizedNames = None
    """Only this attribute."""


@dataclass(frozen=True, kw_only=True)
class AllFilters(FitFilters, ExtractFilters):
    """The filters of `submit`, which runs any stage."""


@Parameter(name="*", group=_EXECUTION_GROUP)
@dataclass(frozen=True, kw_only=True)
class RerunOptions:
    """What a run recomputes or deletes, besides its stale files."""

    force: bool = False
    """Recompute files even if they are current."""
    retry_failed: bool = False
    """Process the images with no usable face again."""
    prune: bool = False
    """Allow the removal of a large fraction of the images or labels."""
    dry_run: bool = False
    """Print what would run and the reasons, and change nothing."""


@Parameter(name="*", group=_EXECUTION_GROUP)
@dataclass(frozen=True, kw_only=True)
class ResourceOptions:
    """The fields of `ResourceSettings` that have flags."""

    cpus: Integer = None
    """The maximum number of CPUs. Default: all."""
    gpus: Integer = None
    """The number of GPUs to require. 0 uses only the CPU."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The selection of one model in a store."""

    dataset: NormalizedName = None
    """The dataset whose probes to use, if the store has several."""
    model: ModelOption = None


def get_flag_values(*option_groups: Any) -> dict[str, Any]:
    """Return the fields of the dataclasses `option_groups` that are not None, by name."""
    return {
        name: value
        for options in option_groups
        for name, value in asdict(options).items()
        if value is not None
    }


def format_flag(field_name: str) -> str:
    """Return the flag that sets `field_name`, such as --dry-run for dry_run."""
    return f"--{field_name.replace('_', '-')}"
