"""Plan the removal of results, layers, datasets and images that have left the job."""

from collections.abc import Sequence

from midface.store import layout
from midface.store.models import list_stored_models
from midface.workflow.changes import UNUSED
from midface.workflow.inputs import JobInputs
from midface.workflow.planner import Planner
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.catalog.plan import plan_catalog_pruning
from midface.workflow.stages.fit.targets import FitTargets
from midface.workflow.stages.fuse.plan import BlendLister


def plan_result_removal(
    planner: Planner, dataset: str, targets: FitTargets | None, list_blends: BlendLister | None
) -> None:
    """Plan to remove the probes, results and blends of attributes and layers that `dataset` lost.

    `targets` and `list_blends` are None if it has no labels.
    """

    def list_unneeded_paths() -> set[str]:
        directories = [
            get_directory(dataset, kind)
            for get_directory in (
                layout.get_probes_directory,
                layout.get_results_directory,
                layout.get_fused_directory,
            )
            for kind in layout.ATTRIBUTE_KINDS
        ]
        needed_paths = set(list_blends().values() if list_blends else ())
        if targets is None:
            directories.append(layout.get_candidates_directory(dataset))
        else:
            for attribute in targets.forecast_examples().labels:
                for probe in targets.probes[attribute]:
                    needed_paths |= {probe.probe_path, probe.result_path}
        return set[str]().union(*map(planner.index.list_paths, directories)) - needed_paths

    planner.add_removal(list_unneeded_paths)


def plan_cleanup(planner: Planner, catalogs: Sequence[Catalog], inputs: JobInputs) -> None:
    """Plan the end of a full run. Unused tables are removed only with `drop_unused`."""
    scope, datasets = planner.scope, planner.job.datasets
    for catalog in catalogs:
        plan_catalog_pruning(planner, catalog)

    def list_unused_models() -> list[str]:
        # A dataset that lost its labels has lost its probes, so its model goes unconditionally.
        return [
            layout.get_model_path(name, dataset)
            for name, dataset in list_stored_models(planner.store)
            if scope.includes(dataset=dataset)
            and (not datasets[dataset].has_labels if dataset in datasets else scope.drop_unused)
        ]

    planner.add_removal(list_unused_models, UNUSED)
    unused_paths = [
        path
        for directory in find_unused_directories(planner.index.list_directories(), inputs)
        if scope.includes(dataset=layout.parse_keys(directory)["dataset"])
        for path in planner.index.list_paths(directory)
    ]
    if scope.drop_unused:
        planner.add_removal(lambda: unused_paths, UNUSED)
    elif unused_paths:
        note = (
            "The store holds layers or datasets that left the job, and are no longer updated. "
            "`midface status` lists them, and `midface run --drop-unused` deletes them."
        )
        planner.add_step([], lambda context: context.reporter.print_note(note))


def find_unused_directories(directories: Sequence[str], inputs: JobInputs) -> list[str]:
    """Return those of `directories` whose dataset left the job or, if in scope, whose layer did."""
    dataset_names = inputs.job.list_dataset_names()
    feature_directories = {
        layout.get_features_directory(backbone, layer.name, dataset)
        for dataset in inputs.backbones
        for backbone, loaded in inputs.extracted_backbones[dataset].items()
        for layer in loaded.backbone.layers
    }

    def is_unused(directory: str) -> bool:
        keys = layout.parse_keys(directory)
        if keys["dataset"] not in dataset_names:
            return True
        is_layer_in_scope = "layer" in keys and keys["dataset"] in inputs.backbones
        return is_layer_in_scope and directory not in feature_directories

    return list(filter(is_unused, directories))
