"""Combine the columns of the datasets in a query into one schema."""

import polars as pl
import pyarrow as pa

from midface.annotations.reserved_names import RESERVED_NAMES
from midface.errors import InputError
from midface.models.model import PROBABILITIES_SUFFIX
from midface.probes.attribute_kinds import AttributeKind
from midface.query.partitions import Partitions
from midface.query.scan import Schema
from midface.store import layout, tables
from midface.store.probe_tables import create_candidates_schema


def convert_schema(schema: pa.Schema, partitions: Partitions) -> Schema:
    """Return `schema` in Polars' types, with `face_index` if a dataset in `partitions` has it."""
    if partitions.has_column("face_index"):
        schema = tables.add_face_index(schema)
    return pl.DataFrame(schema.empty_table()).schema


def combine_labels_schemas(partitions: Partitions) -> pa.Schema:
    """Return a labels schema with the attributes of every dataset in `partitions`.

    Raises:
        InputError: An attribute has different kinds in two datasets.
    """
    return tables.create_labels_schema(_combine_kinds(partitions))


def combine_predictions_schemas(partitions: Partitions) -> pa.Schema:
    """Return a predictions schema with the attributes and classes of every dataset.

    Raises:
        InputError: An attribute has different kinds in two datasets.
    """
    classes: dict[str, list[str]] = {}
    for sample in partitions.samples.values():
        for attribute, names in sample.classes.items():
            classes[attribute] = sorted({*classes.get(attribute, ()), *names})
    return tables.create_predictions_schema(_combine_kinds(partitions), classes)


def combine_candidates_schemas(partitions: Partitions) -> pa.Schema:
    """Return the widest candidates schema that a dataset in `partitions` has."""
    return create_candidates_schema(layout.ATTRIBUTE_KINDS if partitions.has_column("kind") else ())


def _combine_kinds(partitions: Partitions) -> dict[str, AttributeKind]:
    kinds: dict[str, AttributeKind] = {}
    first_datasets: dict[str, str] = {}
    for directory, sample in partitions.samples.items():
        dataset = layout.parse_keys(directory)["dataset"]
        other_columns = RESERVED_NAMES | {name + PROBABILITIES_SUFFIX for name in sample.classes}
        for name in (name for name in sample.columns if name not in other_columns):
            kind = sample.kinds.get(name, "binary")
            first_datasets.setdefault(name, dataset)
            if kinds.setdefault(name, kind) != kind:
                raise InputError(
                    f"The attribute {name!r} is {kinds[name]} in dataset {first_datasets[name]!r} "
                    f"and {kind} in dataset {dataset!r}, so they cannot share a column. "
                    "Set `dataset` to one of them, or rename the attribute in one label file."
                )
    return kinds
