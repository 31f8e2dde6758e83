"""On a node's PYTHONPATH, this makes a logical GPU run the GPU's code on CPU tensors.

It does so while the file MIDFACE_TEST_GPU_MARKER exists, and each process appends its id and its
visible GPUs to that file.
"""

import os
from functools import wraps
from pathlib import Path

from midface.vision.engines import devices


@wraps(devices.find_gpu_device)  # Ray then pickles it by the original's name.
def find_logical_device():
    if not (marker := Path(os.environ["MIDFACE_TEST_GPU_MARKER"])).exists():
        return None
    with marker.open("a") as stream:
        print(os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], file=stream)
    from midface.vision.engines import batching

    batching._INITIAL_MAX_PIXELS = 2**17
    return "cpu:0"


devices.find_gpu_device = find_logical_device
