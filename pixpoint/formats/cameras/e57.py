"""The posed images inside an E57 file (ASTM E2807)."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pixpoint.console import log_message
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.cameras.source import CameraSource, TargetCloud
from pixpoint.formats.clouds.e57 import Node, get_node_numbers, get_node_pose, get_node_text, open_e57
from pixpoint.formats.file_matching import find_files
from pixpoint.formats.poses import FLIP_YZ
from pixpoint.scene import Camera, View

NAME = "E57"
_FROM_PANORAMA_AXES = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])  # There z is up, and x is the image centre.


def find_exports(directory: Path) -> list[Path]:
    return [directory] if find_files(directory, "*.e57") else []


def is_export(path: Path) -> bool:
    return path.suffix.lower() == ".e57"


def read_export(source: CameraSource, cloud: TargetCloud) -> list[View]:
    if not source.path.is_dir():
        return _read_views(source.path)
    paths = find_files(source.path, "*.e57")  # often one per scanner setup
    return [replace(view, name=f"{path.stem}/{view.name}") for path in paths for view in _read_views(path)]


def _read_views(path: Path) -> list[View]:
    with wrap_read_errors(path, "the images of an E57"), open_e57(path) as file:
        images = list(file.root["images2D"]) if file.root.isDefined("images2D") else []
        scans = {get_node_text(scan, "guid"): scan for scan in file.data3d}
        views = [view for index, image in enumerate(images) if (view := _parse_view(image, index, scans, path))]
    if not views:
        raise InputError(f"{path}: none of its {len(images)} images is a posed pinhole or spherical image.")
    if skipped_count := len(images) - len(views):
        log_message(f"{path}: {skipped_count} of {len(images)} images are not posed pinhole or spherical images.")
    counts = Counter(view.name for view in views)
    return [view if counts[view.name] == 1 else replace(view, name=f"{view.name}_{view.embedded}") for view in views]


def _parse_view(image: Node, index: int, scans: dict[str, Node], path: Path) -> View | None:
    name = get_node_text(image, "name") or f"image_{index}"
    source, posed_node = f"{path}, image '{name}'", image
    if image.isDefined("sphericalRepresentation"):
        camera, axes = _parse_spherical_camera(image["sphericalRepresentation"], source), _FROM_PANORAMA_AXES
        if not image.isDefined("pose"):
            posed_node = scans.get(get_node_text(image, "associatedData3DGuid"), image)
    elif image.isDefined("pinholeRepresentation") and image.isDefined("pose"):
        camera, axes = _parse_pinhole_camera(image["pinholeRepresentation"]), FLIP_YZ
        if (distortion := _get_children(image).get("distortion")) is not None:
            camera = _apply_distortion(camera, distortion, source)
    else:
        return None
    to_world, centre = get_node_pose(posed_node)
    return View(name, camera, axes @ to_world.T, centre, image=path, embedded=index)


def _parse_spherical_camera(node: Node, source: str) -> Camera:
    width, height = map(int, get_node_numbers(node, "imageWidth", "imageHeight"))
    step_x, step_y = get_node_numbers(node, "pixelWidth", "pixelHeight")  # radians
    if 0 < step_x * width < 1.05 * math.tau and 0 < step_y * height < 1.05 * math.pi:
        return Camera(width, height, 1 / step_x, 1 / step_y, width / 2, height / 2, projection="spherical")
    if width == 2 * height:
        return Camera.panorama(width, height)
    raise InputError(f"{source}: pixelWidth={step_x:g} and pixelHeight={step_y:g} are not angles in radians.")


def _parse_pinhole_camera(node: Node) -> Camera:
    width, height = map(int, get_node_numbers(node, "imageWidth", "imageHeight"))
    focal, pixel_width, pixel_height = get_node_numbers(node, "focalLength", "pixelWidth", "pixelHeight")
    cx, cy = get_node_numbers(node, "principalPointX", "principalPointY")
    return Camera(width, height, focal / pixel_width, focal / pixel_height, cx, cy)


def _apply_distortion(camera: Camera, node: Node, source: str) -> Camera:
    """Apply the extension E57_LEICA_Camera_Distortion, which holds the OpenCV calibration of a distorted image."""
    children = _get_children(node)
    lens_type = children["Type"].value() if "Type" in children else "OpenCV"
    if lens_type.strip().lower() != "opencv":
        raise InputError(f"{source}: its distortion type '{lens_type}' is not supported, only OpenCV.")
    names = {name[3:]: child.elementName() for name, child in children.items() if name.startswith("CV_")}
    values = dict(zip(names, get_node_numbers(node, *names.values()), strict=True))
    if values.get("FX") and values.get("FY"):
        # The extension's document exchanges width and height, so only the longer side is compared.
        calibrated_side = max(values.get("WIDTH", 0), values.get("HEIGHT", 0))
        scale = max(camera.width, camera.height) / calibrated_side if calibrated_side else 1.0
        cx, cy = ((values[name] + 0.5) * scale for name in ("CX", "CY"))  # OpenCV's pixel centres are integers.
        camera = replace(camera, fx=values["FX"] * scale, fy=values["FY"] * scale, cx=cx, cy=cy)
    terms = tuple(values.get(name, 0.0) for name in ("K1", "K2", "K3", "K4", "K5", "K6", "P1", "P2"))
    return replace(camera, radial=terms[:3], rational=terms[3:6], tangential=terms[6:])


def _get_children(node: Node) -> dict[str, Any]:
    """Return the children by element name, without the namespace prefix, which each file chooses."""
    children = (node[index] for index in range(node.childCount()))
    return {child.elementName().rpartition(":")[2]: child for child in children}
