"""Planes fitted to about 200 neighbours, for points whose visibility 16 neighbours cannot decide.

Whether a car's roof faces a camera at about its height depends on a few milliradians, and the normal of 16 noisy points
has an error of about twenty. Overlapping scans also form thin layers that must not occlude each other. Such points are
few, so their planes are fitted on demand.
"""

import math

import numpy as np

from pixpoint.geometry.neighbours.neighbourhoods import NORMAL, RADIUS, SPREAD, fit_plane
from pixpoint.geometry.neighbours.traversal import query_ball
from pixpoint.geometry.neighbours.tree import Tree
from pixpoint.geometry.surfaces.splats import NEIGHBOURS
from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.geometry.vectors import Vector, dot, get_vector, subtract, unsigned

# A plane's columns: its normal, the normal's standard error in radians, and the points' deviation from it.
TILT, NOISE, PLANE_COLUMNS = 3, 4, 5
MAX_PATCH_POINTS = 2048

_PATCH_RADIUS = 3.5  # in radii of the point's own neighbourhood, so about 200 points
_MIN_PATCH_POINTS = 32
_MIN_TILT = 0.004  # radians; the minimum tolerance between the normals of one face
_MIN_FACE_FRACTION = 0.7  # of a patch, that must agree with the point's plane
_MAX_ROUGHNESS = 0.2  # thickness divided by width
_MAX_THICKNESS_RATIO = 2.5  # of a face to the point's splat; a thicker face is curved
_NOT_ZERO = 1e-20


@inline_kernel
def is_flat(spread: Vector) -> bool:
    thin, wide, long = spread
    return (thin < 0.33 * wide) & (wide > 0.4 * long)


@inline_kernel
def estimate_normal_error(spread: Vector, count: int) -> float:
    """Return the standard error, in radians, of the normal of `count` points with deviations `spread`."""
    return spread[0] / (spread[1] * math.sqrt(count)) if spread[1] > 0 else 0.25


@inline_kernel
def is_fitted(planes: np.ndarray, i: int) -> bool:
    """Threads share `planes` without a lock: all write the same values, and none of the values is zero."""
    fitted = True
    for column in range(PLANE_COLUMNS):
        fitted &= planes[i, column] != 0
    return fitted


@kernel
def fit_wide_plane(tree: Tree, splats: np.ndarray, i: int, patch: np.ndarray, planes: np.ndarray) -> None:
    """Write to `planes[i]` the plane of the point's face, or of the whole patch if that is one rough surface."""
    position = get_vector(tree.xyz, i, 0)
    normal = get_vector(splats, i, NORMAL)
    splat_spread = get_vector(splats, i, SPREAD)
    noise = splat_spread[0]
    tilt = estimate_normal_error(splat_spread, NEIGHBOURS)
    radius = _PATCH_RADIUS * splats[i, RADIUS]
    count = query_ball(tree, position, radius, patch)
    tolerance = max(tilt, _MIN_TILT)
    on_face = _partition_by_face(
        tree.xyz, splats, i, 3 * (noise + tolerance * radius), min(6 * tolerance, 0.5), patch[:count]
    )
    is_rough_surface = False
    if count >= _MIN_PATCH_POINTS and (on_face < _MIN_FACE_FRACTION * count or not is_flat(splat_spread)):
        patch_normal, spread = fit_plane(tree.xyz, position, patch[:count])
        is_rough_surface = spread[0] < _MAX_ROUGHNESS * spread[1]
        if is_rough_surface:
            normal = patch_normal
            noise = max(spread[0], noise)
            tilt = estimate_normal_error(spread, NEIGHBOURS)  # errors within a layer are correlated
    if on_face >= _MIN_PATCH_POINTS and not is_rough_surface and is_flat(splat_spread):
        face_normal, spread = fit_plane(tree.xyz, position, patch[:on_face])
        if spread[0] < _MAX_THICKNESS_RATIO * noise and is_flat(spread):
            normal = face_normal
            noise = spread[0]
            tilt = estimate_normal_error(spread, on_face)
    for axis in range(3):
        planes[i, axis] = normal[axis] + _NOT_ZERO
    planes[i, TILT] = tilt + _NOT_ZERO
    planes[i, NOISE] = noise + _NOT_ZERO


@inline_kernel
def _partition_by_face(
    xyz: np.ndarray, splats: np.ndarray, i: int, height: float, angle: float, rows: np.ndarray
) -> int:
    """Move the `rows` whose plane is within `height` and `angle` of point `i`'s to the front. Return their count."""
    position = get_vector(xyz, i, 0)
    normal = get_vector(splats, i, NORMAL)
    min_cosine = math.cos(angle)
    count = 0
    for n in range(len(rows)):
        j = unsigned(rows[n])
        rows[n], rows[count] = rows[count], j
        is_near = abs(dot(subtract(get_vector(xyz, j, 0), position), normal)) < height
        count += int(is_near & (abs(dot(get_vector(splats, j, NORMAL), normal)) > min_cosine))
    return count
