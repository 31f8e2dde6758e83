"""Plan the predictions tables: one task for each shard, with all of its dataset's models."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial

from midface.execution.executor import WorkerFactory
from midface.execution.factory import ExecutorKind
from midface.inference.scoring import ModelScorer
from midface.io.hashing import compute_fingerprint
from midface.models.backbones import LoadedBackbone
from midface.models.loading import can_use_gpu, create_feature_networks, load_recorded_backbones
from midface.models.model import LayerKey
from midface.store import layout
from midface.workflow.changes import Change
from midface.workflow.context import RunContext
from midface.workflow.inputs import JobInputs
from midface.workflow.planned_index import LazyInputs, forecast_inputs
from midface.workflow.planner import Planner
from midface.workflow.shard_update import ShardUpdate, list_output_splits
from midface.workflow.shards import ShardTarget, get_shard_parts, has_few_faces, list_stale_shards
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.models import ModelSet
from midface.workflow.stages.tag.worker import Scorers, TagTask, TagWorker
from midface.workflow.tasks import StoreUpdate, TaskGroup

_MAX_SMALL_FEATURE_BYTES = 800_000_000  # This much is read before a pool could start.


def plan_tag(
    planner: Planner, catalogs: Sequence[Catalog], models: Mapping[str, ModelSet], inputs: JobInputs
) -> None:
    """Plan the predictions of `catalogs`, from stored features or else from the images."""
    datasets = [_DatasetPlan(planner, catalog, models[catalog.name]) for catalog in catalogs]

    def execute_step(context: RunContext) -> None:
        feature_tasks: list[TagTask] = []
        image_tasks: list[TagTask] = []
        for dataset in datasets:
            if dataset.has_stored_features:
                feature_tasks += dataset.create_tasks()
            else:
                image_tasks += dataset.create_tasks()
        tagged_datasets = {task.dataset for task in feature_tasks}
        for name, settings in planner.job.datasets.items():
            if name not in models and settings.probes_from in tagged_datasets:
                context.reporter.print_note(
                    f"{name}: it uses these probes, so tag it again if they changed"
                )
        _tag_from_features(context, feature_tasks, models)
        _tag_from_images(context, image_tasks, models, inputs)

    planner.add_step((change for dataset in datasets for change in dataset.changes), execute_step)
    for catalog in catalogs:
        planner.add_removal(
            partial(_list_obsolete_files, planner, catalog.name, models[catalog.name])
        )


class _DatasetPlan:
    """The stale shards of one dataset's predictions, for each of its models."""

    def __init__(self, planner: Planner, catalog: Catalog, models: ModelSet) -> None:
        self._index, self._catalog, self._models = planner.index, catalog, models
        self._scope = planner.scope.narrow_to_stage("tag")
        self.has_stored_features = planner.job.datasets[catalog.name].keep_features
        self._get_fingerprint = cache(lambda name: models.get_model(name).compute_fingerprint())
        self._list_layers = cache(lambda name: models.get_model(name).list_layers())
        self._targets: dict[str, list[ShardTarget]] = {}
        self.changes: list[Change] = []
        for name in models.list_names():
            self._targets[name] = []
            for target, update in list_stale_shards(
                self._index,
                self._scope,
                catalog,
                layout.get_predictions_directory(name, catalog.name),
                partial(self._get_inputs, name),
                ignore_scope=self._has_other_probes(name),
            ):
                self._targets[name].append(target)
                self.changes += update.changes

    def create_tasks(self) -> Iterator[TagTask]:
        """Yield a task for each shard that is still stale, now that the models are final."""
        index, catalog, names = self._index, self._catalog, self._models.list_names()
        updates = defaultdict[int, dict[str, ShardUpdate]](dict)
        for name in names:
            ignore_scope = self._has_other_probes(name)
            for target in self._targets[name]:
                is_selected = ignore_scope or catalog.is_in_scope(target.shard, self._scope)
                if is_selected and (update := target.find_update(index)):
                    updates[target.shard][name] = update
        layers = set[LayerKey]()
        if self.has_stored_features:
            layers.update(*map(self._list_layers, names))
        for shard in sorted(updates):
            splits = list_output_splits(updates[shard].values())
            faces_directory = layout.get_faces_directory(catalog.name)
            feature_parts = {
                key: get_shard_parts(
                    index, layout.get_features_directory(*key, catalog.name), shard, splits
                )
                for key in layers
            }
            yield TagTask(
                catalog.name,
                shard,
                None if self.has_stored_features else catalog.select_source(shard),
                get_shard_parts(index, faces_directory, shard, splits),
                feature_parts,
                updates[shard],
            )

    def _has_other_probes(self, name: str) -> bool:
        """If so, every shard is rewritten whatever the filters, so no table mixes two models."""
        inputs = forecast_inputs({"probes": partial(self._get_fingerprint, name)})
        directory = layout.get_predictions_directory(name, self._catalog.name)
        stored_parts = self._index.list_parts(directory)
        return any(part.inputs.get("probes") != inputs["probes"] for part in stored_parts)

    def _get_inputs(self, name: str, shard: int, split: str) -> LazyInputs:
        dataset = self._catalog.name

        def get_digest(directory: str) -> str:
            return self._index.get_digest(layout.get_part_path(directory, shard, split))

        def compute_features_fingerprint() -> str:
            layers = self._list_layers(name)
            directories = (layout.get_features_directory(*key, dataset) for key in layers)
            return compute_fingerprint(list(map(get_digest, directories)))

        inputs: dict[str, Callable[[], str]] = {
            "probes": partial(self._get_fingerprint, name),
            "faces": partial(get_digest, layout.get_faces_directory(dataset)),
        }
        if self.has_stored_features:
            inputs["features"] = compute_features_fingerprint
        return inputs


