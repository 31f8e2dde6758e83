import pickle
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path

import pytest

from midface.errors import InputError
from midface.io.locations import Location
from midface.sources import archives
from midface.sources.registry import find_source

IMAGES = {"a b/Zoë [1]%=.JPG": b"first", "帽.png": b"second"}
OTHER_FILES = [
    "._帽.png",
    "a b/.DS_Store",
    "Thumbs.db",
    "../__MACOSX/images/x.jpg",
    "../README.txt",
]


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("midface.sources.archives.user_cache_path", lambda _: tmp_path / "cache")


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree/images/a b").mkdir(parents=True)
    (tmp_path / "tree/__MACOSX/images").mkdir(parents=True)
    for name, content in (IMAGES | dict.fromkeys(OTHER_FILES, b"x")).items():
        (tmp_path / "tree/images" / name).write_bytes(content)
    return tmp_path / "tree"


def read_contents(url):
    source = pickle.loads(pickle.dumps(find_source(str(url))))
    entries = list(source.list_images())
    images = zip(entries, source.read_images(entries), strict=True)
    return {entry.image_id: image.content or image.status for entry, image in images}


@pytest.mark.parametrize("archive_format", ["zip", "gztar", "tar"])
def test_archive_has_the_images_of_its_directory(tree, archive_format, tmp_path):
    archive = shutil.make_archive(tmp_path / "[x]", archive_format, tree)
    url = f"memory://{tmp_path}/x{archive.rpartition(']')[2]}"
    Location(url).write_bytes(Path(archive).read_bytes())
    assert read_contents(archive) == read_contents(url) == read_contents(tree / "images") == IMAGES
    assert find_source(archive).get_root_path() == f"{tmp_path}/[x]/images"


def test_changed_tar_file_replaces_its_cached_copy(tree, tmp_path):
    archive = shutil.make_archive(tmp_path / "x", "gztar", tree)
    before = set(find_source(archive).list_images())
    (tree / "images/new.jpg").write_bytes(b"third")
    shutil.make_archive(tmp_path / "x", "gztar", tree)
    assert before < set(find_source(archive).list_images())
    assert len(list(tmp_path.glob("cache/*/*/*.zip"))) == 1


def test_tar_file_is_unpacked_once(tree, tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "x", "gztar", tree)
    read_contents(archive)
    archives._open_archive.cache_clear()
    monkeypatch.delattr(tarfile, "open")
    assert read_contents(archive) == IMAGES


def test_damaged_member_is_corrupt_and_member_outside_the_root_is_ignored(tmp_path):
    with zipfile.ZipFile(file := tmp_path / "x.zip", "w") as archive:
        archive.writestr("a.jpg", b"first")
        archive.writestr("../escapes.jpg", b"second")
    file.write_bytes(file.read_bytes().replace(b"first", b"First"))
    assert read_contents(file) == {"a.jpg": "corrupt"}


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("html.zip", lambda _: b"<html>Quota"),
        ("html.tgz", lambda _: b"<html>"),
        ("truncated.tgz", lambda content: content[:-200]),
        ("checksum.tgz", lambda content: content[:-8] + bytes(4) + content[-4:]),
        ("truncated.tar", lambda content: content[:3100]),
    ],
)
def test_damaged_archive_is_refused(tree, tmp_path, name, damage):
    archive = shutil.make_archive(tmp_path / "x", "tar" if name.endswith(".tar") else "gztar", tree)
    (tmp_path / name).write_bytes(damage(Path(archive).read_bytes()))
    with pytest.raises(InputError, match="Download it again"):
        read_contents(tmp_path / name)


def create_zip_with_symlinks(path, directory):
    with zipfile.ZipFile(path, "w") as archive:
        for file in directory.rglob("*"):
            member = zipfile.ZipInfo(str(file.relative_to(directory)))
            if file.is_symlink():
                member.external_attr = stat.S_IFLNK << 16
                archive.writestr(member, str(file.readlink()))
            elif file.is_file():
                archive.writestr(member, file.read_bytes())
    return path


@pytest.mark.parametrize("archive_format", ["zip", "gztar", "tar"])
def test_links_in_an_archive_are_read_as_in_its_directory(tree, archive_format, tmp_path):
    images = tree / "images"
    (images / "hard.png").hardlink_to(images / "帽.png")
    (tree / ".blob").write_bytes(b"third")
    targets = {
        "a b/up.png": "../hard.png",
        "chain.png": "alias/up.png",
        "annex.jpg": "../.blob",
        "alias": "a b",
        "cycle": ".",
        "dangling.jpg": "absent.jpg",
        "through_file.jpg": "hard.png/x.jpg",
        "loop.jpg": "loop.jpg",
        "loop.txt": "loop.txt",
    }
    for name, target in targets.items():
        (images / name).symlink_to(target)
    if archive_format == "zip":
        archive = create_zip_with_symlinks(tmp_path / "x.zip", tree)
    else:
        archive = shutil.make_archive(tmp_path / "x", archive_format, tree)
    expected = {
        **IMAGES,
        **dict.fromkeys(["hard.png", "a b/up.png", "alias/up.png", "chain.png"], b"second"),
        **dict.fromkeys(["dangling.jpg", "through_file.jpg", "loop.jpg"], "broken_link"),
        "alias/Zoë [1]%=.JPG": b"first",
        "annex.jpg": b"third",
    }
    assert read_contents(images) == expected
    assert read_contents(archive) == expected


def test_link_in_an_archive_never_reads_a_file_outside_it(tree, tmp_path):
    (tmp_path / "outside.jpg").write_bytes(b"outside")
    (tree / "images/absolute.jpg").symlink_to(tmp_path / "outside.jpg")
    (tree / "images/relative.jpg").symlink_to("../../outside.jpg")
    contents = read_contents(shutil.make_archive(tmp_path / "x", "tar", tree))
    assert contents["absolute.jpg"] == contents["relative.jpg"] == "broken_link"
