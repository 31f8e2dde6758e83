import polars as pl
import pytest

from midface.annotations.splits import assign_folds, assign_splits


def create_groups(group_count, size=3):
    return pl.Series([f"person{group}" for group in range(group_count) for _ in range(size)])


def assign_new_splits(groups, stored_splits=()):
    nulls = [None] * (len(groups) - len(stored_splits))
    return assign_splits(groups, pl.Series([*stored_splits, *nulls], dtype=pl.String))


def test_images_of_one_group_have_one_split_and_fold():
    groups = create_groups(300)
    frame = pl.DataFrame(
        {"group": groups, "split": assign_new_splits(groups), "fold": assign_folds(groups)}
    )
    assert frame.n_unique() == 300


def test_adding_groups_reassigns_no_image():
    stored_splits = assign_new_splits(create_groups(10)).to_list()
    assert assign_new_splits(create_groups(300), stored_splits).to_list()[:30] == stored_splits


def test_new_image_inherits_the_split_of_its_group():
    stored_splits = ["test", "train", "val", "test", "train"]
    actual = assign_new_splits(pl.Series([*"abcdd", *"abcd"]), stored_splits)
    assert actual.to_list() == [*stored_splits, "test", "train", "val", "train"]


def test_about_a_fifth_of_the_images_are_test():
    assert 0.12 < (assign_new_splits(create_groups(300)) == "test").mean() < 0.28


@pytest.mark.parametrize("group_count", [3, 4, 5, 8, 20])
def test_few_groups_still_give_both_splits(group_count):
    assert 0.15 <= (assign_new_splits(create_groups(group_count, 50)) == "test").mean() <= 0.4


def test_large_groups_go_in_train():
    large_groups = "large " + create_groups(10, 12)
    splits = assign_new_splits(pl.concat([large_groups, create_groups(1000)]))
    assert splits.head(len(large_groups)).unique().to_list() == ["train"]


def test_dominant_group_stays_in_train_if_smaller_ones_can_fill_test():
    for trial in range(20):
        groups = pl.concat([pl.Series([f"dominant{trial}"] * 80), create_groups(9, 20)])
        assert assign_new_splits(groups)[0] == "train"


def test_every_fold_is_used():
    assert assign_folds(create_groups(300)).n_unique() == 5
