"""Plan the probes and results tables: one trial for each layer and block of stale attributes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from midface.execution.factory import ExecutorKind
from midface.models.model import LayerKey
from midface.probes.attribute_labels import AttributeLabels
from midface.probes.ridge import RIDGE_C_PATH, estimate_decomposition_bytes
from midface.workflow.changes import FORCED, Change
from midface.workflow.context import RunContext
from midface.workflow.planned_index import PlannedIndex, drop_unresolved, forecast_inputs
from midface.workflow.planner import Planner
from midface.workflow.stages.fit.examples import Examples
from midface.workflow.stages.fit.targets import (
    FitTargets,
    ProbeState,
    check_probe,
    find_scoring_changes,
    select_usable_results,
)
from midface.workflow.stages.fit.worker import FitProblem, FitTask, FitWorker
from midface.workflow.tasks import TaskGroup

_MAX_BLOCK_OUTPUTS = 64  # A categorical attribute has an output for each class.
# A cell is one row of one problem. The solver holds about ten float32 arrays of all cells.
_MAX_BLOCK_CELLS = 40_000_000
_BYTES_PER_CELL = 40
_BYTES_PER_ROW = 200
_PROCESS_BYTES = 1_000_000_000
# In SVMs times feature values: about the seconds that Tune takes to start.
_MAX_SMALL_COST = 4_000_000_000
_READ_COST_IN_SVMS = 20
_RIDGE_COST_IN_SVMS = 10
_BYTES_PER_RIDGE_WEIGHT = 40  # Conjugate gradient holds about ten arrays of the path's weights.


def plan_fit(planner: Planner, datasets: Mapping[str, FitTargets]) -> None:
    """Plan one Tune experiment for the stale probes of all `datasets`."""
    settings = planner.job.fit

    def execute_step(context: RunContext) -> None:
        examples = {name: targets.get_examples() for name, targets in datasets.items()}
        tasks = [task for targets in datasets.values() for task in _create_tasks(planner, targets)]
        value_counts = {
            id(task): task.width * examples[task.dataset].train_row_count for task in tasks
        }
        costs = {id(task): _estimate_cost(task, examples[task.dataset]) for task in tasks}
        tasks.sort(key=lambda task: -costs[id(task)])  # Long trials start first.
        is_block_solver = settings.solver == "block"
        group = TaskGroup(
            "Fit",
            "probes",
            tasks,
            lambda _: partial(FitWorker, settings, examples, context.writer),
            ExecutorKind.RAY_TUNE,
            is_small=is_block_solver and sum(costs.values()) <= _MAX_SMALL_COST,
            supports_gpu=is_block_solver,
            memory_bytes=max(
                (4 * value_counts[id(task)] + task.overhead_bytes for task in tasks), default=0
            ),
        )
        context.run_tasks(group)

    stale_probes = [
        state for targets in datasets.values() for state in _list_stale_probes(planner, targets)
    ]
    planner.add_step((change for state in stale_probes for change in state.changes), execute_step)


def _list_stale_probes(planner: Planner, targets: FitTargets) -> Iterator[ProbeState]:
    """Yield the stale or forced probes that the command covers.

    Whatever the filters, current probes are scored, so that no test label decides which of them
    compete. An attribute that is in the manifest and has no usable probe left is also fitted.
    """
    scope, manifest = planner.scope.narrow_to_stage("fit"), planner.stored_manifest
    entry = manifest.datasets.get(targets.dataset) if manifest else None
    for attribute in targets.forecast_examples().labels:
        states = [
            check_probe(planner.index, target, forecast_inputs)
            for target in targets.probes[attribute]
        ]
        has_probe = select_usable_results(states) or not all(state.needs_fit for state in states)
        needs_replacement = entry and attribute in entry.attributes and not has_probe
        for state in states:
            target = state.target
            backbone, layer = target.layer
            is_selected = scope.includes(backbone=backbone, layer=layer, attribute=attribute)
            if is_selected and scope.force:
                changes = [Change(target.probe_path, FORCED), Change(target.result_path, FORCED)]
                yield replace(state, needs_fit=True, changes=changes)
            elif state.changes and (is_selected or not state.needs_fit or needs_replacement):
                yield state
            elif changes := _forecast_scoring(planner.index, state):
                yield replace(state, needs_fit=False, changes=changes)


def _forecast_scoring(index: PlannedIndex, state: ProbeState) -> list[Change]:
    """Return the scoring that an unselected probe needs if its unresolved inputs stay the same."""
    target = state.target
    if index.find_stale_reason(target.probe_path, drop_unresolved(state.probe_inputs)):
        return []
    return find_scoring_changes(index, target, state.test_inputs)


def _create_tasks(planner: Planner, targets: FitTargets) -> Iterator[FitTask]:
    examples = targets.get_examples()
    problems = defaultdict[LayerKey, list[FitProblem]](list)
    for state in _list_stale_probes(planner, targets):
        target = state.target
        problems[target.layer].append(
            FitProblem(
                target.attribute,
                target.probe_path,
                target.result_path,
                state.probe_inputs,
                state.test_inputs,
                None if state.needs_fit else state.probe,
                state.changes,
            )
        )
    for layer in targets.layers:
        for block in _divide_into_blocks(problems[layer.key], examples):
            yield FitTask(
                targets.dataset,
                *layer.key,
                layer.width,
                layer.grid,
                {split: layer.list_parts(split) for split in examples.face_keys},
                block,
                _estimate_overhead_bytes(block, layer.width, examples),
            )


def _divide_into_blocks(
    problems: Sequence[FitProblem], examples: Examples
) -> Iterator[list[FitProblem]]:
    """Yield the blocks of SVMs, and then of regressions. An attribute's classes stay together."""
    for is_numeric in (False, True):
        block: list[FitProblem] = []
        for problem in problems:
            if (examples.labels[problem.attribute].kind == "numeric") != is_numeric:
                continue
            labels = _list_labels([*block, problem], examples)
            if block and (
                sum(attribute.output_count for attribute in labels) > _MAX_BLOCK_OUTPUTS
                or _count_problems(labels) * examples.train_row_count > _MAX_BLOCK_CELLS
            ):
                yield block
                block = []
            block.append(problem)
        if block:
            yield block


