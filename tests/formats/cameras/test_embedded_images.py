"""Camera formats that include their images: orthophotos, and those inside an E57."""

import laspy
import numpy as np
import pycolmap
import pyproj
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from pixpoint.errors import InputError
from pixpoint.formats.cameras import CameraSource, read_cameras
from pixpoint.formats.images import read_image, read_invalid_pixels
from pixpoint.geometry.views.projection import project
from tests.formats.cameras.exports import write_e57
from tests.formats.test_corrupted_text import corrupt


def project_to_raster(views, xyz):
    """Return each point's pixel in the full raster, and the number of windows that contain it."""
    pixels, window_counts = np.full((len(xyz), 2), np.nan), np.zeros(len(xyz), int)
    for view in views:
        uv, inside = project(view, xyz)
        pixels[inside] = uv[inside] + (view.window.column, view.window.row)
        window_counts += inside
    return pixels, window_counts


def sample_colours(views, xyz):
    colours = np.full((len(xyz), 3), np.nan)
    for view in views:
        uv, inside = project(view, xyz)
        columns, rows = uv[inside].astype(int).T
        colours[inside] = read_image(view)[rows, columns]
    return colours


def test_autzen_has_the_colours_of_its_orthophoto(real_data):
    views = read_cameras(CameraSource(real_data / "autzen/autzen.jpg"), real_data / "autzen/autzen_trim.laz")
    cloud = laspy.read(real_data / "autzen/autzen_trim.laz")
    pixels, window_counts = project_to_raster(views, cloud.xyz)
    assert pixels[0] == pytest.approx((1562.55, 3968.69), abs=0.01)
    assert np.bincount(window_counts).tolist() == [110_000 - 102_172, 102_172] and 1 < len(views) < 20
    point_colours = np.column_stack([cloud.red, cloud.green, cloud.blue])[window_counts > 0]
    assert np.corrcoef(point_colours.ravel(), sample_colours(views, cloud.xyz)[window_counts > 0].ravel())[0, 1] > 0.996


def test_geotiff_with_a_user_defined_crs(real_data):
    pytest.importorskip("rasterio")
    source = CameraSource(real_data / "ign-lidarhd/test_data_rgb.tif")
    views = read_cameras(source, real_data / "ign-lidarhd/test_data_77055_627760_LA93_IGN69.laz")
    point = np.array([[770550.06, 6277567.19, 20]])
    assert project_to_raster(views, point)[0][0] == pytest.approx((1.3, 165.05), abs=0.01)
    assert sample_colours(views, point)[0].tolist() == [201, 198, 193]
    with pytest.raises(InputError, match="does not overlap"):
        read_cameras(source, real_data / "autzen/autzen-thin.las")


def test_rotated_and_sheared_world_file_and_its_corruptions(tmp_path):
    Image.new("L", (2100, 1100)).save(tmp_path / "ortho.png")
    source, cloud = CameraSource(tmp_path / "ortho.png"), tmp_path / "cloud.txt"
    with pytest.raises(InputError, match="world file"):
        read_cameras(source, cloud)
    text = "0,2\r\n0,05\r\n0,08\r\n-0,25\r\n500000\r\n4000000\r\n\r\n"
    (tmp_path / "ortho.PGW").write_text(text)
    rng = np.random.default_rng(0)
    pixels = rng.uniform(0, (2100, 1100), (200, 2))
    xy = (pixels - 0.5) @ [[0.2, 0.05], [0.08, -0.25]] + (500000, 4000000)
    np.savetxt(cloud, xyz := np.column_stack([xy, rng.uniform(0, 50, 200)]))
    views = read_cameras(CameraSource(tmp_path), cloud)
    assert len(views) == 6 and project_to_raster(views, xyz)[0] == pytest.approx(pixels, abs=1e-4)
    rejected_count = 0
    for _ in range(60):
        (tmp_path / "ortho.PGW").write_text(corrupt(text, rng), encoding="utf-8")
        try:
            assert all(np.isfinite(view.rotation).all() for view in read_cameras(source, cloud))
        except InputError as error:
            rejected_count += str(tmp_path) in str(error)
    assert rejected_count > 20


