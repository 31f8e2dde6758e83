import random

import pyarrow as pa
import pytest

from midface.annotations.name_matching import ImageMatcher, TableMatcher
from midface.errors import InputError
from midface.sources.image_table import LISTING_SCHEMA, ImageTable
from tests.annotations.frames import get_signs_by_image

NESTED_IMAGES = ["a/Zoe\u0308 [1]%=.jpg", "b/帽.PNG", "a/same.jpg", "b/same.jpg"]


def test_basename_matches_in_any_directory_and_unicode_form(build_dataset):
    dataset = build_dataset("image,Hat\nZo\xeb [1]%=.jpg,1\n帽,0\n", NESTED_IMAGES)
    labels = get_signs_by_image(dataset)
    assert [labels[name] for name in NESTED_IMAGES] == [[1], [-1], None, None]


def test_basename_in_two_directories_is_rejected(build_dataset):
    with pytest.raises(InputError, match="could be several images"):
        build_dataset("image,Hat\nsame.jpg,1\n", NESTED_IMAGES)


def test_stem_with_two_extensions_is_rejected(build_dataset):
    with pytest.raises(InputError, match="could be several images"):
        build_dataset("image,Hat\na,1\n", images=["a.jpg", "a.png"])


def test_kind_of_space_is_ignored_unless_it_distinguishes_two_images():
    matcher = ImageMatcher("images", ["9\u202fAM.png", "a b.jpg", "a\u00a0b.jpg"])
    assert matcher.find_image("9 AM.png") == "9\u202fAM.png"
    assert matcher.find_image("a\u00a0b.jpg") == "a\u00a0b.jpg"


@pytest.mark.parametrize("image_directory", ["real", "link"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("real/a/1.jpg", "a/1.jpg"),
        ("link/a/1.jpg", "a/1.jpg"),
        ("other_link/a/1.JPG", "a/1.jpg"),
        ("originals/x.jpg", "a/2.jpg"),
        ("originals/1.jpg", None),
    ],
)
def test_absolute_path_matches_through_symlinks(tmp_path, image_directory, name, expected):
    (tmp_path / "real/a").mkdir(parents=True)
    (tmp_path / "real/a/2.jpg").symlink_to(tmp_path / "originals/x.jpg")
    for link in ("link", "other_link"):
        (tmp_path / link).symlink_to("real")
    matcher = ImageMatcher(str(tmp_path / image_directory), ["a/1.jpg", "a/2.jpg"])
    assert matcher.find_image(str(tmp_path / name)) == expected


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("seed", range(2))
def test_table_matcher_agrees_with_a_matcher_that_holds_every_id(seed):
    generator = random.Random(seed)
    directories = ["a/", "B/", "images/"] + [""] * (seed % 2)
    stems = ["1", "001", "0", "x", "X", "x.y", "\xe9", "e\u0301", "\uff11", "a b", "1.0", "=x"]

    def create_name(extensions):
        return "".join(map(generator.choice, (directories, stems, extensions)))

    image_ids = sorted({create_name([".jpg", ".JPG", ".png"]) for _ in range(25)})
    rows = pa.table({"image_id": image_ids, "file_version": image_ids})
    actual = TableMatcher("data/images", ImageTable.from_tables(LISTING_SCHEMA, [rows]))
    expected = ImageMatcher("data/images", image_ids)
    directories += ["", "./", "a\\", "data/images/a/", "'"]
    names = [create_name(["", ".jpg", ".0"]) for _ in range(30)]
    results = [(expected.has_match(name), expected.find_image(name)) for name in names]
    assert [(actual.has_match(name), actual.find_image(name)) for name in names] == results
    assert len(set(results)) > 3
