"""A ground surface, and heights above it. All lengths are in voxels, and all grids are anchored in the world.

1. The candidates are the lowest inliers of small columns. Those without others nearby are dropped as low noise.
2. The Simple Morphological Filter (Pingel et al., 2013) removes objects from a coarser raster of the candidates.
3. Candidates close to the surface through the remaining ones are the ground points.
4. The surface is a weighted plane through the nearest ground points of each column.

No maintained filter serves. pysmrf rejects 74% of the ground under the low noise in tests/geometry/test_ground.py, and
needs one dense raster of the whole site. The Cloth Simulation Filter has no wheel for Python 3.14.
"""

import math

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from pixpoint.geometry.cells import compute_columns, find_unique_cells
from pixpoint.geometry.neighbours.search import query_nearest
from pixpoint.geometry.neighbours.tree import Tree, build_tree
from pixpoint.geometry.threads import kernel
from pixpoint.paging import AppendableArray, iterate_chunks, map_chunks

_COLUMN_SIDE = 4
_SUPPORT_COUNT = 2  # other candidates that a candidate needs within the radii below
_SUPPORT_RADII = np.array([10, 10, 4])
_RASTER_CELL = 8
_WINDOW_RADII = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 18, 22, 26, 32, 36)  # in raster cells
_OBJECT_SLOPE = 0.2  # a cell is an object if one opening lowers it by more than this times the window's radius
_BLOCK_CELLS = 512  # side of the blocks in which the raster is filtered
_GROUND_TOLERANCE = 1.0
_PLANE_POINTS = 8
_MIN_GAP_DISTANCE = 12.0  # from a column to the nearest ground point
_MAX_GROUND_DISTANCE = 320.0
_XY = np.array([1.0, 1.0, 0.0])


def compute_ground_heights(xyz: np.ndarray, voxel: float, is_outlier: np.ndarray) -> np.ndarray:
    """Return (n,) float32 heights above the ground, in the unit of `xyz`; 0 where no ground is within reach.

    `xyz` has one point per voxel, relative to the corner of the grids.
    """
    chunk_lows = AppendableArray()
    for chunk in iterate_chunks(len(xyz)):
        chunk_lows.append(_select_lowest(xyz[chunk][~is_outlier[chunk]] / voxel, _COLUMN_SIDE))
    candidates = _drop_unsupported(_select_lowest(chunk_lows.array(), _COLUMN_SIDE))
    if not len(candidates):
        return map_chunks(lambda chunk: np.zeros(len(chunk), np.float32), xyz)
    seeds = _drop_objects(_select_lowest(candidates, _RASTER_CELL))
    is_ground = _interpolate_heights(seeds, candidates, 1.0) < _GROUND_TOLERANCE
    return np.nan_to_num(_interpolate_heights(candidates[is_ground], xyz, voxel), copy=False)


def _select_lowest(points: np.ndarray, side: float) -> np.ndarray:
    """Return the lowest point of each column of `side`. Ties go to the lowest x and y, whatever the row order."""
    first, column = find_unique_cells(compute_columns(points, side))
    return points[_find_lowest_rows(points, column, first)]


