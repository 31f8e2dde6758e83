"""Plan `report.html`, which is rewritten whenever the store changes."""

from collections.abc import Callable

from midface.report.page import is_report_current, render_report
from midface.store import layout
from midface.store.manifest import Manifest
from midface.workflow.changes import OUT_OF_DATE
from midface.workflow.context import RunContext
from midface.workflow.planner import Planner


def plan_report(planner: Planner, get_manifest: Callable[[], Manifest]) -> None:
    """Plan the report of the manifest that `get_manifest` returns."""
    store = planner.store

    def is_stale(has_changes: bool) -> bool:
        return has_changes or not is_report_current(store / layout.REPORT, get_manifest())

    def execute_step(context: RunContext) -> None:
        if is_stale(bool(context.changes)):
            change = planner.create_change(layout.REPORT, OUT_OF_DATE)
            context.index.save_changes(context.writer)  # The report reads the tables through it.
            with context.reporter.show_activity("Writing the report"):
                context.write_document(change, render_report(store, get_manifest()))

    changes = []
    if is_stale(planner.has_changes):
        changes.append(planner.create_change(layout.REPORT, OUT_OF_DATE))
    planner.add_step(changes, execute_step)
