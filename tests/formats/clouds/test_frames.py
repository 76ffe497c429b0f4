"""Working coordinates, unusable points, and coordinate validation."""

from dataclasses import replace

import laspy
import numpy as np
import pyproj
import pytest
from scipy.spatial.transform import Rotation

from pixpoint.errors import InputError
from pixpoint.formats.clouds import (
    CloudSource,
    expand_to_file_rows,
    read_cloud,
    read_crs,
    read_usable_points,
    write_with_fields,
)
from pixpoint.formats.clouds.coordinate_validation import require_z_up
from pixpoint.formats.clouds.frames import get_working_frame
from pixpoint.formats.crs import reproject_views
from pixpoint.geometry.views.projection import to_camera
from pixpoint.scene import Camera, View
from tests.formats.clouds.ply_files import write_ply
from tests.support import write_las

RNG = np.random.default_rng(0)
GROUND = RNG.uniform(0, (40, 30, 0.05), (1500, 3))
SITE = np.vstack([GROUND, RNG.uniform((5, 5, 0), (12, 12, 5), (500, 3))])
UTM = np.array([412_300.0, 5_318_700.0, 240.0])
Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
CAMERA = Camera(60, 40, 50, 50, 30, 20)
VIEW = View("a", CAMERA, Rotation.from_euler("XYZ", (170, 5, 40), True).as_matrix(), np.array([20.0, 15, 30]))


def write_cloud(tmp_path, xyz, dtype=float, **fields):
    return write_ply(tmp_path / "a.ply", dict(zip("xyz", xyz.T.astype(dtype), strict=True)) | fields)


def convert_to_degrees(xyz):
    longitude, latitude = pyproj.Proj("+proj=tmerc +lon_0=11.45 +lat_0=60 +datum=WGS84")(*xyz.T[:2], inverse=True)
    return np.stack([longitude, latitude, xyz.T[2]], axis=-1)


TO_GEOCENTRIC = Rotation.from_euler("ZX", (90 + 11.45, 90 - 60), True).as_matrix()
ANCHOR = pyproj.Transformer.from_crs(4979, 4978).transform(60, 11.45, 0)
# How the site is stored, the rotation of its axes, and the reading options.
FILE_FRAMES = {
    "degrees": (convert_to_degrees, np.eye(3), {"crs": "EPSG:4326"}),
    "geocentric": (lambda xyz: xyz @ TO_GEOCENTRIC.T + ANCHOR, TO_GEOCENTRIC, {"crs": "EPSG:4978"}),
    "heights in feet": (lambda xyz: xyz * (1, 1, 3937 / 1200), np.eye(3), {"crs": "EPSG:26915+6360"}),
    "mixed units": (lambda xyz: xyz * (1, 1, 1000), np.eye(3), {"units": "m,mm"}),
    "feet": (lambda xyz: xyz / 0.3048, np.eye(3), {"units": "FT", "working_unit": 1.0}),
    "y up": (lambda xyz: xyz @ Y_UP.T, Y_UP, {"up": "Y"}),
    "z down": (lambda xyz: xyz * (1, -1, -1), np.diag([1.0, -1, -1]), {"up": "-z"}),
    "tilted": (lambda xyz: xyz @ TO_GEOCENTRIC.T, TO_GEOCENTRIC, {"up": ",".join(map(str, TO_GEOCENTRIC[:, 2]))}),
}


@pytest.mark.parametrize("kind", FILE_FRAMES)
def test_points_normals_and_cameras_share_the_working_frame(kind, tmp_path):
    to_file_frame, rotation, options = FILE_FRAMES[kind]
    normals = dict(zip(("NX", "NY", "NZ"), np.tile(rotation[:, 2], (len(SITE), 1)).T, strict=True))
    source = CloudSource(write_cloud(tmp_path, to_file_frame(SITE), **normals), **options)
    cloud, frame = read_cloud(source), get_working_frame(source)
    stored_view = View("a", CAMERA, VIEW.rotation @ rotation.T, to_file_frame(VIEW.centre))
    (view,) = frame.transform_views([stored_view])
    assert cloud.xyz[:, 2] == pytest.approx(SITE[:, 2], abs=1e-3)
    assert np.abs(to_camera(view, cloud.xyz) - to_camera(VIEW, SITE)).max() < 2e-3
    assert np.abs(cloud.normals - (0, 0, 1)).max() < 1e-4
    assert np.abs(frame.transform_to_file(cloud.xyz) - to_file_frame(SITE)).max() < 1e-6
    assert frame.transform_views_to_file([view])[0].rotation == pytest.approx(stored_view.rotation, abs=1e-6)


@pytest.mark.parametrize("crs", ["EPSG:32632", "EPSG:25832+5783", "EPSG:4326"])
def test_user_units_override_crs_units(crs, tmp_path):
    units = "m,ft" if crs == "EPSG:4326" else "us-ft,ft"
    source = CloudSource(write_cloud(tmp_path, convert_to_degrees(SITE)), crs, units)
    (view,) = reproject_views([replace(VIEW, centre=UTM)], pyproj.CRS(32632), read_crs(source), tmp_path)
    assert view.centre[2] == pytest.approx(240 / 0.3048, abs=0.01)
    assert crs == "EPSG:4326" or view.centre[:2] == pytest.approx(UTM[:2] * 3937 / 1200, abs=0.01)


