"""Plan the feature tables: one task for each shard, with all of its stale layers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product

from midface.execution.executor import WorkerFactory
from midface.execution.factory import ExecutorKind
from midface.models.loading import can_use_gpu, create_feature_networks
from midface.models.model import LayerKey
from midface.store import layout
from midface.workflow.context import RunContext
from midface.workflow.inputs import Backbones
from midface.workflow.planned_index import LazyInputs, PlannedIndex
from midface.workflow.planner import Planner
from midface.workflow.shard_update import ShardUpdate, list_output_splits
from midface.workflow.shards import (
    ShardKey,
    ShardTarget,
    get_shard_parts,
    has_few_faces,
    has_few_moves,
    list_stale_shards,
)
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.extract.worker import ExtractTask, ExtractWorker
from midface.workflow.tasks import StoreUpdate, TaskGroup


@dataclass(frozen=True)
class StaleFeatures:
    """A shard of the feature tables, with each stale layer's target and a forecast of its work."""

    catalog: Catalog
    shard: int
    layers: dict[LayerKey, ShardTarget] = field(default_factory=dict)
    forecast_updates: dict[LayerKey, ShardUpdate] = field(default_factory=dict)

    @property
    def updates(self) -> Iterable[ShardUpdate]:
        return self.forecast_updates.values()


def list_stale_features(
    planner: Planner, catalogs: Sequence[Catalog], backbones: Backbones
) -> dict[ShardKey, StaleFeatures]:
    """Return the shards of `catalogs` that have a stale layer of `backbones`."""
    index, scope = planner.index, planner.get_image_scope("extract")
    stale_shards: dict[ShardKey, StaleFeatures] = {}
    for backbone, loaded in backbones.items():
        fingerprint = loaded.fingerprint
        for catalog, layer in product(catalogs, loaded.backbone.layers):
            if not scope.includes(backbone=backbone, layer=layer.name):
                continue
            directory = layout.get_features_directory(backbone, layer.name, catalog.name)
            get_inputs = partial(_get_inputs, index, catalog.name, fingerprint)
            for target, update in list_stale_shards(index, scope, catalog, directory, get_inputs):
                stale = stale_shards.setdefault(
                    (catalog.name, target.shard), StaleFeatures(catalog, target.shard)
                )
                stale.layers[backbone, layer.name] = target
                stale.forecast_updates[backbone, layer.name] = update
    return dict(sorted(stale_shards.items()))


def extract_shards(
    planner: Planner,
    context: RunContext,
    stale_shards: Iterable[StaleFeatures],
    backbones: Backbones,
) -> None:
    """Extract what is still stale, now that the faces are final. Each image is decoded once."""
    fingerprints = {name: loaded.fingerprint for name, loaded in backbones.items()}
    tasks = list(_create_tasks(planner.index, stale_shards, fingerprints))
    used_names = {backbone for task in tasks for backbone, _ in task.updates}
    used_backbones = {name: loaded for name, loaded in backbones.items() if name in used_names}

    def prepare_workers(use_gpu: bool) -> WorkerFactory[ExtractTask, StoreUpdate]:
        networks = create_feature_networks(used_backbones, gpu=use_gpu)
        return partial(ExtractWorker, networks, context.writer)

    only_moves_rows = planner.only_moves_rows
    group = TaskGroup(
        "Move features" if only_moves_rows else f"Extract {', '.join(used_backbones)}",
        "faces",
        tasks,
        prepare_workers,
        ExecutorKind.RAY_DATA,
        is_small=has_few_moves(tasks) if only_moves_rows else has_few_faces(tasks),
        supports_gpu=can_use_gpu(used_backbones) and not only_moves_rows,
    )
    context.run_tasks(group)


def _get_inputs(
    index: PlannedIndex, dataset: str, backbone_fingerprint: str, shard: int, split: str
) -> LazyInputs:
    faces_path = layout.get_part_path(layout.get_faces_directory(dataset), shard, split)
    return {"faces": partial(index.get_digest, faces_path), "backbone": backbone_fingerprint}


def _create_tasks(
    index: PlannedIndex, stale_shards: Iterable[StaleFeatures], fingerprints: dict[str, str]
) -> Iterator[ExtractTask]:
    for stale in stale_shards:
        updates = {
            key: update
            for key, target in stale.layers.items()
            if (update := target.find_update(index))
        }
        if updates:
            dataset = stale.catalog.dataset
            faces_parts = get_shard_parts(
                index,
                layout.get_faces_directory(dataset.name),
                stale.shard,
                list_output_splits(updates.values()),
            )
            yield ExtractTask(
                dataset.name,
                stale.shard,
                stale.catalog.select_source(stale.shard),
                faces_parts,
                updates,
                fingerprints,
                dataset.all_faces,
            )
