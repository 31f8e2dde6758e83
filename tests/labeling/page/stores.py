"""The facts and commands that the page's tests share."""

import shlex

import polars as pl

from midface.cli import main

FACE_COUNT = 72
LABELS_SETTING = 'labels = "labels.csv"'


def read_true_labels(workspace, attribute="Eyeglasses"):
    """Return the drawn value of `attribute`, by image id."""
    return dict(pl.read_csv(workspace.labels).select("image", attribute).iter_rows())


def read_saved_labels(path, attribute="Eyeglasses"):
    """Return the cells of `attribute` by image id, read without midface. A skip is None."""
    rows = pl.read_csv(path, infer_schema=False, glob=False)
    return dict(zip(rows["image_id"], rows.get_column(attribute), strict=True))


def run_printed_command(command):
    program, *arguments = shlex.split(command)
    assert program == "midface"
    assert main(arguments) == 0
