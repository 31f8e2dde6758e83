"""Combine a backbone's normalisation, mirroring and pooling into one network."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from midface.vision.backbones.base import Backbone
from midface.vision.engines.programs import Program
from midface.vision.engines.torch_engine import Normalise, TorchEngine
from midface.vision.features import (
    FeatureNetwork,
    Precision,
    create_test_pattern,
    get_graph_directory,
)
from midface.vision.pooling import pool_feature_maps


class PooledLayers(nn.Module):
    """Maps uint8 crops `(face_count, height, width, 3)` to their concatenated pooled layers.

    The output is float32 `(face_count, sum of the layers' widths)`.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.normalise = Normalise(backbone.mean, backbone.std, bgr=backbone.bgr)
        self.network = backbone.network
        self.grid = backbone.grid
        self.mirror = backbone.mirror
        self.register_buffer("mirrored", torch.arange(backbone.crop.width).flip(0))

    def forward(self, crops: Tensor) -> Tensor:
        mirror_layer = [self.mirror] if isinstance(self.mirror, str) else []
        return self.pool_outputs(crops, *self.network(self.prepare_inputs(crops), *mirror_layer))

    def prepare_inputs(self, crops: Tensor) -> Tensor:
        """Return the network's input: the normalised crops, and then any mirrored ones."""
        if self.mirror:  # OpenVINO gathers faster than it flips.
            crops = torch.cat([crops, crops.index_select(2, self.get_buffer("mirrored"))])
        inputs: Tensor = self.normalise(crops)
        return inputs

    def pool_outputs(self, crops: Tensor, *feature_maps: Tensor) -> Tensor:
        """Return the features of `crops` from the network's output for their `prepare_inputs`."""
        layers = []
        for maps in feature_maps:
            features = pool_feature_maps(maps, self.grid).flatten(1).float()
            if len(features) > len(crops):
                original, mirrored = features.chunk(2)
                features = (original + mirrored) / 2
            layers.append(features)
        return torch.cat(layers, dim=1)


def create_feature_network(
    backbone: Backbone, *, precision: Precision = "auto", cache_directory: Path | None = None
) -> FeatureNetwork:
    """Return `backbone` with its pooling, in the form that the engines run.

    Args:
        backbone: The network and its tapped layers.
        precision: See `FeatureNetwork.precision`.
        cache_directory: The directory that caches converted networks, or None for no cache.
    """
    module = PooledLayers(backbone).eval()
    crop = backbone.crop
    engine = TorchEngine(module, "cpu")
    expected = engine.download_array(engine(engine.upload_array(create_test_pattern(crop))))

    graph_directory = cache_directory and get_graph_directory(cache_directory, expected)
    program = Program(None, (crop.height, crop.width), graph_directory, module)

    bfloat16_program, gpu_program = (
        None
        if network is None
        else Program(None, module=PooledLayers(replace(backbone, network=network)).eval())
        for network in (backbone.bfloat16_network, backbone.gpu_network)
    )
    widths = {layer.name: layer.width for layer in backbone.layers}
    return FeatureNetwork(program, crop, widths, expected, precision, bfloat16_program, gpu_program)
