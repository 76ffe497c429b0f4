"""Optimiser, schedule, loss and weight averaging, from a method's settings."""

import inspect
import math
from collections.abc import Iterator
from functools import partial
from itertools import count

import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler, swa_utils

from pixpoint.methods.base import TrainedMethod
from pixpoint.methods.settings.components import LOSSES
from pixpoint.methods.settings.training import BUILT_IN_LOSSES, TrainingSettings
from pixpoint.models import losses
from pixpoint.models.branches import Loss
from pixpoint.runners.training.muon import Muon, is_wide_weight
from pixpoint.sampling.training import TrainingData


def is_in_image_encoder(name: str) -> bool:
    """Test a module's or parameter's `name`. An "encoder" under "own" belongs to a custom 3D backbone."""
    path = name.split(".")
    return "encoder" in path and "own" not in path[: path.index("encoder")]


def make_optimizer(model: nn.Module, settings: TrainingSettings) -> torch.optim.Optimizer:
    """Each parameter group's `share` is its multiplier of the scheduled learning rate."""
    grouped: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        in_encoder = is_in_image_encoder(name)
        decay = settings.weight_decay if parameter.ndim > 1 or settings.optimizer == "sgd" else 0.0
        orthogonal = settings.optimizer == "muon" and not in_encoder and is_wide_weight(parameter)
        grouped.setdefault((settings.encoder_rate if in_encoder else 1.0, decay, orthogonal), []).append(parameter)
    groups = [
        {"params": group, "share": share, "weight_decay": decay, "orthogonal": orthogonal}
        for (share, decay, orthogonal), group in grouped.items()
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.rate, momentum=0.9)
    optimizer_type = Muon if settings.optimizer == "muon" else torch.optim.AdamW
    return optimizer_type(groups, settings.rate, betas=(0.9, 0.99), fused=True)


def iterate_learning_rates(settings: TrainingSettings) -> Iterator[float]:
    """Yield each step's learning rate.

    The scheduler drives a dummy optimiser from 0 to 1, since only some of torch's schedulers take a final rate, and
    none scales it per group.
    """
    dummy = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = _make_scheduler(dummy, settings)
    floor = 0.0 if settings.schedule == "step" else settings.final_rate
    for step in count():
        if step:
            dummy.step()
            scheduler.step()
        yield floor + (settings.rate - floor) * dummy.param_groups[0]["lr"]


def _make_scheduler(optimizer: torch.optim.Optimizer, settings: TrainingSettings) -> lr_scheduler.LRScheduler:
    steps = settings.steps
    warmup = round(settings.warmup * steps)
    if settings.schedule == "one-cycle":
        rising = warmup / steps if warmup > 1 else 0.0  # a rise needs two steps
        return lr_scheduler.OneCycleLR(optimizer, 1.0, steps, pct_start=rising, div_factor=10, cycle_momentum=False)
    decay: lr_scheduler.LRScheduler
    if settings.schedule == "step":
        decay = lr_scheduler.MultiStepLR(optimizer, [math.ceil(share * steps - 1e-6) for share in settings.milestones])
    elif settings.schedule == "polynomial":
        decay = lr_scheduler.PolynomialLR(optimizer, steps, power=0.9)
    else:
        decay = lr_scheduler.CosineAnnealingLR(optimizer, steps)
    if not warmup:
        return decay
    return lr_scheduler.ChainedScheduler([decay, lr_scheduler.LinearLR(optimizer, 1e-12, total_iters=warmup)])


def make_loss(method: TrainedMethod, data: TrainingData, device: torch.device) -> Loss:
    settings = method.settings
    if settings.loss not in BUILT_IN_LOSSES:
        loss_type = LOSSES.load(settings.loss)
        options = {}
        if "class_counts" in inspect.signature(loss_type).parameters:
            options["class_counts"] = torch.tensor(data.counts(method.class_count_unit), dtype=torch.float32)
        return partial(losses.apply_custom_loss, module=loss_type(**options).to(device))
    weights = None
    if settings.loss.startswith("weighted") or settings.rare_weight:
        counts = data.counts(method.class_count_unit)
        by_class = losses.compute_power_weights(counts, settings.rare_weight)
        if settings.loss.startswith("weighted"):
            by_class *= losses.compute_inverse_log_weights(counts)
        weights = torch.tensor(by_class, dtype=torch.float32, device=device)
    if settings.loss == "ohem":
        keep = None if settings.ohem_keep is None else settings.ohem_keep * settings.batch
        return partial(losses.ohem_cross_entropy, threshold=settings.ohem_threshold, keep=keep, weights=weights)
    function = losses.cross_entropy_and_lovasz if settings.loss.endswith("lovasz") else losses.cross_entropy
    return partial(function, weights=weights)


def get_trainable_state(model: nn.Module) -> dict[str, Tensor]:
    """Return the state dict without frozen parameters."""
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    return {name: value for name, value in model.state_dict().items() if name not in frozen}


class WeightAverage:
    """Stochastic weight averaging over the last steps, of batch statistics too."""

    def __init__(self, model: nn.Module, settings: TrainingSettings) -> None:
        self._model = model
        self._steps = settings.steps
        self._first = settings.steps - round(settings.weight_averaging * settings.steps)
        self.mean: dict[str, Tensor] = {}

    def update(self, step: int) -> None:
        """Add the weights after `step` to the mean. After the last step, load the mean into the model."""
        if step < self._first:
            return
        state = {name: value for name, value in get_trainable_state(self._model).items() if value.is_floating_point()}
        if step == self._first:
            self.mean = {name: value.clone() for name, value in state.items()}
        else:
            update = swa_utils.get_swa_multi_avg_fn()
            update([self.mean[name] for name in state], list(state.values()), step - self._first)
        if step == self._steps - 1:
            self._model.load_state_dict(self.mean, strict=False)
