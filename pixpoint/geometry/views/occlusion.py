"""Tests points against a face's z-buffer.

A point is occluded if its ray hits a surface clearly above the point's tangent plane. That test alone would pass the
back of a box near its edge, where the ray only cuts a corner. So a second ray goes to a position lifted off the plane
on the camera's side, which for a back face lies inside the box.
"""

import math

import numpy as np

from pixpoint.geometry.neighbours.neighbourhoods import NORMAL, SPREAD
from pixpoint.geometry.neighbours.tree import Tree
from pixpoint.geometry.surfaces.splats import NEIGHBOURS
from pixpoint.geometry.surfaces.wide_planes import (
    MAX_PATCH_POINTS,
    NOISE,
    TILT,
    estimate_normal_error,
    fit_wide_plane,
    is_fitted,
    is_flat,
)
from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.geometry.vectors import Vector, dot, get_vector, load_lane, store_lane, subtract, unsigned
from pixpoint.geometry.views.faces import BLOCK, Face, rotate_to_face

# Margins. All but the first are in widths of the point's ellipsoid, a width being about one point spacing.
_NOISE_MARGIN = 3.0  # in deviations of the point's plane; added to each height below
_HEIGHT = 0.3  # of an occluder above the plane
_LIFT = 1.15
_LIFTED_HEIGHT = 0.1  # of an occluder of the lifted position
_GAP = 0.3  # along the ray
_RETEST_HEIGHT = 3.0  # in splat lengths: a point occluded by less is retested with its wide plane

# Angles between the ray and the plane.
_EDGE_ON = 3.0  # in normal errors: a point at a smaller angle is retested with its wide plane
_SIDE_CONFIDENCE = 2.0  # in normal errors beyond _TILT_FLOOR: above it, the camera's side is known
_TILT_FLOOR = 0.006
_MIN_FACING = 0.005

# Slots of the lanes, with three values each. A probe is a column, a row and the nearness there.
_POSITION, _NORMAL, _SPREAD, _DIRECT, _LIFTED = range(0, 15, 3)
_FIT = 15  # tilt, noise, and the width of the ellipsoid
_RESULT = 18  # 1 or 0 for: on the face, visible, ambiguous
_SLOTS = 21


@kernel
def filter_occluded_points(
    face: Face, tree: Tree, splats: np.ndarray, planes: np.ndarray, blocks: np.ndarray, z_buffer: np.ndarray
) -> np.ndarray:
    """Return the rows that are on `face`, in range and not occluded. It fits missing wide `planes` as needed."""
    rows = np.empty(blocks[:, 1].sum() + 1, np.int32)
    lanes = np.ones(_SLOTS * BLOCK)
    patch = np.empty(MAX_PATCH_POINTS, np.int32)
    return rows[: _test_blocks(face, tree, splats, planes, blocks, z_buffer, lanes, patch, rows)]


@inline_kernel
def _test_blocks(
    face: Face,
    tree: Tree,
    splats: np.ndarray,
    planes: np.ndarray,
    blocks: np.ndarray,
    z_buffer: np.ndarray,
    lanes: np.ndarray,
    patch: np.ndarray,
    rows: np.ndarray,
) -> int:
    count = 0
    for block in range(len(blocks)):
        first = unsigned(blocks[block, 0])
        size = blocks[block, 1]
        for n in range(size):
            i = first + unsigned(n)
            store_lane(lanes, BLOCK, _POSITION, n, subtract(get_vector(tree.xyz, i, 0), face.centre))
            store_lane(lanes, BLOCK, _NORMAL, n, get_vector(splats, i, NORMAL))
            store_lane(lanes, BLOCK, _SPREAD, n, get_vector(splats, i, SPREAD))
        for n in range(BLOCK):
            _rotate_lane(face, lanes, n)
        for attempt in range(2):
            for n in range(BLOCK):
                _place_probes(face, lanes, n)
            for n in range(size):
                _read_depth(lanes, _DIRECT, n, z_buffer)
                _read_depth(lanes, _LIFTED, n, z_buffer)
            for n in range(BLOCK):
                _test_occlusion(face, lanes, n)
            if attempt or not _load_wide_planes(face, tree, splats, planes, first, size, lanes, patch):
                break
        for n in range(size):
            rows[unsigned(count)] = first + n
            count += int(lanes[(_RESULT + 1) * BLOCK + n] > 0)
    return count


@inline_kernel
def _load_wide_planes(
    face: Face,
    tree: Tree,
    splats: np.ndarray,
    planes: np.ndarray,
    first: int,
    size: int,
    lanes: np.ndarray,
    patch: np.ndarray,
) -> bool:
    """Replace the planes of the block's ambiguous points by wide planes. Return whether there were any."""
    any_ambiguous = False
    for n in range(size):
        if lanes[(_RESULT + 2) * BLOCK + n] > 0:
            i = first + unsigned(n)
            if not is_fitted(planes, i):
                fit_wide_plane(tree, splats, i, patch, planes)
            store_lane(lanes, BLOCK, _NORMAL, n, rotate_to_face(face, get_vector(planes, i, 0)))
            lanes[_FIT * BLOCK + n] = planes[i, TILT]
            lanes[(_FIT + 1) * BLOCK + n] = planes[i, NOISE]
            any_ambiguous = True
    return any_ambiguous


