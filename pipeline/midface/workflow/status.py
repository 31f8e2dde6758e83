"""The state of each partition of a store, from the plan that a run would execute."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal

from midface.config.job import DatasetSettings, Job
from midface.errors import InputError
from midface.io.locations import Location
from midface.store import layout, parts
from midface.store.index import DAMAGED, MISSING, StoreIndex
from midface.store.manifest import read_manifest
from midface.store.parts import Inputs, PartMetadata, count_failures
from midface.store.timings import read_timings
from midface.workflow.changes import NOT_GROUPED, Change
from midface.workflow.inputs import JobInputs, read_inputs
from midface.workflow.plan import plan_run
from midface.workflow.planned_index import PlannedIndex
from midface.workflow.planner import Plan
from midface.workflow.scope import Scope
from midface.workflow.stages.catalog.stored import read_stored_catalog
from midface.workflow.stages.cleanup import find_unused_directories
from midface.workflow.stages.groups import is_fitted_without_groups

State = Literal["complete", "partial", "stale", "missing", "unused"]


@dataclass(frozen=True)
class Partition:
    """One partition's state. The field names are the keys of `status --json`.

    `failures` counts images without a face, and `problems` files to write, each by reason.
    """

    path: str
    table: str
    keys: dict[str, str]
    state: State
    files: int
    rows: int
    failures: dict[str, int]
    problems: dict[str, int]


@dataclass(frozen=True)
class StageRun:
    """A stage's last finished run. The field names are the keys of `status --json`.

    `computed` and the values of `nodes` are counts of `unit`.
    """

    stage: str
    unit: str
    computed: int
    seconds: float
    nodes: dict[str, int]


@dataclass(frozen=True)
class Status:
    """A store's state. The field names are the keys of `status --json`.

    `strays` are the files in table directories that midface did not write.
    """

    complete: bool
    partitions: list[Partition]
    damaged: list[str]
    missing: list[str]
    strays: list[str]
    notes: list[str]
    stages: list[StageRun]


def get_status(job: Job, *, check: bool = False) -> Status:
    """Return the state of the store of `job`.

    With `check`, every file is read and verified, and the next run repairs those that fail.
    """
    store, notes = Location(job.store), []
    index = StoreIndex(store, verify=check)
    directories = index.list_directories()
    try:
        scope = Scope(prune=True)
        inputs = read_inputs(job, scope)
        changes = _explain_new_embeddings(plan_run(inputs, scope, index), inputs, directories)
        unused_directories = find_unused_directories(directories, inputs)
    except InputError as error:
        notes.append(f"Only the store was checked, and not whether its inputs changed. {error}")
        unused_directories = [
            directory
            for directory in directories
            if layout.parse_keys(directory)["dataset"] not in job.list_dataset_names()
        ]
        changes = [
            change
            for dataset, settings in job.datasets.items()
            for change in _find_inconsistencies(index, directories, dataset, settings)
        ]
    damaged_paths = sorted(
        path
        for directory in directories
        for path in index.list_paths(directory)
        if index.get(path) is None
    )
    if check:
        for directory in {layout.parse_directory(path) for path in damaged_paths}:
            parts.invalidate_index(store, directory)
    if read_manifest(store) is None and (store / layout.MANIFEST).get_type():
        damaged_paths.append(layout.MANIFEST)
    stored_parts = [part for directory in directories for part in index.list_parts(directory)]
    data_changes = [change for change in changes if change.path != layout.JOB]
    partitions = list(_describe_partitions(stored_parts, data_changes, unused_directories))
    missing_paths = {change.path for change in changes if change.reason == MISSING}
    has_work = any(partition.state not in ("complete", "unused") for partition in partitions)
    return Status(
        complete=not (damaged_paths or has_work),
        partitions=partitions,
        damaged=damaged_paths,
        missing=sorted(missing_paths.difference(damaged_paths)),
        strays=sorted(
            path for directory in directories for path in index.list_foreign_files(directory)
        ),
        notes=notes,
        stages=_list_stage_runs(store),
    )


def _list_stage_runs(store: Location) -> list[StageRun]:
    return [
        StageRun(stage, timing.unit, timing.last_computed, timing.last_seconds, timing.last_nodes)
        for stage, timing in read_timings(store).items()
    ]


def count_changes_by_partition(changes: Iterable[Change]) -> dict[str, Counter[str]]:
    """Return how many of `changes` each partition has, by reason, in the order of the stages."""
    counts = defaultdict[str, Counter[str]](Counter)
    for change in changes:
        counts[layout.parse_partition(change.path)][change.reason] += 1
    return {partition: counts[partition] for partition in sorted(counts, key=_get_sort_key)}


def _explain_new_embeddings(plan: Plan, inputs: JobInputs, directories: list[str]) -> list[Change]:
    """Return the plan's changes. An embedding that no run has needed yet is not MISSING."""
    new_directories = {
        layout.get_features_directory(*layer, dataset)
        for dataset, layer in inputs.embedding_layers.items()
        if layer and is_fitted_without_groups(plan.stored_manifest, dataset)
    }.difference(directories)
    return [
        Change(change.path, NOT_GROUPED)
        if layout.parse_directory(change.path) in new_directories
        else change
        for change in plan.changes
    ]


