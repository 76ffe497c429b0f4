"""Agisoft Metashape's cameras XML."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import pyproj

from pixpoint.console import log_message
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.cameras.calibrations import get_numbers, parse_sensor
from pixpoint.formats.cameras.source import CameraSource, TargetCloud, read_file_start
from pixpoint.formats.crs import CRS_REMEDY, make_conversion, make_geodetic_conversion, transform_views
from pixpoint.formats.file_matching import find_files
from pixpoint.formats.poses import make_pose
from pixpoint.formats.text import read_xml
from pixpoint.scene import Camera, View, find_nearest_rotation

NAME = "Metashape"
_MAX_CAMERA_DISTANCE = 20_000  # metres from the cloud, in the right CRS

_Sensors = dict[str | None, Element]  # by id


@dataclass(frozen=True)
class Chunk:
    views: list[View]
    reference: str | None  # the WKT of a georeferenced chunk, whose views are geocentric


def find_exports(directory: Path) -> list[Path]:
    exports = [path for path in find_files(directory, "*.xml") if "<document" in read_file_start(path)]
    return exports or find_files(directory, "*.psx", "*.psz")


def is_export(path: Path) -> bool:
    return path.suffix.lower() == ".xml"


def read_export(source: CameraSource, cloud: TargetCloud) -> list[View]:
    path, chunk = source.path, read_cameras_xml(source.path)
    if chunk.reference is None:
        return chunk.views
    project_crs = pyproj.CRS.from_epsg(4326)
    with suppress(pyproj.exceptions.CRSError):
        project_crs = pyproj.CRS.from_wkt(chunk.reference)
    crs = cloud.crs or _infer_cloud_crs(chunk.views, project_crs, cloud, path)
    if crs.is_compound and source.height_offset is None:
        raise InputError(
            f"{path}: its heights are ellipsoidal, but those of {cloud} are above the geoid ({crs.name}). "
            "Give minus the local geoid height with --height-offset, or 'height_offset' in dataset.yaml."
        )
    return _convert_geocentric_views(chunk.views, project_crs, crs, path)


def _infer_cloud_crs(views: list[View], project_crs: pyproj.CRS, cloud: TargetCloud, path: Path) -> pyproj.CRS:
    """Return the geocentric CRS or `project_crs`, whichever puts the cameras near the cloud."""
    for crs in (pyproj.CRS.from_epsg(4978), *([project_crs] if project_crs.is_projected else [])):
        centres = [view.centre for view in _convert_geocentric_views(views, project_crs, crs, path)]
        if np.linalg.norm(np.median(centres, axis=0) - np.median(cloud.sample, axis=0)) < _MAX_CAMERA_DISTANCE:
            return crs
    raise InputError(f"{path}: its poses are geocentric, and {cloud} has no CRS. {CRS_REMEDY}, such as EPSG:32632.")


def _convert_geocentric_views(views: list[View], project_crs: pyproj.CRS, crs: pyproj.CRS, path: Path) -> list[View]:
    """Return `views` in `crs`, with ellipsoidal heights in its vertical unit."""
    if crs.is_geocentric:
        return views
    geodetic = project_crs.geodetic_crs
    datum = geodetic.to_2d() if geodetic is not None and geodetic.is_geographic else pyproj.CRS.from_epsg(4326)
    to_degrees, to_cloud = make_geodetic_conversion(datum), make_conversion(datum, crs, path)
    converted = transform_views(views, lambda xyz: to_cloud(to_degrees(xyz)), path)
    return [replace(view, ellipsoidal=True) for view in converted]


def reject_project_file(path: Path, root: Element | None = None) -> None:
    is_project_xml = root is not None and (root.find("chunks") is not None or "path" in root.attrib)
    if is_project_xml or path.suffix.lower() in (".psx", ".psz", ".files"):
        raise InputError(
            f"{path}: a Metashape project, not an export. Open it in Metashape, select the chunk, choose "
            "File > Export > Export Cameras, save as 'Agisoft XML (*.xml)', and give that file as the cameras."
        )


def read_cameras_xml(path: Path) -> Chunk:
    reject_project_file(path)
    root = read_xml(path)
    reject_project_file(path, root)
    chunks = root.findall("chunk")
    if len(chunks) != 1:
        raise InputError(f"{path}: expected the cameras of one Metashape chunk, found {len(chunks)} chunks.")
    with wrap_read_errors(path, "a Metashape cameras export"):
        return read_chunk(chunks[0], path)


def read_chunk(chunk: Element, path: Path) -> Chunk:
    sensors = {sensor.get("id"): sensor for sensor in chunk.iterfind("sensors/sensor")}
    active_id = next((element.get("active_id") for element in chunk.iterfind("components")), None)
    parents = [component for component in chunk.iterfind("components/component") if component.get("id") == active_id]
    transforms = (transform for parent in (*parents, chunk) for transform in parent.iterfind("transform"))
    transform = next(transforms, Element("transform"))
    scale, chunk_pose = get_numbers(transform, "scale", "1")[0], _parse_pose(transform, "translation")
    chunk_rotation = find_nearest_rotation(chunk_pose[:3, :3], f"{path}, chunk transform")
    # The keyframes of an animation are listed as cameras too, but have no sensor.
    elements = [element for element in chunk.iterfind("cameras//camera") if "sensor_id" in element.attrib]
    elements_by_id = {element.get("id"): element for element in elements}
    views, cameras = [], dict[str, Camera]()
    for element, name in zip(elements, _make_unique_names(chunk, elements, sensors), strict=True):
        master = elements_by_id.get(element.get("master_id"), element)
        is_enabled = element.get("enabled", "true").lower() not in ("false", "0")
        is_aligned = element.find("transform") is not None or master.find("transform") is not None
        if not is_enabled or not is_aligned or (active_id and master.get("component_id", active_id) != active_id):
            continue
        sensor_id = element.attrib["sensor_id"]
        if sensor_id not in sensors:
            raise InputError(f"{path}: the camera '{name}' uses sensor {sensor_id}, which the file does not describe.")
        if sensor_id not in cameras:
            cameras[sensor_id] = parse_sensor(sensors[sensor_id], f"{path}, sensor {sensor_id}")
        pose = _compute_camera_to_chunk(element, master, sensors)
        to_world = chunk_rotation @ find_nearest_rotation(pose[:3, :3], f"{path}, camera '{name}'")
        centre = scale * chunk_rotation @ pose[:3, 3] + chunk_pose[:3, 3]
        views.append(View(name, cameras[sensor_id], to_world.T, centre))
    if not views:
        raise InputError(f"{path}: none of its {len(elements)} cameras is aligned.")
    if skipped_count := len(elements) - len(views):
        log_message(f"{path}: {skipped_count} of {len(elements)} cameras are unaligned, off, or in another component.")
    reference = (chunk.findtext("reference") or "").strip()
    return Chunk(views, reference if reference and not reference.upper().startswith(("LOCAL_CS", "ENGCRS")) else None)


def _make_unique_names(chunk: Element, cameras: list[Element], sensors: _Sensors) -> list[str]:
    """Prefix a repeated label with the label of its group as a directory, or else with that of its sensor."""
    groups = chunk.iterfind("cameras//group")
    group_labels = {camera: group.get("label") for group in groups for camera in group.findall("camera")}
    labels_by_id = {sensor_id: sensor.get("label") for sensor_id, sensor in sensors.items()}
    sensor_labels = {camera: labels_by_id.get(camera.get("sensor_id")) for camera in cameras}
    labels = {camera: camera.get("label", camera.get("id", "")) for camera in cameras}
    cameras_by_label = defaultdict(list)
    for camera, label in labels.items():
        cameras_by_label[label].append(camera)
    prefixes: dict[Element, str | None] = {}
    for duplicates in cameras_by_label.values():
        for candidates in (sensor_labels, group_labels):
            if len({candidates.get(camera) for camera in duplicates}) > 1:
                prefixes |= {camera: candidates.get(camera) for camera in duplicates}
    return ["/".join(filter(None, [prefixes.get(camera), label])) for camera, label in labels.items()]


def _compute_camera_to_chunk(camera: Element, master: Element, sensors: _Sensors) -> np.ndarray:
    """In a rig only the master camera has a transform, and each sensor has a pose relative to the master sensor."""
    if camera.find("transform") is not None:
        return get_numbers(camera, "transform").reshape(4, 4)
    to_rig, master_to_rig = (_parse_pose(sensors[element.get("sensor_id")], "location") for element in (camera, master))
    return get_numbers(master, "transform").reshape(4, 4) @ np.linalg.inv(master_to_rig) @ to_rig


def _parse_pose(element: Element, translation_tag: str) -> np.ndarray:
    rotation = get_numbers(element, "rotation", "1 0 0 0 1 0 0 0 1").reshape(3, 3)
    return make_pose(rotation, get_numbers(element, translation_tag, "0 0 0").reshape(3))
