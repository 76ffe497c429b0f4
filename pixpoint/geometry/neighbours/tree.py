"""A bounding volume hierarchy over points in Morton order. Its arrays may be larger than memory."""

from typing import NamedTuple

import numpy as np

from pixpoint.geometry.cells import compute_group_starts, merge_indices
from pixpoint.geometry.threads import inline_kernel, map_in_threads, run_chunks_in_threads
from pixpoint.geometry.vectors import Vector
from pixpoint.paging import allocate_zeros, find_rows, iterate_chunks, map_chunks, subsample_evenly, take_rows

MAX_LEAF_SIZE = 48
_BITS = 21
_BUCKET = 1 << 16  # points sorted at a time
MAX_DEPTH = 128


class Tree(NamedTuple):
    """Nodes are in depth-first order: a node's first child follows it, and `skip` is the node after its subtree."""

    xyz: np.ndarray  # sorted
    order: np.ndarray  # the input's row of each sorted point
    start: np.ndarray  # per node, its range of sorted points
    stop: np.ndarray
    skip: np.ndarray
    box: np.ndarray  # (nodes, 6): the low corner, then the high one


def build_tree(xyz: np.ndarray, origin: np.ndarray | None = None) -> Tree:
    """If `xyz` is relative to a given world `origin`, every tile of a cloud is sorted like the whole cloud."""
    keys, order, points = _sort_points(np.ascontiguousarray(xyz, np.float64), origin)
    empty = np.empty(0, np.int32)
    count = _split_nodes(keys, np.empty((MAX_DEPTH, 2), np.int64), empty, empty)
    start, stop, skip = (allocate_zeros(count, np.int32) for _ in range(3))
    _split_nodes(keys, np.empty((MAX_DEPTH, 2), np.int64), start, stop)
    tree = Tree(points, order, start, stop, skip, allocate_zeros((count, 6), np.float64))
    _link_nodes(tree)
    _compute_node_boxes(tree)
    return tree


def prune_tree(tree: Tree, kept: np.ndarray) -> Tree:
    """Return a tree with the same nodes over the rows where `kept` is true. Its `order` gives rows of `tree`."""
    rows = find_rows(lambda flags: flags, kept)

    def count_kept_before(bounds: np.ndarray) -> np.ndarray:
        return np.searchsorted(rows, bounds).astype(np.int32)

    start = map_chunks(count_kept_before, tree.start)
    stop = map_chunks(count_kept_before, tree.stop)
    pruned = Tree(take_rows(tree.xyz, rows), rows, start, stop, tree.skip, allocate_zeros(tree.box.shape, np.float64))
    _compute_node_boxes(pruned)
    return pruned


def restore_input_order(tree: Tree, values: np.ndarray) -> np.ndarray:
    """Return `values`, which has a row per sorted point, in the order of the tree's input."""
    result = allocate_zeros(len(values), values.dtype)
    for chunk in iterate_chunks(len(values)):
        result[tree.order[chunk]] = values[chunk]
    return result


@inline_kernel
def compute_squared_box_distance(box: np.ndarray, node: int, position: Vector) -> float:
    """Return the squared distance to the box of `node`; infinite if the node is empty."""
    x = max(box[node, 0] - position[0], position[0] - box[node, 3], 0.0)
    y = max(box[node, 1] - position[1], position[1] - box[node, 4], 0.0)
    z = max(box[node, 2] - position[2], position[2] - box[node, 5], 0.0)
    return x * x + y * y + z * z


