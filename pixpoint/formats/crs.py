"""Coordinate reference systems: their units, conversions between them, and camera poses under a conversion.

A `path` parameter is the file that an error message names. Conversions never change the vertical datum.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard

import numpy as np
import pyproj

from pixpoint.errors import InputError
from pixpoint.scene import View

Conversion = Callable[[np.ndarray], np.ndarray]  # maps (n, 3) points to (n, 3) points

UNIT_SIZES = {"metre": 1.0, "foot": 0.3048, "US survey foot": 1200 / 3937}
CRS_REMEDY = "Give the cloud's CRS with --crs, or 'crs' in dataset.yaml"
_UNKNOWN_DATUM = "unknown"
_MAX_DATUM_SHIFT = 0.05  # metres
_DEGREES_PER_METRE = 1e-5  # approximately


def parse_crs(text: str) -> pyproj.CRS:
    try:
        return pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError as error:
        raise InputError(f"'{text}' is not a coordinate system. Give one such as EPSG:32632.") from error


def make_utm_crs(zone: int, is_north: bool) -> pyproj.CRS:
    return pyproj.CRS.from_epsg((32600 if is_north else 32700) + zone)


def is_map_crs(crs: pyproj.CRS | None) -> TypeGuard[pyproj.CRS]:
    """Whether `crs` is projected or geographic, as opposed to geocentric, local or None."""
    return crs is not None and (crs.is_projected or crs.is_geographic)


def get_horizontal_crs(crs: pyproj.CRS) -> pyproj.CRS:
    return crs.sub_crs_list[0] if crs.is_compound else crs


def _get_unbound_crs(crs: pyproj.CRS) -> pyproj.CRS:
    return crs.source_crs if crs.is_bound and crs.source_crs else crs


def get_crs_units(crs: pyproj.CRS) -> tuple[float, float]:
    """Return the horizontal and vertical unit in metres. Degrees count as 1, since they are projected to metres."""
    axes = crs.axis_info
    horizontal = 1.0 if crs.is_geographic or not axes else axes[0].unit_conversion_factor
    return horizontal, axes[2].unit_conversion_factor if len(axes) > 2 else horizontal


def change_crs_units(crs: pyproj.CRS, units: tuple[float, float]) -> pyproj.CRS:
    """Return `crs` with the horizontal and vertical `units`, in metres. A 2D CRS becomes 3D if the two differ."""
    if crs.is_geographic:
        units = 1.0, units[1]
    if not is_map_crs(crs) or np.allclose(get_crs_units(crs), units, rtol=1e-9):
        return crs
    crs = _get_unbound_crs(crs)
    stays_2d = len(crs.axis_info) == 2 and np.isclose(*units, rtol=1e-5)
    projjson = (crs if stays_2d or crs.is_compound else crs.to_3d()).to_json_dict()
    projjson.pop("id", None)
    for component in projjson.get("components", [projjson]):
        component = component.get("source_crs", component)
        component.pop("id", None)
        component["coordinate_system"].pop("id", None)
        for axis in component["coordinate_system"]["axis"]:
            if axis["direction"] == "up" or crs.is_projected:
                axis["unit"] = _make_unit_projjson(units[1] if axis["direction"] == "up" else units[0])
    return pyproj.CRS.from_json_dict(projjson)


def _make_unit_projjson(metres: float) -> dict[str, object]:
    name = next((name for name, size in UNIT_SIZES.items() if np.isclose(size, metres, 1e-9)), "unknown")
    return {"type": "LinearUnit", "name": name, "conversion_factor": metres}


def make_vertical_crs(datum: pyproj.crs.Datum | None, metres: float = 1.0) -> pyproj.CRS:
    """Return the CRS of heights above `datum`, or above an unknown one, in a unit that is `metres` long."""
    unit = _make_unit_projjson(metres)
    axis = {"name": "Gravity-related height", "abbreviation": "H", "direction": "up", "unit": unit}
    projjson = {
        "type": "VerticalCRS",
        "name": f"{datum.name} height" if datum else _UNKNOWN_DATUM,
        "datum": datum.to_json_dict() if datum else {"type": "VerticalReferenceFrame", "name": _UNKNOWN_DATUM},
        "coordinate_system": {"subtype": "vertical", "axis": [axis]},
    }
    return pyproj.CRS.from_json_dict(projjson)


def make_conversion(source: pyproj.CRS, target: pyproj.CRS, path: Path) -> Conversion:
    """Reproject x and y from `source` to `target`, and scale z to the vertical unit of `target`."""
    for crs in (source, target):
        if not is_map_crs(crs):
            raise InputError(f"{path}: cannot be converted, since {crs.name} is not a map CRS. {CRS_REMEDY}.")
    source_2d, target_2d = (get_horizontal_crs(crs).to_2d() for crs in (source, target))
    transformer = pyproj.Transformer.from_crs(source_2d, target_2d, always_xy=True)
    height_scale = get_crs_units(source)[1] / get_crs_units(target)[1]
    return lambda xyz: np.stack([*transformer.transform(xyz[:, 0], xyz[:, 1]), xyz[:, 2] * height_scale], axis=1)


def make_geodetic_conversion(crs: pyproj.CRS, to_geocentric: bool = False) -> Conversion:
    """Convert geocentric coordinates to longitude, latitude and height on the ellipsoid of `crs`, or the reverse."""
    assert crs.ellipsoid is not None
    axes = f"+a={crs.ellipsoid.semi_major_metre} +b={crs.ellipsoid.semi_minor_metre}"
    transformer = pyproj.Transformer.from_pipeline(f"+proj=cart {axes}")
    direction = "FORWARD" if to_geocentric else "INVERSE"
    return lambda xyz: np.stack(transformer.transform(xyz[:, 0], xyz[:, 1], xyz[:, 2], direction=direction), axis=1)


def compute_local_axes(
    convert: Conversion, point: np.ndarray, error_message: str, in_degrees: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Linearise `convert` at `point`, and return its (3, 3) rotation and the (3,) scale of each input axis.

    Raise InputError(error_message) if `point` is outside the domain of `convert`.
    """
    steps = np.array([_DEGREES_PER_METRE, _DEGREES_PER_METRE, 1.0]) if in_degrees else np.ones(3)
    corners = convert(point + np.vstack([np.zeros(3), np.diag(steps)]))
    if not np.isfinite(corners).all():
        raise InputError(error_message)
    differences = (corners[1:] - corners[0]).T
    left, _, right = np.linalg.svd(differences)
    return left @ right, np.linalg.norm(differences, axis=0) / steps


