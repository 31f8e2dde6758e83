"""Find one stored probe by its attribute, backbone, layer and C."""

from collections.abc import Mapping

import polars as pl

from midface.errors import InputError, UnfinishedError
from midface.io.locations import Location
from midface.probes.probe import Probe
from midface.query.inventory import create_missing_parts_error
from midface.store import layout, parts
from midface.store.probe_rows import Row, get_kind, parse_probes, parse_scores


def find_probe(store: Location, results: pl.DataFrame, filters: Mapping[str, object]) -> Probe:
    """Read the probe that the run ranks highest among the rows that match `filters`.

    Args:
        store: The store's root directory.
        results: Rows of the candidates table.
        filters: The required value of each column. None matches every row.

    Returns:
        The attribute's selected probe if it matches, else the best one by validation.

    Raises:
        InputError: A value matches no row, or the matching rows span several datasets.
        UnfinishedError: The stored probe is missing, or is not the one that its row scored.
    """
    for column, value in filters.items():
        if value is None:
            continue
        if value not in results[column].to_list():
            raise InputError.from_unknown_name(column, value, results[column])
        results = results.filter(pl.col(column) == value)
    if len(datasets := results["dataset"].unique(maintain_order=True)) > 1:
        raise InputError(
            f"Several datasets have this probe. Set `dataset` to one of: {', '.join(datasets)}."
        )
    row = max(results.rows(named=True), key=_get_rank)
    directory = layout.get_probes_directory(row["dataset"], get_kind(row))
    path = layout.get_probe_path(directory, row["backbone"], row["layer"], row["attribute"])
    if part := parts.read_part_if_valid(store, path):
        for probe in parse_probes(part.table, get_kind(row)):
            if row["C"] == probe.C and probe.val == parse_scores("val", row):
                return probe
    elif not (store / path).get_type():
        raise create_missing_parts_error(store, [path])
    raise UnfinishedError.from_stale_path(path, "is not the probe that was scored")


def _get_rank(row: Row) -> tuple[bool, bool, float]:
    score = -row["val_rmse"] if get_kind(row) == "numeric" else row["val_accuracy"]
    return row["chosen"], row["best_of_layer"], score
