import os
import pickle
import random
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from midface.api.output_guard import check_output
from midface.errors import InputError, StorageError
from midface.io import byte_ranges
from midface.io.locations import Location
from midface.sources.arguments import open_arguments
from midface.sources.base import ImageEntry
from midface.sources.registry import find_source
from midface.sources.shards.division import divide_row_groups
from midface.sources.shards.files import get_directory_name
from tests.support.shard_files import private_shard_cache as private_shard_cache
from tests.support.shard_files import read_contents, write_parquet, write_tar

FIRST = {"b.jpg": b"second", "a b/Zoë.png": b"first"}
SECOND = {"c.jpg": b"third"}
every_format = pytest.mark.parametrize("suffix", ["tar", "tar.gz", "parquet"])


def write_shard(path, images, **options):
    if path.suffix == ".parquet":
        return write_parquet(path, images, **options)
    return write_tar(path, images)


def create_images(count, size):
    generator = random.Random(0)
    return {f"{index:04}.jpg": generator.randbytes(size) for index in range(count)}


def list_versions(url):
    return find_source(str(url)).list_versions()


@pytest.fixture
def read_byte_counts(monkeypatch):
    """The size of each chunk that has been read from a local shard."""
    counts = []
    stream_file = byte_ranges._stream_local_file

    def count_chunks(*arguments):
        for chunk in stream_file(*arguments):
            counts.append(len(chunk))
            yield chunk

    monkeypatch.setattr(byte_ranges, "_stream_local_file", count_chunks)
    return counts


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tar.bz2", "tar.xz", "parquet"])
@pytest.mark.parametrize("pattern", ["", "/s-*", "/s-{09..10}.SUFFIX", "/s-{09,10}.SUFFIX"])
def test_directory_and_patterns_give_the_same_images(tmp_path, suffix, pattern):
    directory = tmp_path / "faces [1]"
    for name, images in (("s-09", FIRST), ("s-10", SECOND)):
        path = write_shard(directory / f"{name}.{suffix}", images)
        Location(f"memory://{tmp_path}/faces/{path.name}").write_bytes(path.read_bytes())
    pattern = pattern.replace("SUFFIX", suffix)
    assert read_contents(f"{directory}{pattern}") == FIRST | SECOND
    assert read_contents(f"memory://{tmp_path}/faces{pattern}") == FIRST | SECOND
    assert get_directory_name(f"{directory}{pattern}") == "faces [1]"


@pytest.mark.parametrize(
    "tar_format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
)
def test_long_and_non_ascii_member_names_match_those_that_tarfile_wrote(tmp_path, tar_format):
    images = {f"{'d' * 90}/{'帽' * 20}.jpg": b"x" * 512, "empty.jpg": b"", "z.jpg": b"y" * 513}
    write_tar(tmp_path / "a.tar", images, tar_format)
    assert read_contents(tmp_path) == images


def test_directory_with_a_loose_image_is_not_read_as_shards(tmp_path):
    write_tar(tmp_path / "a.tar", FIRST)
    (tmp_path / "z.jpg").write_bytes(b"loose")
    assert read_contents(tmp_path) == {"z.jpg": b"loose"}
    with pytest.raises(InputError, match="`id_column` applies only to"):
        find_source(str(tmp_path), id_column="id")


def test_sidecars_and_tables_without_bytes_are_not_shards(tmp_path):
    write_tar(tmp_path / "00000.tar", FIRST)
    (tmp_path / "00000.parquet").write_bytes(b"never opened")
    (tmp_path / "00000_stats.json").write_text("{}")
    write_parquet(tmp_path / "labels.parquet", Smiling=[True])
    assert read_contents(tmp_path) == FIRST


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_single_tar_file_is_read_in_place_with_an_archives_ids(tmp_path, private_shard_cache):
    members = [("x/1.jpg", b"old"), ("x/1.png", b"a"), ("x/2.jpg", b"b"), ("x/2.png", b"c")]
    members.append(("x/1.jpg", b"new"))
    in_place, converted = (write_tar(tmp_path / name, members) for name in ("a.tar", "a.tar.gz"))
    contents = read_contents(in_place)
    assert not list(private_shard_cache.rglob("*.zip"))
    assert contents == read_contents(converted)
    assert list_versions(in_place) == list_versions(converted)


