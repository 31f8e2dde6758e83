import polars as pl
import pytest

from midface.annotations.dataset import read_dataset
from midface.config.job import DatasetSettings

DEFAULT_IMAGES = ("001.jpg", "002.jpg", "003.jpg")


@pytest.fixture
def build_dataset(tmp_path):
    """A function that writes empty images and the contents of tables, then reads the dataset."""

    def build_dataset(labels, images=DEFAULT_IMAGES, identities=None, expected_kinds=None, **keys):
        tables = {key: keys.pop(key) for key in ("splits", "landmarks") if key in keys}
        if labels is not None:
            tables["labels"] = labels
        for name in images:
            (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "images" / name).touch()
        paths = {"images": str(tmp_path / "images"), "identities": identities}
        if identities not in (None, "folder"):
            tables["identities"] = identities
        for key, content in tables.items():
            paths[key] = str(tmp_path / key)
            if isinstance(content, pl.DataFrame):
                content.write_parquet(paths[key])
            else:
                data = content.encode() if isinstance(content, str) else content
                (tmp_path / key).write_bytes(data)
        return read_dataset("d", DatasetSettings(**paths, **keys), expected_kinds=expected_kinds)

    return build_dataset
