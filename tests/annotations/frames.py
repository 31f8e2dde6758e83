"""Inspect a dataset's images and labels."""

import numpy as np
import polars as pl


def read_frame(dataset):
    """Return a row for each image, sorted by id, with its split."""
    columns = ["image_id", "file_version", "person", "landmarks"]
    rows = dataset.images.read_rows(np.arange(len(dataset.images)), columns).drop("index")
    rows = rows.with_columns(split=pl.lit("none")).sort("image_id")
    return rows.update(dataset.labelled_images["image_id", "split"], "image_id", include_nulls=True)


def get_column_by_image(dataset, column_name):
    return dict(read_frame(dataset).select("image_id", column_name).iter_rows())


def get_signs_by_image(dataset):
    return dict(zip(read_frame(dataset)["image_id"], list_signs(dataset), strict=True))


def list_signs(dataset):
    """Return each image's yes/no labels as 1, -1 and 0 for unknown, or None if it has no row."""
    signs = {
        image_id: [{True: 1, False: -1, None: 0}[label] for label in labels.values()]
        for image_id, labels in dataset.label_rows.select("image_id", "labels").iter_rows()
    }
    return [signs.get(image_id) for image_id in read_frame(dataset)["image_id"]]


def get_labels(dataset):
    """Return each attribute's values, in the order of the label rows."""
    return dataset.label_rows["labels"].struct.unnest().to_dict(as_series=False)
