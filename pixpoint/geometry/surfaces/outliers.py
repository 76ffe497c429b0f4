"""Detects returns from dust, rain or birds, which must not occlude.

An isolated return has a far larger neighbourhood radius than its neighbours. Returns in a sparse volume have equal
radii, like a tree's crown. They differ in opacity: with the splat size of the nearest surface, they would not cover the
volume's cross-section.
"""

import numpy as np

from pixpoint.geometry.neighbours.neighbourhoods import RADIUS, SPREAD
from pixpoint.geometry.neighbours.search import query_nearest
from pixpoint.geometry.neighbours.traversal import query_ball
from pixpoint.geometry.neighbours.tree import Tree, prune_tree
from pixpoint.geometry.threads import inline_kernel, kernel, run_chunks_in_threads
from pixpoint.geometry.vectors import get_vector, unsigned

# A point is isolated if its radius exceeds that of several neighbours, or of the farthest one, by these ratios.
_RADIUS_RATIO = 1.8
_MIN_DENSER_COUNT = 4
_FARTHEST_RADIUS_RATIO = 3.0
_MIN_THICKNESS = 0.17  # in radii; volumetric neighbourhoods have about twice this

# For N points whose 16 nearest lie within R, near a surface where they lie within r, the coverage is this factor times
# (r / R)² times the cube root of N: the points' area, π r² / 16 each, over the cross-section of their cube.
_COVERAGE_FACTOR = 0.48
_COUNT_RADIUS = 6.0  # in radii R
_MAX_COUNT = 4096  # about the number of points within _COUNT_RADIUS


@inline_kernel
def is_isolated(splats: np.ndarray, i: int, neighbours: np.ndarray) -> bool:
    radius = splats[i, RADIUS]
    denser = 0
    for k in range(len(neighbours)):
        denser += int(radius > _RADIUS_RATIO * splats[unsigned(neighbours[k]), RADIUS])
    return denser >= _MIN_DENSER_COUNT or radius > _FARTHEST_RADIUS_RATIO * splats[unsigned(neighbours[-1]), RADIUS]


@inline_kernel
def fills_volume(splats: np.ndarray, i: int, neighbours: np.ndarray) -> bool:
    """Whether the neighbourhood is volumetric. One that is flat by chance counts if enough neighbours are thick."""
    if splats[i, SPREAD] > _MIN_THICKNESS * splats[i, RADIUS]:
        return True
    if splats[i, SPREAD] <= 0.2 * _MIN_THICKNESS * splats[i, RADIUS]:
        return False
    thick = 0
    for k in range(len(neighbours)):
        j = unsigned(neighbours[k])
        thick += int(splats[j, SPREAD] > _MIN_THICKNESS * splats[j, RADIUS])
    return 3 * thick >= len(neighbours)


@inline_kernel
def compute_smoothed_radius(splats: np.ndarray, i: int, neighbours: np.ndarray) -> float:
    """Return the larger of the point's radius and its neighbours' mean, which is robust to chance clusters."""
    total = 0.0
    for k in range(len(neighbours)):
        total += splats[unsigned(neighbours[k]), RADIUS]
    return max(splats[i, RADIUS], total / len(neighbours))


@inline_kernel
def is_densest(splats: np.ndarray, i: int, neighbours: np.ndarray) -> bool:
    """Whether the point has the smallest radius of its five nearest. This subsamples surfaces by local data alone."""
    densest = True
    for k in range(1, 6):
        densest &= splats[i, RADIUS] <= splats[unsigned(neighbours[k]), RADIUS]
    return densest


def drop_sparse_volumes(tree: Tree, radius: np.ndarray, is_surface: np.ndarray, volume_radius: np.ndarray) -> None:
    """Set `radius` to 0 in sparse volumes.

    `is_surface` marks rows on a surface. `volume_radius` is R for volumetric rows, and 0 for the others.
    """
    if not (is_surface.any() and volume_radius.any()):
        return
    surfaces = prune_tree(tree, is_surface)
    volumes = prune_tree(tree, volume_radius)

    def process_chunk(chunk: slice) -> None:
        rows = volumes.order[chunk]
        positions = volumes.xyz[chunk]
        surface_radius = radius[surfaces.order[query_nearest(surfaces, positions)[:, 0]]]
        min_count = ((volume_radius[rows] / surface_radius.astype(float)) ** 2 / _COVERAGE_FACTOR) ** 3
        radius[rows[_has_too_few_points(volumes, positions, _COUNT_RADIUS * volume_radius[rows], min_count)]] = 0

    run_chunks_in_threads(process_chunk, len(volumes.xyz))


@kernel
def _has_too_few_points(tree: Tree, positions: np.ndarray, radius: np.ndarray, min_count: np.ndarray) -> np.ndarray:
    buffer = np.empty(_MAX_COUNT, np.int32)
    is_sparse = min_count > _MAX_COUNT
    for n in range(len(positions)):
        if 16 < min_count[n] <= _MAX_COUNT:
            count = int(min_count[n])
            is_sparse[n] = query_ball(tree, get_vector(positions, n, 0), radius[n], buffer[:count]) < count
    return is_sparse
