"""Small feature parts, in a directory whose dataset name needs percent-encoding."""

import numpy as np

from midface.store import layout, tables
from midface.store.parts import Part

DIRECTORY = layout.get_features_directory("b", "l", "a b/../ü=%")
PATH = layout.get_part_path(DIRECTORY, 0, "train")


def create_part(value, path=PATH):
    table = tables.create_feature_table(["a.jpg"], np.full((1, 500), value, np.float32))
    return Part(path, table, {"images": str(value)})


def flip_bit(file):
    data = bytearray(file.read_bytes())
    data[40] ^= 1
    file.write_bytes(data)
