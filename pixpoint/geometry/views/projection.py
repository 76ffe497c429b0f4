"""Projects points to pixels through every supported lens model.

pycolmap cannot replace this: it lacks skew, a fourth radial term and Mei's model.
"""

import math
from functools import lru_cache

import numpy as np

from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.geometry.vectors import Vector, dot, get_vector, load_lane, store_lane, subtract, unsigned
from pixpoint.scene import Camera, View

EQUIDISTANT, MEI, FOV, SPHERICAL, WRAPPING, ORTHOGRAPHIC = range(6)
_CURVES = {"equidistant": EQUIDISTANT, "mei": MEI, "fov": FOV, "spherical": SPHERICAL, "orthographic": ORTHOGRAPHIC}

Curve = tuple[int, float] | None  # None for a pinhole, whose kernels then compile without the others
Lens = tuple[float, ...]  # packed for kernels, with these indices:
WIDTH, HEIGHT, FX, FY, CX, CY, SKEW, MAX_RADIUS, MAX_ANGLE = range(9)
_RADIAL, _RATIONAL, _TANGENTIAL, _PRISM, _SIZE = 9, 13, 16, 18, 20

_FIELD_MARGIN = 1.3  # leaves room for skew and for the distortion that is not radial
_NOMINAL_FOCAL = 1000.0  # pixels
_LANES = 64


@lru_cache(maxsize=4096)
def pack_lens(camera: Camera) -> tuple[Lens, Curve]:
    lens = np.zeros(_SIZE)
    lens[:MAX_RADIUS] = camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy, camera.skew
    curve = None
    if camera.projection != "pinhole":
        curve = WRAPPING if camera.wraps else _CURVES[camera.projection], float(camera.bend)
    terms = {_RADIAL: camera.radial, _RATIONAL: camera.rational, _TANGENTIAL: camera.tangential, _PRISM: camera.prism}
    for start, values in terms.items():
        lens[start : start + len(values)] = values
    if camera.projection in ("spherical", "orthographic"):
        lens[MAX_RADIUS], lens[MAX_ANGLE] = np.inf, np.pi
    else:
        lens[MAX_RADIUS], lens[MAX_ANGLE] = _compute_valid_field(tuple(lens.tolist()), curve)
    return tuple(lens.tolist()), curve


@inline_kernel
def _compute_curved_scale(curve: tuple[int, float], x: float, y: float, z: float) -> float:
    """Return the factor that maps (x, y) to the undistorted image plane, or -1 behind the lens."""
    kind, bend = curve
    if kind == ORTHOGRAPHIC:
        return 1.0
    side = math.sqrt(x * x + y * y)
    if kind == EQUIDISTANT:
        if side > 1e-12 * abs(z):
            return math.atan2(side, z) / side
        return 1.0 / z if z > 0 else -1.0
    if z <= 0:
        return -1.0
    if kind == MEI:
        return 1.0 / (z + bend * math.sqrt(side * side + z * z))
    omega = max(bend, 1e-6)
    side = max(side, 1e-12 * z)
    return math.atan(2 * side / z * math.tan(omega / 2)) / (omega * side)


@inline_kernel
def _compute_plane_scale(curve: Curve, x: float, y: float, z: float) -> float:
    if curve is None:
        return 1.0 / z if z > 0 else -1.0
    return _compute_curved_scale(curve, x, y, z)


@inline_kernel
def _compute_radial_factor(lens: Lens, r2: float) -> float:
    k, d = _RADIAL, _RATIONAL
    above = 1 + r2 * (lens[k] + r2 * (lens[k + 1] + r2 * (lens[k + 2] + r2 * lens[k + 3])))
    below = 1 + r2 * (lens[d] + r2 * (lens[d + 1] + r2 * lens[d + 2]))
    return above / below


@kernel
def _compute_valid_field(lens: Lens, curve: Curve) -> tuple[float, float]:
    """Return the radius and angle at which the model leaves the image or stops being monotonic."""
    corner = math.hypot(
        max(lens[CX], lens[WIDTH] - lens[CX]) / lens[FX], max(lens[CY], lens[HEIGHT] - lens[CY]) / lens[FY]
    )
    radius = angle = max_distorted = 0.0
    for step in range(1, 31400):
        trial = step * 1e-4
        scale = _compute_plane_scale(curve, math.sin(trial), 0.0, math.cos(trial))
        undistorted = scale * math.sin(trial)
        distorted = undistorted * _compute_radial_factor(lens, undistorted * undistorted)
        if scale < 0 or distorted <= max_distorted or distorted > _FIELD_MARGIN * corner:
            break
        radius = undistorted
        angle = trial
        max_distorted = distorted
    return radius, angle


@inline_kernel
def _project_to_sphere(lens: Lens, wraps: bool, x: float, y: float, z: float) -> tuple[float, float]:
    """Columns are modulo 360° from the left edge, since a scanner's panorama may start at any bearing."""
    period = lens[WIDTH] if wraps else lens[FX] * math.tau
    column = (lens[CX] + lens[FX] * math.atan2(x, z)) % period
    row = lens[CY] + lens[FY] * math.atan2(y, math.sqrt(x * x + z * z))
    # The seam and the poles belong to the image, also after rounding to float32.
    just_inside = 1 - 2e-7
    if -1e-3 < row < lens[HEIGHT] + 1e-3:
        row = min(max(row, 0.0), lens[HEIGHT] * just_inside)
    return min(column, period * just_inside), row


