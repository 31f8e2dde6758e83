import pytest

from midface.errors import InputError
from tests.annotations.frames import get_column_by_image, get_labels, read_frame

IMAGES = ["Train/red/a.jpg", "Train/red/b.jpg", "test/c.jpg", "valid/Red/d.jpg", "valid/gray/e.jpg"]


def test_directories_give_the_class_and_the_split(build_dataset):
    dataset = build_dataset(None, IMAGES, labels_from_directories="hair")
    assert get_labels(dataset) == {"hair": ["red", "red", "red", "gray"]}
    assert read_frame(dataset)["split"].to_list() == ["train", "train", "none", "val", "val"]


def test_directories_combine_with_a_label_file(build_dataset):
    dataset = build_dataset("image,Hat\nc.jpg,1\ne.jpg,0\n", IMAGES, labels_from_directories="hair")
    assert get_labels(dataset) == {
        "Hat": [None, None, True, None, False],
        "hair": ["red", "red", None, "red", "gray"],
    }
    assert get_column_by_image(dataset, "split")["test/c.jpg"] == "test"


def test_label_file_may_hold_only_metadata(build_dataset):
    labels = "image,split,person\na.jpg,test,Ada\nc.jpg,test,Bo\n"
    dataset = build_dataset(labels, IMAGES, labels_from_directories="hair")
    assert read_frame(dataset)["split"].to_list() == ["test", "train", "none", "val", "val"]
    assert dataset.label_rows["person"].to_list() == ["Ada", None, None, None]


def test_directory_names_may_be_numbers(build_dataset):
    images = ["07/a.jpg", "31/b.jpg"]
    dataset = build_dataset(None, images, labels_from_directories="age", numeric=["age"])
    assert get_labels(dataset) == {"age": [7, 31]}
    assert read_frame(dataset)["split"].null_count() == 2


@pytest.mark.parametrize(
    ("images", "keys", "message"),
    [
        (["a.jpg", "red/train/b.jpg"], {}, "no image .* is in a class directory"),
        (["red/a.jpg", "test/red/b.jpg"], {}, "no split for 1 labelled images"),
        (IMAGES, {"identities": "folder"}, "makes it a person"),
        (IMAGES, {"numeric": ["hair"]}, "directory of 'Train/red/a.jpg'"),
        (IMAGES, {"numeric": ["age"]}, "`numeric` names 'age'"),
    ],
)
def test_invalid_layout_is_rejected(build_dataset, images, keys, message):
    with pytest.raises(InputError, match=message):
        build_dataset(None, images, labels_from_directories="hair", **keys)
