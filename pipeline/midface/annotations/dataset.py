"""Join a dataset's images, labels, splits, people and landmarks by image id."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from midface.annotations import columns
from midface.annotations.dataset_labels import read_labels
from midface.annotations.dataset_tables import DatasetTables
from midface.annotations.directory_labels import (
    extract_parent_names,
)
from midface.annotations.image_columns import (
    expand_column,
    join_tables,
    read_all_ids,
    read_images_with_splits,
)
from midface.annotations.label_rows import (
    NO_LABEL_ROWS,
    assign_people,
)
from midface.annotations.name_matching import ImageMatcher, TableMatcher
from midface.annotations.sampling import IS_SAMPLED, has_samplings
from midface.annotations.shard_tables import read_source_splits, stream_source_landmarks
from midface.config.job import DatasetSettings, ImageSetSettings
from midface.errors import InputError
from midface.io.locations import Location
from midface.probes.attribute_kinds import AttributeKind
from midface.sources.container import ContainerSource
from midface.sources.image_table import ImageTable
from midface.sources.registry import find_source

_LANDMARKS_DTYPE = pl.Array(pl.Float32, len(columns.LANDMARK_COLUMNS))
_NO_SPLIT = pl.lit(None, pl.String).alias("split")
_KIND_BY_DTYPE: dict[object, AttributeKind] = {
    pl.Boolean: "binary",
    pl.String: "categorical",
    pl.Float32: "numeric",
}


@dataclass(frozen=True)
class Dataset:
    """A dataset's images and annotations.

    Attributes:
        name: The dataset's name in the job.
        source: Lists and reads its images.
        attributes: The attribute names. Empty if the dataset has no labels.
        images: Every image's `image_id`, `file_version`, `person` and `landmarks`, and the columns
            by which `source` finds it. `person` and `landmarks` may be null.
        labelled_images: The `index` in `images`, those four columns and `split` of each image that
            has a label row, sorted by `image_id`. `split` is null if the user gave no splits, or
            none for a session's row. All other images are in "none". With `splits` and no
            attributes, this has the images to which that table gives a split.
        label_rows: A row for each labelled face, sorted by `image_id`, with `face_index` (null if
            only `box` names the face), `box`, `person` and `labels`. That is a struct with a
            field for each attribute, whose type gives its kind, and is null where it is unknown.
            If the label table has a sampling column, there are also SAMPLING_COLUMNS.
        all_faces: Whether every face in an image is processed, instead of only its subject.
        notes: Messages for the user about how the files were interpreted.
    """

    name: str
    source: ContainerSource
    attributes: list[str]
    images: ImageTable
    labelled_images: pl.DataFrame
    label_rows: pl.DataFrame
    all_faces: bool
    notes: list[str]

    @property
    def attribute_kinds(self) -> dict[str, AttributeKind]:
        """The kind of each attribute."""
        schema = self.label_rows["labels"].struct.schema
        return {name: _KIND_BY_DTYPE[dtype.base_type()] for name, dtype in schema.items()}

    @property
    def has_unknown_people(self) -> bool:
        """Whether a labelled face has no person, so that people must be found by their faces."""
        return self.label_rows["person"].has_nulls()

    @property
    def needs_grouping(self) -> bool:
        """Whether the catalog, which has each subject's person, lacks that of a labelled face."""
        return self.has_unknown_people or self.label_rows["face_index"].ne_missing(0).any()


def check_dataset_paths(name: str, settings: ImageSetSettings) -> None:
    """Raise InputError unless every path in `settings`, of the dataset `name`, exists."""
    tables = DatasetTables(settings, _open_source(name, settings))
    for key, url in settings.get_table_paths().items():
        if not tables.is_in_source(key) and Location(url).get_type() != "file":
            raise _create_path_error(name, key, url, "file")


