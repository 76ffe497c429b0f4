"""nerfstudio's transforms.json, which instant-ngp and many Gaussian splatting tools write too.

Each matrix maps camera to world, with y up and z backward. The intrinsics of a frame override those of the file.
"""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pixpoint.console import log_message
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.cameras import colmap
from pixpoint.formats.cameras.source import CameraSource, TargetCloud
from pixpoint.formats.clouds import read_points
from pixpoint.formats.crs import transform_views
from pixpoint.formats.file_matching import IMAGE_SUFFIXES, find_files
from pixpoint.formats.images import read_image_size
from pixpoint.formats.poses import FLIP_YZ, transform_points
from pixpoint.formats.text import read_json
from pixpoint.paging import subsample_evenly
from pixpoint.scene import Camera, Projection, View, find_nearest_rotation

NAME = "nerfstudio"
_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV_FISHEYE", "EQUIRECTANGULAR")
_DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")
# instant-ngp selects a lens by the presence of a key. Its "equirectangular" has rows linear in the sine of latitude.
_UNSUPPORTED_LENS_KEYS = ("ftheta_p0", "equirectangular", "orthographic")
# Early versions of ns-process-data applied this to COLMAP's frame without recording it.
_IMPLICIT_TRANSFORM = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]])
_COLMAP_DIRECTORY = "colmap/sparse/0"
_MIN_SCORE_RATIO = 1.25  # by which one frame must fit the cloud better than the other


def find_exports(directory: Path) -> list[Path]:
    return find_files(directory, "transforms.json", "transforms*.json")