@every_format
def test_repeated_name_leaves_no_image_with_the_bare_id(tmp_path, suffix):
    write_shard(tmp_path / f"m.{suffix}", {"0.jpg": b"old", "1.jpg": b"unique"})
    write_shard(tmp_path / f"a.{suffix}", [("0.jpg", b"new"), ("2.jpg", b"x"), ("2.jpg", b"y")])
    assert read_contents(tmp_path) == {
        f"m.{suffix}/0.jpg": b"old",
        "1.jpg": b"unique",
        f"a.{suffix}/0.jpg": b"new",
        f"a.{suffix}/1/2.jpg": b"x",
        f"a.{suffix}/2/2.jpg": b"y",
    }


@pytest.mark.parametrize(
    ("columns", "id_column", "expected_ids"),
    [
        ({}, None, ["a.parquet/0", "a.parquet/1"]),
        ({"file_name": ["p.jpg", "q.jpg"]}, None, ["p.jpg", "q.jpg"]),
        ({"file_name": ["p.jpg", "q.jpg"], "^n.*$": [7, 8]}, "^n.*$", ["7", "8"]),
    ],
)
def test_binary_column_is_named_by_a_column_or_its_row(tmp_path, columns, id_column, expected_ids):
    path = write_parquet(tmp_path / "a.parquet", jpg=[b"x", None], **columns)
    expected = dict(zip(expected_ids, [b"x", b""], strict=True))
    assert read_contents(path, id_column=id_column) == expected


@pytest.mark.parametrize(
    ("ids", "message"), [([1, 1], "row 2: an earlier image"), ([1, None], "row 2, column 'n'")]
)
def test_repeated_or_empty_id_names_its_row(tmp_path, ids, message):
    path = write_parquet(tmp_path / "a.parquet", FIRST, n=ids)
    with pytest.raises(InputError, match=f"a.parquet, {message}"):
        read_contents(path, id_column="n")


def test_several_binary_columns_need_image_column(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", mask=[b"m"], photo=[b"p"])
    for image_column in (None, "absent"):
        with pytest.raises(InputError, match=r"a\.parquet .*--image-column.*'mask', 'photo'"):
            read_contents(path, image_column=image_column)
    assert read_contents(path, image_column="photo") == {"a.parquet/0": b"p"}


def test_several_images_in_a_sample_need_image_column(tmp_path):
    members = {f"{key}.{suffix}": b"x" for key in "ab" for suffix in ("jpg", "mask.png")}
    write_tar(tmp_path / "s.tar", members | {"a.json": {"id": 1}, "b.json": {"id": "two"}})
    with pytest.raises(InputError, match=r"s\.tar have several images each: 'jpg', 'mask\.png'"):
        read_contents(tmp_path)
    assert list(read_contents(tmp_path, image_column="jpg")) == ["a.jpg", "b.jpg"]
    assert list(read_contents(tmp_path, image_column="jpg", id_column="id")) == ["1", "two"]


def test_struct_with_only_paths_is_refused(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", {"/elsewhere/a.jpg": None})
    with pytest.raises(InputError, match="has no image bytes"):
        read_contents(path)


@every_format
def test_added_shard_is_the_only_one_read_and_changes_no_version(
    tmp_path, suffix, read_byte_counts
):
    write_shard(tmp_path / f"b.{suffix}", create_images(20, 5000))
    versions = list_versions(tmp_path)
    read_byte_counts.clear()
    assert list_versions(tmp_path) == versions
    assert not read_byte_counts
    added = write_shard(tmp_path / f"a.{suffix}", SECOND)
    assert list_versions(tmp_path).items() > versions.items()
    assert sum(read_byte_counts) <= 2 * added.stat().st_size


def test_listing_parquet_skips_the_image_column(tmp_path, read_byte_counts):
    write_parquet(tmp_path / "a.parquet", create_images(8, 50_000), row_group_size=2, n=range(8))
    assert len(list_versions(tmp_path)) == 8
    assert sum(read_byte_counts) < 10_000


@every_format
def test_consecutive_store_shards_read_the_file_once(tmp_path, suffix, read_byte_counts):
    images = create_images(800, 3000)
    path = write_shard(tmp_path / f"a.{suffix}", images)
    source = find_source(str(tmp_path))
    listing = source.read_listing()
    store_shards = source.divide_images(listing, np.arange(len(images)), 64)
    read_byte_counts.clear()
    for rows in map(listing.read_rows, store_shards):
        image_ids, task_source = rows["image_id"], pickle.dumps(source.select_rows(rows))
        assert len(task_source) < 100 * len(image_ids)
        actual = pickle.loads(task_source).read_images(map(ImageEntry, image_ids))
        assert [image.content for image in actual] == [images[name] for name in image_ids]
    assert len(store_shards) == 3
    assert sum(read_byte_counts) <= path.stat().st_size


@every_format
def test_images_can_be_read_in_any_order(tmp_path, suffix):
    images = create_images(12, 100)
    write_shard(tmp_path / f"a.{suffix}", images, row_group_size=5)
    source = find_source(str(tmp_path))
    image_ids = random.Random(0).choices(list(images), k=40)
    actual = [image.content for image in source.read_images(map(ImageEntry, image_ids))]
    assert actual == [images[image_id] for image_id in image_ids]


@pytest.mark.parametrize(
    ("group_sizes", "shard_size", "expected_sizes"),
    [
        ([100] * 7, 64, [300, 400]),
        ([400, 400], 64, [400, 400]),
        ([1000], 64, [333, 333, 334]),
        ([1500, 1500, 10], 2048, [1500, 1510]),
        ([4097], 2048, [1365, 1366, 1366]),
        ([1000] * 10, 8192, [8000, 2000]),
    ],
)
def test_store_shards_follow_row_groups(group_sizes, shard_size, expected_sizes):
    assert divide_row_groups(group_sizes, shard_size) == expected_sizes


@every_format
def test_shard_that_changes_after_its_listing_gives_no_image(tmp_path, suffix):
    path = write_shard(tmp_path / f"a.{suffix}", {"a.jpg": b"first"})
    source = find_source(str(tmp_path))
    entries = list(source.list_images())
    os.utime(write_shard(path, {"a.jpg": b"other"}), (1, 1))
    with pytest.raises(StorageError, match=f"a.{suffix} has changed"):
        list(source.read_images(entries))


def test_tar_file_that_changes_under_the_same_version_is_listed_again(tmp_path):
    os.utime(write_tar(tmp_path / "a.tar", {"a.jpg": b"first"}), (1, 1))
    read_contents(tmp_path)
    os.utime(write_tar(tmp_path / "a.tar", {"b.jpg": b"other"}), (1, 1))
    with pytest.raises(StorageError, match="has changed"):
        read_contents(tmp_path)
    assert read_contents(tmp_path) == {"b.jpg": b"other"}


def test_damaged_cache_is_rebuilt(tmp_path, private_shard_cache):
    write_parquet(tmp_path / "a.parquet", FIRST)
    read_contents(tmp_path)
    for path in private_shard_cache.rglob("*.arrow"):
        path.write_bytes(path.read_bytes()[:-20])
    assert read_contents(tmp_path) == FIRST


@every_format
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: b"<html>" * 200,
        lambda content: content[: len(content) // 2],
    ],
)
def test_damaged_shard_is_named(tmp_path, suffix, damage):
    path = write_shard(tmp_path / f"bad.{suffix}", create_images(8, 2000))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"bad.{suffix} is damaged"):
        read_contents(tmp_path)


