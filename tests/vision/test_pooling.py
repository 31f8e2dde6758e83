import pytest
import torch

from midface.vision.pooling import pool_feature_maps

MAPS_5X4 = torch.arange(20.0).view(1, 1, 5, 4)


@pytest.mark.parametrize("side", range(1, 130))
def test_side_is_pooled_to_three_unless_it_is_smaller(side):
    assert pool_feature_maps(torch.zeros(1, 2, side, 7)).shape == (1, 2, min(side, 3), 3)


def test_side_of_seven_is_averaged_then_max_pooled():
    # The averages are 0.5, 2.5, 4.5 and the unpaired 6. The max pool has kernel 2 and stride 1.
    maps = torch.arange(7.0).view(1, 1, 1, 7)
    assert pool_feature_maps(maps).flatten().tolist() == [2.5, 4.5, 6]


def test_side_of_five_is_only_max_pooled():
    # The max pool has kernel 3 and stride 1.
    maps = torch.tensor([9.0, 1, 2, 3, 0]).view(1, 1, 5, 1)
    assert pool_feature_maps(maps).flatten().tolist() == [9, 3, 3]


@pytest.mark.parametrize(
    ("grid", "expected"), [(3, [[2.5, 4.5], [10.5, 12.5], [16.5, 18.5]]), (1, [[9.5]])]
)
def test_grid_averages_square_cells(grid, expected):
    assert pool_feature_maps(MAPS_5X4, grid).tolist() == [[expected]]


def test_map_smaller_than_the_grid_is_unchanged():
    assert pool_feature_maps(MAPS_5X4, 7).equal(MAPS_5X4)
