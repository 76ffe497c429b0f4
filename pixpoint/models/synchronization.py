"""Keeps the host from waiting for a GPU within a training step.

The host waits whenever it reads a value, or needs a shape that depends on values, as in `nonzero` and `unique`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

ASYNCHRONOUS_DEVICES = ("cuda",)


def is_asynchronous(device: torch.device) -> bool:
    return device.type in ASYNCHRONOUS_DEVICES


def make_constant(values: Sequence[object], like: Tensor) -> Tensor:
    """Return `like.new_tensor(values)`, without its blocking copy."""
    return torch.tensor(values, dtype=like.dtype).to(like.device, non_blocking=True)
