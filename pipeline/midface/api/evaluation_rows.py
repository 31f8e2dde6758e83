"""Select the labelled rows and attributes that `evaluate` scores."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import polars as pl

from midface.annotations.attribute_columns import fold_attribute_name
from midface.annotations.dataset import Dataset
from midface.annotations.value_cells import fold_class_name
from midface.errors import InputError
from midface.models.model import CategoricalProbe, Model
from midface.probes.attribute_kinds import AttributeKind
from midface.report.outcomes import FACE_COLUMNS, get_values

_MAX_LISTED_NAME_COUNT = 10


@dataclass(frozen=True)
class AttributeMatch:
    """How a model's attributes correspond to those of the labels.

    Attributes:
        names: By each attribute of the labels, its name in the results: the model's, if it has one.
        scored: The model's attributes that the labels have too, with the same kind.
        only_in_model: The model's other attributes.
        only_in_labels: The labels' other attributes.
        conflicts: A sentence for each name whose kinds differ.
    """

    names: dict[str, str]
    scored: list[str]
    only_in_model: list[str]
    only_in_labels: list[str]
    conflicts: list[str]


def match_attributes(model_kinds: Mapping[str, AttributeKind], dataset: Dataset) -> AttributeMatch:
    """Pair the attributes by name. Without an exact match, names are compared as labels are.

    Raises:
        InputError: The model and `dataset` have no attribute in common.
    """
    label_kinds = dataset.attribute_kinds
    unmatched = {fold_attribute_name(name): name for name in model_kinds if name not in label_kinds}
    names = {
        name: name if name in model_kinds else unmatched.pop(fold_attribute_name(name), name)
        for name in label_kinds
    }
    kinds = {names[name]: kind for name, kind in label_kinds.items()}
    scored = [name for name, kind in model_kinds.items() if kinds.get(name) == kind]
    conflicts = [
        f"{name} is not scored: it is {kind} in the model, and {kinds[name]} in the labels."
        for name, kind in model_kinds.items()
        if kinds.get(name, kind) != kind
    ]
    if not scored:
        raise InputError(
            f"The labels have none of the model's attributes. The model has "
            f"{format_names(model_kinds)}, and the labels have {format_names(label_kinds)}. "
            + " ".join([*conflicts, "Give the label columns the model's names and kinds."])
        )
    return AttributeMatch(
        names=names,
        scored=scored,
        only_in_model=[name for name in model_kinds if name not in kinds],
        only_in_labels=[name for name in kinds if name not in model_kinds],
        conflicts=conflicts,
    )


def find_subgroup_names(requested: Iterable[str], match: AttributeMatch) -> list[str]:
    """Return the name in the results of each of the label columns `requested`.

    Raises:
        InputError: The labels lack one of them.
    """
    names = {fold_attribute_name(name): result for name, result in match.names.items()}
    for name in requested:
        if fold_attribute_name(name) not in names:
            raise InputError.from_unknown_name("label column", name, match.names)
    return list(dict.fromkeys(names[fold_attribute_name(name)] for name in requested))


def create_label_table(rows: pl.DataFrame, match: AttributeMatch, model: Model) -> pl.DataFrame:
    """Return the keys and labels of `rows`, with the model's attribute names and class names."""
    columns = rows["labels"].struct.rename_fields(list(match.names.values())).struct.unnest()
    labels = rows.select(FACE_COLUMNS)
    for column in columns.iter_columns():
        probe = model.attributes.get(column.name)
        if isinstance(probe, CategoricalProbe) and column.name in match.scored:
            classes = {fold_class_name(name): name for name in probe.classes}
            values = get_values(columns, column.name)
            names = {
                name: classes.get(fold_class_name(name), name)
                for name in values.drop_nulls().unique()
            }
            column = values.replace(names).alias(column.name)
        labels = labels.hstack([column])
    return labels


def select_images(
    dataset: Dataset, split: str | None, assignments: pl.DataFrame | None
) -> pl.DataFrame:
    """Return the rows of `dataset.labelled_images` in `split`.

    Args:
        dataset: The data to evaluate on.
        split: A split's name, or None for every labelled image.
        assignments: The `split` of these images in the model's store, if it has them. It applies to
            the images that have no split in `dataset`.

    Raises:
        InputError: `split` has no labelled image.
    """
    images = dataset.labelled_images
    if assignments is not None and images["split"].has_nulls():
        splits = assignments.select("image_id", stored_split="split").unique("image_id")
        images = images.join(splits, on="image_id", how="left", maintain_order="left")
        images = images.with_columns(split=pl.coalesce("split", "stored_split")).drop(
            "stored_split"
        )
    if split is None:
        return images
    if not images["split"].count():
        raise InputError(
            f"`split` is {split!r}, but the labels have no split column. Add `splits`, or omit "
            "`split` to score every labelled image."
        )
    if split not in images["split"]:
        raise InputError(
            f"No labelled image is in the split {split!r}. Set `split` to one of: "
            f"{', '.join(images['split'].drop_nulls().unique().sort())}."
        )
    return images.filter(split=split)


def format_names(names: Iterable[str]) -> str:
    """Return the first few of `names`, and the number of the others."""
    all_names = list(names)
    listing = ", ".join(all_names[:_MAX_LISTED_NAME_COUNT])
    omitted_count = len(all_names) - _MAX_LISTED_NAME_COUNT
    return f"{listing} and {omitted_count:,} more" if omitted_count > 0 else listing
