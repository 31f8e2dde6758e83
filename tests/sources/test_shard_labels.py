import json

import pyarrow as pa
import pytest

from midface.annotations.shard_splits import find_split
from midface.annotations.shard_tables import read_source_splits, read_source_table
from midface.annotations.table_files import read_table
from midface.api.output_guard import check_output
from midface.errors import InputError
from midface.io.locations import Location
from midface.sources.registry import find_source
from tests.support.shard_files import private_shard_cache as private_shard_cache
from tests.support.shard_files import write_parquet, write_tar

IMAGES = {"a.jpg": b"x", "b.jpg": b"y"}
HAIR = {"_type": "ClassLabel", "names": ["black", "blond"]}


def get_cells(table):
    return dict(zip(table.header, (cells.to_list() for cells in table.columns), strict=True))


def read_cells(path):
    first, cached = (get_cells(read_source_table(find_source(str(path)))) for _ in range(2))
    assert first == cached
    return first


def test_tar_members_become_columns(tmp_path):
    record = {"Smiling": True, "face": {"age": 31}, "tags": ["hat", "é"], "^H.*$": " 1 "}
    members = {"a.json": record, "a.jpg": b"x", "a.cls": b"3\n", "b.jpg": b"y", "b.txt": b"text"}
    write_tar(tmp_path / "train-0.tar", members)
    write_tar(tmp_path / "validation-0.tar", {"c.v2.jpg": b"z", "c.v2.json": {"Smiling": 0}})
    assert read_cells(tmp_path) == {
        "image_id": ["a.jpg", "b.jpg", "c.v2.jpg"],
        "cls": ["3", None, None],
        "Smiling": ["True", None, "0"],
        "face.age": ["31", None, None],
        "tags": ['["hat","é"]', None, None],
        "^H.*$": ["1", None, None],
        "txt": [None, "text", None],
        "split": ["train", "train", "val"],
    }


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_single_archive_has_labels_under_its_ids(tmp_path, name):
    path = write_tar(tmp_path / name, {"train/a.jpg": b"x", "train/a.json": {"Smiling": 1}})
    assert read_cells(path) == {"image_id": ["a.jpg"], "Smiling": ["1"]}


def test_img2dataset_bookkeeping_and_failed_downloads_are_omitted(tmp_path):
    write_parquet(
        tmp_path / "00000.parquet",
        jpg=[None, b"x"],
        key=["0", "1"],
        url=["u", "v"],
        status=["failed_to_download", "success"],
        error_message=["404", None],
        original_width=[None, 1],
        Smiling=[0, 1],
    )
    assert read_cells(tmp_path) == {"image_id": ["1"], "Smiling": ["1"]}


def test_class_labels_get_their_names(tmp_path):
    features = {"hair": HAIR, "tags": {"_type": "List", "feature": HAIR}, "face": {"hair": HAIR}}
    columns = {"hair": [1, -1], "tags": [[1, 0], []], "face": [{"hair": 0}, None]}
    path = write_parquet(tmp_path / "a.parquet", IMAGES, features=features, **columns)
    assert read_cells(path) == {
        "image_id": ["a.jpg", "b.jpg"],
        "hair": ["blond", None],
        "tags": ['["blond","black"]', "[]"],
        "face.hair": ["black", None],
    }
    assert "hair" in read_source_table(find_source(str(path))).class_columns


def test_separate_file_gives_class_names_only_to_declared_columns(tmp_path):
    path = str(write_parquet(tmp_path / "a.parquet", features={"hair": HAIR}, hair=[0, 1]))
    assert get_cells(read_table(path)) == {"hair": ["0", "1"]}
    assert get_cells(read_table(path, declared_columns=["hair"])) == {"hair": ["black", "blond"]}


