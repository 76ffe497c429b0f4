"""Pose tables: an image name, the camera centre, and omega, phi and kappa or yaw, pitch and roll in each row."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyproj
from scipy.spatial.transform import Rotation

from pixpoint.console import log_message
from pixpoint.errors import InputError, make_unknown_name_error, wrap_read_errors
from pixpoint.formats.cameras.pose_columns import (
    COLUMNS_REMEDY,
    EXPECTED_COLUMNS,
    PoseColumns,
    PoseRow,
    open_pose_table,
    read_pose_rows,
)
from pixpoint.formats.clouds.frames import resolve_georeference
from pixpoint.formats.clouds.points import CloudSource, Georeference
from pixpoint.formats.crs import (
    CRS_REMEDY,
    compute_local_axes,
    get_horizontal_crs,
    is_map_crs,
    make_conversion,
    make_utm_crs,
    reproject_views,
)
from pixpoint.formats.poses import FLIP_YZ
from pixpoint.formats.tables import (
    ADJUSTED_SUFFIX,
    DEGREES_PER_UNIT,
    LONGITUDE,
    MEASURED_SUFFIX,
    METRES_PER_UNIT,
    Table,
    count_numbers,
    normalise_unit,
    open_text,
)
from pixpoint.formats.text import normalise_name
from pixpoint.scene import Camera, View, find_nearest_rotation

_UNIT_REMEDY = "Give their unit with --angle-unit, or 'angle_unit' in dataset.yaml: degrees, gon or radians."
_CRS = re.compile(r"(?i:EPSG:\d+(\+\d+)?)|\+proj=.*|\b(PROJCS|GEOGCS|COMPD_CS|PROJCRS|GEOGCRS|COMPOUNDCRS)\[.*\]")
_ODM_UTM_CRS = re.compile(r"(?i)WGS84 UTM (\d\d?) ?([NS])")
_MAX_DATUM_SHIFT = 300  # metres. A smaller reprojection is a datum shift, which the project's cloud did not get.
_MIN_MAP_COORDINATE = 100_000


@dataclass(frozen=True)
class PoseOptions:
    """The user's description of a pose table, which overrides its header."""

    angle_unit: str | None = None  # degrees, gon or radians
    zero_pitch: str | None = None  # the viewing direction at a pitch of 0: down or level
    columns: str | None = None  # such as "name,x,y,z,phi,omega,kappa"


def read_pose_table(
    path: Path, camera: Camera, options: PoseOptions | None = None, cloud: CloudSource | None = None
) -> list[View]:
    """Return the views in the coordinates of the cloud's file."""
    options = options or PoseOptions()
    if options.columns is None and _is_odm_geo_file(path):
        log_message(f"{path}: ODM's geo.txt holds unadjusted poses. Its project directory has the adjusted ones.")
        options = replace(options, columns="name,x,y,z,yaw,pitch,roll", zero_pitch=options.zero_pitch or "down")
    table, columns = open_pose_table(path, options.columns)
    rows = read_pose_rows(table, columns)
    rotations = _compute_rotations(table, columns, rows, options)
    views = [View(row.name, camera, FLIP_YZ @ matrix, row.centre) for row, matrix in zip(rows, rotations, strict=True)]
    return _convert_to_cloud_crs(views, table, columns, resolve_georeference(cloud) if cloud else Georeference())


def _is_odm_geo_file(path: Path) -> bool:
    """Its first line is a CRS, and its rows have no header."""
    with wrap_read_errors(path, "a pose table"), open_text(path) as file:
        first, second = (file.readline(1 << 16).strip() for _ in range(2))
    if not ((_CRS.fullmatch(first) or _ODM_UTM_CRS.fullmatch(first)) and count_numbers(second.split()) >= 2):
        return False
    if "geo" not in path.name.lower():
        raise InputError(
            f"{path}: it begins like ODM's geo.txt, whose angles are yaw, pitch and roll. {COLUMNS_REMEDY}"
        )
    return True


