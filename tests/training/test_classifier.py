import pytest
import torch

from midface.training.classifier import augment_images


@pytest.fixture(scope="module")
def source_coordinates():
    """100 augmentations of an image whose two channels are each pixel's x and y."""
    torch.manual_seed(0)
    grid = torch.stack(torch.meshgrid(torch.arange(104.0), torch.arange(120.0), indexing="xy"))
    return augment_images(grid.expand(100, -1, -1, -1))


@pytest.fixture(scope="module")
def x_axes(source_coordinates):
    """The source displacement `(100, 2)` between two horizontally adjacent output pixels."""
    return source_coordinates[..., 56, 49] - source_coordinates[..., 56, 48]


def test_augmentation_removes_the_margin(source_coordinates):
    assert source_coordinates.shape[2:] == (112, 96)


def test_augmentation_flips_about_half_of_the_images(x_axes):
    assert 30 < (x_axes[:, 0] < 0).sum() < 70


def test_augmentation_preserves_the_scale(x_axes):
    assert torch.allclose(x_axes.norm(dim=1), torch.tensor(1.0), atol=1e-3)


def test_augmentation_rotates_by_up_to_five_degrees(x_axes):
    assert 4 < x_axes[:, 1].asin().rad2deg().abs().max() < 5.01


def test_augmentation_shifts_by_up_to_the_margin(source_coordinates):
    centres = source_coordinates[..., 50:62, 42:54].mean(dim=(2, 3))
    assert 3 < (centres - torch.tensor([51.5, 59.5])).abs().max() <= 4
