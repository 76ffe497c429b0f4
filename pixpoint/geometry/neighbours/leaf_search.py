"""SIMD search for the nearest neighbours of all points of a leaf at once."""

import math
from typing import NamedTuple

import numpy as np

from pixpoint.geometry.neighbours.traversal import query_point
from pixpoint.geometry.neighbours.tree import MAX_DEPTH, MAX_LEAF_SIZE, Tree
from pixpoint.geometry.simd import LANE_COUNT, any_less, broadcast, load_simd, set_low_bits, store_simd, where_less
from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.geometry.vectors import dot, get_vector, subtract, unsigned

_MAX_CANDIDATES = 2048
_MAX_ATTEMPTS = 3
_EXTRA_RANKS = 2  # beyond the last neighbour, for ties
_MAX_KEY = 0.999  # fraction of the squared radius, allowing for the tags


class _Candidates(NamedTuple):
    """Coordinates are relative to the low corner of the search box, in units of the search radius."""

    coordinates: np.ndarray  # the candidates' x, y and z, one after another
    rows: np.ndarray
    queries: np.ndarray  # (3, lanes)
    queue: np.ndarray  # (candidates, lanes): unsorted keys
    keys: np.ndarray  # (ranks, lanes): ascending squared distances, tagged with their candidate
    tags: np.ndarray  # the same memory as integers


@kernel
def search_leaves(tree: Tree, first_node: int, stop_node: int, neighbours: np.ndarray) -> np.ndarray:
    """Fill `neighbours` for the leaves among the nodes, by brute force over one candidate list per leaf.

    That resolves every point with enough candidates within the search radius. The others retry with a larger radius.
    """
    count = neighbours.shape[1]
    first = tree.start[first_node]
    coordinates = np.zeros(3 * _MAX_CANDIDATES, np.float32)
    rows = np.empty(_MAX_CANDIDATES, np.int32)
    keys = np.empty((count + _EXTRA_RANKS, LANE_COUNT), np.float32)
    queue = np.empty((_MAX_CANDIDATES, LANE_COUNT), np.float32)
    candidates = _Candidates(coordinates, rows, np.zeros((3, LANE_COUNT), np.float32), queue, keys, keys.view(np.int32))
    squared_distances = np.empty(count)
    stack = np.empty(MAX_DEPTH, np.int32)
    pending_rows = np.empty(MAX_LEAF_SIZE, np.int32)
    bounds = np.empty(6)
    for leaf in range(first_node, stop_node):
        if tree.skip[leaf] > leaf + 1:
            continue
        pending_count = tree.stop[leaf] - tree.start[leaf]
        for n in range(pending_count):
            pending_rows[n] = tree.start[leaf] + n
        radius = _estimate_radius(tree, leaf, count)
        for _ in range(_MAX_ATTEMPTS):
            total = (
                _collect_candidates(tree, pending_rows, pending_count, radius, bounds, coordinates, rows)
                if pending_count and radius
                else -1
            )
            if total < 0:
                break
            pending_count = _resolve_queries(
                tree, pending_rows, pending_count, radius, bounds, candidates, total, neighbours, first
            )
            radius *= 1.5
        for n in range(pending_count):
            i = pending_rows[n]
            query_point(tree, get_vector(tree.xyz, i, 0), np.inf, neighbours, i - first, squared_distances, stack)
    return neighbours


@inline_kernel
def _resolve_queries(
    tree: Tree,
    pending_rows: np.ndarray,
    size: int,
    radius: float,
    bounds: np.ndarray,
    candidates: _Candidates,
    total: int,
    neighbours: np.ndarray,
    first: int,
) -> int:
    """Move the unresolved rows to the front of `pending_rows`, and return their count."""
    count = neighbours.shape[1]
    tags = candidates.tags
    pending_count = 0
    for start in range(0, size, LANE_COUNT):
        lanes = min(LANE_COUNT, size - start)
        for lane in range(LANE_COUNT):
            i = pending_rows[start + min(lane, lanes - 1)]
            for axis in range(3):
                candidates.queries[axis, lane] = (tree.xyz[i, axis] - bounds[axis]) / radius
        _rank_candidates(candidates, total)
        for lane in range(lanes):
            i = pending_rows[start + lane]
            if not candidates.keys[count - 1, lane] < _MAX_KEY:
                pending_rows[pending_count] = i
                pending_count += 1
                continue
            before = tags[max(count - 2, 0), lane]
            last = tags[count - 1, lane]
            after = tags[count, lane]
            if min(after - last, last - before) < 2 * _MAX_CANDIDATES:
                _break_tie(tree.xyz, i, candidates, lane)
            for k in range(count):
                neighbours[unsigned(i - first), k] = _get_ranked_row(candidates, k, lane)
    return pending_count


@inline_kernel
def _get_ranked_row(candidates: _Candidates, rank: int, lane: int) -> int:
    return candidates.rows[unsigned(candidates.tags[rank, lane] & _MAX_CANDIDATES - 1)]


