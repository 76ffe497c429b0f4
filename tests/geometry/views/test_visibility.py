from dataclasses import replace

import numpy as np
import pytest

from pixpoint.geometry.views.projection import project
from pixpoint.geometry.views.visibility import Surface
from pixpoint.scene import Camera, View
from tests.support import SyntheticSite

VIEW = View("", Camera(400, 400, 400, 400, 200, 200), np.eye(3), np.zeros(3))


def generate_wall(half_side, depth, spacing=0.05):
    grid = np.indices((int(2 * half_side / spacing),) * 2).reshape(2, -1).T * spacing - half_side + spacing / 2
    return np.column_stack([grid, np.full(len(grid), depth)])


def compute_visible_mask(xyz, view=VIEW, max_distance=None):
    return np.isin(np.arange(len(xyz)), Surface(xyz).find_visible_points(view, max_distance).point)


def test_agrees_with_exact_ray_casting():
    site = SyntheticSite(3, size=(960, 540), views=6, length=24, spacing=0.07)
    predicted_count = true_count = true_positive_count = 0
    for view, visible in zip(site.views, Surface(site.xyz).iterate_visible_points(site.views), strict=True):
        truth = site.compute_true_visibility(view, tolerance=0.06)
        predicted_count, true_count, true_positive_count = (
            predicted_count + len(visible.point),
            true_count + truth.sum(),
            true_positive_count + truth[visible.point].sum(),
        )
        assert visible.uv == pytest.approx(project(view, site.xyz[visible.point])[0], abs=1e-3)
    assert true_positive_count / predicted_count > 0.94 and true_positive_count / true_count > 0.97


@pytest.mark.parametrize("unit", [0.01, 1, 1000])
def test_a_wall_occludes_what_is_behind_it_in_any_units(unit):
    near, far = generate_wall(1, 5), generate_wall(3, 10)
    is_visible = compute_visible_mask(np.vstack([near, far]) * unit)
    axis_distance = np.abs(far[:, :2]).max(axis=1)
    assert (
        is_visible[: len(near)].all()
        and is_visible[len(near) :][axis_distance > 2.1].all()
        and not is_visible[len(near) :][axis_distance < 1.85].any()
    )


def test_visibility_is_invariant_to_utm_offset_and_isolated_points():
    xyz, shift = np.vstack([generate_wall(1, 5), generate_wall(3, 10)]), np.array([500_000, 5_100_000, 400.0])
    xyz += np.random.default_rng(0).normal(0, 1e-3, xyz.shape)
    outliers = np.array([[0.1, 0.1, 2], [4e4, 0, 10], [0, -3e4, -500], [1e6, 1e6, 1e6]])
    is_visible_after_shift = compute_visible_mask(np.vstack([xyz, outliers]) + shift, replace(VIEW, centre=shift))
    assert (is_visible_after_shift[: len(xyz)] == compute_visible_mask(xyz)).mean() > 0.9995


def test_max_distance_limits_distance_not_depth():
    xyz = generate_wall(2, 5)
    assert (compute_visible_mask(xyz, max_distance=5.2) == (np.linalg.norm(xyz, axis=1) <= 5.2)).all()


@pytest.mark.parametrize("count", [1, 2, 13])
def test_tiny_clouds(count):
    assert compute_visible_mask(np.tile([0.0, 0, 3], (count, 1))).all()


def test_visibility_of_repeated_scans_is_invariant_to_order_and_unrelated_points():
    """The noise puts many point distances near the threshold for duplicates."""
    rng = np.random.default_rng(0)
    scan = rng.uniform((-2, -2, 4), (2, 2, 7), (4000, 3))
    xyz = np.concatenate([scan + rng.normal(0, 0.015, scan.shape) for _ in range(4)])
    is_visible = compute_visible_mask(xyz)
    order = rng.permutation(len(xyz))
    points_behind_camera = rng.uniform((-90, -50, -70), (30, 50, -20), (60_000, 3))
    assert 0.05 < is_visible.mean() < 0.95
    assert (
        compute_visible_mask(np.concatenate([xyz[order], points_behind_camera]))[: len(xyz)] == is_visible[order]
    ).mean() > 0.9995


def test_a_real_scan_is_mostly_visible_from_its_own_camera(real_data):
    from pixpoint.datasets.kitti.semantickitti import SemanticKitti, SemanticKittiSettings

    scene = SemanticKitti(real_data / "semantickitti", SemanticKittiSettings(window_frames=1)).scenes()[0]
    xyz = scene.read_cloud().xyz
    assert compute_visible_mask(xyz, scene.views[0]).sum() > 0.85 * project(scene.views[0], xyz)[1].sum()
