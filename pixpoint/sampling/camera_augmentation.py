"""Training augmentations that simulate camera faults: missing views and pose noise."""

import numpy as np
from scipy.spatial.transform import Rotation

from pixpoint.preparation.tiles import TilePairs
from pixpoint.scene import Camera

_ORTHOPHOTO_FOCAL_PIXELS = 1000  # an orthophoto has no focal length, so it shifts as this lens would


def drop_cameras(pairs: TilePairs, probability: float, rng: np.random.Generator) -> TilePairs:
    """Drop each view with `probability`, and all views at once with the same probability."""
    if not probability:
        return pairs
    is_kept = _sample_kept_views(pairs, probability, rng)
    return pairs.subset(is_kept if rng.random() >= probability else np.zeros(len(pairs), bool))


def drop_views(pairs: TilePairs, probability: float, rng: np.random.Generator) -> TilePairs:
    """Drop each view with `probability`. A point that would lose all its views keeps the nearest."""
    if not probability:
        return pairs
    is_kept = _sample_kept_views(pairs, probability, rng)
    remaining_counts = np.bincount(pairs.point, is_kept)[pairs.point]
    return pairs.subset(is_kept | ((remaining_counts == 0) & (pairs.rank() == 0)))


def _sample_kept_views(pairs: TilePairs, probability: float, rng: np.random.Generator) -> np.ndarray:
    views, view = np.unique(pairs["view"], return_inverse=True)
    return (rng.random(len(views)) >= probability)[view]


def perturb_projections(position: np.ndarray, camera: Camera, degrees: float, rng: np.random.Generator) -> np.ndarray:
    """Return `position` under a random camera rotation, whose standard deviation per axis is `degrees`.

    Lens distortion is ignored, since it barely changes so small a shift.
    """
    if not degrees:
        return position
    size = np.array([camera.width, camera.height])
    focal = np.array([camera.fx, camera.fy])
    centre = np.array([camera.cx, camera.cy])
    rotation = Rotation.from_rotvec(rng.normal(0, degrees, 3), degrees=True)
    u, v = ((position * size - centre) / focal).T
    if camera.projection == "orthographic":
        pixels = position * size + rotation.as_rotvec()[:2] * _ORTHOPHOTO_FOCAL_PIXELS
    elif camera.projection == "spherical":
        rays = np.column_stack([np.sin(u) * np.cos(v), np.sin(v), np.cos(u) * np.cos(v)])
        x, y, z = rotation.apply(rays).T
        pixels = np.column_stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))]) * focal + centre
    else:
        rays = rotation.apply(np.column_stack([u, v, np.ones(len(position))]))
        pixels = rays[:, :2] / np.maximum(rays[:, 2:], 1e-3) * focal + centre
    if camera.wraps:
        pixels[:, 0] %= camera.width
    return np.clip(pixels / size, 0, 1 - 1e-6)
