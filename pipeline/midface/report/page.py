"""Render a store's report.html, and read back the scores that it embeds."""

from collections.abc import Sequence

from pydantic import ConfigDict, TypeAdapter, ValidationError

from midface.io.hashing import compute_fingerprint
from midface.io.locations import Location
from midface.query.store import Store
from midface.report.rendering import render_template
from midface.report.scores import DatasetScores
from midface.report.sections import build_section
from midface.report.summary import ScoreSummary, summarize_scores
from midface.store import layout
from midface.store.manifest import Manifest
from midface.store.timings import format_node_shares, read_timings

_REPORT_VERSION = 3  # A run rewrites a report of another version.
_SUMMARIES = TypeAdapter(list[ScoreSummary], config=ConfigDict(ser_json_inf_nan="constants"))


def render_report(
    store: Location,
    manifest: Manifest,
    *,
    subgroups: Sequence[str] | None = None,
    faces: bool = False,
) -> str:
    """Render the report of a store.

    Args:
        store: The store's root directory.
        manifest: The store's manifest.
        subgroups: The attributes by which scores are broken down. Defaults to those of the job.
        faces: Whether to embed face crops. Without it, the page contains no image.

    Returns:
        A self-contained HTML document.
    """
    subgroups = subgroups or manifest.job.report.subgroups
    opened_store = Store(store)
    sections = [
        build_section(opened_store, manifest, dataset, subgroups=subgroups, faces=faces)
        for dataset in manifest.datasets
    ]
    return render_template(
        "page.html",
        manifest=manifest,
        sections=sections,
        timings=read_timings(store),
        format_node_shares=format_node_shares,
        include_faces=faces,
        summaries_json=_SUMMARIES.dump_json([section.summary for section in sections]).decode(),
        end_marker="with images" if faces else _compute_manifest_checksum(manifest),
    )


def is_report_current(report: Location, manifest: Manifest) -> bool:
    """Return whether the file `report` is a complete report of `manifest`, with no images."""
    return bool(_read_current_report(report, manifest))


def load_score_summaries(store: Location, manifest: Manifest) -> dict[str, ScoreSummary]:
    """Return each dataset's summary: from the store's report if it has them, or else computed."""
    report = _read_current_report(store / layout.REPORT, manifest)
    try:
        summaries = _SUMMARIES.validate_json(
            report.rpartition(b"<!-- scores ")[2].partition(b" -->")[0]
        )
    except ValidationError:
        summaries = [
            summarize_scores(entry, DatasetScores(Store(store), name, entry), manifest.job.fit)
            for name, entry in manifest.datasets.items()
        ]
    return dict(zip(manifest.datasets, summaries, strict=True))


def _read_current_report(report: Location, manifest: Manifest) -> bytes:
    """Return the file `report`, or no bytes if it is not current."""
    end_comment = f"<!-- {_compute_manifest_checksum(manifest)} -->"
    try:
        html = report.read_bytes()
    except FileNotFoundError:
        return b""
    return html if html.endswith(end_comment.encode()) else b""


def _compute_manifest_checksum(manifest: Manifest) -> str:
    return compute_fingerprint(_REPORT_VERSION, manifest.model_dump_json())
