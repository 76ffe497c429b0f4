"""The argument and the result of every cloud reader."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyproj

from pixpoint.errors import InputError
from pixpoint.formats.text import normalise_name
from pixpoint.paging import allocate_zeros, find_rows, iterate_chunks, map_chunks, subsample_evenly, take_rows
from pixpoint.scene import NO_LABEL

MAX_POINTS = 2_000_000_000  # Row indices have 32 bits.
MAX_COORDINATE = 1e12
# Alternative spellings of each group of fields.
COLOUR_FIELDS = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
NORMAL_FIELDS = (("nx", "ny", "nz"), ("normalx", "normaly", "normalz"), ("normal_x", "normal_y", "normal_z"))
RETURN_FIELDS = (("return_number", "number_of_returns"), ("returnnumber", "numberofreturns"))
ORIGIN_TOLERANCE = 1e-6  # LAS stores zero as an offset plus an integer multiple of the scale.
_MAX_VALID_ORIGIN_POINTS = 8  # The faces of a mesh may share a vertex at the origin.


class EmptyCloudError(InputError):
    """A valid cloud file has no usable point."""


@dataclass(frozen=True)
class CloudSource:
    """A cloud file with the user's reading options. docs/formats.md lists their values.

    The field names enter the fingerprints of stored runs.
    """

    path: Path
    crs: str | None = None
    units: str | None = None  # such as "ft", or "m,ft" for the horizontal and the vertical unit
    up: str | None = None  # such as "y" or "-z"
    columns: str | None = None  # of a text cloud, such as "id,y,x,z"
    working_unit: float | None = None  # in metres. A cloud in another known unit is scaled to it.
    anchor: Path | None = None  # the site's tile that supplies a missing CRS, and the projection of one in degrees


def make_cloud_source(cloud: Path | CloudSource) -> CloudSource:
    return cloud if isinstance(cloud, CloudSource) else CloudSource(cloud)


@dataclass(frozen=True)
class Georeference:
    crs: pyproj.CRS | None = None
    units: tuple[float, float] | None = None  # the horizontal and the vertical unit, in metres


def normalise_field_name(name: str) -> str:
    """Return the key by which field names are compared. CloudCompare adds the prefix 'scalar_' in PLY files."""
    return re.sub(r"[\s_]+", "_", normalise_name(name)).removeprefix("scalar_")


def is_field_requested(name: str, field_keys: Collection[str] | None) -> bool:
    return field_keys is None or normalise_field_name(name) in field_keys


def estimate_colour_maximum(rgb: np.ndarray) -> float:
    """Return the value of white. The same fields hold colours of 8, 10, 12 or 16 bits, or from 0 to 1."""
    maximum = np.fmax.reduce(rgb, axis=None)
    if rgb.dtype.kind == "f" and maximum <= 1:
        return 1.0
    return next((float(white) for white in (255, 1023, 4095) if maximum <= white), 65535.0)


@dataclass(eq=False)
class PointTable:
    path: Path
    xyz: np.ndarray  # (n, 3) float64
    fields: dict[str, np.ndarray]
    unread: tuple[str, ...] = ()  # fields of the file that were not requested, or are lists of varying length
    withheld: np.ndarray | None = None  # (n,) bool, LAS's flag
    aliases: dict[str, str] = field(default_factory=dict)  # field names by alternative key
    single_precision: bool = False  # whether the file stores coordinates as float32
    rows: np.ndarray | None = None  # the file row of each point, if `usable` dropped any
    file_count: int = 0  # the point count of the file, if `usable` dropped any
    step: int = 1  # `xyz` holds only every `step`-th point. See `read_labels`.

    def __post_init__(self) -> None:
        if not len(self.xyz):
            raise EmptyCloudError(f"{self.path}: the cloud has no points.")
        if -MAX_COORDINATE < self.xyz.min() <= self.xyz.max() < MAX_COORDINATE:
            return
        # Organised scans store three NaNs for a missing return.
        is_missing = map_chunks(lambda xyz: np.isnan(xyz).all(axis=1), self.xyz)
        self.xyz[is_missing] = 0
        self.withheld = is_missing if self.withheld is None else self.withheld | is_missing
        invalid_rows = find_rows(lambda xyz: ~(np.abs(xyz) < MAX_COORDINATE).all(axis=1), self.xyz)
        if len(invalid_rows):
            raise InputError(
                f"{self.path}: {len(invalid_rows):,} points have NaN, missing or infinite coordinates; "
                f"the first is point {invalid_rows[0] + 1:,}."
            )

    @cached_property
    def unusable(self) -> np.ndarray | None:
        """(n,) flags of the withheld points and the missing returns, or None if there are none."""
        missing_rows = self.find_missing_returns()
        if not len(missing_rows):
            return self.withheld if self.withheld is not None and self.withheld.any() else None
        flags = allocate_zeros(len(self.xyz), bool)
        if self.withheld is not None:
            flags[:] = self.withheld
        flags[missing_rows] = True
        return flags

    def find_missing_returns(self) -> np.ndarray:
        """Return the rows at (0, 0, 0), if they are many or lie far from all other points."""
        rows = find_rows(lambda xyz: np.abs(xyz[:, 0]) < ORIGIN_TOLERANCE, self.xyz)
        rows = rows[map_chunks(lambda chunk: (np.abs(self.xyz[chunk]) < ORIGIN_TOLERANCE).all(axis=1), rows)]
        if not 0 < len(rows) <= _MAX_VALID_ORIGIN_POINTS:
            return rows
        others = subsample_evenly(self.xyz, 10_000)
        others = others[(np.abs(others) >= ORIGIN_TOLERANCE).any(axis=1)]
        if len(others) <= _MAX_VALID_ORIGIN_POINTS:
            return rows[:0]
        return rows if np.abs(others).max(axis=1).min() > np.ptp(others, axis=0).max() else rows[:0]

    def drop_unusable(self) -> "PointTable":
        """Return the table without its `unusable` points."""
        if self.unusable is None:
            return self
        rows = find_rows(np.logical_not, self.unusable)
        if not len(rows):
            raise EmptyCloudError(f"{self.path}: every point is flagged as withheld, or is a missing return.")
        xyz, fields = take_rows(self.xyz, rows), {name: take_rows(values, rows) for name, values in self.fields.items()}
        return replace(self, xyz=xyz, fields=fields, withheld=None, rows=rows, file_count=len(self.xyz))

    def get_file_rows(self, indices: np.ndarray) -> np.ndarray:
        return indices if self.rows is None else self.rows[indices]

    def expand_to_file_rows(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Given `values` for this table, return one for every point of the file, with `fill` for the others."""
        if self.rows is None:
            return values
        expanded = allocate_zeros((self.file_count, *values.shape[1:]), values.dtype)
        expanded[:] = fill
        for chunk in iterate_chunks(len(values)):
            expanded[self.rows[chunk]] = values[chunk]
        return expanded

    def find(self, name: str) -> np.ndarray | None:
        """Return the field with exactly this name, or else with this alias or normalised name."""
        key = normalise_field_name(name)
        name = name if name in self.fields else self.aliases.get(key, name)
        if name in self.fields:
            return self.fields[name]
        return next((values for other, values in self.fields.items() if normalise_field_name(other) == key), None)

    def stack(self, *spellings: Iterable[str]) -> np.ndarray | None:
        """Return (n, k) values of the first of `spellings` whose k fields all exist and are numeric."""
        for names in spellings:
            columns = [self.find(name) for name in names]
            if all(column is not None and column.dtype.kind in "iuf" for column in columns):
                return map_chunks(lambda *chunks: np.stack(chunks, axis=1), *(c for c in columns if c is not None))
        return None

    def ids(self, name: str) -> np.ndarray:
        """Return the field `name` as integers, with NO_LABEL for an empty cell or NaN."""
        values = self.find(name)
        if values is None:
            names = ", ".join([*self.fields, *self.unread]) or "none but the coordinates"
            raise InputError(f"{self.path}: no field named '{name}'. Its fields: {names}.")
        if values.ndim > 1:
            raise InputError(f"{self.path}: the field '{name}' holds several numbers for each point, not one label.")
        if values.dtype.kind not in "iuf":
            raise InputError(f"{self.path}: the field '{name}' holds text, but labels must be integers.")
        return map_chunks(lambda chunk: self._round_ids(name, chunk), values) if values.dtype.kind == "f" else values

    def _round_ids(self, name: str, values: np.ndarray) -> np.ndarray:
        values = np.where(np.isnan(values), NO_LABEL, values)
        rounded = np.rint(values)
        if len(invalid := values[~(np.abs(values - rounded) < 1e-3)]):
            raise InputError(f"{self.path}: the field '{name}' holds {invalid[0]}, which is not a class id.")
        return rounded.astype(np.int64)
