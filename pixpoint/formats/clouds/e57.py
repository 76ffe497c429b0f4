"""E57 scans, merged in the file's frame, and the image blobs beside them.

It uses pye57's libE57 bindings. pye57's own reader drops non-standard fields, which is where labels are stored.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pixpoint.errors import InputError
from pixpoint.formats.clouds.points import MAX_POINTS, NORMAL_FIELDS, PointTable, normalise_field_name

if TYPE_CHECKING:
    from pye57 import E57

Node = Any  # of libE57's element tree

_COLOUR_NAMES = {"colorRed": "red", "colorGreen": "green", "colorBlue": "blue"}
_library_lock = threading.RLock()  # libE57 starts and stops its XML parser for the whole process.


@contextmanager
def open_e57(path: Path) -> Iterator["E57"]:
    try:
        import pye57
    except ImportError as error:
        raise InputError(f"{path}: reading E57 needs the 'e57' extra: pip install pye57.") from error
    with _library_lock, pye57.E57(str(path)) as file:
        yield file


def get_node_text(node: Node, name: str) -> str:
    return str(node[name].value()).strip() if node.isDefined(name) else ""


def get_node_numbers(node: Node, *names: str) -> list[float]:
    children = (node[name] for name in names)
    return [float(child.scaledValue() if hasattr(child, "scaledValue") else child.value()) for child in children]


def get_node_pose(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotation and translation from the node's frame to the file's. A missing part is the identity."""
    from scipy.spatial.transform import Rotation  # slow to import, and other cloud formats do not need it

    xyzw = get_node_numbers(node["pose"]["rotation"], *"xyzw") if node.isDefined("pose/rotation") else []
    xyz = get_node_numbers(node["pose"]["translation"], *"xyz") if node.isDefined("pose/translation") else [0.0] * 3
    return Rotation.from_quat(xyzw).as_matrix() if any(xyzw) else np.eye(3), np.array(xyz)


def read_image_blobs(path: Path, index: int) -> tuple[bytes, bytes | None]:
    """Return the JPEG or PNG file of entry `index` of images2D, and its imageMask PNG, which is 0 at invalid pixels."""
    blobs = {}
    with open_e57(path) as file:
        entry = file.root["images2D"][index]
        for representation in ("sphericalRepresentation", "pinholeRepresentation"):
            for name in ("jpegImage", "pngImage", "imageMask"):
                if entry.isDefined(f"{representation}/{name}") and name not in blobs:
                    blob = entry[representation][name]
                    if blob.byteCount() > path.stat().st_size:
                        raise InputError(f"{path}: truncated. Its image {index + 1} is longer than the file.")
                    content = np.empty(blob.byteCount(), np.uint8)
                    blob.read(content, 0, len(content))
                    blobs[name] = content.tobytes()
    if not (image := blobs.get("jpegImage") or blobs.get("pngImage")):
        raise InputError(f"{path}: its entry {index + 1} of images2D holds no pinhole or spherical image.")
    return image, blobs.get("imageMask")


def read_e57(path: Path) -> PointTable:
    with open_e57(path) as file:
        scans = [_read_scan(file, file.data3d[index], path) for index in range(file.scan_count)]
    if len(scans) == 1:
        return PointTable(path, *scans[0])
    merged = {
        name: np.concatenate([fields.get(name, np.full(len(xyz), np.nan)) for xyz, fields in scans])
        for name in dict.fromkeys(name for _, fields in scans for name in fields)
    }
    return PointTable(path, np.concatenate([np.empty((0, 3)), *(xyz for xyz, _ in scans)]), merged)


def _read_scan(file: "E57", scan: Node, path: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    from pye57 import libe57

    prototype = libe57.StructureNode(scan["points"].prototype())
    count = scan["points"].childCount()
    truncated = InputError(f"{path}: truncated. Its header declares {count:,} points.")
    if count > min(MAX_POINTS, 8 * path.stat().st_size):
        raise truncated
    numeric_types = (libe57.FloatNode, libe57.IntegerNode, libe57.ScaledIntegerNode)
    nodes = [prototype[index] for index in range(prototype.childCount())]
    columns = {node.elementName(): np.empty(count) for node in nodes if isinstance(node, numeric_types)}
    if count:
        buffers = libe57.VectorSourceDestBuffer()
        for name, values in columns.items():
            buffers.append(libe57.SourceDestBuffer(file.image_file, name, values, count, True, True))
        reader = scan["points"].reader(buffers)
        read_count = reader.read()
        reader.close()
        if read_count < count:
            raise truncated
    xyz, is_valid = _pop_coordinates(columns)
    for name in _COLOUR_NAMES.keys() & columns.keys():
        columns[name] = _scale_colour_to_16_bits(columns[name], name, scan, prototype[name])
    fields = {_COLOUR_NAMES.get(name, name.rpartition(":")[2]): values for name, values in columns.items()}
    rotation, translation = get_node_pose(scan)
    names_by_key = {normalise_field_name(name): name for name in fields}
    for keys in NORMAL_FIELDS:  # Normals are stored in the scanner's frame, like the points.
        if len(names := [names_by_key[key] for key in keys if key in names_by_key]) == 3:
            fields.update(zip(names, rotation @ np.stack([fields[name] for name in names]), strict=True))
    if not is_valid.all():
        xyz, fields = xyz[is_valid], {name: values[is_valid] for name, values in fields.items()}
    return xyz @ rotation.T + translation, fields


def _pop_coordinates(columns: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Remove the coordinates from `columns`. Return them as (n, 3) in the scanner's frame, with (n,) validity flags."""
    if "cartesianX" in columns:
        xyz = np.stack([columns.pop(f"cartesian{axis}") for axis in "XYZ"], axis=1)
    else:
        distance, azimuth, elevation = (columns.pop(f"spherical{name}") for name in ("Range", "Azimuth", "Elevation"))
        radius = distance * np.cos(elevation)
        xyz = np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), distance * np.sin(elevation)], axis=1)
    is_valid = np.ones(len(xyz), bool)
    for name in ("cartesianInvalidState", "sphericalInvalidState"):
        is_valid &= columns.pop(name, 0) == 0
    # Some writers leave missing returns unflagged at the scanner's origin. The pose would move them off (0, 0, 0).
    at_origin = np.flatnonzero(xyz[:, 0] == 0)
    at_origin = at_origin[~xyz[at_origin].any(axis=1)]
    if len(at_origin) > 1:
        xyz[at_origin] = np.nan
    return xyz, is_valid


def _scale_colour_to_16_bits(values: np.ndarray, name: str, scan: Node, field: Node) -> np.ndarray:
    """The input range is the scan's colorLimits, or else the range of the field's type."""
    limit_names, maximum = (f"{name}Minimum", f"{name}Maximum"), values.max(initial=0)
    if all(scan.isDefined(f"colorLimits/{limit}") for limit in limit_names):
        low, high = get_node_numbers(scan["colorLimits"], *limit_names)
    else:
        low, high = field.minimum(), field.maximum()
    if not (0 <= low < high <= 65535 and maximum <= high):  # The limits are missing or wrong.
        return values
    if high > 255 and 1 < maximum <= 255:  # 8-bit colours in a wider field
        high = 255
    return np.rint((values - low) * (65535 / (high - low)))