def test_geotiff_in_another_crs_than_the_cloud(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    transform = rasterio.Affine(3e-6, 0, 11.5, 0, -2e-6, 48.1)
    options = {"width": 1500, "height": 900, "count": 1, "dtype": "uint8", "compress": "deflate"}
    rasterio.open(tmp_path / "ortho.tif", "w", crs="EPSG:4326", transform=transform, **options).close()
    pixels = np.random.default_rng(0).uniform(1, (700, 899), (100, 2))
    xy = pyproj.Transformer.from_crs(4326, 32632, always_xy=True).transform(*(pixels * (3e-6, -2e-6) + (11.5, 48.1)).T)
    np.savetxt(tmp_path / "cloud.txt", xyz := np.column_stack([*xy, np.zeros(100)]))
    views = read_cameras(CameraSource(tmp_path / "ortho.tif", crs="EPSG:32632"), tmp_path / "cloud.txt")
    assert len(views) == 1 and project_to_raster(views, xyz)[0] == pytest.approx(pixels, abs=0.05)


def test_images_inside_an_e57(tmp_path):
    path, rotation, shift = tmp_path / "scan.e57", Rotation.from_euler("zx", (70, 10), degrees=True), (5.0, 6.0, 7.0)
    write_e57(path, rotation, shift)
    sphere, pinhole = read_cameras(CameraSource(path), path)
    assert (sphere.name, pinhole.name) == ("setup_0", "setup_2")
    assert read_cameras(CameraSource(tmp_path), path)[0].name == "scan/setup_0"
    # The standard: column = width / 2 - azimuth / pixelWidth, and row = height / 2 - elevation / pixelHeight.
    ahead_left_and_up = rotation.apply([[3, 0, 0], [0, 3, 0], [3, 0, 3]]) + shift
    assert project(sphere, ahead_left_and_up)[0] == pytest.approx(np.array([[40, 20], [20, 20], [40, 8]]))
    # A pinhole camera looks along -z, with y up.
    assert project(pinhole, rotation.apply([[1, 1, -4]]) + shift)[0][0] == pytest.approx((51, 14))
    assert [read_image(view)[0, 0].tolist() for view in (sphere, pinhole)] == [[255, 0, 0], [0, 255, 0]]
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for index in rng.integers(len(content) - 1024, len(content), 10):
        path.write_bytes(content[:index] + (b"" if index % 2 else b"\xff" + content[index + 1 :]))
        with pytest.raises(InputError, match="scan.e57"):
            read_cameras(CameraSource(path), path)


@pytest.mark.parametrize("calibration_scale", [1, 4])
def test_e57_distortion_matches_colmaps_opencv_model(calibration_scale, tmp_path):
    terms = {"K1": -0.2, "K2": 0.05, "P1": 0.004, "P2": -0.003, "K3": 0.01, "K4": 0.03, "K5": -0.02, "K6": 0.005}
    fx, fy, cx, cy, width, height = calibration_scale * np.array([50.0, 48, 41.5, 19, 80, 40])
    values = terms | {"FX": fx, "FY": fy, "CX": cx - 0.5, "CY": cy - 0.5, "WIDTH": width, "HEIGHT": height}
    distortion = {"Type": "OpenCV"} | {f"CV_{name}": float(value) for name, value in values.items()}
    write_e57(path := tmp_path / "scan.e57", Rotation.identity(), (0.0, 0.0, 0.0), distortion)
    intrinsics = pycolmap.Camera(model="FULL_OPENCV", width=80, height=40, params=[50, 48, 41.5, 19, *terms.values()])
    rays = np.random.default_rng(0).uniform((-0.7, -0.3, 1), (0.7, 0.3, 1), (20, 3))
    uv = project(read_cameras(CameraSource(path), path)[1], rays * (1, -1, -1))[0]
    assert uv == pytest.approx(intrinsics.img_from_cam(rays), abs=1e-6)
    write_e57(path, Rotation.identity(), (0.0, 0.0, 0.0), distortion | {"Type": "Fisheye"})
    with pytest.raises(InputError, match="'Fisheye' is not supported"):
        read_cameras(CameraSource(path), path)


def test_e57_image_mask_marks_invalid_pixels(tmp_path):
    is_valid = np.indices((40, 80))[0] < 30
    write_e57(path := tmp_path / "scan.e57", Rotation.identity(), (0.0, 0.0, 0.0), image_mask=is_valid)
    for view in read_cameras(CameraSource(path), path):
        assert np.array_equal(read_invalid_pixels(view), ~is_valid)
        assert np.array_equal(read_image(view).any(axis=2), is_valid)
