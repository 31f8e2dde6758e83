import pytest

from midface.errors import InputError
from tests.annotations.frames import read_frame


def create_labels(header, rows):
    """Return a label file with the attribute Hat, and the columns `header` that hold `rows`."""
    lines = [f"00{number}.jpg,1,{row}" for number, row in enumerate(rows.split(), 1)]
    return "\n".join([f"image,Hat,{header}", *lines])


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        *(
            (name, "1 0 1", "train test train")
            for name in ("is_train", "Train", "isTraining", "in_training_set", "is\u00a0train")
        ),
        ("is_test", "true false FALSE", "test train train"),
        ("is_val", "yes no no", "val train train"),
        ("is_train,is_val", "1,0 0,1 0,0", "train val test"),
        ("train,valid,test", "1,, ,1, ,,1", "train val test"),
        ("split,is_train", "train,1 val,1 test,0", "train val test"),
        ("Usage", "Training dev tes\u200bt", "train val test"),
    ],
)
def test_split_comes_from_flags_or_words_in_either_file(build_dataset, header, rows, expected):
    labels = create_labels(header, rows)
    for dataset in build_dataset(labels), build_dataset(create_labels("x", "a a a"), splits=labels):
        assert dataset.attributes == ["Hat"]
        assert read_frame(dataset)["split"].to_list() == expected.split()


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        *(
            (name, "1 0 1", f"'{name}' seems to divide the rows")
            for name in ("fold", "is_fold_2", "holdout", "is_valid", "train_test", "not_train")
        ),
        ("is_train,is_test", "1,0 1,1 0,1", "row 3, column 'is_test': another column"),
        ("is_train,is_test", "1,0 0,0 0,1", "no split for 1 labelled"),
        ("is_train", "1 0 ?", "no split for 1 labelled"),
        ("split,is_test", "train,0 train,1 test,1", "row 3, column 'is_test': this contradicts"),
        ("phase", "train test extra", "'extra' is not a split"),
        ("a,b", "train,test test,train test,test", "columns 3 and 4 could both"),
    ],
)
def test_ambiguous_split_is_rejected(build_dataset, header, rows, message):
    with pytest.raises(InputError, match=message):
        build_dataset(create_labels(header, rows))


def test_fold_numbers_are_ignored_and_similar_names_are_attributes(build_dataset):
    labels = create_labels("fold,Eyelid_Fold,Protest,Oval", "0,1,1,1 1,0,0,0 2,1,1,1")
    assert build_dataset(labels).attributes == ["Hat", "Eyelid_Fold", "Protest", "Oval"]
