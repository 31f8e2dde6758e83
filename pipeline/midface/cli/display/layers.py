"""Print the layers of a network."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from midface.io.console import print_table

if TYPE_CHECKING:
    from midface.vision.backbones.base import Layer


def print_layers(layers: "Iterable[Layer]", default_names: Collection[str]) -> None:
    """Print the shapes and width of each of `layers`, and mark those in `default_names`."""
    rows = [
        (
            layer.name,
            "yes" if layer.name in default_names else "",
            "x".join(map(str, layer.shape)),
            "x".join(map(str, layer.pooled_shape)),
            str(layer.width),
        )
        for layer in layers
    ]
    print_table(("Layer", "Default", "Map", "Pooled", "Width"), rows, text_column_count=2)
