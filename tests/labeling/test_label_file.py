"""The session's label file, checked against its bytes and against what `run` reads."""

import csv
import gzip
import os
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from midface.annotations.dataset import read_dataset
from midface.config.job import DatasetSettings
from midface.errors import InputError, StorageError
from midface.labeling.label_file import LabelFile

IMAGE_IDS = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.csv"


def open_file(path, attribute="Hat", image_ids=IMAGE_IDS, classes=None, faces=None):
    faces = pl.DataFrame({"image_id": image_ids}) if faces is None else faces
    root = str(path.parent / "images")
    return LabelFile(
        path, attribute, faces, pl.Series(image_ids), classes=classes, images_root=root
    )


def read_as_run(path, image_ids=IMAGE_IDS, **settings):
    (path.parent / "images").mkdir(exist_ok=True)
    for image_id in image_ids:
        (path.parent / "images" / image_id).touch()
    settings = DatasetSettings(images=str(path.parent / "images"), labels=str(path), **settings)
    return read_dataset("d", settings)


def test_new_file_has_labels_skips_and_samplings(path):
    label_file = open_file(path)
    assert label_file.read_labels().is_empty()
    assert not path.exists()
    label_file.write_labels({2: (1, "selected"), 0: (0, "stratified 1;0,5"), 1: (None, "random")})
    assert path.read_text() == (
        'image_id,Hat,sampling:Hat\nc.jpg,1,selected\na.jpg,0,"stratified 1;0,5"\nb.jpg,,random\n'
    )
    expected = [(2, 1, "selected"), (0, 0, "stratified 1;0,5"), (1, None, "random")]
    assert label_file.read_labels().rows() == open_file(path).read_labels().rows() == expected
    rows = read_as_run(path).label_rows
    assert rows["image_id", "labels"].rows() == [
        ("a.jpg", {"Hat": False}),
        ("c.jpg", {"Hat": True}),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(("separator", "line_ending"), [(",", "\n"), (";", "\r\n"), ("\t", "\r")])
def test_existing_file_keeps_its_other_bytes(path, encoding, separator, line_ending):
    def encode(text):
        return text.replace("|", separator).replace("\n", line_ending).encode(encoding)

    path.write_bytes(
        encode('My faces\n"note"|File|Smile\n"é ""x""\ny"|images/A.JPG|Yes\n\n5" |gone.jpg|No')
    )
    open_file(path).write_labels({0: (1, "suggested"), 1: (0, "random")})
    assert path.read_bytes() == encode(
        'My faces\n"note"|File|Smile|Hat|sampling:Hat\n'
        '"é ""x""\ny"|images/A.JPG|Yes|Yes|suggested\n'
        '\n5" |gone.jpg|No||\n|b.jpg||No|random\n'
    )
    assert open_file(path).read_labels().rows() == [(0, 1, "suggested"), (1, 0, "random")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("1,-1", ["-1", "1"]), ("TRUE,0", ["FALSE", "TRUE"]), ("n,", ["n", "y"]), (",", ["0", "1"])],
)
def test_new_labels_have_the_spelling_of_the_file(path, cells, expected):
    path.write_text(f"image,hat,Bald\na.jpg,{cells}\nd.jpg,,{'1' if '-1' in cells else ''}\n")
    open_file(path).write_labels({1: (0, "random"), 2: (1, "random")})
    assert pl.read_csv(path, infer_schema=False)["hat"][-2:].to_list() == expected


def test_new_labels_are_words_if_a_number_may_mean_unknown(path):
    path.write_text("image,Bald\na.jpg,1\nb.jpg,0\nc.jpg,-1\n")
    open_file(path).write_labels({1: (0, "random"), 2: (1, "random")})
    assert pl.read_csv(path)["Hat"].to_list() == [None, "no", "yes"]


def test_erasing_removes_only_the_rows_that_the_session_added(path):
    path.write_text("image,Hat\na.jpg,\nb.jpg,1\n")
    label_file = open_file(path)
    label_file.write_labels({0: (1, "random"), 1: (0, "selected"), 2: (1, "random")})
    label_file.write_labels({0: None, 1: (1, None), 2: None, 3: None})
    assert path.read_text() == "image,Hat,sampling:Hat\na.jpg,,\nb.jpg,1,\n"
    assert label_file.read_labels().rows() == [(1, 1, None)]


def test_file_with_only_a_header_is_resumed(path):
    label_file = open_file(path)
    label_file.write_labels({0: (1, "random")})
    label_file.write_labels({0: None})
    open_file(path).write_labels({1: (1, "random")})
    assert path.read_text() == "image_id,Hat,sampling:Hat\nb.jpg,1,random\n"


def test_duplicate_rows_of_a_face_change_together(path):
    path.write_text("image,Hat\na.jpg,1\na.jpg,1\n")
    open_file(path).write_labels({0: (0, "selected")})
    assert read_as_run(path).label_rows["labels"].to_list() == [{"Hat": False}]


