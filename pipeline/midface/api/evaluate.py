"""Score a fitted model on other labelled data."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal

from midface.api.evaluation_result import Evaluation, summarize_evaluation
from midface.api.evaluation_scoring import score_model
from midface.api.output_guard import check_output
from midface.api.predictor import Predictor
from midface.api.progress import TerminalReporter
from midface.config.job import DatasetSettings, ResourceSettings
from midface.errors import InputError
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.io.locations import Location, resolve_path
from midface.io.outputs import write_output_file
from midface.io.storage_errors import translate_full_disk
from midface.io.text import normalize_unicode
from midface.report.evaluation_page import render_evaluation
from midface.report.rendering import check_html_name

PathArgument = str | os.PathLike[str]
NamesArgument = str | Iterable[str] | None


@translate_full_disk()
def evaluate(
    source: PathArgument | Predictor,
    images: PathArgument,
    labels: PathArgument | None = None,
    *,
    splits: PathArgument | None = None,
    split: str | None = None,
    subgroups: NamesArgument = None,
    identities: PathArgument | None = None,
    landmarks: PathArgument | None = None,
    unknown: Literal[0, -1] | None = None,
    all_faces: bool = False,
    labels_from_directories: str | None = None,
    categorical: NamesArgument = None,
    numeric: NamesArgument = None,
    tag_lists: NamesArgument = None,
    image_column: str | None = None,
    id_column: str | None = None,
    dataset: str | None = None,
    model: str | None = None,
    out: PathArgument | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Evaluation:
    """Score a fitted model on labelled images, with intervals, baselines and subgroups.

    Args:
        source: The path or URL of a store or of an exported model, "pretrained:celeba", or a
            `Predictor`.
        images: A directory, an archive or shards.
        labels: The label table. The model says which of its columns are categorical or numeric.
        splits: A table of image and split.
        split: The split to score. The default is "test" if `splits` is set, and otherwise every
            labelled image.
        subgroups: The label columns by which to break the scores down. The default is the report's.
        identities: A table of image and person, or "folder". The intervals then allow for several
            images of one person.
        landmarks: A table of five points for each image, instead of detection.
        unknown: The number that marks an unknown label.
        all_faces: Whether the labels name faces by `face_index` or by box.
        labels_from_directories: The attribute whose class is each image's parent directory.
        categorical: Label columns that the model lacks, to read as classes for `subgroups`.
        numeric: Label columns that the model lacks, to read as numbers for `subgroups`.
        tag_lists: The label columns that hold lists of tags.
        image_column: The column of the images, if shards have several.
        id_column: The column that names the images in shards.
        dataset: The dataset whose probes to use, if the store has several.
        model: "best" or "fused". The default is the one that validation prefers.
        out: An HTML file to write the report to.
        address: A Ray cluster among whose nodes to divide the images.
        progress: Whether to show notes, progress and warnings on standard error.

    Returns:
        The scores of the attributes that the model and the labels have in common.

    Raises:
        InputError: An argument or a table is invalid, or there is no such attribute.

    Example:
        >>> result = midface.evaluate("runs/celeba", "lfw", "lfwa_40.csv", split="test")
        >>> result.mean_accuracy, result.attributes["Smiling"]["accuracy_interval"]
    """
    paths = {
        "images": images,
        "labels": labels,
        "splits": splits,
        "identities": identities,
        "landmarks": landmarks,
    }
    name_lists = {"categorical": categorical, "numeric": numeric, "tag_lists": tag_lists}
    values: dict[str, object] = {
        **{key: os.fspath(path) for key, path in paths.items() if path is not None},
        **{key: _list_names(names) for key, names in name_lists.items() if names is not None},
        "unknown": unknown,
        "all_faces": all_faces,
        "labels_from_directories": labels_from_directories,
        "image_column": image_column,
        "id_column": id_column,
    }
    settings = parse_dataset_settings(values, "these arguments")
    if not isinstance(source, Predictor):
        source = Predictor(source, dataset=dataset, model=model)
    elif dataset is not None or model is not None:
        raise InputError(
            "`source` is a Predictor, so `dataset` and `model` have no effect. Omit them."
        )
    output_file = None if out is None else check_report_file(out, source.source, settings)
    reporter = TerminalReporter() if progress else ProgressReporter()
    scored = score_model(
        source,
        settings,
        split,
        None if subgroups is None else _list_names(subgroups),
        Cluster(
            ResourceSettings(gpus=0 if source.device == "cpu" and not address else None), address
        ),
        reporter,
    )
    for warning in scored.warnings:
        reporter.print_note(warning)
    if output_file:
        write_output_file(output_file, render_evaluation(scored).encode())
    return summarize_evaluation(scored)


def parse_dataset_settings(values: Mapping[str, object], origin: str) -> DatasetSettings:
    """Validate `values`, and resolve their paths. An error names `origin` as their source."""
    settings = DatasetSettings.parse(dict(values), origin)
    paths = settings.resolve_paths(resolve_path("."))
    return DatasetSettings.parse(settings.model_dump() | paths, origin)


def check_report_file(path: PathArgument, source: Location, settings: DatasetSettings) -> Location:
    """Return the location of the report `path`.

    Raises:
        InputError: It is not an HTML file, or is an input or one of the files of a store.
    """
    output_file = Location.from_user_path(path)
    check_html_name(output_file)
    inputs = settings.get_table_paths().values()
    check_output(output_file, store=source, inputs=inputs, images=[settings.images])
    return output_file


def _list_names(names: str | Iterable[str]) -> list[str]:
    return list(map(normalize_unicode, [names] if isinstance(names, str) else names))
