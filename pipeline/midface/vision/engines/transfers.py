"""Upload arrays to a PyTorch device, while it computes on earlier ones."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def upload_arrays(arrays: Sequence[NDArray[Any]], device: torch.device) -> Tensor:
    """Return the concatenation of `arrays`, which have one dtype, as a tensor on `device`.

    A copy to a GPU is from pinned memory and on its own stream, so it overlaps earlier kernels.
    """
    is_cuda = device.type == "cuda"
    shape = sum(map(len, arrays)), *arrays[0].shape[1:]
    dtype = getattr(torch, arrays[0].dtype.name)
    host_tensor = torch.empty(shape, dtype=dtype, pin_memory=is_cuda)
    np.concatenate(arrays, out=host_tensor.numpy())
    if not is_cuda:
        return host_tensor
    compute_stream, upload_stream = torch.cuda.current_stream(device), _get_upload_stream(device)
    with torch.cuda.stream(upload_stream):
        device_tensor = host_tensor.to(device, non_blocking=True)
    compute_stream.wait_stream(upload_stream)
    device_tensor.record_stream(compute_stream)
    return device_tensor


@cache
def _get_upload_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