@inline_kernel
def _rank_candidates(candidates: _Candidates, total: int) -> None:
    """Sort the candidates per lane, by branch-free insertion of four at a time."""
    keys = candidates.keys
    for k in range(len(keys)):
        store_simd(keys, k * LANE_COUNT, broadcast(1))
    queued = 0
    for j in range(total):
        key = _compute_keys(candidates, j)
        store_simd(candidates.queue, queued * LANE_COUNT, key)
        queued += int(any_less(key, broadcast(1)))  # many are beyond the radius in every lane
    for j in range(queued, queued + 3):
        store_simd(candidates.queue, j * LANE_COUNT, broadcast(1))
    for j in range(0, queued, 4):
        a = load_simd(candidates.queue, j * LANE_COUNT)
        b = load_simd(candidates.queue, (j + 1) * LANE_COUNT)
        c = load_simd(candidates.queue, (j + 2) * LANE_COUNT)
        d = load_simd(candidates.queue, (j + 3) * LANE_COUNT)
        for k in range(len(keys)):
            kept = load_simd(keys, k * LANE_COUNT)
            kept, a = where_less(kept, a, kept, a), where_less(kept, a, a, kept)
            kept, b = where_less(kept, b, kept, b), where_less(kept, b, b, kept)
            kept, c = where_less(kept, c, kept, c), where_less(kept, c, c, kept)
            kept, d = where_less(kept, d, kept, d), where_less(kept, d, d, kept)
            store_simd(keys, k * LANE_COUNT, kept)


@inline_kernel
def _compute_keys(candidates: _Candidates, j: int):  # type: ignore[no-untyped-def]
    """Return squared distances to candidate `j`, with `j` in their low bits. The offset avoids slow subnormals."""
    x = load_simd(candidates.queries, 0) - broadcast(candidates.coordinates[unsigned(j)])
    y = load_simd(candidates.queries, LANE_COUNT) - broadcast(candidates.coordinates[unsigned(_MAX_CANDIDATES + j)])
    z = load_simd(candidates.queries, 2 * LANE_COUNT) - broadcast(
        candidates.coordinates[unsigned(2 * _MAX_CANDIDATES + j)]
    )
    return set_low_bits(broadcast(1e-30) + x * x + y * y + z * z, _MAX_CANDIDATES - 1, j)


@inline_kernel
def _break_tie(xyz: np.ndarray, i: int, candidates: _Candidates, lane: int) -> None:
    """Re-sort the last ranks by exact distance, since the tags overwrite the low bits of the keys."""
    tags = candidates.tags
    for rank in range(max(1, len(tags) - 2 * _EXTRA_RANKS), len(tags)):
        k = rank
        while k > 0 and candidates.keys[k, lane] < 1:
            later = subtract(get_vector(xyz, _get_ranked_row(candidates, k, lane), 0), get_vector(xyz, i, 0))
            earlier = subtract(get_vector(xyz, _get_ranked_row(candidates, k - 1, lane), 0), get_vector(xyz, i, 0))
            if dot(earlier, earlier) <= dot(later, later):
                break
            tags[k, lane], tags[k - 1, lane] = tags[k - 1, lane], tags[k, lane]
            k -= 1


@inline_kernel
def _estimate_radius(tree: Tree, leaf: int, count: int) -> float:
    """Return slightly more than the radius that holds `count` points, if the leaf is a line or a surface."""
    box = tree.box
    fraction = count / (tree.stop[leaf] - tree.start[leaf])
    x, y, z = box[leaf, 3] - box[leaf, 0], box[leaf, 4] - box[leaf, 1], box[leaf, 5] - box[leaf, 2]
    on_surface = math.sqrt(max(x * y, y * z, x * z) * fraction / math.pi)
    on_line = max(x, y, z) * fraction / 2 if fraction < 1 else 0.0
    return 1.3 * max(on_surface, on_line)


@inline_kernel
def _collect_candidates(
    tree: Tree,
    members: np.ndarray,
    size: int,
    radius: float,
    bounds: np.ndarray,
    coordinates: np.ndarray,
    rows: np.ndarray,
) -> int:
    """List the points within `radius` of the bounding box of `members`. Return their count, or -1 on overflow."""
    xyz = tree.xyz
    box = tree.box
    for axis in range(3):
        low = np.inf
        high = -np.inf
        for n in range(size):
            low = min(low, xyz[members[n], axis])
            high = max(high, xyz[members[n], axis])
        bounds[axis], bounds[axis + 3] = low - radius, high + radius
    x0, y0, z0, x1, y1, z1 = bounds[0], bounds[1], bounds[2], bounds[3], bounds[4], bounds[5]
    node = total = 0
    while node < len(box):
        is_disjoint = (box[node, 0] > x1) | (box[node, 1] > y1) | (box[node, 2] > z1)
        if is_disjoint | (box[node, 3] < x0) | (box[node, 4] < y0) | (box[node, 5] < z0):
            node = tree.skip[node]
            continue
        if tree.skip[node] == node + 1:
            if total + MAX_LEAF_SIZE + 4 >= _MAX_CANDIDATES:
                return -1
            for j in range(unsigned(tree.start[node]), unsigned(tree.stop[node])):
                x = xyz[j, 0]
                y = xyz[j, 1]
                z = xyz[j, 2]
                index = unsigned(total)
                coordinates[index] = (x - x0) / radius
                coordinates[_MAX_CANDIDATES + index] = (y - y0) / radius
                coordinates[2 * _MAX_CANDIDATES + index] = (z - z0) / radius
                rows[index] = j
                total += (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1) & (z >= z0) & (z <= z1)
        node += 1
    return total
