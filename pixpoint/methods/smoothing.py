"""Spatial smoothing of predictions: the operation behind both `smoothing` and the quick methods' `pools`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pixpoint.geometry.cells import compute_cells, find_unique_cells
from pixpoint.preparation.tiles import Tile

_POINT_EXPONENT = 0.2  # the neighbourhood mean is multiplied by the point's own probabilities to this power


def smooth_probabilities(
    log_probabilities: Tensor, xyz: np.ndarray, cell_sizes: Sequence[float], groups: np.ndarray
) -> Tensor:
    """Return (points, classes) probabilities, averaged in cubic cells of each of `cell_sizes`.

    Each size uses two grids, offset by half a cell to hide cell boundaries. Points with different integer `groups` are
    averaged separately.
    """
    probabilities = log_probabilities.exp()
    if not cell_sizes:
        return probabilities
    total = torch.zeros_like(probabilities)
    for cell_size in cell_sizes:
        half_cells = compute_cells(xyz, cell_size / 2)
        half_cells[:, 2] += groups.astype(np.int64) << 40
        first_rows, cell_index = find_unique_cells(half_cells)
        sums = _sum_groups(probabilities, cell_index, len(first_rows))
        means = sum(_compute_cell_means(sums, (half_cells[first_rows] + offset) >> 1) for offset in (0, 1))
        total += torch.as_tensor(means).index_select(0, torch.from_numpy(cell_index))
    return total.log_().add_(log_probabilities, alpha=_POINT_EXPONENT).softmax(dim=1)


def smooth_predicted_rows(probabilities: np.ndarray, tile: Tile, cell_sizes: Sequence[float]) -> np.ndarray:
    """Smooth `probabilities` in place. Rows of zeros, which mark unseen points, are excluded."""
    if cell_sizes and (is_predicted := probabilities.any(axis=1)).any():
        logs = torch.from_numpy(probabilities[is_predicted]).float().clamp(min=1e-12).log()
        xyz = tile["grid_xyz"][is_predicted]
        probabilities[is_predicted] = smooth_probabilities(logs, xyz, cell_sizes, np.zeros(len(xyz), bool)).numpy()
    return probabilities


def _compute_cell_means(sums: Tensor, cells: np.ndarray) -> Tensor:
    """Return, for each row of summed probabilities, the mean probabilities of its cell."""
    first_rows, cell_index = find_unique_cells(cells)
    totals = _sum_groups(sums, cell_index, len(first_rows))
    return (totals / totals.sum(dim=1, keepdim=True)).index_select(0, torch.from_numpy(cell_index))


def _sum_groups(values: Tensor, group_index: np.ndarray, group_count: int) -> Tensor:
    return values.new_zeros(group_count, values.shape[1]).index_add_(0, torch.from_numpy(group_index), values)