@inline_kernel
def _rotate_lane(face: Face, lanes: np.ndarray, n: int) -> None:
    spread = load_lane(lanes, BLOCK, _SPREAD, n)
    store_lane(lanes, BLOCK, _POSITION, n, rotate_to_face(face, load_lane(lanes, BLOCK, _POSITION, n)))
    store_lane(lanes, BLOCK, _NORMAL, n, rotate_to_face(face, load_lane(lanes, BLOCK, _NORMAL, n)))
    store_lane(lanes, BLOCK, _FIT, n, (estimate_normal_error(spread, NEIGHBOURS), spread[0], spread[1]))


@inline_kernel
def _project_to_grid(face: Face, position: Vector) -> tuple[float, float]:
    cells = face.scale / position[2] if face.perspective else face.scale
    return position[0] * cells - face.left, position[1] * cells - face.top


@inline_kernel
def _create_probe(face: Face, u: float, v: float) -> Vector:
    """Clamp (u, v) to the face. NaN becomes 0."""
    column = np.floor(u) if u > 0 else 0.0
    row = np.floor(v) if v > 0 else 0.0
    return min(column, face.columns - 1.0), min(row, face.rows - 1.0), 0.0


@inline_kernel
def _place_probes(face: Face, lanes: np.ndarray, n: int) -> None:
    """Orient the normal toward the camera, and find the cells of both probes."""
    position = load_lane(lanes, BLOCK, _POSITION, n)
    x, y, z = load_lane(lanes, BLOCK, _NORMAL, n)
    _, noise, width = load_lane(lanes, BLOCK, _FIT, n)
    facing = dot((x, y, z), position) if face.perspective else z
    normal = (-x, -y, -z) if facing > 0 else (x, y, z)
    cell = (position[2] if face.perspective else 1.0) * (1 / face.scale)
    offset = max(_LIFT * width, cell) + _NOISE_MARGIN * noise
    u, v = _project_to_grid(face, position)
    lifted = _project_to_grid(
        face, (position[0] + offset * normal[0], position[1] + offset * normal[1], position[2] + offset * normal[2])
    )
    on_face = (cell > 0) & (u >= 0) & (u < face.columns) & (v >= 0) & (v < face.rows)
    store_lane(lanes, BLOCK, _NORMAL, n, normal)
    store_lane(lanes, BLOCK, _DIRECT, n, _create_probe(face, u, v))
    store_lane(lanes, BLOCK, _LIFTED, n, _create_probe(face, lifted[0], lifted[1]))
    lanes[_RESULT * BLOCK + n] = on_face & (dot(position, position) <= face.max_range * face.max_range)


@inline_kernel
def _read_depth(lanes: np.ndarray, probe: int, n: int, z_buffer: np.ndarray) -> None:
    column, row, _ = load_lane(lanes, BLOCK, probe, n)
    lanes[(probe + 2) * BLOCK + n] = z_buffer[unsigned(row), unsigned(column)]


@inline_kernel
def _compute_hit_offset(face: Face, probe: Vector, position: Vector) -> Vector:
    """Return the vector from `position` to the z-buffer's surface in the probe's cell; NaN if the cell is empty."""
    column, row, nearness = probe
    z = 1 / nearness if face.perspective else -nearness
    z = z if nearness > (0.0 if face.perspective else -np.inf) else np.nan
    cell = (z if face.perspective else 1.0) * (1 / face.scale)
    return subtract(((column + 0.5 + face.left) * cell, (row + 0.5 + face.top) * cell, z), position)


@inline_kernel
def _test_occlusion(face: Face, lanes: np.ndarray, n: int) -> None:
    position = load_lane(lanes, BLOCK, _POSITION, n)
    normal = load_lane(lanes, BLOCK, _NORMAL, n)
    spread = load_lane(lanes, BLOCK, _SPREAD, n)
    tilt, noise, width = load_lane(lanes, BLOCK, _FIT, n)
    inverse = 1 / math.sqrt(dot(position, position))
    ray = (position[0] * inverse, position[1] * inverse, position[2] * inverse) if face.perspective else (0.0, 0.0, 1.0)
    facing = -dot(normal, ray)

    hit = _compute_hit_offset(face, load_lane(lanes, BLOCK, _DIRECT, n), position)
    gap = -dot(hit, ray)
    # At grazing angles the normal's error matters: a distant hit may be above the true plane.
    height = dot(hit, normal) + gap * max(max(tilt, _MIN_FACING) - facing, 0.0) - _NOISE_MARGIN * noise
    occluded = (gap > _GAP * width) & (height > _HEIGHT * width)

    hit = _compute_hit_offset(face, load_lane(lanes, BLOCK, _LIFTED, n), position)
    side_is_known = is_flat(spread) & (facing > _SIDE_CONFIDENCE * (tilt - _TILT_FLOOR))
    is_above = dot(hit, normal) - _NOISE_MARGIN * noise > _LIFTED_HEIGHT * width
    occluded |= side_is_known & is_above & (-dot(hit, ray) > _GAP * width)

    edge_on = is_flat(spread) & (facing < _EDGE_ON * tilt)
    is_marginal = occluded & (not height > _RETEST_HEIGHT * spread[2])
    on_face = lanes[_RESULT * BLOCK + n] > 0
    lanes[(_RESULT + 1) * BLOCK + n] = on_face & (not occluded)
    lanes[(_RESULT + 2) * BLOCK + n] = on_face & (edge_on | is_marginal)
