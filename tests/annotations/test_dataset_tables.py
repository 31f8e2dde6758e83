import pytest

from midface.annotations.columns import LANDMARK_COLUMNS
from midface.annotations.dataset import check_dataset_paths, read_dataset
from midface.config.job import DatasetSettings
from midface.errors import InputError
from tests.annotations.frames import get_column_by_image, get_labels, read_frame
from tests.support.shard_files import private_shard_cache, write_parquet, write_tar  # noqa: F401

FEATURES = {"hair": {"_type": "ClassLabel", "names": ["red", "gray"]}}


@pytest.fixture
def shards(tmp_path):
    for name, image_ids, classes in (("train", "ab", [0, 1]), ("test", "cd", [1, -1])):
        write_parquet(
            tmp_path / f"shards/{name}-0.parquet",
            dict.fromkeys(image_ids, b"image"),
            features=FEATURES,
            hair=classes,
            source_file=["c.jpg", "a.jpg"],
        )
    return str(tmp_path / "shards")


def test_shards_give_their_own_classes_and_splits(shards):
    settings = DatasetSettings(images=shards, labels=f"{shards}/")
    check_dataset_paths("d", settings)
    dataset = read_dataset("d", settings)
    assert get_labels(dataset) == {"hair": ["red", "gray", "gray"]}
    assert read_frame(dataset)["split"].to_list() == ["train", "train", "test", "none"]


def test_shard_names_give_the_splits_of_a_separate_label_file(shards, tmp_path):
    (tmp_path / "labels.csv").write_text("image,Hat\na,1\nd,0\n")
    dataset = read_dataset("d", DatasetSettings(images=shards, labels=str(tmp_path / "labels.csv")))
    assert read_frame(dataset)["split"].to_list() == ["train", "none", "none", "test"]


def test_shards_give_the_splits_that_the_job_reads_from_them(tmp_path):
    members = {"a.jpg": b"image", "a.json": {"split": "val", "Hat": 1, "error_message": None}}
    write_tar(tmp_path / "shards/0.tar", members)
    url = str(tmp_path / "shards/*.tar")
    dataset = read_dataset("d", DatasetSettings(images=url, labels=url, splits=url))
    assert (dataset.attributes, dataset.notes) == (["Hat"], [])
    assert get_column_by_image(dataset, "split") == {"a.jpg": "val"}


def test_landmarks_are_read_from_each_shard_file_in_turn(tmp_path):
    def write_landmarks(name, values):
        images = {f"{name}{index}.jpg": b"x" for index in range(len(values))}
        write_parquet(
            tmp_path / f"{name}.parquet", images, **dict.fromkeys(LANDMARK_COLUMNS, values)
        )

    write_landmarks("a", [45.125, 110.0, None])
    write_parquet(tmp_path / "b.parquet", {"b.jpg": b"x"})
    settings = DatasetSettings(images=str(tmp_path), landmarks=str(tmp_path))
    actual = read_frame(read_dataset("d", settings))["landmarks"].to_list()
    assert actual == [[45.125] * 10, [110] * 10, None, None]
    write_landmarks("c", ["1", "x"])
    with pytest.raises(InputError, match=r"row 2 of c\.parquet.*not a coordinate"):
        read_dataset("d", settings)
