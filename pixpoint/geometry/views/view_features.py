"""Features of a point-pixel correspondence: DeepViewAgg's viewing conditions and DeepChoice's view quality.

docs/methods.md gives the formulas.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pixpoint.geometry.neighbours.neighbourhoods import COLUMNS, NORMAL, RADIUS, compute_shape_features, fit_ellipsoids
from pixpoint.geometry.neighbours.search import map_neighbourhoods
from pixpoint.geometry.neighbours.tree import Tree
from pixpoint.geometry.threads import kernel
from pixpoint.geometry.views.pairs import Pairs
from pixpoint.geometry.views.projection import get_nominal_distance
from pixpoint.paging import allocate_zeros, map_chunks
from pixpoint.scene import View

NEIGHBOURS = 50
CONDITIONS = ("depth", "linearity", "planarity", "scattering", "orientation", "row", "density", "unoccluded")
CUES = ("angle", "distance", "contrast", "blur", "snr", "saturation")


def describe_pairs(
    tree: Tree,
    pairs: Pairs,
    views: Sequence[View],
    given_normals: np.ndarray | None,
    voxel: float,
    max_distance: float,
) -> dict[str, np.ndarray]:
    """Return the arrays that `compute_viewing_conditions` and `compute_view_quality` read, besides `xyz`.

    The points of `pairs` are the first input rows of `tree`. Values that follow from a point or a view are not stored
    per pair.
    """
    normal, shape, density, shared = _describe_neighbourhoods(tree, pairs, len(views), voxel)
    if given_normals is not None:
        normal = map_chunks(_merge_normals, normal, given_normals)
    nominal_distances = [
        get_nominal_distance(view.camera) if view.camera.projection == "orthographic" else 0 for view in views
    ]
    return {
        "normal": normal,
        "shape": shape,
        "density": density,
        "pair_view": map_chunks(lambda chunk: chunk.astype(np.min_scalar_type(len(views))), pairs["view"]),
        "pair_position": pairs["position"],
        "pair_image_cues": pairs["image_cues"],
        "pair_shared": shared,
        "view_centre": np.array([view.centre for view in views]).reshape(-1, 3),
        "view_ray": np.array([view.rotation[2] for view in views]).reshape(-1, 3)
        * np.array(nominal_distances)[:, None],
        "max_distance": np.array([max_distance], float),
    }


def compute_viewing_conditions(arrays: Mapping[str, np.ndarray], pairs: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (pairs, CONDITIONS) float16 for the rows `pairs`, whose point rows are `points`."""
    distance, cosine, parallel = _compute_rays(arrays, pairs, points)
    conditions = np.empty((len(pairs), len(CONDITIONS)), np.float16)
    conditions[:, 0] = np.minimum(distance / (arrays["max_distance"] + 1e-4), 1)
    conditions[:, 1:4] = np.take(arrays["shape"], points, axis=0)
    conditions[:, 4] = cosine
    # The row in an orthophoto's window is arbitrary, so it is replaced by a constant.
    conditions[:, 5] = np.where(parallel, 0.5, arrays["pair_position"][pairs, 1])
    conditions[:, 6] = arrays["density"][points]
    conditions[:, 7] = (1.0 + arrays["pair_shared"][pairs]) / (NEIGHBOURS + 1)
    return conditions


def compute_view_quality(arrays: Mapping[str, np.ndarray], pairs: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (pairs, CUES) float16 for the rows `pairs`, whose point rows are `points`."""
    distance, cosine, _ = _compute_rays(arrays, pairs, points)
    cues = np.empty((len(pairs), len(CUES)), np.float16)
    cues[:, 0] = np.arccos(cosine) / (np.pi / 2)
    cues[:, 1] = np.minimum(distance / arrays["max_distance"], 1)
    cues[:, 2:] = np.take(arrays["pair_image_cues"], pairs, axis=0)
    return cues


def _compute_rays(arrays: Mapping[str, np.ndarray], pairs: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each ray's length, its absolute cosine to the point's normal, and whether it is orthographic."""
    view = arrays["pair_view"][pairs]
    parallel = np.take(arrays["view_ray"].any(axis=1), view)
    rays = np.take(arrays["xyz"], points, axis=0) - np.take(arrays["view_centre"], view, axis=0)
    rays[parallel] = arrays["view_ray"][view[parallel]]
    distance = np.sqrt(np.einsum("ij,ij->i", rays, rays))
    normals = np.take(arrays["normal"], points, axis=0).astype(np.float64)
    along = np.einsum("ij,ij->i", rays, normals)
    # A float16 normal's length is up to 0.0005 off 1, which would put a head-on ray at 2 degrees.
    lengths = distance * np.sqrt(np.einsum("ij,ij->i", normals, normals))
    return distance, np.minimum(np.abs(along) / np.maximum(lengths, 1e-12), 1), parallel


def _merge_normals(estimated: np.ndarray, given: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(given, axis=1, keepdims=True)
    return np.where(length > 0.5, given / np.maximum(length, 0.5), estimated).astype(estimated.dtype)


def _describe_neighbourhoods(tree: Tree, pairs: Pairs, view_count: int, voxel: float) -> tuple[np.ndarray, ...]:
    """Return normal, shape and density per point, and per pair the number of neighbours visible in its view."""
    count = len(pairs.start) - 1
    normal, shape, density = (allocate_zeros((count, *columns), np.float16) for columns in [(3,), (3,), ()])
    shared = allocate_zeros(len(pairs.by_view), np.uint8)

    def describe_chunk(first: int, neighbours: np.ndarray) -> None:
        ellipsoids, points = (
            np.empty((len(neighbours), COLUMNS), np.float32),
            tree.order[first : first + len(neighbours)],
        )
        fit_ellipsoids(tree.xyz, first, neighbours, ellipsoids)
        _count_shared(points, neighbours, tree.order, pairs.start, pairs["view"], view_count, shared)
        ellipsoids, points = ellipsoids[points < count], points[points < count]
        area = np.pi * ellipsoids[:, RADIUS] ** 2
        normal[points], shape[points] = ellipsoids[:, NORMAL : NORMAL + 3], compute_shape_features(ellipsoids)
        density[points] = np.where(area > 0, np.minimum((NEIGHBOURS + 1) * voxel**2 / (area + 1e-30), 1000), 1)

    map_neighbourhoods(tree, NEIGHBOURS, describe_chunk)
    return normal, shape, density, shared


@kernel
def _count_shared(
    points: np.ndarray,
    neighbours: np.ndarray,
    order: np.ndarray,
    start: np.ndarray,
    view: np.ndarray,
    view_count: int,
    shared: np.ndarray,
) -> None:
    counts, count = np.zeros(view_count, np.int32), len(start) - 1
    for n in range(len(points)):
        i = points[n]
        if i >= count or start[i] == start[i + 1]:
            continue
        for pair in range(start[i], start[i + 1]):
            counts[view[pair]] = 0
        for k in range(neighbours.shape[1]):
            j = order[neighbours[n, k]]
            if j < count:
                for pair in range(start[j], start[j + 1]):
                    counts[view[pair]] += 1
        for pair in range(start[i], start[i + 1]):
            shared[pair] = counts[view[pair]]