def _list_labels(problems: Sequence[FitProblem], examples: Examples) -> list[AttributeLabels]:
    return [examples.labels[problem.attribute] for problem in problems]


def _count_problems(labels: Sequence[AttributeLabels]) -> int:
    return sum(attribute.problem_count for attribute in labels)


def _estimate_cost(task: FitTask, examples: Examples) -> int:
    labels = _list_labels(task.problems, examples)
    svm_count = _count_problems(labels)
    if labels[0].kind == "numeric":
        svm_count *= _RIDGE_COST_IN_SVMS
    return task.width * examples.train_row_count * (_READ_COST_IN_SVMS + svm_count)


def _estimate_overhead_bytes(block: Sequence[FitProblem], width: int, examples: Examples) -> int:
    """Return the memory of the solver's arrays, the rows' ids and labels, and the process."""
    labels = _list_labels(block, examples)
    solver_bytes = _BYTES_PER_CELL * _count_problems(labels) * examples.train_row_count
    if labels[0].kind == "numeric":
        weight_count = _count_problems(labels) * len(RIDGE_C_PATH) * width
        solver_bytes += _BYTES_PER_RIDGE_WEIGHT * weight_count + estimate_decomposition_bytes(width)
    row_count = sum(map(len, examples.face_keys.values()))
    label_bytes = sum(attribute.train.itemsize for attribute in examples.labels.values())
    return solver_bytes + row_count * (_BYTES_PER_ROW + label_bytes) + _PROCESS_BYTES
