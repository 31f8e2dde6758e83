"""Compose the `midface run` command that fits a session's attribute in its store."""

import shlex
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from midface.annotations.attribute_columns import fold_attribute_name
from midface.annotations.declaration_hints import format_declaration
from midface.annotations.table_files import read_table
from midface.api.output_guard import is_same_file
from midface.config.job import Job
from midface.errors import InputError
from midface.io.locations import Location
from midface.io.outputs import write_output_file
from midface.labeling.session import LabelingSession

_JOB_FILE_SUFFIX = ".job.json"
_DECLARATION_KEYS = ("categorical", "numeric", "tag_lists")


class RunCommand(NamedTuple):
    """A command line that is quoted for a POSIX shell, and warnings about its effects."""

    text: str
    notes: list[str]


def create_run_command(session: LabelingSession, job: Job) -> RunCommand:
    """Return the command that runs `job`, the store's last one, with the session's label file.

    A flag cannot remove a setting. If the label file conflicts with one, such as `probes_from`,
    this writes a job file beside the label file, and the command runs that.
    """
    store, labels_file = session.store.location.url, Location(str(session.labels_path))
    recorded_job = job.model_copy(update={"store": store})
    recorded_settings = job.datasets[session.dataset]
    job_values = recorded_job.model_dump()
    values = job_values["datasets"][session.dataset]
    notes, flags = [], []
    if recorded_settings.probes_from:
        values |= {"probes_from": None, "keep_features": True}
        notes.append(
            f"The command replaces the store's predictions from {recorded_settings.probes_from}. "
            "To keep them, add --store with a new directory, which processes the images again."
        )
    old_labels = recorded_settings.labels
    if old_labels and not is_same_file(Location(old_labels), labels_file):
        notes.append(
            f"The command replaces the store's labels, {old_labels}, so it drops the probes and "
            f"predictions of each attribute that {labels_file} lacks. To keep them, label into a "
            "CSV file that has them, or add --store with a new directory, which processes the "
            "images again."
        )
        stored_attributes = _list_stored_attributes(session)
        if session.attribute in stored_attributes:
            flags.append("--prune")  # A run otherwise refuses to drop the attribute's old labels.
        _remove_old_label_settings(session, job_values, stored_attributes)
        if not values["landmarks"] and _has_given_landmarks(session):
            values["landmarks"] = old_labels
    values["labels"] = labels_file.url
    for key in _DECLARATION_KEYS:
        values[key] = [name for name in values.get(key, ()) if name != session.attribute]
    if session.classes:
        values["categorical"].append(session.attribute)

    new_job = Job.parse(job_values)
    if (setting_flags := _list_setting_flags(recorded_job, new_job, session.dataset)) is None:
        job_file = Location(labels_file.url + _JOB_FILE_SUFFIX)
        write_output_file(job_file, new_job.model_dump_json(indent=2).encode() + b"\n")
        return RunCommand(" ".join(["midface run", shlex.quote(job_file.url), *flags]), notes)
    return RunCommand(" ".join(["midface run", shlex.quote(store), *setting_flags, *flags]), notes)


def _list_setting_flags(recorded_job: Job, job: Job, dataset: str) -> list[str] | None:
    """Return the quoted flags that turn `recorded_job` into `job`, or None if flags cannot."""
    if (job.fit, job.report) != (recorded_job.fit, recorded_job.report):
        return None
    flags = [format_declaration("--name", dataset)] if len(job.datasets) > 1 else []
    recorded_values = dict(recorded_job.datasets[dataset])
    for key, value in job.datasets[dataset]:
        if value == recorded_values[key] and key != "labels":
            continue
        if not value or isinstance(value, bool):
            return None
        flag = f"--{key.replace('_', '-')}"
        arguments = value if isinstance(value, list) else [value]
        flags += [format_declaration(flag, argument) for argument in arguments]
    return flags


def _remove_old_label_settings(
    session: LabelingSession, job_values: dict[str, Any], stored_attributes: set[str]
) -> None:
    """Remove from `job_values` what refers to a column that the session's label file lacks."""
    column_keys = set()
    with suppress(FileNotFoundError, InputError):  # The file is missing, or empty.
        column_keys = set(map(fold_attribute_name, _read_column_names(session)))
    values = job_values["datasets"][session.dataset]
    lost_attributes = {
        name
        for name in stored_attributes - {values.get("labels_from_directories")}
        if fold_attribute_name(name) not in column_keys
    }
    for key in _DECLARATION_KEYS:
        values[key] = [
            name for name in values.get(key, ()) if fold_attribute_name(name) in column_keys
        ]
    if not (stored_attributes - lost_attributes - {session.attribute}):
        values["unknown"] = None
    lost_attributes.discard(session.attribute)
    fit, report = job_values["fit"], job_values["report"]
    fit["rows_of"] = {
        name: rows for name, rows in fit["rows_of"].items() if name not in lost_attributes
    }
    if report["subgroups"]:
        report["subgroups"] = [name for name in report["subgroups"] if name not in lost_attributes]


def _read_column_names(session: LabelingSession) -> list[str]:
    """Return the first row of the label file, which a text table has not yet made its header."""
    table = read_table(str(session.labels_path))
    return table.header or [cells[0] or "" for cells in table.columns]


def _list_stored_attributes(session: LabelingSession) -> set[str]:
    entry = session.store.manifest.datasets[session.dataset]
    return {*entry.attributes, *entry.skipped}


def _has_given_landmarks(session: LabelingSession) -> bool:
    """Return whether a stored face has landmarks that no detector found."""
    is_given = pl.col("landmarks").is_not_null() & pl.col("box").is_null()
    faces = session.store.faces(dataset=session.dataset)
    return bool(faces.select(is_given.any()).collect().item())
