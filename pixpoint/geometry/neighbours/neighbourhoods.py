"""Principal axes of each point's nearest neighbours: normals, shape and spacing."""

import math

import numpy as np

from pixpoint.geometry.neighbours.search import query_nearest
from pixpoint.geometry.neighbours.tree import Tree
from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.geometry.vectors import Vector, cross, dot, get_vector, load_lane, store_lane, subtract, unsigned
from pixpoint.paging import subsample_evenly

# Columns of an ellipsoid. Axes are unit vectors of arbitrary sign.
OFFSET = 0  # from the point to its neighbours' mean
NORMAL = 3  # the thinnest axis
LONGEST = 6
SPREAD = 9  # standard deviations along the axes, thinnest first
RADIUS = 12  # to the farthest neighbour
COLUMNS = 13

_BLOCK = 64
_SPACING_NEIGHBOURS = 13


def compute_shape_features(ellipsoids: np.ndarray) -> np.ndarray:
    """Return (n, 3) linearity, planarity and scattering."""
    thin = ellipsoids[:, SPREAD]
    middle = ellipsoids[:, SPREAD + 1]
    long = ellipsoids[:, SPREAD + 2] + 1e-6
    return np.stack([long - middle, middle - thin, thin], axis=1) / long[:, None]


def estimate_spacing(tree: Tree) -> float:
    return compute_median_spacing(compute_spacings(find_neighbour_distances(tree, subsample_evenly(tree.xyz, 10_000))))


def find_neighbour_distances(tree: Tree, xyz: np.ndarray) -> np.ndarray:
    """Return the (n, 13) ascending distances to the nearest points; infinite where the tree has too few."""
    distances = np.linalg.norm(tree.xyz[query_nearest(tree, xyz, _SPACING_NEIGHBOURS)] - xyz[:, None], axis=2)
    return np.pad(distances, ((0, 0), (0, _SPACING_NEIGHBOURS - distances.shape[1])), constant_values=np.inf)


def compute_spacings(distances: np.ndarray) -> np.ndarray:
    """For each row of `find_neighbour_distances`, return the step of a square grid with the same density."""
    counts = np.isfinite(distances).sum(axis=1)
    return distances[np.arange(len(distances)), counts - 1] * np.sqrt(math.pi / counts)


def compute_median_spacing(spacings: np.ndarray) -> float:
    """Return the median of `spacings`, excluding the zeros of coincident points."""
    return float(np.median(spacings[spacings > 0])) if spacings.any() else 0.0


def fit_ellipsoids(xyz: np.ndarray, first: int, neighbours: np.ndarray, ellipsoids: np.ndarray) -> None:
    """Fill a row of `ellipsoids` for each row of `neighbours`, which belong to the points from `first` on."""
    fit_row_ellipsoids(xyz, np.arange(first, first + len(neighbours), dtype=np.int32), neighbours, ellipsoids)


@kernel
def fit_row_ellipsoids(xyz: np.ndarray, rows: np.ndarray, neighbours: np.ndarray, ellipsoids: np.ndarray) -> None:
    """Like `fit_ellipsoids`, for any `rows`. A row of `neighbours` may be terminated by -1."""
    lanes = np.zeros(9 * _BLOCK)  # structure of arrays for a block of points, so that the algebra vectorises
    for start in range(0, len(neighbours), _BLOCK):
        size = min(_BLOCK, len(neighbours) - start)
        for n in range(size):
            row = unsigned(start + n)
            radius, offset, upper, lower = _compute_moments(
                xyz, get_vector(xyz, unsigned(rows[row]), 0), neighbours[row]
            )
            ellipsoids[row, OFFSET], ellipsoids[row, OFFSET + 1], ellipsoids[row, OFFSET + 2] = offset
            ellipsoids[row, RADIUS] = radius
            store_lane(lanes, _BLOCK, 0, n, upper)
            store_lane(lanes, _BLOCK, 3, n, lower)
        _solve_block(lanes)
        for n in range(size):
            for column in range(9):
                ellipsoids[start + n, NORMAL + column] = lanes[column * _BLOCK + n]


@inline_kernel
def fit_plane(xyz: np.ndarray, origin: Vector, rows: np.ndarray) -> tuple[Vector, Vector]:
    """Return the normal of the `rows` near `origin`, and their standard deviations in ascending order."""
    _, _, (xx, xy, xz), (yy, yz, zz) = _compute_moments(xyz, origin, rows)
    normal, _, variances = _compute_principal_axes((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))
    return normal, _compute_deviations(variances)


