"""Pix4Dmapper's calibrated_camera_parameters.txt. Its axes and pixels are pixpoint's, and its distortion OpenCV's."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pixpoint.errors import InputError
from pixpoint.formats.cameras.source import CameraSource, TargetCloud, read_file_start
from pixpoint.formats.file_matching import find_files
from pixpoint.formats.text import is_number, parse_numbers, read_lines, read_numbers
from pixpoint.scene import Camera, View, find_nearest_rotation

NAME = "Pix4D"
_PARAMETER_FILE = "calibrated_camera_parameters.txt"
_POSE_ONLY_FILES = ("calibrated_external_camera_parameters.txt", "pmatrix.txt")  # without the distortion
_ROW_LENGTHS = [3, 3, 3, 3, 2, 3, 3, 3, 3]  # K, radial coefficients, tangential coefficients, centre, R
_MAX_CAMERA_DISTANCE = 20_000  # from the cloud, if both have the same offset


def find_exports(directory: Path) -> list[Path]:
    return find_files(directory, *(f"{prefix}*{_PARAMETER_FILE}" for prefix in ("", "params/", "1_initial/params/")))


def is_export(path: Path) -> bool:
    has_name = _find_parameter_file(path).name.lower().endswith(_PARAMETER_FILE)
    return has_name or "camera model m = " in read_file_start(path)


def _find_parameter_file(path: Path) -> Path:
    for ending in _POSE_ONLY_FILES:
        sibling = path.with_name(path.name[: -len(ending)] + _PARAMETER_FILE)
        if path.name.lower().endswith(ending) and sibling.is_file():
            return sibling
    return path


def read_export(source: CameraSource, cloud: TargetCloud) -> list[View]:
    path = _find_parameter_file(source.path)
    views = _read_parameter_file(path)
    if not views:
        return views
    offset_paths = find_files(path.parent, "*offset.xyz")
    prefix = path.name.lower().removesuffix(_PARAMETER_FILE)
    offset_paths = [file for file in offset_paths if file.name.lower() == f"{prefix}offset.xyz"] or offset_paths
    if len(offset_paths) != 1:
        if cloud.compute_distance(views) > _MAX_CAMERA_DISTANCE:
            raise InputError(
                f"{path}: its positions are relative to the project's offset.xyz. Put that file beside it."
            )
        return views
    offset = read_numbers(offset_paths[0], "Pix4D's offset", 3)
    # Pix4D writes LAS with the offset and PLY without. Only a large offset shows which one the cloud is.
    if np.linalg.norm(offset) > _MAX_CAMERA_DISTANCE > cloud.compute_distance(views):
        return views
    return [replace(view, centre=view.centre + offset) for view in views]


def _read_parameter_file(path: Path) -> list[View]:
    lines = [line.strip() for line in read_lines(path, "Pix4D's camera parameters")]
    rows = [(number, line) for number, line in enumerate(lines, 1) if line]
    start = next((index for index, (_, line) in enumerate(rows) if _is_camera_title(line)), len(rows))
    header = " ".join(line for _, line in rows[:start]).lower()
    if "polynomial" in header or "fisheye" in header:
        raise InputError(f"{path}: Pix4D's fisheye model is not supported, only its perspective one.")
    block_size = 1 + len(_ROW_LENGTHS)
    return [_parse_view(rows[first : first + block_size], path) for first in range(start, len(rows), block_size)]


def _is_camera_title(line: str) -> bool:
    words = line.split()
    return len(words) >= 3 and words[-1].isdecimal() and words[-2].isdecimal() and not all(map(is_number, words))


def _parse_view(rows: list[tuple[int, str]], path: Path) -> View:
    source, title = f"{path}, line {rows[0][0]}", rows[0][1]
    cells = [line.split() for _, line in rows[1:]]
    is_numeric = all(is_number(cell) for row in cells for cell in row)
    if not _is_camera_title(title) or [len(row) for row in cells] != _ROW_LENGTHS or not is_numeric:
        raise InputError(
            f"{source}: expected a name, width and height, and then nine lines of numbers: "
            "K, the radial and tangential coefficients, the position and R."
        )
    name, width, height = title.rsplit(maxsplit=2)
    values = [parse_numbers(line).tolist() for _, line in rows[1:]]
    (fx, skew, cx), (_, fy, cy), _, radial, tangential, centre, *rotation = values
    camera = Camera(int(width), int(height), fx, fy, cx, cy, skew, radial=tuple(radial), tangential=tuple(tangential))
    return View(name, camera, find_nearest_rotation(np.array(rotation), source), np.array(centre))
