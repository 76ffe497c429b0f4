"""The planar z-buffers (faces) that cover a camera's field of view, and frustum culling.

Occlusion does not depend on lens distortion, so faces are undistorted: one for an ordinary lens or an orthophoto, and a
cube map for a fisheye or a panorama. A face's grid depends only on the camera, so a tile and the whole cloud are
rendered identically.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pixpoint.geometry.neighbours.tree import Tree, compute_squared_box_distance
from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.geometry.vectors import Vector, dot, get_vector, subtract
from pixpoint.geometry.views.projection import MAX_ANGLE, pack_lens, project
from pixpoint.scene import Camera, View

BLOCK = 64  # points per block, which kernels process in SIMD lanes

_MIN_CELLS = 1 << 17  # of all faces together; between these limits a cell is a pixel
_MAX_CELLS = 1 << 23
_MAX_SINGLE_FACE_ANGLE = math.radians(70)  # from the axis, for a single face
_SAMPLES = 65
_CUBE = [sign * np.roll(np.eye(3), shift, axis=1) for shift in range(3) for sign in (1, -1)]


class Face(NamedTuple):
    """A point (x, y, z) in the face's axes is in cell scale * (x, y) / z - (left, top); z = 1 if not `perspective`."""

    right: Vector
    down: Vector
    forward: Vector
    centre: Vector
    perspective: bool
    scale: float
    left: float
    top: float
    columns: int
    rows: int
    max_range: float


def build_faces(view: View, max_distance: float | None) -> list[Face]:
    perspective = view.camera.projection != "orthographic"
    max_range = float(max_distance) if max_distance and perspective else np.inf
    bounds = _compute_face_bounds(view.camera)
    area = sum(np.prod(high - low) for _, low, high in bounds)
    scale = math.sqrt(np.clip(area * view.camera.fx * view.camera.fy, _MIN_CELLS, _MAX_CELLS) / area)
    faces = []
    for rotation, low, high in bounds:
        right, down, forward, centre = map(tuple, np.vstack([rotation @ view.rotation, view.centre]).tolist())
        left, top = (np.floor(scale * low) - 1).tolist()
        columns, rows = (np.ceil(scale * high) + 1 - (left, top)).astype(int).tolist()
        faces.append(Face(right, down, forward, centre, perspective, scale, left, top, columns, rows, max_range))
    return faces


@lru_cache(maxsize=4096)
def _compute_face_bounds(camera: Camera) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Return, per face, its axes in the camera frame and the low and high corner of the image on it at z = 1."""
    if camera.projection == "orthographic":
        corners = np.array([[0, 0, camera.width, camera.width], [0, camera.height, 0, camera.height]])
        positions = np.linalg.solve([[camera.fx, camera.skew], [0, camera.fy]], corners - [[camera.cx], [camera.cy]])
        return [(np.eye(3), positions.min(axis=1), positions.max(axis=1))]
    angle = pack_lens(camera)[0][MAX_ANGLE]
    rotations, half = ([np.eye(3)], math.tan(max(angle, 1e-4))) if angle < _MAX_SINGLE_FACE_ANGLE else (_CUBE, 1.0)
    steps, step = np.linspace(-half, half, _SAMPLES, retstep=True)
    rays = np.stack(np.meshgrid(steps, steps, [1.0]), axis=-1).reshape(-1, 3)
    margin = step * max(camera.fx, camera.fy)
    bounds = []
    for rotation in rotations:
        uv = project(View("", camera, np.eye(3), np.zeros(3)), rays @ rotation)[0]
        in_image = rays[((uv > -margin) & (uv < np.add((camera.width, camera.height), margin))).all(axis=1), :2]
        if len(in_image):
            low, high = np.clip([in_image.min(axis=0) - step, in_image.max(axis=0) + step], -half, half)
            bounds.append((rotation, low, high))
    return bounds


@inline_kernel
def rotate_to_face(face: Face, a: Vector) -> Vector:
    return dot(face.right, a), dot(face.down, a), dot(face.forward, a)


@kernel
def find_blocks_in_frustum(tree: Tree, margin: np.ndarray, face: Face) -> np.ndarray:
    """Return (n, 2) first rows and sizes of blocks that cover all splats that may appear on `face`.

    `margin` is, per node, how far its splats extend beyond its box.
    """
    blocks = np.empty((1024, 2), np.int64)
    count = node = 0
    while node < len(tree.box):
        if _is_outside(face, tree.box, node, margin[node]):
            node = tree.skip[node]
            continue
        if tree.skip[node] == node + 1:
            if count + 1 >= len(blocks):
                blocks = np.concatenate((blocks, blocks))
            first = np.int64(tree.start[node])
            if count and blocks[count - 1, 0] + blocks[count - 1, 1] == first:
                added = min(tree.stop[node] - first, BLOCK - blocks[count - 1, 1])
                blocks[count - 1, 1] += added
                first += added
            if first < tree.stop[node]:
                blocks[count, 0] = first
                blocks[count, 1] = tree.stop[node] - first
                count += 1
        node += 1
    return blocks[:count]


@inline_kernel
def _is_outside(face: Face, box: np.ndarray, node: int, margin: float) -> bool:
    if compute_squared_box_distance(box, node, face.centre) > (face.max_range + margin) ** 2:
        return True
    low = subtract(get_vector(box, node, 0), face.centre)
    high = subtract(get_vector(box, node, 3), face.centre)
    return (
        _is_beyond(face, face.right, face.left, -1.0, low, high, margin)
        or _is_beyond(face, face.right, face.left + face.columns, 1.0, low, high, margin)
        or _is_beyond(face, face.down, face.top, -1.0, low, high, margin)
        or _is_beyond(face, face.down, face.top + face.rows, 1.0, low, high, margin)
    )


@inline_kernel
def _is_beyond(face: Face, axis: Vector, border: float, side: float, low: Vector, high: Vector, margin: float) -> bool:
    """Whether a box lies entirely outside the frustum plane through one of the face's borders."""
    slope = border / face.scale if face.perspective else 0.0
    min_distance = 0.0 if face.perspective else -side * border / face.scale
    for k in range(3):
        outward = side * (axis[k] - slope * face.forward[k])
        min_distance += min(outward * (low[k] - margin), outward * (high[k] + margin))
    return min_distance > 0
