"""The exports of each program, against pixels that another library or the program itself computed."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pycolmap
import pyproj
import pytest
from scipy.spatial.transform import Rotation

from pixpoint.errors import InputError
from pixpoint.formats.cameras import CameraSource, read_cameras, read_views
from pixpoint.formats.cameras.calibrations import read_calibration
from pixpoint.formats.cameras.colmap import read_colmap, write_colmap
from pixpoint.formats.cameras.colmap_models import convert_from_colmap_model
from pixpoint.geometry.views.projection import project
from pixpoint.scene import Camera, View
from tests.formats.cameras import exports
from tests.formats.cameras.exports import EXPORTS, POINTS, POSES, compute_true_pixels, write_project
from tests.formats.test_corrupted_text import corrupt


def read_views_near(path, point, tmp_path, **options):
    """Return the views of `path` by name, for a cloud centred on `point`."""
    np.savetxt(tmp_path / "cloud.txt", POINTS + point)
    return {view.name: view for view in read_cameras(CameraSource(path, **options), tmp_path / "cloud.txt")}


def assert_true_pixels(path, directory):
    views = read_views(CameraSource(path, images=directory / "images"), directory / "cloud.txt", every_image=True)
    assert [view.image.name for view in views] == list(POSES)
    for view in views:
        assert project(view, POINTS)[0] == pytest.approx(compute_true_pixels(view.image.name), abs=1e-6)


@pytest.mark.parametrize("export", EXPORTS)
def test_file_or_the_directory_gives_the_true_pixels(export, tmp_path):
    files = {name: "\ufeff" + text.replace("\n", "\r\n\r\n") for name, text in export().items()}
    for path in (write_project(tmp_path, files), tmp_path):
        assert_true_pixels(path, tmp_path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("export", EXPORTS)
def test_corrupted_export_is_valid_or_rejected_with_its_path(export, tmp_path):
    files = export()
    path = write_project(tmp_path, files)
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(100):
        path.write_text(text := corrupt(next(iter(files.values())), rng), encoding="utf-8")
        try:
            views = read_cameras(CameraSource(path), tmp_path / "cloud.txt")
        except InputError as error:
            rejected_count += 1
            assert str(tmp_path) in str(error), text
            continue
        for view in views:
            assert view.rotation @ view.rotation.T == pytest.approx(np.eye(3)) and view.centre.shape == (3,), text
            project(view, POINTS)
    assert rejected_count > 20


@pytest.mark.parametrize(
    ("export", "old", "new", "cause"),
    [
        (exports.make_opensfm_export, "brown", "dual", "'dual' lenses"),
        (exports.make_nerfstudio_export, '"w"', '"camera_model": "FISHEYE624", "w"', "FISHEYE624"),
        (exports.make_nerfstudio_export, 'm": [[1.0, 0.0, 0.0, 0.0]', 'm": [[1.0, 0.0, 0.0, 0.1]', "before or after"),
        (exports.make_nerfstudio_export, '"w"', '"ftheta_p0": 0, "w"', "ftheta_p0"),
        (exports.make_nerfstudio_export, '"w"', '"equirectangular": true, "w"', "equirectangular"),
        (exports.make_nerfstudio_export, "fl_", "focal_", "no focal length"),
        (exports.make_nerfstudio_export, "frames", "cameras", "transforms.json, or"),
        (exports.make_pix4d_export, "camera matrix", "polynomial", "fisheye"),
        (exports.make_pix4d_export, "b.jpg 60 80\n", "", "line 15"),
        (exports.make_realitycapture_xmp, "brown3t2", "division", "Division"),
    ],
)
def test_unsupported_export_error_names_the_cause(export, old, new, cause, tmp_path):
    path = write_project(tmp_path, {name: text.replace(old, new) for name, text in export().items()})
    with pytest.raises(InputError, match=cause):
        read_cameras(CameraSource(path), tmp_path / "cloud.txt")


def test_realitycapture_needs_a_size_and_takes_realityscans_header(tmp_path):
    text = (
        exports.make_realitycapture_csv()["cameras.csv"]
        .replace("heading", "yaw")
        .replace(",f,px,py", ",f_35mm,px_norm,py_norm")
    )
    path = write_project(tmp_path, {"export/cameras.csv": "Site 4\n" + text.replace(",", ";").replace("0.", "0,")})
    assert_true_pixels(path, tmp_path)
    with pytest.raises(InputError, match="--images"):
        read_cameras(CameraSource(path), tmp_path / "cloud.txt")


@pytest.mark.parametrize("with_tie_points", [False, True])
def test_nerfstudio_poses_match_the_cloud_before_or_after_applied_transform(with_tie_points, tmp_path):
    applied_transform = np.array([[1.0, 0, 0, 30], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    rotated = POINTS @ applied_transform[:3, :3].T + applied_transform[:3, 3]
    document = json.loads(exports.make_nerfstudio_export(applied_transform)["transforms.json"])
    if with_tie_points:
        np.savetxt(tmp_path / "ties.txt", rotated[::2])
        document["ply_file_path"] = "ties.txt"
    path = write_project(tmp_path, {"transforms.json": json.dumps(document)})
    assert_true_pixels(path, tmp_path)
    np.savetxt(tmp_path / "cloud.txt", rotated)
    view = read_cameras(CameraSource(path), tmp_path / "cloud.txt")[1]
    assert project(view, rotated)[0] == pytest.approx(compute_true_pixels("b.jpg")) and view.image.name == "b.jpg"


@pytest.mark.parametrize("model_format", ["text", "binary", "text without tie points"])
def test_nerfstudio_transform_is_implicit_beside_a_colmap_model(model_format, tmp_path):
    """The cameras see the whole cloud in either frame. Without tie points, the poses are written untransformed."""
    has_tie_points = model_format != "text without tie points"
    applied_transform = np.eye(4)[[1, 0, 2, 3]] * (1, 1, -1, 1) if has_tie_points else None
    document = json.loads(exports.make_nerfstudio_export(applied_transform)["transforms.json"])
    del document["applied_transform"]
    path = write_project(tmp_path, {"transforms.json": json.dumps(document)})
    (directory := tmp_path / "colmap/sparse/0").mkdir(parents=True)
    intrinsics = Camera(60, 80, 50, 50, 30, 40)
    write_colmap(directory, [View(f"{index}.jpg", intrinsics, *pose) for index, pose in enumerate(POSES.values())])
    if has_tie_points:
        rows = (f"{index} {exports.format_numbers(point)} 0 0 0 0\n" for index, point in enumerate(POINTS[::2], 1))
        (directory / "points3D.txt").write_text("".join(rows))
    if model_format == "binary":
        pycolmap.Reconstruction(str(directory)).write_binary(str(directory))
    assert_true_pixels(path, tmp_path)


@pytest.mark.parametrize(
    ("intrinsics", "expected_uv"),
    [
        ({"latlong": True}, (500, 200 + 400 * np.arctan(0.5 / np.sqrt(2)) / np.pi)),
        ({"x_fov": 90}, (800, 400)),
        ({"camera_angle_y": np.pi / 2}, (600, 300)),
        ({"camera_angle_x": 2 * np.arctan(2), "y_fov": 2 * np.degrees(np.arctan(2))}, (600, 250)),
    ],
)
def test_instant_ngp_intrinsics_keys(intrinsics, expected_uv, tmp_path):
    frame = {"file_path": "a.png", "transform_matrix": np.eye(4).tolist()}
    (tmp_path / "transforms.json").write_text(json.dumps({"w": 800, "h": 400, "frames": [frame]} | intrinsics))
    view = read_views_near(tmp_path / "transforms.json", 0, tmp_path)["a.png"]
    assert project(view, np.array([[1 - 1e-9, -0.5 + 1e-9, -1]]))[0][0] == pytest.approx(expected_uv)


def write_rig_model(directory):
    """Two rigs, one with an IMU and an unposed camera. images.txt has stale identity poses."""
    rng = np.random.default_rng(0)
    poses = [exports.format_numbers(Rotation.random(rng=rng).as_quat(), rng.normal(size=3)) for _ in range(4)]
    rows = {
        "cameras": [f"{index} PINHOLE 80 40 50 50 40 20" for index in (1, 2, 3, 4)],
        "rigs": [f"1 3 CAMERA 1 CAMERA 2 1 {poses[0]} CAMERA 4 0", f"2 2 IMU 1 CAMERA 3 1 {poses[1]}"],
        "frames": [f"1 1 {poses[2]} 2 CAMERA 1 7 CAMERA 2 5", f"2 2 {poses[3]} 2 IMU 1 7 CAMERA 3 9"],
        "images": [f"{image} 1 0 0 0 0 0 0 {camera} {image}.jpg\n" for image, camera in ((7, 1), (5, 2), (9, 3))],
        "points3D": [],
    }
    for name, lines in rows.items():
        (directory / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


def test_colmap_rig_poses_match_pycolmap(tmp_path):
    write_rig_model(tmp_path)
    model, views = pycolmap.Reconstruction(str(tmp_path)), read_colmap(tmp_path)
    assert len(views) == 3
    for view in views:
        image = model.find_image_with_name(view.name)
        assert view.rotation == pytest.approx(image.cam_from_world().rotation.matrix())
        assert view.centre == pytest.approx(image.projection_center())


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("frames", "CAMERA 2 5", "CAMERA 2", "frames.txt, line 1: expected FRAME_ID"),
        ("frames", "CAMERA 2 5", "CAMERA 4 5", "no pose for camera 4"),
        ("frames", "CAMERA 2 5", "CAMERA 2 6", "no frame holds image 5"),
        ("rigs", "CAMERA 4 0", "CAMERA 4 x", "rigs.txt, line 1: expected RIG_ID"),
    ],
)
def test_inconsistent_colmap_rig_is_rejected(name, old, new, cause, tmp_path):
    write_rig_model(tmp_path)
    path = tmp_path / f"{name}.txt"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_colmap(tmp_path)


def test_metashape_duplicate_labels_get_group_prefix_and_spherical_sensors_need_no_calibration(tmp_path):
    camera = '<camera id="{}" sensor_id="0" label="{}"><transform>1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1</transform></camera>'
    (tmp_path / "cameras.xml").write_text(
        '<document><chunk><sensors><sensor id="0" type="spherical"><resolution width="800" height="400"/></sensor>'
        f'</sensors><cameras><group label="am">{camera.format(0, "a")}{camera.format(1, "b")}</group>'
        f'<group label="pm">{camera.format(2, "a")}</group></cameras></chunk></document>'
    )
    views = read_views_near(tmp_path / "cameras.xml", 0, tmp_path)
    assert list(views) == ["am/a", "b", "pm/a"]
    assert project(views["b"], np.array([[1, 1, 0]]))[0][0] == pytest.approx((600, 300))


def test_opensfm_berlin_reprojects_its_tracks(real_data, tmp_path):
    directory = real_data / "opensfm-berlin"
    points = json.loads((directory / "reconstruction_example.json").read_text())[0]["points"]
    views = read_views_near(directory, (13, 18, 40), tmp_path)
    tracks = [line.split("\t") for line in (directory / "tracks_example.csv").read_text().splitlines()[1:]]
    errors = [
        project(views[image], np.array([points[point]["coordinates"]]))[0][0]
        - (3264 * np.array([x, y], float) + (1632, 1224))
        for image, point, _, x, y, *_ in tracks
        if point in points
    ]
    assert len(errors) == 3082 and np.median(np.linalg.norm(errors, axis=1)) == pytest.approx(0.80, abs=0.005)


def test_odm_in_utm_minus_an_offset(real_data, tmp_path):
    directory = real_data / "camera-files/odm-tuniu"
    views = read_views_near(directory, (292700, 2731050, 100), tmp_path)
    for line in (directory / "odm_xyz_opk.csv").read_text().splitlines()[1:]:
        name, *numbers = line.replace("'", "").split()[:7]
        numbers = np.array(numbers, float)
        rotation = exports.Y_UP @ Rotation.from_euler("XYZ", numbers[3:], degrees=True).as_matrix().T
        assert views[name].centre == pytest.approx(numbers[:3], abs=1e-3, rel=0)
        assert views[name].rotation == pytest.approx(rotation, abs=1e-4)


@pytest.mark.parametrize(
    "copied_files", ["all", "opensfm/reconstruction.json", "odm_report/shots.geojson cameras.json"]
)
@pytest.mark.parametrize("crs", [None, "EPSG:26791"])
def test_odm_in_east_north_up(copied_files, crs, real_data, tmp_path):
    """With a CRS, the cloud is in a state plane in feet."""
    original = directory = real_data / "camera-files/odm-brighton"
    if copied_files != "all":
        directory = tmp_path / "project"
        for name in copied_files.split():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(original / name, directory / name)
    to_cloud = pyproj.Transformer.from_crs(32615, crs or 32615, always_xy=True)
    unit = 1200 / 3937 if crs else 1

    def convert_to_cloud_crs(point):
        return np.array([*to_cloud.transform(*point[:2]), point[2] / unit])

    target = np.array([576700, 5188160, 162])
    views = read_views_near(directory, convert_to_cloud_crs(target), tmp_path, crs=crs)
    for shot in (f["properties"] for f in json.loads((original / "odm_report/shots.geojson").read_text())["features"]):
        view = views[shot["filename"]]
        assert view.centre == pytest.approx(convert_to_cloud_crs(shot["translation"]), abs=2e-3 / unit, rel=0)
        expected = Rotation.from_rotvec(shot["rotation"]).apply(target - shot["translation"])
        assert unit * view.rotation @ (convert_to_cloud_crs(target) - view.centre) == pytest.approx(expected, abs=0.03)


def test_pix4d_matches_its_projection_matrices_with_and_without_offset(real_data, tmp_path):
    directory, point = real_data / "camera-files/pix4d", np.array([[21.3, -31.5, -4.8]])
    for offset in [(368109, 3956043, 96), (0, 0, 0)]:
        views = read_views_near(directory / "pix4d.origin_pmatrix.txt", offset, tmp_path)
        assert project(views["DJI_0172.JPG"], point + offset)[0][0] == pytest.approx((3934.43, 2376.11), abs=0.01)
    for line in (directory / "pix4d.origin_pmatrix.txt").read_text().splitlines():
        name, *numbers = line.split()
        view, intrinsics = views[name], views[name].camera
        intrinsic_matrix = np.array([[intrinsics.fx, 0, intrinsics.cx], [0, intrinsics.fy, intrinsics.cy], [0, 0, 1]])
        matrix = intrinsic_matrix @ view.rotation @ np.column_stack([np.eye(3), -view.centre])
        assert matrix.ravel() == pytest.approx(np.array(numbers, float), abs=1e-4)
    path_without_offset = shutil.copy(
        directory / "pix4d.origin_calibrated_camera_parameters.txt", tmp_path / "renamed.txt"
    )
    with pytest.raises(InputError, match="offset.xyz"):
        read_views_near(path_without_offset, (368109, 3956043, 96), tmp_path)


def test_borea_calibration_is_read(real_data):
    assert read_calibration(real_data / "cloud-files/Camera1.txt") == Camera(26460, 17004, 30975, 30975, 13210, 8502)


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("SIMPLE_DIVISION", [500, 322, 236, -0.15]),
        ("DIVISION", [500, 520, 322, 236, 0.05]),
        ("EUCM", [300, 310, 322, 236, 0.6, 1.1]),
        ("EQUIRECTANGULAR", [640, 480]),
    ],
)
def test_colmap_models_without_a_counterpart(model, parameters):
    if not hasattr(pycolmap.CameraModelId, model):
        pytest.skip(f"this pycolmap has no {model}")
    rays = np.random.default_rng(0).uniform((-2, -2, 1), (2, 2, 3), (500, 3))
    uv, inside = project(
        View("", convert_from_colmap_model(model, 640, 480, parameters, ""), np.eye(3), np.zeros(3)), rays
    )
    expected = pycolmap.Camera(model=model, width=640, height=480, params=parameters).img_from_cam(rays)
    assert inside.sum() > 100 and uv[inside] == pytest.approx(expected[inside], abs=0.25)


def test_colmap_reads_the_model_that_we_write(tmp_path):
    views = read_cameras(CameraSource(write_project(tmp_path, exports.make_opensfm_export())), tmp_path / "cloud.txt")
    offset = np.array([576700, 5188160, 162])
    write_colmap(tmp_path, [replace(view, centre=view.centre + offset) for view in views])
    image = pycolmap.Reconstruction(str(tmp_path)).images[2]
    assert [image.project_point(point) for point in POINTS + offset] == pytest.approx(
        compute_true_pixels("b.jpg"), abs=1e-5
    )
    assert [view.name for view in read_colmap(tmp_path)] == list(POSES)
