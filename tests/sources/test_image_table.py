"""Read and find the rows of an image table, across its blocks and batches."""

import random
from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from midface.sources import image_table
from midface.sources.image_table import LISTING_SCHEMA, ImageTable

pytestmark = pytest.mark.usefixtures("small_blocks")


def create_table(image_ids):
    rows = pa.table({"image_id": image_ids, "file_version": [f"1:{name}" for name in image_ids]})
    slices = (rows.slice(start, 11) for start in range(0, len(rows), 11))
    return ImageTable.from_tables(LISTING_SCHEMA, slices)


@pytest.mark.parametrize("seed", range(5))
def test_rows_are_found_by_id(seed):
    generator = random.Random(seed)
    image_ids = [f"{number}.jpg" for number in generator.sample(range(200), 100)]
    queries = [f"{number}.jpg" for number in generator.choices(range(200), k=20 * seed)]
    rows = create_table(image_ids).find_rows(pl.Series(queries, dtype=pl.String), ["file_version"])
    assert rows.rows() == [
        (image_ids.index(name), f"1:{name}") if name in image_ids else (None, None)
        for name in queries
    ]


def test_equal_hashes_of_different_ids_are_neither_repeats_nor_matches(monkeypatch):
    def compute_weak_hashes(image_ids, seed):
        return image_ids.hash(seed).to_numpy() % np.uint64(1024 if seed % 2 == 0 else 2**63)

    monkeypatch.setattr(image_table, "_compute_hashes", compute_weak_hashes)
    image_ids = list(map(str, [*range(200), 3, 3, 150]))
    counts = Counter(image_ids)
    assert create_table(image_ids).find_repeats().tolist() == [counts[n] > 1 for n in image_ids]
    rows = create_table(["0", "1"]).find_rows(pl.int_range(20_000, eager=True).cast(pl.String))
    assert rows["index"].drop_nulls().to_list() == [0, 1]


def test_selection_keeps_added_columns():
    table = create_table(list("abcdefghijklmnopqrst")).add_column("empty", pl.String(), None)
    table = table.add_column("number", pl.Int64(), [pl.Series([None, 1]), pl.Series(range(2, 20))])
    assert (table.count_nulls("empty"), table.count_nulls("number")) == (20, 1)
    rows = pl.concat(table.select_rows(np.array([0, 9, 19])).read_batches())
    assert rows["index", "image_id", "number", "empty"].rows() == [
        (0, "a", None, None),
        (1, "j", 9, None),
        (2, "t", 19, None),
    ]
