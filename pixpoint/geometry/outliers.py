"""Noise far below or above a site, such as multipath returns and birds.

A voxel is an outlier if a vertical gap separates it from nearly all voxels of the 3 x 3 columns around it. The limit is
a fraction of their count, so it adapts to the local density, and it covers clusters as well as single points.
"""

from typing import NamedTuple

import numpy as np

from pixpoint.geometry.cells import (
    compute_cells,
    compute_group_starts,
    find_slot,
    find_unique_cells,
    index_cells,
    sort_rows_by_group,
)
from pixpoint.geometry.neighbours.search import query_nearest
from pixpoint.geometry.neighbours.tree import Tree
from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.paging import AppendableArray, allocate_zeros, iterate_chunks, take_rows


class _Scale(NamedTuple):
    column_side: int  # in voxels
    min_voxel_count: int  # 3 x 3 columns with fewer voxels contain only outliers


# The fine scale follows slopes. The coarse one finds larger clusters, and points beside the site.
_SCALES = (_Scale(16, 0), _Scale(64, 32))
_BIN_HEIGHT = 2  # in voxels, of the histogram of z
_MIN_GAP_BINS = 2  # consecutive empty bins
_MAX_OUTLIER_FRACTION = 0.04  # of the voxels of 3 x 3 columns, at each end of the histogram
_MAX_OUTLIER_COUNT = 512  # likewise
_MIN_NOISE_HEIGHT = 4  # in voxels, above or below the ground
_ISOLATION_RADIUS = 32  # in voxels
_MAX_NOISE_CLUSTER = 3  # voxels within that radius of high noise, including itself


def find_outliers(xyz: np.ndarray, voxel: float) -> np.ndarray:
    """Return an (n,) bool mask. `xyz` has one point per voxel, measured from the corner of the grids."""
    bin_side = _SCALES[0].column_side
    bin_size = voxel * np.array([bin_side, bin_side, _BIN_HEIGHT])
    chunk_bins, chunk_counts = AppendableArray(), AppendableArray()
    bin_of_point = allocate_zeros(len(xyz), np.int32)
    bin_count = 0
    for chunk in iterate_chunks(len(xyz)):  # A bin that occurs in several chunks gets a row for each.
        cells = compute_cells(xyz[chunk], bin_size)
        first, inverse = find_unique_cells(cells)
        bin_of_point[chunk] = inverse + bin_count
        bin_count += len(first)
        chunk_bins.append(cells[first])
        chunk_counts.append(np.bincount(inverse))
    bins, counts = chunk_bins.array(), chunk_counts.array()

    levels = np.ascontiguousarray(bins[:, 2])
    is_outlier = np.zeros(bin_count, bool)
    for column_side, min_voxel_count in _SCALES:
        cells = bins // (column_side // bin_side) * (1, 1, 0)
        first, column = find_unique_cells(cells)
        start = compute_group_starts(column, len(first))
        order = sort_rows_by_group(column, start)
        ranges = _compute_inlier_ranges(cells[first], start, levels[order], counts[order], min_voxel_count)
        is_outlier |= (levels < ranges[column, 0]) | (levels > ranges[column, 1])
    return take_rows(is_outlier, bin_of_point)


def find_noise(tree: Tree, xyz: np.ndarray, heights: np.ndarray, is_outlier: np.ndarray, voxel: float) -> np.ndarray:
    """Return (n,) int8: -1 for low noise, 1 for high noise, else 0. `tree` contains `xyz`.

    Wires and branches over a gap are outliers too, so high noise must also be isolated.
    """
    noise = allocate_zeros(len(xyz), np.int8)
    for chunk in iterate_chunks(len(xyz)):
        rows = chunk.start + np.flatnonzero(is_outlier[chunk] & (np.abs(heights[chunk]) > _MIN_NOISE_HEIGHT * voxel))
        is_isolated = query_nearest(tree, xyz[rows], _MAX_NOISE_CLUSTER + 1, _ISOLATION_RADIUS * voxel)[:, -1] < 0
        noise[rows] = np.where(heights[rows] < 0, -1, is_isolated)
    return noise


@kernel
def _compute_inlier_ranges(
    columns: np.ndarray, start: np.ndarray, levels: np.ndarray, counts: np.ndarray, min_voxel_count: int
) -> np.ndarray:
    """Return the lowest and highest inlier bin of each column. Its bins are the rows start[i] to start[i + 1]."""
    table = index_cells(columns)[0]
    ranges = np.empty((len(columns), 2), np.int64)
    buffer = np.empty(9 * np.diff(start).max(), np.int64)
    for i in range(len(columns)):
        size = 0
        for offset in range(9):
            x, y = columns[i, 0] + offset // 3 - 1, columns[i, 1] + offset % 3 - 1
            neighbour = table[find_slot(table, columns, x, y, 0)]
            if neighbour >= 0:
                for row in range(start[neighbour], start[neighbour + 1]):
                    buffer[size] = row
                    size += 1
        rows = buffer[:size][np.argsort(levels[buffer[:size]])]
        voxel_count = counts[rows].sum()
        if voxel_count < min_voxel_count:
            ranges[i, 0], ranges[i, 1] = 1, 0
            continue
        max_count = min(_MAX_OUTLIER_FRACTION * voxel_count, _MAX_OUTLIER_COUNT)
        ranges[i, 0] = _find_first_inlier_level(rows, levels, counts, max_count)
        ranges[i, 1] = _find_first_inlier_level(rows[::-1].copy(), levels, counts, max_count)
    return ranges


@inline_kernel
def _find_first_inlier_level(rows: np.ndarray, levels: np.ndarray, counts: np.ndarray, max_count: float) -> int:
    """Return the level after the last gap that at most `max_count` voxels precede. `rows` is sorted by level."""
    level = levels[rows[0]]
    count = 0
    for n in range(1, len(rows)):
        count += counts[rows[n - 1]]
        if count > max_count:
            break
        if abs(levels[rows[n]] - levels[rows[n - 1]]) > _MIN_GAP_BINS:
            level = levels[rows[n]]
    return level
