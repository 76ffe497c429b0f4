"""The floating-point precision of networks. Inputs are never cast, so coordinates keep their precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import torch

FLOAT32 = "32-true"
MIXED = "bf16-mixed"
SELECTIVE_BFLOAT16 = "32 with bf16 layers"  # float32, but for the layers that a CPU computes faster in bfloat16

_selective_bfloat16 = ContextVar("selective_bfloat16", default=False)


def resolve_precision(setting: str, device: torch.device) -> str:
    if setting != "auto":
        return setting
    if device.type == "cuda":
        return MIXED if torch.cuda.is_bf16_supported(including_emulation=False) else FLOAT32
    return SELECTIVE_BFLOAT16 if torch.cpu._is_avx512_bf16_supported() else FLOAT32


@contextmanager
def set_forward_precision(precision: str, device: torch.device) -> Iterator[None]:
    """Apply `precision` to the enclosed forward pass."""
    with set_backward_precision(precision), torch.autocast(device.type, torch.bfloat16, enabled=precision == MIXED):
        yield


def set_prediction_precision(setting: str, model: torch.nn.Module) -> AbstractContextManager[None]:
    """Unlike in training, "auto" is float32 on every CPU."""
    device = next(model.parameters()).device
    precision = resolve_precision(setting, device)
    return set_forward_precision(MIXED if precision == MIXED else FLOAT32, device)


@contextmanager
def set_backward_precision(precision: str) -> Iterator[None]:
    """Apply `precision` to layers that the enclosed backward pass recomputes."""
    token = _selective_bfloat16.set(precision == SELECTIVE_BFLOAT16)
    try:
        yield
    finally:
        _selective_bfloat16.reset(token)


def get_compute_dtype(weight: torch.Tensor) -> torch.dtype:
    """Return the dtype of a product with `weight`: autocast's where that is enabled."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def is_selective_bfloat16_enabled() -> bool:
    return _selective_bfloat16.get()


@contextmanager
def disable_autocast(like: torch.Tensor) -> Iterator[None]:
    """Compute in float32 on the device of `like`. bfloat16 would round an altitude of 300 m to a multiple of 2 m."""
    with set_forward_precision(FLOAT32, like.device):
        yield
