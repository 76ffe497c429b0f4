"""Intrinsics without poses: Metashape's calibration XML, alone or inside an export, OpenCV's XML, and Borea's text."""

import math
import re
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.cameras.source import read_file_start
from pixpoint.formats.file_matching import find_files
from pixpoint.formats.text import parse_number, parse_numbers, read_lines, read_xml
from pixpoint.scene import Camera, Projection

_PROJECTIONS: dict[str, Projection] = {
    "frame": "pinhole",
    "fisheye": "equidistant",
    "equidistant_fisheye": "equidistant",
    "spherical": "spherical",
}


def find_calibration(pose_table: Path) -> Path:
    """Return the one calibration file in the directory of `pose_table`."""
    directory = pose_table.parent
    paths = [path for path in find_files(directory, "*.xml") if read_xml(path).tag in ("calibration", "opencv_storage")]
    paths = paths or [path for path in find_files(directory, "*.txt") if path != pose_table and _is_borea_file(path)]
    if len(paths) != 1:
        raise InputError(
            f"{pose_table}: a pose table needs one calibration file, and its directory has {len(paths)}. "
            "Give it with --calibration, or 'calibration' in dataset.yaml."
        )
    return paths[0]


def read_calibration(path: Path) -> Camera:
    with wrap_read_errors(path, "a camera calibration"):
        if path.suffix.lower() != ".xml" and _is_borea_file(path):
            return _read_borea_camera(path)
        root = read_xml(path)
        if root.tag == "opencv_storage":
            return _parse_opencv_camera(root, path)
        if root.tag != "calibration":
            raise InputError(f"{path}: expected a <calibration>, found <{root.tag}>.")
        return _parse_metashape_camera(root, root.findtext("projection", "frame"), None, str(path))


def get_numbers(element: Element, tag: str, default: str = "") -> np.ndarray:
    return parse_numbers(element.findtext(tag, "").strip() or default)


def parse_sensor(sensor: Element, source: str) -> Camera:
    calibrations = sorted(sensor.findall("calibration"), key=lambda element: element.get("class") != "adjusted")
    if not calibrations and sensor.get("type") == "spherical":
        return _parse_metashape_camera(sensor, "spherical", None, source)
    if not calibrations:
        raise InputError(f"{source}: aligned cameras use it, but it has no calibration.")
    sensor_type = calibrations[0].get("type", sensor.get("type", "frame"))
    return _parse_metashape_camera(calibrations[0], sensor_type, sensor.find("resolution"), source)


def _parse_metashape_camera(calibration: Element, sensor_type: str, resolution: Element | None, source: str) -> Camera:
    projection = _PROJECTIONS.get(sensor_type.strip().lower())
    if projection is None:
        raise InputError(f"{source}: '{sensor_type}' sensors are not supported, only frame, fisheye and spherical.")

    def get_values(tags: str) -> tuple[float, ...]:
        return tuple(parse_number(calibration.findtext(tag) or "0") for tag in tags.split())

    if any(get_values("p3 p4")):
        raise InputError(f"{source}: p3 and p4 are not supported. Optimise the cameras without them.")
    size = next(calibration.iterfind("resolution"), resolution)
    width, height = (int(get_values(tag)[0] if size is None else size.attrib[tag]) for tag in ("width", "height"))
    if projection == "spherical":
        return replace(Camera.panorama(width, height), fy=width / math.tau)
    if calibration.find("fx") is not None:  # Old files measure the principal point from the corner.
        fx, fy, cx, cy, skew = get_values("fx fy cx cy skew")
    else:
        fy, affinity, cx, cy, skew = get_values("f b1 cx cy b2")
        fx, cx, cy = fy + affinity, width / 2 + cx, height / 2 + cy
    radial, tangential = get_values("k1 k2 k3 k4"), get_values("p2 p1")  # Metashape swaps OpenCV's p1 and p2.
    return Camera(width, height, fx, fy, cx, cy, skew, radial, tangential=tangential, projection=projection)


def _parse_opencv_camera(root: Element, path: Path) -> Camera:
    (fx, skew, cx), (_, fy, cy), _ = get_numbers(root, "camera_matrix/data").reshape(3, 3).tolist()
    terms = tuple(get_numbers(root, "distortion_coefficients/data").tolist())
    if any(terms[8:]):
        raise InputError(f"{path}: more than eight distortion coefficients are not supported.")
    width, height = (int(get_numbers(root, tag)[0]) for tag in ("image_width", "image_height"))
    return Camera(width, height, fx, fy, cx + 0.5, cy + 0.5, skew, terms[:2] + terms[4:5], terms[5:8], terms[2:4])


def _is_borea_file(path: Path) -> bool:
    return re.search(r"^\s*ppax\s*=", read_file_start(path), re.MULTILINE) is not None


def _read_borea_camera(path: Path) -> Camera:
    """Read IGN's 'key = value' lines, in pixels. Its aerial images are delivered undistorted."""
    entries = (line.partition("=") for line in read_lines(path, "a Borea camera"))
    values = {key.strip().lower(): value for key, _, value in entries}
    width, height, focal, cx, cy = (parse_number(values[key]) for key in ("width", "height", "focal", "ppax", "ppay"))
    return Camera(int(width), int(height), focal, focal, cx, cy)
