"""Build a plan: an ordered list of steps, each with the file changes that it forecasts."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from midface.config.job import Job
from midface.store import layout
from midface.store.index import MISSING, StoreIndex
from midface.store.manifest import Manifest, read_manifest
from midface.store.parts import LazyPart, Part
from midface.workflow.changes import OUT_OF_DATE, RESULTS_CHANGED, UNNEEDED, Change
from midface.workflow.context import RunContext
from midface.workflow.planned_index import PlannedIndex, UnresolvedError
from midface.workflow.scope import Scope, Stage


@dataclass(frozen=True)
class Step:
    """`changes` assumes that every earlier change alters its file.

    `execute` skips a change whose inputs turn out to be the same.
    """

    changes: Sequence[Change]
    execute: Callable[[RunContext], None]


@dataclass(frozen=True)
class Plan:
    """What a command would do to a store. It can be executed once.

    Attributes:
        steps: In the order of execution.
        index: The index that was planned against.
        stored_manifest: The store's manifest at that time.
        get_manifest: Returns the new manifest, once the plan has been executed or if it has no
            changes. It returns None if the command stops before the fit stage.
        plan_remainder: Set if later work depends on the last step. Once the steps are executed,
            it returns the plan of the remaining work, which `changes` includes as a forecast.
    """

    steps: Sequence[Step]
    index: StoreIndex
    stored_manifest: Manifest | None
    get_manifest: Callable[[], Manifest | None]
    plan_remainder: Callable[[], "Plan"] | None = None

    @property
    def changes(self) -> list[Change]:
        """Every step's changes, in order."""
        return list(dict.fromkeys(change for step in self.steps for change in step.changes))


class Planner:
    """Collects the steps of each stage in turn. It reads the store, and never writes to it.

    `only_moves_rows` says that this run has already computed every face and feature in `scope`.
    """

    def __init__(
        self, job: Job, scope: Scope, index: StoreIndex, *, only_moves_rows: bool = False
    ) -> None:
        self.only_moves_rows = only_moves_rows
        self.job, self.scope, self.store = job, scope, index.store
        self.index = PlannedIndex(index)
        self.stored_manifest = read_manifest(index.store)
        self._store_index = index
        self._steps: list[Step] = []

    @property
    def has_changes(self) -> bool:
        return any(step.changes for step in self._steps)

    def get_image_scope(self, stage: Stage) -> Scope:
        """Return the scope of `stage`, which reads images. A run forces or retries it only once."""
        scope = self.scope.narrow_to_stage(stage)
        return replace(scope, force=False, retry_failed=False) if self.only_moves_rows else scope

    def build_plan(self, get_manifest: Callable[[], Manifest | None] = lambda: None) -> Plan:
        """End the planning, and return the plan."""
        self.index.clear_schedule()
        return Plan(self._steps, self._store_index, self.stored_manifest, get_manifest)

    def add_step(self, changes: Iterable[Change], execute: Callable[[RunContext], None]) -> None:
        """Append a step. Later stages plan as if `changes` had been made."""
        self._steps.append(step := Step(list(changes), execute))
        self.index.schedule_changes(step.changes)

    def add_table(self, directory: str, parts: Sequence[Part | LazyPart]) -> None:
        """Plan for `directory` to hold exactly `parts`, which the driver writes."""
        stale_parts = [
            (part, reason)
            for part in parts
            if (reason := self.index.find_stale_reason(part.path, part.inputs))
        ]

        def write_parts(context: RunContext) -> None:
            for part, reason in stale_parts:
                context.write_part(part, reason)

        self.add_step((Change(part.path, reason) for part, reason in stale_parts), write_parts)
        extra_paths = self.index.list_paths(directory) - {part.path for part in parts}
        self.add_removal(lambda: extra_paths)

    def add_removal(
        self, list_paths: Callable[[], Collection[str]], reason: str = UNNEEDED
    ) -> None:
        """Plan to remove the files that `list_paths` returns when the step executes."""
        changes = [Change(path, reason) for path in sorted(list_paths())]
        self.add_step(changes, lambda context: context.remove_files(list_paths(), reason))

    def add_document(self, path: str, get_text: Callable[[], str | None]) -> None:
        """Plan for the file at `path`, which is not a table, to hold `get_text()`.

        If that is None, the step leaves the file alone.
        """

        def find_change() -> list[Change]:
            if (text := get_text()) is None:
                return []
            try:
                is_current = (self.store / path).read_bytes() == text.encode()
            except FileNotFoundError:
                return [Change(path, MISSING)]
            return [] if is_current else [Change(path, OUT_OF_DATE)]

        def write_document(context: RunContext) -> None:
            for change in find_change():
                context.write_document(change, str(get_text()))

        try:
            changes = find_change()
        except UnresolvedError:
            changes = [self.create_change(path, RESULTS_CHANGED)]
        self.add_step(changes, write_document)

    def add_job_document(self) -> None:
        """Plan to record the job in the store."""
        self.add_document(layout.JOB, lambda: self.job.model_dump_json(indent=2) + "\n")

    def create_change(self, path: str, reason: str) -> Change:
        """Return a change of the document at `path`, with `reason` unless it is missing."""
        return Change(path, reason if (self.store / path).get_type() else MISSING)
