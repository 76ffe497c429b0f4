from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from pixpoint.sampling.voxelization import voxelize_for_prediction, voxelize_for_training


class Points:
    """The part of Tile's interface that voxelization reads."""

    def __init__(self, xyz):
        self.xyz = xyz

    def __len__(self):
        return len(self.xyz)

    def __getitem__(self, name):
        return self.xyz[:, 2] - self.xyz[:, 2].min() if name == "height" else self.xyz

    def subset(self, rows):
        return Points(self.xyz[rows])


def make_box(corner, count=4000):
    return Points(np.random.default_rng(0).random((count, 3)) * (4, 4, 1) + corner)


def voxelize_tiles(tiles, instances=(), **changes):
    settings = SimpleNamespace(**{"noise": 0, "stretch": 0, "mix": 0, "points_per_voxel": None} | changes)
    return voxelize_for_training(tiles, 0.5, 2, settings, np.random.default_rng(1), instances)


def test_mix3d_merges_pairs_and_skips_an_odd_tile():
    tiles = [make_box((0, 0, 0)), make_box((500, 90, 40)), make_box((9, 9, 9))]
    assert len(voxelize_tiles(tiles).cells) == 3
    mixed = voxelize_tiles(tiles, mix=1)
    first, second, third = (set(voxelized.voxel) for voxelized in mixed.tiles)
    assert len(mixed.cells) == 2 and len(first & second) > 0.6 * len(first) and not third & (first | second)
    assert [voxelized.first_point for voxelized in mixed.tiles] == [0, 4000, 8000]


def test_subsampling_keeps_every_voxel_and_points_per_voxel():
    complete, subsampled = (
        voxelize_tiles([make_box(0)]).tiles[0],
        voxelize_tiles([make_box(0)], points_per_voxel=3).tiles[0],
    )
    assert (subsampled.voxel == complete.voxel[subsampled.kept]).all() and set(subsampled.voxel) == set(complete.voxel)
    is_dense = np.bincount(complete.voxel) > 10
    assert np.bincount(subsampled.voxel)[is_dense].mean() == pytest.approx(3, abs=0.3)


def test_rotations_differ_and_keep_all_distances():
    tile = make_box((1e6, 2e6, 300), count=50)
    copies = [voxelize_for_prediction([tile], 0.01, rotation_index, 4) for rotation_index in range(4)]
    actual = [copy.cells[0][copy.tiles[0].voxel] * 0.01 for copy in copies]
    for xyz in actual:
        assert pdist(xyz) == pytest.approx(pdist(tile.xyz), abs=0.02)
        assert xyz[:, 2] == pytest.approx(tile.xyz[:, 2], abs=0.011)
    assert len({tuple(np.round(xyz[1] - xyz[0], 1)) for xyz in actual}) == 4


def get_coordinates(batch, index):
    """Return the voxel coordinates of each point of one tile."""
    return np.concatenate(batch.cells)[batch.tiles[index].voxel] * 0.5


def test_mix3d_keeps_every_point_in_order():
    tiles = [make_box((0, 0, 0)), make_box((500, 90, 40))]
    batch = voxelize_tiles(tiles, mix=1)
    for index, tile in enumerate(tiles):
        assert (batch.tiles[index].tile.xyz == tile.xyz).all()
        assert pdist(get_coordinates(batch, index)[:50]) == pytest.approx(pdist(tile.xyz[:50]), abs=0.87)


def test_a_pasted_instance_stands_on_the_ground_inside_a_cylinder():
    pole = Points(np.column_stack([np.full((40, 2), 700.0), np.linspace(90, 93, 40)]))
    batch = voxelize_tiles([make_box((0, 0, 0))], [pole])
    host, pasted = (get_coordinates(batch, index) for index in range(2))
    assert len(batch.cells) == 1 and batch.tiles[1].first_point == 4000
    assert pasted[:, 2].min() == host[:, 2].min() and np.ptp(pasted[:, 2]) == 3
    assert (host[:, :2] == pasted[0, :2]).all(axis=1).any()
