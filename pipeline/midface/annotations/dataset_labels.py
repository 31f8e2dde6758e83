"""Read a dataset's labels, from its label table and from the names of its directories."""

from collections.abc import Mapping

import polars as pl

from midface.annotations.attribute_columns import LabelOptions
from midface.annotations.dataset_tables import DatasetTables
from midface.annotations.directory_labels import (
    parse_directory_labels,
    parse_directory_splits,
)
from midface.annotations.image_columns import read_all_ids
from midface.annotations.label_rows import (
    create_label_rows,
    drop_unknown_rows,
)
from midface.annotations.labels import LabelTable, parse_labels
from midface.annotations.name_matching import ImageMatcher
from midface.annotations.sampling import has_samplings
from midface.config.job import DatasetSettings
from midface.errors import InputError
from midface.probes.attribute_kinds import AttributeKind
from midface.sources.image_table import ImageTable


def read_labels(
    images: ImageTable,
    settings: DatasetSettings,
    tables: DatasetTables,
    matcher: ImageMatcher,
    expected_kinds: Mapping[str, AttributeKind | None],
) -> tuple[list[pl.DataFrame], pl.DataFrame, list[str]]:
    """Return tables of the splits and landmarks that the labels give, label rows, and notes."""
    image_tables = []
    label_table: LabelTable | None = None
    notes = []
    options = _create_label_options(settings, expected_kinds)
    if options.declarations and not settings.labels:
        name, key = next(iter(options.declarations.items()))
        raise InputError(f"`{key}` names {name!r}, and there is no label table. Set `labels`.")
    if settings.labels:
        class_columns = [name for name, kind in expected_kinds.items() if kind == "categorical"]
        class_columns += [*settings.categorical, *settings.tag_lists]
        label_table = parse_labels(tables.read_table("labels", class_columns), matcher, options)
        image_tables.append(label_table.images)
        notes += label_table.notes
        if settings.splits not in (None, settings.labels) and "split" in label_table.images:
            notes.append("`splits` replaces the split column of the labels")
    directory_labels = None
    image_ids = pl.Series("image_id", dtype=pl.String)
    if attribute := settings.labels_from_directories:
        if settings.identities == "folder":
            raise InputError(
                "`labels_from_directories` makes each directory a class, and `identities = "
                '"folder"` makes it a person. Remove one, or give a table of identities.'
            )
        is_numeric = attribute in settings.numeric or expected_kinds.get(attribute) == "numeric"
        image_ids = read_all_ids(images)
        directory_labels = parse_directory_labels(
            matcher.url, image_ids, is_numeric=is_numeric
        ).alias(attribute)
        if (splits := parse_directory_splits(image_ids)) is not None:
            split_table = pl.DataFrame([image_ids, splits])
            if label_table and "split" in label_table.images:
                split_table = split_table.update(
                    label_table.images["image_id", "split"], "image_id"
                )
            image_tables.append(split_table)
    label_rows = create_label_rows(label_table, image_ids, directory_labels)
    # Such a table also has a row for each image with no labels, or for each skipped face.
    if tables.is_in_source("labels") or has_samplings(label_rows):
        label_rows = drop_unknown_rows(label_rows)
    return image_tables, label_rows, notes


def _create_label_options(
    settings: DatasetSettings, expected_kinds: Mapping[str, AttributeKind | None]
) -> LabelOptions:
    declarations = {
        name: key
        for key in ("categorical", "numeric", "tag_lists")
        for name in getattr(settings, key)
        if name != settings.labels_from_directories
    }
    return LabelOptions(
        unknown_code=settings.unknown,
        declarations=declarations,
        expected_kinds=expected_kinds,
        all_faces=settings.all_faces,
        requires_attributes=not settings.labels_from_directories,
    )
