"""Duplicates and outliers do not change visibility, and small or sparse surfaces are not mistaken for them."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

from pixpoint.geometry.views.visibility import Surface
from tests.geometry.views.test_visibility import VIEW, compute_visible_mask, generate_wall

RNG = np.random.default_rng(0)
FAR_WALL = generate_wall(4, 10, 0.2) + RNG.uniform(-0.05, 0.05, (1600, 3)) * (1, 1, 0.1)
WALLS = np.vstack([generate_wall(1.21, 6, 0.2) + RNG.uniform(-0.05, 0.05, (144, 3)) * (1, 1, 0.1), FAR_WALL])


@pytest.mark.parametrize("jitter", [0, 1e-9, 1e-3])
@pytest.mark.parametrize("duplicate_count", [2, 3, 6, 16, 70, "uneven"])
def test_duplicates_are_visible_as_their_original_is(duplicate_count, jitter):
    rng = np.random.default_rng(1)
    counts = (
        rng.choice([1, 1, 2, 5, 40], len(WALLS))
        if duplicate_count == "uneven"
        else np.full(len(WALLS), duplicate_count)
    )
    original = rng.permutation(np.repeat(np.arange(len(WALLS)), counts))
    is_visible = compute_visible_mask(WALLS[original] + rng.uniform(-jitter, jitter, (len(original), 3)))
    expected = compute_visible_mask(WALLS)
    assert 0.7 < expected.mean() < 0.85
    assert (is_visible != expected[original]).mean() <= (0.005 if jitter else 0)


def test_duplicates_do_not_change_the_spacing():
    surface = Surface(np.tile(FAR_WALL, (20, 1)))
    assert np.median(surface.get_spacing(surface.find_visible_points(VIEW))) == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize(("count", "side"), [(3, 3), (12, 1), (20, 1), (30, 3), (100, 3), (200, 4), (1000, 8)])
@pytest.mark.parametrize("seed", range(3))
def test_outliers_neither_occlude_nor_reveal_points(count, side, seed):
    outliers = np.random.default_rng(seed).uniform(-side / 2, side / 2, (count, 3)) + (1, 0, 3)
    outliers = outliers[cKDTree(WALLS).query(outliers)[0] > 0.8]  # nearer ones count as part of the wall
    assert (
        compute_visible_mask(np.vstack([WALLS, outliers]))[: len(WALLS)] != compute_visible_mask(WALLS)
    ).mean() < 0.02


def compute_visible_fractions(occluder, half_width, half_height):
    """Return the visible fractions of the centre of FAR_WALL and of `occluder`."""
    is_visible = compute_visible_mask(np.vstack([FAR_WALL, occluder]))
    is_central = (np.abs(FAR_WALL[:, :2]) < (half_width, half_height)).all(axis=1)
    return is_visible[: len(FAR_WALL)][is_central].mean(), is_visible[len(FAR_WALL) :].mean()


def test_small_isolated_surface_is_not_treated_as_duplicates():
    assert compute_visible_fractions(generate_wall(0.25, 2), 1, 1) == (0, 1)


def test_a_sparse_roof_occludes_dense_ground():
    assert compute_visible_fractions(generate_wall(4, 5, 1.0), 3, 3)[0] == 0


def test_a_crown_occludes_though_it_is_sparser_than_the_ground():
    crown = np.random.default_rng(0).uniform(-2, 2, (2000, 3)) + (0, 0, 6)
    assert compute_visible_fractions(crown, 2, 2)[0] < 0.02


def test_wires_and_sparse_rings_are_visible_and_occlude_little():
    x = np.arange(-2, 2, 0.02)
    lines = np.vstack([np.column_stack([x, np.full(200, y), np.full(200, 5)]) for y in (-1.03, 0.02, 0.97)])
    wall_fraction, line_fraction = compute_visible_fractions(
        lines + np.random.default_rng(0).normal(0, 2e-3, lines.shape), 4, 4
    )
    assert wall_fraction > 0.98 and line_fraction == 1


@pytest.mark.parametrize("background", [FAR_WALL, FAR_WALL[:0]], ids=["before a wall", "alone"])
@pytest.mark.parametrize("count", [2, 3, 9])
def test_each_point_of_a_tiny_object_has_its_own_result(count, background):
    border_points = np.column_stack([np.linspace(0.471, 0.53, count), np.zeros(count), np.ones(count)])
    for xyz in (border_points, border_points * (-1, 1, 1)):
        assert (compute_visible_mask(np.vstack([xyz, background]))[:count] == (np.abs(xyz[:, 0]) < 0.5)).all()
