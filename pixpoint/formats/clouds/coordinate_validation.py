"""Detects coordinate errors that no header shows: degrees, rounding to float32, and a vertical axis other than z."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pixpoint.errors import InputError
from pixpoint.formats.clouds.frames import read_crs
from pixpoint.formats.clouds.points import CloudSource, PointTable, make_cloud_source
from pixpoint.formats.crs import CRS_REMEDY
from pixpoint.paging import subsample_evenly
from pixpoint.scene import View

_SAMPLE_SIZE = 20_000
_MIN_POINT_COUNT = 100  # A smaller cloud is not validated.
_MAX_ROUNDING_STEP = 0.04  # in metres or feet
_LAS_ROUNDING = 0.0051  # the error that a later LAS copy with a scale of 0.01 adds
_EARTH_RADII = (6.33e6, 6.40e6)
_MAX_HEIGHT = 30_000  # in metres or feet


def _compute_robust_extent(sample: np.ndarray) -> np.ndarray:
    return np.ptp(np.quantile(sample, [0.01, 0.99], axis=0), axis=0)


def require_length_units(table: PointTable) -> None:
    """Raise InputError if the cloud is far taller than wide, and its x and y can be a longitude and a latitude."""
    sample = subsample_evenly(table.xyz, _SAMPLE_SIZE)
    if len(sample) < _MIN_POINT_COUNT or not (np.abs(sample[:, :2]) <= 360).all():
        return
    extent = _compute_robust_extent(sample)
    width, height = extent[:2].max(), extent[2]
    if 0 < width < 0.5 and height > 50 * width and np.abs(sample[:, :2]).max() > 10 * width:
        raise InputError(
            f"{table.path}: x and y seem to be longitude and latitude, in degrees: the cloud is {width:.2g} wide "
            f"and {height:.3g} high. {CRS_REMEDY}, such as EPSG:4326. If they are lengths, give --units, or 'units'."
        )


def require_precision(table: PointTable) -> None:
    """Raise InputError for map coordinates that were rounded to float32, in this file or in an earlier one."""
    xy = subsample_evenly(table.xyz, _SAMPLE_SIZE)[:, :2]
    if len(xy) < _MIN_POINT_COUNT or np.abs(xy).max() < 1 << 15:
        return
    steps = np.spacing(np.abs(xy).astype(np.float32)).astype(np.float64)
    step, extent = np.median(steps, axis=0), _compute_robust_extent(xy)
    spacing = np.sqrt(extent.prod() / len(table.xyz))
    if step.max() <= max(min(_MAX_ROUNDING_STEP, spacing / 2), 1e-5 * extent.max()):
        return
    if not table.single_precision:
        # A regular grid lies on the same lattice, but does not use a different last bit on each axis.
        multiples = np.rint(xy / steps)
        is_on_lattice = (np.abs(xy - multiples * steps) <= _LAS_ROUNDING).all()
        uses_last_bit = (np.abs((multiples % 2).mean(axis=0) - 0.5) < 0.3).all()
        if step.max() < _MAX_ROUNDING_STEP or step[0] == step[1] or not (is_on_lattice and uses_last_bit):
            return
    raise InputError(
        f"{table.path}: its coordinates have the precision of 32-bit floats, which has rounded them to steps of "
        f"{step.max():.2g}. Export it again from its source: as LAS, as PLY of doubles, or with a shifted origin."
    )


def require_z_up(cloud: Path | CloudSource, xyz: np.ndarray, views: Sequence[View] = ()) -> None:
    """Raise InputError if z does not seem to be vertical, unless `up`, a CRS or the E57 standard defines it."""
    source, sample = make_cloud_source(cloud), subsample_evenly(xyz, _SAMPLE_SIZE)
    if source.up or len(sample) < _MIN_POINT_COUNT or source.path.suffix.lower() == ".e57" or read_crs(source):
        return
    median = np.median(sample, axis=0)
    if abs(median[2]) > _MAX_HEIGHT and _EARTH_RADII[0] < np.linalg.norm(median) < _EARTH_RADII[1]:
        raise InputError(f"{source.path}: it seems to be geocentric, so z is not up. {CRS_REMEDY}, such as EPSG:4978.")
    has_map_coordinates = np.abs(median[:2]).min() > _MAX_HEIGHT > abs(median[2])
    if has_map_coordinates or (up := _estimate_other_vertical(sample, views)) is None:
        return
    axis = int(np.abs(up).argmax())
    name = "-" * int(up[axis] < 0) + "xyz"[axis] if abs(up[axis]) > 0.98 else ",".join(f"{value:.2f}" for value in up)
    raise InputError(
        f"{source.path}: its vertical seems to be {name}, but heights and splits need z up. "
        f"Give the direction with --up, or 'up' in dataset.yaml: {name} or its opposite; or z, for a wall."
    )


def _estimate_other_vertical(sample: np.ndarray, views: Sequence[View]) -> np.ndarray | None:
    """Return the (3,) up direction if the cloud's shape or the cameras contradict z, and else None."""
    perspective = [view for view in views if view.camera.projection != "orthographic"]
    image_up = -np.mean([view.rotation[1] for view in perspective], axis=0) if perspective else np.zeros(3)
    forward = np.mean([view.rotation[2] for view in views], axis=0) if views else np.zeros(3)
    low, high = np.quantile(sample, [0.01, 0.99], axis=0)
    inliers = sample[((sample >= low) & (sample <= high)).all(axis=1)]
    if image_up[2] > 0.5 or len(inliers) < _MIN_POINT_COUNT // 2:
        return None
    y_ground, z_ground = _compute_ground_fraction(inliers, 1), _compute_ground_fraction(inliers, 2)
    if z_ground > max(0.2, y_ground) or _compute_floor_fraction(sample[:, 2]) > 0.15:
        return None
    is_y_up = y_ground > max(0.2, 3 * z_ground)
    variances, directions = np.linalg.eigh(np.cov(inliers.T))
    normal = directions[:, 0]
    if variances[0] < 0.25 * variances[1]:  # A site is wider than it is high.
        depths = inliers @ normal
        if abs(normal[2]) > 0.5 or (not is_y_up and _is_narrow_strip(depths, inliers @ directions[:, 1:])):
            return None
        if abs(forward @ normal) > 0.5:  # Cameras look down on a site.
            return -np.sign(forward @ normal) * normal
        return normal if depths.mean() >= np.median(depths) else -normal  # Objects skew the heights upwards.
    if np.linalg.norm(image_up) > 0.8 and forward[2] > -0.7 and abs(image_up[2]) < 0.3:
        return image_up / np.linalg.norm(image_up)
    return np.eye(3)[1] if is_y_up else None


