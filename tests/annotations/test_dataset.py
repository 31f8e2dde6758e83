import gzip

import pytest

from tests.annotations.frames import get_signs_by_image, read_frame

TEN_COORDINATES = " ".join(map(str, range(1, 11)))


@pytest.mark.parametrize(
    "splits", ["001.jpg 0\r\n002.jpg 1\r\n", "image_id,partition\n001.jpg,Train\n002.jpg,valid\n"]
)
def test_splits_landmarks_and_identities_are_read_from_separate_files(build_dataset, splits):
    dataset = build_dataset(
        "image,split,Hat\n001.jpg,test,1\n002.jpg,test,0\n",
        splits=splits,
        landmarks=f"1\n{'a b ' * 5}\n002.jpg {TEN_COORDINATES}\n",
        identities="001.jpg 7\n002.jpg 8\n",
    )
    assert read_frame(dataset)["split"].to_list() == ["train", "val", "none"]
    assert read_frame(dataset)["person"].to_list() == ["7", "8", None]
    assert read_frame(dataset)["landmarks"].to_list() == [None, list(range(1, 11)), None]


def test_person_names_are_normalized_and_na_is_null(build_dataset):
    dataset = build_dataset(
        "image,Hat,person\n001.jpg,1,Zo\xeb\n002.jpg,1,Zoe\u0308\n003.jpg,0,NA\n"
    )
    assert read_frame(dataset)["person"].to_list() == ["Zo\xeb", "Zo\xeb", None]


def test_system_files_are_not_images(build_dataset):
    file_names = ["a.jpg", "._a.jpg", "__MACOSX/a.jpg", "Thumbs.db"]
    dataset = build_dataset("image,Hat\na.jpg,1\n", file_names)
    assert read_frame(dataset)["image_id"].to_list() == ["a.jpg"]


def test_directory_symlinks_are_followed_except_cycles(build_dataset, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/link").symlink_to(tmp_path / "target")
    (tmp_path / "images/cycle").symlink_to(tmp_path / "images")
    dataset = build_dataset("image,Hat\na.jpg,1\n", ["a.jpg", "../target/b.PNG"])
    assert read_frame(dataset)["image_id"].to_list() == ["a.jpg", "link/b.PNG"]


def test_celeba_file_layouts_give_the_same_dataset(build_dataset, sample):
    formats = {file.name: file.read_bytes() for file in (sample / "formats").iterdir()}
    official = gzip.decompress((sample / "full-labels/list_attr_celeba.txt.gz").read_bytes())
    images = [f"00000{number}.jpg" for number in (1, 2, 3)]
    tables = {"splits": formats["list_eval_partition.csv"]}
    tables["landmarks"] = formats["list_landmarks_align_celeba.txt"]
    kaggle = build_dataset(formats["list_attr_celeba.csv"], images, **tables)
    assert read_frame(kaggle).equals(
        read_frame(build_dataset(b"\n".join(official.split(b"\n", 8)[:8]), [], **tables))
    )
    assert read_frame(kaggle)["landmarks"][0][:2].to_list() == [69, 109]
    celeba_hq = build_dataset(formats["CelebAMask-HQ-attribute-anno.txt"], ["0.jpg", "1.jpg"])
    assert celeba_hq.attributes == kaggle.attributes
    assert get_signs_by_image(celeba_hq)["0.jpg"][:5] == [-1, 1, 1, 1, -1]


def test_dataset_without_labels_is_all_in_split_none(build_dataset):
    dataset = build_dataset(None, identities="001.jpg Ada\n")
    assert read_frame(dataset)["split"].to_list() == ["none"] * 3
    assert read_frame(dataset)["person"].to_list() == ["Ada", None, None]
    assert (dataset.attribute_kinds, dataset.label_rows.height) == ({}, 0)
