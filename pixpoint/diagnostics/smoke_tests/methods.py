"""Train and apply one method on a device, and compare it with the same weights in float32 on the CPU."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pixpoint.diagnostics.smoke_tests.fixture import SmokeTestFixture
from pixpoint.methods.base import TrainedMethod, move_to_model
from pixpoint.models.branches import Output, compute_mean_loss
from pixpoint.models.losses import cross_entropy
from pixpoint.models.precision import FLOAT32, set_backward_precision
from pixpoint.runners.checkpoints import TrainedModel, compute_data_profile, load_trained_model, save_trained_model
from pixpoint.runners.training.loaders import Batch, BatchSource
from pixpoint.runners.training.loop import Trainer
from pixpoint.runners.training.validation import predict_voxel_labels

_CPU = torch.device("cpu")
# The largest errors of logits and of gradients that rounding explains, as shares of the norm. Gradients jump where a
# rounded value lands on the other side of a ReLU: one such unit in DeepLab's pooled branch moves them by a tenth.
_FLOAT32_LIMITS = 1e-4, 1e-2
_BFLOAT16_LIMITS = 0.03, 0.3
_SAME_LABELS = 0.998


@dataclass(frozen=True)
class SmokeTestResult:
    title: str
    precision: str
    step_seconds: float
    loss_before: float  # on the first few batches
    loss_after: float
    logit_error: float
    gradient_error: float
    same_labels: float  # the share of points that the device and the CPU predict alike

    @property
    def faults(self) -> list[str]:
        logit_limit, gradient_limit = _FLOAT32_LIMITS if self.precision == FLOAT32 else _BFLOAT16_LIMITS
        checks = {
            "its loss does not fall": self.loss_after < self.loss_before,
            f"its logits are {self.logit_error:.2%} off": self.logit_error <= logit_limit,
            f"its gradients are {self.gradient_error:.2%} off": self.gradient_error <= gradient_limit,
            f"{1 - self.same_labels:.2%} of its labels differ": self.same_labels >= _SAME_LABELS,
        }
        return [f"{self.title}: {fault}." for fault, passed in checks.items() if not passed]


def run_smoke_test(
    fixture: SmokeTestFixture, name: str, device: torch.device, title: str = "", **changes: object
) -> SmokeTestResult:
    method = fixture.make_method(name, **changes)
    assert isinstance(method, TrainedMethod)
    trainer = Trainer(method, fixture.data, 0, device, {})
    batches = [BatchSource(method, fixture.data, 0)[index] for index in range(3)]
    loss_before = _compute_loss(batches, trainer)
    seconds = [trainer.seconds for _ in trainer.steps()]
    loss_after = _compute_loss(batches, trainer)

    directory = fixture.directory / name
    directory.mkdir(exist_ok=True)
    save_trained_model(directory, name, TrainedModel(method, trainer.model, compute_data_profile([fixture.scene])), {})
    on_device = load_trained_model(directory, device)
    reference = load_trained_model(directory, _CPU)
    assert reference.model is not None
    labels, reference_labels = (
        predict_voxel_labels(trained, fixture.scene.unlabelled)[0] for trained in (on_device, reference)
    )

    trainer.model.eval()  # dropout would draw differently on each device
    # One batch may have too few correspondences to show an error in the image branch.
    logits = torch.cat([_get_logits(trainer.forward(move_to_model(inputs, trainer.model))) for inputs, _ in batches])
    reference_logits = torch.cat([_get_logits(reference.model(inputs)) for inputs, _ in batches])
    with set_backward_precision(trainer.precision):
        gradient = _compute_gradient(logits, trainer.model)
    return SmokeTestResult(
        title=title or name,
        precision=trainer.precision,
        step_seconds=float(np.median(np.diff(seconds))),
        loss_before=loss_before,
        loss_after=loss_after,
        logit_error=_compute_relative_error(logits, reference_logits),
        gradient_error=_compute_relative_error(gradient, _compute_gradient(reference_logits, reference.model)),
        same_labels=float((labels == reference_labels).mean()),
    )


def _compute_loss(batches: list[Batch], trainer: Trainer) -> float:
    trainer.model.train()
    torch.manual_seed(0)
    batches = move_to_model(batches, trainer.model)
    losses = [compute_mean_loss(cross_entropy, trainer.forward(inputs), labels).item() for inputs, labels in batches]
    return float(np.mean(losses))


def _get_logits(output: Output) -> Tensor:
    return (output if isinstance(output, Tensor) else torch.cat([branch.logits for branch in output])).float()


def _compute_gradient(logits: Tensor, model: nn.Module) -> Tensor:
    """Return the gradient of all trainable parameters, as one vector."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(logits.square().mean(), parameters, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.detach().cpu() - expected.detach()).norm() / expected.detach().norm())
