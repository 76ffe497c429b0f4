"""`align` and `check` must recover known rotations that are added to the cameras."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from pixpoint.alignment.corrections import find_corrections, sample_rays
from pixpoint.alignment.export import find_colmap_lens, write_model
from pixpoint.alignment.point_attributes import PointAttributeRenderer
from pixpoint.alignment.search import rotate_view
from pixpoint.datasets.kitti.semantickitti import SemanticKitti, SemanticKittiSettings
from pixpoint.formats.cameras import CameraSource, read_views
from pixpoint.formats.cameras.colmap import read_colmap, write_colmap
from pixpoint.formats.clouds import read_cloud
from pixpoint.formats.images import read_image
from pixpoint.geometry.views.projection import project
from pixpoint.scene import Camera, Cloud, View
from tests.formats.cameras.exports import write_e57
from tests.support import SyntheticSite, run_command, write_las

ORIGIN = np.array([500_000.0, 4_000_000, 100])
CAMERA = Camera(200, 150, 200, 200, 101, 74)
WAVES = np.random.default_rng(0).normal(0, 2.5, (2, 12))


def compute_texture(xyz):
    return np.tanh(np.sin((xyz - ORIGIN)[..., :2] @ WAVES + np.arange(12)).sum(axis=-1))


def generate_yard():
    """Return a flat cloud whose only signal is intensity, which is low where the images are bright."""
    xy = np.random.default_rng(1).uniform(-9, 9, (40_000, 2))
    xyz = np.column_stack([xy, np.zeros(len(xy))]) + ORIGIN
    return Cloud(xyz, intensity=(20_000 - 9000 * compute_texture(xyz)).astype(np.uint16))


def render_image(directory, name, camera, centre, heading=0, tilt=180):
    view = View(name, camera, Rotation.from_euler("zx", (heading, tilt), degrees=True).as_matrix(), ORIGIN + centre)
    rows, columns = np.mgrid[: camera.height, : camera.width] + 0.5
    x, y = (columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy
    components = (np.sin(x) * np.cos(y), np.sin(y), np.cos(x) * np.cos(y)) if camera.wraps else (x, y, np.ones_like(x))
    rays = np.stack(components, axis=-1) @ view.rotation
    ground = view.centre - rays * centre[2] / np.minimum(rays[..., 2:], -1e-3)
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((120 + 70 * compute_texture(ground)).astype(np.uint8)).save(directory / name)
    return replace(view, image=directory / name)


def make_rotation(*degrees):
    return Rotation.from_rotvec(degrees, degrees=True)


def compute_pose_errors(views, others):
    residuals = [view.rotation @ other.rotation.T for view, other in zip(views, others, strict=True)]
    return np.degrees(Rotation.from_matrix(residuals).magnitude())


@pytest.fixture
def write_site(tmp_path):
    """Writes the yard, with `rotations` added to the cameras. Returns the true views and the arguments."""

    def write_files(*rotations):
        cloud = generate_yard()
        write_las(
            tmp_path / "cloud.las", cloud.xyz, intensity=cloud.intensity, classification=2 + (cloud.xyz[:, 0] % 2 > 1)
        )
        names = [f"{'ab'[n % 2]}/{n}.png" for n in range(len(rotations))]
        views = [
            render_image(tmp_path / "images", name, CAMERA, (n - 1.5, 0, 12), 70 * n) for n, name in enumerate(names)
        ]
        (tmp_path / "model").mkdir(exist_ok=True)
        write_colmap(
            tmp_path / "model", [rotate_view(view, error) for view, error in zip(views, rotations, strict=True)]
        )
        files = {"cloud": "cloud.las", "cameras": "model", "images": "images"}
        (tmp_path / "dataset.yaml").write_text(json.dumps({"classes": {"a": [2], "b": [3]}, "scenes": [files]}))
        return views, [argument for key, name in files.items() for argument in (f"--{key}", tmp_path / name)]

    return write_files


def read_corrections(output_directory):
    with (output_directory / "corrections.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("rotations", "bases"),
    [
        ([make_rotation(2, -1, 2)] * 3 + [make_rotation(0, 1, -1)], ["rig"] * 3 + ["photograph"]),
        pytest.param([make_rotation(1, 1, 0), make_rotation(0, -2, 1)] * 2, ["sensor"] * 4, marks=pytest.mark.slow),
        pytest.param(
            [make_rotation(3, 0, 0), make_rotation(0, -2, 1), make_rotation(0.5, 0, 0)],
            ["photograph"] * 3,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_rotated_cameras_are_corrected(rotations, bases, write_site, tmp_path):
    views, arguments = write_site(*rotations)
    run_command("align", *arguments, "--out", tmp_path / "out").assert_success()
    aligned, rows = read_colmap(tmp_path / "out"), read_corrections(tmp_path / "out")
    assert [(view.name, view.camera.cx) for view in aligned] == [(view.name, 101) for view in views]
    assert np.array([view.centre for view in aligned]) == pytest.approx(
        np.array([v.centre for v in views]), abs=1e-6, rel=0
    )
    assert compute_pose_errors(aligned, views).max() < 0.15
    assert [row["basis"] for row in rows] == bases
    assert [float(row["degrees"]) for row in rows] == pytest.approx(
        [np.degrees(t.magnitude()) for t in rotations], abs=0.15
    )
    assert len(list((tmp_path / "out/before-after").iterdir())) == len(rotations)


def test_ignore_colour_corrects_the_poses_that_coloured_the_cloud(write_site, tmp_path):
    (view,), arguments = write_site(error := make_rotation(1, -1, 0))
    cloud = generate_yard()
    uv, is_inside = project(rotate_view(view, error), cloud.xyz)
    grey = np.zeros(len(cloud), np.uint16)
    grey[is_inside] = read_image(view)[uv[is_inside, 1].astype(int), uv[is_inside, 0].astype(int), 0]
    write_las(tmp_path / "cloud.las", cloud.xyz, intensity=cloud.intensity, red=grey, green=grey, blue=grey)
    run_command("align", *arguments, "--out", tmp_path / "out", "--ignore-colour").assert_success()
    assert compute_pose_errors(read_colmap(tmp_path / "out"), [view]).max() < 0.15


def test_good_poses_and_images_of_another_site_change_nothing(write_site, tmp_path):
    views, arguments = write_site(*[make_rotation(0, 0, 0)] * 2)
    assert "not clearly off" in run_command("align", *arguments, "--out", tmp_path / "out").assert_success().text
    assert compute_pose_errors(read_colmap(tmp_path / "out"), views).max() < 1e-6
    for view in views:
        Image.open(view.image).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(view.image)
    assert (
        "2 of 2 cameras the data cannot tell"
        in run_command("align", *arguments, "--out", tmp_path / "out").assert_success().text
    )
    assert compute_pose_errors(read_colmap(tmp_path / "out"), views).max() < 1e-6
    assert [row["degrees"] for row in read_corrections(tmp_path / "out")] == ["", ""]


def test_no_input_is_overwritten_and_bad_input_is_named(write_site, tmp_path):
    _, arguments = write_site(make_rotation(0, 0, 0))
    run_command("align", *arguments, "--out", tmp_path / "model").assert_input_error("never overwritten")
    run_command("align", *arguments, "--out", tmp_path).assert_input_error("in its way")
    run_command("align", *arguments, "--out", tmp_path / "out", "--per", "rigs").assert_input_error("'rig'")
    run_command("align", *arguments[:4], "--out", tmp_path / "out").assert_input_error("--images")
    write_las(tmp_path / "cloud.las", generate_yard().xyz - ORIGIN)
    run_command("align", *arguments, "--out", tmp_path / "out").assert_input_error("no camera sees")
    assert not (tmp_path / "out").exists()


def test_check_gives_the_error_in_degrees_and_pixels(write_site, tmp_path):
    write_site(*[make_rotation(0, 0, 0)] * 2)
    text = run_command("check", tmp_path / "dataset.yaml", "--out", tmp_path / "check").assert_success().text
    assert "Error of the poses" in text and "misaligned" not in text
    write_site(*[make_rotation(0, 2, 0)] * 2)  # 2 degrees are 7 px at the image centre
    text = run_command("check", tmp_path / "dataset.yaml", "--out", tmp_path / "check").assert_success().text
    degrees, pixels = re.search(r"Warning.*misaligned, by ([\d.]+)° \(([\d.]+) px\)", text).groups()
    assert float(degrees) == pytest.approx(2, abs=0.2) and float(pixels) == pytest.approx(7.4, abs=0.8)


def test_a_rotated_panorama_is_corrected(tmp_path):
    view = render_image(tmp_path, "sphere.png", Camera.panorama(720, 360), (0, 0, 5), tilt=90)
    [correction] = find_corrections(
        PointAttributeRenderer(generate_yard()), [rotate_view(view, make_rotation(1, -2, 1.5))]
    )
    assert compute_pose_errors([correction.corrected], [view]) < 0.15


@pytest.mark.slow
def test_geometry_without_intensity_aligns_a_street(tmp_path):
    street = SyntheticSite(0, size=(240, 180), views=4, spacing=0.08)
    views = [replace(view, image=tmp_path / view.name) for view in street.views]
    for view in views:
        Image.fromarray(street.render_image_and_mask(view)[0]).save(view.image)
    corrections = find_corrections(
        PointAttributeRenderer(Cloud(street.xyz)), [rotate_view(view, make_rotation(-1, 2, 2)) for view in views], "rig"
    )
    assert compute_pose_errors([correction.corrected for correction in corrections], views).max() < 0.25


def test_a_lens_that_colmap_lacks_is_fitted():
    camera = Camera(4000, 3000, 3500, 3501, 2010, 1490, radial=(-0.1, 0.05, -0.02, 0.01), tangential=(1e-3, -2e-3))
    view = View("", camera, np.eye(3), np.zeros(3))
    fitted_camera, pixel_error = find_colmap_lens(view)
    rays = sample_rays(camera)
    assert len(fitted_camera.radial) == 3 and pixel_error < 0.1
    assert project(replace(view, camera=fitted_camera), rays)[0] == pytest.approx(project(view, rays)[0], abs=0.1)


def test_the_images_of_an_e57_are_exported_with_the_model(tmp_path):
    write_e57(path := tmp_path / "scan.e57", make_rotation(0, 0, 30), (1.0, 2.0, 3.0))
    sphere, _ = views = read_views(CameraSource(path), path)
    write_model(views, tmp_path / "out")
    written = read_views(CameraSource(tmp_path / "out", images=tmp_path / "out/images"), path, every_image=True)[0]
    point = np.array([[4.0, 5, 6]])
    assert project(written, point)[0] == pytest.approx(project(sphere, point)[0] + (0, 4))  # 4 rows fill up each pole
    assert read_image(written)[[1, 24], 0, 0] == pytest.approx([0, 255], abs=40)


@pytest.mark.slow
def test_rotations_are_corrected_on_a_real_drive_and_flight(real_data):
    drive = SemanticKitti(real_data / "semantickitti", SemanticKittiSettings()).scenes()[-1]
    corrections = find_corrections(
        PointAttributeRenderer(drive.read_cloud()),
        [rotate_view(view, make_rotation(2, -1, 2)) for view in drive.views],
        "rig",
    )
    assert compute_pose_errors([correction.corrected for correction in corrections], drive.views).max() < 0.25
    directory = real_data / "brighton-beach"
    views = read_views(CameraSource(directory / "sparse", images=directory / "images"), directory / "model.laz")[::6]
    errors = [make_rotation(3, 0, 0), make_rotation(0, 0, 0), make_rotation(-1, 1, -2)]
    corrections = find_corrections(
        PointAttributeRenderer(read_cloud(directory / "model.laz")), list(map(rotate_view, views, errors))
    )
    assert compute_pose_errors([correction.corrected for correction in corrections], views).max() < 0.25
