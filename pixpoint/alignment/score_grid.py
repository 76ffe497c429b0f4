"""The alignment score of some images as a function of a small rotation, and statistics of its peak.

A rotation is given in steps about the camera's three axes. One step shifts the points by about one coarsest cell.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from pixpoint.alignment.patches import Patches

_REGION = 4.0  # steps across
_RESAMPLES = 400


class RotationScoreGrid:
    """Scores are summed per image region, since the errors of nearby patches and similar images are correlated."""

    def __init__(self, levels: Sequence[Sequence[Patches]], step: np.ndarray) -> None:
        """`levels` holds the images' patches for each cell size. All levels have the same weight."""
        self.step = step  # (3,) radians
        self._patches = [patches for level in levels for patches in level]
        counts = [sum(len(patches.basis) for patches in level) for level in levels]
        self._weights = np.repeat(1 / np.maximum(counts, 1), counts)
        directions = np.concatenate([np.empty((0, 3)), *(patches.directions for patches in self._patches)])
        regions, self._region = np.unique((directions / (_REGION * step.min())).round(), axis=0, return_inverse=True)
        self.region_count = len(regions)
        self._cache: dict[tuple[float, ...], np.ndarray] = {}

    def to_rotation(self, steps: np.ndarray) -> Rotation:
        return Rotation.from_rotvec(steps * self.step)

    def score_regions(self, steps: np.ndarray) -> np.ndarray:
        key = tuple(steps.tolist())
        if key not in self._cache:
            rotation = self.to_rotation(steps).as_matrix()
            scores = np.concatenate([np.empty(0), *(patches.compute_scores(rotation) for patches in self._patches)])
            self._cache[key] = np.bincount(self._region.ravel(), scores * self._weights)
        return self._cache[key]

    def compute_score(self, steps: np.ndarray) -> float:
        return float(self.score_regions(steps).sum())

    def maximise_score(self, start: np.ndarray, stride: float) -> np.ndarray:
        simplex = start + np.vstack([np.zeros(3), stride * np.eye(3)])
        options = {"initial_simplex": simplex, "xatol": stride / 6, "fatol": np.inf, "maxfev": 120}
        return minimize(lambda steps: -self.compute_score(steps), start, method="Nelder-Mead", options=options).x

    def find_ridge_direction(self, centre: np.ndarray) -> np.ndarray:
        """Return the direction in which the score decreases least, from a quadratic fit."""
        offsets = 0.25 * np.array([offset for offset in product((-1, 0, 1), repeat=3) if not all(offset)])
        rows, columns = np.triu_indices(3)
        design = np.column_stack([offsets[:, rows] * offsets[:, columns], offsets, np.ones(len(offsets))])
        upper = np.zeros((3, 3))
        upper[rows, columns] = np.linalg.lstsq(design, [self.compute_score(centre + offset) for offset in offsets])[0][
            :6
        ]
        return np.linalg.eigh(upper + upper.T)[1][:, -1]

    def compute_sharpness(self, peak: np.ndarray) -> float:
        """Return the smallest paired t statistic of the regions' score loss one step from `peak`."""
        losses = self.score_regions(peak) - self._score_surroundings(peak)
        return float((losses.mean(axis=1) / (losses.std(axis=1) + 1e-12)).min()) * math.sqrt(self.region_count)

    def compute_contrast(self, peak: np.ndarray) -> float:
        """Return the score of `peak` relative to the mean score one step away, minus 1."""
        return self.compute_score(peak) / float(self._score_surroundings(peak).sum(axis=1).mean()) - 1

    def _score_surroundings(self, peak: np.ndarray) -> np.ndarray:
        """Return the (8, regions) scores one step from `peak`, in both directions along the axes and the ridge."""
        directions = np.vstack([np.eye(3), self.find_ridge_direction(peak)])
        return np.array([self.score_regions(peak + step) for step in (*directions, *-directions)])

    def estimate_error(self, peak: np.ndarray) -> float:
        """Return the bootstrap standard error of `peak` in degrees, by resampling regions."""
        resamples = np.random.default_rng(0).multinomial(
            self.region_count, np.full(self.region_count, 1 / self.region_count), _RESAMPLES
        )
        resampled_peaks = np.array(list(self._cache))[
            (np.array(list(self._cache.values())) @ resamples.T).argmax(axis=0)
        ]
        return math.degrees(np.quantile(np.linalg.norm((resampled_peaks - peak) * self.step, axis=1), 0.68))
