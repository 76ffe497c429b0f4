"""Confidence intervals over seeds and spatial regions. docs/statistics.md describes the method and its simulation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from pixpoint.scoring.regions import MIN_REGIONS

ALPHA = 0.05


def sum_by_region(matrices: np.ndarray, region_index: np.ndarray, region_count: int) -> np.ndarray:
    """Return (regions, 3, classes) true positives, true points and predicted points from per-block matrices."""
    blocks = np.stack([np.diagonal(matrices, 0, 1, 2), matrices.sum(axis=2), matrices.sum(axis=1)[:, :-1]], axis=1)
    sums = np.zeros((region_count, *blocks.shape[1:]))
    np.add.at(sums, region_index, blocks)
    return sums


@dataclass(frozen=True)
class RegionCounts:
    """The sufficient statistics of one leaderboard row."""

    sums: np.ndarray  # (seeds, regions, 3, classes), from sum_by_region
    class_mask: np.ndarray  # the classes that means cover
    models: Sequence[frozenset[str]] = ()  # per seed, the trained models behind its predictions
    are_adjacent: bool = True  # whether consecutive regions share a border; False for whole sites
    fold_count: int = 0  # 0 without cross-validation

    @cached_property
    def _totals(self) -> np.ndarray:
        """(3, seeds, 1 + regions, classes): the sums over all regions, then with each region left out."""
        total = self.sums.sum(axis=1, keepdims=True)
        return np.concatenate([total, total - self.sums], axis=1).transpose(2, 0, 1, 3)

    def compute_class_scores(self, metric: str = "miou") -> np.ndarray:
        """Return (seeds, 1 + regions, classes). NaN outside class_mask, and where all of a class is left out."""
        correct, true, predicted = self._totals
        union = true + predicted - correct
        denominator = {"miou": union, "mf1": (true + predicted) / 2, "mprecision": predicted, "mrecall": true}[metric]
        is_left_out = (true < 1e-6) & (true[:, :1] > 0)
        return np.where(self.class_mask & ~is_left_out, 100 * correct / np.maximum(denominator, 1e-9), np.nan)

    def compute_scores(self, metric: str = "miou") -> np.ndarray:
        """Return (seeds, 1 + regions) means over classes."""
        if metric == "oa":
            return 100 * self._totals[0].sum(axis=2) / np.maximum(self._totals[1].sum(axis=2), 1e-9)
        scores = self.compute_class_scores(metric)
        return np.nansum(scores, axis=2) / np.maximum(np.isfinite(scores).sum(axis=2), 1)

    def compute_class_ious(self) -> np.ndarray:
        """Return the (classes,) IoU over all regions, averaged over seeds."""
        return self.compute_class_scores()[:, 0].mean(axis=0)

    def compute_region_ious(self) -> np.ndarray:
        """Return the (regions, classes) IoU within each region, averaged over seeds."""
        correct, true, predicted = self.sums.transpose(2, 0, 1, 3)
        return (100 * correct / np.maximum(true + predicted - correct, 1e-9)).mean(axis=0)

    def apply_weights(self, weights: np.ndarray) -> "RegionCounts":
        """Scale the sums by (regions, classes) weights. A class whose weights are all 0 leaves class_mask."""
        return replace(self, sums=self.sums * weights[:, None], class_mask=weights.any(axis=0))

    def select_class(self, class_index: int) -> "RegionCounts":
        return replace(self, class_mask=np.arange(len(self.class_mask)) == class_index)


class Variance(NamedTuple):
    """The variance of a mean."""

    value: float
    degrees_of_freedom: float


@dataclass(frozen=True)
class Estimate:
    value: float
    spatial_variance: Variance | None = None  # None with fewer than MIN_REGIONS regions
    seed_variances: tuple[Variance, ...] = ()  # one per row that has several seeds, or one if seeds are paired
    has_single_seed: bool = False  # a row has one seed, so the interval omits its training variance

    @property
    def has_interval(self) -> bool:
        return self.spatial_variance is not None

    @cached_property
    def _total_variance(self) -> Variance:
        """The sum of the variances, with Welch-Satterthwaite degrees of freedom. NaN without an interval."""
        if self.spatial_variance is None:
            return Variance(np.nan, np.nan)
        values, degrees = np.array([*self.seed_variances, self.spatial_variance]).T
        if values.sum() <= 1e-18:
            return Variance(1e-18, 1.0)
        return Variance(values.sum(), values.sum() ** 2 / (values**2 / degrees).sum())

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of 0."""
        variance, degrees = self._total_variance
        return float(2 * stdtr(degrees, -abs(self.value) / variance**0.5))

    def compute_interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        variance, degrees = self._total_variance
        half_width = float(variance**0.5 * stdtrit(degrees, 1 - alpha / 2))
        return self.value - half_width, self.value + half_width

    def extrapolate(self, area_factor: float, min_seed_count: int) -> "Estimate":
        """Return the estimate expected from area_factor times the regions, and at least min_seed_count seeds."""
        assert self.spatial_variance is not None
        variance, degrees = self.spatial_variance
        seed_variances = []
        for seed_variance, seed_degrees in self.seed_variances:
            seed_count = max(min_seed_count, seed_degrees + 1)
            seed_variances.append(Variance(seed_variance * (seed_degrees + 1) / seed_count, seed_count - 1))
        return Estimate(self.value, Variance(variance / area_factor, degrees * area_factor), tuple(seed_variances))