def _compute_rotations(
    table: Table, columns: PoseColumns, rows: list[PoseRow], options: PoseOptions
) -> list[np.ndarray]:
    """Return the rotation of each row, from the world to a camera with y up and z backward."""
    angles = np.array([row.angles for row in rows])  # (n, 3), or (n, 0) if the table has only matrices
    if columns.angles:
        angles = angles * _get_degrees_per_unit(table, columns, angles, rows[0].matrix, options)
    if columns.is_attitude:  # The top of a nadir image points to the aircraft's nose.
        body = Rotation.from_euler("ZXY", angles * (-1, 1, 1), degrees=True)
        mount = Rotation.from_euler("X", 90 * _is_level_at_zero_pitch(table, columns, options), degrees=True)
        return list((body * mount).inv().as_matrix())
    rotations = []
    for row, opk in zip(rows, angles, strict=True):
        rotations.append(_convert_opk(opk) if row.matrix is None else find_nearest_rotation(row.matrix, row.source))
        if row.matrix is not None and columns.angles and not _matches_opk(rotations[-1], opk):
            raise InputError(f"{row.source}: the angles and the matrix describe different rotations.")
    return rotations


def _convert_opk(degrees: np.ndarray) -> np.ndarray:
    return Rotation.from_euler("XYZ", degrees, degrees=True).as_matrix().T


def _matches_opk(matrix: np.ndarray, degrees: np.ndarray) -> bool:
    return bool(np.abs(matrix - _convert_opk(degrees)).max() <= 0.02)


def _is_level_at_zero_pitch(table: Table, columns: PoseColumns, options: PoseOptions) -> bool:
    if options.zero_pitch:
        if normalise_name(options.zero_pitch) not in ("down", "level"):
            raise InputError(
                f"{table.path}: {make_unknown_name_error('zero pitch', options.zero_pitch, ('down', 'level'))}"
            )
        return normalise_name(options.zero_pitch) == "level"
    pitch_name = normalise_name(table.columns[columns.angles[1]].name)
    if "gimbal" in pitch_name or pitch_name.endswith(ADJUSTED_SUFFIX):  # DJI's and Metashape's names
        return "gimbal" in pitch_name
    raise InputError(
        f"{table.path}: its angles are yaw, pitch and roll, on which programs differ. Give the viewing direction at a "
        "pitch of 0 with --zero-pitch, or 'zero_pitch' in dataset.yaml: down (ODM, Pix4D, Metashape) or level "
        "(a gimbal, a vehicle). Or export omega, phi and kappa."
    )


def _get_degrees_per_unit(
    table: Table, columns: PoseColumns, angles: np.ndarray, matrix: np.ndarray | None, options: PoseOptions
) -> np.ndarray | float:
    """The unit comes from `options`, the header, the title or the first row's `matrix`, in that order."""
    units = [table.columns[index].unit for index in columns.angles if table.columns and table.columns[index].unit]
    if options.angle_unit:
        units = [normalise_unit(options.angle_unit)]
    elif not units:
        title = " ".join(line for line in table.preamble if line != table.header and "[" not in line[:40])
        words = set(re.findall(r"\b(?:gons?|grads?|grades|rad|radians?|degrees?)\b", normalise_name(title)))
        units = list(words) if len(words) == 1 else []
    units = units if len(units) == 3 else units[:1]
    if unit := next((unit for unit in units if unit not in DEGREES_PER_UNIT), None):  # 'Grad' may be a degree or a gon.
        raise InputError(f"{table.path}: the angle unit '{unit}' is unknown or ambiguous. {_UNIT_REMEDY}")
    if units:
        return np.array([DEGREES_PER_UNIT.get(unit, 1.0) for unit in units])
    if matrix is not None:
        return next((size for size in DEGREES_PER_UNIT.values() if _matches_opk(matrix, angles[0] * size)), 1.0)
    _require_plausible_degrees(table, columns, angles)
    return 1.0


