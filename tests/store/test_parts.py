import polars as pl
import pytest

from midface.store.parts import DamagedPartError, read_part
from tests.store.sample_parts import PATH, create_part, flip_bit


def test_polars_reads_a_part_and_its_partition_keys(writer, tmp_path):
    writer.commit_parts([create_part(1)])
    frame = pl.read_parquet(tmp_path / "features", hive_partitioning=True)
    assert frame.row(0) == ("a.jpg", [1] * 500, "b", "l", "a b/../ü=%", "train")


def test_reading_a_corrupted_part_raises(store, writer, tmp_path):
    (metadata,) = writer.commit_parts([create_part(1)])
    flip_bit(tmp_path / PATH)
    with pytest.raises(DamagedPartError):
        read_part(store, metadata)
