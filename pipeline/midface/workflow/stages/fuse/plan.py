"""Plan the fused table. A blend is less work than starting a worker, so the driver fits it."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import batched

from midface.execution.factory import ExecutorKind
from midface.io.hashing import compute_fingerprint
from midface.models.model import LayerKey
from midface.store import layout
from midface.store.parts import PartMetadata
from midface.workflow.changes import FORCED, Change
from midface.workflow.context import RunContext
from midface.workflow.planned_index import forecast_inputs, forecast_value
from midface.workflow.planner import Planner
from midface.workflow.stages.fit.targets import FitTargets, select_usable_results
from midface.workflow.stages.fuse.worker import BlendProblem, FuseTask, FuseWorker
from midface.workflow.tasks import TaskGroup

_METHOD_VERSION = 1
_MAX_BLOCK_VALUES = 16_000_000  # Outputs times their weights and test rows, in memory at once.

# Returns the path of each attribute's blend. During planning it includes those that may exist.
BlendLister = Callable[[], dict[str, str]]


def plan_fuse(planner: Planner, targets: FitTargets) -> BlendLister:
    """Plan a blend for each attribute of `targets` that has a usable probe."""
    index, settings, dataset = planner.index, planner.job.fit, targets.dataset
    if not settings.fuse or settings.selection != "validation" or len(targets.layers) < 2:
        return dict
    scope = planner.scope.narrow_to_stage("fit")
    probe_directories = (
        layout.get_probes_directory(dataset, kind) for kind in layout.ATTRIBUTE_KINDS
    )
    probe_paths = set[str]().union(*map(index.list_paths, probe_directories))

    def has_blend(attribute: str) -> bool:
        return forecast_value(
            lambda: bool(select_usable_results(targets.get_final_states(attribute))),
            lambda: any(probe.probe_path in probe_paths for probe in targets.probes[attribute]),
        )

    def list_blends() -> dict[str, str]:
        return {
            attribute: layout.get_fused_path(dataset, attribute, labels.kind)
            for attribute, labels in targets.forecast_examples().labels.items()
            if has_blend(attribute)
        }

    def list_stale_blends() -> list[BlendProblem]:
        problems = []
        for attribute, path in list_blends().items():
            inputs = forecast_inputs(
                {
                    "results": partial(_compute_results_fingerprint, targets, attribute),
                    "settings": compute_fingerprint(_METHOD_VERSION, settings.objective),
                }
            )
            is_forced = scope.force and scope.includes(attribute=attribute)
            if reason := FORCED if is_forced else index.find_stale_reason(path, inputs):
                problems.append(BlendProblem(attribute, inputs, Change(path, reason)))
        return problems

    def execute_step(context: RunContext) -> None:
        examples = targets.get_examples()
        value_count = sum(layer.width for layer in targets.layers) + len(examples.face_keys["test"])
        value_count *= max((labels.output_count for labels in examples.labels.values()), default=1)
        tasks = [
            FuseTask(
                dataset,
                list(block),
                {
                    problem.attribute: _select_members(targets, problem.attribute)[1]
                    for problem in block
                },
                {layer.key: layer.list_parts("test") for layer in targets.layers},
            )
            for block in batched(list_stale_blends(), max(1, _MAX_BLOCK_VALUES // value_count))
        ]
        create_worker = partial(FuseWorker, settings.objective, examples, context.writer)
        context.run_tasks(
            TaskGroup("Fuse", "attributes", tasks, lambda _: create_worker, ExecutorKind.IN_PROCESS)
        )

    planner.add_step((problem.change for problem in list_stale_blends()), execute_step)
    return list_blends


def _select_members(
    targets: FitTargets, attribute: str
) -> tuple[str, dict[LayerKey, PartMetadata]]:
    """Return the largest group of usable probe parts with the same labels, and their fingerprint.

    Probes that await a refit may have been fitted on different labels, and so on other rows.
    """
    groups = defaultdict[str, dict[LayerKey, PartMetadata]](dict)
    for key, (probe, _) in select_usable_results(targets.get_final_states(attribute)).items():
        groups[probe.inputs["labels"]][key] = probe
    return max(groups.items(), key=lambda group: len(group[1]))


def _compute_results_fingerprint(targets: FitTargets, attribute: str) -> str:
    usable_results = select_usable_results(targets.get_final_states(attribute))
    labels_fingerprint, _ = _select_members(targets, attribute)
    return compute_fingerprint(
        labels_fingerprint, [result.inputs for _, result in usable_results.values()]
    )
