"""Fit one layer's probes for a block of attributes, store them, and then score them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import torch

from midface.config.job import FitSettings
from midface.execution.executor import TaskResult, WorkerContext
from midface.probes.fitting import fit_probes
from midface.probes.matrix import FeatureBlocks, StandardizedMatrix, select_matrix_dtype
from midface.probes.metrics import average_defined
from midface.probes.probe import Probe, create_column_mask
from midface.probes.ridge import RIDGE_C_PATH, solve_ridge
from midface.probes.selection import select_best_candidate
from midface.probes.svm import SOLVERS
from midface.store.parts import Inputs, Part, PartMetadata
from midface.store.probe_rows import Row, encode_probe, encode_scores, read_probes
from midface.store.probe_tables import create_probes_schema, create_results_schema
from midface.store.writer import StoreWriter
from midface.vision.engines.openvino_engine import cpu_has_bfloat16
from midface.workflow.changes import Change
from midface.workflow.stages.fit.examples import Examples, read_feature_blocks, score_on_test_rows
from midface.workflow.tasks import StoreResult, StoreUpdate

_VALUES_PER_THREAD = 2**20
_ProbePaths = dict[str, list[Probe]]  # Each attribute's probes, by ascending C.


@dataclass(frozen=True)
class FitProblem:
    """One attribute on one layer. `stored_probe` is set if only scoring is needed."""

    attribute: str
    probe_path: str
    result_path: str
    probe_inputs: Inputs
    test_inputs: Inputs
    stored_probe: PartMetadata | None
    changes: list[Change]


@dataclass(frozen=True)
class FitTask:
    """One layer, and a block of attributes of which all or none are numeric.

    `feature_parts` is by split. `overhead_bytes` excludes the training matrix.
    """

    dataset: str
    backbone: str
    layer: str
    width: int
    grid: tuple[int, ...]
    feature_parts: dict[str, list[PartMetadata]]
    problems: list[FitProblem]
    overhead_bytes: int

    @property
    def changes(self) -> list[Change]:
        return [change for problem in self.problems for change in problem.changes]

    @property
    def size(self) -> int:
        return len(self.problems)

    def describe(self) -> dict[str, str | int]:
        return {
            "dataset": self.dataset,
            "backbone": self.backbone,
            "layer": self.layer,
            "attributes": ", ".join(problem.attribute for problem in self.problems),
        }


@dataclass(frozen=True)
class FitWorker:
    """Runs `FitTask`s. `examples` is by dataset."""

    settings: FitSettings
    examples: dict[str, Examples]
    writer: StoreWriter
    context: WorkerContext

    def __call__(self, task: FitTask) -> StoreResult:
        original_thread_count = torch.get_num_threads()  # This may be the caller's process.
        value_count = task.width * self.examples[task.dataset].train_row_count
        torch.set_num_threads(min(self.context.thread_count, 1 + value_count // _VALUES_PER_THREAD))
        try:
            return self._fit_and_score(task)
        finally:
            torch.set_num_threads(original_thread_count)

    def _fit_and_score(self, task: FitTask) -> StoreResult:
        labels = self.examples[task.dataset].labels
        probe_parts = {
            problem.attribute: problem.stored_probe
            for problem in task.problems
            if problem.stored_probe
        }
        probes = {name: read_probes(self.writer.store, part) for name, part in probe_parts.items()}
        unfitted = [problem for problem in task.problems if not problem.stored_probe]
        probes |= self._fit_attributes(task, [problem.attribute for problem in unfitted])
        rows = {name: self._create_rows(task, name, path) for name, path in probes.items()}
        written_parts = self.writer.commit_parts(
            Part(
                problem.probe_path,
                pa.Table.from_pylist(
                    rows[problem.attribute], create_probes_schema(labels[problem.attribute].kind)
                ),
                problem.probe_inputs,
            )
            for problem in unfitted
        )
        for problem, part in zip(unfitted, written_parts, strict=True):
            probe_parts[problem.attribute] = part

        # The probes are stored by now. No test row is read before this point.
        self._add_test_scores(task, probes, rows)
        written_parts += self.writer.commit_parts(
            Part(
                problem.result_path,
                pa.Table.from_pylist(
                    rows[problem.attribute], create_results_schema(labels[problem.attribute].kind)
                ),
                problem.test_inputs | {"probe": probe_parts[problem.attribute].digest},
            )
            for problem in task.problems
        )
        return TaskResult(
            StoreUpdate(written_parts), len(unfitted), self._compute_metrics(task, probes)
        )

    def _fit_attributes(self, task: FitTask, attributes: list[str]) -> _ProbePaths:
        """If an attribute may read several regions of the grid, validation picks one for each C."""
        settings, examples = self.settings, self.examples[task.dataset]
        is_numeric = self._is_numeric(task)
        candidates: dict[str, list[list[Probe]]] = {name: [] for name in attributes}
        for grid_rows in ("upper", "lower", "all"):  # A tie goes to the smaller probe.
            names = [name for name in attributes if grid_rows in self._list_row_choices(task, name)]
            if not names:
                continue
            paths = fit_probes(
                self._load_train_matrix(task, grid_rows),
                self._read_features(task, "val", grid_rows),
                examples.folds,
                [examples.labels[name] for name in names],
                RIDGE_C_PATH if is_numeric else settings.C,
                grid=task.grid,
                rows=grid_rows,
                objective=settings.objective,
                threshold_at_zero=settings.selection == "training",
                solver=solve_ridge if is_numeric else SOLVERS[settings.solver],
            )
            for name, path in zip(names, paths, strict=True):
                candidates[name].append(path)
        return {
            name: [self._select_probe(same_c) for same_c in zip(*paths, strict=True)]
            for name, paths in candidates.items()
        }

    def _is_numeric(self, task: FitTask) -> bool:
        return self.examples[task.dataset].labels[task.problems[0].attribute].kind == "numeric"

    def _list_row_choices(self, task: FitTask, attribute: str) -> Sequence[str]:
        return self.settings.get_row_choices(attribute) if task.grid[0] > 1 else ["all"]

    def _select_probe(self, probes: Sequence[Probe]) -> Probe:
        scores = [probe.val for probe in probes]
        return probes[select_best_candidate(scores, self.settings.objective)]

    def _compute_metrics(self, task: FitTask, probes: _ProbePaths) -> dict[str, float]:
        """Return the attributes' mean validation objective, each at its best C."""
        objective = "r2" if self._is_numeric(task) else self.settings.objective
        mean = average_defined(
            getattr(self._select_probe(path).val, objective) for path in probes.values()
        )
        return {} if mean is None else {f"val_{objective}": mean}

    def _add_test_scores(
        self, task: FitTask, probes: _ProbePaths, rows: dict[str, list[Row]]
    ) -> None:
        key = task.backbone, task.layer
        models = [
            (name, probe.to_linear_model(key)) for name, path in probes.items() for probe in path
        ]
        test_parts = {key: task.feature_parts["test"]}
        scores = score_on_test_rows(
            self.writer.store, self.examples[task.dataset], test_parts, models
        )
        flat_rows = (row for name in probes for row in rows[name])
        for row, test_scores in zip(flat_rows, scores, strict=True):
            row |= encode_scores("test", test_scores)

    def _create_rows(self, task: FitTask, attribute: str, path: list[Probe]) -> list[Row]:
        shared_columns = {
            "attribute": attribute,
            "backbone": task.backbone,
            "layer": task.layer,
            "folds": len(self.examples[task.dataset].labels[attribute].validation_folds),
        }
        return [shared_columns | encode_probe(probe) for probe in path]

    def _load_train_matrix(self, task: FitTask, grid_rows: str) -> StandardizedMatrix:
        column_count = int(create_column_mask(grid_rows, task.grid, task.width).sum())
        shape = self.examples[task.dataset].train_row_count, column_count
        device, dtype = self.context.device, torch.float32
        if self.settings.solver == "block" and not self._is_numeric(task):
            dtype = select_matrix_dtype(shape, self.settings.C[-1], device, cpu_has_bfloat16)
        return StandardizedMatrix(
            self._read_features(task, "train", grid_rows),
            shape,
            dtype=dtype,
            device=device,
            memory_bytes=self.context.memory_bytes - task.overhead_bytes,
        )

    def _read_features(self, task: FitTask, split: str, grid_rows: str) -> FeatureBlocks:
        mask = create_column_mask(grid_rows, task.grid, task.width)
        face_keys = self.examples[task.dataset].face_keys[split]
        # Reading takes longer than solving only on a GPU, and each thread holds parts in memory.
        cpu_count = 1 if self.context.device == "cpu" else self.context.thread_count
        feature_parts = task.feature_parts[split]
        blocks = read_feature_blocks(self.writer.store, face_keys, feature_parts, cpu_count)
        for rows, features in blocks:
            yield rows, features if mask.all() else features[:, mask]
