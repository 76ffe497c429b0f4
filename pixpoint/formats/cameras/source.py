"""The inputs of every camera reader: the export, and the cloud whose coordinates the poses must have."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyproj

from pixpoint.errors import wrap_read_errors
from pixpoint.formats.cameras.pose_table import PoseOptions
from pixpoint.formats.clouds import CloudSource, las, read_crs, read_points
from pixpoint.formats.clouds.las.header import read_header
from pixpoint.paging import subsample_evenly
from pixpoint.scene import View

_SAMPLE_SIZE = 10_000


@dataclass(frozen=True)
class CameraSource:
    path: Path
    calibration: Path | None = None  # for a pose table
    crs: str | None = None  # overrides that of the cloud's file
    height_offset: float | None = None  # added to the height of every camera
    images: Path | None = None  # a directory. Some exports take their image sizes from it.
    masks: Path | None = None  # a directory. It gives the sizes if there are no images.
    poses: PoseOptions = PoseOptions()


@dataclass(frozen=True)
class TargetCloud:
    """Lazily read properties of a cloud, in the coordinates of its files."""

    files: tuple[CloudSource, ...]  # one file, or all tiles

    def __str__(self) -> str:
        return str(self.files[0].path)

    @cached_property
    def crs(self) -> pyproj.CRS | None:
        return read_crs(self.files[0])

    @cached_property
    def sample(self) -> np.ndarray:
        count = _SAMPLE_SIZE // len(self.files) + 1
        return np.concatenate(
            [subsample_evenly(read_points(file, ()).drop_unusable().xyz, count) for file in self.files]
        )

    @cached_property
    def bounds(self) -> np.ndarray:
        """The minimum and maximum corner, (2, 3)."""
        corners = np.concatenate([_read_bounds(file) for file in self.files])
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def compute_distance(self, views: Sequence[View]) -> float:
        """Return the distance from the median camera centre to `bounds`."""
        median = np.median([view.centre for view in views], axis=0)
        return float(np.linalg.norm(median - np.clip(median, *self.bounds)))


def _read_bounds(file: CloudSource) -> np.ndarray:
    if las.is_las_path(file.path):
        header = read_header(file.path).public
        # Some writers leave the bounds empty, and missing returns extend them to the origin.
        if (header.mins[:2] < header.maxs[:2]).all() and header.mins[:2].any():
            return np.array([header.mins, header.maxs])
    xyz = read_points(file, ()).drop_unusable().xyz
    return np.array([xyz.min(axis=0), xyz.max(axis=0)])


def read_file_start(path: Path) -> str:
    """Return the first 4 KB in lower case, for format detection."""
    with wrap_read_errors(path, "cameras"), path.open("rb") as file:
        return file.read(4096).decode("utf-8-sig", "ignore").lower()
