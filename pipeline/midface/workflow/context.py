"""What a plan's steps use to change the store: its writer, its index and the executors."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from midface.execution import interrupts
from midface.execution.executor import ResourceRequest
from midface.execution.factory import ExecutorKind, can_skip_ray, create_executor
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.store import layout
from midface.store.index import StoreIndex
from midface.store.parts import LazyPart, Part
from midface.store.timings import format_node_shares, record_timing
from midface.store.writer import StoreWriter
from midface.workflow.changes import Change
from midface.workflow.tasks import StoreResult, StoreTask, TaskGroup, create_store_worker

_logger = logging.getLogger(__name__)
_INDEX_SAVE_INTERVAL_SECONDS = 30
_NODE_ID_SUFFIX_LENGTH = 6


@dataclass(frozen=True)
class StageLog:
    """The results of one `TaskGroup`. `seconds` includes starting its workers."""

    title: str
    seconds: float
    results: list[StoreResult]


@dataclass
class RunContext:
    """The state of one execution. It records each change in `changes` as it is made."""

    index: StoreIndex
    writer: StoreWriter
    cluster: Cluster
    reporter: ProgressReporter
    changes: list[Change] = field(default_factory=list)
    stage_logs: list[StageLog] = field(default_factory=list)

    def write_part(self, part: Part | LazyPart, reason: str) -> None:
        """Commit `part` from the driver."""
        self.changes.append(Change(part.path, reason))
        self.index.add_parts(self.writer.commit_parts([part]))

    def write_document(self, change: Change, text: str) -> None:
        """Write `text` to the path of `change`, which is not in a table."""
        self.changes.append(change)
        self.writer.write_files({change.path: text.encode()})

    def remove_files(self, paths: Iterable[str], reason: str) -> None:
        """Remove the parts and documents at `paths`."""
        sorted_paths = sorted(paths)
        self.changes += [Change(path, reason) for path in sorted_paths]
        self.writer.remove_files(sorted_paths)
        self.index.remove_paths(
            path for path in sorted_paths if layout.parse_table(path) in layout.TABLES
        )

    def run_tasks[T: StoreTask](
        self, group: TaskGroup[T], on_result: Callable[[StoreResult], None] | None = None
    ) -> None:
        """Run `group`, and call `on_result` with each result once the index has its parts."""
        if not group.tasks:
            return
        self.changes += [change for task in group.tasks for change in task.changes]
        self.index.save_changes(self.writer)  # Readers check the new parts against the index.
        kind = group.executor_kind
        if group.is_small and can_skip_ray(self.cluster, supports_gpu=group.supports_gpu):
            kind = ExecutorKind.IN_PROCESS
        uses_ray = kind is not ExecutorKind.IN_PROCESS
        _logger.debug("%s: %d tasks on the %s executor", group.title, len(group.tasks), kind)
        executor = create_executor(kind, group.title, self.cluster, self.reporter)
        results: list[StoreResult] = []
        printed_notes: set[str] = set()
        start_time = save_time = time.monotonic()
        total_size = sum(task.size for task in group.tasks)
        with self.reporter.show_progress(group.title, total_size, group.unit) as advance:
            # The GPUs are counted once, since a node may join between two counts.
            use_gpu = uses_ray and group.supports_gpu and self.cluster.count_gpus() > 0
            create_worker = partial(
                create_store_worker, self.writer, group.prepare_workers(use_gpu)
            )
            resources = ResourceRequest(use_gpu, group.memory_bytes)
            with closing(executor.map(create_worker, group.tasks, resources)) as stream:
                for result in stream:
                    interrupts.raise_if_interrupted()
                    results.append(result)
                    self._record_result(group, result, printed_notes)
                    advance(group.tasks[result.task_index].size)
                    if time.monotonic() - save_time > _INDEX_SAVE_INTERVAL_SECONDS:
                        self.index.save_changes(self.writer)
                        save_time = time.monotonic()
                    if on_result:
                        on_result(result)
        self.index.save_changes(self.writer)
        computed_count = sum(result.computed_count for result in results)
        if reused_count := total_size - computed_count:
            self.reporter.print_note(
                f"{group.title}: {reused_count:,} of those {group.unit} needed no new work"
            )
        seconds = time.monotonic() - start_time
        is_on_cluster = uses_ray and not self.cluster.is_private
        node_counts = _count_units_by_node(group, results) if is_on_cluster else {}
        record_timing(self.writer, group.title, group.unit, seconds, computed_count, node_counts)
        if node_counts:
            nodes = "1 node" if len(node_counts) == 1 else f"{len(node_counts):,} nodes"
            self.reporter.print_note(
                f"{group.title}: tasks ran on {nodes}: {format_node_shares(node_counts)}"
            )
        self.stage_logs.append(StageLog(group.title, seconds, results))

    def _record_result[T: StoreTask](
        self, group: TaskGroup[T], result: StoreResult, printed_notes: set[str]
    ) -> None:
        self.index.add_parts(result.output.written_parts)
        self.index.remove_paths(result.output.removed_paths)
        _logger.debug(
            "%s: %s took %.2f s in process %d",
            group.title,
            group.tasks[result.task_index].describe() | result.metrics,
            result.end_time - result.start_time,
            result.context.process_id,
        )
        for note in result.notes:
            if note not in printed_notes:
                printed_notes.add(note)
                self.reporter.print_note(f"{group.title}: {note}")


def _count_units_by_node[T: StoreTask](
    group: TaskGroup[T], results: list[StoreResult]
) -> dict[str, int]:
    """A node's name has the end of its id, since nodes can share or reuse an address."""
    counts = Counter[str]()
    for result in results:
        context = result.context
        name = f"{context.node_address} ({context.node_id[-_NODE_ID_SUFFIX_LENGTH:]})"
        counts[name] += group.tasks[result.task_index].size
    return dict(counts)
