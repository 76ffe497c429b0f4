import numpy as np
import pytest

from pixpoint.geometry.cells import find_unique_cells
from pixpoint.geometry.quartile_heights import compute_quartile_heights
from pixpoint.geometry.voxels import compute_majority_labels, voxelise
from pixpoint.scene import Cloud


@pytest.mark.parametrize("seed", range(5))
def test_unique_cells_match_numpy(seed):
    rng = np.random.default_rng(seed)
    cells = rng.integers(-3, 3, (2000, 3)) * rng.choice([1, 2**16, 2**32, 2**60], (2000, 3))
    first, inverse = find_unique_cells(cells)
    assert first.tolist() == sorted(np.unique(cells, axis=0, return_index=True)[1])
    assert (cells[first][inverse] == cells).all()


def test_voxels_match_brute_force():
    rng = np.random.default_rng(0)
    xyz, labels = rng.uniform(-1, 1, (3000, 3)), rng.choice([0, 1, 2, 255], 3000).astype(np.uint8)
    cloud = Cloud(xyz, labels, intensity=rng.random(3000), member=xyz[:, 0] < 0.4)
    voxels, cells = voxelise(cloud, 0.3), np.column_stack([np.floor(xyz / 0.3), cloud.member])
    assert (cloud.member == (voxels.of_point < voxels.members)).all() and (voxels.xyz == xyz[voxels.point]).all()
    majority_labels = compute_majority_labels(labels, voxels.of_point, len(voxels.point))
    for voxel, point in enumerate(voxels.point):
        members = np.flatnonzero((cells == cells[point]).all(axis=1))
        distances = np.linalg.norm(xyz[members] - xyz[members].mean(axis=0), axis=1)
        votes = np.bincount(labels[members], minlength=256)[:255]
        assert (np.flatnonzero(voxels.of_point == voxel) == members).all()
        assert distances[members == point] == pytest.approx(distances.min())
        assert majority_labels[voxel] == (votes.argmax() if votes.any() else 255)
        assert voxels.intensity[voxel] == pytest.approx(cloud.intensity[members].mean())


def test_height_is_local_and_ignores_isolated_outliers():
    ground = np.column_stack([np.indices((200, 200)).reshape(2, -1).T * 0.25, np.zeros(40_000)])
    xyz = np.vstack([ground, (25, 25, 7), (25.1, 25, -40)]) + (0, 0, 1800)
    height = compute_quartile_heights(xyz, 2.0, np.zeros(len(xyz), bool))
    assert np.abs(height[:-2]).max() < 1e-6 and height[-2] == pytest.approx(7)


def test_tile_voxels_match_those_of_the_full_cloud():
    """Centimetre coordinates cause ties and points on voxel boundaries, whose rounding depends on the offset."""
    rng = np.random.default_rng(0)
    centimetres = rng.integers(0, (1000, 400, 30), (20_000, 3))
    corner = np.array([770_500, 6_277_500, 90])
    tile_rows = rng.permutation(np.flatnonzero(centimetres[:, 0] < 300))
    full_voxels = voxelise(Cloud(centimetres * 0.01 + corner), 0.1)
    tile_voxels = voxelise(Cloud((centimetres[tile_rows] + 100 * corner) * 0.01), 0.1)
    assert (
        centimetres[tile_rows[tile_voxels.point[tile_voxels.of_point]]]
        == centimetres[full_voxels.point[full_voxels.of_point[tile_rows]]]
    ).all()
