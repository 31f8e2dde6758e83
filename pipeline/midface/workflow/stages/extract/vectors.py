"""Hold one layer's features of a shard, which are computed and written in different orders."""

import weakref
from collections.abc import Hashable, Iterable, Sequence
from tempfile import SpooledTemporaryFile

import numpy as np

from midface.inference.pipeline import FacePipeline
from midface.models.model import LayerKey
from midface.store import parts
from midface.vision.engines.base import Floats


class VectorSpool:
    """Vectors of `width` values, by key. More than one row group of them go to a temporary file."""

    def __init__(self, width: int) -> None:
        self._width, self._row_bytes = width, width * np.dtype(np.float32).itemsize
        self._file = SpooledTemporaryFile(parts.ROW_GROUP_SIZE * self._row_bytes)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: dict[Hashable, int] = {}
        self._size = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._offsets

    def add_vectors(self, keys: Iterable[Hashable], matrix: Floats) -> None:
        """Store each row of `matrix` under its key."""
        offsets = range(self._size, self._size + len(matrix) * self._row_bytes, self._row_bytes)
        self._offsets.update(zip(keys, offsets, strict=True))
        self._file.seek(self._size)
        self._size += self._file.write(np.ascontiguousarray(matrix, np.float32).ravel().data)

    def read_vectors(self, keys: Sequence[Hashable]) -> Floats:
        """Return the `(len(keys), width)` matrix of `keys`."""
        matrix = np.empty((len(keys), self._width), np.float32)
        for key, row in zip(keys, matrix, strict=True):
            self._file.seek(self._offsets[key])
            self._file.readinto(row)
        return matrix


def create_spools(pipeline: FacePipeline) -> dict[LayerKey, VectorSpool]:
    """Return an empty spool for each layer that `pipeline` computes."""
    return {
        (backbone, layer): VectorSpool(width)
        for backbone, network in pipeline.backbones.networks.items()
        for layer, width in network.widths.items()
    }
