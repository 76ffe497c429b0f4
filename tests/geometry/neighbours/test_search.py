import numpy as np
import pytest
from scipy.spatial import cKDTree

from pixpoint.geometry.neighbours.neighbourhoods import (
    COLUMNS,
    LONGEST,
    NORMAL,
    SPREAD,
    estimate_spacing,
    fit_ellipsoids,
)
from pixpoint.geometry.neighbours.search import find_nearest_rows, map_neighbourhoods, query_nearest
from pixpoint.geometry.neighbours.traversal import query_ball
from pixpoint.geometry.neighbours.tree import build_tree, prune_tree

RNG = np.random.default_rng(0)
GRID = np.column_stack([np.indices((70, 70)).reshape(2, -1).T * 0.25, np.zeros(4900)])
CLOUDS = {
    "blob": RNG.normal(size=(6000, 3)) * (3, 1, 0.2),
    "grid": GRID + (500_000, 5_100_000, 400),
    "line": np.outer(np.arange(3000.0), (1, 2, 3)),
    "uneven": RNG.normal(size=(9000, 3)) * RNG.choice([1e-3, 1, 30], (9000, 1)),
    "strays": np.vstack([GRID, RNG.uniform(-1e5, 1e5, (7, 3))]),
    "repeats": np.vstack([np.ones((3000, 3)), np.repeat(GRID[:300], 5, axis=0)]),
    "few": RNG.random((5, 3)),
}


def find_neighbours(tree, count):
    neighbour_rows = np.full((len(tree.xyz), min(count, len(tree.xyz))), -1, np.int32)
    map_neighbourhoods(
        tree, count, lambda start, result_rows: np.copyto(neighbour_rows[start : start + len(result_rows)], result_rows)
    )
    return neighbour_rows


@pytest.mark.parametrize("count", [16, 50])
@pytest.mark.parametrize("name", CLOUDS)
def test_neighbours_match_scipy(name, count):
    tree = build_tree(CLOUDS[name])
    neighbour_rows = find_neighbours(tree, count)
    distances = np.linalg.norm(tree.xyz[neighbour_rows] - tree.xyz[:, None], axis=2)
    expected = cKDTree(tree.xyz).query(tree.xyz, neighbour_rows.shape[1])[0]
    assert (tree.xyz == CLOUDS[name][tree.order]).all() and (np.diff(np.sort(neighbour_rows, axis=1)) > 0).all()
    np.testing.assert_allclose(np.sort(distances, axis=1), expected, rtol=1e-3)
    np.testing.assert_allclose(distances[:, -1], expected[:, -1], rtol=1e-3)


@pytest.mark.parametrize("name", CLOUDS)
def test_nearest_matches_scipy(name):
    xyz = CLOUDS[name]
    rows = np.flatnonzero(xyz[:, 0] <= np.median(xyz[:, 0]))
    expected = cKDTree(xyz[rows]).query(xyz)[0]
    np.testing.assert_allclose(np.linalg.norm(xyz[find_nearest_rows(xyz, rows)] - xyz, axis=1), expected)
    assert ((query_nearest(build_tree(xyz[rows]), xyz, within=0.6)[:, 0] >= 0) == (expected < 0.6)).all()


@pytest.mark.parametrize("name", CLOUDS)
def test_principal_axes_match_lapack(name):
    tree = build_tree(CLOUDS[name])
    neighbour_rows, descriptors = find_neighbours(tree, 16), np.empty((len(tree.xyz), COLUMNS), np.float32)
    fit_ellipsoids(tree.xyz, 0, neighbour_rows, descriptors)
    centred = tree.xyz[neighbour_rows] - tree.xyz[neighbour_rows].mean(axis=1, keepdims=True)
    moments = centred.transpose(0, 2, 1) @ centred / neighbour_rows.shape[1]
    values = np.linalg.eigvalsh(moments)
    tolerance = 1e-5 * values[:, 2:] + 1e-18
    assert (np.abs(descriptors[:, SPREAD : SPREAD + 3].astype(float) ** 2 - values) <= tolerance).all()
    for column, value in ((NORMAL, values[:, :1]), (LONGEST, values[:, 2:])):
        axis = descriptors[:, column : column + 3]
        np.testing.assert_allclose(np.linalg.norm(axis, axis=1), 1, rtol=1e-5)
        assert (np.abs(np.einsum("nij,nj->ni", moments, axis) - value * axis) <= tolerance).all()


def test_estimated_spacing():
    assert estimate_spacing(build_tree(GRID)) == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize("name", CLOUDS)
def test_pruned_tree_returns_only_kept_points(name):
    tree = build_tree(CLOUDS[name])
    is_kept = (tree.xyz[:, 0] <= np.median(tree.xyz[:, 0])) & (np.arange(len(tree.xyz)) % 3 == 0)
    pruned, reference = prune_tree(tree, is_kept), cKDTree(tree.xyz[is_kept])
    assert (pruned.xyz == tree.xyz[pruned.order]).all() and (pruned.order == np.flatnonzero(is_kept)).all()
    distances = np.linalg.norm(pruned.xyz[find_neighbours(pruned, 16)[:, -1]] - pruned.xyz, axis=1)
    np.testing.assert_allclose(distances, reference.query(pruned.xyz, [min(16, reference.n)])[0][:, 0], rtol=1e-6)
    result_rows = np.empty(len(tree.xyz), np.int32)
    for centre in tree.xyz[::500]:
        count = query_ball(pruned, tuple(centre), 0.9, result_rows)
        assert result_rows[:count].tolist() == sorted(reference.query_ball_point(centre, 0.9))
