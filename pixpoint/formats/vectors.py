"""Reads the layers of a GeoJSON file, a GeoPackage or a Shapefile as GeoJSON features.

pyshp decodes Shapefiles, and geomet the geometries of a GeoPackage. The wheels of GDAL's bindings bundle LGPL code.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyproj

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.raster_georeference import find_sidecar, read_prj_file
from pixpoint.formats.text import read_json

VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp")
MAX_GEOJSON_BYTES = 256 << 20
_EMPTY_GEOMETRY_FLAG = 16  # in the fourth byte of a GeoPackage geometry

Feature = tuple[dict[str, Any], dict[str, Any]]  # a GeoJSON geometry, and its attributes


@dataclass(frozen=True)
class Layer:
    name: str
    features: list[Feature]  # without those that have no geometry
    crs: pyproj.CRS | None
    has_heights: bool = True  # False: a third coordinate is not z.


def read_layers(path: Path) -> list[Layer]:
    suffix = path.suffix.lower()
    with wrap_read_errors(path, {".gpkg": "a GeoPackage", ".shp": "a Shapefile"}.get(suffix, "GeoJSON")):
        if suffix == ".gpkg":
            return list(_read_geopackage(path))
        return [_read_shapefile(path) if suffix == ".shp" else _read_geojson(path)]


def list_vector_files(path: Path) -> list[Path]:
    """Return `path`, and the other files whose content `read_layers` depends on."""
    if path.suffix.lower() == ".shp":
        return [path, *filter(None, (find_sidecar(path, suffix) for suffix in (".dbf", ".shx", ".prj", ".cpg")))]
    log = path.with_name(f"{path.name}-wal")  # While QGIS has a GeoPackage open, saved edits are in this file.
    return [path, log] if log.is_file() and log.stat().st_size else [path]


def _parse_layer_crs(text: str | None) -> pyproj.CRS | None:
    """An invalid CRS counts as none, as in a LAS file."""
    with suppress(pyproj.exceptions.CRSError):
        return pyproj.CRS(text) if text else None
    return None


def _read_geojson(path: Path) -> Layer:
    document = read_json(path, "GeoJSON", MAX_GEOJSON_BYTES)
    features = [feature for feature in document.get("features", [document]) if feature.get("geometry")]
    crs = _parse_layer_crs(((document.get("crs") or {}).get("properties") or {}).get("name"))
    return Layer(path.stem, [(feature["geometry"], feature.get("properties") or {}) for feature in features], crs)


def _read_geopackage(path: Path) -> Iterator[Layer]:
    from geomet import geopackage

    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        database.row_factory = sqlite3.Row
        tables = database.execute(
            "SELECT table_name, column_name, geometry_type_name, z, definition FROM gpkg_geometry_columns "
            "LEFT JOIN gpkg_spatial_ref_sys USING (srs_id) "
            "JOIN sqlite_master ON name = table_name COLLATE NOCASE AND type = 'table' ORDER BY table_name"
        )
        for name, column, geometry_type, has_heights, wkt in tables.fetchall():
            if re.search("CURVE|SURFACE|CIRCULAR", geometry_type.upper()):
                raise InputError(f"{path}: the layer '{name}' has the curved type {geometry_type}. Save it as Polygon.")
            features = []
            for row in map(dict, database.execute('SELECT * FROM "{}"'.format(name.replace('"', '""')))):
                if (blob := row.pop(column)) and not blob[3] & _EMPTY_GEOMETRY_FLAG:
                    features.append((geopackage.loads(blob), row))
            yield Layer(name, features, _parse_layer_crs(None if wkt == "undefined" else wkt), bool(has_heights))


def _read_shapefile(path: Path) -> Layer:
    if code_page := find_sidecar(path, ".cpg"):
        words = code_page.read_text("utf-8-sig").split()  # such as "UTF-8", "ANSI 1252" or "88591"
        if words:
            encoding = re.sub("^8859-?", "iso8859-", words[-1])
            return _decode_shapefile(path, f"cp{encoding}" if encoding.isdigit() else encoding)
    with suppress(Exception):  # pyshp reports text that is not UTF-8 with several exception types.
        return _decode_shapefile(path, "utf-8")
    return _decode_shapefile(path, "cp1252")


def _decode_shapefile(path: Path, encoding: str) -> Layer:
    import shapefile

    features = []
    with ExitStack() as stack:
        paths = {"shp": path, "shx": find_sidecar(path, ".shx"), "dbf": find_sidecar(path, ".dbf")}
        if not paths["dbf"]:
            raise InputError(f"{path}: its attribute table, {path.stem}.dbf, is missing.")
        files: dict[str, Any] = {key: stack.enter_context(file.open("rb")) for key, file in paths.items() if file}
        for item in shapefile.Reader(encoding=encoding, **files).iterShapeRecords():
            if item.record is None or item.shape is None or not item.shape.points:  # deleted, or without a geometry
                continue
            geometry: dict[str, Any] = dict(item.shape.__geo_interface__)
            if item.shape.shapeType in (shapefile.POINTZ, shapefile.MULTIPOINTZ):  # pyshp omits z from GeoJSON.
                points = [[*xy[:2], z] for xy, z in zip(item.shape.points, item.shape.z, strict=True)]
                geometry = {"type": "MultiPoint", "coordinates": points}
            features.append((geometry, item.record.as_dict()))
    return Layer(path.stem, features, read_prj_file(path))
