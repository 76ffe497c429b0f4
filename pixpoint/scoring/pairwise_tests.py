"""The test of a comparison: its class weights, the multiplicity correction, the verdict and the sample size."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from pixpoint.scoring.metrics import MIN_SUPPORT, select_fixed_classes
from pixpoint.scoring.regions import MIN_REGIONS
from pixpoint.scoring.statistics import ALPHA, Estimate

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]
MAX_REGION_COUNT = 1000  # the limits of the sample size search
_MAX_SEED_COUNT = 20


def find_class_occurrences(support: np.ndarray) -> np.ndarray:
    """Return the mask of the (regions, classes) true point counts at which a class counts as present.

    That takes MIN_SUPPORT points or, for a small class, half of its mean count per region.
    """
    return (support > 0) & (support >= np.minimum(MIN_SUPPORT, support.mean(axis=0) / 2))


def compute_test_weights(support: np.ndarray) -> np.ndarray:
    """Return the (regions, classes) weights of the test statistic, from the true point counts alone.

    A class is tested if it occurs in half of the regions or in MIN_REGIONS of them; other classes have weight 0.
    A region with more points of a class than the median region is scaled down to that median.
    """
    is_present = find_class_occurrences(support)
    is_supported = select_fixed_classes(support.T)
    is_tested = is_supported & (is_present.sum(axis=0) >= min(MIN_REGIONS, math.ceil(len(support) / 2)))
    weights = np.zeros(support.shape)
    for index in np.flatnonzero(is_tested if is_tested.any() else is_supported):
        median = np.median(support[is_present[:, index], index])
        weights[:, index] = median / np.maximum(support[:, index], median)
    return weights


class SampleSize(NamedTuple):
    """None stands for the current count."""

    region_count: int | None
    seed_count: int | None


@dataclass(frozen=True)
class PairwiseTestResult:
    estimate: Estimate  # of the first row minus the second
    margin: float  # in mIoU: a smaller difference counts as none
    p_value: float  # after any multiplicity correction; NaN without an interval
    alpha: float = ALPHA  # the level of the interval, which excludes 0 exactly if p_value <= ALPHA

    @property
    def interval(self) -> tuple[float, float]:
        return self.estimate.compute_interval(self.alpha)

    @property
    def verdict(self) -> Verdict:
        low, high = self.interval
        if self.estimate.has_single_seed:
            return "inconclusive"
        if -self.margin < low and high < self.margin:
            return "equivalent"
        return "better" if low > 0 else "worse" if high < 0 else "inconclusive"

    def find_sample_sizes(self, region_count: int) -> list[SampleSize]:
        """Return the alternatives that would give a verdict if the difference and the variances stayed as measured.

        The list is empty if MAX_REGION_COUNT regions would not be enough.
        """
        estimate = self.estimate
        min_seed_count = 2 if estimate.has_single_seed else None
        if not estimate.has_interval:
            return [SampleSize(MIN_REGIONS, min_seed_count)]

        def is_conclusive(regions: int, seeds: int) -> bool:
            return replace(self, estimate=estimate.extrapolate(regions / region_count, seeds)).verdict != "inconclusive"

        def search_regions(seeds: int | None) -> list[SampleSize]:
            counts = range(region_count, MAX_REGION_COUNT + 1)
            index = bisect_left(counts, True, key=lambda regions: is_conclusive(regions, seeds or 0))
            return [SampleSize(counts[index] if index else None, seeds)] if index < len(counts) else []

        if estimate.has_single_seed:
            return search_regions(min_seed_count)
        more_seeds = [SampleSize(None, n) for n in range(3, _MAX_SEED_COUNT + 1) if is_conclusive(region_count, n)]
        return search_regions(None) + more_seeds[:1] or search_regions(_MAX_SEED_COUNT)


def run_holm_tests(estimates: Sequence[Estimate], margins: Sequence[float]) -> list[PairwiseTestResult]:
    """Test a family of differences by Holm's step-down method. Each interval has the level of its step."""
    results = [
        PairwiseTestResult(estimate, margin, np.nan) for estimate, margin in zip(estimates, margins, strict=True)
    ]
    order = sorted(
        (i for i, estimate in enumerate(estimates) if estimate.has_interval), key=lambda i: estimates[i].p_value
    )
    p_value, alpha = 0.0, ALPHA
    for rank, index in enumerate(order):
        remaining_count = len(order) - rank
        if p_value <= ALPHA:  # after the first test that is not significant, the level stays
            alpha = ALPHA / remaining_count
        p_value = min(max(p_value, remaining_count * estimates[index].p_value), 1.0)
        results[index] = replace(results[index], p_value=p_value, alpha=alpha)
    return results
