"""Image networks on a CPU: bfloat16 where it is faster, and workarounds for oneDNN's wrong weight gradients."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from pixpoint.models.precision import is_selective_bfloat16_enabled

_CHANNEL_BLOCK = 16  # oneDNN's widest


def autocast_on_cpu(images: Tensor) -> AbstractContextManager:
    """Only for a network that has passed through `guard_convolutions`."""
    is_enabled = images.is_cpu and is_selective_bfloat16_enabled()
    return torch.autocast("cpu", torch.bfloat16) if is_enabled else nullcontext()


def guard_convolutions(network: nn.Module) -> None:
    """Install the workarounds, which change neither the weights nor the function."""
    for module in network.modules():
        if not isinstance(module, nn.Conv2d):
            continue
        if module.groups > 1:  # in bfloat16, dilated ones get wrong weight gradients
            guard = _Float32Guard()
            module.register_forward_pre_hook(guard.disable_autocast)
            module.register_forward_hook(guard.restore_autocast, always_call=True)
        if _has_onednn_overrun(module):
            _replace_stride_by_slicing(module)


def _has_onednn_overrun(layer: nn.Conv2d) -> bool:
    """oneDNN's issue 6035: the weight gradient of such a layer crashes, hangs or is wrong, in any precision."""
    pointwise = layer.kernel_size == (1, 1) and layer.padding == (0, 0)
    return pointwise and layer.stride != (1, 1) and layer.in_channels // layer.groups < _CHANNEL_BLOCK


def _replace_stride_by_slicing(layer: nn.Conv2d) -> None:
    row_stride, column_stride = layer.stride
    layer.stride = (1, 1)
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0][..., ::row_stride, ::column_stride])


class _Float32Guard:
    """Disables CPU autocast for one layer."""

    was_autocast = False

    def disable_autocast(self, _: nn.Module, inputs: Sequence[Tensor]) -> Tensor:
        self.was_autocast = torch.is_autocast_enabled("cpu")
        torch.set_autocast_enabled("cpu", False)
        return inputs[0].float() if self.was_autocast else inputs[0]

    def restore_autocast(self, *_: object) -> None:
        torch.set_autocast_enabled("cpu", self.was_autocast)
