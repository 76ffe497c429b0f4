"""Shape features: the principal axes of each cell's nearest cells, and each point's offset from their plane."""

import math

import numpy as np

from pixpoint.geometry.cells import merge_indices
from pixpoint.geometry.multiscale import MAX_NEIGHBOUR_DISTANCE, NEIGHBOURS
from pixpoint.geometry.multiscale.grids import Grid
from pixpoint.geometry.multiscale.quantisation import approximate_signed_log2, quantise
from pixpoint.geometry.neighbours.neighbourhoods import COLUMNS, LONGEST, NORMAL, OFFSET, SPREAD, fit_ellipsoids
from pixpoint.geometry.neighbours.search import map_neighbourhoods, query_nearest
from pixpoint.geometry.neighbours.tree import Tree, build_tree, prune_tree
from pixpoint.geometry.threads import inline_kernel, run_chunks_in_threads
from pixpoint.geometry.vectors import dot, get_vector, subtract

# Columns of a cell's sums over its points, after those of x, y and z.
COUNT = 3
INTENSITY = 4
INTENSITY_SQUARED = 5
OUTLIER_COUNT = 6

# Columns of the totals over a cell's neighbours.
_RADIUS = 0
_POINTS = 1
_INTENSITY_MEAN = 2
_INTENSITY_SPREAD = 3

_CELL_FEATURES = 9  # the others differ between the points of a cell
_NO_EXTENT = 0.01  # in voxels; the direction of a shorter axis is undefined, so its features tend to 0


def describe_shapes(xyz: np.ndarray, grid: Grid, sums: np.ndarray, codes: np.ndarray, intensity: np.ndarray) -> None:
    """Fill the grid's rows of `codes` (points, SHAPE_FEATURES) and `intensity` (points, 2) from the cell `sums`."""
    side = grid.side
    tree = build_tree(sums[:, :3] / sums[:, COUNT, None])
    sorted_sums = np.take(sums, tree.order, axis=0)
    is_outlier = sorted_sums[:, OUTLIER_COUNT] > 0
    inlier_tree = prune_tree(tree, ~is_outlier) if is_outlier.any() else None
    cell_codes = np.empty((len(sums), _CELL_FEATURES), np.int8)
    planes = np.empty((len(sums), 6))  # the neighbours' mean, then their normal
    cell_intensity = np.empty((len(sums), 2), np.float32)

    def describe_cells(first: int, candidates: np.ndarray) -> None:
        rows = slice(first, first + len(candidates))
        if inlier_tree is not None:
            _replace_outlier_neighbours(inlier_tree, tree.xyz[rows], first, is_outlier, candidates)
        neighbours = np.empty((len(candidates), NEIGHBOURS), np.int32)
        totals = np.empty((len(candidates), 4))
        axes = np.empty((len(candidates), COLUMNS), np.float32)
        _sum_neighbours(tree.xyz, sorted_sums, first, candidates, neighbours, totals)
        fit_ellipsoids(tree.xyz, first, neighbours, axes)
        _encode_cells(tree.xyz[rows], tree.order[rows], axes, totals, side, cell_codes, planes, cell_intensity)

    def describe_points(chunk: slice) -> None:
        _encode_points(
            xyz, grid.points[chunk], grid.of_point[chunk], side, cell_codes, planes, cell_intensity, codes, intensity
        )

    map_neighbourhoods(tree, NEIGHBOURS, describe_cells)
    run_chunks_in_threads(describe_points, len(grid.points), 1 << 16)


