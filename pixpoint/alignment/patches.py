"""Scores how well point attributes explain an image, for a given rotation of the camera.

The image is divided into cells, and the cells that contain points into patches of about a hundred. In each patch, the
image colours are regressed on the point attributes. So the sign of an edge does not matter, and lidar intensity serves
as well as colour. Rotating a camera about its centre does not change visibility, so the regressors are fixed and only
the image is resampled.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from pixpoint.alignment.point_attributes import RenderedPoints
from pixpoint.geometry.threads import inline_kernel, kernel
from pixpoint.geometry.views.projection import to_pixels
from pixpoint.scene import Camera

PIXELS_PER_CELL = 2
_MIN_CELLS = 64  # in a patch, which has fewer than twice as many
_TREND_TERMS = 3  # a plane, since smooth shading is no evidence of alignment
_ATTRIBUTE_NOISE = 0.1  # an attribute with less variance in a patch is down-weighted
_IMAGE_NOISE = 0.02  # in log brightness; a patch with less contrast is down-weighted
_BLUR = 0.4  # cells


@dataclass(frozen=True)
class Patches:
    camera: Camera
    rays: np.ndarray  # (patches * cells, 3), in the camera's frame
    basis: np.ndarray  # (patches, terms, cells): orthogonal regressors, the trend's first
    channels: np.ndarray  # (3, rows, columns): brightness and two hues

    @property
    def directions(self) -> np.ndarray:
        """The (patches, 3) mean ray of each patch."""
        return self.rays.reshape(len(self.basis), -1, 3).mean(axis=1)

    def compute_scores(self, rotation: np.ndarray) -> np.ndarray:
        """Return, per patch, the mutual information of attributes and image under the (3, 3) `rotation`."""
        camera = self.camera
        uv = to_pixels(camera, self.rays @ np.ascontiguousarray(rotation.T))
        scale_x, scale_y = self.channels.shape[2] / camera.width, self.channels.shape[1] / camera.height
        return _score_patches(self.channels, uv, scale_x, scale_y, camera.wraps, self.basis)


def make_patches(points: RenderedPoints, image: np.ndarray, cell: float, max_cells: int) -> Patches | None:
    """`cell` is the cell size in calibrated pixels. Return None if too few cells contain a point."""
    camera = points.view.camera
    columns, rows = (points.uv // cell).astype(np.int64).T
    cell_index = rows * (int(camera.width / cell) + 1) + columns
    counts = np.bincount(cell_index)
    filled = np.flatnonzero(counts)
    if len(filled) < _MIN_CELLS:
        return None

    def average_per_cell(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(cell_index, column)[filled] for column in values.T]) / counts[filled, None]

    uv = average_per_cell(points.uv)
    members = _split_evenly(uv)
    members = members[np.random.default_rng(0).permutation(len(members))[: max_cells // members.shape[1] + 1]]
    basis = _build_regressors(uv[members], average_per_cell(points.attributes)[members])
    return Patches(
        camera, average_per_cell(points.rays)[members.ravel()], basis, _compute_channels(image, camera, cell)
    )


def _split_evenly(uv: np.ndarray) -> np.ndarray:
    """Return (patches, cells) indices by median splits of the longer side. Sparse areas get larger patches."""
    halvings = int(math.log2(len(uv) / _MIN_CELLS))
    count = len(uv) >> halvings << halvings
    members = np.random.default_rng(0).permutation(len(uv))[None, :count]
    for _ in range(halvings):
        u, v = uv[members, 0], uv[members, 1]
        along = np.where((u.std(axis=1) > v.std(axis=1))[:, None], u, v)
        order = along.argpartition(members.shape[1] // 2, axis=1)
        members = np.take_along_axis(members, order, axis=1).reshape(2 * len(members), -1)
    return members


def _build_regressors(uv: np.ndarray, attributes: np.ndarray) -> np.ndarray:
    """`uv` is (patches, cells, 2). Attributes with little variance are shrunk, as in ridge regression."""
    plane = np.concatenate([np.ones_like(uv[..., :1]), uv - uv.mean(axis=1, keepdims=True)], axis=2)
    trend = np.linalg.qr(plane)[0]
    residual = attributes - trend @ (trend.transpose(0, 2, 1) @ attributes)
    energy, axes = np.linalg.eigh(residual.transpose(0, 2, 1) @ residual)
    shrunk = residual @ axes / np.sqrt(energy + _ATTRIBUTE_NOISE * uv.shape[1])[:, None]
    return np.ascontiguousarray(np.concatenate([trend, shrunk], axis=2).transpose(0, 2, 1), np.float32)


def _compute_channels(image: np.ndarray, camera: Camera, cell: float) -> np.ndarray:
    """Return log brightness and two hues, which makes the score independent of illumination."""
    width = max(2, min(image.shape[1], round(PIXELS_PER_CELL * camera.width / cell)))
    height = max(2, round(image.shape[0] * width / image.shape[1]))
    small = np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BOX), np.float32)
    red, green, blue = np.log(small.transpose(2, 0, 1) + 20)
    brightness = (red + green + blue) / 3
    blur = _BLUR * cell * width / camera.width
    return gaussian_filter(np.stack([brightness, red - blue, green - brightness]), (0, blur, blur))


@kernel
def _score_patches(
    channels: np.ndarray, uv: np.ndarray, scale_x: float, scale_y: float, wraps: bool, basis: np.ndarray
) -> np.ndarray:
    patches, terms, cells = basis.shape
    scores = np.zeros(patches)
    values = np.empty((3, cells), np.float32)
    for patch in range(patches):
        for cell in range(cells):
            u, v = uv[patch * cells + cell, 0], uv[patch * cells + cell, 1]
            _sample_bilinear(channels, u * scale_x - 0.5, v * scale_y - 0.5, wraps, values, cell)
        for channel in range(3):
            variance = _subtract_mean(values[channel])
            explained = 0.0
            for term in range(1, terms):
                term_variance = _dot(basis[patch, term], values[channel]) ** 2
                if term < _TREND_TERMS:
                    variance -= term_variance
                else:
                    explained += term_variance
            scores[patch] -= math.log(max(1 - explained / (variance + cells * _IMAGE_NOISE**2), 1e-6))
    return scores


@inline_kernel
def _sample_bilinear(channels: np.ndarray, u: float, v: float, wraps: bool, values: np.ndarray, cell: int) -> None:
    """Coordinates are clamped to the image. NaN, from outside the lens model, samples the corner."""
    _, height, width = channels.shape
    if not (math.isfinite(u) and math.isfinite(v)):
        u = v = 0.0
    u = u % width if wraps else max(u, 0.0)
    u = min(u, width - 1e-3 if wraps else width - 1.0)
    v = min(max(v, 0.0), height - 1.001)
    left, top = int(u), int(v)
    right = left + 1 if left + 1 < width else 0
    for channel in range(3):
        plane = channels[channel]
        above = plane[top, left] + (u - left) * (plane[top, right] - plane[top, left])
        below = plane[top + 1, left] + (u - left) * (plane[top + 1, right] - plane[top + 1, left])
        values[channel, cell] = above + (v - top) * (below - above)


@kernel
def _subtract_mean(values: np.ndarray) -> float:
    """Centre `values` in place, and return their sum of squares."""
    values -= values.mean()
    return _dot(values, values)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    """`fastmath` lets the sum be vectorised."""
    total = np.float32(0)
    for index in range(len(first)):
        total += first[index] * second[index]
    return float(total)
