"""A hash table of integer grid cells, and grouping of rows.

Kernels look up neighbouring cells in the table, which `np.unique` and pandas do not allow.
"""

import numpy as np

from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.paging import allocate_zeros


@kernel
def _create_table(count: int) -> np.ndarray:
    size = 16
    while size < 2 * count:
        size *= 2
    return np.full(size, -1, np.int32)


@inline_kernel
def find_slot(table: np.ndarray, cells: np.ndarray, x: int, y: int, z: int) -> int:
    """Return the slot that holds the row of `cells` equal to (x, y, z), or else the free slot for it."""
    hashed = (x * 73856093 + y * 2654435761 + z * 805459861) * 6364136223846793005
    slot = (hashed >> 31) & (len(table) - 1)
    while table[slot] >= 0:
        row = table[slot]
        if cells[row, 0] == x and cells[row, 1] == y and cells[row, 2] == z:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def index_cells(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the hash table, the first row of each unique cell, and each row's index among the unique cells."""
    table = _create_table(len(cells))
    first = np.empty(len(cells), np.int64)
    inverse = np.empty(len(cells), np.int64)
    count = 0
    for i in range(len(cells)):
        slot = find_slot(table, cells, cells[i, 0], cells[i, 1], cells[i, 2])
        if table[slot] < 0:
            table[slot] = i
            first[count] = i
            inverse[i] = count
            count += 1
        else:
            inverse[i] = inverse[table[slot]]
    return table, first[:count].copy(), inverse


def find_unique_cells(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first rows, in order of appearance, and the inverse indices of an (n, 3) integer array."""
    return index_cells(np.ascontiguousarray(cells, np.int64))[1:]


class CellIndexer:
    """Assigns indices to unique cells in order of appearance, across any number of chunks."""

    def __init__(self) -> None:
        self._indices: dict[tuple[int, ...], int] = {}

    def add_cells(self, cells: np.ndarray) -> np.ndarray:
        first, inverse = find_unique_cells(cells)
        indices = [self._indices.setdefault(tuple(cell), len(self._indices)) for cell in cells[first].tolist()]
        return np.array(indices, np.int32)[inverse]

    def get_cells(self) -> np.ndarray:
        return np.array(list(self._indices), np.int64).reshape(-1, 3)


def compute_cells(xyz: np.ndarray, size: float | np.ndarray) -> np.ndarray:
    return np.floor(xyz / size).astype(np.int64)


def compute_columns(xyz: np.ndarray, size: float) -> np.ndarray:
    """Return cells that are unbounded in z."""
    cells = compute_cells(xyz, size)
    cells[:, 2] = 0
    return cells


def compute_group_starts(groups: np.ndarray, count: int) -> np.ndarray:
    """Return the (count + 1,) offsets of the groups in the rows sorted by group."""
    start = allocate_zeros(count + 1, np.int64)
    _accumulate_counts(groups, start)
    return start


def sort_rows_by_group(groups: np.ndarray, start: np.ndarray, dtype: type = np.int64) -> np.ndarray:
    """Return the stable argsort of `groups`, by counting sort. `start` is from `compute_group_starts`."""
    order = allocate_zeros(len(groups), dtype)
    _scatter_rows(groups, start, allocate_zeros(len(start), np.int32), order)
    return order


@inline_kernel
def _accumulate_counts(groups: np.ndarray, start: np.ndarray) -> None:
    for i in range(len(groups)):
        start[np.int64(groups[i]) + 1] += 1
    for group in range(1, len(start)):
        start[group] += start[group - 1]


@inline_kernel
def _scatter_rows(groups: np.ndarray, start: np.ndarray, filled: np.ndarray, order: np.ndarray) -> None:
    for i in range(len(groups)):
        order[start[groups[i]] + filled[groups[i]]] = i
        filled[groups[i]] += 1


@kernel
def compute_group_sums(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, values.shape[1]))
    for i in range(len(values)):
        for column in range(values.shape[1]):
            sums[groups[i], column] += values[i, column]
    return sums


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the concatenation of range(start, start + count) for each pair."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def merge_indices(*arrays: np.ndarray) -> np.ndarray:
    """Return the sorted union of non-negative indices. On sorted runs, `np.union1d` takes 100 times as long."""
    indices = np.sort(np.concatenate(arrays), kind="stable")
    return indices[np.diff(indices, prepend=-1) > 0]
