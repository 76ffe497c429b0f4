"""Point features packed to a third of their size, for the transfer from a loader to the device."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from pixpoint.geometry.multiscale.quantisation import STEPS_PER_UNIT


class PackedFeatures(NamedTuple):
    """The inputs are the columns of `before`, `codes` and `after`, plus noise."""

    before: Tensor  # (points, any) float32
    codes: Tensor  # (points, any) int8: multi-scale features, as in the cache
    after: Tensor  # (points, any) float32
    noise: Tensor  # (rows, inputs) float32
    noise_row: Tensor  # (points,) each point's row of `noise`

    @classmethod
    def from_dense(cls, features: Tensor) -> Self:
        """Wrap (points, inputs) features, with no codes and no noise."""
        points, inputs = features.shape
        empty = features[:, :0]
        noise = features.new_zeros(1, inputs)
        return cls(features, empty.to(torch.int8), empty, noise, features.new_zeros(points, dtype=torch.int32))

    def unpack_features(self) -> Tensor:
        """Return the (points, inputs) float32 features."""
        features = self.noise.index_select(0, self.noise_row)
        start = self.before.shape[1]
        stop = start + self.codes.shape[1]
        features[:, :start].add_(self.before)
        features[:, start:stop].add_(self.codes, alpha=1 / STEPS_PER_UNIT)
        features[:, stop:].add_(self.after)
        return features
