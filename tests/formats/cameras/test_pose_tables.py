"""Pose tables, against rotations from SciPy."""

import numpy as np
import pyproj
import pytest
from scipy.spatial.transform import Rotation

from pixpoint.errors import InputError
from pixpoint.formats.cameras.pose_table import PoseOptions, read_pose_table
from pixpoint.formats.clouds import CloudSource
from pixpoint.geometry.views.projection import project
from pixpoint.scene import Camera

CAMERA = Camera(60, 40, 50, 50, 30, 20)
FLIP = np.diag([1.0, -1, -1])
CENTRES = np.array([[412_300.5, 5_318_700.25, 240], [412_330.5, 5_318_710.25, 245]])
OPK = np.array([[7.0, -6, 12], [-8, 5, 158]])
ROTATIONS = FLIP @ Rotation.from_euler("XYZ", OPK, True).inv().as_matrix()
UTM = pyproj.Proj("EPSG:32632")
LONGITUDE, LATITUDE = UTM(*CENTRES.T[:2], inverse=True)
# LOCAL is east-north-up, rotated from grid north by the meridian convergence. NED is north-east-down.
LOCAL = (
    ROTATIONS
    @ Rotation.from_euler("Z", UTM.get_factors(LONGITUDE, LATITUDE).meridian_convergence[:, None], True).as_matrix()
)
NED = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1.0]])
DOWNWARD = Rotation.from_matrix(NED @ LOCAL.transpose(0, 2, 1) @ FLIP @ NED).as_euler("ZYX", True)
FORWARD = Rotation.from_matrix(NED @ LOCAL.transpose(0, 2, 1) @ np.eye(3)[[1, 2, 0]]).as_euler("ZYX", True)
VALUES = {
    "name": ["a 1.jpg", "b.jpg"],
    "id": [1, 2],
    "lens": ["f35", "f35"],
    "rough": [3, 4],
    "feet": CENTRES[:, 2] / 0.3048,
}
VALUES |= {"lon": LONGITUDE, "lat": LATITUDE} | dict(zip("xyzopk", np.hstack([CENTRES, OPK]).T, strict=True))
for index, (angle, attitude) in enumerate(zip("opk", ("yaw", "pitch", "roll"), strict=True)):
    VALUES |= {f"{angle}_gon": OPK[:, index] / 0.9, f"{angle}_rad": np.radians(OPK[:, index])}
    VALUES |= {attitude: DOWNWARD[:, index], f"{attitude}_level": FORWARD[:, index]}


@pytest.fixture
def read_table(tmp_path):
    def read_table(header, order, separator=",", name="poses.txt", crs="EPSG:32632", **options):
        rows = [separator.join(str(VALUES[key][row]) for key in order.split()) for row in range(2)]
        (tmp_path / name).write_text("\n".join([header, *rows]))
        return read_pose_table(
            tmp_path / name, CAMERA, PoseOptions(**options), CloudSource(tmp_path / "cloud.las", crs)
        )

    return read_table


def assert_true_poses(views):
    assert [view.name for view in views] == VALUES["name"]
    assert np.abs([view.centre for view in views] - CENTRES).max() < 1e-6
    assert np.abs([view.rotation for view in views] - ROTATIONS).max() < 1e-5


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("Image,Northing,Easting,Height,Kappa,Phi,Omega", "name y x z k p o"),
        ("id NOM\tCAMERA P O K X Y Z", "id name lens p o k x y z"),
        ("Name X Y Z Omega Phi Kappa Strip", "name x y z o p k id"),
        ("Photo;X [m];Y [m];Z [ft];Omega [gon];Phi [gon];Kappa [gon]", "name x y feet o_gon p_gon k_gon"),
        ("name,x,y,z,omega_rad,phi_rad,kappa_rad", "name x y z o_rad p_rad k_rad"),
        ("# Angles in radians\nname x y z omega phi kappa", "name x y z o_rad p_rad k_rad"),
        ("# Angles in gon", "name x y z o_gon p_gon k_gon"),
        ("", "name x y z o p k lens"),
        ("", "name x y z o p k id"),
        (
            "Label,X,Y,Z,Omega,Phi,Kappa,X_est,Y_est,Z_est,Yaw_est,Pitch_est,Roll_est",
            "name" + " rough" * 6 + " x y z yaw pitch roll",
        ),
        ("name,GPS X,GPS Y,X,Y,Z,Omega,Phi,Kappa", "name rough rough x y z o p k"),
        ("file,lat,lon,alt,GimbalYaw,GimbalPitch,GimbalRoll", "name lat lon z yaw_level pitch_level roll_level"),
    ],
)
def test_table_is_read_by_its_header(header, order, separator, read_table):
    assert_true_poses(read_table(header, order, separator))


