"""Build the RetinaFace networks from retinaface-pytorch's blocks."""

import copy
import warnings
from pathlib import Path

import torch
from retinaface.net import FPN, SSH, conv_bn, conv_dw
from retinaface.network import RetinaFace
from torch import Tensor, nn
from torch.nn import functional

from midface.vision.checkpoints import load_checkpoint
from midface.vision.detection.human_probe import POOLING_SIDE, HumanProbe
from midface.vision.engines.torch_engine import Normalise

_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)
_MOBILENET_BGR_MEAN = (104, 117, 123)
_LEVEL_COUNT = 3
_ANCHORS_PER_CELL = 2
_OUTPUTS_PER_ANCHOR = 15
_PIXELS_PER_SUBTRACTION = 32  # It must divide the pixel count, as it divides each input side.


class _MobileNetBody(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # (input channels, output channels, stride)
        stage1_blocks = ((8, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1))
        self.stage1 = nn.Sequential(
            conv_bn(3, 8, 2, leaky=0.1), *(conv_dw(*block) for block in stage1_blocks)
        )
        self.stage2 = nn.Sequential(conv_dw(64, 128, 2), *(conv_dw(128, 128, 1) for _ in range(5)))
        self.stage3 = nn.Sequential(conv_dw(128, 256, 2), conv_dw(256, 256, 1))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        feature_maps = {}
        for name, stage in self.named_children():
            x = stage(x)
            feature_maps[name] = x
        return feature_maps


class MobileRetinaFace(RetinaFace):  # type: ignore[misc]
    """RetinaFace on MobileNet-0.25. The base class's constructor supports ResNet-50 only."""

    def __init__(self) -> None:
        nn.Module.__init__(self)
        self.body = _MobileNetBody()
        self.fpn = FPN([64, 128, 256], 64)
        self.ssh1 = SSH(64, 64)
        self.ssh2 = SSH(64, 64)
        self.ssh3 = SSH(64, 64)
        self.ClassHead = self._make_class_head(in_channels=64)
        self.BboxHead = self._make_bbox_head(in_channels=64)
        self.LandmarkHead = self._make_landmark_head(in_channels=64)


class Trained(nn.Module):
    """A network and its input normalization. The attribute names are keys in exported weights."""

    def __init__(self, normalise: Normalise, network: RetinaFace) -> None:
        super().__init__()
        self.normalise = normalise
        self.network = network


class AnchorScores(nn.Module):
    """RetinaFace optimized for inference, with its normalization and heads fused.

    Args:
        trained: The network, which is copied.
        first_level: The index of the finest pyramid level to compute.
        probe: Gives each anchor's human logit. Without it, that is 0.
    """

    mean: Tensor

    def __init__(self, trained: Trained, first_level: int, probe: HumanProbe | None) -> None:
        super().__init__()
        network = copy.deepcopy(trained.network)
        normalise = trained.normalise
        self.body = network.body
        self.fpn = network.fpn
        self.heads = nn.ModuleList(
            nn.Sequential(network.get_submodule(f"ssh{level + 1}"), _fuse_heads(network, level))
            for level in range(first_level, _LEVEL_COUNT)
        )
        self.probe = nn.Conv2d(self.fpn.output3[0].in_channels, 1, 1)
        self.probe.weight.data.view(-1)[:] = torch.tensor(probe.weights if probe else 0)
        self.probe.get_parameter("bias").data[:] = probe.bias if probe else 0
        # Fold the division by std and the channel order into the first convolution.
        stem = next(module for module in self.body.modules() if isinstance(module, nn.Conv2d))
        channel_order = [2, 1, 0] if normalise.bgr else [0, 1, 2]
        stem.weight.data = (stem.weight.data / normalise.std)[:, channel_order]
        rgb_mean = normalise.mean.flatten()[channel_order]
        self.register_buffer("mean", rgb_mean.repeat(_PIXELS_PER_SUBTRACTION))

    def forward(self, pixels: Tensor) -> Tensor:
        """Compute the outputs of every anchor.

        Args:
            pixels: RGB `(image_count, height, width, 3)`, with sides that are multiples of 32.

        Returns:
            `(image_count, anchor_count, 16)`: a face logit, 4 box deltas, 10 landmark deltas and a
            human logit.
        """
        # OpenVINO subtracts along rows of 96 values far faster than along rows of 3.
        centred = (pixels.reshape(-1, len(self.mean)).float() - self.mean).view_as(pixels)
        return self.compute_outputs(centred)

    def compute_outputs(self, centred: Tensor) -> Tensor:
        """Compute `forward` from the pixels minus the mean. No operator takes the image's size."""
        fine, middle, coarse = self.body(centred.permute(0, 3, 1, 2)).values()
        pyramid = [self.fpn.output3(coarse)]
        top_down_steps = (
            (middle, self.fpn.output2, self.fpn.merge2),
            (fine, self.fpn.output1, self.fpn.merge1),
        )
        for feature_map, lateral, merge in top_down_steps[: len(self.heads) - 1]:
            summed = lateral(feature_map) + functional.interpolate(pyramid[0], scale_factor=2)
            pyramid.insert(0, merge(summed))
        outputs = [
            head(level).permute(0, 2, 3, 1).reshape(len(centred), -1, _OUTPUTS_PER_ANCHOR)
            for head, level in zip(self.heads, pyramid, strict=True)
        ]
        human_map = functional.avg_pool2d(self.probe(coarse), POOLING_SIDE, 1, POOLING_SIDE // 2)
        scales = (2**index for index in reversed(range(len(pyramid))))
        # A cell's anchors are adjacent, as if the map were that many times as wide.
        human_logits = [
            functional.interpolate(human_map, scale_factor=(scale, scale * _ANCHORS_PER_CELL))
            for scale in scales
        ]
        human_column = torch.cat(
            [logits.reshape(len(centred), -1, 1) for logits in human_logits], 1
        )
        return torch.cat([torch.cat(outputs, dim=1), human_column], dim=2)


def _fuse_heads(network: RetinaFace, level: int) -> nn.Conv2d:
    """Fuse a level's class, box and landmark heads. Two class logits become their difference."""

    def fuse_parameter(name: str) -> Tensor:
        class_rows, box_rows, landmark_rows = (
            heads[level].conv1x1.get_parameter(name).data.unflatten(0, (_ANCHORS_PER_CELL, -1))
            for heads in (network.ClassHead, network.BboxHead, network.LandmarkHead)
        )
        return torch.cat([class_rows.diff(dim=1), box_rows, landmark_rows], dim=1).flatten(0, 1)

    head: nn.Conv2d = copy.deepcopy(network.ClassHead[level].conv1x1)
    head.weight = nn.Parameter(fuse_parameter("weight"))
    head.bias = nn.Parameter(fuse_parameter("bias"))
    return head


def load_retinaface(body: str, weights: Path | None) -> Trained:
    """Build RetinaFace in evaluation mode.

    Args:
        body: "mobilenet0.25" or "resnet50".
        weights: A checkpoint file, or None for random weights.

    Returns:
        The network with its input normalization.
    """
    if body == "resnet50":
        normalise = Normalise(_IMAGENET_MEAN, _IMAGENET_STD)
        # The constructor passes torchvision's deprecated `pretrained` argument.
        with warnings.catch_warnings(action="ignore"):
            network = RetinaFace("Resnet50", False, 256, {f"layer{i}": i for i in (2, 3, 4)}, 256)
    else:
        normalise = Normalise(_MOBILENET_BGR_MEAN, (1, 1, 1), bgr=True)
        network = MobileRetinaFace()
    if weights is not None:
        load_checkpoint(network, weights)
    return Trained(normalise, network).eval()
