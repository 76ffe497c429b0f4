"""Exact k-nearest-neighbour queries. Indices are rows of the tree's sorted points."""

from collections.abc import Callable

import numpy as np

from pixpoint.geometry.neighbours.leaf_search import search_leaves
from pixpoint.geometry.neighbours.traversal import query_point
from pixpoint.geometry.neighbours.tree import MAX_DEPTH, Tree, build_tree
from pixpoint.geometry.threads import kernel, run_chunks_in_threads
from pixpoint.geometry.vectors import get_vector
from pixpoint.paging import allocate_zeros, map_chunks, take_rows

_NODES_PER_CHUNK = 1024


def map_neighbourhoods(tree: Tree, count: int, function: Callable[[int, np.ndarray], object]) -> None:
    """Call `function(first, neighbours)` in threads, for chunks of sorted points that start at row `first`.

    `neighbours` has each point's `count` nearest rows, nearest first and including itself; fewer in a smaller cloud.
    """
    count = min(count, len(tree.xyz))

    def search_nodes(nodes: slice) -> None:
        first = int(tree.start[nodes.start])
        last = int(tree.start[nodes.stop]) if nodes.stop < len(tree.start) else len(tree.xyz)
        function(first, search_leaves(tree, nodes.start, nodes.stop, np.empty((last - first, count), np.int32)))

    run_chunks_in_threads(search_nodes, len(tree.start), _NODES_PER_CHUNK)


def query_nearest(tree: Tree, xyz: np.ndarray, count: int = 1, within: float = np.inf) -> np.ndarray:
    """Return the (n, count) rows nearest to `xyz`, nearest first; -1 where too few are nearer than `within`."""
    result = allocate_zeros((len(xyz), min(count, len(tree.xyz))), np.int32)
    run_chunks_in_threads(
        lambda chunk: _query_points(tree, np.ascontiguousarray(xyz[chunk], np.float64), within, result[chunk]), len(xyz)
    )
    return result


def find_nearest_rows(xyz: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return, for every point of `xyz`, the nearest of the points `rows`."""
    tree = build_tree(map_chunks(lambda chunk: np.take(xyz, chunk, axis=0).astype(np.float64), rows))
    return take_rows(take_rows(rows, tree.order), query_nearest(tree, xyz)[:, 0])


@kernel
def _query_points(tree: Tree, xyz: np.ndarray, within: float, result: np.ndarray) -> None:
    squared_distances = np.empty(result.shape[1])
    stack = np.empty(MAX_DEPTH, np.int32)
    for i in range(len(xyz)):
        query_point(tree, get_vector(xyz, i, 0), within, result, i, squared_distances, stack)
