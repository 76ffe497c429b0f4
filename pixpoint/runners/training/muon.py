"""Muon (Jordan et al., 2024), with its updates scaled to AdamW's size (Liu et al., 2025), so both take one rate.

`torch.optim.Muon` rejects the weights of convolutions, and computes in bfloat16, which many CPUs only emulate.
"""

import torch
from torch import Tensor

_MIN_WIDTH = 24  # narrower weights, such as those of input layers and classifiers, are left to AdamW
_UPDATE_RMS = 0.2  # typical of AdamW
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
_NEWTON_SCHULZ_STEPS = 5


class Muon(torch.optim.AdamW):
    """Orthogonalized Nesterov momentum for the parameter groups marked `orthogonal`, and AdamW for the others."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if group["orthogonal"] and parameter.grad is not None:
                    update = self._compute_update(parameter, parameter.grad, group["betas"][0])
                    parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])
                    parameter.grad = None  # so that AdamW skips it
        super().step()

    def _compute_update(self, parameter: Tensor, gradient: Tensor, beta: float) -> Tensor:
        state = self.state[parameter]
        if not state:  # AdamW's `load_state_dict` requires a step
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(parameter)}
        matrix = _as_matrix(gradient.lerp(state["momentum"].lerp_(gradient, 1 - beta), beta))
        return orthogonalize(matrix).mul_(_UPDATE_RMS * max(matrix.shape) ** 0.5).reshape_as(parameter)


def is_wide_weight(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(_as_matrix(parameter).shape) >= _MIN_WIDTH


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values near 1. The iteration runs on the Gram matrix, which is far smaller."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    constant, linear, quadratic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    gram = matrix @ matrix.T
    product = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        factor = torch.addmm(gram, gram, gram, beta=linear, alpha=quadratic)
        factor.diagonal().add_(constant)
        product = factor @ product
        gram = factor @ gram @ factor
    return product @ matrix


def _as_matrix(weight: Tensor) -> Tensor:
    """Output channels are the last axis of a sparse convolution's (offsets, in, out), and the first of other layers."""
    return weight.flatten(0, 1) if weight.ndim == 3 else weight.flatten(1)
