import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pytest

from midface.errors import InputError
from tests.annotations.frames import list_signs

LABELS = b"image,Hat\n001.jpg,1\n002.jpg,0\n"


def create_zip(data, names=("data/labels.csv", "__MACOSX/data/._labels.csv")):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return stream.getvalue()


def compress_zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, compress_zstd, create_zip]


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compressed_table_gives_its_labels(build_dataset, compress):
    assert list_signs(build_dataset(compress(LABELS))) == [[1], [-1], None]


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_truncated_file_is_rejected(build_dataset, compress):
    with pytest.raises(InputError, match=r"cannot be decompressed|not a readable workbook"):
        build_dataset(compress(LABELS)[:-6])


def test_size_limit_applies_after_decompression(build_dataset, monkeypatch):
    monkeypatch.setattr("midface.annotations.table_files.MAX_TABLE_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over the limit of 1,000 bytes"):
        build_dataset(gzip.compress(LABELS * 100))


@pytest.mark.parametrize(
    "archive",
    [create_zip(LABELS, ["a.csv", "b.csv"]), gzip.compress(tarfile.TarInfo("a.csv").tobuf())],
    ids=["zip", "tar"],
)
def test_archive_of_tables_is_rejected(build_dataset, archive):
    with pytest.raises(InputError, match="Unpack it, and name the table's file"):
        build_dataset(archive)
