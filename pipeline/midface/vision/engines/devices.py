"""Detect a GPU, without importing PyTorch on a machine that has no GPU driver."""

import ctypes
from pathlib import Path

_CUDA_DRIVER = "libcuda.so.1"
_ROCM_DEVICE = Path("/dev/kfd")  # PyTorch presents AMD's GPUs as CUDA devices.


def is_cuda_available() -> bool:
    """Return `torch.cuda.is_available()`. The import of PyTorch would take seconds."""
    if not _has_gpu_driver():
        return False
    import torch

    return torch.cuda.is_available()


def find_gpu_device() -> str | None:
    """Return PyTorch's name of this process's GPU, or None if it cannot use one."""
    return "cuda" if is_cuda_available() else None


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL(_CUDA_DRIVER)
    except OSError:
        return _ROCM_DEVICE.exists()
    return True
