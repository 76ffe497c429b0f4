"""Computes all multi-scale features of a cloud that fits in memory, on grids anchored in world coordinates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pixpoint.geometry.cells import compute_cells, compute_group_sums, find_unique_cells
from pixpoint.geometry.multiscale import (
    AVERAGED,
    CELL_SIDES,
    COLUMN_SIDES,
    CONTEXT_SIDES,
    FIRST_CONTEXT,
    FIRST_HEIGHT,
    HEIGHT_FEATURES,
    SHAPE_FEATURES,
    UPRIGHT_GRIDS,
    WIDTH,
)
from pixpoint.geometry.multiscale.grids import Grid, build_point_grid, coarsen_grid, rotate_cells, split_by_rotation
from pixpoint.geometry.multiscale.heights import compute_group_spans, describe_heights
from pixpoint.geometry.multiscale.shapes import describe_shapes
from pixpoint.geometry.threads import inline_kernel

INTENSITY_MOMENTS = 2 * len(CELL_SIDES)
_CONTEXT_GAIN = 1.5  # means have less variance than the features
_FINEST_COLUMN = 2  # in voxels; the rotated columns are built from these
_OUTLIER_CELL_OFFSET = 1 << 40  # Added to the z index, so that no cell contains both outliers and inliers.


class Features(NamedTuple):
    codes: np.ndarray  # (points, WIDTH) int8, for `dequantise`
    intensity: np.ndarray  # (points, INTENSITY_MOMENTS): per grid, the neighbours' mean and deviation


def compute_point_features(
    xyz: np.ndarray, intensity: np.ndarray | None, voxel: float, is_outlier: np.ndarray | None = None
) -> Features:
    """`xyz` (points, 3) is relative to the corner of the grids.

    A point with `is_outlier` gets features too, but changes those of no inlier.
    """
    if is_outlier is None:
        is_outlier = np.zeros(len(xyz), bool)
    features = Features(np.empty((len(xyz), WIDTH), np.int8), np.empty((len(xyz), INTENSITY_MOMENTS), np.float32))
    scaled = np.divide(xyz, voxel, dtype=np.float64)
    voxels = compute_cells(xyz, voxel)
    rows_by_rotation = split_by_rotation(voxels)
    _add_shapes(scaled, voxels, rows_by_rotation, intensity, is_outlier, features)
    [columns] = coarsen_grid(build_point_grid(voxels * (1, 1, 0)), [_FINEST_COLUMN])
    rotated_grids = _build_rotated_grids(columns, rows_by_rotation, COLUMN_SIDES)
    _add_heights(np.ascontiguousarray(scaled[:, 2]), columns, rotated_grids, is_outlier, features.codes)
    _add_context(columns, rotated_grids, is_outlier, features.codes)
    return features


def _build_rotated_grids(upright: Grid, rows_by_rotation: list[np.ndarray], sides: Sequence[int]) -> list[list[Grid]]:
    """Return, per rotation, the grids of `sides`, built from the cells of `upright`."""
    starts = (
        upright._replace(cells=rotate_cells(upright.cells, rotation), points=points, of_point=upright.of_point[points])
        for rotation, points in enumerate(rows_by_rotation)
    )
    return [list(coarsen_grid(start, sides)) for start in starts]


def _add_shapes(
    xyz: np.ndarray,
    voxels: np.ndarray,
    rows_by_rotation: list[np.ndarray],
    intensity: np.ndarray | None,
    is_outlier: np.ndarray,
    features: Features,
) -> None:
    def describe_grids(grids: list[Grid], sums: np.ndarray) -> np.ndarray:
        """Take the cell sums of the grid before `grids[0]`, and return those of `grids[-1]`."""
        for grid in grids:
            sums = compute_group_sums(sums, grid.of_finer, len(grid.cells))
            level = CELL_SIDES.index(grid.side)
            codes = features.codes[:, level * SHAPE_FEATURES : (level + 1) * SHAPE_FEATURES]
            describe_shapes(xyz, grid, sums, codes, features.intensity[:, 2 * level : 2 * level + 2])
        return sums

    point_intensity = np.zeros(len(xyz)) if intensity is None else intensity.astype(np.float64)
    voxels = voxels.copy()
    voxels[is_outlier, 2] += _OUTLIER_CELL_OFFSET
    upright = list(coarsen_grid(build_point_grid(voxels), CELL_SIDES[:UPRIGHT_GRIDS]))
    sums = describe_grids(
        upright, np.column_stack([xyz, np.ones(len(xyz)), point_intensity, point_intensity**2, is_outlier])
    )
    for grids in _build_rotated_grids(upright[-1], rows_by_rotation, CELL_SIDES[UPRIGHT_GRIDS:]):
        describe_grids(grids, sums)


def _add_heights(
    z: np.ndarray, columns: Grid, rotated_grids: list[list[Grid]], is_outlier: np.ndarray, codes: np.ndarray
) -> None:
    """Compare the inliers with each other, and the outliers with all points."""
    for is_described, reference in ((~is_outlier, ~is_outlier), (is_outlier, slice(None))):
        if not is_described.any():
            continue
        finest = compute_group_spans(
            np.column_stack([z[reference]] * 2), columns.of_point[reference], len(columns.cells)
        )
        for grids in rotated_grids:
            spans = finest
            rows = np.flatnonzero(is_described[grids[0].points])
            for level, grid in enumerate(grids):
                spans = compute_group_spans(spans, grid.of_finer, len(grid.cells))
                first = FIRST_HEIGHT + level * HEIGHT_FEATURES
                ellipsoids = grid._replace(points=grid.points[rows], of_point=grid.of_point[rows])
                describe_heights(z, ellipsoids, spans, codes[:, first : first + HEIGHT_FEATURES])


def _add_context(columns: Grid, rotated_grids: list[list[Grid]], is_outlier: np.ndarray, codes: np.ndarray) -> None:
    """Average the finest features over each whole column: a crown above tells a trunk from a pole."""
    summands = np.ones((len(codes), len(AVERAGED) + 1), np.int8)
    summands[:, :-1] = np.take(codes, AVERAGED, axis=1)
    summands[is_outlier] = 0
    finest = compute_group_sums(summands, columns.of_point, len(columns.cells))
    for grids in rotated_grids:
        sums = finest
        for grid in grids:
            sums = compute_group_sums(sums, grid.of_finer, len(grid.cells))
            if grid.side in CONTEXT_SIDES:
                first = FIRST_CONTEXT + CONTEXT_SIDES.index(grid.side) * len(AVERAGED)
                _describe_context(grid, sums, codes[:, first : first + len(AVERAGED)])


def _describe_context(columns: Grid, sums: np.ndarray, codes: np.ndarray) -> None:
    """Fill the grid's rows of `codes` (points, len(AVERAGED)). `sums` has feature sums per column, then a count.

    The result is the mean of two blocks of 2 x 2 columns that overlap in the point's own, which hides block boundaries.
    """
    total = np.zeros((len(sums), codes.shape[1]), np.float32)
    for shift in (0, 1):
        first, block = find_unique_cells((columns.cells + (shift, shift, 0)) >> 1)
        of_block = compute_group_sums(sums, block, len(first)).astype(np.float32)
        total += np.take(of_block[:, :-1] / of_block[:, -1:].clip(min=1), block, axis=0)
    table = np.rint(total * np.float32(_CONTEXT_GAIN / 2)).clip(-127, 127).astype(np.int8)
    _scatter_codes(table, columns.of_point, columns.points, codes)


@inline_kernel
def _scatter_codes(table: np.ndarray, rows: np.ndarray, points: np.ndarray, codes: np.ndarray) -> None:
    for n in range(len(points)):
        row = rows[n]
        point = points[n]
        for column in range(table.shape[1]):
            codes[point, column] = table[row, column]
