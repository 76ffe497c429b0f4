"""The worked examples of each dataset's documentation, on real files."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from pixpoint.datasets import gridnet, heritage, wildscenes
from pixpoint.datasets.kitti import kitti360, semantickitti
from pixpoint.datasets.kitti.files import parse_pose, read_matrices, read_rows
from pixpoint.datasets.kitti.kitti360_rig import Rig, read_poses
from pixpoint.formats.cameras import CameraSource, read_cameras
from pixpoint.formats.images import read_image
from pixpoint.formats.text import read_yaml
from pixpoint.geometry.views.projection import project, to_camera
from pixpoint.scene import NO_LABEL, Camera, View

DRIVE = "2013_05_28_drive_0000_sync"


def project_point(view, point):
    return project(view, np.array([point]))[0][0]


def test_semantickitti_point_to_pixel(real_data):
    dataset = semantickitti.SemanticKitti(real_data / "semantickitti", semantickitti.SemanticKittiSettings())
    scenes = {scene.name: scene for scene in dataset.scenes()}
    assert [name[:2] for name, scene in scenes.items() if scene.split == "train"] == [
        "00",
        "01",
        "03",
        "04",
        "07",
        "09",
        "10",
    ]
    scene = scenes["08/000000"]
    cloud, views = scene.read_cloud(), {view.name: view for view in scene.views}
    rows = np.flatnonzero(cloud.frames == 3)
    point = cloud.xyz[rows[19641]]
    assert (scene.split, len(cloud), len(rows)) == ("val", 492_845, 123_069)
    assert dataset.classes.names[cloud.labels[rows[19641]]] == "car" and cloud.intensity[rows[19641]] == pytest.approx(
        0.27
    )
    assert point == pytest.approx([39.109956, 9.812136, -0.841572], abs=1e-4)  # their world, rotated to z up
    for name, expected in {
        "2/000003": (414.376, 198.419),
        "3/000003": (404.079, 198.484),
        "2/000009": (388.980, 194.532),
    }.items():
        assert project_point(views[f"08/image_{name}.png"], point) - 0.5 == pytest.approx(expected, abs=2e-3)
    assert tuple(read_image(views["08/image_2/000003.png"])[198, 414]) == (42, 35, 31)
    # The worked count takes 0 <= u < width in the devkit's coordinates, as stored runs without the offset did.
    stored_settings = semantickitti.SemanticKittiSettings(
        **semantickitti.SemanticKittiSettings.complete_stored_values({})
    )
    stored_views = semantickitti.SemanticKitti(real_data / "semantickitti", stored_settings).scenes()[-1].views
    assert (
        project(next(v for v in stored_views if v.name == "08/image_2/000003.png"), cloud.xyz[rows])[1].sum() == 19_950
    )


def test_semantickitti_eval_sequences_are_excluded_from_training(real_data):
    dataset = semantickitti.SemanticKitti(
        real_data / "semantickitti", semantickitti.SemanticKittiSettings(eval_sequences=(0, 7))
    )
    assert {scene.place: scene.split for scene in dataset.scenes()} == {
        **dict.fromkeys(["01", "03", "04", "09", "10"], "train"),
        **dict.fromkeys(["00", "07"], "val"),
    }


@pytest.mark.parametrize(
    ("camera", "point", "expected_camera_xyz", "uv"),
    [
        (0, (1101.9, 3784.4, 113.8), (1.992305, 1.013259, 10.015350), (791.966, 294.672)),
        (1, (1101.9, 3784.4, 113.8), (1.398114, 1.013267, 10.015354), (759.184, 294.672)),
        (2, (1096.5, 3796.8, 115.6), (-0.243915, 0.773193, 5.874746), (699.788, 760.123)),
        (3, (1096.5, 3796.8, 115.6), (0.567110, 0.834952, -6.741208), (np.nan, np.nan)),
        (3, (1089.9, 3785.5, 115.4), (-0.217128, 0.853793, 6.323042), (684.626, 754.187)),
    ],
)
def test_kitti360_point_to_pixel(real_data, camera, point, expected_camera_xyz, uv):
    view = Rig(real_data / "kitti360/calibration").view(
        "", camera, read_poses(real_data / f"kitti360/data_poses/{DRIVE}/poses.txt")[570]
    )
    assert to_camera(view, np.array(point)) == pytest.approx(expected_camera_xyz, abs=1e-3)
    assert project_point(view, point) - 0.5 == pytest.approx(
        uv, abs=0.05, nan_ok=True
    )  # their pixel centres are integers


def test_kitti360_poses_and_scans(real_data):
    root = real_data / "kitti360"
    rig, poses = Rig(root / "calibration"), read_poses(root / f"data_poses/{DRIVE}/poses.txt")
    assert list(poses)[:4] == [1, 9, 14, 22] and 55 not in poses
    for frame, *matrix in read_rows(root / f"data_poses/{DRIVE}/cam0_to_world.txt", 17):
        assert poses[frame] @ rig.camera_to_imu[0] == pytest.approx(np.reshape(matrix, (4, 4)), abs=1e-3)
    mount = parse_pose(read_matrices(root / "calibration/calib_cam_to_pose.txt", {"image_00": 12})["image_00"], "")
    scanner = mount @ np.linalg.inv(parse_pose(read_rows(root / "calibration/calib_cam_to_velo.txt", 12)[0], ""))
    view = rig.view("", 0, np.linalg.inv(scanner))
    for frame, expected_inside_count in ((250, 27_488), (570, 27_845)):
        scan = np.fromfile(root / f"data_3d_raw/{DRIVE}/velodyne_points/data/{frame:010d}.bin", "<f4").reshape(-1, 4)[
            :, :3
        ]
        assert project(view, scan)[1].sum() == expected_inside_count
    assert project_point(view, scan[47574]) - 0.5 == pytest.approx((28.352, 270.719), abs=0.05)
    assert np.floor(project_point(view, scan[47574])).tolist() == [28, 271]


def test_kitti360_splits(real_data):
    lists = {
        split: (real_data / f"kitti360/splits/windows_{split}.txt").read_text().split()
        for split in ("train", "val", "test")
    }
    windows = {split: {kitti360.parse_window(line) for line in lines} - {None} for split, lines in lists.items()}
    assert [len(actual) for actual in windows.values()] == [239, 61, 42]
    assert {drive for drive, _, _ in windows["test"]} == {8, 18}


def test_class_tables():
    ids = np.array([34, 35, 37, 23, 25, 28, 9, 33, -1])
    assert kitti360.CLASSES.to_index(ids, "").tolist() == [2, 4, 5, 255, 255, 255, 255, 14, 255]
    assert kitti360.CLASSES.to_raw(np.array([2, 4, 5])).tolist() == [11, 13, 17]
    assert gridnet.CLASSES.to_index(np.array([0, 4, 5, 7, 11, 12, 13, 14, 18, 21, 22, 255]), "").tolist() == [
        0,
        0,
        1,
        2,
        3,
        255,
        255,
        4,
        7,
        10,
        255,
        255,
    ]
    assert wildscenes.CLASSES.to_index(np.array([0, 9, 10, 11, 13, 14, 255]), "").tolist() == [
        0,
        9,
        255,
        10,
        12,
        255,
        255,
    ]
    pixels = wildscenes.WildScenes(None, wildscenes.WildScenesSettings()).pixel_classes
    class_names = [
        (*pixels.names, None)[min(index, 15)] for index in pixels.to_index(np.array([0, 9, 12, 1, 13, 17]), "")
    ]
    assert class_names == [None, "bush", "object", "other-terrain", None, "sky"]
    assert heritage.CLASSES.to_index(np.array([0, 9, 10]), "").tolist() == [0, 9, NO_LABEL]


@pytest.mark.parametrize(
    ("point", "expected_camera_xyz", "undistorted_uv", "distorted_uv"),
    [
        ((10, -2, -1), (2.037034, 3.678510, 9.270941), (1305.451, 1277.299), (1285.169, 1240.639)),
        ((5, 1.5, -1.5), (-1.479871, 2.816613, 4.332468), (562.989, 1612.185), (634.174, 1476.986)),
    ],
)
def test_wildscenes_point_to_pixel(real_data, point, expected_camera_xyz, undistorted_uv, distorted_uv):
    for is_distorted, expected in ((False, undistorted_uv), (True, distorted_uv)):
        camera, mount = wildscenes.read_calibration(
            real_data / "wildscenes/WildScenes2d/V-01/camera_calibration.yaml", is_distorted
        )
        view = View("", camera, mount[:3, :3].T, mount[:3, 3])
        assert mount[0] == pytest.approx((0.003895, 0.272700, 0.962091, 0.069445), abs=1e-6)
        assert to_camera(view, np.array(point)) == pytest.approx(expected_camera_xyz, abs=1e-5)
        assert project_point(view, point) == pytest.approx(expected, abs=0.01)
    assert not project(view, np.array([[1.7, 0, 1]]) @ view.rotation + view.centre)[1].any()  # past the fold at 1.32


@pytest.mark.parametrize(
    ("split", "counts"), [("train", (6051, 7517, 5758)), ("val", (283, 356, 283)), ("test", (2133, 2705, 2061))]
)
def test_wildscenes_splits(real_data, split, counts):
    files = (wildscenes.read_split(real_data / f"wildscenes/splits/{kind}/{split}.csv") for kind in ("opt2d", "opt3d"))
    images, clouds = ({(sequence, time) for sequence, times in items.items() for time in times} for items in files)
    assert (len(images), len(clouds), len(images & clouds)) == counts


def test_wildscenes_times_are_exact(tmp_path):
    rows = ['"2021-06-11 02:16:30.818434477" 1623377790.818434554 1 2 3 1 0 0 0', '"x y" 12.5 4 5 6 1 0 0 0']
    (tmp_path / "poses.csv").write_text("\n".join([" timestamp x y z qw qx qy qz", *rows]))
    poses, time = (
        wildscenes.Trajectory(tmp_path, "poses2d.csv"),
        wildscenes.parse_nanoseconds("1623377790", "818434554"),
    )
    assert poses.find_pose(time + 900)[:3, 3].tolist() == [1, 2, 3] and poses.find_pose(time + 1100) is None
    assert poses.find_pose(12_000_000_005)[0, 3] == 4


def test_gridnet_point_to_pixel(real_data):
    directory = real_data / "gridnet-hd"
    (view,) = read_cameras(CameraSource(directory / "t5b5_cameras_pose_rebuilt.txt"), directory / "unused.las")
    points = np.array(
        [[362150, 5106910, 1580], [362170, 5106900, 1575], [362125, 5106930, 1590], [362215, 5106890, 1580]]
    )
    uv, inside = project(view, points)
    assert to_camera(view, points)[[0, 3]] == pytest.approx(
        np.array([[1.9296, -3.84766, 53.18664], [69.79265, -0.2083, 50.664435]]), abs=1e-5
    )
    assert uv[:3] == pytest.approx(
        np.array([[2763.8413, 1660.9430], [4232.1046, 2158.6912], [869.9442, 567.8281]]), abs=1e-3
    )
    assert inside.tolist() == [True, True, True, False]  # the last would fold back to (3985.9, 1924.1)
    assert [len(zones) for zones in json.loads((directory / "split_rebuilt.json").read_text()).values()] == [21, 6, 9]


def test_heritage_point_to_pixel(real_data):
    views = heritage.read_views(real_data / "heritage/5_CB", distorted=False)
    expected = [
        ((102.467399, 62.313911, 1.816638), (3.064883, -3.515573, 33.034463), (2226.506, 960.303)),
        ((105.905251, 117.437677, 8.766946), (-1.796035, 5.009303, 21.829754), (1691.814, 1986.273)),
    ]
    for view, (centre, expected_camera_xyz, uv) in zip(views, expected, strict=True):
        assert (view.camera.width, view.camera.cx, view.camera.cy) == pytest.approx((3872, 1943.11827, 1285.3628))
        assert view.centre == pytest.approx(centre, abs=1e-5)
        assert to_camera(view, np.array([105, 95, 8])) == pytest.approx(expected_camera_xyz, abs=1e-3)
        assert project_point(view, (105, 95, 8)) == pytest.approx(uv, abs=0.05)
    assert heritage.read_views(real_data / "heritage/5_CB", distorted=True)[0].camera.radial[0] == -0.0821528


def test_rellis_points_never_fold_into_the_image(real_data):
    directory = real_data / "rellis3d/Rellis-3D/00000"
    (pose,) = read_yaml(directory / "transforms.yaml", "").values()
    rotation = Rotation.from_quat([float(pose["q"][key]) for key in "xyzw"]).as_matrix()
    camera = Camera(1920, 1200, *np.loadtxt(directory / "camera_info.txt"))
    undistorted_view = View("", camera, rotation.T, np.array([float(pose["t"][key]) for key in "xyz"]))
    distorted_view = replace(
        undistorted_view, camera=replace(camera, radial=(-0.134313, -0.025905), tangential=(0.002181, 0.00084))
    )
    scan = np.fromfile(directory / "os1_cloud_node_kitti_bin/000104.bin", "<f4").reshape(-1, 4)[:, :3]
    labels = np.fromfile(directory / "os1_cloud_node_semantickitti_label_id/000104.label", "<u4")
    mask = np.array(Image.open(next(directory.glob("pylon_camera_node_label_id/*.png"))))
    for view, count, agreement, uv in (
        (undistorted_view, 7428, 0.773, (1591.576, 854.764)),
        (distorted_view, 7616, 0.767, (1587.459, 853.529)),
    ):
        pixels, inside = project(view, scan)
        columns, rows = pixels[inside].astype(int).T
        assert inside.sum() == count and pixels[69676] == pytest.approx(uv, abs=2e-3)
        assert (mask[rows, columns] == labels[inside]).mean() == pytest.approx(agreement, abs=1e-3)
