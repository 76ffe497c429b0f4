"""Detects exact and near duplicates of points, as in merged exports or mesh vertices saved per face.

Near duplicates form a cluster that is far smaller than the gap around it. Clusters are contiguous in Morton order, so
one pass over the sorted points proposes them, and a ball query confirms each.
"""

import math
from dataclasses import dataclass

import numpy as np

from pixpoint.geometry.cells import compute_group_starts, sort_rows_by_group
from pixpoint.geometry.neighbours.search import query_nearest
from pixpoint.geometry.neighbours.traversal import query_ball
from pixpoint.geometry.neighbours.tree import Tree, prune_tree
from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.geometry.vectors import Vector, dot, get_vector, subtract
from pixpoint.paging import allocate_zeros, find_rows, map_chunks, take_rows

_MAX_CLUSTER_SIZE = 1024  # of near duplicates; exact ones are unlimited
_ISOLATION_NEIGHBOURS = 16
_ISOLATION_RATIO = 3.0  # a cluster this much more isolated than its neighbours is a small object


@dataclass(frozen=True)
class Duplicates:
    """Maps between the rows of a tree and those of its deduplicated tree."""

    original: np.ndarray  # (rows,)
    start: np.ndarray  # (originals + 1,) offsets into `rows`, which include the original itself
    rows: np.ndarray

    def expand_rows(self, originals: np.ndarray) -> np.ndarray:
        return _gather_rows(self.start, self.rows, originals)


def find_originals(tree: Tree) -> tuple[Tree, Duplicates | None]:
    """Return the tree without duplicates, and the mapping to them if there are any."""
    originals, original = _merge_duplicates(tree)
    if original is None:
        return tree, None
    start = compute_group_starts(original, len(originals.xyz))
    return originals, Duplicates(original, start, sort_rows_by_group(original, start, np.int32))


@kernel
def _gather_rows(start: np.ndarray, rows: np.ndarray, originals: np.ndarray) -> np.ndarray:
    count = 0
    for original in originals:
        count += start[original + 1] - start[original]
    result = np.empty(count, np.int32)
    count = 0
    for original in originals:
        for index in range(start[original], start[original + 1]):
            result[count] = rows[index]
            count += 1
    return result


def _merge_duplicates(tree: Tree) -> tuple[Tree, np.ndarray | None]:
    first = allocate_zeros(len(tree.xyz), np.int32)
    unique_tree = tree
    unique_row = None
    if _mark_equal(tree.xyz, first):
        unique_tree, unique_row = _merge_rows(tree, first)
    first = first[: len(unique_tree.xyz)]
    sizes = allocate_zeros(len(first), np.int16)
    if not _mark_clusters(unique_tree, first, sizes):
        return unique_tree, unique_row
    originals, rows = _merge_rows(unique_tree, first)
    clusters = find_rows(lambda size: size > 0, sizes)
    objects = clusters[_are_isolated(originals, take_rows(rows, clusters))]
    if len(objects):
        sizes[objects] = -1
        _unmerge_clusters(first, sizes)
        originals, rows = _merge_rows(unique_tree, first)
    return originals, rows if unique_row is None else take_rows(rows, unique_row)


def _merge_rows(tree: Tree, first: np.ndarray) -> tuple[Tree, np.ndarray]:
    rows = allocate_zeros(len(first), np.int32)
    kept = allocate_zeros(len(first), bool)
    _number_originals(first, kept, rows)
    return prune_tree(tree, kept), rows


def _are_isolated(tree: Tree, rows: np.ndarray) -> np.ndarray:
    """Return which merged `rows` are small isolated objects: far from neighbours that are close to each other."""
    if len(tree.xyz) < _ISOLATION_NEIGHBOURS:
        return np.ones(len(rows), bool)

    def test_chunk(chunk: np.ndarray) -> np.ndarray:
        positions = tree.xyz[chunk]
        farthest = tree.xyz[query_nearest(tree, positions, _ISOLATION_NEIGHBOURS)[:, -1]]
        beyond = tree.xyz[query_nearest(tree, farthest, _ISOLATION_NEIGHBOURS)[:, -1]]
        return np.linalg.norm(farthest - positions, axis=1) > _ISOLATION_RATIO * np.linalg.norm(
            beyond - farthest, axis=1
        )

    return map_chunks(test_chunk, rows)