def is_export(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_export(source: CameraSource, cloud: TargetCloud) -> list[View]:
    path = source.path
    document = read_json(path, "nerfstudio's cameras")
    if not isinstance(document, dict) or "frames" not in document:
        raise InputError(
            f"{path}: not a supported JSON format. Give nerfstudio's transforms.json, or the reconstruction.json or "
            "shots.geojson of OpenSfM or OpenDroneMap."
        )
    with wrap_read_errors(path, "nerfstudio's cameras"):
        views = [_parse_view(document | frame, path) for frame in document["frames"]]
        if source.images:
            views = [replace(view, image=None) for view in views]
        return _convert_to_cloud_frame(views, document, path, cloud) if views else views


def _parse_view(frame: dict[str, Any], path: Path) -> View:
    name = frame["file_path"].replace("\\", "/").removeprefix("./")
    source = f"{path}, frame '{name}'"
    image = next((file for suffix in ("", *IMAGE_SUFFIXES) if (file := path.parent / (name + suffix)).is_file()), None)
    pose = np.array(frame["transform_matrix"], float)
    rotation = FLIP_YZ @ find_nearest_rotation(pose[:3, :3], source).T
    return View(name, _parse_camera(frame, image, source), rotation, pose[:3, 3], image)


def _parse_camera(frame: dict[str, Any], image: Path | None, source: str) -> Camera:
    if "w" in frame and "h" in frame:
        width, height = int(frame["w"]), int(frame["h"])
    elif image:
        width, height = read_image_size(image)
    else:
        raise InputError(f"{source}: it has no size ('w' and 'h'), and its file_path does not exist.")
    model = frame.get("camera_model", "OPENCV_FISHEYE" if frame.get("is_fisheye") else "OPENCV").upper()
    if model == "EQUIRECTANGULAR" or frame.get("latlong"):
        return Camera.panorama(width, height)
    if key := next((key for key in _UNSUPPORTED_LENS_KEYS if frame.get(key, False) is not False), None):
        raise InputError(f"{source}: instant-ngp's lens with the key '{key}' is not supported.")
    if model not in _MODELS:
        raise InputError(f"{source}: camera_model={model} is not supported, only {', '.join(_MODELS)}.")
    fx, fy = _get_focal_length(frame, "x", width), _get_focal_length(frame, "y", height)
    if not (fx or fy):
        raise InputError(f"{source}: it has no focal length ('fl_x', 'x_fov' or 'camera_angle_x').")
    cx, cy = float(frame.get("cx", width / 2)), float(frame.get("cy", height / 2))
    k1, k2, k3, k4, p1, p2 = map(float, frame.get("distortion_params") or [frame.get(k, 0) for k in _DISTORTION_KEYS])
    projection: Projection = "equidistant" if model == "OPENCV_FISHEYE" else "pinhole"
    camera = Camera(width, height, fx or fy, fy or fx, cx, cy, projection=projection)
    return replace(camera, radial=(k1, k2, k3, k4), tangential=(p1, p2))


def _get_focal_length(frame: dict[str, Any], axis: str, pixel_count: int) -> float:
    """In pixels, or 0 if the frame has none for `axis`. `x_fov` is in degrees, and `camera_angle_x` in radians."""
    if f"fl_{axis}" in frame:
        return float(frame[f"fl_{axis}"])
    angle = math.radians(frame.get(f"{axis}_fov", 0)) or frame.get(f"camera_angle_{axis}")
    return pixel_count / 2 / math.tan(angle / 2) if angle else 0.0


def _convert_to_cloud_frame(views: list[View], document: dict[str, Any], path: Path, cloud: TargetCloud) -> list[View]:
    """Undo `applied_transform` if `cloud` is in the frame from before it."""
    applied = np.eye(4)
    if "applied_transform" in document:
        applied[:3] = np.array(document["applied_transform"], float)[:3]
    elif _has_implicit_transform(views, path.parent / _COLMAP_DIRECTORY):
        applied[:3] = _IMPLICIT_TRANSFORM
    applied[:3] *= float(document.get("applied_scale", 1))
    if np.allclose(applied, np.eye(4)):
        return views
    original_views = transform_views(views, partial(transform_points, np.linalg.inv(applied)), path)
    tie_points = subsample_evenly(_read_tie_points(document, path, applied), 2000)
    if len(tie_points):  # The score of each frame is the error of the other.
        score = _compute_median_distance(tie_points, transform_points(applied, cloud.sample))
        original_score = _compute_median_distance(tie_points, cloud.sample)
    else:
        score, original_score = (_compute_frustum_fraction(each, cloud.sample) for each in (views, original_views))
    if original_score > _MIN_SCORE_RATIO * score:
        log_message(f"{path}: the cloud is in the frame before its applied_transform, so that is undone.")
        return original_views
    if score > _MIN_SCORE_RATIO * original_score:
        return views
    raise InputError(
        f"{path}: the cloud could be in the frame before or after its applied_transform. If before, give the cameras "
        "that it was made from, such as colmap/sparse/0. If after, set that entry to the identity matrix."
    )


def _has_implicit_transform(views: list[View], model_directory: Path) -> bool:
    """nerfstudio assumes one wherever `model_directory` exists. Poses that equal the model's show there is none."""
    if not colmap.is_model(model_directory):
        return model_directory.is_dir()
    centres = np.array([view.centre for view in views])
    model_centres = np.array([view.centre for view in colmap.read_colmap(model_directory)]).reshape(-1, 3)
    undone = centres @ _IMPLICIT_TRANSFORM[:, :3]
    return _compute_median_distance(centres, model_centres) >= _compute_median_distance(undone, model_centres)


def _read_tie_points(document: dict[str, Any], path: Path, applied: np.ndarray) -> np.ndarray:
    """Return (n, 3) points in the frame of the poses at `path`. `applied` maps the COLMAP model's frame to it."""
    if (ply_path := path.parent / document.get("ply_file_path", "")).is_file():
        return read_points(ply_path, ()).xyz
    if colmap.is_model(model_directory := path.parent / _COLMAP_DIRECTORY):
        return transform_points(applied, colmap.read_tie_points(model_directory))
    return np.empty((0, 3))


def _compute_median_distance(queries: np.ndarray, points: np.ndarray) -> float:
    return float(np.median(KDTree(points).query(queries)[0]))


def _compute_frustum_fraction(views: list[View], xyz: np.ndarray) -> float:
    """Return the mean fraction of `xyz` inside the frustum of a view, over at most 100 views."""
    fractions = []
    for view in views[:: len(views) // 100 + 1]:
        (x, y, z), camera = view.rotation @ (xyz - view.centre).T, view.camera
        is_inside = (2 * camera.fx * abs(x) < camera.width * z) & (2 * camera.fy * abs(y) < camera.height * z)
        fractions.append(is_inside.mean())
    return float(np.mean(fractions))
