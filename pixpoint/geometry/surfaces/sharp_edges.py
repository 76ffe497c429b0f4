"""Preserves sharp edges: a point whose neighbours lie on two faces is refitted to those on its own face."""

import numpy as np

from pixpoint.geometry.neighbours.neighbourhoods import NORMAL, OFFSET, RADIUS, SPREAD
from pixpoint.geometry.threads import inline_kernel
from pixpoint.geometry.vectors import Vector, dot, get_vector, subtract, unsigned

_MIN_THICKNESS = 0.002  # in radii; a thinner ellipsoid lies on one face
_MAX_THICKNESS_RATIO = 0.5  # of a usable neighbour's ellipsoid to the point's own
_PLANE_TOLERANCE = 4.0  # in thicknesses of the plane
_MIN_FACE_POINTS = 5


@inline_kernel
def is_sheet(spread: Vector) -> bool:
    """Whether an ellipsoid is thin and not a line, whose plane would be undefined."""
    thin, wide, long = spread
    return (thin < 0.2 * wide) & (wide > 0.4 * long)


@inline_kernel
def find_face(xyz: np.ndarray, splats: np.ndarray, i: int, neighbours: np.ndarray, on_face: np.ndarray) -> bool:
    """Whether point `i` and a strict subset of its neighbours lie on a neighbour's plane.

    The subset is written to `on_face`, terminated by -1.
    """
    if splats[i, SPREAD] <= _MIN_THICKNESS * splats[i, RADIUS]:
        return False
    plane = _find_best_plane(xyz, splats, i, neighbours)
    if plane < 0:
        return False
    tolerance = _PLANE_TOLERANCE * max(splats[plane, SPREAD], _MIN_THICKNESS * splats[plane, RADIUS])
    count = 0
    for k in range(len(neighbours)):
        on_face[count] = neighbours[k]
        count += int(_compute_plane_distance(xyz, splats, unsigned(neighbours[k]), plane) <= tolerance)
    if not _MIN_FACE_POINTS <= count < len(neighbours) or _compute_plane_distance(xyz, splats, i, plane) > tolerance:
        return False
    on_face[count] = -1
    return True


@inline_kernel
def _find_best_plane(xyz: np.ndarray, splats: np.ndarray, i: int, neighbours: np.ndarray) -> int:
    best = -1
    min_error = np.inf
    for k in range(len(neighbours)):
        j = unsigned(neighbours[k])
        if splats[j, SPREAD] < _MAX_THICKNESS_RATIO * splats[i, SPREAD] and is_sheet(get_vector(splats, j, SPREAD)):
            error = splats[j, SPREAD] + 0.5 * _compute_plane_distance(xyz, splats, i, j)
            if error < min_error:
                min_error = error
                best = j
    return best


@inline_kernel
def _compute_plane_distance(xyz: np.ndarray, splats: np.ndarray, row: int, plane: int) -> float:
    offset = subtract(subtract(get_vector(xyz, row, 0), get_vector(xyz, plane, 0)), get_vector(splats, plane, OFFSET))
    return abs(dot(offset, get_vector(splats, plane, NORMAL)))