def read_dataset(
    name: str,
    settings: ImageSetSettings,
    *,
    expected_kinds: Mapping[str, AttributeKind | None] | None = None,
) -> Dataset:
    """List a dataset's images, and join its annotation files to them.

    Args:
        name: The dataset's name in the job.
        settings: The paths of its images and annotation files.
        expected_kinds: Attributes to read as these kinds if the labels have them. None means
            binary if the column is yes/no, and otherwise categorical.

    Raises:
        InputError: An annotation file is invalid, or a labelled image has no split.
    """
    source = _open_source(name, settings)
    images = source.read_listing()
    matcher = TableMatcher(source.get_root_path(), images)
    tables = DatasetTables(settings, source)
    label_tables: list[pl.DataFrame] = []
    label_rows = NO_LABEL_ROWS
    notes: list[str] = []
    if isinstance(settings, DatasetSettings) and settings.has_labels:
        label_tables, label_rows, notes = read_labels(
            images, settings, tables, matcher, expected_kinds or {}
        )
    shard_landmarks = stream_source_landmarks(source) if tables.is_in_source("landmarks") else None
    metadata_tables = _read_metadata_tables(images, tables, matcher, shard_landmarks is None)
    frame = join_tables(
        images, [label_rows[["image_id"]].unique(), *label_tables, *metadata_tables]
    )
    frame, label_rows = assign_people(frame, label_rows)
    images = images.add_column("person", pl.String(), expand_column(images, frame, "person"))
    landmarks = shard_landmarks or expand_column(images, frame, "landmarks")
    images = images.add_column("landmarks", _LANDMARKS_DTYPE, landmarks)
    if attributes := label_rows["labels"].struct.fields:
        frame = frame.join(label_rows, on="image_id", how="semi", maintain_order="left")
        shard_splits = read_source_splits(source, frame["index"].to_numpy())
        if "split" not in frame and shard_splits is not None:
            frame = frame.with_columns(shard_splits)
            notes.append("the names of the shards give the splits")
        notes += _collect_notes(len(images), frame, label_rows, settings)
        frame = _complete_splits(frame, label_rows, settings)
    else:
        frame = (frame if settings.splits else frame.with_columns(_NO_SPLIT)).drop_nulls("split")
    labelled_images = read_images_with_splits(images, frame)
    all_faces = isinstance(settings, DatasetSettings) and settings.all_faces
    return Dataset(name, source, attributes, images, labelled_images, label_rows, all_faces, notes)


def _open_source(name: str, settings: ImageSetSettings) -> ContainerSource:
    source = find_source(settings.images, settings.image_column, settings.id_column)
    if source is None:
        raise _create_path_error(name, "images", settings.images, "directory, archive or shard")
    return source


def _create_path_error(name: str, key: str, url: str, description: str) -> InputError:
    return InputError(
        f"Dataset {name!r}: `{key}` is {url}, and there is no such {description}. Correct the "
        "path. In a job file, a relative path starts at --data, else at that file."
    )


def _read_metadata_tables(
    images: ImageTable, tables: DatasetTables, matcher: ImageMatcher, includes_landmarks: bool
) -> Iterator[pl.DataFrame]:
    """Yield the split, landmark and identity tables, which override the label table's columns."""
    for key, parse_table in (
        ("splits", columns.parse_split_table),
        ("landmarks", columns.parse_landmark_table),
        ("identities", columns.parse_identity_table),
    ):
        if key in tables.settings.get_table_paths() and (includes_landmarks or key != "landmarks"):
            yield parse_table(tables.read_table(key), matcher)
    if tables.settings.identities == "folder":
        image_ids = read_all_ids(images)
        yield pl.DataFrame({"image_id": image_ids, "person": extract_parent_names(image_ids)})


def _collect_notes(
    image_count: int, frame: pl.DataFrame, label_rows: pl.DataFrame, settings: ImageSetSettings
) -> list[str]:
    """Return the notes for a dataset whose labelled images are `frame`."""
    notes = []
    if unlabelled_count := image_count - frame.height:
        notes.append(f"{unlabelled_count:,} images have no label row, and go in split 'none'")
    if settings.identities and (null_count := label_rows["person"].null_count()):
        unit = "images" if label_rows["image_id"].is_unique().all() else "faces"
        notes.append(f"{null_count:,} labelled {unit} have no person")
    if "split" not in frame and has_samplings(label_rows):
        notes.append("no splits given: of a session's faces, only the random ones can go in test")
    elif "split" not in frame:
        notes.append("no splits given: about a fifth of the people go in test")
    return notes


def _complete_splits(
    frame: pl.DataFrame, label_rows: pl.DataFrame, settings: ImageSetSettings
) -> pl.DataFrame:
    """Give the labelled images in `frame` a `split` column. If there are splits, each needs one.

    An image that a session sampled needs none, since the session cannot give it one.
    """
    if "split" not in frame:
        return frame.with_columns(_NO_SPLIT)
    ids_without_split = frame.filter(pl.col("split").is_null())["image_id"].sort()
    if has_samplings(label_rows):
        sampled_ids = label_rows.filter(IS_SAMPLED)["image_id"]
        ids_without_split = ids_without_split.filter(
            ~ids_without_split.is_in(sampled_ids.implode())
        )
    if len(ids_without_split):
        url = settings.splits or settings.get_table_paths().get("labels") or settings.images
        raise InputError(
            f"{url} has no split for {len(ids_without_split):,} labelled images, such as "
            f"{ids_without_split[0]!r}. Give each a split, or omit all splits."
        )
    return frame
