import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from pixpoint.geometry.multiscale import AVERAGED, CELL_SIDES, COLUMN_SIDES, FIRST_CONTEXT, REACH_VOXELS, SHAPE_FEATURES
from pixpoint.geometry.multiscale.features import compute_point_features
from pixpoint.geometry.multiscale.grids import split_by_rotation
from pixpoint.geometry.multiscale.quantisation import STEPS_PER_UNIT, dequantise
from tests.support import SyntheticSite

VOXEL = 0.05
STEP = 1 / STEPS_PER_UNIT


@pytest.fixture(scope="module")
def street():
    site = SyntheticSite(3, length=40, spacing=0.3, noise=0.02)
    return site.xyz, site.rng.uniform(0, 60_000, len(site.xyz))


def compute_octaves(values):
    """log2(1 + |x|), interpolated between powers of two."""
    return np.sign(values) * np.interp(1 + np.abs(values), 2.0 ** np.arange(40), np.arange(40))


def get_rotation(xyz):
    x, y, z = np.floor(xyz / VOXEL).astype(int).T
    return (np.isin(x % 4, (1, 2)) + 2 * np.isin(y % 4, (1, 2)) + z) % 4


def compute_rotated_cells(xyz, rotation_index, subcell_side, side):
    """Return rotated cells of `side` voxels, built from axis-aligned cells of `subcell_side` voxels."""
    rotation = Rotation.from_euler("z", -np.arcsin([7 / 25, 3 / 5, 4 / 5, 24 / 25][rotation_index]))
    centres = rotation.apply(np.floor(xyz / VOXEL) // subcell_side + 0.5) + (0, 0, 3 * rotation_index)
    return np.floor(centres * subcell_side / side)


def compute_rotated_columns(xyz, rotation_index, side):
    return compute_rotated_cells(xyz, rotation_index, 2, side)[:, :2]


def assert_features_close(features, expected):
    assert np.abs(features.codes.astype(int) - expected.codes).max() <= 1
    assert (features.codes == expected.codes).mean() > 0.999
    np.testing.assert_allclose(features.intensity, expected.intensity, rtol=1e-4, atol=0.01)


@pytest.mark.parametrize(("level", "rotation_index"), [(0, None), (1, None), (2, 0), (2, 1), (3, 2), (3, 3)])
def test_shapes_equal_those_of_a_kd_tree_and_an_eigensolver(level, rotation_index, street):
    xyz, intensity = street
    side, features = CELL_SIDES[level], compute_point_features(xyz, intensity, VOXEL)
    selected = slice(None) if rotation_index is None else get_rotation(xyz) == rotation_index
    cells = (
        np.floor(xyz / VOXEL) // side if rotation_index is None else compute_rotated_cells(xyz, rotation_index, 4, side)
    )
    cell = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    sizes = np.bincount(cell)
    centres = np.column_stack([np.bincount(cell, column) / sizes for column in xyz.T]) / VOXEL
    distances, neighbours = (array[cell] for array in cKDTree(centres).query(centres, 16))
    centroids = centres[neighbours].mean(axis=1)
    deviations = centres[neighbours] - centroids[:, None]
    variances, axes = np.linalg.eigh(np.einsum("nki,nkj->nij", deviations, deviations) / 16)
    minor_std, middle_std, major_std = np.sqrt(variances).T
    extent, normal = major_std + 0.01, axes[:, :, 0] * (middle_std / (middle_std + 0.01))[:, None]
    offset = xyz / VOXEL - centroids
    expected = [
        4 * (major_std - middle_std) / extent - 1.3,
        4 * (middle_std - minor_std) / extent - 2,
        0.8 * compute_octaves(32 * minor_std / side) - 2,
        3 * np.abs(normal[:, 2]) - 2,
        3 * np.abs(axes[:, 2, 2]) * major_std / extent - 0.7,
        0.7 * compute_octaves(32 * deviations[..., 2].std(axis=1) / extent) - 2,
        1.5 * compute_octaves(distances[:, -1] / side) - 3,
        0.8 * compute_octaves(4 * sizes[neighbours].sum(axis=1) / side**2) - 3,
        4 * np.linalg.norm((centroids - centres[cell])[:, :2], axis=1) / extent - 1.3,
        0.5 * compute_octaves(16 * offset[:, 2] / side),
        0.6 * compute_octaves(16 * (offset * normal).sum(axis=1) * normal[:, 2] / side),
        0.9 * compute_octaves(16 * np.abs((offset * normal).sum(axis=1)) / side) - 1.7,
    ]
    actual = dequantise(features.codes[:, level * SHAPE_FEATURES : (level + 1) * SHAPE_FEATURES])
    assert distances.max() < 128
    assert np.abs(actual - np.transpose(expected).clip(-4 + STEP, 4 - STEP))[selected].max() < STEP
    mean, mean_square = (
        np.bincount(cell, intensity**power)[neighbours].sum(1) / sizes[neighbours].sum(1) for power in (1, 2)
    )
    np.testing.assert_allclose(features.intensity[selected, 2 * level], mean[selected], rtol=1e-5)
    np.testing.assert_allclose(
        features.intensity[selected, 2 * level + 1], np.sqrt(mean_square - mean**2)[selected], rtol=1e-4
    )


def test_heights_equal_those_of_brute_force(street):
    xyz = street[0]
    actual = dequantise(compute_point_features(xyz, None, VOXEL).codes[:, SHAPE_FEATURES * len(CELL_SIDES) :])
    z = xyz[:, 2] / VOXEL
    for level, side in enumerate(COLUMN_SIDES):
        rotated_columns = [compute_rotated_columns(xyz, rotation_index, side) for rotation_index in range(4)]
        for point in range(0, len(xyz), 211):
            columns = rotated_columns[get_rotation(xyz[point])]
            shifts = [(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
            neighbour_heights = [z[(columns == columns[point] + shift).all(axis=1)] - z[point] for shift in shifts]
            lows, highs = (
                sorted(extremum(heights) for heights in neighbour_heights if len(heights))
                for extremum in (np.min, np.max)
            )
            height_differences = np.array(
                [-lows[0], highs[-1], -lows[len(lows) // 2], highs[len(highs) // 2], neighbour_heights[4].max()]
            )
            expected = compute_octaves(2 * height_differences) * (0.5, 0.5, 0.4, 0.3, 0.5) - (2, 2, 1, 0.5, 1.5)
            assert actual[point, 5 * level : 5 * level + 5] == pytest.approx(expected, abs=STEP)


def test_context_is_the_mean_over_two_overlapping_columns(street):
    xyz = street[0]
    features = dequantise(compute_point_features(xyz, None, VOXEL).codes)
    for level, side in enumerate((16, 64)):
        half_columns = [compute_rotated_columns(xyz, rotation_index, side // 2) for rotation_index in range(4)]
        for point in range(0, len(xyz), 211):
            grids = [(half_columns[get_rotation(xyz[point])] + shift) // 2 for shift in (0, 1)]
            means = [features[(grid == grid[point]).all(axis=1)][:, AVERAGED].mean(axis=0) for grid in grids]
            expected = (1.5 * np.mean(means, axis=0)).clip(-4 + STEP, 4 - STEP)
            assert features[point, FIRST_CONTEXT + 16 * level :][:16] == pytest.approx(expected, abs=STEP)


@pytest.mark.parametrize("axis", range(3))
def test_axis_aligned_line_is_split_across_rotated_grids(axis):
    voxels = np.outer(np.arange(-40, 40), np.eye(3, dtype=int)[axis])
    row_groups = split_by_rotation(voxels)
    assert sorted(np.concatenate(row_groups)) == list(range(80)) and max(map(len, row_groups)) <= 40


def test_features_are_invariant_to_point_order_and_translation(street):
    xyz, intensity = street
    order = np.random.default_rng(0).permutation(len(xyz))
    translated_xyz = xyz + np.array([200_000, 1_700_000, -30]) * COLUMN_SIDES[-1] * VOXEL
    full_features = compute_point_features(xyz, intensity, VOXEL)
    assert_features_close(
        compute_point_features(translated_xyz[order], intensity[order], VOXEL),
        type(full_features)(*(array[order] for array in full_features)),
    )


@pytest.mark.parametrize("count", [1, 5, 200, 5000])
def test_points_beyond_reach_voxels_do_not_change_features(count, street):
    """This holds for any `count` of points within REACH_VOXELS."""
    rows = np.random.default_rng(count).choice(len(street[0]), count, replace=False)
    xyz, intensity = street[0][rows], street[1][rows]
    centre = np.median(xyz[:, 0])
    is_core = np.abs(xyz[:, 0] - centre) <= 2
    is_within_reach = np.abs(xyz[:, 0] - centre) <= 2 + REACH_VOXELS * VOXEL
    distant_xyz = street[0] + (centre + 2 + REACH_VOXELS * VOXEL - street[0][:, 0].min() + 0.001, 0, 0)
    full_features = compute_point_features(np.vstack([xyz, distant_xyz]), np.concatenate([intensity, street[1]]), VOXEL)
    crop_features = compute_point_features(xyz[is_within_reach], intensity[is_within_reach], VOXEL)
    assert is_core.any()
    assert_features_close(
        type(crop_features)(*(array[is_core[is_within_reach]] for array in crop_features)),
        type(crop_features)(*(array[:count][is_core] for array in full_features)),
    )


def test_features_are_invariant_to_180_degree_rotation(street):
    xyz, intensity = street
    rotated_xyz = xyz * (-1, -1, 1)
    assert_features_close(
        compute_point_features(rotated_xyz, intensity, VOXEL), compute_point_features(xyz, intensity, VOXEL)
    )
