"""Heights above the ground against known terrain, and against the ground class of real airborne lidar."""

import laspy
import numpy as np
import pytest
from scipy.interpolate import LinearNDInterpolator

from pixpoint import paging
from pixpoint.geometry import ground
from pixpoint.geometry.cells import compute_cells, find_unique_cells
from pixpoint.geometry.ground import compute_ground_heights
from pixpoint.geometry.neighbours.tree import build_tree
from pixpoint.geometry.outliers import find_noise, find_outliers

VOXEL = 0.25
ORIGIN = np.array([770_500, 6_277_500, 1800])
TERRAINS = {
    "flat": lambda x, y: 0 * x,
    "slope": lambda x, y: 0.5 * x + 0.3 * y,
    "ridge": lambda x, y: -0.8 * np.hypot(x - 60, 5),
}


def generate_site(terrain):
    """Return points and their true heights: 80 by 80 m with a roof 24 m wide, a car and a crown over visible ground."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 80, (2, 60_000))
    terrain_z = TERRAINS[terrain](x, y)
    heights = np.zeros(len(x))
    is_roof = (np.abs(x - 25) < 12) & (np.abs(y - 25) < 12)
    heights[is_roof] = terrain_z[is_roof].max() + 10 - terrain_z[is_roof]
    heights[(np.abs(x - 45) < 2) & (np.abs(y - 50) < 1)] = 1.5
    is_crown = (np.hypot(x - 25, y - 60) < 6) & (rng.random(len(x)) < 0.8)
    heights[is_crown] = rng.uniform(4, 12, is_crown.sum())
    return np.column_stack([x, y, terrain_z + heights + rng.normal(0, 0.02, len(x))]) + ORIGIN, heights


def estimate_heights(xyz):
    return compute_ground_heights(xyz, VOXEL, find_outliers(xyz, VOXEL))


@pytest.mark.parametrize("terrain", TERRAINS)
def test_heights_match_the_terrain(terrain):
    xyz, expected = generate_site(terrain)
    errors = np.abs(estimate_heights(xyz) - expected)
    assert np.quantile(errors[expected == 0], 0.99) < (0.35 if terrain == "ridge" else 0.1)
    assert (errors[expected > 0] < 0.15 * expected[expected > 0]).all()


def test_dense_low_noise_does_not_move_the_ground():
    xyz, _ = generate_site("flat")
    noise = np.random.default_rng(1).uniform((0, 0, -30), (80, 80, -1.5), (1500, 3)) + ORIGIN
    heights = estimate_heights(np.vstack([xyz, noise]))
    assert np.abs(heights[: len(xyz)] - estimate_heights(xyz)).max() < 0.25
    assert heights[len(xyz) :] == pytest.approx(noise[:, 2] - ORIGIN[2], abs=0.25)


def test_heights_do_not_depend_on_order_chunks_or_blocks(monkeypatch):
    xyz, _ = generate_site("ridge")
    expected = estimate_heights(xyz)
    monkeypatch.setattr(paging, "CHUNK_ROWS", 7000)
    monkeypatch.setattr(ground, "_BLOCK_CELLS", 16)
    assert estimate_heights(xyz[::-1])[::-1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("count", [1, 2, 20])
def test_heights_are_zero_without_any_ground(count):
    assert estimate_heights(np.random.default_rng(0).uniform(0, 500, (count, 3))).tolist() == [0] * count


def test_noise_is_low_or_isolated_and_a_wire_is_neither():
    site, _ = generate_site("flat")
    wire = np.column_stack([np.arange(0, 80, VOXEL), np.full((320, 2), (75, 20))])
    xyz = np.vstack([site, np.vstack([wire, (50, 10, -8), (50, 10, 60)]) + ORIGIN])
    is_outlier = find_outliers(xyz, VOXEL)
    noise = find_noise(build_tree(xyz), xyz, estimate_heights(xyz), is_outlier, VOXEL)
    assert is_outlier[len(site) :].all()
    assert not noise[:-2].any() and noise[-2:].tolist() == [-1, 1]


def test_heights_match_the_ground_class_of_an_airborne_tile(real_data):
    cloud = laspy.read(real_data / "ign-lidarhd/test_data_77060_627755_LA93_IGN69.laz")
    rows = find_unique_cells(compute_cells(cloud.xyz, VOXEL))[0]
    xyz = cloud.xyz[rows] - ORIGIN
    true_ground = xyz[np.array(cloud.classification)[rows] == 2]
    errors = estimate_heights(xyz) - xyz[:, 2] + LinearNDInterpolator(true_ground[:, :2], true_ground[:, 2])(xyz[:, :2])
    assert np.nanmedian(np.abs(errors)) < 0.06 and np.nanquantile(np.abs(errors), 0.99) < 0.7
