import pytest

from midface.errors import InputError
from tests.annotations.frames import get_column_by_image, read_frame


def test_numbers_under_an_ambiguous_name_are_rejected_as_split_codes(build_dataset):
    with pytest.raises(InputError, match="could mean yes"):
        build_dataset("image,Hat\n001.jpg,1\n", splits="image,train_test\n001.jpg,1\n")


def test_landmark_columns_are_ordered_by_name(build_dataset):
    header = ",".join(f"{axis}{point}" for axis in "XY" for point in range(1, 6))
    dataset = build_dataset(
        "image,Hat\n001.jpg,1\n", landmarks=f"image,{header}\n001.jpg,1,3,5,7,9,2,4,6,8,10\n"
    )
    assert read_frame(dataset)["landmarks"][0].to_list() == list(range(1, 11))


def test_bounding_box_file_is_rejected_as_landmarks(build_dataset):
    with pytest.raises(InputError, match="4 columns beside the image"):
        build_dataset("image,Hat\n001.jpg,1\n", landmarks="1\nimage_id x y w h\n001.jpg 1 2 3 4\n")


def test_header_is_detected_when_an_image_has_a_column_name(build_dataset):
    dataset = build_dataset(
        "image,Hat\nimage.jpg,1\n", ["image.jpg", "split.png"], splits="image,split\nimage,2"
    )
    assert get_column_by_image(dataset, "split") == {"image.jpg": "test", "split.png": "none"}


@pytest.mark.parametrize(
    "variant",
    [
        "Al\u00a0O'Neil-Li",
        "Al O'Neil-Li\0",
        "Al  O'Neil-Li",
        "\u200eAl O'Ne\u00adil-Li\u200b",
        "Al O\u2019Neil\u2011Li",
        "\uff21l\u3000O'Neil-Li",
    ],
)
def test_typographic_variant_of_a_name_is_the_same_person(build_dataset, variant):
    table = f"image,Hat,person\n001.jpg,1,{variant}\n002.jpg,1,Al O'Neil-Li\n003.jpg,0,Al\n"
    for dataset in build_dataset(table), build_dataset("image,Hat\n001,1\n", identities=table):
        assert read_frame(dataset)["person"].to_list() == ["Al O'Neil-Li", "Al O'Neil-Li", "Al"]


@pytest.mark.parametrize("cell", ["", "NA"])
def test_person_column_without_a_name_is_not_an_attribute(build_dataset, cell):
    assert build_dataset(f"image,Hat,person\n001.jpg,1,{cell}\n").attributes == ["Hat"]


def create_landmarks(*coordinates):
    """Return a landmark file in which each image has one of `coordinates` ten times."""
    rows = (f"00{number}.jpg" + f";{cell}" * 10 for number, cell in enumerate(coordinates, 1))
    return "\n".join(rows)


@pytest.mark.parametrize("cell", ["1,003.5", "1.003,5", "1\u00a0003,5", "\uff11003\uff0e5"])
def test_coordinate_may_have_a_thousands_separator(build_dataset, cell):
    dataset = build_dataset("image,Hat\n001,1\n", landmarks=create_landmarks(cell, "9,125", "NA"))
    assert read_frame(dataset)["landmarks"].to_list() == [[1003.5] * 10, [9.125] * 10, None]


def test_ambiguous_thousands_separator_is_rejected(build_dataset):
    with pytest.raises(InputError, match=r"row 2, .* '1,003' could be thousands"):
        build_dataset("image,Hat\n001,1\n", landmarks=create_landmarks("998", "1,003"))
