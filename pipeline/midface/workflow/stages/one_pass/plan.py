"""Plan the faces and feature tables together, so that a new shard's images are read once."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from midface.execution.executor import WorkerFactory
from midface.execution.factory import ExecutorKind
from midface.models.detectors import LoadedDetector
from midface.models.loading import can_use_gpu, create_feature_networks
from midface.workflow.context import RunContext
from midface.workflow.inputs import Backbones, JobInputs
from midface.workflow.planner import Planner
from midface.workflow.stages.align.monitor import AlignmentMonitor
from midface.workflow.stages.align.plan import (
    align_shards,
    create_align_task,
    create_detector_config,
    list_stale_faces,
)
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.extract.plan import extract_shards, list_stale_features
from midface.workflow.stages.one_pass.worker import OnePassTask, OnePassWorker
from midface.workflow.tasks import StoreUpdate, TaskGroup


def plan_align_and_extract(
    planner: Planner, catalogs: Sequence[Catalog], inputs: JobInputs
) -> None:
    """Plan one pool for each of the stages, and for each set of `catalogs` that share networks.

    A shard that has no reusable row in any table goes through both stages in one task.

    Raises:
        InputError: Too many of a dataset's stored images are unreadable.
    """
    pools = defaultdict[tuple[int, ...], list[Catalog]](list)
    for catalog in catalogs:
        backbones = inputs.extracted_backbones[catalog.name].values()
        pools[id(inputs.detectors[catalog.name]), *map(id, backbones)].append(catalog)
    for pool in pools.values():
        name = pool[0].name
        _plan_pool(planner, pool, inputs.detectors[name], inputs.extracted_backbones[name])


def _plan_pool(
    planner: Planner,
    catalogs: Sequence[Catalog],
    detector: LoadedDetector | None,
    backbones: Backbones,
) -> None:
    stale_faces = list_stale_faces(planner, catalogs, detector)
    # The features depend on these changes, which the next step makes.
    planner.add_step(
        (change for shard in stale_faces.values() for change in shard.update.changes),
        lambda _: None,
    )
    stale_features = list_stale_features(planner, catalogs, backbones)
    one_pass_keys = [
        key
        for key, faces in stale_faces.items()
        if key in stale_features
        and all(update.is_from_scratch for update in (faces.update, *stale_features[key].updates))
    ]
    monitor = AlignmentMonitor(planner, catalogs)

    def execute_step(context: RunContext) -> None:
        tasks = [
            OnePassTask(
                create_align_task(stale_faces.pop(key), detector, retry_failed=False),
                stale_features.pop(key).forecast_updates,
            )
            for key in one_pass_keys
        ]
        used_names = {backbone for task in tasks for backbone, _ in task.feature_updates}
        used_backbones = {name: loaded for name, loaded in backbones.items() if name in used_names}

        def prepare_workers(use_gpu: bool) -> WorkerFactory[OnePassTask, StoreUpdate]:
            return partial(
                OnePassWorker,
                create_detector_config(detector, planner.job.align, use_gpu),
                create_feature_networks(used_backbones, gpu=use_gpu),
                context.writer,
            )

        group = TaskGroup(
            f"Align and extract {', '.join(used_backbones)}",
            "images",
            tasks,
            prepare_workers,
            ExecutorKind.RAY_DATA,
            supports_gpu=detector is not None or can_use_gpu(used_backbones),
        )
        context.run_tasks(group, monitor.record_result)
        align_shards(planner, context, stale_faces.values(), detector, monitor)
        extract_shards(planner, context, stale_features.values(), backbones)

    planner.add_step(
        (
            change
            for shard in stale_features.values()
            for update in shard.updates
            for change in update.changes
        ),
        execute_step,
    )
    monitor.check_stored_parts()