def estimate_score(counts: RegionCounts, metric: str = "miou") -> Estimate:
    scores = counts.compute_scores(metric)
    return _build_estimate(scores.mean(axis=0), [scores[:, 0]], counts)


def estimate_difference(first: RegionCounts, second: RegionCounts) -> Estimate:
    """Estimate first minus second, in mIoU. Regions are paired; seeds only if each pair shares a trained model."""
    first_scores, second_scores = first.compute_scores(), second.compute_scores()
    seed_scores = [first_scores[:, 0], second_scores[:, 0]]
    if len(first.models) == len(second.models) > 0 and all(map(frozenset.intersection, first.models, second.models)):
        seed_scores = [first_scores[:, 0] - second_scores[:, 0]]
    return _build_estimate(first_scores.mean(axis=0) - second_scores.mean(axis=0), seed_scores, first)


def _build_estimate(scores: np.ndarray, seed_scores: list[np.ndarray], counts: RegionCounts) -> Estimate:
    """`scores` is (1 + regions,): the score on all regions, then with each region left out."""
    seed_variances = tuple(
        Variance(values.var(ddof=1) / len(values), len(values) - 1) for values in seed_scores if len(values) > 1
    )
    spatial_variance = _compute_jackknife_variance(scores[1:], counts) if len(scores) > MIN_REGIONS else None
    return Estimate(float(scores[0]), spatial_variance, seed_variances, len(seed_variances) < len(seed_scores))


def _compute_jackknife_variance(left_out_scores: np.ndarray, counts: RegionCounts) -> Variance:
    region_count = len(left_out_scores)
    deviations = left_out_scores - left_out_scores.mean()
    squares = deviations**2
    total = squares.sum()
    degrees = region_count - 1.0
    if counts.are_adjacent:
        # Add the lag-1 covariance. Subtracting the mean biases it by -1 / region_count of the variance.
        total += 2 * max(0.0, deviations[1:] @ deviations[:-1] + squares.sum() / region_count)
        degrees /= 2
    if counts.fold_count > 1:
        # The folds' models share most of their training data (Nadeau and Bengio, 2003).
        total *= 1 + counts.fold_count / (counts.fold_count - 1)
    elif not counts.are_adjacent:
        # Without this factor, simulated sites with unequal variances give up to 6% false positives.
        total *= region_count / (region_count - 1)
    # A variance that comes from few regions has few degrees of freedom.
    concentration = (squares**2).sum() / max(squares.sum() ** 2, 1e-30) - 1 / region_count
    return Variance(float(total * (region_count - 1) / region_count), min(degrees, 2 / max(concentration, 1e-9)))
