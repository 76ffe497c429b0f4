"""Reads any supported cloud file into the working frame, and writes a copy of it with labels."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from pixpoint.console import log_once
from pixpoint.errors import InputError
from pixpoint.formats.clouds import las
from pixpoint.formats.clouds.coordinate_validation import require_length_units, require_precision
from pixpoint.formats.clouds.frames import get_working_frame, read_crs
from pixpoint.formats.clouds.las.header import read_header
from pixpoint.formats.clouds.las.writing import Additions, convert_to_las, copy_las
from pixpoint.formats.clouds.points import (
    COLOUR_FIELDS,
    NORMAL_FIELDS,
    RETURN_FIELDS,
    CloudSource,
    PointTable,
    estimate_colour_maximum,
    make_cloud_source,
)
from pixpoint.formats.clouds.readers import CLOUD_SUFFIXES, TEXT_SUFFIXES, read_points
from pixpoint.paging import map_chunks
from pixpoint.scene import NO_LABEL, ClassSet, Cloud

__all__ = [
    "CLOUD_SUFFIXES",
    "TEXT_SUFFIXES",
    "CloudSource",
    "PointTable",
    "make_cloud_source",
    "read_crs",
    "read_points",
]

_INPUT_FIELDS = {"intensity", *(name for names in COLOUR_FIELDS + NORMAL_FIELDS + RETURN_FIELDS for name in names)}


def read_usable_points(cloud: Path | CloudSource, field_names: Collection[str] | None = None) -> PointTable:
    """Return the points that are neither withheld nor missing returns, in the working frame."""
    source = make_cloud_source(cloud)
    table = read_points(source, field_names).drop_unusable()
    if table.rows is not None:
        count = table.file_count - len(table.rows)
        log_once(f"{source.path}: {count:,} points are withheld or are missing returns, and are not used.")
    frame = get_working_frame(source)
    require_precision(table)
    if frame.metres is None:
        require_length_units(table)
    if frame.forward is None:
        return table
    rotation, _ = frame.compute_axes(table.xyz[len(table.xyz) // 2])
    for names in NORMAL_FIELDS:
        if (normals := table.stack(names)) is not None:
            rotated = map_chunks(lambda chunk: (chunk @ rotation.T).astype(np.float32), normals)
            table.fields.update(zip(names, rotated.T, strict=True))  # `find` prefers an exact name to other spellings.
    return replace(table, xyz=frame.points(table.xyz))


def read_cloud(
    cloud: Path | CloudSource, classes: ClassSet | None = None, label_field: str = "classification"
) -> Cloud:
    """Return the usable points in the working frame, with labels if `classes` is given."""
    return convert_to_cloud(read_usable_points(cloud, {*_INPUT_FIELDS, label_field}), classes, label_field)


def convert_to_cloud(table: PointTable, classes: ClassSet | None, label_field: str) -> Cloud:
    cloud = Cloud(table.xyz)
    if classes:
        cloud.labels = map_chunks(lambda ids: classes.to_index(ids, table.path), table.ids(label_field))
    # The intensity column of a PTS file may hold the labels, which must never be an input.
    labels = table.find(label_field)
    table = replace(table, fields={name: values for name, values in table.fields.items() if values is not labels})
    if (intensity := table.stack(["intensity"])) is not None:
        cloud.intensity = _convert_field(intensity[:, 0], np.float32)
    if (rgb := table.stack(*COLOUR_FIELDS)) is not None:
        white = estimate_colour_maximum(rgb)
        cloud.rgb = _convert_field(rgb, np.uint8, 255 if white == 1 else 256 / (white + 1))
    if (normals := table.stack(*NORMAL_FIELDS)) is not None:
        cloud.normals = _convert_field(normals, np.float32)
    if (returns := table.stack(*RETURN_FIELDS)) is not None and np.fmax.reduce(returns, axis=None) > 1:
        # Some writers store 0 for the first of one return.
        cloud.returns = map_chunks(lambda chunk: np.nan_to_num(chunk).clip(1, 15).astype(np.uint8), returns)
    return cloud


def _convert_field(values: np.ndarray, dtype: type, scale: float = 1) -> np.ndarray | None:
    """Return None for a constant field, since LAS has its standard fields whether or not a sensor filled them."""
    values = map_chunks(lambda chunk: np.nan_to_num(chunk * scale, posinf=0, neginf=0).astype(dtype), values)
    return values if values.min() != values.max() else None


def expand_to_file_rows(cloud: Path | CloudSource, values: np.ndarray, fill: float) -> np.ndarray:
    """Given `values` for the usable points, return one for every point of the file, with `fill` for the others."""
    source = make_cloud_source(cloud)
    if las.is_las_path(source.path) and read_header(source.path).public.point_count == len(values):
        return values
    return read_points(source, ()).drop_unusable().expand_to_file_rows(values, fill)


def write_with_fields(
    cloud: Path | CloudSource,
    target: Path,
    added: Mapping[str, np.ndarray],
    classification: np.ndarray | None = None,
    class_names: Mapping[int, str] | None = None,
) -> None:
    """Write `cloud` to `target` as LAS or LAZ, in the same order, with all its fields and the `added` ones.

    Each array has a row for every point of the file, or for every usable one. `classification` fills the standard
    field; where it is NO_LABEL, a point keeps its code.
    """
    source, additions = make_cloud_source(cloud), Additions(added, classification, class_names)
    if classification is not None and not 0 <= classification.min() <= classification.max() <= 255:
        raise InputError(f"{source.path}: LAS's classification holds ids up to 255, not {classification.max()}.")
    if las.is_las_path(source.path):
        header = read_header(source.path)
        copy_las(header, target, _expand_additions(additions, header.public.point_count, source, None))
    else:
        table = read_points(source)
        convert_to_las(table, read_crs(source), target, _expand_additions(additions, len(table.xyz), source, table))


def _expand_additions(additions: Additions, count: int, source: CloudSource, table: PointTable | None) -> Additions:
    """Return `additions` with `count` rows in every array."""
    codes = additions.classification
    lengths = {len(values) for values in (*additions.fields.values(), codes) if values is not None} - {count}
    if not lengths:
        return additions
    usable = (table or read_points(source, ())).drop_unusable()
    if lengths != {len(usable.xyz)}:
        raise InputError(f"{source.path}: it has {len(usable.xyz):,} points now, and had {min(lengths):,} when read.")

    def expand(values: np.ndarray, fill: int) -> np.ndarray:
        return values if len(values) == count else usable.expand_to_file_rows(values, fill)

    fields = {name: expand(values, NO_LABEL if name == "label" else 0) for name, values in additions.fields.items()}
    return replace(additions, fields=fields, classification=None if codes is None else expand(codes, NO_LABEL))
