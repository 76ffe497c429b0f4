"""OpenSfM and OpenDroneMap (ODM): reconstruction.json, or shots.geojson with cameras.json.

Poses map world to camera, with pixpoint's axes. Intrinsics are relative to the image centre, in units of the longer
side. For the same `reference_lla`, the world frame is either east, north and up there, or UTM minus that location.
"""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
from scipy.spatial.transform import Rotation

from pixpoint.console import log_message
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.cameras.source import CameraSource, TargetCloud, read_file_start
from pixpoint.formats.crs import is_map_crs, make_utm_crs, reproject_views, transform_views
from pixpoint.formats.file_matching import find_files
from pixpoint.formats.poses import transform_points
from pixpoint.formats.text import parse_numbers, read_json, read_lines, read_numbers
from pixpoint.scene import Camera, Projection, View

NAME = "OpenSfM or OpenDroneMap"
_TOPOCENTRIC_NAME = "reconstruction.topocentric.json"
_PROJECTIONS: dict[str, Projection] = {
    "perspective": "pinhole",
    "brown": "pinhole",
    "radial": "pinhole",
    "simple_radial": "pinhole",
    "fisheye": "equidistant",
    "fisheye_opencv": "equidistant",
}
_INTEGER_TOLERANCE = 0.002  # metres. A reference at integer UTM coordinates was made from ODM's offset.


def find_exports(directory: Path) -> list[Path]:
    names = "opensfm/reconstruction.json", "reconstruction.json", "odm_report/shots.geojson", "shots.geojson"
    return find_files(directory, *names, "reconstruction*.json")


