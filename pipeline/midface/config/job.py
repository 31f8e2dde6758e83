"""The job: what to run, as a typed model."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from midface.config.presets import Preset
from midface.config.settings import Name, NormalizedText, PathOrUrl, Settings, reject_credentials
from midface.io.locations import resolve_path
from midface.io.text import normalize_unicode
from midface.probes.metrics import Objective
from midface.vision.backbones import registry

# The values that `weights` accepts instead of a path.
RANDOM = "random"
TRAINED = "trained"
# The value that `identities` accepts instead of a path.
_IDENTITIES_FROM_DIRECTORIES = "folder"
PRETRAINED_PREFIX = "pretrained:"


def is_pretrained_name(source: str) -> bool:
    """Return whether `source` has the form of a pretrained model's name, and so is not a path."""
    return source.startswith(PRETRAINED_PREFIX)


def _validate_network(network: str) -> str:
    registry.validate_network(network)
    reject_credentials(registry.get_network_path(network) or network)
    return network


# The flag that set each setting, by the setting's path, such as ("fit", "objective").
Flags = Mapping[tuple[str, ...], str]
Widths = Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=6, max_length=6)]
Channels = Annotated[list[float], Field(min_length=3, max_length=3)]
Rows = Literal["all", "upper", "lower"]
RowChoices = Annotated[
    list[Rows],
    Field(min_length=1),
    BeforeValidator(
        lambda rows: [rows] if isinstance(rows, str) else rows,
        json_schema_input_type=Rows | list[Rows],
    ),
]


def _create_optional_field(default: object) -> Any:
    """Return a field that a store records only if it is set, so older records stay current."""
    return Field(default=default, exclude_if=lambda value: not value)


class ImageSetSettings(Settings):
    """Images and their annotations. Each location is a path or an fsspec URL."""

    images: PathOrUrl
    """A directory of images, a zip or tar file of them, or WebDataset or Parquet shards."""
    image_column: NormalizedText | None = _create_optional_field(None)
    """The column, or WebDataset extension, that holds the images, if shards have several."""
    id_column: NormalizedText | None = _create_optional_field(None)
    """The column that names the images in shards. Default: their paths."""
    splits: PathOrUrl | None = None
    """A table of image and split. Default: the labels' `split` column, else a generated split."""
    landmarks: PathOrUrl | None = None
    """A table of image and five (x, y) points. The detector finds those that it lacks."""
    identities: PathOrUrl | None = None
    """A table of image and person, or "folder" if each image's directory names its person."""

    def get_table_paths(self) -> dict[str, str]:
        """Return the path or URL of each table that is set, by key."""
        paths = self.model_dump(
            include={"labels", "splits", "landmarks", "identities"}, exclude_none=True
        )
        if paths.get("identities") == _IDENTITIES_FROM_DIRECTORIES:
            del paths["identities"]
        return paths

    def resolve_paths(self, data_directory: str) -> dict[str, str]:
        """Return `images` and the tables' paths by key, resolved against `data_directory`."""
        paths = {"images": self.images} | self.get_table_paths()
        return {key: resolve_path(path, data_directory) for key, path in paths.items()}


class DatasetSettings(ImageSetSettings):
    """Images to learn attributes from, to tag, or only to extract features from."""

    labels: PathOrUrl | None = None
    """A table with a row for each image and a column for each attribute."""
    labels_from_directories: Name | None = _create_optional_field(None)
    """The name of a categorical attribute whose class is each image's parent directory."""
    categorical: list[NormalizedText] = _create_optional_field([])
    """The label columns that hold one of several classes."""
    numeric: list[NormalizedText] = _create_optional_field([])
    """The label columns that hold a number."""
    tag_lists: list[NormalizedText] = _create_optional_field([])
    """The label columns that hold lists of tags. Each tag is a yes/no attribute."""
    all_faces: bool = _create_optional_field(False)
    """Process every face in an image, instead of only its subject."""
    unknown: Literal[0, -1] | None = None
    """The number that marks an unknown label. The other of 0 and -1 then means no."""
    probes_from: PathOrUrl | None = None
    """Instead of labels: the dataset, exported model's directory or pretrained model, such as
    "pretrained:celeba", whose probes tag these images."""
    keep_features: bool = True
    """Whether to store features. Only a dataset with `probes_from` can omit them."""

    @property
    def has_labels(self) -> bool:
        """Whether attributes are learned from these images."""
        return bool(self.labels or self.labels_from_directories)

    @model_validator(mode="after")
    def _check_labels_or_probes(self) -> Self:
        if self.has_labels and self.probes_from:
            raise ValueError("`labels` and `probes_from` are mutually exclusive. Set only one")
        if not self.keep_features and not self.probes_from:
            raise ValueError("fitting needs the features. Remove `keep_features`")
        if self.splits and not self.has_labels:
            raise ValueError("images with no labels are all in split 'none'. Remove `splits`")
        if self.all_faces and self.landmarks:
            raise ValueError(
                "`landmarks` gives one face for each image, and `all_faces` detects every face. "
                "Set only one"
            )
        declared_names = [*{*self.categorical}, *{*self.numeric}, *{*self.tag_lists}]
        if repeated_names := [name for name in declared_names if declared_names.count(name) > 1]:
            raise ValueError(
                f"{repeated_names[0]!r} is in more than one of `categorical`, `numeric` and "
                "`tag_lists`. Keep it in one"
            )
        return self


