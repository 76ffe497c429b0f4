"""The sums that sparse convolution needs over the pairs of a kernel map, in plain torch.

Features are (rows, channels), and weights (offsets, in, out).
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pixpoint.geometry.cells import compute_group_starts, sort_rows_by_group
from pixpoint.geometry.kernel_maps import KernelMap

CENTRE = 13
COUNTING_SORT_DEVICES = ("cpu",)  # where it is several times as fast as torch's sort


@dataclass(eq=False)
class RowIndex:
    """The source or the target rows of a kernel map's pairs."""

    rows: Tensor  # the row of each pair
    count: int  # of rows

    @classmethod
    def from_numpy(cls, rows: np.ndarray, count: int) -> "RowIndex":
        return cls(torch.from_numpy(rows), count)

    def to(self, device: torch.device) -> "RowIndex":
        """Widen the rows to int64, since the fused kernels multiply them by a channel count."""
        return RowIndex(self.rows.to(device).long(), self.count)

    def sum_by_row(self, products: Tensor) -> Tensor:
        # Unlike index_add, a sum per row needs no atomic writes: it is faster, and repeatable on a GPU.
        by_row, start = self._grouped
        return functional.embedding_bag(by_row, products, start, mode="sum")

    @cached_property
    def _grouped(self) -> tuple[Tensor, Tensor]:
        """The pair indices sorted by row, and each row's start index among them."""
        if self.rows.device.type not in COUNTING_SORT_DEVICES:
            rows, by_row = self.rows.sort(stable=True)
            return by_row, torch.searchsorted(rows, torch.arange(self.count, device=rows.device))
        start = compute_group_starts(self.rows.numpy(), self.count)
        return torch.from_numpy(sort_rows_by_group(self.rows.numpy(), start)), torch.from_numpy(start[:-1])


def make_spans(starts: list[int]) -> list[tuple[int, slice]]:
    """Return each offset that has pairs with their slice, from where each offset starts and the total."""
    return [(offset, slice(start, end)) for offset, (start, end) in enumerate(pairwise(starts)) if end > start]


@dataclass
class Pairs:
    source: RowIndex
    target: RowIndex
    spans: list[tuple[int, slice]]  # each offset that has pairs, with their index range
    tables: dict[int, Tensor] = field(default_factory=dict)  # the fused path's blocks, by their size

    @classmethod
    def from_kernel_map(cls, pairs: KernelMap) -> "Pairs":
        spans = make_spans(pairs.start.tolist())
        return cls(
            RowIndex.from_numpy(pairs.source, pairs.sources), RowIndex.from_numpy(pairs.target, pairs.targets), spans
        )

    def swap_direction(self) -> "Pairs":
        return Pairs(self.target, self.source, self.spans, self.tables)

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(self.source.to(device), self.target.to(device), self.spans)


class Portable:
    """Gather, one matrix product per offset, and a sum per row."""

    @staticmethod
    def convolve_pairs(pairs: Pairs, features: Tensor, weight: Tensor) -> Tensor:
        products = features.new_empty(len(pairs.source.rows), weight.shape[2])
        for offset, span in pairs.spans:
            torch.mm(features.index_select(0, pairs.source.rows[span]), weight[offset], out=products[span])
        return add_centre_product(pairs.target.sum_by_row(products), features, weight)

    @staticmethod
    def compute_gradients(pairs: Pairs, features: Tensor, weight: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients of `features` and `weight`. Rows are gathered again, to save memory."""
        weight_gradient = torch.zeros_like(weight)
        products = features.new_empty(len(pairs.source.rows), weight.shape[1])
        for offset, span in pairs.spans:
            output_gradient = gradient.index_select(0, pairs.target.rows[span])
            torch.mm(features.index_select(0, pairs.source.rows[span]).T, output_gradient, out=weight_gradient[offset])
            torch.mm(output_gradient, weight[offset].T, out=products[span])
        feature_gradient = add_centre_product(pairs.source.sum_by_row(products), gradient, weight.transpose(1, 2))
        return feature_gradient, set_centre_gradient(weight_gradient, features, gradient)


def add_centre_product(result: Tensor, features: Tensor, weight: Tensor) -> Tensor:
    """The centre of a 3³ kernel pairs every row with itself, so it is one dense product."""
    return result.addmm_(features, weight[CENTRE]) if len(weight) == 27 else result


def set_centre_gradient(weight_gradient: Tensor, features: Tensor, gradient: Tensor) -> Tensor:
    if len(weight_gradient) == 27:
        weight_gradient[CENTRE] = features.T @ gradient
    return weight_gradient
