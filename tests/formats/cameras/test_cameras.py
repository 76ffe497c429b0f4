import shutil

import numpy as np
import pycolmap
import pyproj
import pytest

from pixpoint.errors import InputError
from pixpoint.formats.cameras import CameraSource, metashape, read_cameras
from pixpoint.formats.cameras.calibrations import read_calibration
from pixpoint.geometry.views.projection import project, to_camera
from tests.datasets.synthetic_datasets import (
    compute_opk_row,
    format_calibration_xml,
    format_metashape_xml,
    format_numbers,
)
from tests.support import SyntheticSite


def read_test_views(path, **options):
    return read_cameras(CameraSource(path, **options), path.with_name("cloud.txt"))


def assert_same_poses(actual, expected):
    assert len(actual) == len(expected)
    for view, expected_view in zip(actual, expected, strict=True):
        assert view.rotation == pytest.approx(expected_view.rotation, abs=1e-9) and view.centre == pytest.approx(
            expected_view.centre, abs=1e-6, rel=0
        )


def test_colmap_text_and_binary_agree_with_colmap(real_data, tmp_path):
    directory = real_data / "metashape/colmap_maupertuis"
    model = pycolmap.Reconstruction(str(directory))
    (binary := tmp_path / "sparse/0").mkdir(parents=True)
    model.write_binary(str(binary))
    for views in (read_test_views(directory), read_test_views(tmp_path)):
        by_name, errors = {view.name: view for view in views}, []
        for image in model.images.values():
            keypoints = [point for point in image.points2D if point.has_point3D()]
            uv = project(by_name[image.name], np.array([model.points3D[point.point3D_id].xyz for point in keypoints]))[
                0
            ]
            errors += np.linalg.norm(uv - [point.xy for point in keypoints], axis=1).tolist()
        assert (len(errors), np.median(errors), np.mean(errors)) == pytest.approx((3355, 0.250, 0.346), abs=1e-3)
    (binary / "images.bin").write_bytes((binary / "images.bin").read_bytes()[:-5000])
    with pytest.raises(InputError, match="sparse"):
        read_test_views(binary)


def test_colmap_text_with_formatting_variants(survey, tmp_path):
    expected_views, directory = (
        read_test_views(survey / "val-1/sparse"),
        shutil.copytree(survey / "val-1/sparse", tmp_path / "model"),
    )
    (directory / "points3D.txt").unlink()
    rows = [row.replace(".png", " é.png") for row in (directory / "images.txt").read_text().splitlines() if row]
    rows.insert(1, "0.5 0.5 -1 10.5 20.5 7 30.5 40.5 -1 1 2 3")
    (directory / "images.txt").write_bytes(("\ufeff\r\n" + "\r\n".join(rows)).encode())
    (directory / "cameras.txt").write_text("\n" + (directory / "cameras.txt").read_text().lower())
    assert_same_poses(read_test_views(directory), expected_views)
    assert read_test_views(directory)[0].name == "000 é.png"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 2 0 0 0 0 0 0 1 a.png", "not a rotation"),
        ("1 1 0 0 0 0 0 0 9 a.png", "camera 9"),
        ("1 1 0 0 0 0 0", "line 1"),
        ("", "no posed"),
    ],
)
def test_bad_colmap_rows(row, cause, tmp_path):
    (tmp_path / "cameras.txt").write_text("1 PINHOLE 10 10 5 5 5 5")
    (tmp_path / "images.txt").write_text(row)
    with pytest.raises(InputError, match=cause):
        read_test_views(tmp_path)


def test_metashape_geocentric_example(real_data):
    chunk = metashape.read_cameras_xml(real_data / "metashape/georeferenced/cameras.xml")
    view, point = chunk.views[0], np.array([[-2490099, -4297834, 3990729]])
    assert len(chunk.views) == 915 and view.name == "oblique-v3/202MEDIA/DJI_0002.JPG"
    assert view.centre == pytest.approx((-2490172.475926, -4297839.010303, 3990805.818553), abs=1e-5, rel=0)
    assert to_camera(view, point)[0] == pytest.approx((30.049234, -20.175521, 100.074456), abs=1e-5)
    assert project(view, point)[0][0] == pytest.approx((3505.803067, 1107.926594), abs=1e-4)


@pytest.mark.parametrize(("crs", "unit"), [("EPSG:32610", 1), ("EPSG:26910", 1), ("EPSG:2226", 1200 / 3937)])
def test_geocentric_poses_move_to_the_crs_of_the_cloud(real_data, crs, unit):
    view = read_test_views(real_data / "metashape/georeferenced/cameras.xml", crs=crs)[0]
    longitude, latitude, height = pyproj.Transformer.from_crs(4978, 4979, always_xy=True).transform(
        -2490099, -4297834, 3990729
    )
    point = [*pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(longitude, latitude), height / unit]
    assert view.centre[2] * unit == pytest.approx(2005.088, abs=1e-3)
    assert project(view, np.array([point]))[0][0] == pytest.approx((3505.803, 1107.927), abs=1)


def test_geocentric_poses_need_a_crs_and_a_known_geoid(real_data, tmp_path):
    path = shutil.copy(real_data / "metashape/georeferenced/cameras.xml", tmp_path / "cameras.xml")
    (tmp_path / "cloud.txt").write_text("-2490099 -4297834 3990729")
    assert read_test_views(path)[0].centre[0] == pytest.approx(-2490172.475926)  # the cloud is geocentric too
    (tmp_path / "cloud.txt").write_text("752000 4317000 1900")
    for options, cause in [({}, "--crs"), ({"crs": "EPSG:26910+5703"}, "geoid"), ({"crs": "EPSG:4326"}, "degrees")]:
        with pytest.raises(InputError, match=cause):
            read_test_views(path, **options)
    assert read_test_views(path, crs="EPSG:26910+5703", height_offset=24)[0].centre[2] == pytest.approx(
        2029.088, abs=1e-3
    )