class BackboneSettings(Settings):
    """A frozen network and the layers to tap."""

    network: Annotated[str, AfterValidator(_validate_network)] = "mobilefacenet"
    """"mobilefacenet", "nn1", "timm:NAME", "hf:NAME", "hf:./DIR", "onnx:PATH" or "own:NAME"."""
    preset: Preset | None = _create_optional_field(None)
    """Gives the omitted `layers`, `grid`, `mirror` and `precision`. Default: "standard", or
    "paper" in a store from version 0.2.0."""
    weights: PathOrUrl | None = None
    """A safetensors file or a PyTorch state dict, "random", or "trained" for those of [train].
    Default: the network's published weights."""
    crop: Literal["face", "arcface", "head"] | None = None
    """Default: "face" for mobilefacenet, by its input's shape for ONNX, else "head"."""
    size: Annotated[int, Field(ge=32, le=1024)] | None = None
    """The crop's height in pixels. Default: 112, or another that a timm model needs."""
    layers: Annotated[list[str], Field(min_length=1)] | None = None
    """Names from `midface layers`, or ["all"]. Default: those that it marks."""
    grid: Annotated[int, Field(ge=1, le=16)] | None = None
    """Average each map to at most this many cells a side. Default: 7 for the standard
    mobilefacenet, else the paper's 3x3 maxima."""
    mirror: bool | Annotated[str, Field(min_length=1)] | None = None
    """Whether to average each face's features with its mirror image's, which takes twice the time.
    For mobilefacenet, this may name the deepest layer that is averaged. Default: "block2" for the
    standard mobilefacenet, else true."""
    precision: Literal["auto", "rounded", "float32"] = "auto"
    """"float32" is exact. The others use 16-bit arithmetic where it agrees with float32. "rounded",
    and "auto" in the standard preset, also round the features so that they compress."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """The order in which the network takes the colour channels."""
    mean: Channels | None = None
    """Subtracted from each channel, on the scale of 0 to 255. Default: the network's."""
    std: Channels | None = None
    """The value that each channel is then divided by. Default: the network's."""
    widths: Widths | None = None
    """For nn1, the filters of Conv 1 to 6. Default: those of its weights, else the paper's."""

    @property
    def family(self) -> registry.BackboneFamily:
        """The registry's entry for `network`."""
        return registry.get_family(self.network)

    @property
    def network_path(self) -> str | None:
        """The file or directory that `network` names, if it names one."""
        return registry.get_network_path(self.network)

    def with_network_path(self, path: str) -> Self:
        """Return a copy whose `network_path` is `path`."""
        return self.model_copy(update={"network": registry.replace_argument(self.network, path)})

    @model_validator(mode="after")
    def _check_network_options(self) -> Self:
        _check_widths(self.network, self.widths)
        if self.weights and not self.family.accepts_weights:
            raise ValueError(f"{self.network!r} contains its weights. Remove `weights`")
        if self.weights == RANDOM and not self.family.accepts_random_weights:
            raise ValueError(
                f"the weights of {self.network!r} cannot be randomized. "
                "For a random baseline, register an untrained module"
            )
        if isinstance(self.mirror, str) and not self.family.accepts_mirror_layer:
            raise ValueError(
                f"`mirror` must be true or false for {self.network!r}, got {self.mirror!r}"
            )
        if self.std and min(self.std) <= 0:
            raise ValueError(f"every value of `std` must be greater than 0, got {self.std}")
        return self