def test_list_cells_of_label_files_are_json_arrays(tmp_path):
    columns = {"n": [1, 2], "box": [[1.5, 2.0], None], "^t.*$": [['a "b"'], []]}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    expected = {"n": ["1", "2"], "box": ['["1.5","2.0"]', None], "^t.*$": [r'["a \"b\""]', "[]"]}
    assert get_cells(read_table(str(tmp_path / "a.json"))) == expected
    assert get_cells(read_table(str(write_parquet(tmp_path / "a.parquet", **columns)))) == expected


def test_columns_of_unusual_types_are_no_error(tmp_path):
    columns = {
        "embedding": [[0.5] * 512] * 2,
        "masks": [[b"x"], []],
        "boxes": [[[1, 2]], []],
        "scores": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
        "person": pa.array(["p", "q"]).dictionary_encode(),
        "nothing": pa.nulls(2),
        "thumbnail": [b"x", b"y"],
    }
    cells = read_cells(write_parquet(tmp_path / "a.parquet", IMAGES, row_group_size=1, **columns))
    assert (cells["person"], cells["boxes"]) == (["p", "q"], ["[[1,2]]", "[]"])
    assert not cells.keys() & {"embedding", "masks", "thumbnail"}


def test_error_names_the_shard_and_row(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"c.jpg": b"x"}, split=["train"])
    write_parquet(tmp_path / "b.parquet", IMAGES, split=["test", "tset"])
    table = read_source_table(find_source(str(tmp_path)))
    assert "row 2 of b.parquet, column 'split'" in str(table.create_error(2, 1, ""))


@pytest.mark.parametrize("content", [b"{", b"\xff", rb'{"a": "\ud800"}'])
def test_invalid_json_member_is_named(tmp_path, content):
    write_tar(tmp_path / "s.tar", {"a.jpg": b"x", "a.json": content})
    with pytest.raises(InputError, match=r"s\.tar: the \.json member of 'a\.jpg' is invalid"):
        read_cells(tmp_path)


def test_images_without_labels_are_refused(tmp_path):
    write_tar(tmp_path / "s.tar", IMAGES)
    with pytest.raises(InputError, match="holds images and no labels"):
        read_cells(tmp_path)
    (tmp_path / "a.jpg").touch()
    with pytest.raises(InputError, match=r"no metadata\.jsonl"):
        read_cells(tmp_path)


def test_metadata_files_label_their_directories(tmp_path):
    tables = {
        "test/metadata.csv": "file_name,Smiling\na.jpg,0\n",
        "train/metadata.jsonl": '{"file_name": "./a.jpg", "Smiling": 1}\n',
    }
    for path, text in tables.items():
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).write_text(text)
        (tmp_path / path).with_name("a.jpg").touch()
    assert read_cells(tmp_path) == {
        "image_id": ["test/a.jpg", "train/a.jpg"],
        "Smiling": ["0", "1"],
        "split": ["test", "train"],
    }
    assert read_source_splits(find_source(str(tmp_path)), [0]) is None
    with pytest.raises(InputError, match="would replace the input"):
        check_output(Location(f"{tmp_path}/test/metadata.csv"), images=[str(tmp_path)])


def test_train_shards_alone_give_no_split(tmp_path):
    write_parquet(tmp_path / "train-00000-of-00001.parquet", {"a.jpg": b"x"})
    assert read_source_splits(find_source(str(tmp_path)), [0]) is None
    write_parquet(tmp_path / "test-00000-of-00001.parquet", {"b.jpg": b"x"})
    splits = read_source_splits(find_source(str(tmp_path)), [0, 1])
    assert splits.to_list() == ["test", "train"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("data/validation-00000-of-00002.parquet", "val"),
        ("celeba_train_01.tar", "train"),
        ("split=test/0.parquet", "test"),
        ("train/cat/test.jpg", "train"),
        ("latest-0.tar", None),
        ("train_val.tar", None),
        ("Val_Kilmer/Val_Kilmer_0001.jpg", None),
    ],
)
def test_split_of_a_path(path, expected):
    assert find_split(path) == expected
