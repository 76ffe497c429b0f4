"""Bilinear interpolation of feature maps. Positions and weights stay float32 under autocast."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from pixpoint.models.synchronization import make_constant


class Interpolation(NamedTuple):
    """For each position, four rows of a feature table and their weights."""

    cells: Tensor  # (positions, 4)
    weights: Tensor  # (positions, 4)

    def apply(self, features: Tensor) -> Tensor:
        """Return (positions, channels) float32 from (cells, channels)."""
        if not len(self.cells):
            return features[:0].float()
        return functional.embedding_bag(self.cells, features.float(), mode="sum", per_sample_weights=self.weights)


def compute_bilinear_weights(position: Tensor, rows: int, columns: int) -> Interpolation:
    """`position` is (n, 2), in fractions of the map's size. Cells are row-major, and the border is replicated."""
    position = position.float()
    xy = position * make_constant([columns, rows], position) - 0.5
    corners = xy.floor()[:, None] + make_constant([[0, 0], [1, 0], [0, 1], [1, 1]], xy)
    axis_weights = 1 - (xy[:, None] - corners).abs()
    column = corners[..., 0].long().clamp(0, columns - 1)
    row = corners[..., 1].long().clamp(0, rows - 1)
    return Interpolation(row * columns + column, axis_weights[..., 0] * axis_weights[..., 1])


def sample_map(features: Tensor, position: Tensor) -> Tensor:
    """Return (n, channels) float32 from a (rows, columns, channels) map."""
    rows, columns = features.shape[:2]
    return compute_bilinear_weights(position, rows, columns).apply(features.flatten(0, 1))
