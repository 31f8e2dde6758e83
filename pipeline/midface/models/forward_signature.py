"""Detect a change to the code of a user's module, from its output for a fixed input."""

import numpy as np
import torch

from midface.io.hashing import compute_fingerprint
from midface.models.records import ForwardSignature
from midface.vision.backbones.base import Backbone
from midface.vision.engines.torch_engine import Normalise
from midface.vision.features import create_test_pattern

_PROJECTION_COUNT = 4
_TOLERANCE = 1e-3  # relative to the norm. Other CPUs and PyTorch versions round differently.


@torch.no_grad()
def compute_signature(backbone: Backbone) -> ForwardSignature:
    """Return random projections of each tapped layer's output for the test pattern."""
    normalise = Normalise(backbone.mean, backbone.std, bgr=backbone.bgr)
    feature_maps = backbone.network(normalise(torch.from_numpy(create_test_pattern(backbone.crop))))
    projections = {}
    for layer, maps in zip(backbone.layers, feature_maps, strict=True):
        # Unlike a Generator's, the stream of a RandomState is the same in every NumPy version.
        directions = np.random.RandomState(0).standard_normal((_PROJECTION_COUNT, maps.numel()))
        projections[layer.name] = [float(f"{x:.5g}") for x in directions @ maps.flatten().numpy()]
    return ForwardSignature(version=compute_fingerprint(projections), projections=projections)


def merge_signatures(recorded: ForwardSignature, current: ForwardSignature) -> ForwardSignature:
    """Return `recorded` plus new layers if their common layers agree, or else `current`."""
    for layer in recorded.projections.keys() & current.projections.keys():
        expected = np.array(recorded.projections[layer])
        error = np.linalg.norm(expected - current.projections[layer])
        if error > _TOLERANCE * np.linalg.norm(expected):
            return current
    return recorded.model_copy(update={"projections": current.projections | recorded.projections})
