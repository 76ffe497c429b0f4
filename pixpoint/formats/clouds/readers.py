"""Selects the reader of a cloud's points and georeference by file suffix."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.clouds import e57, las
from pixpoint.formats.clouds.las.geokeys import read_las_georeference
from pixpoint.formats.clouds.las.header import read_header
from pixpoint.formats.clouds.las.reading import read_first_las_point, read_las
from pixpoint.formats.clouds.ply import read_ply
from pixpoint.formats.clouds.points import (
    CloudSource,
    EmptyCloudError,
    Georeference,
    PointTable,
    make_cloud_source,
    normalise_field_name,
)
from pixpoint.formats.clouds.text import read_text_cloud, read_text_georeference
from pixpoint.formats.crs import get_crs_units, parse_crs

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".xyz", ".asc", ".pts")
CLOUD_SUFFIXES = (*las.SUFFIXES, ".ply", ".e57", *TEXT_SUFFIXES)
_MAX_EMPTY_FILE_BYTES = 1 << 20  # A larger file that is not LAS is not read to find out whether it is empty.


def read_points(cloud: Path | CloudSource, field_names: Collection[str] | None = None) -> PointTable:
    """Return every point, in the file's coordinates and order. A reader may skip fields outside `field_names`."""
    source = make_cloud_source(cloud)
    path, suffix = source.path, source.path.suffix.lower()
    field_keys = None if field_names is None else set(map(normalise_field_name, field_names))
    with wrap_read_errors(path, "a point cloud"):
        if suffix in las.SUFFIXES:
            return read_las(path, field_keys)
        if suffix == ".ply":
            return read_ply(path, field_keys)
        if suffix == ".e57":
            return e57.read_e57(path)
        if suffix in TEXT_SUFFIXES:
            return read_text_cloud(source)
    raise InputError(f"{path}: not a supported cloud format. Use LAS, LAZ, PLY, E57 or {', '.join(TEXT_SUFFIXES)}.")


def read_labels(cloud: Path | CloudSource, field_names: Collection[str], xyz_sample_size: int) -> PointTable:
    """Read `field_names` for every point. To save time and memory, `xyz` may hold only `xyz_sample_size` points."""
    path = make_cloud_source(cloud).path
    if las.is_las_path(path):
        with wrap_read_errors(path, "a point cloud"):
            table = read_las(path, set(map(normalise_field_name, field_names)), xyz_sample_size)
        if table.step == 1 or not len(table.find_missing_returns()):
            return table
    return read_points(cloud, field_names)


def read_first_point(source: CloudSource) -> np.ndarray:
    """Return the (3,) file coordinates of the first usable point. Raise EmptyCloudError if there is none."""
    if not las.is_las_path(source.path):
        return read_points(source, ()).drop_unusable().xyz[0].copy()
    if (point := read_first_las_point(source.path)) is None:
        raise EmptyCloudError(f"{source.path}: the cloud has no usable points.")
    return point


def is_empty_cloud(source: CloudSource) -> bool:
    if las.is_las_path(source.path) or source.path.stat().st_size <= _MAX_EMPTY_FILE_BYTES:
        try:
            read_first_point(source)
        except EmptyCloudError:
            return True
    return False


def read_header_georeference(source: CloudSource) -> Georeference:
    """A missing file has none. The error is raised when its points are read."""
    path, suffix = source.path, source.path.suffix.lower()
    if not path.is_file():
        return Georeference()
    with wrap_read_errors(path, "a point cloud"):
        if suffix in las.SUFFIXES:
            return read_las_georeference(read_header(path))
        if suffix in TEXT_SUFFIXES:
            return read_text_georeference(source)
        if suffix != ".e57":
            return Georeference()
        with e57.open_e57(path) as file:
            text = e57.get_node_text(file.root, "coordinateMetadata")
    with suppress(InputError):  # The E57 standard requires metres.
        if get_crs_units(crs := parse_crs(text)) == (1, 1):
            return Georeference(crs, (1.0, 1.0))
    return Georeference(None, (1.0, 1.0))
