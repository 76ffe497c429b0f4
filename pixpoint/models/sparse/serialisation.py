"""Voxels in the order of a space-filling curve, cut into the groups that attend to each other."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixpoint.geometry.cells import find_unique_cells

GROUP_SIZE = 128  # voxels
_BITS = 21  # per axis, so that three fit an int64
# The second curve swaps x and y and is shifted, so that its groups straddle the borders of the first's.
_CURVES = (((0, 1, 2), 0), ((1, 0, 2), 5))


class AttentionGroups(NamedTuple):
    voxel: Tensor  # (groups, GROUP) row indices; 0 as padding at the end of a sample
    filled: Tensor  # (groups, GROUP) bool
    inverse: Tensor  # (voxels,) each voxel's index in the flattened groups


class SerialisedLevel(NamedTuple):
    """One level of the grid."""

    cells: Tensor  # (voxels, 3) float32, in this level's steps
    curves: list[AttentionGroups]


def serialise_levels(cells: np.ndarray, sample: np.ndarray, depth: int, stages: int) -> list[SerialisedLevel]:
    """Return the last `stages` of the `depth` levels coarser than `cells`, with rows in the grid's order."""
    levels = []
    for level in range(1, depth + 1):
        first, _ = find_unique_cells(cells >> 1)
        cells = cells[first] >> 1
        sample = sample[first]
        if level > depth - stages:
            curves = [_make_groups(compute_morton_codes(cells[:, axes] + shift), sample) for axes, shift in _CURVES]
            levels.append(SerialisedLevel(torch.from_numpy(cells.astype(np.float32)), curves))
    return levels


def compute_morton_codes(cells: np.ndarray) -> np.ndarray:
    """Return the Morton codes of (n, 3) non-negative `cells`."""
    code = np.zeros(len(cells), np.int64)
    for bit in range(min(int(cells.max()).bit_length(), _BITS)):
        code |= (((cells >> bit) & 1) @ (1, 2, 4)) << (3 * bit)
    return code


def _make_groups(code: np.ndarray, sample: np.ndarray) -> AttentionGroups:
    """Split each sample into groups of equal size. No group spans two samples."""
    order = np.lexsort((code, sample))
    sorted_sample = sample[order]
    sizes = np.bincount(sample)
    counts = -(-sizes // GROUP_SIZE)
    rank = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[sorted_sample]
    group = (np.cumsum(counts) - counts)[sorted_sample] + rank * counts[sorted_sample] // sizes[sorted_sample]
    inverse = np.empty(len(order), np.int64)
    inverse[order] = group * GROUP_SIZE + np.arange(len(order)) - np.searchsorted(group, group)
    voxel = np.full(counts.sum() * GROUP_SIZE, -1)
    voxel[inverse] = np.arange(len(order))
    grouped = torch.from_numpy(voxel.reshape(-1, GROUP_SIZE))
    return AttentionGroups(grouped.clamp(min=0), grouped >= 0, torch.from_numpy(inverse))