class TrainSettings(ImageSetSettings):
    """A network that `midface train` trains to classify identities. Defaults are the paper's."""

    identities: PathOrUrl = _IDENTITIES_FROM_DIRECTORIES
    """A table of image and person, or "folder" if each image's directory names its person."""
    name: Name = "training"
    """The dataset name under which these images' faces are stored."""
    people: Annotated[int, Field(ge=2)] | None = None
    """Use only this many people, those with the most images."""
    network: Literal["nn1", "mobilefacenet"] = "nn1"
    widths: Widths | None = None
    """For nn1, the filters of Conv 1 to 6."""
    batch_norm: bool = False
    """Train nn1 with batch norm, and fold it into the weights at the end."""
    learning_rate: Annotated[float, Field(gt=0)] = 0.015
    batch_size: Annotated[int, Field(ge=2)] = 128
    """The number of faces in a step, over all workers."""
    patience: Annotated[int, Field(ge=1)] = 3
    """Validation has stalled after this many epochs with no gain."""
    epochs: Annotated[int, Field(ge=1)] = 100
    """The maximum number of epochs."""
    minutes: Annotated[float, Field(gt=0)] | None = None
    """The maximum training time in minutes, over all runs."""
    workers: Annotated[int, Field(ge=1)] | None = None
    """Default: one on each GPU or, with none, one."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @model_validator(mode="after")
    def _check_training_options(self) -> Self:
        _check_widths(self.network, self.widths)
        if self.batch_size < 2 * (self.workers or 1):
            raise ValueError(
                f"`batch_size` must be at least 2 for each worker, got {self.batch_size}"
            )
        return self


def _check_widths(network: str, widths: list[int] | None) -> None:
    if widths and not registry.get_family(network).accepts_widths:
        names = [name for name, family in registry.FAMILIES.items() if family.accepts_widths]
        raise ValueError(f"only {' or '.join(names)} has `widths`. Remove them")


class AlignSettings(Settings):
    """How faces are detected in images for which no landmarks are provided."""

    detector: Literal["mobilenet0.25", "resnet50"] = "mobilenet0.25"
    """The body of RetinaFace."""
    weights: PathOrUrl | None = None
    """The detector's weights. Default: the published ones."""
    size: Annotated[int, Field(ge=128, le=2048)] = 640
    """Larger images are downscaled to this longer side for the detector's first search."""
    min_score: Annotated[float, Field(ge=0.05, lt=1)] = 0.5
    """The minimum confidence that counts as a face."""
    check_landmarks: bool = True
    """Have the detector confirm, on a few images, that the provided landmarks belong to them."""
    max_unreadable: Annotated[float, Field(ge=0, le=1)] = 0.2
    """The job stops if over this fraction of a dataset, and over 10 images, is unreadable."""


class FitSettings(Settings):
    """How the SVMs are fitted."""

    solver: Literal["block", "linearsvc"] = "block"
    """"block" solves many attributes at once. "linearsvc" is scikit-learn's, on the CPU."""
    C: Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1)] = [0.03, 0.1, 0.3, 1, 3]
    """The values of C to try. Numeric attributes have their own path of ridge penalties."""
    min_examples: Annotated[int, Field(ge=2)] = 5
    """An attribute with fewer training faces than this in either class is skipped."""

    selection: Literal["validation", "training"] = "validation"
    """"training" is the paper's rule: the best training accuracy, and the SVM's sign as output."""
    objective: Objective = "accuracy"
    """The metric that selection and thresholds maximize. Probabilities stay calibrated."""
    fuse: bool = True
    """Also blend each attribute's probes into the model "fused". The paper's rule never does."""
    rows: RowChoices = ["all"]
    """Which two thirds of the grid's rows a probe reads, or all. Of several, validation chooses."""
    rows_of: dict[NormalizedText, RowChoices] = {}
    """The same for single attributes."""

    def get_row_choices(self, attribute: str) -> list[Rows]:
        """Return the distinct `rows` values to try for `attribute`, sorted."""
        return sorted(set(self.rows_of.get(attribute, self.rows)))

    @model_validator(mode="after")
    def _check_objective(self) -> Self:
        if self.selection == "training" and self.objective != "accuracy":
            raise ValueError(
                "the paper's rule maximizes accuracy. Remove `objective` or `selection`"
            )
        return self

    @field_validator("C")
    @classmethod
    def _sort_unique_values(cls, values: list[float]) -> list[float]:
        return sorted(set(values))


class ReportSettings(Settings):
    """What report.html shows."""

    subgroups: list[NormalizedText] | None = None
    """The attributes that divide the test faces into subgroups. Default: see the manual."""


class ResourceSettings(Settings):
    """The resources that the job requests from Ray."""

    cpus: Annotated[int, Field(ge=1)] | None = None
    """The maximum number of CPUs to use. Default: all."""
    gpus: Annotated[int, Field(ge=0)] | None = None
    """GPUs that the job must have; 0 keeps it on the CPU. Default: those that Ray has."""
    gpus_per_actor: Annotated[float, Field(gt=0, le=1)] | None = None
    """The fraction of a GPU for each actor or trial. Default: derived from the CPU count."""
    trial_memory_gb: Annotated[float, Field(gt=0)] | None = Field(
        default=None, exclude_if=lambda value: not value
    )
    """A trial streams a layer from disk rather than exceed this. Default: a node's memory."""
    wait_seconds: Annotated[float, Field(gt=0)] = 600
    """How long a stage waits for a cluster's CPUs or GPUs."""


