"""Polygons and points from a GIS, as labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyproj

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.clouds.points import normalise_field_name
from pixpoint.formats.crs import Conversion, is_map_crs, make_conversion
from pixpoint.formats.text import parse_number
from pixpoint.formats.vectors import Layer
from pixpoint.paging import find_rows, map_chunks

_DBF_NAME_LENGTH = 10  # A Shapefile truncates attribute names to this.


@dataclass(frozen=True)
class Shape:
    """A polygon, or a point if it has one vertex."""

    rings: list[np.ndarray]  # (n, 3) each: the exterior, then any holes. z is NaN if the file has none.
    value: str  # the name or id of its class
    z_range: tuple[float, float]  # of the points that it contains

    @property
    def is_point(self) -> bool:
        return len(self.rings[0]) == 1

    @property
    def area(self) -> float:
        x, y = (self.rings[0][:, :2] - self.rings[0][0, :2]).T
        return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2

    def transform(self, convert: Conversion) -> "Shape":
        rings = [np.where(np.isnan(ring), np.nan, convert(np.nan_to_num(ring))) for ring in self.rings]
        x, y, _ = self.rings[0][0]
        low, high = (convert(np.array([[x, y, z]]))[0, 2] if np.isfinite(z) else z for z in self.z_range)
        return Shape(rings, self.value, (low, high))

    def overlaps(self, box: np.ndarray) -> bool:
        """Whether its bounds intersect the (2, 3) `box` in x and y."""
        xy = self.rings[0][:, :2]
        return bool((xy.max(axis=0) >= box[0, :2]).all() and (xy.min(axis=0) <= box[1, :2]).all())

    def find_contained_rows(self, xyz: np.ndarray) -> np.ndarray:
        from matplotlib.path import Path as Polygon  # slow to import

        low = (*self.rings[0][:, :2].min(axis=0), self.z_range[0])
        high = (*self.rings[0][:, :2].max(axis=0), self.z_range[1])
        rows = find_rows(lambda chunk: (chunk[:, 0] >= low[0]) & (chunk[:, 0] <= high[0]), xyz)
        polygons = [Polygon(ring[:, :2] - low[:2]) for ring in self.rings]

        def contains(chunk_rows: np.ndarray) -> np.ndarray:
            points = xyz[chunk_rows]
            is_inside = ((points >= low) & (points <= high)).all(axis=1)
            xy = points[is_inside, :2] - low[:2]
            is_inside[is_inside] = np.logical_xor.reduce([polygon.contains_points(xy) for polygon in polygons])
            return is_inside

        return rows[map_chunks(contains, rows)]


def list_attributes(layer: Layer) -> set[str]:
    return {normalise_field_name(name) for _, attributes in layer.features for name in attributes}


def find_attribute(layer: Layer, names: list[str]) -> str | None:
    """Return the normalised name of the first of `names` that `layer` has, whole or truncated."""
    attributes = list_attributes(layer)
    keys = (key[:length] for key in map(normalise_field_name, names) for length in (None, _DBF_NAME_LENGTH))
    return next((key for key in keys if key in attributes), None)


def parse_shapes(layer: Layer, class_attribute: str | None, path: Path) -> list[Shape]:
    """If `class_attribute` is given, features in which it is empty are skipped."""
    shapes = []
    with wrap_read_errors(path, "polygons and points"):
        for geometry, attributes in layer.features:
            texts = {
                normalise_field_name(key): str(value).strip() for key, value in attributes.items() if value is not None
            }
            value = texts.get(class_attribute, "") if class_attribute else ""
            if value or not class_attribute:
                z_range = parse_number(texts.get("z_min") or "-inf"), parse_number(texts.get("z_max") or "inf")
                for rings in _list_ring_sets(geometry, path):
                    shapes.append(Shape([_parse_ring(ring, layer.has_heights, path) for ring in rings], value, z_range))
    return shapes


def _list_ring_sets(geometry: dict[str, Any], path: Path) -> list[Any]:
    """Return the rings of each polygon in a GeoJSON `geometry`. A point is one ring with one vertex."""
    geometry_type, coordinates = geometry["type"], geometry.get("coordinates")
    if geometry_type == "GeometryCollection":
        return [rings for member in geometry["geometries"] for rings in _list_ring_sets(member, path)]
    if geometry_type not in ("Polygon", "MultiPolygon", "Point", "MultiPoint"):
        raise InputError(f"{path}: holds a {geometry_type}, which encloses no points. Buffer it to a polygon.")
    members = coordinates if geometry_type.startswith("Multi") else [coordinates]
    return [[[member]] if geometry_type.endswith("Point") else member for member in members or [] if member]


def _parse_ring(ring: list[list[float]], has_heights: bool, path: Path) -> np.ndarray:
    vertices = np.array([[*vertex[: 2 + has_heights], np.nan][:3] for vertex in ring], float).reshape(len(ring), 3)
    if not len(vertices) or not np.isfinite(vertices[:, :2]).all():
        raise InputError(f"{path}: a feature has missing or infinite coordinates.")
    return vertices


def reproject_shapes(
    shapes: list[Shape], source: pyproj.CRS | None, target: pyproj.CRS | None, path: Path
) -> list[Shape]:
    """Convert x and y. GeoJSON without a CRS is in degrees, but many programs write projected coordinates to it."""
    can_be_degrees = all((np.abs(shape.rings[0][:, :2]) <= (180, 90)).all() for shape in shapes)
    source = source or pyproj.CRS("OGC:CRS84")
    if not (is_map_crs(source) and is_map_crs(target)) or (source.is_geographic and not can_be_degrees):
        return shapes
    convert = make_conversion(source, target, path)
    return [shape.transform(lambda xyz: np.column_stack([convert(xyz)[:, :2], xyz[:, 2]])) for shape in shapes]
