"""Queries around a single position, for use inside kernels."""

import numpy as np

from pixpoint.geometry.neighbours.tree import Tree, compute_squared_box_distance
from pixpoint.geometry.threads import inline_kernel
from pixpoint.geometry.vectors import Vector, dot, get_vector, subtract


@inline_kernel
def query_point(
    tree: Tree,
    position: Vector,
    max_distance: float,
    result: np.ndarray,
    row: int,
    squared_distances: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Write the nearest rows within `max_distance` to `result[row]`, padded with -1. Visits the nearer child first."""
    (x, y, z) = position
    xyz = tree.xyz
    last = len(squared_distances) - 1
    for n in range(len(squared_distances)):
        squared_distances[n] = max_distance * max_distance
        result[row, n] = -1
    stack[0] = 0
    depth = 1
    while depth:
        depth -= 1
        node = stack[depth]
        if compute_squared_box_distance(tree.box, node, position) >= squared_distances[last]:
            continue
        if tree.skip[node] > node + 1:
            first = node + 1
            second = tree.skip[first]
            second_is_nearer = compute_squared_box_distance(tree.box, second, position) < compute_squared_box_distance(
                tree.box, first, position
            )
            stack[depth] = first if second_is_nearer else second
            stack[depth + 1] = second if second_is_nearer else first
            depth += 2
            continue
        for j in range(tree.start[node], tree.stop[node]):
            squared = (xyz[j, 0] - x) ** 2 + (xyz[j, 1] - y) ** 2 + (xyz[j, 2] - z) ** 2
            if squared < squared_distances[last]:
                n = last
                while n > 0 and squared_distances[n - 1] > squared:
                    squared_distances[n] = squared_distances[n - 1]
                    result[row, n] = result[row, n - 1]
                    n -= 1
                squared_distances[n] = squared
                result[row, n] = j


@inline_kernel
def query_ball(tree: Tree, centre: Vector, radius: float, result: np.ndarray) -> int:
    """Write the rows within `radius` of `centre` to `result`, ascending, until it is full. Return their count."""
    node = count = 0
    while node < len(tree.box):
        if compute_squared_box_distance(tree.box, node, centre) > radius * radius:
            node = tree.skip[node]
            continue
        if tree.skip[node] == node + 1:
            for row in range(tree.start[node], tree.stop[node]):
                if count == len(result):
                    return count
                offset = subtract(get_vector(tree.xyz, row, 0), centre)
                result[count] = row
                count += int(dot(offset, offset) <= radius * radius)
        node += 1
    return count