class Job(Settings):
    """A midface job."""

    model_config = ConfigDict(validate_default=True)

    store: PathOrUrl
    """The directory or URL that stores the results."""
    datasets: dict[Name, DatasetSettings] = {}
    backbones: Annotated[dict[Name, BackboneSettings], Field(min_length=1)] = {
        "mobilefacenet": BackboneSettings()
    }
    align: AlignSettings = AlignSettings()
    fit: FitSettings = FitSettings()
    train: TrainSettings | None = None
    report: ReportSettings = ReportSettings()
    resources: ResourceSettings = ResourceSettings()

    @field_validator("datasets")
    @classmethod
    def _check_probe_sources(
        cls, datasets: dict[str, DatasetSettings]
    ) -> dict[str, DatasetSettings]:
        for name, dataset in datasets.items():
            source_name = normalize_unicode(dataset.probes_from or "")
            if source_name not in datasets:
                continue
            if not datasets[source_name].has_labels:
                raise ValueError(
                    f"{name!r} takes its probes from {source_name!r}, which has no labels. Set "
                    "`probes_from` to a labelled dataset, or to an exported model, as ./DIRECTORY"
                )
            # Dataset names are normalized, so a reference to one must be too.
            datasets[name] = dataset.model_copy(update={"probes_from": source_name})
        return datasets

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        if not self.datasets and not self.train:
            raise ValueError("the job has no images. Add a table such as [datasets.NAME]")
        if self.train and self.train.name in self.datasets:
            raise ValueError(
                f"[train] and a dataset are both named {self.train.name!r}. Rename one"
            )
        trained_network = self.train.network if self.train else None
        for name, backbone in self.backbones.items():
            if backbone.weights == TRAINED and backbone.network != trained_network:
                raise ValueError(f"backbone {name!r} needs a [train] table for {backbone.network}")
        return self

    def list_dataset_names(self) -> list[str]:
        """Return the names of `datasets`, followed by that of the training images, if any."""
        names = list(self.datasets)
        if self.train:
            names.append(self.train.name)
        return names

    def get_exported_model_path(self, dataset: str) -> str | None:
        """Return the `probes_from` of `dataset`, or None if it is unset or names a dataset."""
        source = self.datasets[dataset].probes_from
        return None if source in self.datasets else source

    def list_pretrained_names(self) -> list[str]:
        """Return the distinct pretrained models that tag a dataset."""
        sources = dict.fromkeys(map(self.get_exported_model_path, self.datasets))
        return [source for source in sources if source and is_pretrained_name(source)]

    def list_image_paths(self) -> list[str]:
        """Return the directory or archive of each dataset, and of the training images."""
        return [image_set.images for image_set in self._list_image_sets()]

    def list_input_paths(self) -> list[str]:
        """Return the distinct tables, weights, networks and exported models that the job reads."""
        paths = [self.align.weights, *map(self._get_model_directory, self.datasets)]
        for backbone in self.backbones.values():
            paths += [backbone.weights, backbone.network_path]
        for image_set in self._list_image_sets():
            paths += (
                path for path in image_set.get_table_paths().values() if path != image_set.images
            )
        return [path for path in dict.fromkeys(paths) if path and path not in (RANDOM, TRAINED)]

    def _get_model_directory(self, dataset: str) -> str | None:
        source = self.get_exported_model_path(dataset)
        return None if source and is_pretrained_name(source) else source

    def _list_image_sets(self) -> list[ImageSetSettings]:
        return [*self.datasets.values(), *filter(None, [self.train])]

    def resolve_paths(self, data_directory: str = ".", job_directory: str = ".") -> Self:
        """Return a copy in which every path is absolute.

        Args:
            data_directory: The base of relative input paths.
            job_directory: The base of a relative `store`.

        Raises:
            InputError: If a resolved URL contains credentials.
        """
        settings = self.model_dump()
        settings["store"] = resolve_path(self.store, job_directory)
        for name, dataset in self.datasets.items():
            settings["datasets"][name] |= dataset.resolve_paths(data_directory)
            if model_path := self._get_model_directory(name):
                settings["datasets"][name]["probes_from"] = resolve_path(model_path, data_directory)
        if self.train:
            settings["train"] |= self.train.resolve_paths(data_directory)
        for name, backbone in self.backbones.items():
            if backbone.network_path:
                path = resolve_path(backbone.network_path, data_directory)
                settings["backbones"][name]["network"] = backbone.with_network_path(path).network
        for table in (*settings["backbones"].values(), settings["align"]):
            if table["weights"] not in (None, RANDOM, TRAINED):
                table["weights"] = resolve_path(table["weights"], data_directory)
        return self.parse(settings)
