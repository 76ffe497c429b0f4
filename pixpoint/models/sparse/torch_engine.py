"""The built-in sparse convolution engine, which chooses an implementation for each layer."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from pixpoint.geometry.kernel_maps import Kind, build_pyramid
from pixpoint.models.precision import get_compute_dtype, is_selective_bfloat16_enabled
from pixpoint.models.sparse.blocked_path import Blocked
from pixpoint.models.sparse.device_maps import build_pairs
from pixpoint.models.sparse.fused_path import HAS_TRITON, Fused, check_fused_kernels, prepare_blocks
from pixpoint.models.sparse.grid import Grid
from pixpoint.models.sparse.pair_products import Pairs, Portable

Implementation = type[Portable] | type[Blocked] | type[Fused]

NUMBA_DEVICES = ("cpu",)  # where compiled loops build the kernel maps; other devices build them in torch
_MIN_BFLOAT16_WEIGHTS = 24 * 24  # inputs times outputs, from which bfloat16 is faster on a CPU

implementation_counts: Counter[tuple[Implementation, torch.dtype]] = Counter()  # layers computed so far, for `doctor`


class TorchGrid(Grid):
    """It holds only the cells until it is used or moved, so a loader neither builds nor sends kernel maps."""

    def __init__(self, cells: Tensor, depth: int) -> None:
        self.cells = cells
        self._depth = depth
        self._maps: tuple[list[Pairs], list[Pairs]] | None = None

    def get_maps(self) -> tuple[list[Pairs], list[Pairs]]:
        """Return the pairs within each level, and those from each level to the next."""
        if self._maps is None and self.cells.device.type in NUMBA_DEVICES:
            pyramid = build_pyramid(self.cells.numpy(), self._depth)
            within, down = (
                [Pairs.from_kernel_map(level_map).to(self.cells.device) for level_map in maps]
                for maps in (pyramid.within, pyramid.down)
            )
            self._maps = within, down
        elif self._maps is None:
            self._maps = build_pairs(self.cells, self._depth)
        return self._maps

    def convolve(self, kind: Kind, features: Tensor, weight: Tensor, level: int) -> Tensor:
        within, down = self.get_maps()
        pairs = down[level - 1].swap_direction() if kind == "up" else (within if kind == "within" else down)[level]
        output_dtype = get_compute_dtype(weight)
        compute_dtype = (
            torch.bfloat16
            if is_selective_bfloat16_enabled() and weight[0].numel() >= _MIN_BFLOAT16_WEIGHTS
            else output_dtype
        )
        with torch.autocast(features.device.type, enabled=False):
            return _Convolution.apply(features.to(compute_dtype), weight.to(compute_dtype), pairs).to(output_dtype)

    def to(self, device: torch.device, **options: object) -> "TorchGrid":
        if device == self.cells.device:
            return self
        moved = TorchGrid(self.cells.to(device, non_blocking=True), self._depth)
        if moved.cells.is_cuda:  # building waits for the current stream, which here is not that of the steps
            within, down = moved.get_maps()
            if HAS_TRITON:
                prepare_blocks([*within, *down])
        return moved


def choose_implementation(features: Tensor, weight: Tensor) -> Implementation:
    if features.is_cpu:
        return Blocked if features.dtype == torch.bfloat16 else Portable
    if not HAS_TRITON or features.dtype == torch.float64:
        return Portable
    return Portable if check_fused_kernels(features.device, features.dtype, *weight.shape[1:]) else Fused


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, pairs: Pairs) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.pairs = pairs
        ctx.path = choose_implementation(features, weight)
        implementation_counts[ctx.path, features.dtype] += 1
        return ctx.path.convolve_pairs(pairs, features, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        feature_gradient, weight_gradient = ctx.path.compute_gradients(
            ctx.pairs, *ctx.saved_tensors, gradient.contiguous()
        )
        return feature_gradient, weight_gradient, None
