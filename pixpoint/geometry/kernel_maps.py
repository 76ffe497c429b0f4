"""Kernel maps of sparse convolution: the pairs of input and output rows at each kernel offset.

Offsets are numbered as in MinkowskiEngine, with x fastest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pixpoint.geometry.cells import compute_group_starts, find_slot, find_unique_cells, index_cells
from pixpoint.geometry.threads import kernel

Kind = Literal["within", "down", "up"]  # of a convolution: on one level, to the coarser one, or to the finer one

OFFSETS = np.indices((3, 3, 3)).reshape(3, -1).T[:, ::-1].copy() - 1  # (offsets, 3)
# For each (child corner, offset): the offset of the neighbour's parent, and the neighbour's corner in it.
_REACHED = np.indices((2, 2, 2)).reshape(3, -1).T[:, None, ::-1] + OFFSETS
PARENT_OFFSET = (((_REACHED >> 1) + 1) @ (1, 3, 9)).astype(np.uint8)
CHILD_CORNER = ((_REACHED & 1) @ (1, 2, 4)).astype(np.uint8)


@dataclass(frozen=True)
class KernelMap:
    """Pairs of rows, sorted by offset."""

    source: np.ndarray
    target: np.ndarray
    start: np.ndarray  # (offsets + 1,)
    sources: int
    targets: int


@dataclass(frozen=True)
class Pyramid:
    """All maps of a U-Net. Level 0 keeps the rows in the order given."""

    cells: list[np.ndarray]  # per level, in that level's own grid steps
    within: list[KernelMap]  # 3 x 3 x 3, without the centre: that offset pairs every row with itself
    down: list[KernelMap]  # 2 x 2 x 2 with stride 2, from each level to the next


def build_pyramid(cells: np.ndarray, depth: int) -> Pyramid:
    """`cells` are distinct integer (n, 3) coordinates; `depth` counts the strided steps."""
    levels = [np.ascontiguousarray(cells, np.int64)]
    down = []
    parent_links = []
    for _ in range(depth):
        fine = levels[-1]
        first, parent = find_unique_cells(fine >> 1)
        corner = ((fine & 1) @ (1, 2, 4)).astype(np.uint8)
        order = np.argsort(corner, kind="stable")
        parent_links.append((parent, corner))
        down.append(KernelMap(order, parent[order], compute_group_starts(corner, 8), len(fine), len(first)))
        levels.append(fine[first] >> 1)
    neighbours = [_find_neighbours(levels[-1])]
    for parent, corner in reversed(parent_links):
        neighbours.insert(0, _find_child_neighbours(neighbours[0], parent, corner))
    return Pyramid(levels, [KernelMap(*_list_pairs(rows), len(rows), len(rows)) for rows in neighbours], down)


def concatenate_samples(samples: Sequence[np.ndarray], depth: int) -> np.ndarray:
    """Shift the samples along x into one grid. They are adjacent at no level, and their pooling is unchanged."""
    stride = 1 << depth
    x_offset = 0
    shifted_samples = []
    for cells in samples:
        shifted = cells - (cells.min(axis=0) // stride * stride) + (x_offset, 0, 0)
        x_offset = (int(shifted[:, 0].max()) // stride + 2) * stride
        shifted_samples.append(shifted)
    return np.concatenate(shifted_samples)


@kernel
def _find_neighbours(cells: np.ndarray) -> np.ndarray:
    """Return (cells, 27): the row at each offset, or -1."""
    table = index_cells(cells)[0]
    rows = np.empty((len(cells), 27), np.int32)
    for i in range(len(cells)):
        for offset in range(27):
            dx, dy, dz = OFFSETS[offset]
            rows[i, offset] = table[find_slot(table, cells, cells[i, 0] + dx, cells[i, 1] + dy, cells[i, 2] + dz)]
    return rows


@kernel
def _find_child_neighbours(of_parents: np.ndarray, parent: np.ndarray, corner: np.ndarray) -> np.ndarray:
    """Look up each cell's neighbours among the children of its parent's, which is far faster than hashing."""
    children = np.full((len(of_parents) + 1, 8), -1, np.int32)  # the last row is that of parent -1
    for i in range(len(parent)):
        children[parent[i], corner[i]] = i
    rows = np.empty((len(parent), 27), np.int32)
    for i in range(len(parent)):
        parent_neighbours = of_parents[parent[i]]
        offsets = PARENT_OFFSET[corner[i]]
        corners = CHILD_CORNER[corner[i]]
        for offset in range(27):
            rows[i, offset] = children[parent_neighbours[offsets[offset]], corners[offset]]
    return rows


@kernel
def _list_pairs(neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    start = np.zeros(28, np.int64)
    for i in range(len(neighbours)):
        for offset in range(13):
            start[offset + 1] += neighbours[i, offset] >= 0
    start[15:] = start[13:0:-1]  # offset 26 - k is the mirror image of offset k
    start = np.cumsum(start)
    source = np.empty(start[27], np.int32)
    target = np.empty(start[27], np.int32)
    filled = start.copy()
    for i in range(len(neighbours)):
        for offset in range(13):
            if neighbours[i, offset] >= 0:
                source[filled[offset]] = neighbours[i, offset]
                target[filled[offset]] = i
                filled[offset] += 1
    for offset in range(13):
        source[start[26 - offset] : start[27 - offset]] = target[start[offset] : start[offset + 1]]
        target[start[26 - offset] : start[27 - offset]] = source[start[offset] : start[offset + 1]]
    return source, target, start
