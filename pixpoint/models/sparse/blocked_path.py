"""Sparse convolution in bfloat16 on a CPU.

oneDNN compiles a bfloat16 product for each new shape, which takes longer than most take to run. So the pairs are laid
out in blocks of one size, each of one offset, and go through batched products in groups of a few sizes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pixpoint.models.sparse.pair_products import CENTRE, Pairs, RowIndex

_BLOCK_SIZES = 64, 256, 1024  # of a block, in pairs
_MAX_GROUP_PAIRS = 16384  # per product, so that its rows stay in the CPU cache
_MIN_GROUP_BLOCKS = 4  # blocks


@dataclass(frozen=True)
class _Blocks:
    """`source` and `target` index one extra row of zeros, which the padding pairs read and write."""

    source: RowIndex
    target: RowIndex
    offsets: Tensor  # per block
    size: int

    def iterate_groups(self) -> Iterator[tuple[slice, slice]]:
        """Yield the block range and the pair range of each batched product."""
        first = 0
        while first < len(self.offsets):
            remaining = len(self.offsets) - first
            count = min(_MAX_GROUP_PAIRS // self.size, 2 ** (remaining.bit_length() - 1))
            yield slice(first, first + count), slice(first * self.size, (first + count) * self.size)
            first += count

    def gather(self, values: Tensor, index: RowIndex, pair_range: slice) -> Tensor:
        """Return the rows of `values` as (blocks, size, channels)."""
        return values.index_select(0, index.rows[pair_range]).unflatten(0, (-1, self.size))


_blocks_cache: WeakKeyDictionary[RowIndex, _Blocks] = WeakKeyDictionary()  # keyed by the source index


class Blocked:
    @staticmethod
    def convolve_pairs(pairs: Pairs, features: Tensor, weight: Tensor) -> Tensor:
        blocks = _get_blocks(pairs, len(weight))
        features = _append_zero_row(features)
        products = features.new_empty(len(blocks.offsets), blocks.size, weight.shape[2])
        for group, pair_range in blocks.iterate_groups():
            gathered = blocks.gather(features, blocks.source, pair_range)
            torch.bmm(gathered, weight.index_select(0, blocks.offsets[group]), out=products[group])
        return blocks.target.sum_by_row(products.flatten(0, 1))[:-1]

    @staticmethod
    def compute_gradients(pairs: Pairs, features: Tensor, weight: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        blocks = _get_blocks(pairs, len(weight))
        features = _append_zero_row(features)
        gradient = _append_zero_row(gradient)
        transposed = weight.transpose(1, 2).contiguous()
        weight_gradient = torch.zeros_like(weight, dtype=torch.float32)
        products = features.new_empty(len(blocks.offsets), blocks.size, weight.shape[1])
        for group, pair_range in blocks.iterate_groups():
            gathered = blocks.gather(features, blocks.source, pair_range)
            output_gradient = blocks.gather(gradient, blocks.target, pair_range)
            weight_gradient.index_add_(
                0, blocks.offsets[group], torch.bmm(gathered.transpose(1, 2), output_gradient).float()
            )
            torch.bmm(output_gradient, transposed.index_select(0, blocks.offsets[group]), out=products[group])
        return blocks.source.sum_by_row(products.flatten(0, 1))[:-1], weight_gradient


def _append_zero_row(values: Tensor) -> Tensor:
    return functional.pad(values, (0, 0, 0, 1))


def _get_blocks(pairs: Pairs, offsets: int) -> _Blocks:
    """Return the blocks of `pairs`, which all layers on one kernel map share."""
    if pairs.source not in _blocks_cache:
        _blocks_cache[pairs.source] = _build_blocks(pairs, offsets)
    return _blocks_cache[pairs.source]


def _build_blocks(pairs: Pairs, offsets: int) -> _Blocks:
    source_count = pairs.source.count
    target_count = pairs.target.count
    offset_indices = [offset for offset, _ in pairs.spans]
    sources = [pairs.source.rows[span].numpy() for _, span in pairs.spans]
    targets = [pairs.target.rows[span].numpy() for _, span in pairs.spans]
    if offsets == 27:
        offset_indices.append(CENTRE)
        sources.append(np.arange(source_count))
        targets.append(np.arange(target_count))
    lengths = np.array([len(rows) for rows in sources])
    size = max([size for size in _BLOCK_SIZES if size <= lengths.mean() / 3], default=_BLOCK_SIZES[0])  # limits padding
    counts = -(-lengths // size)
    counts[-1] += -counts.sum() % _MIN_GROUP_BLOCKS
    padding = counts * size - lengths

    def pad_index(chunks: list[np.ndarray], zero_row: int) -> RowIndex:
        padded = [np.append(rows, np.full(count, zero_row)) for rows, count in zip(chunks, padding, strict=True)]
        return RowIndex.from_numpy(np.concatenate(padded), zero_row + 1)

    block_offsets = torch.from_numpy(np.repeat(offset_indices, counts))
    return _Blocks(pad_index(sources, source_count), pad_index(targets, target_count), block_offsets, size)
