"""`midface evaluate`: score a fitted model on other labelled data."""

import json
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from midface.cli.options import (
    NUMBER,
    AddressOption,
    DetectorOptions,
    File,
    JsonFlag,
    ModelArgument,
    ModelOptions,
    NormalizedName,
    NormalizedNames,
    ResourceOptions,
    VerboseFlag,
    get_flag_values,
)
from midface.execution.imports import freeze_new_objects
from midface.io.console import print_line


@Parameter(name="*", group=Group("Data"))
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The fields of `DatasetSettings` that describe the data to score."""

    images: Annotated[str, Parameter(metavar="DIR")]
    """A directory or archive of images, or WebDataset or Parquet shards."""
    labels: File = None
    """The labels, in any format that `run` reads. The model gives each attribute's kind."""
    splits: File = None
    """Each image's split."""
    identities: File = None
    """Each image's person, or 'folder'. The intervals then allow for repeated people."""
    landmarks: File = None
    """Five points for each image, instead of detection."""
    unknown: Annotated[Literal[0, -1] | None, NUMBER] = None
    """The number that marks an unknown label."""
    all_faces: bool = False
    """The labels name faces by face_index or by box."""
    labels_from_directories: NormalizedName = None
    """The attribute whose class is each image's parent directory."""
    categorical: NormalizedNames = None
    """A column that the model lacks, to read as classes for --subgroup."""
    numeric: NormalizedNames = None
    """A column that the model lacks, to read as numbers for --subgroup."""
    tag_lists: NormalizedNames = None
    """A label column that holds lists of tags. May be repeated."""
    image_column: NormalizedName = None
    """The column of the images, if shards have several."""
    id_column: NormalizedName = None
    """The column that names the images in shards."""


def evaluate_model(
    source: ModelArgument,
    /,
    *,
    data: DataOptions,
    split: str | None = None,
    subgroup: NormalizedNames = None,
    out: File = None,
    as_json: JsonFlag = False,
    selection: ModelOptions = ModelOptions(),
    detection: DetectorOptions = DetectorOptions(),
    resources: ResourceOptions = ResourceOptions(),
    address: AddressOption = None,
    verbose: VerboseFlag = False,
) -> None:
    """Score a fitted model on other labelled images.

    Args:
        split: The split to score. Default: test with --splits, else every labelled image.
        subgroup: Break the scores down by this label column. May be repeated.
        out: Also write a report to this .html file.
    """
    with freeze_new_objects():
        from midface.api.evaluate import check_report_file, parse_dataset_settings
        from midface.api.evaluation_result import summarize_evaluation
        from midface.api.evaluation_scoring import score_model
        from midface.api.predictor import Predictor
        from midface.api.progress import TerminalReporter
        from midface.cli.commands.predict import select_device
        from midface.cli.display.evaluation import print_evaluation
        from midface.cli.display.model_card import print_model_card
        from midface.cli.job_settings import FLAG_SOURCE, override_resources
        from midface.config.job import ResourceSettings
        from midface.execution.ray.cluster import Cluster
        from midface.io.outputs import write_output_file
        from midface.report.evaluation_page import render_evaluation

    settings = parse_dataset_settings(get_flag_values(data), FLAG_SOURCE)
    cluster = Cluster(override_resources(ResourceSettings(), resources), address)
    predictor = Predictor(
        source,
        device=select_device(resources.gpus, address),
        **get_flag_values(selection, detection),
    )
    output_file = None if out is None else check_report_file(out, predictor.source, settings)
    print_model_card(predictor.card)
    reporter = TerminalReporter()
    scored = score_model(predictor, settings, split, subgroup, cluster, reporter)
    if as_json:
        print(json.dumps(asdict(summarize_evaluation(scored)), indent=2))
        for warning in scored.warnings:
            reporter.print_note(warning)
    else:
        print_evaluation(scored)
    if output_file:
        write_output_file(output_file, render_evaluation(scored).encode())
        (reporter.print_note if as_json else print_line)(f"Report: {output_file}")
