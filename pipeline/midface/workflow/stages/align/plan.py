"""Plan the faces table: one task for each stale shard."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from midface.config.job import AlignSettings
from midface.execution.deferred import Deferred
from midface.execution.executor import WorkerFactory
from midface.execution.factory import ExecutorKind
from midface.inference.pipeline import DetectorConfig
from midface.io.hashing import compute_fingerprint
from midface.models.detectors import LoadedDetector
from midface.store import layout
from midface.workflow.context import RunContext
from midface.workflow.planned_index import LazyInputs
from midface.workflow.planner import Planner
from midface.workflow.shard_update import ShardUpdate
from midface.workflow.shards import ShardKey, has_few_moves, list_stale_shards
from midface.workflow.stages.align.monitor import AlignmentMonitor
from midface.workflow.stages.align.worker import AlignTask, AlignWorker
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.tasks import StoreUpdate, TaskGroup

_METHOD_VERSION = 1


@dataclass(frozen=True)
class StaleFaces:
    """A shard of the faces table, and the work that makes it current."""

    catalog: Catalog
    shard: int
    update: ShardUpdate


def plan_align(planner: Planner, catalog: Catalog, detector: LoadedDetector | None) -> None:
    """Plan the faces table of `catalog`, for a command that extracts no features.

    Raises:
        InputError: Too many of the dataset's stored images are unreadable.
    """
    stale_shards = list_stale_faces(planner, [catalog], detector).values()
    monitor = AlignmentMonitor(planner, [catalog])
    planner.add_step(
        (change for stale in stale_shards for change in stale.update.changes),
        lambda context: align_shards(planner, context, stale_shards, detector, monitor),
    )
    monitor.check_stored_parts()


def list_stale_faces(
    planner: Planner,
    catalogs: Sequence[Catalog],
    detector: LoadedDetector | None,
    *,
    ignore_scope: bool = False,
) -> dict[ShardKey, StaleFaces]:
    """Return the shards to align or, with `ignore_scope`, also those that the filters exclude."""
    scope = planner.get_image_scope("align")
    return {
        (catalog.name, target.shard): StaleFaces(catalog, target.shard, update)
        for catalog in catalogs
        for target, update in list_stale_shards(
            planner.index,
            scope,
            catalog,
            layout.get_faces_directory(catalog.name),
            partial(_get_inputs, catalog, compute_detector_fingerprint(catalog, detector)),
            retry_failed=scope.retry_failed,
            ignore_scope=ignore_scope,
        )
    }


def align_shards(
    planner: Planner,
    context: RunContext,
    stale_shards: Iterable[StaleFaces],
    detector: LoadedDetector | None,
    monitor: AlignmentMonitor,
) -> None:
    """Align `stale_shards` in one pool. Then check and report all that `monitor` received."""
    only_moves_rows = planner.only_moves_rows
    retry_failed = planner.get_image_scope("align").retry_failed
    tasks = [create_align_task(stale, detector, retry_failed) for stale in stale_shards]
    used_detector = None if only_moves_rows else detector

    def prepare_workers(use_gpu: bool) -> WorkerFactory[AlignTask, StoreUpdate]:
        config = create_detector_config(used_detector, planner.job.align, use_gpu)
        return partial(AlignWorker, config, context.writer)

    # Decoding is never small work: a new image may crash its decoder, and so the driver.
    group = TaskGroup(
        "Move faces" if only_moves_rows else "Align",
        "images",
        tasks,
        prepare_workers,
        ExecutorKind.RAY_DATA,
        is_small=only_moves_rows and has_few_moves(tasks),
        supports_gpu=used_detector is not None,
    )
    context.run_tasks(group, monitor.record_result)
    monitor.check_stored_parts()
    monitor.print_skipped_faces(context.reporter)


def create_detector_config(
    detector: LoadedDetector | None, settings: AlignSettings, use_gpu: bool
) -> DetectorConfig:
    """Return `detector` in the form that is sent to workers."""
    network = detector.network.to_portable(gpu=use_gpu) if detector else None
    return DetectorConfig(lambda: network, settings)


def create_align_task(
    stale: StaleFaces, detector: LoadedDetector | None, retry_failed: bool
) -> AlignTask:
    """Return the task that makes `stale.update`."""
    catalog, shard = stale.catalog, stale.shard
    splits = [output.split for output in stale.update.outputs]

    def read_images() -> dict[str, pa.Table]:
        rows = catalog.images.read_shard(shard).sort("image_id")
        columns = ["image_id", "file_version", "landmarks"]
        return {split: rows.filter(split=split)[columns].to_arrow() for split in splits}

    return AlignTask(
        catalog.name,
        shard,
        catalog.select_source(shard),
        Deferred(read_images),
        {split: catalog.shards[shard][split].image_count for split in splits},
        stale.update,
        compute_detector_fingerprint(catalog, detector),
        catalog.dataset.all_faces,
        retry_failed,
    )


def compute_detector_fingerprint(catalog: Catalog, detector: LoadedDetector | None) -> str:
    """Return the fingerprint of all that determines the faces that `detector` finds in an image."""
    if detector is None:
        return ""
    settings = detector.settings.model_dump(include={"detector", "size", "min_score"})
    if catalog.dataset.all_faces:
        settings["all_faces"] = True
    return compute_fingerprint(_METHOD_VERSION, settings, detector.weights.sha256)


def _get_inputs(catalog: Catalog, detector_fingerprint: str, shard: int, split: str) -> LazyInputs:
    summary = catalog.shards[shard][split]
    return {
        "images": summary.images_fingerprint,
        "landmarks": summary.landmarks_fingerprint,
        "detector": detector_fingerprint if summary.needs_detection else "",
    }