def test_text_header_gives_degrees_and_units(tmp_path):
    np.savetxt(tmp_path / "a.csv", convert_to_degrees(SITE)[:, [1, 0, 2]] / (1, 1, 0.3048), header="lat lon alt(ft)")
    assert np.ptp(read_cloud(tmp_path / "a.csv").xyz, axis=0) == pytest.approx(np.ptp(SITE, axis=0), abs=0.3)
    write_with_fields(tmp_path / "a.csv", tmp_path / "b.las", {})
    assert np.abs(laspy.read(tmp_path / "b.las").xyz[:, :2] - convert_to_degrees(SITE)[:, :2]).max() < 1e-9


def test_degrees_without_crs_are_rejected_and_incorrect_crs_is_ignored(tmp_path):
    with pytest.raises(InputError, match="degrees.*--crs"):
        read_cloud(write_cloud(tmp_path, convert_to_degrees(SITE)))
    for xyz in (SITE, SITE + UTM):
        cloud = laspy.read(write_las(tmp_path / "a.las", xyz))
        cloud.header.add_crs(pyproj.CRS(4326))
        cloud.write(tmp_path / "a.las")
        assert (read_cloud(tmp_path / "a.las").xyz == cloud.xyz).all()


def test_coordinates_rounded_to_32_bits_are_rejected_in_any_later_format(tmp_path):
    rounded = (SITE + UTM).astype(np.float32).astype(float)
    for path in (write_cloud(tmp_path, rounded, np.float32), write_las(tmp_path / "a.las", rounded)):
        with pytest.raises(InputError, match="32-bit"):
            read_cloud(path)
    grid = np.column_stack([np.mgrid[:40, :40].reshape(2, -1).T / 2, np.zeros(1600)]) + UTM
    assert len(read_cloud(write_cloud(tmp_path, grid))) == 1600
    assert len(read_cloud(write_cloud(tmp_path, SITE + (3000, 8000, 100), np.float32))) == len(SITE)
    assert len(read_cloud(write_cloud(tmp_path, SITE * 20_000, np.float32))) == len(SITE)  # a large site in millimetres


@pytest.mark.parametrize(("origin", "missing_value", "count"), [(UTM, 0, 1), (UTM, np.nan, 3), (-SITE[0] + 1, 0, 300)])
def test_missing_returns_are_excluded_but_written(origin, missing_value, count, tmp_path):
    xyz = np.insert(SITE + origin, np.arange(count) * 5, missing_value, axis=0)
    is_valid = np.nan_to_num(xyz).any(axis=1)
    path = write_cloud(tmp_path, xyz)
    assert (read_cloud(path).xyz == SITE + origin).all()
    assert (read_usable_points(path).get_file_rows(np.arange(len(SITE))) == np.flatnonzero(is_valid)).all()
    assert (expand_to_file_rows(path, np.ones(len(SITE), bool), 0) == is_valid).all()
    write_with_fields(path, tmp_path / "b.las", {"label": np.full(len(SITE), 4, np.uint8)}, np.full(len(SITE), 4))
    written = laspy.read(tmp_path / "b.las")
    assert (written.label == np.where(is_valid, 4, 255)).all() and (written.classification == 4 * is_valid).all()
    assert (np.asarray(written.withheld) == ~is_valid).all() and np.abs(
        written.xyz[is_valid] - xyz[is_valid]
    ).max() < 1e-6


def test_valid_point_at_the_origin_is_kept(tmp_path):
    assert len(read_cloud(write_cloud(tmp_path, np.vstack([SITE, np.zeros((3, 3))])))) == len(SITE) + 3


def make_north_facing_views(rotation):
    return [View("a", CAMERA, np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]) @ rotation.T, np.zeros(3))]


def test_cloud_without_z_up_is_rejected_with_its_axis(tmp_path):
    wall = GROUND @ Y_UP.T
    street = np.vstack([RNG.uniform(low, high, (700, 3)) for low, high in [(0, (60, 9, 0)), (0, (60, 0, 9))]])
    strip = RNG.uniform(0, (50, 3, 25), (2000, 3))  # of a forest
    path = write_cloud(tmp_path, SITE)
    for xyz, views in [
        (SITE, []),
        (wall, make_north_facing_views(np.eye(3))),
        (street, []),
        (strip, []),
        (wall + UTM, []),
    ]:
        require_z_up(path, xyz, views)
    for xyz, views, axis in [(SITE @ Y_UP.T, [], "y"), (SITE @ Y_UP, [], "-y"), (SITE[:, [2, 0, 1]], [], "x")]:
        with pytest.raises(InputError, match=f"seems to be {axis},.*--up"):
            require_z_up(path, xyz, views)
    with pytest.raises(InputError, match="seems to be y,"):
        require_z_up(path, street @ Y_UP.T, make_north_facing_views(Y_UP))
    with pytest.raises(InputError, match="geocentric"):
        require_z_up(path, SITE @ TO_GEOCENTRIC.T + ANCHOR)
    require_z_up(CloudSource(path, up="z"), wall)
