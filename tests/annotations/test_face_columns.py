import polars as pl
import pyarrow as pa
import pytest

from midface.cli.output_files import open_table_writer
from midface.errors import InputError
from midface.io.locations import Location
from tests.annotations.frames import get_labels, read_frame

BOX = [10, 20, 40, 60]
LANDMARK_HEADER = ",".join(f"x{point},y{point}" for point in range(1, 6))


def list_faces(dataset):
    return dataset.label_rows.select("image_id", "face_index", "box").rows()


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("box", '"[10, 20, 40.0, 6e1]"'),
        ("Left,Top,Right,Bottom", "10,20,40,60"),
        ("x1,x2,y1,y2", "10,40,20,60"),
        ("x_min,y_min,x_max,y_max,width,height", "10,20,40,60,640,480"),
        ("x_1,y_1,width,height", "10,20,30,40"),
        ("x,y,w,h,width,height", "10,20,30,40,640,480"),
        ("bbox.x,bbox.y,bbox.width,bbox.height", "10,20,30,40"),
        ("face_index,box", "3,10 20 40 60"),
    ],
)
def test_every_box_layout_gives_the_same_box(build_dataset, header, cells):
    dataset = build_dataset(f"image,Hat,{header}\n001.jpg,1,{cells}\n", all_faces=True)
    assert list_faces(dataset) == [("001.jpg", None, BOX)]
    assert dataset.attributes == ["Hat"]


@pytest.mark.parametrize("file_name", ["faces.csv", "faces.parquet"])
def test_output_of_predict_with_an_added_column_is_a_label_file(build_dataset, tmp_path, file_name):
    predictions = pl.DataFrame(
        {
            "image_id": ["-a.jpg", "b.jpg"],
            "face_index": [0, None],
            "status": ["ok", "no_face"],
            "box": pl.Series([BOX, None], dtype=pl.Array(pl.Float32, 4)),
            "score": [1.0, None],
            "faces_seen": [1, 0],
            "Hat": [True, None],
        }
    )
    with open_table_writer(Location(str(tmp_path / file_name))) as write_rows:
        write_rows(predictions.to_arrow().append_column("tags", pa.array([["Smiling"], None])))
    labels = (tmp_path / file_name).read_bytes()
    dataset = build_dataset(labels, ["-a.jpg", "b.jpg"], all_faces=True)
    assert list_faces(dataset) == [("-a.jpg", None, BOX), ("b.jpg", 0, None)]
    assert get_labels(dataset) == {"Hat": [True, None]}


def test_person_is_per_face_and_the_image_has_its_subjects(build_dataset):
    dataset = build_dataset(
        "image,face_index,box,person,Hat\n001.jpg,1,,Bo,1\n001.jpg,,,Ada,0\n002.jpg,2,,Cy,1\n"
        "003.jpg,,0 0 5 5,Di,1\n003.jpg,,9 9 30 30,Ed,1\n",
        all_faces=True,
    )
    assert dataset.label_rows["person"].to_list() == ["Ada", "Bo", "Cy", "Di", "Ed"]
    assert read_frame(dataset)["person"].to_list() == ["Ada", None, "Ed"]


def test_identity_file_names_only_the_subject(build_dataset):
    labels = "image,face_index,Hat\n001.jpg,0,1\n001.jpg,1,0\n"
    dataset = build_dataset(labels, identities="001.jpg Ada\n", all_faces=True)
    assert dataset.label_rows["person"].to_list() == ["Ada", None]


def test_landmark_columns_are_ignored_and_are_no_box(build_dataset):
    labels = f"image,Hat,{LANDMARK_HEADER}\n001.jpg,1,2,3,4,5,6,7,8,9,10,11\n"
    dataset = build_dataset(labels, all_faces=True)
    assert list_faces(dataset) == [("001.jpg", 0, None)]
    assert read_frame(dataset)["landmarks"].count() == 0
    assert "landmark columns are ignored" in dataset.notes[0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("face_index,Hat\n001.jpg,1,1\n001.jpg,1,0", "row 3: .* row 2 in its labels"),
        ("face_index,split,Hat\n001.jpg,0,test,1\n001.jpg,1,train,0", "row 3: .* in its split"),
        ("face_index,Hat\n001.jpg,-1,1", "row 2, .* '-1' is not a face index"),
        ("box,Hat\n001.jpg,50 60 20 30,1", "row 2, .* is not a box"),
        ("box,Hat\n001.jpg,5 6 20,1", "row 2, .* is not a box"),
        ("x,y,w,h,Hat\n001.jpg,,,20,30,1", "row 2, .* is not a box"),
        ("box,Hat\n001.jpg,0.1 0.1 0.5 0.6,1", "fractions of the image's size"),
        ("bbox,Hat\n001.jpg,5 6 20 30,1", "'bbox' could hold two corners"),
    ],
)
def test_invalid_face_row_is_rejected(build_dataset, labels, message):
    with pytest.raises(InputError, match=message):
        build_dataset(f"image,{labels}\n", all_faces=True)


@pytest.mark.parametrize(
    "labels", ["face_index,Hat\n001.jpg,1,1", "box,Hat\n001.jpg,0 0 5 5,1\n001.jpg,6 0 9 5,0"]
)
def test_labels_of_other_faces_need_the_flag(build_dataset, labels):
    with pytest.raises(InputError, match="--all-faces"):
        build_dataset(f"image,{labels}\n")


def test_ignored_boxes_get_a_note_that_names_the_flag(build_dataset):
    dataset = build_dataset("image,x,y,w,h,Hat\n001.jpg,5,5,20,30,1\n")
    assert list_faces(dataset) == [("001.jpg", 0, None)]
    assert "--all-faces" in dataset.notes[0]


def test_yes_no_columns_named_like_a_box_are_attributes(build_dataset):
    dataset = build_dataset("image,left,top,right,bottom\n001.jpg,0,0,1,1\n", all_faces=True)
    assert dataset.attributes == ["left", "top", "right", "bottom"]
