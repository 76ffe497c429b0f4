"""Voxelisation, with the mapping back to the raw points."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pixpoint import paging
from pixpoint.geometry.cells import (
    CellIndexer,
    compute_cells,
    compute_group_starts,
    compute_group_sums,
    find_unique_cells,
    sort_rows_by_group,
)
from pixpoint.geometry.threads import inline_kernel, kernel, map_in_threads
from pixpoint.paging import AppendableArray, allocate_zeros, map_chunks, subsample_evenly, take_rows
from pixpoint.scene import NO_LABEL, Cloud

CELL_VOXELS = 64  # side of the xy cells by which voxels are sorted

# In voxels. Files hold rounded coordinates, so points often lie on a voxel's face, or equally far from its mean.
# Without this offset, the last bit of a file's offset or its row order would break such ties.
_TIE_BREAK_OFFSET = 1e-5 * np.array([1.0, 0.618034, 0.414214])


def shift_to_world_grid(xyz: np.ndarray, size: float) -> np.ndarray:
    """Return `xyz` with the tie-breaking offset, for binning into cells of `size` and its multiples."""
    return xyz + size * _TIE_BREAK_OFFSET


@dataclass(frozen=True)
class Grid:
    """A voxel grid anchored in world coordinates, so that all tiles of a site share it."""

    size: float
    origin: np.ndarray  # a corner of a cell near the cloud's middle
    in_world: bool = True  # False: anchored at the origin, as for the models of format 1

    @classmethod
    def from_points(cls, xyz: np.ndarray, size: float, in_world: bool = True) -> "Grid":
        step = size * CELL_VOXELS if in_world else 1.0
        return cls(size, np.round(np.median(subsample_evenly(xyz, 100_000), axis=0) / step) * step, in_world)

    def compute_positions(self, xyz: np.ndarray) -> np.ndarray:
        """Return (n, 3) float64 coordinates relative to the corner that all coarser grids share."""
        return shift_to_world_grid(xyz, self.size) if self.in_world else xyz - self.origin

    def compute_voxel_indices(self, xyz: np.ndarray) -> np.ndarray:
        """Return (n, 3) integer indices relative to `origin`."""
        cells = compute_cells(self.compute_positions(xyz), self.size)
        return cells - np.round(self.origin / self.size).astype(np.int64) if self.in_world else cells


@dataclass(frozen=True)
class Voxels:
    """One row per voxel. Voxels of the cloud's members come first; the others only occlude."""

    grid: Grid
    members: int
    cells: np.ndarray  # (x, y) of the members' cells
    cell_start: np.ndarray
    of_point: np.ndarray  # for each raw point, its voxel
    point: np.ndarray  # the raw point nearest to the voxel's mean, which lies on the surface
    xyz: np.ndarray  # of that point, from the origin
    intensity: np.ndarray | None = None  # means
    rgb: np.ndarray | None = None
    returns: np.ndarray | None = None  # (n, 2) fractions of the points that are not the first, and not the last, return


def voxelise(cloud: Cloud, size: float, in_world: bool = True) -> Voxels:
    """Voxelise `cloud` in bounded memory, a few cells at a time."""
    grid = Grid.from_points(cloud.xyz, size, in_world)
    cells, start, order = _sort_by_cell(cloud, grid)
    of_point = allocate_zeros(len(cloud), np.int32)
    outputs = defaultdict[str, AppendableArray](AppendableArray)
    voxel_start = np.zeros(len(cells) + 1, np.int64)
    voxel_count = 0

    def voxelise_group(group: slice) -> tuple[slice, np.ndarray, dict[str, np.ndarray]]:
        rows = order[start[group.start] : start[group.stop]]
        is_occluder = np.repeat(cells[group, 2], np.diff(start[group.start : group.stop + 1]))
        return group, *_voxelise_rows(cloud, rows, is_occluder, grid)

    for group, voxel, columns in map_in_threads(voxelise_group, _iterate_cell_groups(start)):
        of_point[order[start[group.start] : start[group.stop]]] = voxel + voxel_count
        voxel_start[group] = voxel[start[group] - start[group.start]] + voxel_count
        voxel_count += len(columns["point"])
        voxel_start[group.stop] = voxel_count
        for name, values in columns.items():
            outputs[name].append(values)
    member_cell_count = int((cells[:, 2] == 0).sum())
    arrays = {name: output.array() for name, output in outputs.items()}
    return Voxels(
        grid,
        int(voxel_start[member_cell_count]),
        cells[:member_cell_count, :2],
        voxel_start[: member_cell_count + 1],
        of_point,
        **arrays,
    )


