"""COLMAP models, whose pixel and axis conventions are pixpoint's.

pycolmap reads binary models. Text models are parsed here, since pycolmap truncates an image name at its first space.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation

from pixpoint.console import log_message
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.cameras.colmap_models import convert_from_colmap_model, convert_to_colmap_model
from pixpoint.formats.cameras.source import CameraSource, TargetCloud
from pixpoint.formats.file_matching import find_files
from pixpoint.formats.poses import is_unit_quaternion, make_quaternion_pose
from pixpoint.formats.text import is_number, parse_number, read_lines
from pixpoint.scene import Camera, View

if TYPE_CHECKING:
    from pycolmap import Reconstruction

NAME = "COLMAP"
_CAMERA_COLUMNS = "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]"
_IMAGE_COLUMNS = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
_RIG_COLUMNS = "RIG_ID NUM_SENSORS REF_SENSOR_TYPE REF_SENSOR_ID SENSORS[]"
_FRAME_COLUMNS = "FRAME_ID RIG_ID QW QX QY QZ TX TY TZ NUM_DATA_IDS DATA_IDS[]"


def find_exports(directory: Path) -> list[Path]:
    if is_model(directory):
        return [directory]
    return [path for pattern in ("*", "sparse/*") for path in sorted(directory.glob(pattern)) if is_model(path)]


def is_export(path: Path) -> bool:
    names = f"cameras{path.suffix.lower()}", f"images{path.suffix.lower()}"
    return path.name.lower() in names and all(find_files(path.parent, name) for name in names)


def read_export(source: CameraSource, cloud: TargetCloud) -> list[View]:
    return read_colmap(source.path if source.path.is_dir() else source.path.parent)


def is_model(directory: Path) -> bool:
    return directory.is_dir() and bool(find_files(directory, "cameras.txt", "cameras.bin"))


def read_colmap(directory: Path) -> list[View]:
    if find_files(directory, "cameras.bin"):
        return _read_binary_views(directory)
    views = list(_read_text_views(directory, dict(_read_text_cameras(directory))))
    if find_files(directory, "frames.txt") and any(_read_rows(directory, "frames.txt")):
        return _apply_frame_poses(views, _read_frame_poses(directory), directory / "frames.txt")
    return [view for _, view in views]


def read_tie_points(directory: Path) -> np.ndarray:
    """Return the (n, 3) points of a model. A text model may have none."""
    if find_files(directory, "cameras.bin"):
        return np.reshape([point.xyz for point in _load_binary_model(directory).points3D.values()], (-1, 3))
    rows = _read_rows(directory, "points3D.txt") if find_files(directory, "points3D.txt") else ()
    with wrap_read_errors(directory, "a COLMAP model"):
        return np.reshape([[*map(parse_number, line.split(maxsplit=4)[1:4])] for _, line in rows], (-1, 3))


def _load_binary_model(directory: Path) -> "Reconstruction":
    import pycolmap

    for path in (directory / name for name in ("cameras.bin", "images.bin", "points3D.bin")):
        with wrap_read_errors(path, "part of a COLMAP model"), path.open("rb") as file:
            if struct.unpack("<Q", file.read(8))[0] * 24 > path.stat().st_size:
                raise InputError(f"{path}: truncated. It declares more entries than it holds.")
    with wrap_read_errors(directory, "a COLMAP model"):
        model = pycolmap.Reconstruction()
        model.read_binary(str(directory))
    return model


def _read_binary_views(directory: Path) -> list[View]:
    model = _load_binary_model(directory)
    with wrap_read_errors(directory, "a COLMAP model"):
        cameras = {
            camera_id: convert_from_colmap_model(lens.model.name, lens.width, lens.height, lens.params, str(directory))
            for camera_id, lens in model.cameras.items()
        }
        return [
            View(
                image.name,
                cameras[image.camera_id],
                image.cam_from_world().rotation.matrix(),
                image.projection_center(),
            )
            for _, image in sorted(model.images.items())
            if image.has_pose
        ]


def _read_rows(directory: Path, name: str) -> Iterator[tuple[str, str]]:
    """Yield the location and text of each line of the file `name` that is neither empty nor a comment."""
    path = next(iter(find_files(directory, name)), directory / name)
    for number, line in enumerate(read_lines(path, f"COLMAP's {name}"), 1):
        line = line.strip(" \t;")
        if line.strip() and not line.startswith("#"):
            yield f"{path}, line {number}", line.replace(";", " ") if ";" in line.split()[0] else line


@contextmanager
def _iterate_cells(source: str, line: str, columns: str) -> Iterator[Iterator[str]]:
    """Convert a missing or malformed cell to an InputError that names the expected `columns`."""
    try:
        yield iter(line.split())
    except (StopIteration, ValueError, OverflowError) as error:
        raise InputError(f"{source}: expected {columns}.") from error


def _parse_pose(cells: Iterator[str], source: str) -> np.ndarray:
    numbers = [parse_number(next(cells)) for _ in range(7)]
    return make_quaternion_pose(numbers[:4], numbers[4:], source)


def _read_text_cameras(directory: Path) -> Iterator[tuple[int, Camera]]:
    for source, line in _read_rows(directory, "cameras.txt"):
        with _iterate_cells(source, line, _CAMERA_COLUMNS) as cells:
            camera_id, model = int(next(cells)), next(cells).upper()
            width, height, *parameters = map(parse_number, cells)
            camera = convert_from_colmap_model(model, int(width), int(height), parameters, source)
        yield camera_id, camera


def _is_keypoint_row(line: str) -> bool:
    """Editors drop or double the empty lines of images without keypoints, so rows are classified by content."""
    cells = line.split()
    if len(cells) % 3 or not all(map(is_number, cells if len(cells) < 10 else cells[9:10])):
        return False
    quaternion = cells[1:5]
    return len(cells) < 9 or not (
        all(map(is_number, quaternion)) and is_unit_quaternion([*map(parse_number, quaternion)])
    )


def _read_text_views(directory: Path, cameras: dict[int, Camera]) -> Iterator[tuple[str, View]]:
    """Yield the IMAGE_ID and the view of each image."""
    for source, line in _read_rows(directory, "images.txt"):
        if _is_keypoint_row(line):
            continue
        with _iterate_cells(source, line, _IMAGE_COLUMNS) as cells:
            image_id, pose, camera_id, _ = next(cells), _parse_pose(cells, source), int(next(cells)), next(cells)
        if camera_id not in cameras:
            raise InputError(f"{source}: camera {camera_id} is not in cameras.txt.")
        name, rotation = line.split(maxsplit=9)[9].strip('"'), pose[:3, :3].copy()
        yield image_id, View(name, cameras[camera_id], rotation, -rotation.T @ pose[:3, 3])


def _read_frame_poses(directory: Path) -> dict[int, np.ndarray]:
    """Return camera_from_world, which is sensor_from_rig @ rig_from_world, by IMAGE_ID."""
    sensor_from_rig = {}  # by rig id, sensor type and sensor id
    for source, line in _read_rows(directory, "rigs.txt"):
        with _iterate_cells(source, line, _RIG_COLUMNS) as cells:
            rig_id = int(next(cells))
            for index in range(int(next(cells))):
                sensor = rig_id, next(cells).upper(), int(next(cells))
                if index == 0:  # the reference sensor
                    sensor_from_rig[sensor] = np.eye(4)
                elif int(next(cells)):  # HAS_POSE
                    sensor_from_rig[sensor] = _parse_pose(cells, source)
    poses = {}
    for source, line in _read_rows(directory, "frames.txt"):
        with _iterate_cells(source, line, _FRAME_COLUMNS) as cells:
            _, rig_id, rig_from_world = next(cells), int(next(cells)), _parse_pose(cells, source)
            for _ in range(int(next(cells))):
                sensor, image_id = (rig_id, next(cells).upper(), int(next(cells))), int(next(cells))
                if sensor[1] != "CAMERA":
                    continue
                if sensor not in sensor_from_rig:
                    raise InputError(f"{source}: rigs.txt has no pose for camera {sensor[2]} in rig {rig_id}.")
                poses[image_id] = sensor_from_rig[sensor] @ rig_from_world
    return poses


def _apply_frame_poses(views: list[tuple[str, View]], poses: dict[int, np.ndarray], frames_path: Path) -> list[View]:
    """Since 3.12, COLMAP ignores the pose columns of images.txt if the model has frames."""
    posed_views, changed_count = [], 0
    for image_id, view in views:
        pose = poses.get(int(image_id)) if image_id.isdecimal() else None
        if pose is None:
            raise InputError(
                f"{frames_path}: no frame holds image {image_id}, '{view.name}'. If images.txt has the right poses, "
                "delete frames.txt."
            )
        rotation, centre = pose[:3, :3], -pose[:3, :3].T @ pose[:3, 3]
        # Poses that agree up to rounding stay bit-identical, since they are part of a stored run's fingerprint.
        if np.abs(rotation - view.rotation).max() > 1e-6 or not np.abs(centre - view.centre).max() < 1e-4:
            view, changed_count = replace(view, rotation=rotation, centre=centre), changed_count + 1
        posed_views.append(view)
    if changed_count:
        log_message(f"{frames_path}: its poses replace {changed_count} different ones in images.txt, as in COLMAP.")
    return posed_views


def write_colmap(directory: Path, views: Sequence[View]) -> None:
    """Write a text model without points. `convert_to_colmap_model` must accept every camera."""
    camera_ids = {camera: index for index, camera in enumerate(dict.fromkeys(view.camera for view in views), 1)}
    cameras = [f"# {_CAMERA_COLUMNS}"]
    for camera, camera_id in camera_ids.items():
        model, parameters = convert_to_colmap_model(camera)
        cameras.append(f"{camera_id} {model} {camera.width} {camera.height} {_format_numbers(parameters)}")
    images = [f"# {_IMAGE_COLUMNS}, and an empty line of keypoints"]
    for image_id, view in enumerate(views, 1):
        rotation = Rotation.from_matrix(view.rotation)
        pose = [*rotation.as_quat(scalar_first=True), *-rotation.apply(view.centre)]
        images += [f"{image_id} {_format_numbers(pose)} {camera_ids[view.camera]} {view.name}", ""]
    for name, lines in (("cameras.txt", cameras), ("images.txt", images), ("points3D.txt", [])):
        (directory / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _format_numbers(values: Sequence[float]) -> str:
    return " ".join(repr(float(value)) for value in values)
