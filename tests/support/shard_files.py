"""Write tar and Parquet shards as WebDataset and Hugging Face's `datasets` do."""

import io
import json
import pickle
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from midface.sources.registry import find_source


@pytest.fixture(autouse=True)
def private_shard_cache(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("shard-cache")
    for module in ("shards.cache", "archives"):
        monkeypatch.setattr(f"midface.sources.{module}.user_cache_path", lambda _: directory)
    return directory


def write_tar(path, members, tar_format=tarfile.PAX_FORMAT):
    """Write `members`, which are bytes or JSON values by name. The suffix selects compression."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = {".gz": "w:gz", ".bz2": "w:bz2", ".xz": "w:xz"}.get(path.suffix, "w")
    with tarfile.open(path, mode, format=tar_format) as archive:
        for name, value in members.items() if isinstance(members, dict) else members:
            content = value if isinstance(value, bytes) else json.dumps(value).encode()
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 1.5
            archive.addfile(member, io.BytesIO(content))
    return path


def write_parquet(path, images=None, *, features=None, row_group_size=None, **columns):
    """Write `images`, which are bytes by path, as a struct column `image` before `columns`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if images is not None:
        items = images.items() if isinstance(images, dict) else images
        dtype = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        rows = [{"bytes": content, "path": name} for name, content in items]
        columns = {"image": pa.array(rows, dtype), **columns}
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=row_group_size)
    return path


def read_contents(url, **columns):
    """Return each image's bytes or status by id, read as a worker reads them."""
    source = find_source(str(url), **columns)
    entries = {entry.image_id: entry for entry in source.list_images()}
    image_ids = source.sort_images(entries)
    selection = pickle.loads(pickle.dumps(source.select_images(image_ids)))
    images = selection.read_images([entries[image_id] for image_id in image_ids])
    return {
        image_id: image.status or image.content
        for image_id, image in zip(image_ids, images, strict=True)
    }