def _sort_by_cell(cloud: Cloud, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cells as (x, y, is_occluder), their offsets in the sorted points, and the sort order."""
    indexer = CellIndexer()

    def index_chunk(xyz: np.ndarray, member: np.ndarray) -> np.ndarray:
        cells = grid.compute_voxel_indices(xyz) // CELL_VOXELS
        cells[:, 2] = ~member
        return indexer.add_cells(cells)

    cell_index = map_chunks(
        index_chunk, cloud.xyz, np.broadcast_to(True, len(cloud)) if cloud.member is None else cloud.member
    )
    cells = indexer.get_cells()
    ranking = np.lexsort((cells[:, 1], cells[:, 0], cells[:, 2]))
    ranks = take_rows(np.argsort(ranking).astype(np.int32), cell_index)
    start = compute_group_starts(ranks, len(cells))
    return cells[ranking], start, sort_rows_by_group(ranks, start, np.int32)


def _iterate_cell_groups(start: np.ndarray) -> Iterator[slice]:
    first = 0
    while first < len(start) - 1:
        stop = max(first + 1, int(np.searchsorted(start, start[first] + paging.CHUNK_ROWS // 4, side="right")) - 1)
        yield slice(first, stop)
        first = stop


def _voxelise_rows(
    cloud: Cloud, rows: np.ndarray, is_occluder: np.ndarray, grid: Grid
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    world = np.take(cloud.xyz, rows, axis=0)
    xyz = world - grid.origin
    cells = grid.compute_voxel_indices(world)
    cells[:, 2] = 2 * cells[:, 2] + is_occluder  # members and occluders never share a voxel
    first, voxel = find_unique_cells(cells)
    means = compute_group_means(xyz, voxel, len(first))
    nearest = _find_nearest_to_means(xyz, voxel, means + grid.size * _TIE_BREAK_OFFSET if grid.in_world else means)
    columns = {"point": rows[nearest], "xyz": xyz[nearest]}
    for name, values in (("intensity", cloud.intensity), ("rgb", cloud.rgb)):
        if values is not None:
            columns[name] = compute_group_means(values[rows], voxel, len(first)).astype(values.dtype)
    if cloud.returns is not None:
        number, count = np.take(cloud.returns, rows, axis=0).T
        flags = np.column_stack([number > 1, number < count])
        columns["returns"] = compute_group_means(flags, voxel, len(first)).astype(np.float16)
    return voxel, columns


def compute_group_means(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Return the mean of `values` per group; zeros for an empty group."""
    columns = np.ascontiguousarray(values.reshape(len(values), int(np.prod(values.shape[1:]))), np.float64)
    groups = np.ascontiguousarray(groups, np.int64)
    means = compute_group_sums(columns, groups, count) / np.bincount(groups, minlength=count).clip(min=1)[:, None]
    return means.reshape(count, *values.shape[1:])


def compute_majority_labels(labels: np.ndarray, voxel: np.ndarray, count: int) -> np.ndarray:
    """Return the most frequent label of each voxel, the lowest on a tie, or NO_LABEL if it has no other.

    `voxel` is -1 for a point that is in no voxel.
    """
    groups = map_chunks(
        lambda chunk, index: np.where((chunk == NO_LABEL) | (index < 0), np.int32(count), index), labels, voxel
    )
    start = compute_group_starts(groups, count + 1)
    modes = allocate_zeros(count, np.uint8)
    _find_modes(
        take_rows(labels, sort_rows_by_group(groups, start, np.int32)), start, np.zeros(NO_LABEL + 1, np.int64), modes
    )
    return modes


@inline_kernel
def _find_modes(labels: np.ndarray, start: np.ndarray, votes: np.ndarray, modes: np.ndarray) -> None:
    for voxel in range(len(modes)):
        best = NO_LABEL
        for i in range(start[voxel], start[voxel + 1]):
            label = labels[i]
            votes[label] += 1
            if votes[label] > votes[best] or (votes[label] == votes[best] and label < best):
                best = label
        modes[voxel] = best
        for i in range(start[voxel], start[voxel + 1]):
            votes[labels[i]] = 0


@kernel
def _find_nearest_to_means(xyz: np.ndarray, voxel: np.ndarray, means: np.ndarray) -> np.ndarray:
    nearest = np.zeros(len(means), np.int64)
    best = np.full(len(means), np.inf)
    for i in range(len(xyz)):
        v = voxel[i]
        squared_distance = (
            (xyz[i, 0] - means[v, 0]) ** 2 + (xyz[i, 1] - means[v, 1]) ** 2 + (xyz[i, 2] - means[v, 2]) ** 2
        )
        if squared_distance < best[v]:
            best[v], nearest[v] = squared_distance, i
    return nearest
