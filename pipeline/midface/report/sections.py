"""Collect the data of one dataset's section of the report."""

import base64
import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from midface.errors import InputError, JobError
from midface.probes.intervals import Estimate
from midface.query.store import Store
from midface.report.baselines import BaselineComparison
from midface.report.breakdowns import WorstError, find_worst_errors
from midface.report.crops import FaceId, read_aligned_crops
from midface.report.outcomes import FACE_COLUMNS, add_face_index
from midface.report.paper import PublishedResults, find_published_results
from midface.report.scores import DatasetScores, ScoredSplit
from midface.report.subgroups import SubgroupComparison, compare_subgroups
from midface.report.summary import ScoreSummary, describe_extraction, summarize_scores
from midface.store import layout, parts
from midface.store.index import read_index
from midface.store.manifest import Choice, DatasetEntry, Manifest
from midface.store.probe_rows import Row

_logger = logging.getLogger(__name__)

_MAX_FAILED_ID_COUNT = 10  # for each status
_MAX_ERROR_COUNT = 8  # for each attribute
_SAMPLE_COUNT = 24
_JPEG_QUALITY = 80


@dataclass(frozen=True)
class AttributeRow:
    """One attribute's results.

    Attributes:
        name: The attribute's name.
        choice: Its selected probe, from the manifest.
        layer: The label of the selected layer.
        layer_results: For each of the dataset's layers, its row of the candidates table, or None.
        near_ties: The labels of the other layers within one standard error of the best.
        focus: Each grid cell's fraction of the variance of the probe's score, by row and column.
        comparison: The selected probe's score beside its baseline's.
    """

    name: str
    choice: Choice
    layer: str
    layer_results: list[Row | None]
    near_ties: list[str]
    focus: list[list[float]]
    comparison: BaselineComparison


@dataclass
class Section:
    """The context of the template dataset.html.

    Attributes:
        name: The dataset's name.
        entry: Its entry in the manifest.
        scores: The source of each score and its interval.
        summary: The scores that a run prints.
        layers: A label for each of `entry.layers`.
        published_results: The paper's results to compare with.
        failed_ids: By status, the ids of a few images with no usable face.
        rows: The results of each binary or categorical attribute.
        numeric_rows: The results of each numeric attribute.
        extraction_note: What was stored, if the dataset has neither labels nor `probes_from`.
        fused_gain: The fused model's mean accuracy minus that of the best layers.
        subgroups: The default model's scores by subgroup.
        worst_errors: By attribute, the default model's most confident or largest errors.
        sample_faces: A sample of the faces.
        crop_urls: By face, its aligned crop as a data URL.
        warning: The reason that the fields computed from the tables are incomplete, if they are.
    """

    name: str
    entry: DatasetEntry
    scores: DatasetScores
    summary: ScoreSummary
    layers: list[str]
    published_results: list[PublishedResults]
    failed_ids: dict[str, list[str]]
    rows: list[AttributeRow] = field(default_factory=list)
    numeric_rows: list[AttributeRow] = field(default_factory=list)
    extraction_note: str | None = None
    fused_gain: Estimate | None = None
    subgroups: list[SubgroupComparison] = field(default_factory=list)
    worst_errors: dict[str, list[WorstError]] = field(default_factory=dict)
    sample_faces: list[FaceId] = field(default_factory=list)
    crop_urls: dict[FaceId, str] = field(default_factory=dict)
    warning: str | None = None

    def estimate_layer_accuracies(
        self, rows: Sequence[AttributeRow], split: ScoredSplit
    ) -> list[Estimate | None]:
        """Return the mean accuracy of each of `layers`, over the attributes of `rows`."""
        return [
            self.scores.estimate_probe_accuracy(filter(None, results), split)
            for results in zip(*(row.layer_results for row in rows), strict=True)
        ]

    def estimate_layer_errors(self, row: AttributeRow, split: ScoredSplit) -> list[Estimate | None]:
        """Return the mean absolute error of each of `layers`, on the numeric attribute of `row`."""
        return [
            self.scores.estimate_probe_error(result, split) if result else None
            for result in row.layer_results
        ]

    def list_default_comparisons(self, *, numeric: bool) -> list[BaselineComparison]:
        """Return the default model's numeric attributes, or its others, beside their baselines."""
        model = self.entry.default_model
        names = self.scores.list_attributes(model, numeric=numeric)
        return [self.scores.compare_with_baseline(model, name) for name in names]


