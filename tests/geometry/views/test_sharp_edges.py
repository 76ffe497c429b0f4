"""Against exact ray casting with no tolerance, under every projection."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pixpoint.datasets.demo.rendering import look_at
from pixpoint.datasets.demo.solids import BOX, Solid, Solids
from pixpoint.geometry.views.projection import project
from pixpoint.geometry.views.visibility import Surface
from pixpoint.scene import Camera

CAR_POSITIONS = [(x, y) for x in (-4, 0, 4) for y in (-2.4, 2.4)]
CAR_HEIGHTS = [1.4, 1.8, 1.65, 1.45, 2.1, 1.7]
CARS = [
    Solid(BOX, (*position, height / 2 - 0.05), (1.4, 0.8, height / 2 + 0.05))
    for position, height in zip(CAR_POSITIONS, CAR_HEIGHTS, strict=True)
]
YARD = Solids([Solid(BOX, (0, 0, -0.1), (7, 5, 0.1)), *CARS])
PINHOLE = Camera(960, 540, 500, 500, 480, 270)
CAMERA_CENTRE = np.array([-6.8, 0.3, 1.55])
VIEWS = {
    "street": look_at("", PINHOLE, CAMERA_CENTRE, 0.05, 0),
    "distorted": look_at("", replace(PINHOLE, radial=(-0.1, 0.01), cx=200), CAMERA_CENTRE, 0.3, -0.1),
    "drone": look_at("", Camera(5280, 3956, 3700, 3700, 2640, 1978), np.array([-9, 9, 25.0]), -0.7, -1.1),
    "fisheye": look_at(
        "", Camera(800, 800, 230, 230, 400, 400, projection="equidistant"), CAMERA_CENTRE / (4, 1, 1), 1, 0
    ),
    "panorama": look_at("", Camera.panorama(2000, 1000), CAMERA_CENTRE / (4, 1, 1), -1, 0),
    "panorama with a car at its pole": look_at("", Camera.panorama(1000, 500), CAMERA_CENTRE / (9, 1, 1), 1.5, -1.4),
    "orthophoto": look_at(
        "", Camera(300, 200, 20, 20, 150, 100, 2, projection="orthographic"), CAMERA_CENTRE * 0, 0.4, -0.9
    ),
}


@cache
def generate_yard(noise):
    rng = np.random.default_rng(0)
    exact = YARD.sample(0.05, rng)[0]
    exact = exact[exact[:, 2] > -1e-9]
    measured = exact + rng.normal(0, noise, exact.shape)
    return exact, measured, Surface(measured)


def cast_visibility_rays(view, xyz):
    # Rays from very far away are parallel.
    origin = view.centre - 1e5 * view.rotation[2] if view.camera.projection == "orthographic" else view.centre
    distances = np.linalg.norm(xyz - origin, axis=1)
    return project(view, xyz)[1] & (YARD.cast(origin, (xyz - origin) / distances[:, None])[1] > distances - 1e-6)


@pytest.mark.parametrize("noise", [0, 0.005])
@pytest.mark.parametrize("name", VIEWS)
def test_precision_and_recall(name, noise):
    exact, measured, surface = generate_yard(noise)
    correspondences = surface.find_visible_points(VIEWS[name])
    is_truly_visible = cast_visibility_rays(VIEWS[name], exact)
    true_positive_count = is_truly_visible[correspondences.point].sum()
    assert (
        true_positive_count / len(correspondences.point) > 0.98 and true_positive_count / is_truly_visible.sum() > 0.97
    )
    assert len(np.unique(correspondences.point)) == len(correspondences.point)
    np.testing.assert_allclose(correspondences.uv, project(VIEWS[name], measured[correspondences.point])[0], atol=1e-3)


def test_max_distance_does_not_apply_to_an_orthophoto():
    surface = generate_yard(0)[2]
    assert np.array_equal(
        surface.find_visible_points(VIEWS["orthophoto"], 1).point,
        surface.find_visible_points(VIEWS["orthophoto"]).point,
    )


def test_all_points_of_an_enclosing_sphere_are_visible_in_a_panorama():
    room = np.random.default_rng(0).normal(size=(20_000, 3))
    room = np.vstack([room, np.eye(3), -np.eye(3), [[1, 1, 1], [1, 0, -1]]])
    room /= np.linalg.norm(room, axis=1, keepdims=True)
    view = replace(VIEWS["panorama"], centre=np.zeros(3))
    for rotation in (np.eye(3), Rotation.from_rotvec([0.3, 1, 2]).as_matrix()):
        correspondences = Surface(np.vstack([3 * room, 5 * room])).find_visible_points(replace(view, rotation=rotation))
        assert (correspondences.point < len(room)).sum() == len(room) and len(correspondences.point) < 1.01 * len(room)


@pytest.mark.parametrize("name", ["street", "drone", "orthophoto"])
def test_visibility_is_invariant_to_origin_extent_and_point_order(name):
    _, measured, surface = generate_yard(0.005)
    rng = np.random.default_rng(1)
    shift = np.array([500_123.4, 5_100_567.8, 400.9])
    order = rng.permutation(len(measured))
    distant_points = measured[::7] * 3 + (200, 0, -30)
    extended_surface = Surface(np.vstack([measured[order], distant_points]) + shift)
    points = extended_surface.find_visible_points(replace(VIEWS[name], centre=VIEWS[name].centre + shift)).point
    differing = np.setxor1d(order[points[points < len(order)]], surface.find_visible_points(VIEWS[name]).point)
    assert len(differing) <= 3


def test_the_layers_of_overlapping_scans_do_not_occlude_each_other():
    rng = np.random.default_rng(0)
    y = np.arange(-2, 2, 0.02)
    rings = [np.column_stack([0 * y + x, y, 0 * y + rng.uniform(0, 0.03)]) for x in rng.uniform(4, 12, 120)]
    road = np.vstack(rings) + rng.normal(0, 2e-3, (24_000, 3))
    view = look_at("", PINHOLE, np.array([0, 0, 1.6]), 0, 0)
    assert len(Surface(road).find_visible_points(view).point) > 0.97 * len(road)