@kernel
def _find_lowest_rows(points: np.ndarray, column: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    for i in range(len(points)):
        j = lowest[column[i]]
        if (points[i, 2], points[i, 0], points[i, 1]) < (points[j, 2], points[j, 0], points[j, 1]):
            lowest[column[i]] = i
    return lowest


def _drop_unsupported(points: np.ndarray) -> np.ndarray:
    if len(points) <= _SUPPORT_COUNT:
        return points[:0]
    scaled = points / _SUPPORT_RADII
    return points[query_nearest(build_tree(scaled), scaled, _SUPPORT_COUNT + 1, within=1.0)[:, -1] >= 0]


def _drop_objects(lows: np.ndarray) -> np.ndarray:
    """`lows` has one point per raster cell. Each block has a margin, so that the result is that of a single raster."""
    lows = lows[np.argsort(lows[:, 0])]
    cells = compute_columns(lows, _RASTER_CELL)[:, :2]
    cell_x = cells[:, 0].copy()
    is_object = np.zeros(len(lows), bool)
    margin = 2 * _WINDOW_RADII[-1]
    blocks = compute_columns(lows, _RASTER_CELL * _BLOCK_CELLS)
    for corner in blocks[find_unique_cells(blocks)[0], :2] * _BLOCK_CELLS:
        low, high = corner - margin, corner + _BLOCK_CELLS + margin
        rows = np.arange(*np.searchsorted(cell_x, (low[0], high[0])))
        rows = rows[(cells[rows, 1] >= low[1]) & (cells[rows, 1] < high[1])]
        is_core = (cells[rows] // _BLOCK_CELLS == corner // _BLOCK_CELLS).all(axis=1)
        is_object[rows[is_core]] = _find_objects(cells[rows] - cells[rows].min(axis=0), lows[rows, 2])[is_core]
    return lows[~is_object]


def _find_objects(cells: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Open the raster with growing windows. A roof drops once, when the window outgrows it.

    A ridge drops at every step, so the next step's rate is subtracted. The original filter would remove steep ridges.
    """
    index = tuple(cells.T)
    raster = np.full(cells.max(axis=0) + 1, np.inf)
    raster[index] = z
    is_empty = np.isinf(raster)
    surfaces = [z]
    for radius in _WINDOW_RADII:
        eroded = minimum_filter(raster, 2 * radius + 1, mode="nearest")
        eroded[is_empty] = -np.inf
        surfaces.append(maximum_filter(eroded, 2 * radius + 1, mode="nearest")[index])
    steps = np.diff(_WINDOW_RADII, prepend=0)
    rates = -np.diff(surfaces, axis=0).T / steps
    abrupt_drops = (rates[:, :-1] - rates[:, 1:]) * steps[:-1]
    return (abrupt_drops > _OBJECT_SLOPE * _RASTER_CELL * np.array(_WINDOW_RADII[:-1])).any(axis=1)


def _interpolate_heights(ground: np.ndarray, xyz: np.ndarray, voxel: float) -> np.ndarray:
    """Return the heights of `xyz` above the surface through `ground`, which is in voxels; NaN if it is out of reach."""
    tree = build_tree(ground * _XY)
    ground_z = ground[tree.order, 2]

    def interpolate_chunk(chunk: np.ndarray) -> np.ndarray:
        points = chunk / voxel
        columns = compute_columns(points, _COLUMN_SIDE)
        first, column = find_unique_cells(columns)
        centres = (columns[first] + 0.5) * _COLUMN_SIDE * _XY
        planes = _fit_planes(tree, ground_z, centres, _find_plane_points(tree, centres))
        z, slope_x, slope_y = planes[column].T
        x, y, _ = (points - centres[column]).T
        return ((points[:, 2] - z - slope_x * x - slope_y * y) * voxel).astype(np.float32)

    return map_chunks(interpolate_chunk, xyz)


def _find_plane_points(tree: Tree, centres: np.ndarray) -> np.ndarray:
    """Return (centres, _PLANE_POINTS) rows of `tree`, or -1.

    Under a roof, the nearest ground points lie along one wall and give no slope across it. So in a gap, all but the
    first are replaced by the points nearest to a ring around the centre.
    """
    rows = query_nearest(tree, centres, _PLANE_POINTS, _MAX_GROUND_DISTANCE)
    distances = np.linalg.norm(tree.xyz[rows[:, 0]] - centres, axis=1)
    is_in_gap = (rows[:, 0] >= 0) & (distances > _MIN_GAP_DISTANCE)
    for rank, angle in enumerate(np.linspace(0, math.tau, rows.shape[1] - 1, endpoint=False), 1):
        ring = centres[is_in_gap] + 2 * distances[is_in_gap, None] * (math.cos(angle), math.sin(angle), 0)
        rows[is_in_gap, rank] = query_nearest(tree, ring)[:, 0]
    return rows


@kernel
def _fit_planes(tree: Tree, z: np.ndarray, centres: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return (centres, 3): z at the centre, and the slopes in x and y. Weights are inverse squared distances."""
    planes = np.empty((len(centres), 3))
    for i in range(len(centres)):
        total = mx = my = mz = xx = xy = yy = xz = yz = 0.0
        for j in neighbours[i]:
            if j >= 0:
                x, y = tree.xyz[j, 0] - centres[i, 0], tree.xyz[j, 1] - centres[i, 1]
                w = 1 / (x * x + y * y + (_COLUMN_SIDE / 2) ** 2)
                total += w
                mx, my, mz = mx + w * x, my + w * y, mz + w * z[j]
                xx, xy, yy = xx + w * x * x, xy + w * x * y, yy + w * y * y
                xz, yz = xz + w * x * z[j], yz + w * y * z[j]
        mx, my, mz = mx / total, my / total, mz / total
        # The ridge term grows with the distance to the points, so that the plane flattens instead of extrapolating.
        ridge = 0.1 + 0.02 * (mx * mx + my * my)
        xx, xy, yy = xx / total - mx * mx + ridge, xy / total - mx * my, yy / total - my * my + ridge
        xz, yz = xz / total - mx * mz, yz / total - my * mz
        determinant = xx * yy - xy * xy
        slope_x, slope_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
        planes[i] = mz - slope_x * mx - slope_y * my, slope_x, slope_y
    return planes