def _sort_points(xyz: np.ndarray, origin: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Morton keys, order and sorted points. A bucket sort keeps every pass sequential."""
    sample = np.ascontiguousarray(subsample_evenly(xyz, 50_000), np.float64)
    low, high = np.quantile(sample, [0.01, 0.99], axis=0)
    side = 8 * (high - low).max() or 1.0  # outliers beyond this cube share its border cells
    corner = (low + high - side) / 2
    if origin is not None:
        side = 2 ** np.ceil(np.log2(side))
        corner = np.round(((low + high) / 2 + origin) / (side / 2)) * (side / 2) - side / 2 - origin
    frame = *corner.tolist(), (1 << _BITS) / float(side)
    sampled = np.empty(len(sample), np.int64)
    edges = np.empty(0, np.int64)
    _compute_morton_keys(sample, frame, edges, sampled, np.empty(len(sample), np.int32))
    buckets = len(list(iterate_chunks(len(xyz), _BUCKET)))
    edges = np.sort(sampled)[np.arange(1, buckets) * len(sample) // buckets]
    unsorted = allocate_zeros(len(xyz), np.int64)
    bucket = allocate_zeros(len(xyz), np.int32)
    run_chunks_in_threads(
        lambda p: _compute_morton_keys(xyz[p], frame, edges, unsorted[p], bucket[p]), len(xyz), _BUCKET
    )
    start = compute_group_starts(bucket, buckets)
    keys = allocate_zeros(len(xyz), np.int64)
    order = allocate_zeros(len(xyz), np.int32)
    points = allocate_zeros((len(xyz), 3), np.float64)
    _scatter_to_buckets(xyz, unsorted, bucket, start.copy(), keys, order, points)

    def sort_bucket(index: int) -> None:
        bucket_rows = slice(start[index], start[index + 1])
        ranks = np.argsort(keys[bucket_rows])
        keys[bucket_rows] = keys[bucket_rows][ranks]
        tied = np.flatnonzero(keys[bucket_rows][1:] == keys[bucket_rows][:-1])
        if len(tied):  # sort ties by coordinates, so that duplicates are adjacent, then by input row
            tied = merge_indices(tied, tied + 1)
            ranks[tied] = ranks[tied][
                np.lexsort((ranks[tied], *points[bucket_rows][ranks[tied]].T, keys[bucket_rows][tied]))
            ]
        _permute_rows(
            ranks, order[bucket_rows].copy(), points[bucket_rows].copy(), order[bucket_rows], points[bucket_rows]
        )

    list(map_in_threads(sort_bucket, range(buckets)))
    return keys, order, points


@inline_kernel
def _compute_morton_keys(
    xyz: np.ndarray, frame: tuple[float, ...], edges: np.ndarray, keys: np.ndarray, bucket: np.ndarray
) -> None:
    index = 0
    for i in range(len(xyz)):
        key = 0
        for axis in range(3):
            bits = int(min(max((xyz[i, axis] - frame[axis]) * frame[3], 0.0), (1 << _BITS) - 1.0))
            bits = (bits | bits << 32) & 0x1F00000000FFFF
            bits = (bits | bits << 16) & 0x1F0000FF0000FF
            bits = (bits | bits << 8) & 0x100F00F00F00F00F
            bits = (bits | bits << 4) & 0x10C30C30C30C30C3
            key |= ((bits | bits << 2) & 0x1249249249249249) << axis
        if (index > 0 and key < edges[index - 1]) or (index < len(edges) and key >= edges[index]):
            index = _bisect_right(edges, 0, len(edges), key)
        keys[i] = key
        bucket[i] = index


@inline_kernel
def _bisect_right(keys: np.ndarray, low: int, high: int, key: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] <= key else (low, middle)
    return low


@inline_kernel
def _scatter_to_buckets(
    xyz: np.ndarray,
    unsorted: np.ndarray,
    bucket: np.ndarray,
    filled: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    points: np.ndarray,
) -> None:
    for i in range(len(xyz)):
        row = filled[bucket[i]]
        filled[bucket[i]] += 1
        keys[row] = unsorted[i]
        order[row] = i
        points[row, 0], points[row, 1], points[row, 2] = xyz[i, 0], xyz[i, 1], xyz[i, 2]


@inline_kernel
def _permute_rows(ranks: np.ndarray, rows: np.ndarray, xyz: np.ndarray, order: np.ndarray, points: np.ndarray) -> None:
    for i in range(len(ranks)):
        j = ranks[i]
        order[i] = rows[j]
        points[i, 0] = xyz[j, 0]
        points[i, 1] = xyz[j, 1]
        points[i, 2] = xyz[j, 2]


@inline_kernel
def _split_nodes(keys: np.ndarray, stack: np.ndarray, start: np.ndarray, stop: np.ndarray) -> int:
    """Bisect until leaves have at most MAX_LEAF_SIZE points. Return the node count; fill `start` unless empty."""
    count = 0
    depth = 1
    stack[0, 0], stack[0, 1] = 0, len(keys)
    while depth:
        depth -= 1
        low = stack[depth, 0]
        high = stack[depth, 1]
        if len(start):
            start[count] = low
            stop[count] = high
        count += 1
        if high - low > MAX_LEAF_SIZE:
            lower_bits = keys[low] ^ keys[high - 1]
            for shift in (1, 2, 4, 8, 16, 32):
                lower_bits |= lower_bits >> shift
            middle = _bisect_right(keys, low, high, keys[low] | lower_bits >> 1) if lower_bits else (low + high) >> 1
            stack[depth, 0], stack[depth + 1, 0], stack[depth + 1, 1] = middle, low, middle
            depth += 2
    return count


@inline_kernel
def _link_nodes(tree: Tree) -> None:
    for node in range(len(tree.skip) - 1, -1, -1):
        is_leaf = tree.stop[node] - tree.start[node] <= MAX_LEAF_SIZE
        tree.skip[node] = node + 1 if is_leaf else tree.skip[tree.skip[node + 1]]


@inline_kernel
def _compute_node_boxes(tree: Tree) -> None:
    box = tree.box
    skip = tree.skip
    for node in range(len(box) - 1, -1, -1):
        is_leaf = skip[node] == node + 1
        for axis in range(3):
            low = np.inf
            high = -np.inf
            if is_leaf:
                for i in range(tree.start[node], tree.stop[node]):
                    low = min(low, tree.xyz[i, axis])
                    high = max(high, tree.xyz[i, axis])
            else:
                second = skip[node + 1]
                low = min(box[node + 1, axis], box[second, axis])
                high = max(box[node + 1, axis + 3], box[second, axis + 3])
            box[node, axis], box[node, axis + 3] = low, high
