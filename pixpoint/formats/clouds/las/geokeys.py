"""The CRS of a LAS file, from its WKT or its GeoTIFF keys.

laspy reads only the EPSG code among the keys. It misses another unit, a vertical datum and a user-defined projection.
"""

from contextlib import suppress

import numpy as np
import pyproj
from pyproj.crs import CompoundCRS, CoordinateOperation, Datum, ProjectedCRS
from pyproj.exceptions import CRSError

from pixpoint.formats.clouds.las.header import GEO_DOUBLES, GEO_KEYS, WKT, Header
from pixpoint.formats.clouds.points import Georeference
from pixpoint.formats.crs import UNIT_SIZES, change_crs_units, get_crs_units, make_vertical_crs

# Key ids and values of the GeoTIFF standard.
_MODEL_KEY = 1024
_GEODETIC_CRS_KEY = 2048
_PROJECTED_CRS_KEY = 3072
_PROJECTION_KEY = 3074
_METHOD_KEY = 3075
_LINEAR_UNIT_KEY = 3076
_LINEAR_UNIT_SIZE_KEY = 3077
_VERTICAL_CRS_KEY = 4096
_VERTICAL_DATUM_KEY = 4098
_VERTICAL_UNIT_KEY = 4099
_GEOGRAPHIC_MODEL = 2
_GEOCENTRIC_MODEL = 3
_UNITS: dict[float | None, float] = dict(zip((9001, 9002, 9003), UNIT_SIZES.values(), strict=True))
_METHODS: dict[float | None, str] = {1: "tmerc", 8: "lcc", 9: "lcc", 10: "laea", 11: "aea", 16: "sterea", 18: "cass"}
_PARAMETER_KEYS = {
    "lat_1": (3078, 3081),
    "lat_2": (3079,),
    "lon_0": (3080, 3084, 3088),
    "lat_0": (3081, 3085, 3089),
    "x_0": (3082, 3086, 3090),
    "y_0": (3083, 3087, 3091),
    "k_0": (3092, 3093),
}
# GeoTIFF 1.0 used the code of the datum for a vertical CRS, and 5001 to 5033 for ellipsoidal heights.
_LEGACY_VERTICAL_CODES = {5101: 5701, 5102: 5702, 5103: 5703}
_ELLIPSOIDAL_CODES = range(5001, 5034)

_Keys = dict[int, float]


def read_las_georeference(header: Header) -> Georeference:
    """An invalid CRS counts as none, so that only an operation that needs one fails."""
    keys = _read_keys(header)
    for data in header.read_vlrs(WKT):
        with suppress(CRSError):
            crs = pyproj.CRS.from_wkt(data.partition(b"\0")[0].decode(errors="replace"))
            horizontal, vertical = get_crs_units(crs)
            if len(crs.axis_info) == 2:
                vertical = _UNITS.get(keys.get(_VERTICAL_UNIT_KEY), horizontal)
            return Georeference(change_crs_units(crs, (horizontal, vertical)), (horizontal, vertical))
    return _parse_keys(keys)


def _read_keys(header: Header) -> _Keys:
    directory, data = (b"".join(header.read_vlrs(key)[:1]) for key in (GEO_KEYS, GEO_DOUBLES))
    doubles = np.frombuffer(data, "<f8", len(data) // 8).tolist()
    keys: _Keys = {}
    for key, location, _, value in np.frombuffer(directory, ("<u2", 4), len(directory) // 8)[1:].tolist():
        if location == 0:
            keys[key] = value
        elif location == GEO_DOUBLES[1] and value < len(doubles) and np.isfinite(doubles[value]):
            keys[key] = doubles[value]
    return keys


def _parse_keys(keys: _Keys) -> Georeference:
    horizontal = _UNITS.get(keys.get(_LINEAR_UNIT_KEY)) or max(keys.get(_LINEAR_UNIT_SIZE_KEY, 0), 0)
    vertical = _UNITS.get(keys.get(_VERTICAL_UNIT_KEY))
    crs = None
    with suppress(CRSError):
        crs = _parse_horizontal_crs(keys, horizontal or 1.0)
    if crs is None:
        return Georeference(None, (horizontal, vertical or horizontal) if horizontal else None)
    horizontal = horizontal if horizontal and crs.is_projected else get_crs_units(crs)[0]
    if (vertical_crs := _parse_vertical_crs(keys)) is not None and not crs.is_geocentric:
        with suppress(CRSError):
            crs = pyproj.CRS(CompoundCRS(f"{crs.name} + {vertical_crs.name}", [crs.to_2d(), vertical_crs]))
    if vertical is None:  # Writers use the metric code of a vertical CRS even for feet, so only other codes count.
        vertical = get_crs_units(crs)[1] if crs.is_compound and get_crs_units(crs)[1] != 1 else horizontal
    return Georeference(change_crs_units(crs, (horizontal, vertical)), (horizontal, vertical))


def _get_epsg_code(keys: _Keys, key: int) -> int | None:
    return int(keys[key]) if 1024 <= keys.get(key, 0) <= 32766 else None


def _parse_horizontal_crs(keys: _Keys, metres: float) -> pyproj.CRS | None:
    if code := _get_epsg_code(keys, _PROJECTED_CRS_KEY):
        return pyproj.CRS.from_epsg(code)
    if not (code := _get_epsg_code(keys, _GEODETIC_CRS_KEY)):
        return None
    datum = pyproj.CRS.from_epsg(code)
    if keys.get(_MODEL_KEY) == _GEOCENTRIC_MODEL:
        return datum if datum.is_geocentric else pyproj.CRS.from_epsg(4978)
    if (projection := _parse_projection(keys, metres)) is not None:
        return pyproj.CRS(ProjectedCRS(projection, f"{datum.name} / user-defined projection", geodetic_crs=datum))
    return datum if keys.get(_MODEL_KEY, _GEOGRAPHIC_MODEL) == _GEOGRAPHIC_MODEL and _METHOD_KEY not in keys else None


def _parse_projection(keys: _Keys, metres: float) -> CoordinateOperation | None:
    if code := _get_epsg_code(keys, _PROJECTION_KEY):
        return CoordinateOperation.from_epsg(code)
    parameters = {
        name: keys[key] * (metres if name in ("x_0", "y_0") else 1)
        for name, alternatives in _PARAMETER_KEYS.items()
        for key in reversed(alternatives)
        if key in keys
    }
    if (method := _METHODS.get(keys.get(_METHOD_KEY))) is None or "lon_0" not in parameters:
        return None
    return pyproj.CRS.from_dict({"proj": method, "ellps": "GRS80", **parameters}).coordinate_operation


def _parse_vertical_crs(keys: _Keys) -> pyproj.CRS | None:
    code = _get_epsg_code(keys, _VERTICAL_CRS_KEY)
    if code in _ELLIPSOIDAL_CODES:
        return None
    if code:
        with suppress(CRSError):
            crs = pyproj.CRS.from_epsg(_LEGACY_VERTICAL_CODES.get(code, code))
            return crs if crs.is_vertical else None
    if datum_code := code or _get_epsg_code(keys, _VERTICAL_DATUM_KEY):  # A user-defined CRS may name an EPSG datum.
        with suppress(CRSError):
            return make_vertical_crs(Datum.from_epsg(datum_code))
    return make_vertical_crs(None) if code else None