@inline_kernel
def _number_originals(first: np.ndarray, kept: np.ndarray, rows: np.ndarray) -> None:
    count = 0
    for i in range(len(first)):
        kept[i] = first[i] == i
        rows[i] = count if kept[i] else rows[first[i]]
        count += int(kept[i])


@inline_kernel
def _unmerge_clusters(first: np.ndarray, sizes: np.ndarray) -> None:
    for i in range(len(first)):
        if sizes[first[i]] < 0:
            first[i] = i


@inline_kernel
def _mark_equal(xyz: np.ndarray, first: np.ndarray) -> int:
    """Set `first` to the first row of each run of equal points. Return the number of duplicates."""
    duplicate_count = 0
    for i in range(1, len(xyz)):
        equal = get_vector(xyz, i, 0) == get_vector(xyz, i - 1, 0)
        first[i] = first[i - 1] if equal else i
        duplicate_count += int(equal)
    return duplicate_count


@inline_kernel
def _compute_squared_distance(xyz: np.ndarray, row: int, position: Vector) -> float:
    offset = subtract(get_vector(xyz, row, 0), position)
    return dot(offset, offset)


@inline_kernel
def _get_min_gap(size: int) -> float:
    """In cluster radii. Two or three points are often close by chance, so they need a wider gap."""
    return 40.0 if size == 2 else 10.0 if size == 3 else 5.0 if size < 6 else 3.0


@kernel
def _mark_clusters(tree: Tree, first: np.ndarray, sizes: np.ndarray) -> int:
    """Set `first` to the first row of each point's cluster, and `sizes` at that row. Return the cluster count."""
    members = np.empty(_MAX_CLUSTER_SIZE + 1, np.int32)
    for i in range(len(first)):
        first[i] = i
    clusters = 0
    for i in range(len(first) - 1):
        stop = _find_run_end(tree.xyz, i) if first[i] == i else i
        if stop - i < 2:
            continue
        for n in range(stop - i):
            members[n] = i + n
        size = _grow_cluster(tree, members, stop - i)
        for n in range(size):
            first[members[n]] = members[0]
            sizes[members[n]] = 0
        if size:
            sizes[members[0]] = size
            clusters += 1
    return clusters


@inline_kernel
def _find_run_end(xyz: np.ndarray, start: int) -> int:
    """Return the end of the run from `start` that is most compact relative to the gaps before and after it."""
    position = get_vector(xyz, start, 0)
    before = _compute_squared_distance(xyz, start - 1, position) if start else np.inf
    extent = 0.0
    stop = start
    best = 1.0
    for row in range(start + 1, min(start + _MAX_CLUSTER_SIZE, len(xyz))):
        extent = max(extent, _compute_squared_distance(xyz, row, position))
        if 2 * extent > before:
            break
        after = _compute_squared_distance(xyz, row + 1, position) if row + 1 < len(xyz) else np.inf
        needed = extent * (_get_min_gap(row + 1 - start) / 2) ** 2
        if min(before, after) > best * needed:
            best = min(before, after) / needed
            stop = row + 1
    return stop


@inline_kernel
def _grow_cluster(tree: Tree, members: np.ndarray, size: int) -> int:
    """Add cluster members that are not adjacent in Morton order. Return the size, or 0 if no gap surrounds them."""
    for _ in range(3):
        x = y = z = square = 0.0
        corner = get_vector(tree.xyz, members[0], 0)
        for n in range(size):
            offset = subtract(get_vector(tree.xyz, members[n], 0), corner)
            x += offset[0]
            y += offset[1]
            z += offset[2]
        centre = corner[0] + x / size, corner[1] + y / size, corner[2] + z / size
        for n in range(size):
            square = max(square, _compute_squared_distance(tree.xyz, members[n], centre))
        count = query_ball(tree, centre, _get_min_gap(size) * math.sqrt(square), members)
        if count == size:
            return size
        if count > min(8 * size, _MAX_CLUSTER_SIZE):
            break
        size = count
    return 0
