"""Batch normalisation that accepts a batch of one value."""

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def tolerate_single_values(model: nn.Module) -> nn.Module:
    """One voxel, or one pooled image, has no variance. Such a batch is normalised with the running statistics."""
    for module in model.modules():
        if isinstance(module, _BatchNorm):
            guard = _SingleValueGuard()
            module.register_forward_pre_hook(guard.pause)
            module.register_forward_hook(guard.resume)
    return model


class _SingleValueGuard:
    was_training = False

    def pause(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self.was_training = module.training
        if inputs[0].numel() <= inputs[0].shape[1]:
            module.training = False

    def resume(self, module: nn.Module, *_: object) -> None:
        module.training = self.was_training