@pytest.mark.parametrize(
    ("header", "order", "option", "value"),
    [
        ("Image,X,Y,Z,Yaw,Pitch,Roll", "name x y z yaw pitch roll", "zero_pitch", "down"),
        ("Image,X,Y,Z,Heading,Pitch,Roll", "name x y z yaw_level pitch_level roll_level", "zero_pitch", "level"),
        ("Bild,X,Y,Z,Omega (Grad),Phi (Grad),Kappa (Grad)", "name x y z o p k", "angle_unit", "degrees"),
        ("Image,X,Y,Z,A,B,C", "name x y z p o k", "columns", "name,x,y,z,phi,omega,kappa"),
        ("Image,X,Y,Omega,Phi,Kappa,Cote", "name x y o p k z", "columns", "name x y omega phi kappa z"),
        ("", "name o p k x y z", "columns", "name,omega,phi,kappa,x,y,z"),
    ],
)
def test_error_names_the_option_that_solves_it(header, order, option, value, read_table):
    with pytest.raises(InputError, match=f"--(pose-)?{option.replace('_', '-')}"):
        read_table(header, order)
    assert_true_poses(read_table(header, order, **{option: value}))


def test_odm_geo_files_and_their_systems(read_table):
    assert_true_poses(read_table("WGS84 UTM 32N", "name x y z yaw pitch roll id id", " ", "geo.txt", crs=None))
    assert_true_poses(read_table("EPSG:4326", "name lon lat z yaw pitch roll", " ", "geo.txt"))
    for header, order in [
        ("name,lon,lat,z,omega,phi,kappa", "name lon lat z o p k"),
        ("name,x,y,z,yaw_est,pitch_est,roll_est", "name x y z yaw pitch roll"),
    ]:
        with pytest.raises(InputError, match="--crs"):
            read_table(header, order, crs=None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a 1 2 3 0.01 0.02 0.1\nb 1 2 3 0.02 0.01 3.2\n", "radians"),
        ("a 1 2 3 0.01 0.02 395\n", "--angle-unit"),
        ("name x y z o p k camera\na 1 2 3 4 5 6 wide\nb 1 2 3 4 5 6 tele\n", "2 cameras"),
        ("name,x,y,z,omega,phi,kappa\na,1,5,2,5,3,5,4,5,5,5,6,5\n", "7 columns"),
    ],
)
def test_ambiguous_table_is_rejected(text, cause, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_pose_table(tmp_path / "a.txt", CAMERA)


def test_names_that_are_numbered_and_cameras_that_are_not_aligned(tmp_path):
    for text, names in [
        ("photo 1 1 2 3 4 5 6\nphoto 2 1 2 3 4 5 6\n", ["photo 1", "photo 2"]),
        (
            "'name' 'x' 'y' 'z' 'omega' 'phi' 'kappa'\n'a 1' 1 2 3 4 5 6\n#7 1 2 3 4 5 6\n#b 1 2 3 4 5 6\n",
            ["a 1", "#7"],
        ),
        ("#Label,X,Y,Z,X_est,Y_est,Z_est,Omega_est,Phi_est,Kappa_est\na,7,8,9,,,,,,\nb,7,8,9,1,2,3,4,5,6\n", ["b"]),
    ]:
        (tmp_path / "a.txt").write_text(text)
        views = read_pose_table(tmp_path / "a.txt", CAMERA)
        assert [view.name for view in views] == names and all(view.centre.tolist() == [1, 2, 3] for view in views)


@pytest.mark.parametrize("name", ["23FD1305_alt_test.OPK", "23FD1305_alt_NCPOKXYZ.OPK"])
def test_real_aerial_poses_reproject_a_control_point(name, real_data):
    views = read_pose_table(real_data / "cloud-files" / name, Camera(26460, 17004, 30975, 30975, 13210, 8502))
    point = np.array([[815601.510, 6283629.280, 54.960 - 49.33]])
    measured = [(24042.25, 14781.17), (24120.2, 10329.3), (24161.49, 5929.37)]
    assert len(views) == 7 and views[0].name == "23FD1305x00026_01306"
    assert np.abs(np.vstack([project(view, point)[0] for view in views[:3]]) - measured).max() < 1.5