def transform_views(views: Sequence[View], convert: Conversion, path: Path, in_degrees: bool = False) -> list[View]:
    """Return `views` in the frame that `convert` maps points to. `in_degrees` describes its input."""
    transformed = []
    for view in views:
        message = f"{path}: the camera '{view.name}' lies outside the area of the cloud's CRS."
        rotation, _ = compute_local_axes(convert, view.centre, message, in_degrees)
        if np.linalg.det(rotation) < 0:
            raise InputError(f"{path}: the cloud's frame is a mirror image of the cameras' frame.")
        transformed.append(replace(view, rotation=view.rotation @ rotation.T, centre=convert(view.centre[None])[0]))
    return transformed


def reproject_views(views: Sequence[View], source: pyproj.CRS, target: pyproj.CRS, path: Path) -> list[View]:
    return transform_views(views, make_conversion(source, target, path), path, source.is_geographic)


def have_same_horizontal_coordinates(first: pyproj.CRS, second: pyproj.CRS, point: np.ndarray, path: Path) -> bool:
    """Whether `point`, given in `first`, has the same x and y in `second` apart from the unit of length.

    This holds for the many ways to write one CRS, which compare as unequal.
    """
    if not (first.is_projected and second.is_projected or first.is_geographic and second.is_geographic):
        return get_horizontal_crs(first).equals(get_horizontal_crs(second))
    converted = make_conversion(first, second, path)(point[None])[0]
    shift = np.linalg.norm(converted[:2] * get_crs_units(second)[0] - point[:2] * get_crs_units(first)[0])
    return bool(shift <= _MAX_DATUM_SHIFT * (_DEGREES_PER_METRE if first.is_geographic else 1))


def have_same_vertical_datum(first: pyproj.CRS, second: pyproj.CRS) -> bool:
    """Also true if either CRS does not name one."""
    datums = [_get_unbound_crs(crs.sub_crs_list[1]).datum for crs in (first, second) if crs.is_compound]
    named = [datum for datum in datums if datum is not None and datum.name.lower() != _UNKNOWN_DATUM]
    if len(named) < 2:
        return True
    first_id, second_id = (datum.to_json_dict().get("id") for datum in named)
    return named[0] == named[1] or (first_id is not None and first_id == second_id)
