"""Read the reserved columns that record how a labelling session chose each face.

The column `sampling:ATTRIBUTE` has one of SAMPLING_METHODS, optionally followed by a space and
details that only the session parses. It is empty where the user wrote the label. Every sampling
but "random" is biased: scores on such faces do not estimate those on the dataset.
"""

import polars as pl

from midface.annotations.attribute_columns import fold_attribute_name
from midface.annotations.raw_table import RawTable
from midface.io.text import fold_text

SAMPLING_PREFIX = "sampling:"
SUGGESTED, SELECTED, RANDOM, STRATIFIED = "suggested", "selected", "random", "stratified"
SAMPLING_METHODS = (SUGGESTED, SELECTED, RANDOM, STRATIFIED)
# Label rows have these columns only if their table has a sampling column. `is_random` is true or
# null. `biased_attributes` is null, or lists results of `fold_attribute_name`.
SAMPLING_COLUMNS = ("is_random", "biased_attributes")
IS_BIASED = pl.col("biased_attributes").is_not_null()
IS_SAMPLED = IS_BIASED | pl.col("is_random").is_not_null()


def is_sampling_column(name: str) -> bool:
    """Return whether the column `name` is reserved for a sampling."""
    return fold_text(name).lower().startswith(SAMPLING_PREFIX)


def find_sampling_columns(table: RawTable) -> dict[int, str]:
    """Return the attribute that each sampling column of `table` names, by the column's index."""
    return {
        index: fold_text(name)[len(SAMPLING_PREFIX) :].strip()
        for index, name in enumerate(table.header or ())
        if is_sampling_column(name)
    }


def parse_samplings(table: RawTable) -> pl.DataFrame | None:
    """Return SAMPLING_COLUMNS for each row of `table`, or None if it has no sampling column."""
    if not (attributes := find_sampling_columns(table)):
        return None
    is_random = {
        index: table.columns[index].str.contains(rf"(?i)^{RANDOM}(\s|$)").alias(str(index))
        for index in attributes
    }
    biased_names = pl.concat_list(
        pl.when(~pl.col(str(index))).then(pl.lit(fold_attribute_name(attribute)))
        for index, attribute in attributes.items()
    ).list.drop_nulls()
    return pl.DataFrame(list(is_random.values())).select(
        is_random=pl.when(pl.any_horizontal(pl.all())).then(True),
        biased_attributes=pl.when(biased_names.list.len() > 0).then(biased_names),
    )


def has_samplings(label_rows: pl.DataFrame) -> bool:
    """Return whether `label_rows` come from a table with a sampling column."""
    return "biased_attributes" in label_rows


def mask_biased_labels(label_rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
    """Make each label unknown whose face was not sampled at random for its attribute.

    Returns:
        The new label rows, and the number of masked labels of each attribute that has any.
    """
    if not has_samplings(label_rows):
        return label_rows, {}
    columns, counts = {}, {}
    for labels in label_rows["labels"].struct.unnest():
        name, labels = labels.name, labels.alias("")  # Polars reads some names as patterns.
        is_biased = label_rows["biased_attributes"].list.contains(fold_attribute_name(name))
        if count := labels.filter(is_biased).count():
            counts[name] = count
        columns[name] = labels.scatter(is_biased.arg_true(), None)
    return label_rows.with_columns(pl.DataFrame(columns).to_struct("labels")), counts
