"""Multi-scale neighbourhood features of each point. docs/quick-methods.md lists them.

All lengths are in voxels. The sizes are defined here so that settings can read them without importing numba.
"""

CELL_SIDES = (2, 4, 8, 16, 32)  # of the grids on which shapes are described
UPRIGHT_GRIDS = 2  # number of finest grids that are not rotated
COLUMN_SIDES = (4, 8, 16, 32, 64)  # of the columns in which heights are compared, 3 x 3 at a time
CONTEXT_SIDES = (8, 32)  # of those in which the finest features are averaged, 2 x 2 at a time
NEIGHBOURS = 16  # cells
MAX_NEIGHBOUR_DISTANCE = 128

SHAPE_FEATURES = 12  # per grid
HEIGHT_FEATURES = 5  # per size of column
FIRST_HEIGHT = SHAPE_FEATURES * len(CELL_SIDES)
FIRST_CONTEXT = FIRST_HEIGHT + HEIGHT_FEATURES * len(COLUMN_SIDES)
# The features that are averaged: shapes on the three finest grids, and heights in the three finest columns.
AVERAGED = (0, 1, 2, 3, 4, 12, 13, 14, 15, 16, 26, 27, *(FIRST_HEIGHT + column for column in (0, 1, 5, 10)))
WIDTH = FIRST_CONTEXT + len(AVERAGED) * len(CONTEXT_SIDES)
INTENSITY_WIDTH = 3 * len(CELL_SIDES) + 3

# A point's features depend only on points within this distance along x and y. A rotated cell spans 1.4 times its side,
# and its finer cells protrude from it.
_CELL_REACH = 2 * max(CELL_SIDES[-1], CELL_SIDES[2] + CONTEXT_SIDES[-1])
REACH_VOXELS = MAX_NEIGHBOUR_DISTANCE + round(1.4 * _CELL_REACH) + 3 * CELL_SIDES[UPRIGHT_GRIDS - 1]
