import shlex

import polars as pl
import pytest

from midface.errors import InputError
from tests.annotations.frames import get_labels, read_frame


@pytest.fixture
def read_column(build_dataset):
    """A function that reads `cells` as the column "value", which the job key `key` declares."""

    def read_column(key, cells, **keys):
        images = [f"{index}.jpg" for index in range(len(cells))]
        labels = pl.DataFrame({"image": images, "value": cells}).write_csv()
        return get_labels(build_dataset(labels, images, **{key: ["value"]}, **keys))

    return read_column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["male", " Male", "male", "FEMALE"], ["male", "male", "male", "FEMALE"]),
        (["cafe\u0301  noir", "Caf\xe9\xa0noir\u200b"], ["Caf\xe9 noir"] * 2),
        (["1", "1.0", "01", "2,0", "0", "-1"], ["1", "1", "1", "2", "0", "-1"]),
        (["None", "NA", "n/a", "?", None, "null"], ["None", None, None, None, None, None]),
        (["m", "f"], ["m", "f"]),
    ],
)
def test_spellings_of_a_class_give_one_class(read_column, cells, expected):
    assert read_column("categorical", cells) == {"value": expected}


@pytest.mark.parametrize(("unknown", "expected"), [(-1, ["0", None]), (0, ["0", "-1"])])
def test_only_minus_one_can_mark_an_unknown_class(read_column, unknown, expected):
    assert read_column("categorical", ["0", "-1"], unknown=unknown) == {"value": expected}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["31", "-2.5", "1e2", "1.250"], [31, -2.5, 100, 1.25]),
        (["31,5", "1,250", "\u22122", "\uff17"], [31.5, 1.25, -2, 7]),
        (["0", "NaN", "None", "#N/A", None], [0, None, None, None, None]),
    ],
)
def test_numeric_cells_are_parsed(read_column, cells, expected):
    assert read_column("numeric", cells) == {"value": expected}


@pytest.mark.parametrize("cell", ["30-39", "inf", "1e39", "31 years", "1,250", "1.234,5"])
def test_invalid_or_ambiguous_number_names_its_row(read_column, cell):
    with pytest.raises(InputError, match=f"row 3, column 'value': '{cell}'"):
        read_column("numeric", ["998", cell])


@pytest.mark.parametrize(
    "cells",
    [
        ["hat, Red Bow", "hat", None, "NA"],
        ["hat;Red Bow;", "HAT|hat", "none", "?"],
        ['["hat", "Red\\u0020Bow"]', '["hat"]', "[]", None],
        ["['hat' 'Red Bow']", "('hat',)", "[]", "null"],
    ],
)
def test_each_tag_is_a_yes_no_attribute(read_column, cells):
    expected = {"hat": [True, True, False, None], "Red Bow": [True, False, False, None]}
    assert read_column("tag_lists", cells) == expected


def test_tags_keep_quoted_separators_and_avoid_reserved_names(read_column):
    actual = read_column("tag_lists", ["""["a, b", "men's", 'model', "^.*$"]"""])
    assert list(actual) == ["^.*$", "a, b", "men's", "value.model"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('["hat"', "row 3, .* is not a list"),
        ('{"hat": false}', "row 3, .* is not a list"),
        (";".join(f"t{index}" for index in range(1000)), "row 3, .* 1,001 distinct tags"),
    ],
    ids=["unclosed", "object", "too many"],
)
def test_invalid_tag_list_names_its_row(read_column, cell, message):
    with pytest.raises(InputError, match=message):
        read_column("tag_lists", ["hat", cell])


def test_undeclared_columns_stay_out_and_the_note_names_their_flags(build_dataset):
    dataset = build_dataset(
        "image,Hat,age,hair's colour,-code,tags,fold\n"
        "001.jpg,1,31,red,2,a;b,2\n002.jpg,0,45,gray,3,a,3\n003.jpg,0,45,gray,1,a,3\n"
    )
    assert dataset.attributes == ["Hat"]
    expected = ["--numeric", "age", "--categorical", "hair's colour", "--categorical=-code"]
    assert shlex.split(dataset.notes[0].partition("pass:")[2]) == [*expected, "--tag-lists", "tags"]


def test_declared_column_is_not_metadata(build_dataset):
    dataset = build_dataset("image,Person\n001.jpg,adult\n002.jpg,child\n", categorical=["person"])
    assert dataset.attribute_kinds == {"Person": "categorical"}
    assert read_frame(dataset)["person"].null_count() == 3


def test_expected_kinds_apply_only_to_columns_that_exist(build_dataset):
    kinds = {"age": "numeric", "hair": "categorical", "Hat": None, "site": None}
    dataset = build_dataset("image,age,Hat,site\n001.jpg,1,1,a\n", expected_kinds=kinds)
    assert dataset.attribute_kinds == {"age": "numeric", "Hat": "binary", "site": "categorical"}


@pytest.mark.parametrize(
    ("labels", "keys", "message"),
    [
        ("image,age\n001.jpg,31\n002.jpg,40\n", {}, "no yes/no column.* --numeric age$"),
        ("image,sex\n001.jpg,f\n002.jpg,m\n", {}, "row 3, .* --categorical sex$"),
        ("image,age,Hat\n001.jpg,3,1\n", {"numeric": ["years"]}, "'years', .* are: 'age', 'Hat'"),
        ("image,a,A_probabilities\n001.jpg,x,1\n", {"categorical": ["a"]}, "both need the column"),
        ("image,Hat,tags\n001.jpg,1,hat\n", {"tag_lists": ["tags"]}, "'hat' is used twice"),
        ("image,score\n001.jpg,3\n", {"numeric": ["score"]}, "'score' is reserved"),
    ],
)
def test_invalid_declaration_is_rejected(build_dataset, labels, keys, message):
    with pytest.raises(InputError, match=message):
        build_dataset(labels, **keys)
