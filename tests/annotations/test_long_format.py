import polars as pl
import pytest

from midface.errors import InputError
from tests.annotations.frames import get_labels, read_frame

WIDE = pl.DataFrame(
    {
        "image": ["002.jpg", "001.jpg", "009.jpg"],
        "split": ["test", "train", "train"],
        "person": ["Ada", "Bo", "Cy"],
        "^H.*$": ["1", "0", "1"],
        "hair": ["red", None, "gray"],
        "age": ["31", "4,5", "7"],
        "tags": ["bow;cap", "cap", "bow"],
    }
)
HEADER = "image,attribute,value\n"


def test_long_format_equals_wide_format(build_dataset):
    keys = {"categorical": ["hair"], "numeric": ["age"], "tag_lists": ["tags"]}
    expected = build_dataset(WIDE.write_csv(), **keys)
    actual = build_dataset(WIDE.unpivot(index=["image", "split", "person"]), **keys)
    assert actual.label_rows.equals(expected.label_rows)
    assert read_frame(actual).drop("file_version").equals(read_frame(expected).drop("file_version"))


def test_absent_row_is_unknown_and_undeclared_attribute_stays_out(build_dataset):
    dataset = build_dataset(
        HEADER + "001.jpg,Hat,1\n001.jpg,Hat,yes\n002.jpg,hat,0\n002.jpg,Bow,1\n002.jpg,age,31\n"
    )
    assert get_labels(dataset) == {"Hat": [True, False], "Bow": [None, True]}
    assert dataset.notes[0].endswith("--numeric age")


def test_table_that_is_valid_in_wide_format_keeps_that_meaning(build_dataset):
    dataset = build_dataset(HEADER + "001.jpg,Hat,1\n002.jpg,Bow,0\n")
    assert get_labels(dataset) == {"value": [True, False]}
    assert "not as long format" in "\n".join(dataset.notes)


def test_rows_name_faces_by_box(build_dataset):
    rows = "001.jpg,Hat,1,0 0 5 5\n001.jpg,Hat,0,6 0 9 5\n001.jpg,Bow,1,6 0 9 5\n"
    dataset = build_dataset("image,attribute,value,box\n" + rows, all_faces=True)
    assert get_labels(dataset) == {"Hat": [True, False], "Bow": [None, True]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("001.jpg,Hat,0", "row 5, column 'value': 'Hat' is '0' here, and '1' in row 2"),
        ("002.jpg,Hat,maybe", "row 5, column 'value': 'maybe' is not yes or no"),
        ("002.jpg,,1", "row 5, column 'attribute': no attribute is named"),
        ("002.jpg,split,test", "row 5: 'split' is no attribute"),
    ],
)
def test_error_names_the_row_of_the_file(build_dataset, row, message):
    with pytest.raises(InputError, match=message):
        build_dataset(f"{HEADER}001.jpg,Hat,1\n\n001.jpg,Bow,0\n{row}\n")
