"""Multi-scale point features as one builds them from pgeof or jakteristics: the same scales, and the same neighbours.

pip install pgeof jakteristics scikit-learn
"""

import jakteristics
import numpy as np
import pgeof
from scipy.spatial.transform import Rotation

from pixpoint.geometry.multiscale import CELL_SIDES, NEIGHBOURS, UPRIGHT_GRIDS

ROTATION_DEGREES = 16, 37, 53, 74  # degrees
RADIUS_CELLS = 2.3  # holds 16 cells of a plane
JAKTERISTICS_FEATURES = ["linearity", "planarity", "sphericity", "verticality", "nz", "number_of_neighbors"]


def average_by_cell(xyz, side):
    """The mean of each cell's points, and each point's cell."""
    cells = np.floor(xyz / side).astype(np.int64)
    cells -= cells.min(axis=0)
    cell = np.unique(np.ravel_multi_index(cells.T, cells.max(axis=0) + 1), return_inverse=True)[1]
    sums = np.column_stack([np.bincount(cell, column) for column in xyz.T])
    return sums / np.bincount(cell)[:, None], cell


def run_pgeof(centres, side):
    centres = centres.astype(np.float32)
    neighbours = pgeof.knn_search(centres, centres, NEIGHBOURS)[0]
    starts = np.arange(0, neighbours.size + 1, NEIGHBOURS, dtype=np.uint32)
    return pgeof.compute_features(centres, neighbours.ravel(), starts)


def run_jakteristics(centres, side):
    return jakteristics.compute_features(centres, RADIUS_CELLS * side, feature_names=JAKTERISTICS_FEATURES)


def compute_shape_features(xyz, voxel, library, sides=CELL_SIDES, rows=slice(None)):
    """(rows, features), on one upright grid for each side."""
    columns = []
    for side in voxel * np.array(sides):
        centres, cell = average_by_cell(xyz, side)
        columns.append(np.take(library(centres, side), cell[rows], axis=0))
    return np.hstack(columns)


def compute_rotated_shape_features(xyz, voxel, library):
    """As in pixpoint, the coarser grids have four rotations, and each describes a quarter of the points."""
    *finer, last = CELL_SIDES[:UPRIGHT_GRIDS]
    centres, cell = average_by_cell(xyz, voxel * last)  # the rotated grids are built from these
    fine = compute_shape_features(xyz, voxel, library, finer), np.take(library(centres, voxel * last), cell, axis=0)
    coarse = []
    for index, angle in enumerate(ROTATION_DEGREES):
        rotated = Rotation.from_euler("z", angle, degrees=True).apply(centres)
        coarse.append(
            compute_shape_features(
                rotated, voxel, library, CELL_SIDES[UPRIGHT_GRIDS:], cell[index :: len(ROTATION_DEGREES)]
            )
        )
    return fine, coarse
