import hdf5storage
import numpy as np
import pytest

from midface.errors import InputError
from tests.annotations.frames import list_signs, read_frame

NAMES = ["a\\1.jpg", "b\\1.jpg", "c\\1.jpg"]
IMAGES = [name.replace("\\", "/") for name in NAMES]
LABELS = {
    "name": np.array([NAMES], object),
    "AttrName": np.array([["Hat", "Big Nose", "Male"]], object),
    "label": np.array([[1.0, 1, 0], [0, 1, 1], [0, 0, 0]]),
}


@pytest.fixture(params=["7.3", "5"])
def encode_mat(request, tmp_path):
    def encode_mat(variables):
        (file := tmp_path / "x.mat").unlink(missing_ok=True)
        options = {"store_python_metadata": False} if request.param == "7.3" else {}
        hdf5storage.savemat(str(file), variables, format=request.param, **options)
        return file.read_bytes()

    return encode_mat


def create_split_variables(train, test):
    return {
        "indices_img_train": np.array([train], float),
        "indices_img_test": np.array([test], float),
    }


def test_lfwa_files_give_labels_and_splits_with_one_based_indices(build_dataset, encode_mat):
    dataset = build_dataset(
        encode_mat(LABELS), IMAGES, splits=encode_mat(create_split_variables([3, 1], [2]))
    )
    assert dataset.attributes == ["Hat", "Big Nose", "Male"]
    assert list_signs(dataset) == [[1, 1, -1], [-1, 1, 1], [-1, -1, -1]]
    assert read_frame(dataset)["split"].to_list() == ["train", "test", "train"]


@pytest.mark.parametrize(
    ("labels", "splits", "message"),
    [
        (LABELS, create_split_variables([0, 1], [2]), "index 0.*from 1 to 3"),
        (LABELS, create_split_variables([1, 2], [2, 3]), "in its split"),
        (LABELS | {"label": np.ones((3, 2))}, None, r"the shape \(3, 2\)"),
        ({"x": np.ones(3)}, None, "not one of LFWA's"),
    ],
)
def test_invalid_variables_are_rejected_with_the_cause(
    build_dataset, encode_mat, labels, splits, message
):
    with pytest.raises(InputError, match=message):
        build_dataset(encode_mat(labels), IMAGES, splits=encode_mat(splits) if splits else "")


def test_matlab_splits_require_matlab_labels(build_dataset, encode_mat):
    with pytest.raises(InputError, match="numbers the rows of LFWA's"):
        build_dataset(
            "image,Hat\na/1.jpg,1", IMAGES, splits=encode_mat(create_split_variables([1], [2]))
        )


def test_truncated_file_is_rejected(build_dataset, encode_mat):
    with pytest.raises(InputError, match="damaged MATLAB file"):
        build_dataset(encode_mat(LABELS)[:200], IMAGES, splits="")