def is_export(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".geojson" or (suffix == ".json" and read_file_start(path).lstrip().startswith("["))


def read_export(source: CameraSource, cloud: TargetCloud) -> list[View]:
    path = source.path
    document = read_json(path, f"the cameras of {NAME}")
    with wrap_read_errors(path, f"the cameras of {NAME}"):
        if path.suffix.lower() == ".geojson":
            return _parse_shots(document["features"], path, cloud)
        return _parse_reconstructions(document, path, cloud)


def _parse_reconstructions(reconstructions: list[dict[str, Any]], path: Path, cloud: TargetCloud) -> list[View]:
    reference = reconstructions[0].get("reference_lla") or {}
    if not reference and (reference_path := path.with_name("reference_lla.json")).is_file():
        reference = read_json(reference_path, "OpenSfM's reference")
    is_georeferenced = bool(reference.get("latitude") or reference.get("longitude"))
    if len(reconstructions) > 1 and not is_georeferenced:
        log_message(f"{path}: its {len(reconstructions)} reconstructions share no frame, so only the first is read.")
    views_by_name: dict[str, View] = {}
    for reconstruction in reconstructions if is_georeferenced else reconstructions[:1]:
        cameras = _parse_cameras(reconstruction["cameras"], path)
        for name, shot in sorted(reconstruction["shots"].items()):
            rotation = Rotation.from_rotvec(shot["rotation"]).as_matrix()
            view = View(name, cameras[shot["camera"]], rotation, -rotation.T @ shot["translation"])
            views_by_name.setdefault(name, view)
    views = list(views_by_name.values())
    if not is_georeferenced or not views:
        return views
    origin = float(reference["longitude"]), float(reference["latitude"]), float(reference.get("altitude", 0))
    crs = _read_project_crs(path, *origin[:2])
    georeferenced = _reproject_to_cloud(_convert_to_project_crs(views, origin, crs, path), crs, cloud, path)
    # A project also has clouds in the reconstruction's frame, such as merged.ply.
    return min(views, georeferenced, key=cloud.compute_distance)


def _parse_cameras(entries: dict[str, Any], path: Path) -> dict[str, Camera]:
    return {name: _parse_camera(entry, f"{path}, camera '{name}'") for name, entry in entries.items()}


def _parse_camera(entry: dict[str, Any], source: str) -> Camera:
    model = entry.get("projection_type", "perspective").lower()
    width, height = int(entry["width"]), int(entry["height"])
    if model in ("spherical", "equirectangular"):
        return replace(Camera.panorama(width, height), fy=width / math.tau)
    if model not in _PROJECTIONS:
        raise InputError(f"{source}: '{model}' lenses are not supported, only {', '.join(_PROJECTIONS)} and spherical.")
    side = max(width, height)
    fx, fy = (side * float(entry[key if "focal_x" in entry else "focal"]) for key in ("focal_x", "focal_y"))
    cx, cy = width / 2 + side * float(entry.get("c_x", 0)), height / 2 + side * float(entry.get("c_y", 0))
    terms = tuple(float(entry.get(key, 0)) for key in ("k1", "k2", "k3", "k4", "p1", "p2"))
    return Camera(width, height, fx, fy, cx, cy, radial=terms[:4], tangential=terms[4:], projection=_PROJECTIONS[model])


def _parse_shots(features: list[dict[str, Any]], path: Path, cloud: TargetCloud) -> list[View]:
    """In shots.geojson the poses are in the project's CRS, and `translation` is the camera centre."""
    directory = path.resolve().parent
    paths = find_files(directory, "cameras.json") or find_files(directory.parent, "cameras.json")
    if not paths:
        raise InputError(f"{path}: needs the project's cameras.json, in its directory or in the parent directory.")
    named_cameras = _parse_cameras(read_json(paths[0], "OpenDroneMap's cameras"), paths[0])
    cameras = {name.removeprefix("v2 "): camera for name, camera in named_cameras.items()}
    views = []
    for shot in (feature["properties"] for feature in features):
        if "camera" not in shot and len(cameras) != 1:
            raise InputError(f"{path}: '{shot['filename']}' has no 'camera', and cameras.json has {len(cameras)}.")
        camera = cameras[shot["camera"].removeprefix("v2 ")] if "camera" in shot else next(iter(cameras.values()))
        rotation = Rotation.from_rotvec(shot["rotation"]).as_matrix()
        views.append(View(str(shot["filename"]), camera, rotation, np.array(shot["translation"], float).reshape(3)))
    if not views:
        return views
    return _reproject_to_cloud(views, _read_project_crs(path, *features[0]["geometry"]["coordinates"][:2]), cloud, path)


def _convert_to_project_crs(
    views: list[View], origin: tuple[float, float, float], crs: pyproj.CRS, path: Path
) -> list[View]:
    longitude, latitude, altitude = origin
    to_map = pyproj.Transformer.from_crs(4326, crs, always_xy=True)
    map_origin = np.array(to_map.transform(longitude, latitude))
    matrix_path = path.with_name("geocoords_transformation.txt")
    # Versions of ODM that write UTM minus an offset keep the topocentric reconstruction in a second file.
    is_integer = np.abs(map_origin - map_origin.round()).max() < _INTEGER_TOLERANCE
    has_offset = path.with_name(_TOPOCENTRIC_NAME).exists() or (is_integer and not matrix_path.exists())
    if has_offset and path.name.lower() != _TOPOCENTRIC_NAME:
        lines = _read_georeferencing_lines(path, "coords.txt")
        offset = parse_numbers(lines[1])[:2] if lines else map_origin.round()
        return [replace(view, centre=view.centre + (*offset, 0)) for view in views]
    if matrix_path.exists():
        matrix = read_numbers(matrix_path, "a 4 x 4 matrix", 16).reshape(4, 4)
        return transform_views(views, partial(transform_points, matrix), matrix_path)
    to_degrees = pyproj.Transformer.from_pipeline(
        f"+proj=pipeline +step +inv +proj=topocentric +ellps=WGS84 +lon_0={longitude} +lat_0={latitude} "
        f"+h_0={altitude} +step +inv +proj=cart +ellps=WGS84 +step +proj=unitconvert +xy_in=rad +xy_out=deg"
    )
    return transform_views(views, lambda xyz: np.column_stack(to_map.transform(*to_degrees.transform(*xyz.T))), path)


def _read_georeferencing_lines(path: Path, name: str) -> list[str]:
    """Return the non-empty lines of odm_georeferencing/`name`, or [] if the project has no such file."""
    file = path.resolve().parent.parent / "odm_georeferencing" / name
    return [line for line in read_lines(file, "OpenDroneMap's georeference") if line.strip()] if file.exists() else []


def _read_project_crs(path: Path, longitude: float, latitude: float) -> pyproj.CRS:
    if lines := _read_georeferencing_lines(path, "proj.txt"):
        return pyproj.CRS.from_user_input(lines[0])
    return make_utm_crs(int((longitude + 180) // 6) % 60 + 1, latitude >= 0)


def _reproject_to_cloud(views: list[View], crs: pyproj.CRS, cloud: TargetCloud, path: Path) -> list[View]:
    return reproject_views(views, crs, cloud.crs, path) if is_map_crs(cloud.crs) else views
