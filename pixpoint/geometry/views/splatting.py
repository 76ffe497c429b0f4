"""Renders splats into a face's z-buffer.

The buffer holds nearness: 1 / z in perspective and -z otherwise, which is linear across the image of a plane. Each
block of points is transposed into SIMD lanes first.
"""

import math

import numpy as np

from pixpoint.geometry.neighbours.neighbourhoods import LONGEST, NORMAL, OFFSET, RADIUS, SPREAD
from pixpoint.geometry.simd import LANE_COUNT, broadcast, get_lane_indices, load_simd, store_simd, where_less
from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.geometry.vectors import Vector, cross, dot, get_vector, load_lane, store_lane, subtract, unsigned
from pixpoint.geometry.views.faces import BLOCK, Face, rotate_to_face

_EXTENT = 1.6  # semi-axes of an ellipsoid, in standard deviations
_MIN_THICKNESS = 0.02  # of the length
# An ellipsoid is drawn behind its middle, by these multiples of its half depth along the ray and of its length.
_DEPTH_BIAS = 1.6
_LENGTH_BIAS = 0.1


@kernel
def render_depth(face: Face, xyz: np.ndarray, splats: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Return the nearness of the front splat per cell: (rows, columns rounded up to a multiple of LANE_COUNT)."""
    columns = (face.columns + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT
    memory = np.full(face.rows * columns + LANE_COUNT, -np.inf, np.float32)
    start = -np.int64(memory.ctypes.data // 4) % LANE_COUNT  # so that no span lies across two cache lines
    z_buffer = memory[start : start + face.rows * columns].reshape(face.rows, columns)
    _draw_blocks(face, xyz, splats, blocks, np.ones(12 * BLOCK), z_buffer)
    return z_buffer


@inline_kernel
def _draw_blocks(
    face: Face, xyz: np.ndarray, splats: np.ndarray, blocks: np.ndarray, lanes: np.ndarray, z_buffer: np.ndarray
) -> None:
    for block in range(len(blocks)):
        first = unsigned(blocks[block, 0])
        size = blocks[block, 1]
        for n in range(size):
            i = first + unsigned(n)
            store_lane(
                lanes,
                BLOCK,
                0,
                n,
                subtract(get_vector(xyz, i, 0), subtract(face.centre, get_vector(splats, i, OFFSET))),
            )
            store_lane(lanes, BLOCK, 3, n, get_vector(splats, i, NORMAL))
            store_lane(lanes, BLOCK, 6, n, get_vector(splats, i, LONGEST))
            store_lane(lanes, BLOCK, 9, n, get_vector(splats, i, SPREAD))
        for n in range(BLOCK):
            _project_ellipsoid(face, lanes, n)
        for n in range(size):
            if lanes[3 * BLOCK + n] < lanes[4 * BLOCK + n] and splats[first + unsigned(n), RADIUS] > 0:
                _fill_ellipse(lanes, n, z_buffer)


@inline_kernel
def _project_axis(face: Face, slope_x: float, slope_y: float, inverse_z: float, axis: Vector, size: float) -> Vector:
    """Return the change in column, row and nearness from a splat's centre to the end of `axis`."""
    step = size * inverse_z
    return (
        (axis[0] - slope_x * axis[2]) * step * face.scale,
        (axis[1] - slope_y * axis[2]) * step * face.scale,
        -axis[2] * step * inverse_z,
    )


@inline_kernel
def _project_ellipsoid(face: Face, lanes: np.ndarray, n: int) -> None:
    """Replace the splat in lane `n` by its ellipse in the z-buffer and the plane of its nearness."""
    x, y, z = rotate_to_face(face, load_lane(lanes, BLOCK, 0, n))
    normal = rotate_to_face(face, load_lane(lanes, BLOCK, 3, n))
    longest = rotate_to_face(face, load_lane(lanes, BLOCK, 6, n))
    thin, wide, long = load_lane(lanes, BLOCK, 9, n)
    inverse_z = 1 / z if face.perspective else 1.0
    slope_x = x * inverse_z if face.perspective else 0.0
    slope_y = y * inverse_z if face.perspective else 0.0
    a = _project_axis(face, slope_x, slope_y, inverse_z, normal, _EXTENT * max(thin, _MIN_THICKNESS * long))
    b = _project_axis(
        face, slope_x, slope_y, inverse_z, cross(normal, longest), _EXTENT * max(wide, _MIN_THICKNESS * long)
    )
    c = _project_axis(face, slope_x, slope_y, inverse_z, longest, _EXTENT * long)
    across = a[0], b[0], c[0]
    down = a[1], b[1], c[1]
    nearer = a[2], b[2], c[2]
    uu, uv, vv = dot(across, across), dot(across, down), dot(down, down)
    uw, vw = dot(across, nearer), dot(down, nearer)
    inverse = 1 / (uu * vv - uv * uv)
    slope_u = (uw * vv - vw * uv) * inverse
    slope_v = (vw * uu - uw * uv) * inverse
    thickness = math.sqrt(max(dot(nearer, nearer) - slope_u * uw - slope_v * vw, 0.0))
    nearness = (
        (inverse_z if face.perspective else -z) - _DEPTH_BIAS * thickness - _LENGTH_BIAS * long * inverse_z * inverse_z
    )
    u = x * inverse_z * face.scale - face.left - 0.5
    v = y * inverse_z * face.scale - face.top - 0.5
    left = max(np.ceil(u - math.sqrt(uu)), 0.0)
    right = min(np.floor(u + math.sqrt(uu)) + 1, face.columns)
    top = max(np.ceil(v - math.sqrt(vv)), 0.0)
    bottom = min(np.floor(v + math.sqrt(vv)) + 1, face.rows)
    usable = (inverse > 0) & (inverse_z > 0) & (left < right)
    usable &= (not face.perspective) | (z > 2 * _EXTENT * long)  # otherwise it encloses the camera
    store_lane(lanes, BLOCK, 0, n, (u, v, nearness))
    store_lane(lanes, BLOCK, 3, n, (top, bottom if usable else 0.0, left))
    store_lane(lanes, BLOCK, 6, n, (uu - uv * uv / vv, uv / vv, 1 / vv))
    store_lane(lanes, BLOCK, 9, n, (slope_u, slope_v, right))


@inline_kernel
def _fill_ellipse(lanes: np.ndarray, n: int, z_buffer: np.ndarray) -> None:
    u, v, nearness = load_lane(lanes, BLOCK, 0, n)
    top, bottom, left = load_lane(lanes, BLOCK, 3, n)
    widest, shear, flatness = load_lane(lanes, BLOCK, 6, n)
    slope_u, slope_v, right = load_lane(lanes, BLOCK, 9, n)
    steps = get_lane_indices()
    for start in range(int(left) & -LANE_COUNT, int(right), LANE_COUNT):
        across = steps + broadcast(start - u)
        down = broadcast(top - v)
        for row in range(int(top), int(bottom)):
            offset = across - down * broadcast(shear)
            squared_half_width = broadcast(widest) - down * down * broadcast(flatness * widest)
            value = broadcast(nearness) + across * broadcast(slope_u) + down * broadcast(slope_v)
            before = load_simd(z_buffer, row * z_buffer.shape[1] + start)
            nearer = where_less(before, value, value, before)
            store_simd(
                z_buffer,
                row * z_buffer.shape[1] + start,
                where_less(offset * offset, squared_half_width, nearer, before),
            )
            down = down + broadcast(1)