def build_section(
    store: Store, manifest: Manifest, dataset: str, *, subgroups: Sequence[str] | None, faces: bool
) -> Section:
    """Collect one dataset's section.

    Args:
        store: The store to read.
        manifest: The store's manifest.
        dataset: The dataset's name.
        subgroups: The attributes by which scores are broken down, or None for the defaults.
        faces: Whether to include face crops and the worst errors.

    Returns:
        The section. If the tables no longer match the manifest, its `warning` is set.
    """
    entry = manifest.datasets[dataset]
    settings = manifest.job.datasets.get(dataset)
    path_components = settings.images.split("/")[-2:] if settings else []
    scores = DatasetScores(store, dataset, entry)
    section = Section(
        name=dataset,
        entry=entry,
        scores=scores,
        summary=summarize_scores(entry, scores, manifest.job.fit),
        layers=[
            f"{record.backbone}/{record.layer}" if len(entry.backbones) > 1 else record.layer
            for record in entry.layers
        ],
        published_results=find_published_results(entry, " ".join([dataset, *path_components])),
        failed_ids=_list_failed_ids(store, dataset),
    )
    if settings and not (settings.has_labels or settings.probes_from):
        section.extraction_note = describe_extraction(entry, scores.face_count)
    is_stale = section.scores.is_stale
    try:
        if section.scores.evaluations:
            _add_test_metrics(section, subgroups, faces)
        if faces:
            _add_crops(section, store)
    except JobError as error:
        _logger.debug("The report's section on %s is incomplete: %s", dataset, error)
        is_stale = True
    if is_stale:
        section.warning = (
            "The tables have changed since this manifest, so some scores, charts and subgroups "
            "are left out. A complete run of the job restores them."
        )
    section.rows = [_build_row(section, name) for name in scores.classifiers]
    section.numeric_rows = [_build_row(section, name) for name in scores.numeric_attributes]
    return section


def check_subgroups(manifest: Manifest, subgroups: Sequence[str]) -> None:
    """Raise InputError if one of `subgroups` is not an attribute of any dataset in `manifest`."""
    valid_names = [
        name for entry in manifest.datasets.values() for name in (*entry.attributes, *entry.skipped)
    ]
    for name in subgroups:
        if name not in valid_names:
            raise InputError.from_unknown_name("attribute", name, valid_names)


def _add_test_metrics(section: Section, subgroups: Sequence[str] | None, faces: bool) -> None:
    evaluations = section.scores.evaluations
    if fused := evaluations.get(layout.FUSED):
        section.fused_gain = fused.estimate_gain(evaluations[layout.BEST])

    default = evaluations[section.entry.default_model]
    section.subgroups = compare_subgroups(default, subgroups)
    if faces:
        section.worst_errors = find_worst_errors(default, _MAX_ERROR_COUNT)


def _build_row(section: Section, attribute: str) -> AttributeRow:
    choice = section.entry.attributes[attribute]
    rows = section.scores.candidates.get(attribute, [])
    # These are keyed by (backbone, layer).
    labels = {
        (record.backbone, record.layer): label
        for record, label in zip(section.entry.layers, section.layers, strict=True)
    }
    layer_results = {(row["backbone"], row["layer"]): row for row in rows if row["best_of_layer"]}
    layer_results |= {(row["backbone"], row["layer"]): row for row in rows if row["chosen"]}
    selected_key = (choice.backbone, choice.layer)
    tied_keys = {(row["backbone"], row["layer"]) for row in rows if row["near_tie"]}
    tied_keys.discard(selected_key)
    comparison = section.scores.compare_with_baseline(layout.BEST, attribute)
    reference = None
    if len(section.published_results) == 1 and section.scores.split == "test":
        reference = section.published_results[0].attributes.get(attribute)
    return AttributeRow(
        name=attribute,
        choice=choice,
        layer=labels[selected_key],
        layer_results=[layer_results.get(key) for key in labels],
        near_ties=[label for key, label in labels.items() if key in tied_keys],
        focus=layer_results[selected_key]["focus"] if selected_key in layer_results else [],
        comparison=replace(comparison, layer=labels[selected_key], reference=reference),
    )


def _list_failed_ids(store: Store, dataset: str) -> dict[str, list[str]]:
    """Return a few image ids for each failure status, reading only the parts that are needed."""
    ids_by_status: dict[str, list[str]] = {}
    for metadata in read_index(store.location, layout.get_faces_directory(dataset)):
        unfilled_statuses = [
            status
            for status in metadata.failures
            if len(ids_by_status.setdefault(status, [])) < _MAX_FAILED_ID_COUNT
        ]
        if unfilled_statuses and (part := parts.read_part_if_valid(store.location, metadata.path)):
            faces = pl.DataFrame(part.table)
            for status in unfilled_statuses:
                ids_by_status[status] += faces.filter(status=status)["image_id"].to_list()
    return {status: ids[:_MAX_FAILED_ID_COUNT] for status, ids in ids_by_status.items()}


def _add_crops(section: Section, store: Store) -> None:
    usable_faces = store.faces(dataset=section.name).drop_nulls("landmarks")
    keys = usable_faces.select(pl.selectors.by_name(FACE_COLUMNS, require_all=False))
    sample = keys.bottom_k(_SAMPLE_COUNT, by=pl.struct(pl.all()).hash()).collect()
    section.sample_faces = add_face_index(sample).rows()
    faces = list(section.sample_faces)
    for errors in section.worst_errors.values():
        faces += [error.face for error in errors]
    for face, crop in read_aligned_crops(store, section.name, faces).items():
        buffer = io.BytesIO()
        crop.save(buffer, "JPEG", quality=_JPEG_QUALITY)
        encoded = base64.b64encode(buffer.getvalue()).decode()
        section.crop_urls[face] = f"data:image/jpeg;base64,{encoded}"