@inline_kernel
def to_pixel(lens: Lens, curve: Curve, x: float, y: float, z: float) -> tuple[float, float]:
    """Return the pixel of a point in the camera frame; NaN outside the lens model's valid range."""
    if curve is not None:  # noqa: SIM102 (numba prunes only a plain test for None)
        if curve[0] == SPHERICAL or curve[0] == WRAPPING:
            return _project_to_sphere(lens, curve[0] == WRAPPING, x, y, z)
    scale = _compute_plane_scale(curve, x, y, z)
    a, b = x * scale, y * scale
    r2 = a * a + b * b
    factor = np.nan if (scale < 0) | (r2 > lens[MAX_RADIUS] ** 2) else _compute_radial_factor(lens, r2)
    p1, p2 = lens[_TANGENTIAL], lens[_TANGENTIAL + 1]
    across = a * factor + 2 * p1 * a * b + p2 * (r2 + 2 * a * a) + lens[_PRISM] * r2
    down = b * factor + 2 * p2 * a * b + p1 * (r2 + 2 * b * b) + lens[_PRISM + 1] * r2
    return lens[CX] + lens[FX] * across + lens[SKEW] * down, lens[CY] + lens[FY] * down


@kernel
def _project_all(lens: Lens, curve: Curve, points: np.ndarray) -> np.ndarray:
    uv = np.empty((len(points), 2))
    for i in range(len(points)):
        uv[i, 0], uv[i, 1] = to_pixel(lens, curve, points[i, 0], points[i, 1], points[i, 2])
    return uv


def to_camera(view: View, xyz: np.ndarray) -> np.ndarray:
    return (np.asarray(xyz, np.float64) - view.centre) @ view.rotation.T


def to_pixels(camera: Camera, points: np.ndarray) -> np.ndarray:
    """Return (column, row) of the (n, 3) `points` in the camera frame."""
    return _project_all(*pack_lens(camera), points)


def project(view: View, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (column, row) of the world points `xyz`, and which are inside the image. Occlusion is not tested."""
    uv = to_pixels(view.camera, to_camera(view, xyz))
    return uv, (uv[:, 0] >= 0) & (uv[:, 1] >= 0) & (uv[:, 0] < view.camera.width) & (uv[:, 1] < view.camera.height)


def project_rows(view: View, xyz: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `rows` of `xyz` that are inside the image, with their pixels and distances as float32."""
    pose = tuple(map(tuple, np.vstack([view.rotation, view.centre]).astype(float).tolist()))
    kept = np.empty(len(rows), np.int32)
    uv = np.empty((len(rows), 2), np.float32)
    distance = np.empty(len(rows), np.float32)
    count = _project_rows(*pack_lens(view.camera), pose, xyz, rows, np.ones(3 * _LANES), kept, uv, distance)
    if view.camera.projection == "orthographic":
        distance[:] = get_nominal_distance(view.camera)
    return kept[:count], uv[:count], distance[:count]


@inline_kernel
def _project_rows(
    lens: Lens,
    curve: Curve,
    pose: tuple[Vector, ...],
    xyz: np.ndarray,
    rows: np.ndarray,
    lanes: np.ndarray,
    kept: np.ndarray,
    uv: np.ndarray,
    distance: np.ndarray,
) -> int:
    right, down, forward, centre = pose
    count = unsigned(0)
    for first in range(0, len(rows), _LANES):
        size = min(_LANES, len(rows) - first)
        for n in range(size):
            store_lane(lanes, _LANES, 0, n, subtract(get_vector(xyz, unsigned(rows[first + n]), 0), centre))
        for n in range(_LANES):
            ray = load_lane(lanes, _LANES, 0, n)
            u, v = to_pixel(lens, curve, dot(right, ray), dot(down, ray), dot(forward, ray))
            # Round to float32 before the bounds test, since rounding can reach the border.
            store_lane(
                lanes, _LANES, 0, n, (np.float64(np.float32(u)), np.float64(np.float32(v)), math.sqrt(dot(ray, ray)))
            )
        for n in range(size):
            u, v, length = load_lane(lanes, _LANES, 0, n)
            kept[count] = rows[first + n]
            uv[count, 0], uv[count, 1] = u, v
            distance[count] = length
            count += unsigned((u >= 0) & (u < lens[WIDTH]) & (v >= 0) & (v < lens[HEIGHT]))
    return count


def compute_camera_distances(view: View, xyz: np.ndarray) -> np.ndarray:
    """Return the distances of the (n, 3) world points from the camera centre."""
    if view.camera.projection == "orthographic":
        return np.full(len(xyz), get_nominal_distance(view.camera))
    return np.linalg.norm(xyz - view.centre, axis=1)


def get_nominal_distance(orthophoto: Camera) -> float:
    """Return the distance at which a lens of _NOMINAL_FOCAL pixels has the orthophoto's ground resolution."""
    return _NOMINAL_FOCAL / orthophoto.fx


def compute_pixels_per_unit(camera: Camera, distance: np.ndarray) -> np.ndarray:
    """Return the size in pixels of a unit length that faces the camera at each `distance`.

    In a panorama this holds along columns; rows are stretched toward the poles.
    """
    if camera.projection == "orthographic":
        return np.full_like(distance, camera.fx)
    return camera.fx / distance