def _compute_ground_fraction(sample: np.ndarray, axis: int) -> float:
    """Return the fraction of points near the bottom of their grid column, if `axis` is up."""
    heights, xy = sample[:, axis], np.delete(sample, axis, axis=1)
    side = np.ptp(xy, axis=0).max() / np.clip(np.sqrt(len(sample) / 60), 2, 16) or 1.0
    _, columns = np.unique((xy - xy.min(axis=0)) // side @ (1, 100), return_inverse=True)
    minima = np.full(columns.max() + 1, np.inf)
    np.minimum.at(minima, columns, heights)
    return float(np.mean(heights - minima[columns] <= min(side / 4, np.ptp(heights) / 15)))


def _is_narrow_strip(depths: np.ndarray, in_plane: np.ndarray) -> bool:
    """Whether a flat cloud is a strip of a site, such as an edge tile, and not a surface.

    At every (n, 2) position `in_plane`, the points of a strip are uniform over all its (n,) `depths`.
    """
    has_surface = max(_compute_floor_fraction(depths), _compute_floor_fraction(-depths)) > 0.15
    if has_surface or np.ptp(depths) < 0.01 * np.ptp(in_plane[:, 1]):
        return False
    cells = ((in_plane - in_plane.min(axis=0)) / np.ptp(in_plane, axis=0) * 5.999).astype(int) @ (1, 6)
    deviations = [depths[cells == cell].std() for cell in np.unique(cells)]
    return bool(np.median(deviations) > 0.8 * depths.std() and np.ptp(depths) < 4.5 * depths.std())


def _compute_floor_fraction(heights: np.ndarray) -> float:
    """Return the fraction of `heights` in the lowest 5% of their range."""
    low, high = np.quantile(heights, [0.01, 0.99])
    return float(np.mean(heights <= low + (high - low) / 20))
