import random

import fsspec.config
import pytest
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from midface.errors import StorageError
from midface.io import byte_ranges, locations
from midface.io.byte_ranges import RangeReader
from midface.io.locations import Location
from midface.sources.registry import find_source
from tests.support.shard_files import private_shard_cache as private_shard_cache
from tests.support.shard_files import read_contents, write_parquet, write_tar


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "key": "test",
        "secret": "test",
        "client_kwargs": {"region_name": "us-east-1"},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(fsspec.config.conf, "s3", options)
        S3FileSystem().call_s3("create_bucket", Bucket="shards")
        yield Location("s3://shards")
    locations._resolve_url.cache_clear()
    server.stop()


@pytest.fixture
def requests(monkeypatch):
    """The method of each request that midface or s3fs has sent."""
    methods = []
    call_s3 = S3FileSystem._call_s3

    async def record_call(self, method, *arguments, **options):
        methods.append(method)
        return await call_s3(self, method, *arguments, **options)

    monkeypatch.setattr(S3FileSystem, "_call_s3", record_call)
    monkeypatch.setattr(S3FileSystem, "call_s3", fsspec.asyn.sync_wrapper(record_call))
    return methods


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
def test_shard_takes_a_few_requests_and_none_when_listed_again(bucket, tmp_path, suffix, requests):
    images = {f"{index}.jpg": random.Random(index).randbytes(4000) for index in range(600)}
    path = tmp_path / f"a.{suffix}"
    if suffix == "tar":
        write_tar(path, images)
    else:
        write_parquet(path, images, row_group_size=100, Smiling=[True] * 600)
    (bucket / f"{suffix}/{path.name}").write_bytes(path.read_bytes())
    requests.clear()
    assert read_contents(bucket / suffix) == images
    assert len(requests) <= 5
    requests.clear()
    assert len(find_source(f"{bucket}/{suffix}/*.{suffix}").list_versions()) == 600
    assert "get_object" not in requests


def test_replaced_object_is_not_read(bucket):
    (file := bucket / "replaced").write_bytes(b"first")
    version = file.get_version()
    file.write_bytes(b"other")
    with pytest.raises(StorageError, match="has changed"):
        RangeReader(file, version).read()


def test_broken_connection_resumes_at_the_next_byte(bucket, monkeypatch):
    content = random.Random(0).randbytes(5000)
    (file := bucket / "resumed").write_bytes(content)
    stream_object = byte_ranges._stream_s3_object

    def drop_after_first_chunk(*arguments):
        yield next(stream_object(*arguments))
        raise ConnectionResetError

    monkeypatch.setattr("midface.io.retries.BASE_WAIT_SECONDS", 0)
    monkeypatch.setattr(byte_ranges, "_CHUNK_BYTES", 2000)
    monkeypatch.setattr(byte_ranges, "_stream_s3_object", drop_after_first_chunk)
    assert RangeReader(file, file.get_version()).read() == content
