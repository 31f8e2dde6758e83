"""Read each image's class and split from the names of its directories."""

import polars as pl

from midface.annotations.shard_splits import find_split, find_splits_of_paths
from midface.annotations.value_cells import parse_classes, parse_numeric_values
from midface.errors import InputError


def extract_parent_names(image_ids: pl.Series) -> pl.Series:
    """Return the name of each image's parent directory, or null if it is directly in the root."""
    return image_ids.str.extract(r"([^/]+)/[^/]+$")


def parse_directory_labels(root: str, image_ids: pl.Series, *, is_numeric: bool) -> pl.Series:
    """Return the class or number that each image's parent directory names.

    It is null for an image directly in `root`, or directly in a directory such as `test`.

    Raises:
        InputError: No image is in a class directory, or `is_numeric` and a name is no number.
    """
    names = extract_parent_names(image_ids)
    split_names = [name for name in names.drop_nulls().unique() if find_split(f"{name}/")]
    names = names.replace(split_names, None)

    def create_error(row_index: int, _: str) -> InputError:
        return InputError(
            f"{root}: the directory of {image_ids[row_index]!r} is not named by a plain, finite "
            "number. Rename it, or remove the attribute from `numeric`."
        )

    labels = parse_numeric_values(names, create_error) if is_numeric else parse_classes(names)
    if not labels.count():
        raise InputError(
            f"`labels_from_directories` is set, but no image in {root} is in a class directory: "
            f"the first is {image_ids[0]!r}. Arrange them as CLASS/IMAGE or train/CLASS/IMAGE."
        )
    return labels


def parse_directory_splits(image_ids: pl.Series) -> pl.Series | None:
    """Return the `split` that a directory such as `test` gives each image, or null.

    Returns None if no directory names a split other than train.
    """
    directories = image_ids.str.replace("[^/]*$", "")
    if not (split_by_directory := find_splits_of_paths(directories.unique())):
        return None
    return directories.replace_strict(split_by_directory).alias("split")