def test_formulas_stay_text_and_still_match(path):
    image_ids, classes = ["=1+1.jpg", '-a, "b";.jpg', " c.jpg"], ["+1x", "@home", "a;b"]
    label_file = open_file(path, '=<b x="1;2">', image_ids, classes)
    label_file.write_labels({index: (index, "random") for index in range(3)})
    with path.open() as stream:
        assert not any(cell[0] in "=+-@" for row in csv.reader(stream) for cell in row)
    actual = dict(read_as_run(path, image_ids).label_rows["image_id", "labels"].rows())
    assert actual == {
        image_id: {'=<b x="1;2">': name} for image_id, name in zip(image_ids, classes, strict=True)
    }
    resumed = open_file(path, '=<b x="1;2">', image_ids)
    assert resumed.classes == tuple(classes)
    assert resumed.read_labels()["label"].to_list() == [0, 1, 2]


def test_classes_of_the_file_follow_the_given_ones(path):
    path.write_text("image,hair\na.jpg,grey\nb.jpg,RED\n")
    label_file = open_file(path, "hair", classes=["red", "black"])
    assert label_file.classes == ("red", "black", "grey")
    path.write_text("image,hair\na.jpg,blond\nb.jpg,grey\n")
    assert label_file.read_labels()["label"].to_list() == [3, 2]
    assert label_file.classes == ("red", "black", "grey", "blond")


def test_other_face_of_an_image_gets_the_name_and_split_of_its_row(path):
    path.write_text("image,split,Bald\nA.JPG,train,1\nb.jpg,test,0\n")
    faces = pl.DataFrame({"image_id": ["a.jpg", "a.jpg"], "face_index": [0, 1]})
    open_file(path, faces=faces).write_labels({1: (1, "suggested"), 0: (0, "random")})
    assert read_as_run(path, all_faces=True).label_rows["face_index", "labels"].rows()[:2] == [
        (0, {"Bald": True, "Hat": False}),
        (1, {"Bald": None, "Hat": True}),
    ]
    assert open_file(path, faces=faces).read_labels()["row"].to_list() == [0, 1]


def test_edit_between_writes_is_kept_even_with_the_same_size_and_time(path):
    label_file = open_file(path)
    label_file.write_labels({0: (1, "random")})
    status = path.stat()
    path.write_text(path.read_text().replace(",1,", ",0,"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    label_file.write_labels({1: (1, "random")})
    assert open_file(path).read_labels()["label"].to_list() == [0, 1]


def test_concurrent_writers_lose_nothing(path):
    image_ids = [f"{index}.jpg" for index in range(8)]

    def write_all(attribute):
        label_file = open_file(path, attribute, image_ids)
        for row in range(8):
            label_file.write_labels({row: (row % 2, "random")})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write_all, "ABC"))
    labels = pl.read_csv(path).sort("image_id")
    assert labels["A", "B", "C"].rows() == [(row % 2,) * 3 for row in range(8)]


def test_write_keeps_a_link_and_the_permissions(path):
    target = path.with_name("target.csv")
    target.write_text("image,Hat\na.jpg,1\n")
    target.chmod(0o600)
    path.symlink_to(target)
    open_file(path).write_labels({1: (0, "random")})
    assert path.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert "b.jpg,0,random" in target.read_text()


def test_failed_write_changes_nothing(path, monkeypatch):
    label_file = open_file(path)
    label_file.write_labels({0: (1, "random")})
    content = path.read_bytes()

    def fail_sync(_):
        raise OSError(28, "No space left on device")

    with pytest.raises(ValueError, match="`label`"):
        label_file.write_labels({1: (1, "random"), 2: (2, "random")})
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(StorageError):
        label_file.write_labels({1: (1, "random")})
    assert path.read_bytes() == content
    assert label_file.read_labels().rows() == [(0, 1, "random")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"image Hat\na.jpg 1\n", "not separated by commas"),
        (b'{"image": "a.jpg", "Hat": 1}\n', "not a CSV"),
        (gzip.compress(b"image,Hat\na.jpg,1\n", mtime=0), "not a CSV"),
        ("image,note\na.jpg,café\n".encode("cp1252"), "not UTF-8"),
        (b"a.jpg,1\n", "attributes' names"),
        (b"image,attribute,value\na.jpg,Hat,1\n", "long format"),
        (b"image,Hat\na.jpg,31\nb.jpg,47.5\n", "holds numbers"),
        (b"image,Hat,hat\na.jpg,1,1\n", "used twice"),
        (b"image,Hat\na.jpg,1\na.jpg,0\n", "differs from its row 2"),
        (b"image,Hat\nother.jpg,1\n", "none of the images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_file_is_refused_untouched(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_file(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "name",
    ["", " Hat", "a\nb", "tags", "Split", "is_train", "fold", "person", "sampling:Hat", "x.jpg"],
)
def test_name_that_run_would_not_read_is_refused(path, name):
    with pytest.raises(InputError, match="`attribute`"):
        open_file(path, name)


@pytest.mark.parametrize("classes", [["red"], ["red", "RED"], ["red", "NA"], ["red", ""]])
def test_unusable_classes_are_refused(path, classes):
    with pytest.raises(InputError, match="`classes`"):
        open_file(path, classes=classes)


@pytest.mark.parametrize("name", [".", "labels.parquet", "labels.csv/nested.csv"])
def test_unusable_path_is_refused(path, name):
    path.touch()
    with pytest.raises(InputError, match="label file"):
        open_file(path.parent / name)
