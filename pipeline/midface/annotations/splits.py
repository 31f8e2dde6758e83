"""Assign whole groups of images to splits and validation folds."""

import hashlib

import polars as pl

from midface.annotations.sampling import IS_BIASED, IS_SAMPLED
from midface.probes.validation import FOLD_COUNT

_SPLIT_BUCKET_COUNT = 5
_TEST_BUCKET = 0
# The bounds of the test split, as fractions of the images. They matter when there are few groups.
_MIN_TEST_FRACTION, _MAX_TEST_FRACTION = 0.15, 0.4
# A large group would dominate the test scores, and the more images a person has, the more likely
# it is that one of them is in another group. A group is large if it exceeds both this size and this
# multiple of the median image's group size.
_LARGE_GROUP_SIZE, _LARGE_GROUP_FACTOR = 10, 3
# If a group is in several splits, the alphabetical maximum is never "test".
_INHERITED_SPLIT = pl.col("split").fill_null(pl.col("split").max().over("group"))


def assign_splits(groups: pl.Series, splits: pl.Series) -> pl.Series:
    """Fill the nulls of `splits`, so that each group stays in one split.

    An image inherits the split of its group. Of the groups that have none, a hash puts one in five
    in test, except large ones. More follow if that leaves the test split too small, large
    ones last.

    Args:
        groups: Each labelled image's group.
        splits: Each image's split, or null if it has none yet.
    """
    frame = pl.DataFrame({"group": groups, "split": splits}).with_columns(_INHERITED_SPLIT)
    image_count, test_count = frame.height, frame.filter(split="test").height
    median_size = frame.select(pl.len().over("group").median().fill_null(0)).item()
    max_small_size = max(_LARGE_GROUP_SIZE, _LARGE_GROUP_FACTOR * median_size)
    candidates = []
    for group, size in frame.filter(pl.col("split").is_null()).group_by("group").len().iter_rows():
        group_hash = _compute_hash(group, b"split")
        is_large = size > max_small_size
        is_reserve = is_large or group_hash % _SPLIT_BUCKET_COUNT != _TEST_BUCKET
        candidates.append((is_reserve, is_large, group_hash, group, size))
    test_groups = []
    for is_reserve, _, _, group, size in sorted(candidates):
        if is_reserve and test_count >= _MIN_TEST_FRACTION * image_count:
            break
        if test_count + size <= _MAX_TEST_FRACTION * image_count:
            test_groups.append(group)
            test_count += size
    is_test = pl.col("group").is_in(test_groups)
    new_split = pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
    return frame.select(pl.col("split").fill_null(new_split)).to_series()


def assign_sampled_splits(faces: pl.DataFrame) -> pl.Series:
    """Return each face's split, where a labelling session chose some of the faces.

    A group with a biased face goes in train, even from a generated test split. A group with a
    random face goes in test, while that has room. The other groups follow `assign_splits`.

    Args:
        faces: Each labelled face's `group`, `split` (null if it has none yet), `is_generated`
            (whether the user gave it no split) and SAMPLING_COLUMNS.
    """
    split = pl.col("split")
    is_excluded = IS_BIASED.any().over("group") & pl.col("is_generated")
    train_split = split.replace("test", "train").fill_null("train")
    faces = faces.with_columns(split=pl.when(is_excluded).then(train_split).otherwise(split))
    faces = faces.with_columns(_INHERITED_SPLIT)
    unassigned = faces.filter(split.is_null())
    groups = unassigned.group_by("group").agg(pl.len(), random_count=pl.col("is_random").count())
    is_large = pl.col("len") - pl.col("random_count") > _LARGE_GROUP_SIZE
    sizes = dict(groups.filter(pl.col("random_count") > 0, ~is_large)["group", "len"].iter_rows())
    test_count = faces.filter(split="test").height
    split_by_group = dict.fromkeys(sizes, "train")
    for group in sorted(sizes, key=lambda group: _compute_hash(group, b"split")):
        if test_count + sizes[group] <= _MAX_TEST_FRACTION * faces.height:
            split_by_group[group] = "test"
            test_count += sizes[group]
    new_split = pl.col("group").replace_strict(split_by_group, default=None, return_dtype=pl.String)
    faces = faces.with_columns(split.fill_null(new_split)).with_row_index("row")
    # The session's faces do not count towards the fraction of the others that is in test.
    others = faces.filter(~IS_SAMPLED.any().over("group") | split.is_null())
    return faces["split"].scatter(others["row"], assign_splits(others["group"], others["split"]))


def assign_folds(groups: pl.Series) -> pl.Series:
    """Return an Int8 fold index for each of `groups`. Equal groups get the same fold."""
    folds = [_compute_hash(group, b"fold") % FOLD_COUNT for group in groups]
    return pl.Series(folds, dtype=pl.Int8)


def _compute_hash(group: str, purpose: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(group.encode(), digest_size=8, person=purpose).digest())
