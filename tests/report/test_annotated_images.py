"""Draw made-up prediction rows on plain images."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from midface.errors import InputError
from midface.io.locations import Location
from midface.report.annotated_images import AnnotationWriter
from midface.report.face_captions import FaceCaption, draw_captions
from midface.sources.arguments import open_arguments

KINDS = {"Smiling": "binary", "hair": "categorical", "age": "numeric"}
FACE = {
    "status": "ok",
    "box": [40, 30, 100, 90],
    "landmarks": [60, 50, 80, 50, 70, 60, 60, 70, 80, 70],
}
FACE |= {"Smiling": 0.9, "hair": "red", "age": 31.4, "tags": ["Smiling"]}
NO_FACE = dict.fromkeys(FACE) | {"status": "no_face"}


def write_image(path, size=(300, 200), colour="blue", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, **options)
    return path


def annotate_images(images, directory, *batches):
    source = open_arguments(images)
    writer = AnnotationWriter(source, Location(str(directory)), KINDS)
    for rows in batches or [[FACE] * len(source)]:
        writer.write_table(pa.Table.from_pylist(rows))
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*.*"))


def find_drawn_pixels(path):
    return (np.asarray(Image.open(path)) != (0, 0, 255)).any(axis=2)


def test_copy_is_upright_with_a_box_and_a_caption_beside_the_face(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = write_image(tmp_path / "a.png", (200, 300), exif=exif)
    content = image.read_bytes()
    assert annotate_images(image, tmp_path / "out") == ["a.png"]
    is_drawn = find_drawn_pixels(tmp_path / "out/a.png")
    assert is_drawn.shape == (200, 300)
    assert is_drawn[30, 40:101].all()
    assert not is_drawn[35:85, 45:95].any()
    assert is_drawn[:, 102:].sum() > 1000
    assert not Image.open(tmp_path / "out/a.png").getexif()
    assert image.read_bytes() == content


def test_rows_go_to_their_images_across_batches(tmp_path):
    images = [write_image(tmp_path / f"{name}.png") for name in "abcd"]
    images[2].write_bytes(b"")
    other_face = FACE | {"face_index": 1, "box": [200, 120, 260, 180]}
    names = annotate_images(
        images,
        tmp_path / "out",
        [FACE | {"face_index": 0}, other_face, NO_FACE],
        [NO_FACE | {"status": "empty_file"}, FACE | {"box": None}],
    )
    assert names == ["a.png", "b.png", "d.png"]
    assert find_drawn_pixels(tmp_path / "out/a.png")[180, 200:261].all()
    assert not find_drawn_pixels(tmp_path / "out/b.png")[25:].any()
    assert find_drawn_pixels(tmp_path / "out/d.png")[82, 48:93].all()


def test_equal_names_stay_apart_and_inside_the_directory(tmp_path, monkeypatch):
    for name in ("x/a.jpg", "x/A.jpg", "y/a.jpg", "y/a.webp", "a.jpg"):
        write_image(tmp_path / name)
    monkeypatch.chdir(tmp_path / "x")
    images = ["a.jpg", "A.jpg", "../a.jpg", "../y/a.jpg", "../y/a.webp"]
    expected = ["A-2.jpg", "a-3.jpg", "a.jpg", "y/a.jpg", "y/a.webp.jpg"]
    assert annotate_images(images, tmp_path / "out") == expected


def test_only_an_earlier_copy_is_replaced(tmp_path):
    image = write_image(tmp_path / "in/a.jpg")
    assert annotate_images(image, tmp_path / "out") == annotate_images(image, tmp_path / "out")
    write_image(tmp_path / "other/a.jpg")
    (tmp_path / "link").symlink_to(tmp_path / "out")
    for images, directory, message in (
        (tmp_path / "in", "in", "one of the input images"),
        (tmp_path / "out", "link", "one of the input images"),
        (image, "other", "not an earlier annotated image"),
        (image, "in/a.jpg", "is a file"),
    ):
        with pytest.raises(InputError, match=message):
            annotate_images(images, tmp_path / directory)


def test_link_out_of_the_directory_is_refused(tmp_path):
    images = [write_image(tmp_path / name) for name in ("x/a.jpg", "y/a.jpg")]
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/x").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="link out of"):
        annotate_images(images, tmp_path / "out")


def test_many_tags_leave_most_of_a_small_portrait_visible():
    image = Image.new("RGB", (178, 218), "blue")
    draw_captions(image, [FaceCaption([40, 60, 140, 190], [f"Attribute_{n}" for n in range(40)])])
    assert (np.asarray(image)[60:190, 40:140] == (0, 0, 255)).all(axis=2).mean() > 0.6