def _describe_partitions(
    stored_parts: list[PartMetadata], changes: list[Change], unused_directories: list[str]
) -> Iterator[Partition]:
    change_counts = count_changes_by_partition(changes)
    parts_by_partition = defaultdict(list)
    for part in stored_parts:
        parts_by_partition[layout.parse_partition(part.path)].append(part)
    for path in sorted({*parts_by_partition, *change_counts, layout.MANIFEST}, key=_get_sort_key):
        partition_parts, problems = parts_by_partition[path], change_counts.get(path, Counter())
        state: State = "complete"
        if layout.parse_directory(path) in unused_directories:
            state = "unused"
        elif problems.keys() - {MISSING, DAMAGED}:
            state = "stale"
        elif problems:
            state = "partial" if partition_parts else "missing"
        table = layout.parse_table(path)
        yield Partition(
            path=path,
            table=table,
            keys=layout.parse_keys(path),
            state=state,
            files=len(partition_parts) if table in layout.TABLES else int(state != "missing"),
            rows=sum(part.rows for part in partition_parts),
            failures=count_failures(partition_parts),
            problems=dict(problems),
        )


def _find_inconsistencies(
    index: StoreIndex, directories: list[str], dataset: str, settings: DatasetSettings
) -> Iterator[Change]:
    """Without the job's inputs, yield the parts that the store's own records show to be stale."""
    expected_inputs: dict[str, Inputs] = {}
    dataset_directories = [
        directory for directory in directories if layout.parse_keys(directory)["dataset"] == dataset
    ]
    derived_directories = [
        directory
        for directory in dataset_directories
        if layout.parse_table(directory) in layout.TABLES_FROM_FACES
    ]
    fused_predictions = layout.get_predictions_directory(layout.FUSED, dataset)
    has_labels = layout.get_labels_directory(dataset) in dataset_directories
    has_model = settings.has_labels or settings.probes_from
    if has_model and (has_labels or fused_predictions not in derived_directories):
        derived_directories.append(layout.get_predictions_directory(layout.BEST, dataset))
    manifest = read_manifest(index.store)
    if entry := manifest and manifest.datasets.get(dataset):
        derived_directories += [
            layout.get_features_directory(summary.backbone, summary.layer, dataset)
            for summary in entry.layers
        ]
        for summary, (attribute, choice), get_directory in product(
            entry.layers,
            entry.attributes.items(),
            (layout.get_probes_directory, layout.get_results_directory),
        ):
            directory = get_directory(dataset, choice.kind)
            path = layout.get_probe_path(directory, summary.backbone, summary.layer, attribute)
            expected_inputs[path] = {}
        if entry.fused:
            derived_directories.append(fused_predictions)
            expected_inputs |= {choice.probe: {} for choice in entry.fused.attributes.values()}
        elif entry.attributes and fused_predictions in derived_directories:
            derived_directories.remove(fused_predictions)  # The job no longer fuses its probes.
    else:
        yield Change(layout.MANIFEST, MISSING)
    shards = (
        (file, shard, split)
        for file, rows in read_stored_catalog(PlannedIndex(index), dataset)
        for shard, split in rows["shard", "split"].drop_nulls().unique().rows()
    )
    for file, shard, split in shards:
        expected_inputs[layout.get_part_path(layout.get_catalog_directory(dataset), file)] = {}
        if split != "none":
            labels_path = layout.get_part_path(layout.get_labels_directory(dataset), file, split)
            expected_inputs[labels_path] = {}
        faces_path = layout.get_part_path(layout.get_faces_directory(dataset), shard, split)
        expected_inputs[faces_path] = {}
        faces_part = index.get(faces_path)
        for directory in derived_directories:
            path = layout.get_part_path(directory, shard, split)
            expected_inputs[path] = {"faces": faces_part.digest} if faces_part else {}
    for path, inputs in expected_inputs.items():
        if reason := index.find_stale_reason(path, inputs):
            yield Change(path, reason)


def _get_sort_key(partition: str) -> tuple[int, str, int]:
    table, split = layout.parse_table(partition), layout.parse_keys(partition).get("split", "none")
    table_rank = layout.TABLES.index(table) if table in layout.TABLES else len(layout.TABLES)
    return table_rank, layout.parse_directory(partition), layout.SPLITS.index(split)
