"""Attach an identity classifier and data augmentation to a backbone, for training."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from midface.vision.backbones.base import Backbone
from midface.vision.backbones.nn1 import DROPOUT, NN1
from midface.vision.engines.torch_engine import Normalise

MARGIN = 4  # Pixels on each side of a training crop. The paper crops 112 pixels from 120.
_MAX_ROTATION_DEGREES = 5
_HEAD_INIT_STD = 0.01


class Classifier(nn.Module):
    """A backbone with a linear identity head. The submodule names are keys in checkpoints.

    Args:
        backbone: The backbone, whose network is copied.
        person_count: The number of classes.
        batch_norm: Whether to add batch normalization to each convolution block that has none.
            `export_backbone_weights` folds it into the convolution.
    """

    def __init__(self, backbone: Backbone, person_count: int, *, batch_norm: bool) -> None:
        super().__init__()
        self.normalise = Normalise(backbone.mean, backbone.std)
        self.network = copy.deepcopy(backbone.network)
        self.dropout = nn.Dropout(DROPOUT if isinstance(self.network, NN1) else 0)
        self.head = nn.Linear(backbone.layers[-1].width, person_count)
        nn.init.normal_(self.head.weight, std=_HEAD_INIT_STD)
        nn.init.zeros_(self.head.bias)
        self._batch_norm_block_names = [
            name
            for name, block in self.network.named_modules()
            if batch_norm and hasattr(block, "prelu") and not hasattr(block, "bn")
        ]
        for block in map(self.network.get_submodule, self._batch_norm_block_names):
            conv = block.get_submodule("conv")
            block.conv = nn.Sequential(conv, nn.BatchNorm2d(len(conv.get_parameter("weight"))))

    def forward(self, crops: Tensor) -> Tensor:
        """Classify faces: augmented in training mode, and centre-cropped in evaluation mode.

        Args:
            crops: RGB `(face_count, height, width, 3)`, including `MARGIN` on each side.

        Returns:
            Logits `(face_count, person_count)`.
        """
        images = self.normalise(crops)
        if self.training:
            images = augment_images(images)
        else:
            images = images[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
        embeddings = self.network(images.contiguous(memory_format=torch.channels_last))[-1]
        logits: Tensor = self.head(self.dropout(embeddings.flatten(1)))
        return logits

    def export_backbone_weights(self) -> dict[str, Tensor]:
        """Return a state dict, on the CPU, that the backbone's unmodified network can load."""
        network = copy.deepcopy(self.network).eval()
        for block in map(network.get_submodule, self._batch_norm_block_names):
            block.conv = fuse_conv_bn_eval(*block.get_submodule("conv").children())  # type: ignore[arg-type, type-var]
        return {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}


def augment_images(images: Tensor) -> Tensor:
    """Apply a random horizontal flip, a rotation of up to 5 degrees, and a random crop.

    Args:
        images: float32 `(face_count, 3, height, width)`.

    Returns:
        `(face_count, 3, height - 2 * MARGIN, width - 2 * MARGIN)`.
    """
    face_count, _, height, width = images.shape
    device = images.device
    with torch.autocast(device.type, enabled=False):
        # Each is uniform in [-1, 1).
        flip, rotation, shift_x, shift_y = 2 * torch.rand(4, face_count, 1, 1, device=device) - 1
        angle = torch.deg2rad(_MAX_ROTATION_DEGREES * rotation)
        x = _create_centred_range(width - 2 * MARGIN, device) * torch.where(flip < 0, -1, 1)
        y = _create_centred_range(height - 2 * MARGIN, device)[:, None]
        grid_x = (x * angle.cos() - y * angle.sin() + MARGIN * shift_x) * 2 / width
        grid_y = (x * angle.sin() + y * angle.cos() + MARGIN * shift_y) * 2 / height
        grid = torch.stack([grid_x, grid_y], dim=-1)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _create_centred_range(length: int, device: torch.device) -> Tensor:
    return torch.arange(length, device=device) - (length - 1) / 2
