"""Scales intensity, which is stored in 8, 12 or 16 bits or from 0 to 1, to the range of the training data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pixpoint.paging import iterate_chunks, subsample_evenly

_RANGE_MAXIMA = (1, 255, 4095, 65535)
_OUTLIER_FACTOR = 8  # times the 99.5th percentile
_MAX_RMS_RATIO = 3.0  # between two sites with the same bit depth


@dataclass(frozen=True)
class IntensityStatistics:
    count: int
    mean: float
    deviation: float
    top: float

    @classmethod
    def from_values(cls, values: np.ndarray | None, excludes_outliers: bool = True) -> "IntensityStatistics | None":
        if values is None:
            return None
        limit = compute_outlier_limit(values) if excludes_outliers else math.inf
        chunks = (values[rows][values[rows] <= limit].astype(float) for rows in iterate_chunks(len(values)))
        return cls.pool(cls(len(chunk), chunk.mean(), chunk.std(), chunk.max()) for chunk in chunks if len(chunk))

    @classmethod
    def pool(cls, statistics: Iterable["IntensityStatistics | None"]) -> "IntensityStatistics | None":
        rows = sorted((item.count, item.mean, item.deviation, item.top) for item in statistics if item)
        if not rows:
            return None
        counts, means, deviations, maxima = np.array(rows).T
        mean = np.average(means, weights=counts)
        variance = np.average(deviations**2 + (means - mean) ** 2, weights=counts)
        return cls(int(counts.sum()), float(mean), math.sqrt(variance), float(maxima.max()))

    def compute_scale_factor(self, mean: float, deviation: float) -> float:
        """Return the power of two that scales these values to data with `mean` and `deviation`.

        It is 1 unless both the maximum and the RMS indicate another bit depth, so a dark site is not brightened.
        """
        rms = math.hypot(self.mean, self.deviation)
        if not rms or _get_range_index(self.top) == _get_range_index(mean + 2 * deviation):
            return 1.0
        ratio = math.hypot(mean, deviation) / rms
        for step in (16.0, 4.0):  # The second is for 10 and 14 bits.
            factor = step ** round(math.log(ratio, step))
            if 1 / _MAX_RMS_RATIO < ratio / factor < _MAX_RMS_RATIO:
                return factor if factor < 1 or self.top * factor <= _RANGE_MAXIMA[-1] + 1 else 1.0
        return 1.0


def compute_outlier_limit(values: np.ndarray) -> float:
    """Return the largest plausible intensity. A few saturated returns above it would dominate the deviation."""
    percentile = float(np.quantile(subsample_evenly(values, 100_000), 0.995))
    return _OUTLIER_FACTOR * percentile if percentile > 0 else math.inf


def _get_range_index(top: float) -> int:
    return int(np.searchsorted(_RANGE_MAXIMA, top))
