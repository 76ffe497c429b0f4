"""Grids of increasing cell size over a cloud, rotated about the z axis.

Neighbouring points are described on different rotations. With a single grid, a model learns how the training sites are
oriented in it: a street along the x axis fills its cells unlike any other. With several, each object yields several
descriptions, which smoothing averages in prediction.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pixpoint.geometry.cells import find_unique_cells


class Grid(NamedTuple):
    side: int  # in voxels
    cells: np.ndarray  # (cells, 3): the occupied cells
    of_finer: np.ndarray  # parent row of each cell of the previous grid
    points: np.ndarray  # the rows of the cloud that are described on this grid
    of_point: np.ndarray  # cell row of each of `points`


def build_point_grid(voxels: np.ndarray) -> Grid:
    """Return a grid with one cell per point."""
    rows = np.arange(len(voxels))
    return Grid(1, voxels, rows, rows, rows)


def coarsen_grid(grid: Grid, sides: Sequence[int]) -> Iterator[Grid]:
    """Yield a grid for each of `sides`, which are ascending powers of two, each built from the previous one."""
    for side in sides:
        coarse = grid.cells >> (side // grid.side).bit_length() - 1
        first, parent = find_unique_cells(coarse)
        grid = Grid(side, np.take(coarse, first, axis=0), parent, grid.points, parent[grid.of_point])
        yield grid


# Cosine and sine of 16, 37, 53 and 74 degrees, times 25. Integer arithmetic avoids rounding errors.
_DIRECTIONS = ((24, 7), (20, 15), (15, 20), (7, 24))
_RADIUS = 25
_Z_OFFSET = 3  # cells per rotation, so that cell boundaries in z differ too

ROTATION_COUNT = len(_DIRECTIONS)


def split_by_rotation(voxels: np.ndarray) -> list[np.ndarray]:
    """Return, per rotation, its rows of the (points, 3) `voxels`. Rotations alternate along every axis."""
    x, y, z = voxels.astype(np.uint8).T  # only the last two bits count
    rotation = ((x ^ x >> 1) % 2 + 2 * (y ^ y >> 1) + z) % ROTATION_COUNT
    return [np.flatnonzero(rotation == index) for index in range(ROTATION_COUNT)]


def rotate_cells(cells: np.ndarray, rotation: int) -> np.ndarray:
    """Return the cell of the rotated grid, of the same size, that contains each cell's centre."""
    cosine, sine = _DIRECTIONS[rotation]
    x = 2 * cells[:, 0] + 1
    y = 2 * cells[:, 1] + 1
    along = (cosine * x + sine * y) // (2 * _RADIUS)
    across = (cosine * y - sine * x) // (2 * _RADIUS)
    return np.column_stack([along, across, cells[:, 2] + _Z_OFFSET * rotation])
