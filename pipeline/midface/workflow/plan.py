"""Plan a job. `run` executes this plan, and `--dry-run` and `status` print it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from midface.store.index import StoreIndex
from midface.store.manifest import Manifest
from midface.workflow.inputs import JobInputs
from midface.workflow.planner import Plan, Planner
from midface.workflow.scope import Scope
from midface.workflow.stages.align.plan import plan_align
from midface.workflow.stages.boxes import forecast_boxes, match_boxes
from midface.workflow.stages.catalog.assignment import assign_shards
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.catalog.plan import plan_catalog, plan_former_splits
from midface.workflow.stages.cleanup import plan_cleanup, plan_result_removal
from midface.workflow.stages.fit.plan import plan_fit
from midface.workflow.stages.fit.targets import list_fit_targets
from midface.workflow.stages.fuse.plan import plan_fuse
from midface.workflow.stages.groups import (
    Grouping,
    find_grouping,
    forecast_groups,
    join_stored_groups,
    plan_groups,
    plan_groups_removal,
)
from midface.workflow.stages.labels import plan_labels
from midface.workflow.stages.manifest import plan_manifest
from midface.workflow.stages.models import plan_models
from midface.workflow.stages.one_pass.plan import plan_align_and_extract
from midface.workflow.stages.report import plan_report
from midface.workflow.stages.select.plan import plan_select
from midface.workflow.stages.tag.plan import plan_tag


def plan_run(inputs: JobInputs, scope: Scope, index: StoreIndex) -> Plan:
    """Return the steps that bring `scope` up to date, with what it needs from earlier stages.

    It writes nothing, changes no entry of `index`, and does not start Ray.

    Raises:
        InputError: A filter matches nothing, or the job cannot run on this store.
    """
    return _plan_job(inputs, scope, index, only_moves_rows=False)


def _plan_job(inputs: JobInputs, scope: Scope, index: StoreIndex, only_moves_rows: bool) -> Plan:
    """Labels may wait for the faces that their boxes name, and splits and folds for the groups.

    The plan then ends with the step that they wait for, and forecasts the remainder.
    """
    create_planner = partial(Planner, inputs.job, scope, index, only_moves_rows=only_moves_rows)
    planner = create_planner()
    catalogs = _create_catalogs(planner, inputs)
    if not scope.extracts_whole_datasets:
        _check_shard_filters(scope, catalogs)
        _plan_catalog_to_extract(planner, catalogs, inputs)
        return planner.build_plan()

    matched_catalogs = list(map(forecast_boxes, catalogs))
    groupings = {
        catalog.name: grouping
        for catalog in matched_catalogs
        if (grouping := find_grouping(planner, catalog, inputs))
    }
    grouped_catalogs = [
        forecast_groups(planner.index, catalog)
        if catalog.name in groupings
        else join_stored_groups(planner.index, catalog)
        for catalog in matched_catalogs
    ]
    _check_shard_filters(scope, grouped_catalogs)
    plan = _plan_stages(planner, grouped_catalogs, groupings.values(), inputs)
    awaits_faces = any(catalog.has_unmatched_boxes for catalog in catalogs)
    if not groupings and not awaits_faces:
        return plan

    planner = create_planner()
    _plan_catalog_to_extract(planner, catalogs, inputs)
    plan_remainder = partial(_plan_job, inputs, scope, index, only_moves_rows=True)
    if not awaits_faces:
        for grouping in groupings.values():
            plan_groups(planner, grouping, inputs)
        plan_remainder = partial(_plan_after_grouping, inputs, scope, index)
    planner.add_step(plan.changes, lambda _: None)
    return replace(planner.build_plan(), plan_remainder=plan_remainder)


def _plan_after_grouping(inputs: JobInputs, scope: Scope, index: StoreIndex) -> Plan:
    planner = Planner(inputs.job, scope, index, only_moves_rows=True)
    catalogs = [
        join_stored_groups(planner.index, catalog) for catalog in _create_catalogs(planner, inputs)
    ]
    return _plan_stages(planner, catalogs, [], inputs)


def _create_catalogs(planner: Planner, inputs: JobInputs) -> list[Catalog]:
    return [
        match_boxes(planner, assign_shards(planner, dataset), inputs.detectors[dataset.name])
        for dataset in inputs.datasets
    ]


def _check_shard_filters(scope: Scope, catalogs: Sequence[Catalog]) -> None:
    image_counts = (item for catalog in catalogs for item in sorted(catalog.count_images().items()))
    scope.check_filter("split", (split for split, image_count in image_counts if image_count))
    scope.check_filter(
        "shard",
        (
            shard
            for catalog in catalogs
            for shard in catalog.shards
            if catalog.is_in_splits(shard, scope)
        ),
    )


def _plan_stages(
    planner: Planner, catalogs: Sequence[Catalog], groupings: Iterable[Grouping], inputs: JobInputs
) -> Plan:
    _plan_catalog_to_extract(planner, catalogs, inputs)
    for grouping in groupings:
        plan_groups(planner, grouping, inputs)
    for catalog in catalogs:
        plan_groups_removal(planner, catalog)
    if not planner.scope.includes_stage("fit"):
        return planner.build_plan()
    get_manifest = _plan_fit_to_tag(planner, catalogs, inputs)
    if planner.scope.stage is None:
        plan_cleanup(planner, catalogs, inputs)
    plan_report(planner, get_manifest)
    return planner.build_plan(get_manifest)


def _plan_catalog_to_extract(
    planner: Planner, catalogs: Sequence[Catalog], inputs: JobInputs
) -> None:
    planner.add_job_document()
    for catalog in catalogs:
        plan_former_splits(planner, catalog)
        plan_catalog(planner, catalog)
        if not catalog.has_unmatched_boxes:
            plan_labels(planner, catalog)
    if planner.scope.includes_stage("extract"):
        plan_align_and_extract(planner, catalogs, inputs)
    else:
        for catalog in catalogs:
            plan_align(planner, catalog, inputs.detectors[catalog.name])


def _plan_fit_to_tag(
    planner: Planner, catalogs: Sequence[Catalog], inputs: JobInputs
) -> Callable[[], Manifest]:
    """Plan the stages from fit to tag, and return the function that gives the manifest."""
    fit_targets = {
        catalog.name: list_fit_targets(planner, catalog, inputs.backbones[catalog.name])
        for catalog in catalogs
        if catalog.dataset.attributes
    }
    plan_fit(planner, fit_targets)
    blends = {name: plan_fuse(planner, targets) for name, targets in fit_targets.items()}
    selections = {
        name: plan_select(planner, targets, blends[name]) for name, targets in fit_targets.items()
    }
    models = plan_models(planner, catalogs, selections, inputs)
    get_manifest = plan_manifest(planner, catalogs, selections, inputs)
    for catalog in catalogs:
        name = catalog.name
        plan_result_removal(planner, name, fit_targets.get(name), blends.get(name))
    plan_tag(planner, catalogs, models, inputs)
    return get_manifest
