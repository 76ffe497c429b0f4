import numpy as np
import pycolmap
import pytest

from pixpoint.formats.cameras.colmap_models import COLMAP_MODELS, convert_from_colmap_model
from pixpoint.geometry.views.projection import compute_camera_distances, compute_pixels_per_unit, project
from pixpoint.scene import Camera, View

PARAMETER_VALUES = {"f": 500, "fx": 500, "fy": 520, "cx": 322, "cy": 236, "omega": 0.9, "k1": -0.08, "k2": 0.02}


def make_view_at_origin(camera):
    return View("", camera, np.eye(3), np.zeros(3))


@pytest.mark.parametrize("model", COLMAP_MODELS)
def test_every_colmap_model_agrees_with_colmap(model):
    if not hasattr(pycolmap.CameraModelId, model):
        pytest.skip(f"this pycolmap has no {model}")
    rng = np.random.default_rng(0)
    parameters = [PARAMETER_VALUES.get(name, rng.uniform(-2e-3, 2e-3)) for name in COLMAP_MODELS[model][1].split()]
    points = np.vstack([rng.uniform((-1, -1, 1.5), (1, 1, 4), (500, 3)), (0, 0, 1)])
    uv, inside = project(make_view_at_origin(convert_from_colmap_model(model, 640, 480, parameters, "")), points)
    expected = pycolmap.Camera(model=model, width=640, height=480, params=parameters).img_from_cam(points)
    assert uv[inside] == pytest.approx(expected[inside], abs=1e-6)
    assert (inside == ((expected >= 0) & (expected < (640, 480))).all(axis=1)).all()


@pytest.mark.parametrize("seed", range(20))
def test_distortion_never_maps_an_out_of_view_ray_into_the_image(seed):
    rng = np.random.default_rng(seed)
    radial = tuple(rng.uniform(-0.4, 0.2, rng.integers(4)))
    kind = ["pinhole", "equidistant"][seed % 2]
    view = make_view_at_origin(
        Camera(640, 480, 500, 500, 320, 240, radial=radial, tangential=(0.002, -0.003), projection=kind)
    )
    angles, azimuth = np.linspace(0, np.pi, 5000), rng.uniform(0, 2 * np.pi)
    rays = np.stack([np.sin(angles) * np.cos(azimuth), np.sin(angles) * np.sin(azimuth), np.cos(angles)], axis=1)
    inside = project(view, rays)[1]
    assert inside[0] and (np.diff(inside.astype(int)) <= 0).all()


def test_fisheye_projects_rays_beyond_90_degrees():
    view = make_view_at_origin(Camera(1000, 1000, 280, 280, 500, 500, projection="equidistant"))
    uv, inside = project(view, np.array([[np.sin(1.7), 0, np.cos(1.7)], [0, 0, -1]]))
    assert inside.tolist() == [True, False] and uv[0, 0] == pytest.approx(500 + 280 * 1.7)


def test_panorama_projects_every_direction():
    view = make_view_at_origin(Camera.panorama(800, 400))
    uv = project(view, np.array([[0, 0, 2], [3, 0, 0], [-1, 0, 0], [0, -1, 1], [1e-3, 0, -1], [-1e-3, 0, -1]]))[0]
    expected = [[400, 200], [600, 200], [200, 200], [400, 100], [799.873, 200], [0.127, 200]]
    assert uv == pytest.approx(np.array(expected), abs=1e-3)
    seam_and_poles = np.array([[0, 0, -1], [-1e-17, 0, -1], [1e-9, 0, -1], [0, 1, 0], [0, -1, 0]])
    uv, inside = project(view, seam_and_poles)
    assert inside.all() and (uv.astype(np.float32) < (800, 400)).all()


def test_partial_panorama_may_span_the_seam():
    """The camera covers the azimuths from 90° to 270°."""
    view = make_view_at_origin(Camera(400, 200, 400 / np.pi, 400 / np.pi, -200, 100, projection="spherical"))
    uv, inside = project(view, np.array([[1, 0, -1], [-1, 0, -1], [0, 0, 1], [0, 5, -1]]))
    assert inside.tolist() == [True, True, False, False] and uv[:2, 0] == pytest.approx([100, 300])


def test_orthographic_projection_is_independent_of_depth():
    view = make_view_at_origin(Camera(100, 80, 5, 4, 50, 40, skew=1, projection="orthographic"))
    points = np.array([[2, 3, 1], [2, 3, 900], [2, 3, -7]])
    assert project(view, points)[0].tolist() == [[63, 52]] * 3
    assert compute_pixels_per_unit(view.camera, compute_camera_distances(view, points)).tolist() == [5] * 3


@pytest.mark.parametrize("camera", [Camera(640, 480, 500, 500, 320, 240), Camera.panorama(800, 400)])
def test_pixels_per_unit_matches_finite_difference(camera):
    points = np.array([[0, 0, 7], [1e-3, 0, 7]])
    uv = project(make_view_at_origin(camera), points)[0]
    assert compute_pixels_per_unit(
        camera, compute_camera_distances(make_view_at_origin(camera), points)
    ) == pytest.approx(1e3 * (uv[1, 0] - uv[0, 0]))