def _replace_outlier_neighbours(
    inlier_tree: Tree, centres: np.ndarray, first: int, is_outlier: np.ndarray, neighbours: np.ndarray
) -> None:
    """Search `inlier_tree` again for the inlier cells that have an outlier in `neighbours`, which starts at `first`."""
    rows = merge_indices(np.flatnonzero(is_outlier[neighbours]) // neighbours.shape[1])
    rows = rows[~is_outlier[first + rows]]
    if len(rows):
        inliers = inlier_tree.order[query_nearest(inlier_tree, centres[rows], neighbours.shape[1])]
        neighbours[rows] = first + rows[:, None]  # The cell itself replaces missing neighbours.
        neighbours[rows, : inliers.shape[1]] = inliers


@inline_kernel
def _sum_neighbours(
    centres: np.ndarray,
    sums: np.ndarray,
    first: int,
    candidates: np.ndarray,
    neighbours: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Fill `neighbours` and `totals`. The cell itself replaces those missing or beyond MAX_NEIGHBOUR_DISTANCE."""
    for n in range(len(candidates)):
        cell = first + n
        centre = get_vector(centres, cell, 0)
        farthest = count = intensity = squared = 0.0
        for k in range(NEIGHBOURS):
            other = candidates[n, k] if k < candidates.shape[1] else cell
            offset = subtract(get_vector(centres, other, 0), centre)
            squared_distance = dot(offset, offset)
            if squared_distance > MAX_NEIGHBOUR_DISTANCE**2:
                other = cell
                squared_distance = 0.0
            neighbours[n, k] = other
            farthest = max(farthest, squared_distance)
            count += sums[other, COUNT]
            intensity += sums[other, INTENSITY]
            squared += sums[other, INTENSITY_SQUARED]
        mean = intensity / count
        totals[n, _RADIUS] = math.sqrt(farthest)
        totals[n, _POINTS] = count
        totals[n, _INTENSITY_MEAN] = mean
        totals[n, _INTENSITY_SPREAD] = math.sqrt(max(squared / count - mean * mean, 0.0))


@inline_kernel
def _encode_cells(
    centres: np.ndarray,
    rows: np.ndarray,
    axes: np.ndarray,
    totals: np.ndarray,
    side: int,
    codes: np.ndarray,
    planes: np.ndarray,
    intensity: np.ndarray,
) -> None:
    """The constants scale each feature to about zero mean and unit variance."""
    for n in range(len(rows)):
        row = rows[n]
        thin, middle, long = get_vector(axes, n, SPREAD)
        offset = get_vector(axes, n, OFFSET)
        normal = get_vector(axes, n, NORMAL)
        has_normal = middle / (middle + _NO_EXTENT)
        normal_up = normal[2] ** 2
        longest_up = axes[n, LONGEST + 2] ** 2
        vertical_variance = thin**2 * normal_up + long**2 * longest_up + middle**2 * (1 - normal_up - longest_up)
        extent = long + _NO_EXTENT
        codes[row, 0] = quantise(4 * (long - middle) / extent - 1.3)  # linearity
        codes[row, 1] = quantise(4 * (middle - thin) / extent - 2)  # planarity
        codes[row, 2] = quantise(0.8 * approximate_signed_log2(32 * thin / side) - 2)  # thickness
        codes[row, 3] = quantise(3 * abs(normal[2]) * has_normal - 2)
        codes[row, 4] = quantise(3 * math.sqrt(longest_up) * long / extent - 0.7)
        codes[row, 5] = quantise(
            0.7 * approximate_signed_log2(32 * math.sqrt(max(vertical_variance, 0.0)) / extent) - 2
        )
        codes[row, 6] = quantise(1.5 * approximate_signed_log2(totals[n, _RADIUS] / side) - 3)  # sparseness
        codes[row, 7] = quantise(
            0.8 * approximate_signed_log2(64 * totals[n, _POINTS] / (NEIGHBOURS * side * side)) - 3
        )  # filling
        codes[row, 8] = quantise(4 * math.sqrt(offset[0] ** 2 + offset[1] ** 2) / extent - 1.3)  # large at an edge
        for axis in range(3):
            planes[row, axis] = centres[n, axis] + offset[axis]
            planes[row, 3 + axis] = normal[axis] * has_normal
        intensity[row, 0] = totals[n, _INTENSITY_MEAN]
        intensity[row, 1] = totals[n, _INTENSITY_SPREAD]


@inline_kernel
def _encode_points(
    xyz: np.ndarray,
    points: np.ndarray,
    cell: np.ndarray,
    side: int,
    cell_codes: np.ndarray,
    planes: np.ndarray,
    cell_intensity: np.ndarray,
    codes: np.ndarray,
    intensity: np.ndarray,
) -> None:
    for n in range(len(points)):
        i = points[n]
        row = cell[n]
        for column in range(_CELL_FEATURES):
            codes[i, column] = cell_codes[row, column]
        offset = subtract(get_vector(xyz, i, 0), get_vector(planes, row, 0))
        normal = get_vector(planes, row, 3)
        off_plane = dot(offset, normal)
        codes[i, _CELL_FEATURES] = quantise(0.5 * approximate_signed_log2(16 * offset[2] / side))
        # Positive above the plane.
        codes[i, _CELL_FEATURES + 1] = quantise(0.6 * approximate_signed_log2(16 * off_plane * normal[2] / side))
        codes[i, _CELL_FEATURES + 2] = quantise(0.9 * approximate_signed_log2(16 * abs(off_plane) / side) - 1.7)
        intensity[i, 0] = cell_intensity[row, 0]
        intensity[i, 1] = cell_intensity[row, 1]
