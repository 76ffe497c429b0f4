"""Gather, multiply and scatter in one Triton kernel, so that the gathered rows never reach memory.

A program takes a block of pairs of one offset. Sums are in float32 whatever the features' type, and float32 products
are never rounded to TF32. Only the sizes of tiles are compiled in, so that layers of many widths share a few kernels.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

PAIRS = 64  # per step of a program
STEPS = 16  # a weight gradient is summed over this many before it is added atomically


def build_block_table(spans: list[tuple[int, slice]], size: int, device: torch.device) -> Tensor:
    """(blocks, 3): the offset, first pair and end of each block."""
    rows = [np.empty((0, 3), np.int64)]
    for offset, span in spans:
        first = np.arange(span.start, span.stop, size)
        rows.append(np.column_stack([np.full_like(first, offset), first, np.minimum(first + size, span.stop)]))
    return torch.from_numpy(np.concatenate(rows)).to(device)


def choose_tile_size(channels: int) -> int:
    if channels <= 16:
        return 16
    return 64 if channels % 64 == 0 else 32


def spread(features: Tensor, weight: Tensor, source: Tensor, target: Tensor, blocks: Tensor, rows: int) -> Tensor:
    """result[target] += features[source] @ weight[offset]"""
    inputs, outputs = weight.shape[1:]
    result = features.new_zeros(rows, outputs, dtype=torch.float32)
    if len(blocks):
        arrays = features.contiguous(), weight.contiguous(), result, source, target, blocks
        grid = len(blocks), triton.cdiv(outputs, choose_tile_size(outputs))
        spread_kernel[grid](*arrays, inputs, outputs, PAIRS, choose_tile_size(inputs), choose_tile_size(outputs))
    return result.to(features.dtype)


def correlate(
    features: Tensor, gradient: Tensor, source: Tensor, target: Tensor, blocks: Tensor, offsets: int
) -> Tensor:
    """result[offset] += features[source].T @ gradient[target]"""
    inputs = features.shape[1]
    outputs = gradient.shape[1]
    result = features.new_zeros(offsets, inputs, outputs, dtype=torch.float32)
    if len(blocks):
        arrays = features.contiguous(), gradient.contiguous(), result, source, target, blocks
        grid = (
            len(blocks),
            triton.cdiv(inputs, choose_tile_size(inputs)),
            triton.cdiv(outputs, choose_tile_size(outputs)),
        )
        correlate_kernel[grid](
            *arrays, inputs, outputs, PAIRS, STEPS, choose_tile_size(inputs), choose_tile_size(outputs)
        )
    return result.to(features.dtype)


# Triton compiles annotations too, so these are its own types.
@triton.jit
def spread_kernel(
    features: tl.tensor,
    weight: tl.tensor,
    result: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    blocks: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    PAIRS: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    block = blocks + 3 * tl.program_id(0)
    pair = tl.load(block + 1) + tl.arange(0, PAIRS)
    is_valid = pair < tl.load(block + 2)
    rows = tl.load(source + pair, is_valid, 0)
    column = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    matrix = weight + tl.load(block) * inputs * outputs
    total = tl.zeros((PAIRS, WIDTH), tl.float32)
    for start in range(0, inputs, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        gathered = features + rows[:, None] * inputs + inner[None, :]
        left = tl.load(gathered, is_valid[:, None] & (inner[None, :] < inputs), 0.0)
        inside = (inner[:, None] < inputs) & (column[None, :] < outputs)
        right = tl.load(matrix + inner[:, None] * outputs + column[None, :], inside, 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    pointers = result + tl.load(target + pair, is_valid, 0)[:, None] * outputs + column[None, :]
    tl.atomic_add(pointers, total, is_valid[:, None] & (column[None, :] < outputs), sem="relaxed")


@triton.jit
def correlate_kernel(
    features: tl.tensor,
    gradient: tl.tensor,
    result: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    blocks: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    PAIRS: tl.constexpr,
    STEPS: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    block = blocks + 3 * tl.program_id(0)
    inner = tl.program_id(1) * DEPTH + tl.arange(0, DEPTH)
    column = tl.program_id(2) * WIDTH + tl.arange(0, WIDTH)
    total = tl.zeros((DEPTH, WIDTH), tl.float32)
    for step in range(STEPS):
        pair = tl.load(block + 1) + step * PAIRS + tl.arange(0, PAIRS)
        is_valid = pair < tl.load(block + 2)
        gathered = features + tl.load(source + pair, is_valid, 0)[:, None] * inputs + inner[None, :]
        left = tl.load(gathered, is_valid[:, None] & (inner[None, :] < inputs), 0.0)
        pushed = gradient + tl.load(target + pair, is_valid, 0)[:, None] * outputs + column[None, :]
        right = tl.load(pushed, is_valid[:, None] & (column[None, :] < outputs), 0.0)
        total = tl.dot(tl.trans(left), right, total, input_precision="ieee")
    pointers = result + tl.load(block) * inputs * outputs + inner[:, None] * outputs + column[None, :]
    tl.atomic_add(pointers, total, (inner[:, None] < inputs) & (column[None, :] < outputs), sem="relaxed")
