"""A label file with the sampling columns of a session."""

import numpy as np
import polars as pl
import pytest

from midface.annotations.sampling import mask_biased_labels
from midface.annotations.splits import assign_sampled_splits, assign_splits
from midface.errors import InputError
from tests.annotations.frames import read_frame

TWO_ATTRIBUTES = """image,Hat,sampling:Hat,hair,Sampling: Hair
001.jpg,1,Random 7,red,stratified 2
002.jpg,0,,grey,random
003.jpg,,suggested,,
"""


def assign(samplings, groups=None, splits=None, is_generated=True):
    faces = pl.DataFrame(
        {
            "group": groups or [str(index) for index in range(len(samplings))],
            "split": pl.Series(splits or [None] * len(samplings), dtype=pl.String),
            "is_random": pl.Series(
                [name == "random" or None for name in samplings], dtype=pl.Boolean
            ),
            "biased_attributes": pl.Series(
                [["hat"] if name == "suggested" else None for name in samplings],
                dtype=pl.List(pl.String),
            ),
        }
    )
    return assign_sampled_splits(faces.with_columns(is_generated=is_generated)).to_list()


def test_sampling_columns_are_no_attributes_and_a_skip_is_unlabelled(build_dataset):
    dataset = build_dataset(TWO_ATTRIBUTES)
    assert dataset.attribute_kinds == {"Hat": "binary", "hair": "categorical"}
    assert read_frame(dataset)["split"].to_list() == [None, None, "none"]
    assert not any("ignored" in note for note in dataset.notes)


def test_empty_sampling_column_is_no_attribute(build_dataset):
    assert build_dataset("image,Hat,sampling:Hat\n001.jpg,1,\n").attributes == ["Hat"]


def test_only_the_attribute_that_a_face_was_chosen_for_is_masked(build_dataset):
    rows, counts = mask_biased_labels(build_dataset(TWO_ATTRIBUTES).label_rows)
    assert rows["labels"].to_list() == [{"Hat": True, "hair": None}, {"Hat": False, "hair": "grey"}]
    assert counts == {"hair": 1}


def test_sampled_row_needs_no_split_and_has_unknown_tags(build_dataset):
    labels = "image,split,worn,Hat,sampling:Hat\n001.jpg,test,bow,,\n002.jpg,train,,,\n003.jpg,,,1,"
    dataset = build_dataset(labels + "random", tag_lists=["worn"])
    assert read_frame(dataset)["split"].to_list() == ["test", "train", None]
    assert dataset.label_rows["labels"].struct["bow"].to_list() == [True, False, None]
    with pytest.raises(InputError, match="has no split for 1"):
        build_dataset(labels, tag_lists=["worn"])


def test_random_faces_are_the_test_split():
    assert assign(["suggested"] * 60 + ["random"] * 30) == ["train"] * 60 + ["test"] * 30


def test_random_faces_leave_enough_for_training():
    assert assign(["random"] * 100).count("test") == 40


def test_biased_face_takes_its_person_out_of_a_generated_test_split():
    samplings, groups = ["random", None, "suggested", "random"], ["a", "a", "a", "b"]
    stored_splits = ["test", "test", None, "test"]
    assert assign(samplings, groups, stored_splits) == ["train", "train", "train", "test"]


def test_given_split_is_kept():
    assert assign(["suggested"], splits=["test"], is_generated=False) == ["test"]


def test_faces_without_a_sampling_are_split_as_without_a_session():
    groups = [str(index) for index in range(100)]
    expected = assign_splits(pl.Series(groups), pl.Series([None] * 100, dtype=pl.String)).to_list()
    assert assign([None] * 100 + ["suggested"] * 500)[:100] == expected


def test_no_biased_person_is_in_test_as_the_labels_grow():
    rng = np.random.default_rng(0)
    groups = [str(person) for person in rng.integers(150, size=300)]
    samplings = rng.choice(["suggested", "random", None], 300).tolist()
    splits = []
    for count in range(50, 301, 50):
        splits = assign(samplings[:count], groups[:count], splits + [None] * 50)
        faces = pl.DataFrame(
            {"group": groups[:count], "sampling": samplings[:count], "split": splits}
        )
        assert faces["group", "split"].n_unique() == faces["group"].n_unique()
        assert faces.filter(sampling="suggested")["split"].unique().to_list() == ["train"]
        assert "test" in splits
