"""Convert between a table of all images and a frame of only the annotated ones."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from midface.io.row_spool import Indices
from midface.sources.image_table import ImageTable, divide_range


def read_all_ids(images: ImageTable) -> pl.Series:
    """Return every id, sorted. It is for annotations that come from directory names."""
    return images.read_rows(np.arange(len(images)), ["image_id"])["image_id"].sort()


def join_tables(images: ImageTable, tables: list[pl.DataFrame]) -> pl.DataFrame:
    """Return the ascending `index` of each image in `tables`, and their columns. The last wins."""
    image_ids = pl.concat(table["image_id"] for table in tables).unique()
    frame = images.find_rows(image_ids).with_columns(image_ids).drop_nulls().sort("index")
    for table in tables:
        frame = frame.drop(table.columns[1:], strict=False)
        frame = frame.join(table, on="image_id", how="left", maintain_order="left")
    return frame


def expand_column(images: ImageTable, frame: pl.DataFrame, name: str) -> Iterator[pl.Series] | None:
    """Return the column `name` of `frame` for all `images`, in batches. None if it has no value."""
    if name not in frame or not frame[name].count():
        return None

    def expand_batch(indices: Indices) -> pl.Series:
        start, stop = frame["index"].search_sorted(np.array([indices[0], indices[-1] + 1]))
        batch = pl.DataFrame({"index": indices}, {"index": pl.UInt32})
        rows = frame[start:stop].select("index", name)
        return batch.join(rows, on="index", how="left", maintain_order="left")[name]

    return map(expand_batch, divide_range(len(images)))


def read_images_with_splits(images: ImageTable, splits: pl.DataFrame) -> pl.DataFrame:
    """Return `Dataset.labelled_images` from `splits`, with an ascending `index` and `split`."""
    columns = ["image_id", "file_version", "person", "landmarks"]
    rows = images.read_rows(splits["index"].to_numpy(), columns)
    return rows.with_columns(splits["split"]).sort("image_id")
