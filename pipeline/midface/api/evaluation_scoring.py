"""Predict on labelled images, and compare the predictions with the labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl
import pyarrow as pa

from midface.annotations.dataset import Dataset, check_dataset_paths, read_dataset
from midface.annotations.face_matching import resolve_face_indices
from midface.annotations.label_rows import drop_unknown_rows
from midface.annotations.sampling import mask_biased_labels
from midface.api.evaluation_origin import ModelOrigin, find_origin
from midface.api.evaluation_rows import (
    create_label_table,
    find_subgroup_names,
    format_names,
    match_attributes,
    select_images,
)
from midface.api.predictor import Predictor
from midface.config.job import DatasetSettings
from midface.errors import InputError
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.models.loading import load_recorded_detector
from midface.models.model import ModelProbe
from midface.report.clusters import find_clusters
from midface.report.evaluation import ModelEvaluation
from midface.report.evaluation_page import ScoredData
from midface.report.outcomes import (
    FACE_COLUMNS,
    BinaryRule,
    DecisionRule,
    align_rows,
    compare_predictions,
    compute_positive_fraction,
    get_values,
)
from midface.report.subgroups import compare_subgroups
from midface.sources.arguments import open_container_images
from midface.sources.base import ImageEntry
from midface.sources.shards.files import get_directory_name
from midface.vision.face_status import OK
from midface.workflow.landmark_check import check_landmarks

_NO_FACE_IN_BOX = "no_face_in_box"  # The status of a label that names a face that was not detected.


def score_model(
    predictor: Predictor,
    settings: DatasetSettings,
    split: str | None,
    subgroups: Sequence[str] | None,
    cluster: Cluster,
    reporter: ProgressReporter,
) -> ScoredData:
    """Score `predictor` on the labelled images of one split. No other image is decoded.

    Args:
        predictor: The model.
        settings: The data, with absolute paths.
        split: The split's name. None means "test" if `settings.splits` is set, and otherwise every
            labelled image.
        subgroups: The label columns by which to break the scores down, or None for the defaults.
        cluster: Runs the prediction if there are many images, or if it has an address.
        reporter: Receives the notes on the input, and the progress.

    Raises:
        InputError: The data is invalid, or has none of the model's attributes.
    """
    if not settings.has_labels:
        raise InputError("There is nothing to score. Set `labels` or `labels_from_directories`.")
    name = get_directory_name(settings.images)
    model_kinds = {attribute: probe.kind for attribute, probe in predictor.model.attributes.items()}
    check_dataset_paths(name, settings)
    dataset = read_dataset(
        name, settings, expected_kinds=model_kinds | _list_other_names(subgroups, predictor)
    )
    for note in dataset.notes:
        if not note.startswith("no splits given"):  # Only a run generates splits.
            reporter.print_note(f"{name}: {note}")
    match = match_attributes(model_kinds, dataset)
    subgroup_names = None if subgroups is None else find_subgroup_names(subgroups, match)
    origin = find_origin(predictor.source, predictor.dataset, settings.images)
    if split is None and settings.splits:
        split = "test"
    assignments = origin.read_assignments() if origin else None
    images = select_images(dataset, split, assignments)
    dataset, images, sampling_warnings = _exclude_biased_labels(dataset, images)
    predictions = _predict_images(predictor, dataset, images, cluster, reporter)

    rows = dataset.label_rows.join(images, on="image_id", how="semi", maintain_order="left")
    if dataset.all_faces:
        rows = resolve_face_indices(rows, predictions.select(*FACE_COLUMNS, "box"))
    labels = create_label_table(rows, match, predictor.model)
    rules = {attribute: _get_rule(predictor, labels, attribute) for attribute in match.scored}
    people = rows["person"]
    if assignments is not None and people.has_nulls():
        people = find_clusters(rows, assignments).fill_null(people)
    cluster_keys = people.fill_null("image " + rows["image_id"])
    evaluation = compare_predictions(labels, predictions, cluster_keys, rules)
    if not any(outcomes.is_scored.any() for outcomes in evaluation.all_outcomes.values()):
        raise InputError(
            f"Every label of {format_names(match.scored)} is unknown in the selected images. "
            "Check `split` and `unknown`."
        )
    comparisons = compare_subgroups(evaluation, subgroup_names)
    warnings = [
        *_describe_overlap(origin, predictions, images.height),
        *sampling_warnings,
        *match.conflicts,
        *_describe_unseen_classes(evaluation),
    ]
    if any(kind == "binary" for kind in model_kinds.values()) and not predictor.priors:
        warnings.append(
            "The model does not record its training labels' frequencies, so the majority guess "
            "comes from these labels. Export the model again to record them."
        )
    warnings += [
        f"{attribute} gives no subgroups: it needs two values, and another attribute to score."
        for attribute in subgroup_names or ()
        if all(comparison.attribute != attribute for comparison in comparisons)
    ]
    return ScoredData(
        name=name,
        model=predictor.model.name,
        split=split,
        unit="face" if dataset.all_faces else "image",
        evaluation=evaluation,
        has_identities=bool(people.count()),
        failures=_count_failures(labels, predictions),
        subgroups=comparisons,
        store_scores=origin.get_test_scores(predictor.model.name) if origin else {},
        only_in_model=match.only_in_model,
        only_in_labels=match.only_in_labels,
        warnings=warnings,
    )


def _exclude_biased_labels(
    dataset: Dataset, images: pl.DataFrame
) -> tuple[Dataset, pl.DataFrame, list[str]]:
    """Drop the labels of `images` that a session did not sample at random, with a warning."""
    rows = dataset.label_rows.join(images, on="image_id", how="semi", maintain_order="left")
    rows, counts = mask_biased_labels(rows)
    if not counts:
        return dataset, images, []
    rows = drop_unknown_rows(rows)
    warning = (
        f"{sum(counts.values()):,} labels of {format_names(counts)} are not scored, because a "
        "session suggested, selected or stratified their faces, which are not typical."
    )
    if rows.is_empty():
        raise InputError(
            f"{warning} No other label remains. Label some random faces or, to score these anyway, "
            "use a copy of the labels without the columns `sampling:ATTRIBUTE`."
        )
    images = images.join(rows, on="image_id", how="semi", maintain_order="left")
    return replace(dataset, label_rows=rows), images, [warning]


def _list_other_names(subgroups: Sequence[str] | None, predictor: Predictor) -> dict[str, None]:
    return dict.fromkeys(name for name in subgroups or () if name not in predictor.model.attributes)


def _predict_images(
    predictor: Predictor,
    dataset: Dataset,
    images: pl.DataFrame,
    cluster: Cluster,
    reporter: ProgressReporter,
) -> pl.DataFrame:
    """Return the predictions of `images`. Those that have no landmarks go to the detector."""
    model = predictor.model
    load_detector = partial(load_recorded_detector, model.align, model.detector, predictor.source)
    tables: list[pa.Table] = []
    for group in images.with_columns(detect=pl.col("landmarks").is_null()).partition_by("detect"):
        entries = [ImageEntry(*row) for row in group.select("image_id", "file_version").iter_rows()]
        source = open_container_images(dataset.source, entries)
        landmarks = None
        if not group["detect"][0]:
            order = pl.DataFrame({"image_id": [entry.image_id for entry in source.list_images()]})
            points = order.join(group, on="image_id", maintain_order="left")["landmarks"]
            landmarks = points.to_numpy()
            check_landmarks(
                f"of {dataset.name!r}",
                source,
                list(zip(source.list_images(), points.to_list(), strict=True)),
                model.align,
                lambda: load_detector().network,
                reporter,
            )
        predictor.stream_predictions(
            source,
            tables.append,
            cluster,
            reporter,
            all_faces=dataset.all_faces,
            embedding=False,
            landmarks=landmarks,
        )
    return pl.DataFrame(pa.concat_tables(tables))


def _get_rule(predictor: Predictor, labels: pl.DataFrame, attribute: str) -> DecisionRule:
    probe = predictor.model.attributes[attribute]
    if not isinstance(probe, ModelProbe):
        return probe
    prior = predictor.priors.get(attribute)
    if prior is None:
        prior = compute_positive_fraction(get_values(labels, attribute))
    return BinaryRule(probe.threshold, prior)


def _count_failures(labels: pl.DataFrame, predictions: pl.DataFrame) -> dict[str, int]:
    """Return the number of labelled faces that have no prediction, by reason."""
    failed_images = predictions.filter(pl.col("status") != OK).select("image_id", reason="status")
    rows = align_rows(labels, predictions).filter(pl.col("status").ne_missing(OK))
    rows = rows.select("image_id").join(failed_images.unique("image_id"), on="image_id", how="left")
    return dict(rows["reason"].fill_null(_NO_FACE_IN_BOX).value_counts().sort("reason").rows())


def _describe_overlap(
    origin: ModelOrigin | None, predictions: pl.DataFrame, image_count: int
) -> list[str]:
    image_ids = origin.list_fitted_images(predictions) if origin else []
    if not image_ids:
        return []
    return [
        f"{len(image_ids):,} of these {image_count:,} images, such as {image_ids[0]}, are in the "
        "model's train or val split, which inflates the scores. Select other images with `split`."
    ]


def _describe_unseen_classes(evaluation: ModelEvaluation) -> list[str]:
    return [
        f"The model has no class {format_names(outcomes.unseen_classes)} of {name}, so those "
        f"labels count as errors. Its classes are {format_names(outcomes.model_classes)}."
        for name, outcomes in evaluation.categorical_outcomes.items()
        if outcomes.unseen_classes
    ]
