"""Make Ray's logical GPUs usable on a machine without CUDA."""

import os
from pathlib import Path


def enable_logical_gpus(patch, directory):
    """Affect the processes that start later. Deleting the returned file undoes it at once."""
    marker = directory / "logical-gpus"
    marker.touch()
    patch.setenv("MIDFACE_TEST_GPU_MARKER", str(marker))
    patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    return marker
