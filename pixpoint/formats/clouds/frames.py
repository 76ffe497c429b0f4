"""The transform from the coordinates of a file to the working frame, which has z up and one unit on all axes.

For most clouds it is the identity. Cameras are given in the file's coordinates, and get the same transform.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyproj

from pixpoint.errors import InputError
from pixpoint.formats.clouds.points import CloudSource, Georeference, make_cloud_source
from pixpoint.formats.clouds.readers import read_header_georeference, read_points
from pixpoint.formats.crs import (
    Conversion,
    change_crs_units,
    compute_local_axes,
    get_crs_units,
    make_geodetic_conversion,
    parse_crs,
)
from pixpoint.formats.tables import METRES_PER_UNIT, normalise_unit
from pixpoint.paging import map_chunks, subsample_evenly
from pixpoint.scene import View

_MAX_LATITUDE_RANGE = 5  # degrees. A larger cloud is in metres, whatever its header declares.
_FALSE_EASTING_PER_DEGREE = 200_000  # metres, so that the projections on two meridians share no coordinates


@dataclass(frozen=True, eq=False)
class WorkingFrame:
    metres: float | None = None  # the length of the working unit, if it is known
    forward: Conversion | None = None  # from file to working coordinates; None is the identity
    backward: Conversion | None = None
    in_degrees: bool = False  # whether the file's x and y are

    def points(self, xyz: np.ndarray) -> np.ndarray:
        return xyz if self.forward is None else map_chunks(self.forward, xyz)

    def transform_to_file(self, xyz: np.ndarray) -> np.ndarray:
        return xyz if self.backward is None else map_chunks(self.backward, xyz)

    def compute_axes(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (3, 3) rotation and (3,) scales of `forward` at `point`, in file coordinates."""
        assert self.forward is not None
        message = f"The cloud is in degrees, and a camera at {point.round(2).tolist()} is not. Use the cloud's CRS."
        return compute_local_axes(self.forward, point, message, self.in_degrees)

    def transform_views(self, views: Sequence[View]) -> list[View]:
        if self.forward is None:
            return list(views)
        return [_move_view(view, self.forward(view.centre[None])[0], *self.compute_axes(view.centre)) for view in views]

    def transform_views_to_file(self, views: Sequence[View]) -> list[View]:
        if self.backward is None:
            return list(views)
        transformed = []
        for view in views:
            centre = self.backward(view.centre[None])[0]
            rotation, scales = self.compute_axes(centre)
            transformed.append(_move_view(view, centre, rotation.T, 1 / scales))
        return transformed


def _move_view(view: View, centre: np.ndarray, rotation: np.ndarray, scales: np.ndarray) -> View:
    camera = view.camera
    if camera.projection == "orthographic":  # Its focal lengths are in pixels per unit.
        camera = replace(camera, fx=camera.fx / scales[0], fy=camera.fy / scales[1], skew=camera.skew / scales[1])
    return replace(view, camera=camera, rotation=view.rotation @ rotation.T, centre=centre)


def resolve_georeference(cloud: Path | CloudSource) -> Georeference:
    """The user's `crs` and `units` override the file's header, which overrides that of the `anchor` tile."""
    source = make_cloud_source(cloud)
    header = read_header_georeference(source)
    crs, units = header.crs, header.units
    if crs is None and source.anchor not in (None, source.path):
        inherited = read_header_georeference(replace(source, path=source.anchor))
        crs, units = inherited.crs, units or inherited.units
    if source.crs:
        crs = parse_crs(source.crs)
        horizontal, vertical = get_crs_units(crs)
        keeps_vertical_unit = len(crs.axis_info) == 2 and units and np.isclose(units[0], horizontal, rtol=1e-5)
        units = horizontal, units[1] if units and keeps_vertical_unit else vertical
    if crs is not None and crs.is_geographic and not _can_be_degrees(_read_sample(source)):
        if source.crs:
            raise InputError(f"{source.path}: {crs.name} is in degrees, but the cloud's coordinates are not.")
        crs = units = None  # Many programs write WGS 84 into the header of any cloud.
    units = _parse_units(source) if source.units else units
    return Georeference(change_crs_units(crs, units) if crs and units else crs, units)


def read_crs(cloud: Path | CloudSource) -> pyproj.CRS | None:
    return resolve_georeference(cloud).crs


