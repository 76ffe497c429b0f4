"""Sparse convolution through the Triton kernels, and the test that they must pass on each GPU before they are used."""

from functools import cache
from importlib.util import find_spec
from subprocess import CalledProcessError

import numpy as np
import torch
from torch import Tensor

from pixpoint.console import log_message
from pixpoint.geometry.kernel_maps import build_pyramid
from pixpoint.models.sparse.pair_products import Pairs, Portable, add_centre_product, set_centre_gradient

HAS_TRITON = find_spec("triton") is not None  # torch brings it on Linux


class Fused:
    @staticmethod
    def convolve_pairs(pairs: Pairs, features: Tensor, weight: Tensor) -> Tensor:
        from pixpoint.models.sparse.triton_kernels import PAIRS, spread

        blocks = _get_block_table(pairs, PAIRS)
        result = spread(features, weight, pairs.source.rows, pairs.target.rows, blocks, pairs.target.count)
        return add_centre_product(result, features, weight)

    @staticmethod
    def compute_gradients(pairs: Pairs, features: Tensor, weight: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        from pixpoint.models.sparse.triton_kernels import PAIRS, STEPS, correlate

        feature_gradient = Fused.convolve_pairs(pairs.swap_direction(), gradient, weight.transpose(1, 2))
        blocks = _get_block_table(pairs, PAIRS * STEPS)
        weight_gradient = correlate(features, gradient, pairs.source.rows, pairs.target.rows, blocks, len(weight))
        return feature_gradient, set_centre_gradient(weight_gradient, features, gradient)


def prepare_blocks(maps: list[Pairs]) -> None:
    """Copy the block tables of `maps` to their device now, since each copy waits for the current stream."""
    from pixpoint.models.sparse.triton_kernels import PAIRS, STEPS

    for pairs in maps:
        for size in (PAIRS, PAIRS * STEPS):
            _get_block_table(pairs, size)


def _get_block_table(pairs: Pairs, size: int) -> Tensor:
    from pixpoint.models.sparse.triton_kernels import build_block_table

    if size not in pairs.tables:
        pairs.tables[size] = build_block_table(pairs.spans, size, pairs.source.rows.device)
    return pairs.tables[size]


@cache
def check_fused_kernels(device: torch.device, dtype: torch.dtype, inputs: int, outputs: int) -> str | None:
    """Return why the kernels fail for this layer shape, or None. A failure is also logged, once."""
    fault = _compare_with_portable(device, dtype, inputs, outputs)
    if fault:
        log_message(f"Sparse convolution from {inputs} to {outputs} channels takes the slower, portable path: {fault}")
    return fault


def _compare_with_portable(device: torch.device, dtype: torch.dtype, inputs: int, outputs: int) -> str | None:
    from triton.errors import TritonError

    rng = np.random.default_rng(0)
    cells = rng.permutation(np.indices((14, 14, 14)).reshape(3, -1).T)[:2000]
    pairs = Pairs.from_kernel_map(build_pyramid(cells, 0).within[0]).to(device)
    shapes = (len(cells), inputs), (27, inputs, outputs), (len(cells), outputs)
    arguments = [torch.tensor(rng.normal(size=shape), device=device).to(dtype) for shape in shapes]
    exact = [tensor.float() for tensor in arguments]
    try:
        actual = Fused.convolve_pairs(pairs, *arguments[:2]), *Fused.compute_gradients(pairs, *arguments)
    except (TritonError, RuntimeError, CalledProcessError) as error:  # the last two: no C compiler, or no Python.h
        return f"{type(error).__name__}: {error}"
    expected = Portable.convolve_pairs(pairs, *exact[:2]), *Portable.compute_gradients(pairs, *exact)
    errors = [
        (value - reference).abs().max() / reference.abs().max()
        for value, reference in zip(actual, expected, strict=True)
    ]
    worst = float(torch.stack(errors).max())
    allowed = 1e-4 if dtype == torch.float32 else 0.02
    return None if worst <= allowed else f"the fused kernels' results are off by {worst:.1e} of the largest."
