"""How fast each way of sparse convolution is on a device."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from pixpoint.geometry.kernel_maps import build_pyramid
from pixpoint.models.precision import FLOAT32
from pixpoint.models.sparse.fused_path import HAS_TRITON, check_fused_kernels
from pixpoint.models.sparse.pair_products import Pairs, Portable
from pixpoint.models.sparse.torch_engine import Implementation, choose_implementation

CHANNELS = 96
SIDE = 200  # voxels, of a square of rolling ground


@dataclass(frozen=True)
class KernelSpeed:
    kernel: str
    dtype: str
    seconds: float  # of one layer, forward and backward
    fault: str | None = None  # why the fused kernels are not the ones that ran


def time_kernels(device: torch.device, precision: str) -> list[KernelSpeed]:
    """The portable float32 path first, then those that prediction and training take, where they differ from it."""
    x, y = np.indices((SIDE, SIDE)).reshape(2, -1)
    cells = np.column_stack([x, y, np.round(8 * np.sin(x / 15) * np.cos(y / 20))]).astype(np.int64)
    pairs = Pairs.from_kernel_map(build_pyramid(cells, 0).within[0]).to(device)
    features = torch.randn(len(cells), CHANNELS, device=device)
    weight = torch.randn(27, CHANNELS, CHANNELS, device=device)
    speeds = [KernelSpeed(Portable.__name__, "float32", _time_layer(Portable, pairs, features, weight))]
    for dtype in [torch.float32] if precision == FLOAT32 else [torch.float32, torch.bfloat16]:
        given = features.to(dtype), weight.to(dtype)
        path = choose_implementation(*given)
        fault = (
            check_fused_kernels(features.device, dtype, CHANNELS, CHANNELS) if features.is_cuda and HAS_TRITON else None
        )
        if fault or (path, dtype) != (Portable, torch.float32):
            name = str(dtype).removeprefix("torch.")
            speeds.append(KernelSpeed(path.__name__, name, _time_layer(path, pairs, *given), fault))
    return speeds


def _time_layer(path: Implementation, pairs: Pairs, features: torch.Tensor, weight: torch.Tensor) -> float:
    times = []
    for _ in range(4):
        started = time.perf_counter()
        result = path.convolve_pairs(pairs, features, weight)
        path.compute_gradients(pairs, features, weight, result)[1].sum().item()  # waits for the device
        times.append(time.perf_counter() - started)
    return min(times)
