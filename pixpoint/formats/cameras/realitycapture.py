"""RealityCapture and RealityScan: a directory of XMP files, or the CSV of internal and external parameters.

Neither gives the image size. The focal length is for a longer side of 36, and the principal point is relative to the
image centre, in units of that side. The tangential coefficients are in the reverse of OpenCV's order.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pixpoint.console import log_message
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.cameras.source import CameraSource, TargetCloud, read_file_start
from pixpoint.formats.file_matching import IMAGE_SUFFIXES, MASK_SUFFIXES, find_files, format_name_list, match_files
from pixpoint.formats.images import read_image_size
from pixpoint.formats.poses import FLIP_YZ
from pixpoint.formats.tables import has_columns, open_table
from pixpoint.formats.text import parse_number, parse_numbers, read_xml
from pixpoint.scene import Camera, View, find_nearest_rotation

NAME = "RealityCapture"
_NAMESPACE = "capturingreality.com"
_DIVISION_ERROR = "the Division lens model is not supported. Align with a Brown model, and export again."
# A second key is RealityScan's.
_POSE_COLUMNS = (("name",), ("x",), ("y",), ("alt", "z"), ("heading", "yaw"), ("pitch",), ("roll",))
_COLUMNS = (*_POSE_COLUMNS, ("f", "f_35mm"), ("px", "px_norm"), ("py", "py_norm"))
_DISTORTION_COLUMNS = (("k1",), ("k2",), ("k3",), ("k4",), ("t1",), ("t2",))


@dataclass(frozen=True)
class _Shot:
    name: str
    rotation: np.ndarray
    centre: np.ndarray
    focal: float
    principal_x: float
    principal_y: float
    distortion: tuple[float, ...]  # k1 to k4, t1, t2
    aspect: float = 1.0
    skew: float = 0.0

    def make_view(self, width: int, height: int, image: Path | None) -> View:
        side = max(width, height)
        fx, cx, cy = side * self.focal / 36, width / 2 + side * self.principal_x, height / 2 + side * self.principal_y
        radial, tangential = self.distortion[:4], self.distortion[4:][::-1]
        camera = Camera(width, height, fx, fx * self.aspect, cx, cy, side * self.skew, radial, tangential=tangential)
        return View(self.name, camera, self.rotation, self.centre, image)


def find_exports(directory: Path) -> list[Path]:
    if any(_NAMESPACE in read_file_start(path) for path in find_files(directory, "*.xmp", "*/*.xmp")):
        return [directory]
    return [path for path in find_files(directory, "*.csv") if is_export(path)]


def is_export(path: Path) -> bool:
    return path.suffix.lower() == ".xmp" or has_columns(path, _COLUMNS)


def read_export(source: CameraSource, cloud: TargetCloud) -> list[View]:
    path = source.path
    directory = path if path.is_dir() else path.parent
    shots = _read_xmp_directory(directory) if path.is_dir() or path.suffix.lower() == ".xmp" else _read_csv(path)
    names = [shot.name for shot in shots]
    masks = match_files(names, source.masks, MASK_SUFFIXES) if source.masks else [None] * len(names)
    images = match_files(names, source.images or next(iter(find_files(directory, "images")), directory), IMAGE_SUFFIXES)
    views, missing = [], []
    for shot, image, mask in zip(shots, images, masks, strict=True):
        if size_source := image or mask:
            views.append(shot.make_view(*read_image_size(size_source), None if image == mask else image))
        else:
            missing.append(shot.name)
    if missing and not views:
        raise InputError(f"{path}: RealityCapture writes no image sizes. Give the image directory with --images.")
    if missing:
        log_message(f"{path}: {len(missing)} cameras have no image to give their size: {format_name_list(missing)}.")
    return views


def _read_xmp_directory(directory: Path) -> list[_Shot]:
    paths = find_files(directory, "*.xmp") + find_files(directory, "*/**/*.xmp")
    shots = [
        shot for path in paths if (shot := _read_xmp(path, path.relative_to(directory).with_suffix("").as_posix()))
    ]
    if 0 < len(shots) < len(paths):
        log_message(f"{directory}: {len(paths) - len(shots)} of {len(paths)} XMP files hold no pose.")
    return shots


def _read_xmp(path: Path, name: str) -> _Shot | None:
    values = {}  # A property may be an attribute or an element.
    for element in read_xml(path, "RealityCapture's XMP").iter():
        for key, value in [(element.tag, element.text or ""), *element.attrib.items()]:
            if _NAMESPACE in key:
                values[key.rpartition("}")[2]] = value.strip()
    if "rotation" not in values or "position" not in values:
        return None
    with wrap_read_errors(path, "RealityCapture's XMP"):
        terms = parse_numbers(values.get("distortioncoeficients", values.get("distortioncoefficients", "")))
        if values.get("distortionmodel", "").lower() == "division" and terms.any():
            raise InputError(f"{path}: {_DIVISION_ERROR}")
        return _Shot(
            name,
            find_nearest_rotation(parse_numbers(values["rotation"]).reshape(3, 3), str(path)),
            parse_numbers(values["position"]).reshape(3),
            parse_number(values["focallength35mm"]),
            parse_number(values.get("principalpointu", "0")),
            parse_number(values.get("principalpointv", "0")),
            tuple(np.pad(terms, (0, 6 - len(terms))).tolist()),
            parse_number(values.get("aspectratio", "1")),
            parse_number(values.get("skew", "0")),
        )


def _read_csv(path: Path) -> list[_Shot]:
    table = open_table(path, "RealityCapture's cameras", _COLUMNS)
    name_index, *indices = (table.find_column(*keys) for keys in _COLUMNS + _DISTORTION_COLUMNS)
    assert name_index is not None
    shots = []
    for row in table.read_rows():
        numbers = (0.0 if index is None else row.get_number(index) for index in indices)
        x, y, z, heading, pitch, roll, focal, px, py, *terms = numbers
        if terms[0] and not any(terms[1:]):  # The file names no model, and only Division has a single coefficient.
            raise InputError(f"{row.source}: {_DIVISION_ERROR}")
        rotation = FLIP_YZ @ Rotation.from_euler("ZXY", (-heading, pitch, roll), degrees=True).as_matrix().T
        shots.append(_Shot(row.get_text(name_index), rotation, np.array([x, y, z]), focal, px, py, tuple(terms)))
    return shots
