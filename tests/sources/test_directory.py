import pytest

from midface.errors import InputError
from midface.io.locations import StorageError
from midface.sources.base import ImageEntry
from midface.sources.registry import find_source


def test_file_over_the_size_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(2**40)
    source = find_source(str(tmp_path))
    assert [image.status for image in source.read_images(source.list_images())] == ["too_large"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [(ImageEntry("deleted.jpg"), "cannot find it"), (ImageEntry("a.jpg", "999:0"), "truncated")],
)
def test_file_that_changed_after_the_listing_is_a_storage_error(tmp_path, entry, message):
    (tmp_path / "a.jpg").write_bytes(b"a")
    with pytest.raises(StorageError, match=message):
        list(find_source(str(tmp_path)).read_images([entry]))


def test_location_in_no_known_format_has_no_source(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"a")
    assert find_source(str(tmp_path / "a.jpg")) is None
    assert find_source(str(tmp_path / "missing.zip")) is None


def test_directory_of_only_broken_links_is_rejected(tmp_path):
    (tmp_path / "a.jpg").symlink_to("unmounted/a.jpg")
    with pytest.raises(InputError, match="Check the mount"):
        list(find_source(str(tmp_path)).list_images())
