"""The `height` input of stored models that predate the ground surface of `ground`."""

from itertools import pairwise

import numpy as np

from pixpoint.geometry.cells import (
    CellIndexer,
    compute_columns,
    compute_group_starts,
    find_slot,
    index_cells,
    sort_rows_by_group,
)
from pixpoint.geometry.threads import kernel
from pixpoint.paging import map_chunks


def compute_quartile_heights(xyz: np.ndarray, cell: float, is_outlier: np.ndarray) -> np.ndarray:
    """Return heights above the lower quartile of the 5 x 5 surrounding columns' low inliers; 0 if there are none."""
    indexer = CellIndexer()
    column = map_chunks(lambda chunk: indexer.add_cells(compute_columns(chunk, cell)), xyz)
    columns = indexer.get_cells()
    start = compute_group_starts(column, len(columns))
    order = sort_rows_by_group(column, start, np.int32)
    low = np.full(len(columns), np.nan)
    for index, (first, stop) in enumerate(pairwise(start)):
        rows = order[first:stop]
        z = xyz[rows[~is_outlier[rows]], 2]
        if len(z):
            low[index] = np.partition(z, len(z) // 20)[len(z) // 20]
    ground = _compute_lower_quartiles(columns, low)
    return map_chunks(lambda chunk, index: np.nan_to_num(chunk[:, 2] - ground[index]).astype(np.float32), xyz, column)


@kernel
def _compute_lower_quartiles(columns: np.ndarray, low: np.ndarray) -> np.ndarray:
    table = index_cells(columns)[0]
    ground = np.empty(len(columns))
    neighbours = np.empty(25)
    for i in range(len(columns)):
        count = 0
        for dx in range(-2, 3):
            for dy in range(-2, 3):
                row = table[find_slot(table, columns, columns[i, 0] + dx, columns[i, 1] + dy, columns[i, 2])]
                if row >= 0 and not np.isnan(low[row]):
                    rank = count
                    while rank > 0 and neighbours[rank - 1] > low[row]:
                        neighbours[rank] = neighbours[rank - 1]
                        rank -= 1
                    neighbours[rank] = low[row]
                    count += 1
        ground[i] = neighbours[count // 4] if count else np.nan
    return ground
