"""Rasterises the labels of visible points into a mask."""

import math

import numpy as np

from pixpoint.geometry.threads import kernel
from pixpoint.scene import NO_LABEL, Camera

_MAX_RADIUS = 0.02  # of the image's longer side, so that an isolated point labels no large area
_MAX_ORTHO_RADIUS = 20.0  # pixels, whatever the size of the window


def rasterize_labels(
    uv: np.ndarray, radii: np.ndarray, labels: np.ndarray, size: tuple[int, int], camera: Camera | None = None
) -> np.ndarray:
    """Return a mask in which each pixel has the label of the nearest point whose radius covers it.

    `uv` (n, 2) and `radii` are in pixels of the mask, whose `size` is (width, height). In a panorama, distances are
    spherical.
    """
    projection = camera.projection if camera else "pinhole"
    max_radius = _MAX_ORTHO_RADIUS if projection == "orthographic" else max(1.0, _MAX_RADIUS * max(size))
    radii = np.clip(radii, 0.71, max_radius).astype(np.float32)
    labels = np.ascontiguousarray(labels, np.uint8)
    if camera is None or projection != "spherical":
        return _rasterize_plane(uv.astype(np.float32), radii, labels, *size)
    scale_x = size[0] / camera.width
    scale_y = size[1] / camera.height
    period = size[0] if camera.wraps else math.tau * camera.fx * scale_x
    return _rasterize_sphere(
        uv.astype(np.float32), radii, labels, *size, float(period), camera.fy * scale_y, camera.cy * scale_y
    )


@kernel
def _rasterize_plane(uv: np.ndarray, radii: np.ndarray, labels: np.ndarray, width: int, height: int) -> np.ndarray:
    mask = np.full((height, width), NO_LABEL, np.uint8)
    best = np.full((height, width), np.inf, np.float32)
    for i in range(len(uv)):
        u = uv[i, 0] - 0.5
        v = uv[i, 1] - 0.5
        radius = radii[i]
        for row in range(max(0, math.ceil(v - radius)), min(height, math.floor(v + radius) + 1)):
            for column in range(max(0, math.ceil(u - radius)), min(width, math.floor(u + radius) + 1)):
                distance = (column - u) ** 2 + (row - v) ** 2
                if distance <= radius * radius and distance < best[row, column]:
                    best[row, column] = distance
                    mask[row, column] = labels[i]
    return mask


@kernel
def _rasterize_sphere(
    uv: np.ndarray, radii: np.ndarray, labels: np.ndarray, width: int, height: int, period: float, fy: float, cy: float
) -> np.ndarray:
    """`period` is the number of columns in 360°. Distances are haversines of the angle between two rays."""
    mask = np.full((height, width), NO_LABEL, np.uint8)
    best = np.full((height, width), np.inf, np.float32)
    for i in range(len(uv)):
        u, v = uv[i, 0] - 0.5, uv[i, 1] - 0.5
        max_distance = math.sin(radii[i] / fy / 2) ** 2
        for row in range(max(0, math.ceil(v - radii[i])), min(height, math.floor(v + radii[i]) + 1)):
            row_term = math.sin((row - v) / fy / 2) ** 2
            cosines = max(math.cos((row + 0.5 - cy) / fy) * math.cos((v + 0.5 - cy) / fy), 1e-12)
            half = period / math.pi * math.asin(math.sqrt(min(max(max_distance - row_term, 0.0) / cosines, 1.0)))
            for middle in (u - period, u + 0.0, u + period):
                for column in range(max(0, math.ceil(middle - half)), min(width, math.floor(middle + half) + 1)):
                    distance = row_term + cosines * math.sin((column - middle) * math.pi / period) ** 2
                    if distance < best[row, column]:
                        best[row, column] = distance
                        mask[row, column] = labels[i]
    return mask
