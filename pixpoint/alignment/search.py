"""Searches for the one rotation that best aligns some images with the cloud, and estimates its uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from pixpoint.alignment.patches import PIXELS_PER_CELL, make_patches
from pixpoint.alignment.point_attributes import PointAttributeRenderer, RenderedPoints
from pixpoint.alignment.score_grid import RotationScoreGrid
from pixpoint.formats.images import read_image
from pixpoint.scene import Camera, View

# Cell sizes as fractions of the coarsest, which is one degree unless the lens is very long.
_COARSE, _MIDDLE, _FINE = (1.0,), (0.5,), (0.4, 0.2, 0.1)
_SEARCH_RADIUS = 4.2  # in coarsest cells
_SPACING = 0.5  # of the search grid; a whole cell can step over the peak of a thin road marking
_SHORTLIST, _CANDIDATES = 60, 3
_MAX_IMAGE_CELLS = 400_000
_MAX_CELLS_ALONE, _MAX_CELLS_SHARED = 40_000, 200_000  # scored per cell size
_MIN_REGIONS = 12
# Images of another site score below 2, and true matches 3 to 17.
_MIN_SHARPNESS = 3.0
# Errors that all regions of an image share, such as that of its position. They matter more at low contrast.
_SYSTEMATIC_ERROR = 0.04  # coarsest cells, at a contrast of 1


@dataclass(frozen=True)
class RotationEstimate:
    rotation: Rotation  # in the camera frame: the corrected pose is rotation * view.rotation
    uncertainty: float  # the standard error, in degrees

    def compute_degrees_from(self, other: Rotation) -> float:
        return math.degrees((self.rotation * other.inv()).magnitude())


def rotate_view(view: View, rotation: Rotation) -> View:
    return replace(view, rotation=rotation.as_matrix() @ view.rotation)


def estimate_rotation(renderer: PointAttributeRenderer, views: Sequence[View]) -> RotationEstimate | None:
    """Return None if the images do not determine the rotation."""
    renderings = [rendering for rendering in map(renderer.render_view, views) if len(rendering.rays)]
    if not renderings:
        return None
    images = [read_image(rendering.view, _compute_image_side(rendering.view.camera)) for rendering in renderings]
    step = _compute_step(renderings)
    initial = _search_grid(
        _build_score_grid(renderings, images, _COARSE, step), _build_score_grid(renderings, images, _MIDDLE, step)
    )
    # Render again: patches that now cross the image border would bias the estimate toward the given pose.
    renderings = [renderer.render_view(rotate_view(rendering.view, initial)) for rendering in renderings]
    fine = _build_score_grid(renderings, images, _FINE, step)
    if fine.region_count < _MIN_REGIONS:
        return None
    peak = _refine_peak(fine)
    if fine.compute_sharpness(peak) < _MIN_SHARPNESS:
        return None
    systematic_error = (
        _SYSTEMATIC_ERROR * math.degrees(step.min()) / fine.compute_contrast(peak) / math.sqrt(len(renderings))
    )
    return RotationEstimate(fine.to_rotation(peak) * initial, math.hypot(fine.estimate_error(peak), systematic_error))


def _build_score_grid(
    renderings: Sequence[RenderedPoints], images: Sequence[np.ndarray], fractions: Sequence[float], step: np.ndarray
) -> RotationScoreGrid:
    max_cells = min(_MAX_CELLS_ALONE, _MAX_CELLS_SHARED // len(renderings))
    levels = []
    for fraction in fractions:
        view_patches = (
            make_patches(rendering, image, _compute_cell_pixels(rendering.view.camera, fraction), max_cells)
            for rendering, image in zip(renderings, images, strict=True)
        )
        levels.append([patches for patches in view_patches if patches])
    return RotationScoreGrid(levels, step)


def _get_coarsest_cell(camera: Camera) -> float:
    """Return the cell size in radians."""
    return min(math.radians(1), min(camera.width / camera.fx, camera.height / camera.fy) / 16)


def _compute_cell_pixels(camera: Camera, fraction: float) -> float:
    smallest = max(1.0, math.sqrt(camera.width * camera.height / _MAX_IMAGE_CELLS))
    return max(fraction * _get_coarsest_cell(camera) * camera.fx, smallest)


def _compute_image_side(camera: Camera) -> int:
    return math.ceil(PIXELS_PER_CELL * max(camera.width, camera.height) / _compute_cell_pixels(camera, min(_FINE)))


def _compute_step(renderings: Sequence[RenderedPoints]) -> np.ndarray:
    """Return the step per axis in radians. It is larger for roll, which shifts the points less."""
    rays = np.concatenate([rendering.rays for rendering in renderings])
    lever = np.sqrt(np.maximum(1 - (rays**2).mean(axis=0), 0.3**2))
    return min(_get_coarsest_cell(rendering.view.camera) for rendering in renderings) / lever


def _search_grid(coarse: RotationScoreGrid, middle: RotationScoreGrid) -> Rotation:
    """Score a grid of rotations with coarse cells, rescore the best with finer ones, and refine a few of those."""
    count = int(_SEARCH_RADIUS / _SPACING)
    grid = _SPACING * np.array(list(product(range(-count, count + 1), repeat=3)))
    grid = grid[np.linalg.norm(grid * coarse.step / coarse.step.min(), axis=1) <= _SEARCH_RADIUS]
    shortlist = sorted(grid, key=lambda steps: (-coarse.compute_score(steps), steps @ steps))[:_SHORTLIST]
    starts: list[np.ndarray] = []
    for steps in sorted(shortlist, key=middle.compute_score, reverse=True):
        if len(starts) < _CANDIDATES and all(np.linalg.norm(steps - start) > 1 for start in starts):
            starts.append(steps)
    return middle.to_rotation(max((middle.maximise_score(start, 0.4) for start in starts), key=middle.compute_score))


def _refine_peak(fine: RotationScoreGrid) -> np.ndarray:
    """Also search along the ridge that a long straight edge, such as a kerb, causes: it has several local maxima."""
    best = fine.maximise_score(np.zeros(3), 0.3)
    for _ in range(3):
        ridge = fine.find_ridge_direction(best)
        along = [best + length * ridge for length in (-0.6, -0.45, -0.3, -0.15, 0.15, 0.3, 0.45, 0.6)]
        candidate = fine.maximise_score(max(along, key=fine.compute_score), 0.15)
        gap = np.linalg.norm(candidate - best)
        best = max(best, candidate, key=fine.compute_score)
        if best is not candidate or gap < 0.1:
            break
    return best
