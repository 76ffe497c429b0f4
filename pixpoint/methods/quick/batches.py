"""Training examples with in-memory features, and noisy batches of them.

An example's hash key alone decides whether it is in a batch, and with what noise. So adding or removing a few examples,
as a different tiling of a site does, leaves the sampling of all others unchanged.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixpoint.geometry.cells import concatenate_ranges
from pixpoint.geometry.hash_sampling import HashSampler, compute_thresholds
from pixpoint.methods.settings.quick import POINTS_PER_SAMPLE, QuickSettings
from pixpoint.models.probes import ProbeBatch, ProbeFeatures, Probes

_NOISE_BITS = 12  # generating noise would cost as much as the step, so it is read from a table of 2 ** 12 rows
_REPEAT_KEY_INCREMENT = np.uint32(0x9E3779B9)  # for each repeat of an example in one batch


class Examples(NamedTuple):
    features: ProbeFeatures
    labels: np.ndarray
    weights: np.ndarray
    keys: np.ndarray

    @property
    def is_seen(self) -> np.ndarray:
        return self.features.is_seen.numpy()


class ClassBalancedSampler:
    """Samples points by their weight, and classes by their total weight to the power of 1 - `balance`."""

    def __init__(self, labels: np.ndarray, weights: np.ndarray, keys: np.ndarray, balance: float, count: int) -> None:
        """`count` is the expected size of a sample."""
        balanced_weights = weights * np.bincount(labels, weights)[labels] ** -balance
        expected_repeats = count * balanced_weights / balanced_weights.sum()
        # A point with 2.3 expected repeats has three entries, with probabilities 1, 1 and 0.3.
        entry_counts = np.ceil(expected_repeats).astype(np.int64)
        order = np.argsort(keys)  # even the row order of a batch changes the trained weights, through rounding
        self._rows = np.repeat(order, entry_counts[order])
        repeat_index = concatenate_ranges(np.zeros(len(keys), np.int64), entry_counts[order])
        self._keys = keys[self._rows] + _REPEAT_KEY_INCREMENT * repeat_index.astype(np.uint32)
        self._thresholds = compute_thresholds(expected_repeats[self._rows] - repeat_index)

    def sample_rows(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return row indices, and a random uint32 for each."""
        selected = np.flatnonzero(HashSampler(rng).hash_keys(self._keys) <= self._thresholds)
        return self._rows[selected], HashSampler(rng).hash_keys(self._keys[selected])


class _Source(NamedTuple):
    sampler: ClassBalancedSampler
    features: Tensor
    labels: np.ndarray


class ProbeBatchSampler:
    """Each batch has about equal numbers of examples from each of `sources`."""

    def __init__(
        self, sources: Sequence[Examples], probes: Probes, settings: QuickSettings, rng: np.random.Generator
    ) -> None:
        """`probes` must be on the CPU. They only standardize the image features."""
        count = settings.batch * POINTS_PER_SAMPLE // len(sources)

        def make_source(examples: Examples, features: Tensor, rows: np.ndarray | slice) -> _Source:
            labels = examples.labels[rows]
            sampler = ClassBalancedSampler(labels, examples.weights[rows], examples.keys[rows], settings.balance, count)
            return _Source(sampler, features, labels)

        def make_noise_table(features: Tensor) -> Tensor:
            shape = 1 << _NOISE_BITS, features.shape[1]
            return settings.feature_noise * torch.from_numpy(rng.standard_normal(shape, np.float32))

        self._geometry = [make_source(source, source.features.geometry, slice(None)) for source in sources]
        self._image = [
            make_source(source, probes.standardize_image_features(source.features.image), source.is_seen)
            for source in sources
        ]
        self._geometry_noise = make_noise_table(sources[0].features.geometry)
        self._image_noise = make_noise_table(sources[0].features.image)

    def sample_batch(self, rng: np.random.Generator) -> tuple[ProbeBatch, Tensor]:
        geometry, labels = _sample_with_noise(self._geometry, self._geometry_noise, rng)
        image, seen_labels = _sample_with_noise(self._image, self._image_noise, rng)
        return ProbeBatch(geometry, image), torch.from_numpy(np.concatenate([labels, seen_labels]).astype(np.uint8))


def _sample_with_noise(sources: list[_Source], noise: Tensor, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
    features = []
    labels = []
    for source in sources:
        rows, hashes = source.sampler.sample_rows(rng)
        noise_rows = torch.from_numpy((hashes >> 32 - _NOISE_BITS).astype(np.int64))
        features.append(source.features.index_select(0, torch.from_numpy(rows)).add_(noise.index_select(0, noise_rows)))
        labels.append(source.labels[rows])
    return torch.cat(features), np.concatenate(labels)