def test_damaged_row_group_is_named(tmp_path):
    path = tmp_path / "a.parquet"
    table = pa.table({"jpg": [b"first", b"second", b"third", b"fourth"]})
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    pq.write_table(table, path, row_group_size=2, **options)
    path.write_bytes(path.read_bytes().replace(b"fourth", b"Fourth"))
    with pytest.raises(InputError, match=r"a\.parquet is damaged in the row group .* row 3"):
        read_contents(path)


@pytest.mark.parametrize(
    ("pattern", "message"), [("{0..1}.tar", "1.tar does not exist"), ("*.tgz", "matches no tar")]
)
def test_missing_shard_is_refused(tmp_path, pattern, message):
    write_tar(tmp_path / "0.tar", FIRST)
    with pytest.raises(InputError, match=message):
        read_contents(tmp_path / pattern)


def test_predict_argument_lists_shards_in_their_order(tmp_path):
    write_tar(tmp_path / "0.tar", FIRST)
    write_tar(tmp_path / "1.tar", SECOND)
    source = open_arguments(tmp_path / "*.tar")
    assert [entry.image_id for entry in source.list_images()] == [*FIRST, *SECOND]
    task_source = pickle.loads(pickle.dumps(source.select_range(1, 3)))
    images = task_source.read_images(task_source.list_images())
    assert [image.content for image in images] == [b"first", b"third"]


@pytest.mark.parametrize("pattern", ["", "*.parquet", "{a,out}.parquet"])
def test_output_may_replace_earlier_predictions_but_no_shard(tmp_path, pattern):
    shard = write_parquet(tmp_path / "a.parquet", FIRST)
    predictions = write_parquet(tmp_path / "out.parquet", Smiling=[0.5])
    check_output(Location(str(predictions)), images=[str(tmp_path / pattern)])
    with pytest.raises(InputError, match="would replace the input"):
        check_output(Location(str(shard)), images=[str(tmp_path / pattern)])
