"""Random sampling by a hash of each point's location.

Whether a point is selected depends neither on the other points, nor on their order, nor on how a site is tiled.
"""

import numpy as np

_AXIS_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
_MIXERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB  # those of SplitMix64
_HASH_RANGE = 1 << 32


def hash_cells(cells: np.ndarray) -> np.ndarray:
    """Return uniformly distributed uint32 keys for (n, 3) int64 cells."""
    keys = cells.view(np.uint64) @ _AXIS_MULTIPLIERS
    for mixer in _MIXERS:
        keys ^= keys >> np.uint64(30)
        keys *= np.uint64(mixer)
    return (keys >> np.uint64(32)).astype(np.uint32)


def compute_thresholds(probabilities: np.ndarray | float) -> np.ndarray:
    """Return the inclusive uint32 hash threshold for each sampling probability > 0."""
    return np.minimum(np.multiply(probabilities, _HASH_RANGE), _HASH_RANGE - 1).astype(np.uint32)


class HashSampler:
    """One random hash function of keys."""

    def __init__(self, rng: np.random.Generator) -> None:
        factor, self._term = rng.integers(_HASH_RANGE, size=2, dtype=np.uint32)
        self._factor = factor | np.uint32(1)

    def hash_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return uint32 hashes, of which only the high bits are random."""
        return keys * self._factor + self._term

    def select_keys(self, keys: np.ndarray, probabilities: np.ndarray | float) -> np.ndarray:
        return self.hash_keys(keys) <= compute_thresholds(probabilities)
