"""Height features: a point's z relative to the extremes of the surrounding 3 x 3 columns."""

import numpy as np

from pixpoint.geometry.cells import find_slot, index_cells
from pixpoint.geometry.multiscale.grids import Grid
from pixpoint.geometry.multiscale.quantisation import approximate_signed_log2, quantise
from pixpoint.geometry.threads import inline_kernel, kernel

_LOW = 0
_HIGH = 1


def describe_heights(z: np.ndarray, columns: Grid, spans: np.ndarray, codes: np.ndarray) -> None:
    """Fill the grid's rows of `codes` (points, HEIGHT_FEATURES). `spans` is from `compute_group_spans`."""
    is_used = np.zeros(len(spans), bool)
    is_used[columns.of_point] = True
    levels = _compute_reference_levels(index_cells(columns.cells)[0], columns.cells, spans, np.flatnonzero(is_used))
    _encode_points(z, columns.points, columns.of_point, levels, codes)


@kernel
def compute_group_spans(finer: np.ndarray, column: np.ndarray, count: int) -> np.ndarray:
    """Return the (count, 2) minimum and maximum z per column from the `finer` spans; infinite if it is empty."""
    spans = np.empty((count, 2))
    spans[:, _LOW] = np.inf
    spans[:, _HIGH] = -np.inf
    for i in range(len(finer)):
        spans[column[i], _LOW] = min(spans[column[i], _LOW], finer[i, _LOW])
        spans[column[i], _HIGH] = max(spans[column[i], _HIGH], finer[i, _HIGH])
    return spans


@kernel
def _compute_reference_levels(
    table: np.ndarray, columns: np.ndarray, spans: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For the columns `rows`: the 3 x 3 minimum, maximum, median minimum and median maximum, and the own maximum."""
    levels = np.empty((len(columns), 5))
    lows = np.empty(9)
    highs = np.empty(9)
    for i in rows:
        count = 0
        for offset in range(9):
            x = columns[i, 0] + offset // 3 - 1
            y = columns[i, 1] + offset % 3 - 1
            row = table[find_slot(table, columns, x, y, columns[i, 2])]
            has_points = row >= 0 and spans[row, _LOW] < np.inf
            lows[offset] = spans[row, _LOW] if has_points else np.inf
            highs[offset] = spans[row, _HIGH] if has_points else np.inf
            count += has_points
        _sort_nine(lows)
        _sort_nine(highs)
        levels[i, 0] = lows[0]
        levels[i, 1] = highs[count - 1]
        levels[i, 2] = lows[count // 2]
        levels[i, 3] = highs[count // 2]
        levels[i, 4] = spans[i, _HIGH]
    return levels


@inline_kernel
def _sort_nine(values: np.ndarray) -> None:
    """A branch-free sorting network, since these comparisons are unpredictable."""
    for sweep in range(9):
        for pair in range(4):
            k = 2 * pair + sweep % 2
            values[k], values[k + 1] = min(values[k], values[k + 1]), max(values[k], values[k + 1])


@inline_kernel
def _encode_points(
    z: np.ndarray, points: np.ndarray, column: np.ndarray, levels: np.ndarray, codes: np.ndarray
) -> None:
    for n in range(len(points)):
        i = points[n]
        row = column[n]
        codes[i, 0] = quantise(0.5 * approximate_signed_log2(2 * (z[i] - levels[row, 0])) - 2)
        codes[i, 1] = quantise(0.5 * approximate_signed_log2(2 * (levels[row, 1] - z[i])) - 2)
        codes[i, 2] = quantise(0.4 * approximate_signed_log2(2 * (z[i] - levels[row, 2])) - 1)
        codes[i, 3] = quantise(0.3 * approximate_signed_log2(2 * (levels[row, 3] - z[i])) - 0.5)
        codes[i, 4] = quantise(0.5 * approximate_signed_log2(2 * (levels[row, 4] - z[i])) - 1.5)
