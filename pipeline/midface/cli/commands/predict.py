"""`midface predict`: predict the attributes of new images."""

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from midface.cli.options import (
    AddressOption,
    DetectorOptions,
    Directory,
    File,
    ModelArgument,
    ModelOptions,
    NormalizedName,
    ResourceOptions,
    TableOutputOption,
    VerboseFlag,
    format_flag,
    get_flag_values,
)
from midface.errors import InputError
from midface.execution.imports import freeze_new_objects
from midface.io.console import print_line

if TYPE_CHECKING:
    import pyarrow as pa

# Up to this many images finish too quickly for a progress bar to be useful.
_MAX_IMAGES_WITHOUT_PROGRESS = 200


def predict_attributes(
    source: ModelArgument,
    /,
    *images: Annotated[str, Parameter(required=True)],
    selection: ModelOptions = ModelOptions(),
    out: TableOutputOption = None,
    annotate: Directory = None,
    all_faces: bool = False,
    embedding: bool = False,
    landmarks: File = None,
    image_column: NormalizedName = None,
    id_column: NormalizedName = None,
    detection: DetectorOptions = DetectorOptions(),
    resources: ResourceOptions = ResourceOptions(),
    address: AddressOption = None,
    verbose: VerboseFlag = False,
) -> None:
    """Predict the attributes of new images.

    Args:
        images: Image files, directories, archives, shards or URLs.
        annotate: Also write a copy of each image, with its boxes and tags, to this directory.
        all_faces: Output a row for every face, with its face_index.
        embedding: Add each face's identity embedding.
        landmarks: Five points for each image, instead of detection.
        image_column: The column of the images, if shards have several.
        id_column: The column that names the images in shards. Default: their paths.
    """
    with freeze_new_objects():
        from midface.api.output_guard import check_output
        from midface.api.predictor import Predictor
        from midface.api.progress import TerminalReporter
        from midface.cli.display.model_card import print_model_card
        from midface.cli.display.predictions import print_predictions
        from midface.cli.job_settings import override_resources
        from midface.cli.output_files import open_table_writer
        from midface.config.job import ResourceSettings
        from midface.execution.progress import ProgressReporter
        from midface.execution.ray.cluster import Cluster
        from midface.io.locations import Location
        from midface.models.pretrained import locate_model
        from midface.sources.arguments import open_arguments

    if embedding and not out:
        raise InputError("--embedding is too wide for a printed table. Add --out FILE.parquet.")
    resource_settings = override_resources(ResourceSettings(), resources)
    output_file = None if out is None else Location.from_user_path(out)
    image_directory = None if annotate is None else Location.from_user_path(annotate)
    for output in filter(None, (output_file, image_directory)):
        check_output(output, store=locate_model(source), inputs=[landmarks], images=images)
    image_source = open_arguments(
        images[0] if len(images) == 1 else list(images),
        image_column=image_column,
        id_column=id_column,
    )
    detection_flags = list(map(format_flag, get_flag_values(detection)))
    if all_faces:
        detection_flags.append("--all-faces")
    with open_table_writer(output_file) if output_file else nullcontext() as write_rows:
        predictor = Predictor(
            source,
            dataset=selection.dataset,
            model=selection.model,
            device=select_device(resources.gpus, address),
            **get_flag_values(detection),
        )
        print_model_card(predictor.card)
        kinds = {name: probe.kind for name, probe in predictor.model.attributes.items()}
        table_writers = [write_rows or partial(print_predictions, kinds=kinds)]
        if image_directory:
            from midface.report.annotated_images import AnnotationWriter

            annotation_writer = AnnotationWriter(image_source, image_directory, kinds)
            table_writers.append(annotation_writer.write_table)

        def write_table(table: "pa.Table") -> None:
            for table_writer in table_writers:
                table_writer(table)

        shows_progress = len(image_source) > _MAX_IMAGES_WITHOUT_PROGRESS
        predictor.stream_predictions(
            image_source,
            write_table,
            Cluster(resource_settings, address),
            TerminalReporter() if shows_progress else ProgressReporter(),
            all_faces=all_faces,
            embedding=embedding,
            landmarks=landmarks,
            detection_flags=detection_flags,
        )
    if output_file:
        print_line(f"Predictions: {output_file}")
    if image_directory:
        print_line(f"Annotated images: {annotation_writer.written_count:,} in {image_directory}")


def select_device(gpu_count: int | None, address: str | None) -> str | None:
    """Return this process's device, or None to detect it. With `address`, the GPUs are remote."""
    if address or gpu_count is None:
        return None
    return "cuda" if gpu_count else "cpu"