@inline_kernel
def _compute_moments(xyz: np.ndarray, origin: Vector, rows: np.ndarray) -> tuple[float, Vector, Vector, Vector]:
    """Return the distance from `origin` to the last row, the mean offset, and the covariance's upper triangle."""
    mx = my = mz = xx = xy = xz = yy = yz = zz = x = y = z = 0.0
    count = 0
    while count < len(rows) and rows[count] >= 0:
        x, y, z = subtract(get_vector(xyz, unsigned(rows[count]), 0), origin)
        mx, my, mz = mx + x, my + y, mz + z
        xx, xy, xz = xx + x * x, xy + x * y, xz + x * z
        yy, yz, zz = yy + y * y, yz + y * z, zz + z * z
        count += 1
    weight = 1 / count
    mx, my, mz = mx * weight, my * weight, mz * weight
    upper = xx * weight - mx * mx, xy * weight - mx * my, xz * weight - mx * mz
    lower = yy * weight - my * my, yz * weight - my * mz, zz * weight - mz * mz
    return math.sqrt(x * x + y * y + z * z), (mx, my, mz), upper, lower


@inline_kernel
def _compute_deviations(variances: Vector) -> Vector:
    return math.sqrt(max(variances[0], 0.0)), math.sqrt(max(variances[1], 0.0)), math.sqrt(max(variances[2], 0.0))


@inline_kernel
def _solve_block(lanes: np.ndarray) -> None:
    for n in range(_BLOCK):
        (xx, xy, xz) = load_lane(lanes, _BLOCK, 0, n)
        (yy, yz, zz) = load_lane(lanes, _BLOCK, 3, n)
        normal, longest, variances = _compute_principal_axes((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))
        store_lane(lanes, _BLOCK, 0, n, normal)
        store_lane(lanes, _BLOCK, 3, n, longest)
        store_lane(lanes, _BLOCK, 6, n, _compute_deviations(variances))


@inline_kernel
def _normalise_vector(a: Vector, fallback: Vector) -> Vector:
    square = dot(a, a)
    scale = 1 / math.sqrt(square)
    return (a[0] * scale, a[1] * scale, a[2] * scale) if square > 1e-280 else fallback


@inline_kernel
def _select_longer(a: Vector, b: Vector) -> Vector:
    return a if dot(a, a) >= dot(b, b) else b


@inline_kernel
def _compute_principal_axes(x: Vector, y: Vector, z: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the shortest and longest axis of the covariance matrix with rows x, y, z, and ascending eigenvalues.

    The eigenvalue farthest from the other two is well conditioned, even on a line or a plane. Newton's method finds it,
    its axis follows, and the other two solve the 2 x 2 problem orthogonal to it. Unlike LAPACK, this vectorises across
    points.
    """
    mean = (x[0] + y[1] + z[2]) / 3
    a, b, c = (x[0] - mean, x[1], x[2]), (y[0], y[1] - mean, y[2]), (z[0], z[1], z[2] - mean)
    square = (dot(a, a) + dot(b, b) + dot(c, c)) / 6
    determinant = dot(a, cross(b, c))
    size = math.sqrt(square)
    ratio = min(abs(determinant) / (square * size), 2.0) if square * size > 0 else 0.0
    root = 1.7320508 + ratio * (0.1629 - 0.01447 * ratio)  # of t³ - 3t = ratio
    for _ in range(2):
        root -= (root * (root * root - 3) - ratio) / (3 * root * root - 3)
    isolated = math.copysign(root * size, determinant)
    a, b, c = (a[0] - isolated, a[1], a[2]), (b[0], b[1] - isolated, b[2]), (c[0], c[1], c[2] - isolated)
    best = _select_longer(_select_longer(cross(a, b), cross(b, c)), cross(c, a))
    axis = _normalise_vector(best, (0.0, 0.0, 1.0))
    u = _normalise_vector(cross(axis, (1.0, 0.0, 0.0) if abs(axis[0]) < 0.7 else (0.0, 1.0, 0.0)), axis)
    v = cross(axis, u)
    moved_u = (dot(x, u), dot(y, u), dot(z, u))
    moved_v = (dot(x, v), dot(y, v), dot(z, v))
    middle = (dot(u, moved_u) + dot(v, moved_v)) / 2
    half = (dot(u, moved_u) - dot(v, moved_v)) / 2
    mixed = dot(u, moved_v)
    gap = math.sqrt(half * half + mixed * mixed)
    of_u, of_v = (half + gap, mixed) if half >= 0 else (mixed, gap - half)
    wider = _normalise_vector((of_u * u[0] + of_v * v[0], of_u * u[1] + of_v * v[1], of_u * u[2] + of_v * v[2]), u)
    if isolated > 0:
        return cross(axis, wider), axis, (middle - gap, middle + gap, mean + isolated)
    return axis, wider, (mean + isolated, middle - gap, middle + gap)
