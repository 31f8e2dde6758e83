import polars as pl
import pytest

from midface.errors import InputError


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (b"\n" * 20_000_001, "20,000,001 rows, and the limit"),
        (b"image" + b",a" * 5000 + b"\n001.jpg" + b",1" * 5000, "5,001 columns, and the limit"),
        (b"image" + b" a" * 5000 + b"\n001.jpg" + b" 1" * 5000, "5,001 columns, and the limit"),
        (pl.select(image=pl.repeat(True, 20_000_001)), "20,000,001 rows, and the limit"),
    ],
    ids=["rows", "columns", "spaced columns", "parquet"],
)
def test_table_over_a_size_limit_is_rejected(build_dataset, labels, message):
    with pytest.raises(InputError, match=message):
        build_dataset(labels)
