"""KITTI-360's cameras and poses. Its pixel centres are integers, so 0.5 is added to the principal points."""

from functools import cached_property
from pathlib import Path

import numpy as np

from pixpoint.datasets.kitti.files import parse_pose, read_matrices, read_rows
from pixpoint.errors import wrap_read_errors
from pixpoint.formats.text import read_yaml
from pixpoint.scene import Camera, View


def read_poses(path: Path) -> dict[int, np.ndarray]:
    """Return imu_to_world by frame. Many frames have none."""
    return {int(row[0]): parse_pose(row[1:], f"{path}, frame {row[0]:.0f}") for row in read_rows(path, 13)}


class Rig:
    """Cameras 0 and 1 are the rectified pair; 2 and 3 are the fisheyes."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._cameras: dict[int, Camera] = {}

    @cached_property
    def _perspective(self) -> dict[str, np.ndarray]:
        sizes = {
            f"{kind}_rect_0{camera_id}": size for camera_id in (0, 1) for kind, size in (("P", 12), ("R", 9), ("S", 2))
        }
        return read_matrices(self._directory / "perspective.txt", sizes)

    @cached_property
    def camera_to_imu(self) -> list[np.ndarray]:
        path = self._directory / "calib_cam_to_pose.txt"
        mounts = [
            parse_pose(numbers, path)
            for numbers in read_matrices(path, {f"image_0{camera_id}": 12 for camera_id in range(4)}).values()
        ]
        for camera_id in (0, 1):
            mounts[camera_id] = mounts[camera_id] @ np.linalg.inv(
                parse_pose(self._perspective[f"R_rect_0{camera_id}"], self._directory / "perspective.txt")
            )
        return mounts

    def camera(self, camera_id: int) -> Camera:
        if camera_id not in self._cameras:
            self._cameras[camera_id] = (
                self._make_rectified_camera(camera_id)
                if camera_id < 2
                else self._read_fisheye_camera(self._directory / f"image_0{camera_id}.yaml")
            )
        return self._cameras[camera_id]

    def view(self, name: str, camera_id: int, imu_to_world: np.ndarray) -> View:
        pose = imu_to_world @ self.camera_to_imu[camera_id]
        return View(name, self.camera(camera_id), np.linalg.inv(pose[:3, :3]), pose[:3, 3])

    def _make_rectified_camera(self, camera_id: int) -> Camera:
        (width, height), p = (
            self._perspective[f"S_rect_0{camera_id}"],
            self._perspective[f"P_rect_0{camera_id}"].tolist(),
        )
        return Camera(int(width), int(height), p[0], p[5], p[2] + 0.5, p[6] + 0.5)

    @staticmethod
    def _read_fisheye_camera(path: Path) -> Camera:
        file = read_yaml(path, "a fisheye calibration")
        with wrap_read_errors(path, "a fisheye calibration"):
            groups = (file[f"{group}_parameters"] for group in ("mirror", "distortion", "projection"))
            p = {name: float(value) for group in groups for name, value in group.items()}
            # The official model ignores p1 and p2.
            intrinsics = p["gamma1"], p["gamma2"], p["u0"] + 0.5, p["v0"] + 0.5
            size = int(file["image_width"]), int(file["image_height"])
            return Camera(*size, *intrinsics, radial=(p["k1"], p["k2"]), projection="mei", bend=p["xi"])
