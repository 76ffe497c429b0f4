"""Rigid transforms as 4 x 4 matrices, for camera readers and dataset adapters."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pixpoint.errors import InputError
from pixpoint.scene import Camera, View

FLIP_YZ = np.diag([1.0, -1.0, -1.0])  # between camera axes with y down and z forward, and with y up and z backward


def make_pose(rotation: ArrayLike, translation: ArrayLike) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def is_unit_quaternion(quaternion: ArrayLike) -> bool:
    return bool(abs(np.linalg.norm(quaternion) - 1) < 1e-2)


def make_quaternion_pose(wxyz: ArrayLike, translation: ArrayLike, source: object) -> np.ndarray:
    """`source` is the location that an error message names."""
    if not is_unit_quaternion(wxyz):
        raise InputError(f"{source}: the pose is not a rotation (its quaternion is not of length 1).")
    return make_pose(Rotation.from_quat(wxyz, scalar_first=True).as_matrix(), translation)


def transform_points(matrix: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Apply a 3 x 4 or 4 x 4 affine `matrix` to (n, 3) points, in float64."""
    return xyz.astype(np.float64, copy=False) @ matrix[:3, :3].T + matrix[:3, 3]


def make_view(name: str, camera: Camera, camera_to_world: np.ndarray, **fields: Any) -> View:
    return View(name, camera, camera_to_world[:3, :3].T, camera_to_world[:3, 3], **fields)