def get_working_frame(cloud: Path | CloudSource) -> WorkingFrame:
    source = make_cloud_source(cloud)
    georeference = resolve_georeference(source)
    crs, (horizontal, vertical) = georeference.crs, georeference.units or (1.0, 1.0)
    needs_projection = crs is not None and (crs.is_geographic or crs.is_geocentric)
    if needs_projection:
        horizontal = 1.0
    metres = (source.working_unit or horizontal) if georeference.units else None
    scales = np.array([horizontal, horizontal, vertical]) / (metres or 1.0)
    # Files confuse the international and the US survey foot, which differ by 2 mm per kilometre of height.
    if np.isclose(scales[2], scales[0], rtol=1e-5):
        scales[2] = scales[0]
    if crs is not None and needs_projection:
        project, unproject = _make_projection(crs, _read_sample(replace(source, path=source.anchor or source.path)))
        return WorkingFrame(
            metres, lambda xyz: project(xyz) * scales, lambda xyz: unproject(xyz / scales), crs.is_geographic
        )
    matrix = scales[:, None] * _compute_z_up_rotation(source)
    if np.allclose(matrix, np.eye(3), rtol=0, atol=1e-12):
        return WorkingFrame(metres)
    return WorkingFrame(metres, lambda xyz: xyz @ matrix.T, lambda xyz: xyz @ np.linalg.inv(matrix).T)


def _parse_units(source: CloudSource) -> tuple[float, float]:
    sizes = [METRES_PER_UNIT.get(normalise_unit(word)) for word in re.split("[,;/]", source.units or "")]
    if len(sizes) > 2 or sizes[0] is None or sizes[-1] is None:
        raise InputError(
            f"{source.path}: unknown units '{source.units}'. Give m, ft, us-ft, cm or mm; or two, such as m,ft."
        )
    return sizes[0], sizes[-1]


def _compute_z_up_rotation(source: CloudSource) -> np.ndarray:
    """Return the shortest rotation from `source.up` to z. Unlike SciPy's, it is exact if `up` is an axis."""
    text = (source.up or "z").strip().lower().removeprefix("+")
    try:
        if text.removeprefix("-") in ("x", "y", "z"):
            up = np.eye(3)["xyz".index(text[-1])] * (-1 if text.startswith("-") else 1)
        else:
            up = np.array([float(word) for word in text.split(",")]).reshape(3)
        if not 0 < np.linalg.norm(up) < np.inf:
            raise ValueError
    except ValueError as error:
        message = f"{source.path}: up='{source.up}' is not a direction. Give an axis such as y or -z, or three numbers."
        raise InputError(message) from error
    up = up / np.linalg.norm(up)
    if up[2] < -1 + 1e-9:
        return np.diag([1.0, -1.0, -1.0])
    cross = np.cross(np.eye(3), np.cross(up, (0, 0, 1)))
    return np.eye(3) + cross + cross @ cross / (1 + up[2])


def _read_sample(source: CloudSource) -> np.ndarray:
    modified = source.path.stat().st_mtime_ns if source.path.exists() else 0
    return _read_sample_cached(CloudSource(source.path, columns=source.columns), modified)


@lru_cache(maxsize=64)
def _read_sample_cached(source: CloudSource, _modified: int) -> np.ndarray:
    return subsample_evenly(read_points(source, ()).drop_unusable().xyz, 1000).copy()


def _can_be_degrees(sample: np.ndarray) -> bool:
    bounds = np.quantile(sample[:, :2], [0.01, 0.99], axis=0)
    return bool((np.abs(bounds) <= (360, 90)).all() and np.ptp(bounds[:, 1]) < _MAX_LATITUDE_RANGE)


def _make_projection(crs: pyproj.CRS, sample: np.ndarray) -> tuple[Conversion, Conversion]:
    """Return a transverse Mercator on the nearest integer meridian, and its inverse. Its scale error is under 4e-5."""
    to_degrees = make_geodetic_conversion(crs) if crs.is_geocentric else np.asarray
    from_degrees = make_geodetic_conversion(crs, to_geocentric=True) if crs.is_geocentric else np.asarray
    meridian = round(float(np.median(to_degrees(sample)[:, 0])))
    assert crs.ellipsoid is not None
    axes = {"a": crs.ellipsoid.semi_major_metre, "b": crs.ellipsoid.semi_minor_metre}
    projection = pyproj.Proj({"proj": "tmerc", "lon_0": meridian, "x_0": meridian * _FALSE_EASTING_PER_DEGREE, **axes})

    def project(xyz: np.ndarray, inverse: bool) -> np.ndarray:
        return np.stack([*projection(xyz[:, 0], xyz[:, 1], inverse=inverse), xyz[:, 2]], axis=1)

    return lambda xyz: project(to_degrees(xyz), False), lambda xyz: from_degrees(project(xyz, True))
