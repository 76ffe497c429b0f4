"""Kernel maps in torch, built on the device that uses them. Their rows and pairs are those of `build_pyramid`."""

from typing import NamedTuple

import torch
from torch import Tensor

from pixpoint.errors import InputError
from pixpoint.geometry.kernel_maps import CHILD_CORNER, OFFSETS, PARENT_OFFSET
from pixpoint.models.sparse.pair_products import CENTRE, Pairs, RowIndex, make_spans


class Hierarchy(NamedTuple):
    slots: list[Tensor]  # per level but the last, (rows,): 8 * parent row + corner
    coarsest: Tensor  # (rows, 27) the last level's neighbour at each offset, or -1


def build_pairs(cells: Tensor, depth: int) -> tuple[list[Pairs], list[Pairs]]:
    """Return each level's 3³ pairs without the centre, and the strided pairs from each level to the next."""
    slots_by_level, table = build_hierarchy(cells, depth)
    parent_offset, child_corner = (
        torch.from_numpy(lookup).to(cells.device).long() for lookup in (PARENT_OFFSET, CHILD_CORNER)
    )
    within = [_list_neighbour_pairs(table)]
    down: list[Pairs] = []
    for slots in reversed(slots_by_level):
        parent, corner = slots >> 3, slots & 7
        order = corner.argsort(stable=True)
        spans = make_spans([0, *corner.bincount(minlength=8).cumsum(0).tolist()])
        down.insert(0, Pairs(RowIndex(order, len(slots)), RowIndex(parent[order], len(table)), spans))
        # A voxel's neighbours are children of its parent's neighbours. The last row is that of parent -1.
        children = table.new_full((len(table) + 1, 8), -1)
        children.view(-1)[slots] = torch.arange(len(slots), device=slots.device)
        table = children[table[parent[:, None], parent_offset[corner]], child_corner[corner]]
        within.insert(0, _list_neighbour_pairs(table))
    return within, down


def _list_neighbour_pairs(table: Tensor) -> Pairs:
    is_pair = table.T >= 0
    is_pair[CENTRE] = False
    offset, target = is_pair.nonzero().T.contiguous()
    spans = make_spans([0, *is_pair.sum(dim=1).cumsum(0).tolist()])
    return Pairs(RowIndex(table[target, offset], len(table)), RowIndex(target, len(table)), spans)


def build_hierarchy(cells: Tensor, depth: int) -> Hierarchy:
    """`cells` are distinct (n, 3) int64 coordinates; `depth` counts the strided steps."""
    # Each cell becomes one int64 with a bit field per axis. A margin of one coarsest cell keeps offsets in their field.
    low, high = torch.stack(cells.aminmax(dim=0)).tolist()
    origin = [((value >> depth) - 1) << depth for value in low]
    widths = [(end - start + (1 << depth)).bit_length() for start, end in zip(origin, high, strict=True)]
    if sum(widths) > 63:
        raise InputError(f"A batch spans the voxels {low} to {high}, which is more than 2^63 cells.")
    strides = [1 << sum(widths[:axis]) for axis in range(3)]
    offset_keys = (OFFSETS @ strides).tolist()
    constants = torch.tensor([*origin, *strides, 1, 2, 4, *offset_keys]).to(cells.device, non_blocking=True)
    origin_cell, axis_strides, corner_bits, offsets = constants.split([3, 3, 3, len(offset_keys)])
    keys = ((cells - origin_cell) * axis_strides).sum(dim=1)
    rows = torch.arange(len(cells), device=cells.device)
    slots = []
    for _ in range(depth):
        corner = (keys[:, None] & axis_strides).sign().mul_(corner_bits).sum(dim=1)
        keys, parent = _find_distinct((keys & ~sum(strides)) >> 1, rows[: len(keys)])
        slots.append(corner.add_(parent, alpha=8))
    return Hierarchy(slots, _find_neighbours(keys, offsets))


def _find_distinct(keys: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct `keys` in order of first appearance, and each key's index among them."""
    distinct, inverse = keys.unique(return_inverse=True)
    order = torch.full_like(distinct, len(keys)).scatter_reduce_(0, inverse, rows, "amin").argsort()
    rank = torch.empty_like(order).scatter_(0, order, rows[: len(order)])
    return distinct[order], rank[inverse]


def _find_neighbours(keys: Tensor, offsets: Tensor) -> Tensor:
    sorted_keys, order = keys.sort()
    queries = keys[:, None] + offsets
    index = torch.searchsorted(sorted_keys, queries).clamp_(max=len(keys) - 1)
    return torch.where(sorted_keys[index] == queries, order[index], -1)
