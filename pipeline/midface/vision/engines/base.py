"""Define the `Engine` protocol and its array types."""

from types import ModuleType
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]
Array = Any  # A NumPy array or a PyTorch tensor, on an engine's device.


class Engine(Protocol):
    """A runtime that executes one network on one device.

    Attributes:
        name: The runtime, precision and device, for messages.
        library: The module that operates on the engine's arrays: `numpy` or `torch`.
    """

    name: str
    library: ModuleType

    def __call__(self, pixels: Array, /) -> Array:
        """Return the network's output for RGB `pixels` `(image_count, height, width, 3)`."""
        ...

    def upload_array(self, array: NDArray[Any], /) -> Array:
        """Convert a NumPy `array` to an array on the engine's device."""
        ...

    def download_array(self, array: Array, /) -> NDArray[Any]:
        """Convert an `array` on the engine's device to a NumPy array."""
        ...
