"""Print a store's status, and the plan of a dry run."""

from collections.abc import Mapping, Sequence

from midface.io.console import print_line, print_table
from midface.store.timings import format_node_shares
from midface.workflow.changes import Change
from midface.workflow.status import StageRun, Status, count_changes_by_partition

_MAX_PATH_COUNT = 20


def print_plan(changes: Sequence[Change]) -> None:
    """Print how many files of each partition `changes` covers, and the reasons."""
    rows = [
        (path, _format_counts(reason_counts), str(reason_counts.total()))
        for path, reason_counts in count_changes_by_partition(changes).items()
    ]
    print_table(("Partition", "Why", "Files"), rows, text_column_count=2)
    print_line(
        "A dry run: nothing was changed. "
        "Later stages recompute less if the output of earlier ones is unchanged."
    )


def print_status(status: Status) -> None:
    """Print a row for each partition of `status`, then its damaged and foreign files."""
    rows = [
        (
            partition.path,
            partition.state,
            _format_counts(partition.problems),
            _format_counts(partition.failures),
            f"{partition.files:,}",
            f"{partition.rows:,}",
        )
        for partition in status.partitions
    ]
    columns = ("Partition", "State", "Files to redo", "Failed images", "Files", "Rows")
    print_table(columns, rows, text_column_count=4)
    if status.stages:
        _print_stage_runs(status.stages)
    for title, paths in (("Damaged", status.damaged), ("Not midface's", status.strays)):
        for path in paths[:_MAX_PATH_COUNT]:
            print_line(f"{title}: {path}")
        if len(paths) > _MAX_PATH_COUNT:
            print_line(f"... and {len(paths) - _MAX_PATH_COUNT:,} more, which --json lists.")
    for note in status.notes:
        print_line(note)
    print_line(
        "The store is complete." if status.complete else "`midface run` would complete the store."
    )


def _print_stage_runs(runs: Sequence[StageRun]) -> None:
    rows = [
        (
            run.stage,
            format_node_shares(run.nodes) or "local",
            f"{run.computed:,} {run.unit}",
            f"{run.seconds:,.1f}",
            f"{run.computed / run.seconds:,.1f}",
        )
        for run in runs
    ]
    print_line("")
    columns = ("Last run of", "Nodes", "Computed", "Seconds", "Per second")
    print_table(columns, rows, text_column_count=2)


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