def test_two_calibration_formats_agree(real_data):
    native, opencv = (
        read_calibration(real_data / f"metashape/calibration_pair/{name}.xml") for name in ("metashape", "opencv")
    )
    assert (native.fx, native.cx, native.cy) == pytest.approx((opencv.fx, opencv.cx, opencv.cy), abs=1e-6, rel=0)
    assert native.tangential == pytest.approx(opencv.tangential, abs=1e-9) and native.cx - 0.5 == pytest.approx(
        3056.917069
    )


def test_project_file_gets_the_export_steps_and_its_markers_reproject(real_data, tmp_path):
    path = real_data / "metashape/legacy_project/doc.xml"
    for project_file in (path, tmp_path / "site.psx"):
        with pytest.raises(InputError, match="Export Cameras"):
            read_test_views(project_file)
    chunk = metashape.read_xml(path).find("chunks/chunk")
    views = dict(
        zip(
            (c.get("id") for c in chunk.iterfind("cameras/camera")),
            metashape.read_chunk(chunk, path).views,
            strict=True,
        )
    )
    marker_positions = {
        m.get("id"): [float(m.find("reference").get(axis)) for axis in "xyz"]
        for m in chunk.iterfind("markers/marker[reference]")
    }
    errors = [
        np.linalg.norm(
            project(views[observation.get("camera_id")], np.array([marker_positions[marker.get("marker_id")]]))[0]
            - [float(observation.get(a)) for a in "xy"]
        )
        for marker in chunk.iterfind("frames/frame/markers/marker")
        for observation in marker.iterfind("location")
        if marker.get("marker_id") in marker_positions
    ]
    assert (len(errors), np.median(errors), max(errors)) == pytest.approx((47, 1.02, 2.81), abs=0.01)


def test_opk_example(real_data):
    view = read_test_views(real_data / "metashape/opk/opk.txt")[0]
    assert to_camera(view, np.array([-50, 30, 5])) == pytest.approx((-14.946641, 3.610587, 62.148744), abs=1e-5)
    assert project(view, np.array([[-50, 30, 5]]))[0][0] == pytest.approx((1604.228441, 2201.414102), abs=1e-4)


@pytest.mark.parametrize("columns", [6, 15])
@pytest.mark.parametrize(
    ("separator", "decimal"), [("\t", "."), (" ", "."), (",", "."), (";", ","), ("\t", ","), (" ", ",")]
)
@pytest.mark.parametrize(
    "header", ["", "# Cameras (4)\n# PhotoID, X, Y, Z, Omega, Phi, Kappa\n", "\ufeffVol du 3 mai 2024, 10 h 30\n\n"]
)
def test_opk_with_formatting_variants(columns, separator, decimal, header, tmp_path):
    site = SyntheticSite(0, spacing=5)
    (tmp_path / "lens.XML").write_text(format_calibration_xml(site.camera))
    rows = [
        separator.join(
            [
                f"façade 1 {view.name}",
                *format_numbers(compute_opk_row(view.rotation, view.centre)[:columns]).replace(".", decimal).split(),
            ]
        )
        for view in site.views
    ]
    (tmp_path / "poses.txt").write_bytes((header + f"\r\n{separator * 3}\r\n".join(rows)).encode())
    views = read_test_views(tmp_path / "poses.txt")
    assert_same_poses(views, site.views)
    assert views[0].name == "façade 1 000.png" and views[0].camera.cx == site.camera.cx


@pytest.mark.parametrize(("row", "cause"), [("b,1,2,#N/A,0,0,0", "'#N/A' is not"), ("b,1,2,3,0,0", "it has 5 numbers")])
def test_bad_opk_row_is_named_with_its_cause(row, cause, tmp_path):
    (tmp_path / "lens.xml").write_text(format_calibration_xml(SyntheticSite(0, spacing=5).camera))
    (tmp_path / "poses.csv").write_text(f"a,1,2,3,0,0,0\n{row}\n")
    with pytest.raises(InputError, match=f"line 2: {cause}"):
        read_test_views(tmp_path / "poses.csv")


def test_metashape_groups_sensors_components_and_chunk_transform(tmp_path):
    site, path = SyntheticSite(0, spacing=5), tmp_path / "cameras.xml"
    path.write_text(format_metashape_xml(site.views))
    assert_same_poses(read_test_views(path), site.views)
    assert {view.camera.fx for view in read_test_views(path)} == {site.camera.fx}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace('type="frame"', 'type="cylindrical"'), "'cylindrical' sensors"),
        (lambda text: text.replace("<cx>", "<p3>0.1</p3><cx>"), "p3"),
        (lambda text: text[:-40], "cameras.xml"),
        (
            lambda text: '<!DOCTYPE d [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><document>&b;</document>',
            "EntitiesForbidden",
        ),
    ],
)
def test_unsupported_metashape_files_are_rejected(change, cause, tmp_path):
    (path := tmp_path / "cameras.xml").write_text(change(format_metashape_xml(SyntheticSite(0, spacing=5).views)))
    with pytest.raises(InputError, match=cause):
        read_test_views(path)