def _tag_from_features(
    context: RunContext, tasks: list[TagTask], models: Mapping[str, ModelSet]
) -> None:
    group = TaskGroup(
        "Tag",
        "images",
        tasks,
        lambda _: partial(TagWorker, _create_scorers(tasks, models), {}, context.writer),
        ExecutorKind.RAY_DATA,
        is_small=sum(task.feature_bytes for task in tasks) <= _MAX_SMALL_FEATURE_BYTES,
    )
    context.run_tasks(group)


def _tag_from_images(
    context: RunContext, tasks: list[TagTask], models: Mapping[str, ModelSet], inputs: JobInputs
) -> None:
    datasets = {task.dataset for task in tasks}

    def load_backbones(dataset: str) -> Mapping[str, LoadedBackbone]:
        if dataset in inputs.exported_models:
            return inputs.exported_models[dataset].backbones
        dataset_models = list(map(models[dataset].get_model, models[dataset].list_names()))
        layers = [layer for model in dataset_models for layer in model.list_layers()]
        return load_recorded_backbones(dataset_models[0], context.writer.store, layers)

    def prepare_workers(use_gpu: bool) -> WorkerFactory[TagTask, StoreUpdate]:
        networks = {
            dataset: create_feature_networks(load_backbones(dataset), gpu=use_gpu)
            for dataset in datasets
        }
        return partial(TagWorker, _create_scorers(tasks, models), networks, context.writer)

    group = TaskGroup(
        "Tag photos",  # A store's timings are kept under this title.
        "images",
        tasks,
        prepare_workers,
        ExecutorKind.RAY_DATA,
        is_small=has_few_faces(tasks),
        supports_gpu=any(can_use_gpu(inputs.backbones[dataset]) for dataset in datasets),
    )
    context.run_tasks(group)


def _create_scorers(tasks: list[TagTask], models: Mapping[str, ModelSet]) -> Scorers:
    keys = {(task.dataset, name) for task in tasks for name in task.updates}
    return {(dataset, name): ModelScorer(models[dataset].get_model(name)) for dataset, name in keys}


def _list_obsolete_files(planner: Planner, dataset: str, models: ModelSet) -> set[str]:
    """Return the predictions and the model file of each model that `dataset` no longer has."""
    paths: set[str] = set()
    for name in {layout.BEST, layout.FUSED}.difference(models.list_names()):
        paths |= planner.index.list_paths(layout.get_predictions_directory(name, dataset))
        if (planner.store / (model_path := layout.get_model_path(name, dataset))).get_type():
            paths.add(model_path)
    return paths
