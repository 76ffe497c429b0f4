"""Fits a splat to each point: the ellipsoid of its nearest neighbours.

It is a disc on a wall and a needle on a wire. It is centred on the neighbours' mean, so it ends at the surface's
boundary. A second pass compares it with the neighbours' splats, to preserve sharp edges and drop outliers.
"""

import threading
from typing import NamedTuple

import numpy as np

from pixpoint.geometry.neighbours.neighbourhoods import COLUMNS, RADIUS, SPREAD, fit_ellipsoids, fit_row_ellipsoids
from pixpoint.geometry.neighbours.search import map_neighbourhoods
from pixpoint.geometry.neighbours.tree import Tree
from pixpoint.geometry.surfaces.outliers import (
    compute_smoothed_radius,
    drop_sparse_volumes,
    fills_volume,
    is_densest,
    is_isolated,
)
from pixpoint.geometry.surfaces.sharp_edges import find_face, is_sheet
from pixpoint.geometry.threads import inline_kernel, kernel, run_chunks_in_threads
from pixpoint.geometry.vectors import get_vector, unsigned
from pixpoint.paging import AppendableArray, allocate_zeros, iterate_chunks

NEIGHBOURS = 16


class _PointTypes(NamedTuple):
    """Per-row results of the second pass, which must not modify the splats that it reads."""

    is_isolated: np.ndarray
    is_surface: np.ndarray
    volume_radius: np.ndarray  # for `drop_sparse_volumes`


def fit_splats(tree: Tree) -> np.ndarray:
    """Return an ellipsoid (see `neighbourhoods`) per row of `tree`. One with radius 0 does not occlude."""
    count = len(tree.xyz)
    splats = allocate_zeros((count, COLUMNS), np.float32)
    if count < NEIGHBOURS:
        return splats
    types = _PointTypes(allocate_zeros(count, bool), allocate_zeros(count, bool), allocate_zeros(count, np.float32))
    deferred = AppendableArray()  # rows and their neighbours, where some are in a chunk that may not be fitted yet
    edge_rows = AppendableArray()
    refitted = AppendableArray()
    lock = threading.Lock()

    def refine(rows: np.ndarray, neighbours: np.ndarray, ready: np.ndarray) -> None:
        at_edge, ellipsoids = _refine_splats(tree.xyz, splats, rows, neighbours, ready, types)
        with lock:
            edge_rows.append(at_edge)
            refitted.append(ellipsoids)

    def fit_chunk(first: int, neighbours: np.ndarray) -> None:
        fit_ellipsoids(tree.xyz, first, neighbours, splats[first : first + len(neighbours)])
        rows = np.arange(first, first + len(neighbours), dtype=np.int32)
        ready = _are_neighbours_in_chunk(first, neighbours)
        refine(rows, neighbours, ready)
        not_ready = np.flatnonzero(~ready)
        with lock:
            deferred.append(np.column_stack([rows[not_ready], neighbours[not_ready]]))

    def refine_deferred(chunk: slice) -> None:
        refine(deferred_rows[chunk, 0].copy(), deferred_rows[chunk, 1:].copy(), np.ones(chunk.stop - chunk.start, bool))

    map_neighbourhoods(tree, NEIGHBOURS, fit_chunk)
    deferred_rows = deferred.array()
    run_chunks_in_threads(refine_deferred, len(deferred_rows))
    rows = edge_rows.array()
    ellipsoids = refitted.array()
    for chunk in iterate_chunks(len(rows)):
        splats[rows[chunk], :RADIUS] = ellipsoids[chunk, :RADIUS]
    for chunk in iterate_chunks(count):
        splats[chunk, RADIUS][types.is_isolated[chunk]] = 0
    drop_sparse_volumes(tree, splats[:, RADIUS], types.is_surface, types.volume_radius)
    return splats


@kernel
def _are_neighbours_in_chunk(first: int, neighbours: np.ndarray) -> np.ndarray:
    within = np.empty(len(neighbours), np.bool_)
    for n in range(len(neighbours)):
        farthest = unsigned(0)
        for k in range(neighbours.shape[1]):
            farthest = max(farthest, unsigned(neighbours[n, k] - first))
        within[n] = farthest < len(neighbours)
    return within


@kernel
def _refine_splats(
    xyz: np.ndarray, splats: np.ndarray, rows: np.ndarray, neighbours: np.ndarray, ready: np.ndarray, types: _PointTypes
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `types` for the `rows` that are `ready`. Return the rows at sharp edges, and their refitted splats."""
    edge_rows = np.empty(len(rows), np.int32)
    on_face = np.empty((len(rows), NEIGHBOURS), np.int32)
    count = _classify_points(xyz, splats, rows, neighbours, ready, types, edge_rows, on_face)
    ellipsoids = np.empty((count, COLUMNS), np.float32)
    fit_row_ellipsoids(xyz, edge_rows[:count], on_face[:count], ellipsoids)
    return edge_rows[:count].copy(), ellipsoids


@inline_kernel
def _classify_points(
    xyz: np.ndarray,
    splats: np.ndarray,
    rows: np.ndarray,
    neighbours: np.ndarray,
    ready: np.ndarray,
    types: _PointTypes,
    edge_rows: np.ndarray,
    on_face: np.ndarray,
) -> int:
    count = 0
    for n in range(len(rows)):
        i = unsigned(rows[n])
        if not ready[n]:
            continue
        if is_isolated(splats, i, neighbours[n]):
            types.is_isolated[i] = True
        elif find_face(xyz, splats, i, neighbours[n], on_face[count]):
            edge_rows[count] = i
            count += 1
        elif fills_volume(splats, i, neighbours[n]):
            types.volume_radius[i] = compute_smoothed_radius(splats, i, neighbours[n])
        else:
            types.is_surface[i] = is_sheet(get_vector(splats, i, SPREAD)) and is_densest(splats, i, neighbours[n])
    return count