def _require_plausible_degrees(table: Table, columns: PoseColumns, angles: np.ndarray) -> None:
    largest = np.abs(angles).max()
    if largest > 400 and not table.columns:
        raise InputError(
            f"{table.path}: it has no header, and {largest:g} is no angle. {EXPECTED_COLUMNS} {COLUMNS_REMEDY}"
        )
    if largest > 361:
        raise InputError(f"{table.path}: an angle is {largest:g}, which is over 360 degrees. {_UNIT_REMEDY}")
    heading, tilts = (angles[:, 0], angles[:, 1:]) if columns.is_attitude else (angles[:, 2], angles[:, :2])
    if largest < 2 * np.pi + 0.01 and np.abs(tilts).max() < 0.6 and np.ptp(heading) > 2.8:  # opposite flight lines
        raise InputError(f"{table.path}: no angle is over {largest:.2f}, so they may be radians. {_UNIT_REMEDY}")


def _convert_to_cloud_crs(views: list[View], table: Table, columns: PoseColumns, cloud: Georeference) -> list[View]:
    path, target = table.path, cloud.crs if is_map_crs(cloud.crs) else None
    source = _find_table_crs(table, columns, target)
    if source is not None and source.is_geographic:
        if target is None:
            raise InputError(f"{path}: its positions are longitudes and latitudes. {CRS_REMEDY}, such as EPSG:32632.")
        views = reproject_views(_convert_units(views, table, columns, (1.0, 1.0)), source, target, path)
        return [replace(view, ellipsoidal=not source.is_compound and not target.is_geographic) for view in views]
    shift = reproject_views(views[:1], source, target, path)[0].centre - views[0].centre if source and target else (0,)
    needs_reprojection = np.linalg.norm(shift[:2]) > _MAX_DATUM_SHIFT
    if not needs_reprojection:
        views = _convert_units(views, table, columns, cloud.units)
    if columns.is_attitude:
        views = _convert_to_grid_north(views, source or target, path)
    return reproject_views(views, source, target, path) if source and target and needs_reprojection else views


def _find_table_crs(table: Table, columns: PoseColumns, cloud_crs: pyproj.CRS | None) -> pyproj.CRS | None:
    """Return the CRS that a line above the rows names, or a geographic one if the x column is a longitude."""
    for line in table.preamble:
        with suppress(pyproj.exceptions.CRSError):
            if match := _ODM_UTM_CRS.search(line):
                return make_utm_crs(int(match[1]), match[2].upper() == "N")
            if match := _CRS.search(line):
                crs = pyproj.CRS.from_user_input(match[0])
                return crs if is_map_crs(crs) else None
    key = table.columns[columns.centre[0]].key if table.columns else ""
    if key.removesuffix(ADJUSTED_SUFFIX).removesuffix(MEASURED_SUFFIX) not in LONGITUDE:
        return None
    return (cloud_crs and get_horizontal_crs(cloud_crs).geodetic_crs) or pyproj.CRS.from_epsg(4326)


def _convert_units(views: list[View], table: Table, columns: PoseColumns, units: Sequence[float] | None) -> list[View]:
    """Scale centres from the header's units to the horizontal and vertical `units`, by default to the unit of x."""
    sizes = [METRES_PER_UNIT.get(table.columns[index].unit) if table.columns else None for index in columns.centre]
    horizontal, vertical = units or (sizes[0], sizes[0])
    pairs = zip(sizes, (horizontal, horizontal, vertical), strict=True)
    factors = np.array([size / target if size and target else 1.0 for size, target in pairs])
    factors[np.isclose(factors, 1, rtol=1e-5)] = 1  # 'ft' in a header means whichever foot the cloud has.
    return [replace(view, centre=view.centre * factors) for view in views]


def _convert_to_grid_north(views: list[View], crs: pyproj.CRS | None, path: Path) -> list[View]:
    """Yaw is measured from true north, which may differ from grid north by 3 degrees."""
    if crs is None and np.abs(views[0].centre[:2]).max() > _MIN_MAP_COORDINATE:
        raise InputError(f"{path}: its yaw is measured from true north, so it needs a CRS. {CRS_REMEDY}.")
    if crs is None or not crs.is_projected or (datum := get_horizontal_crs(crs).geodetic_crs) is None:
        return views
    to_degrees, message = make_conversion(crs, datum, path), f"{path}: its cameras lie outside the area of {crs.name}."
    return [replace(v, rotation=v.rotation @ compute_local_axes(to_degrees, v.centre, message)[0]) for v in views]
