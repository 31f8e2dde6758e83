"""Compute the fraction of positives of binary attributes from a store's labels."""

from collections.abc import Collection

import polars as pl

from midface.errors import InputError, UnfinishedError
from midface.io.locations import Location
from midface.query.store import Store


def read_priors(store: Location, dataset: str, attributes: Collection[str]) -> dict[str, float]:
    """Return the fraction of positives of each of `attributes` in the train split of `dataset`.

    An attribute is omitted if it has no Boolean labels there, or the labels table is incomplete.
    """
    try:
        labels = Store(store).labels(dataset=dataset, split="train").collect()
    except (InputError, UnfinishedError):
        return {}
    return {
        column.name: int(column.sum()) / column.count()
        for column in labels
        if column.name in attributes and column.dtype == pl.Boolean and column.count()
    }
