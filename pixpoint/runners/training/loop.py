"""The one training loop.

A batch depends only on the seed and its number. So training resumes from weights, optimiser state and a step count.
"""

import logging
import math
import signal
import time
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.strategies import DDPStrategy
from tensorboardX import SummaryWriter
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pixpoint.console import log_message, track_progress
from pixpoint.errors import InputError, Stopped
from pixpoint.methods.base import TrainedMethod
from pixpoint.models.branches import Output
from pixpoint.models.precision import resolve_precision, set_backward_precision, set_forward_precision
from pixpoint.models.synchronization import is_asynchronous
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.runners.checkpoints import TrainedModel, build_model, compute_data_profile
from pixpoint.runners.training.fine_tuning import load_initial_weights
from pixpoint.runners.training.loaders import Batch, BatchSource, choose_loader_count, load_batches
from pixpoint.runners.training.optimisation import (
    WeightAverage,
    is_in_image_encoder,
    iterate_learning_rates,
    make_loss,
    make_optimizer,
)
from pixpoint.runners.training.resuming import Progress, restore_progress, save_progress
from pixpoint.runners.training.signals import defer_stop_signals
from pixpoint.runners.training.transfers import PendingScalar, send_batches
from pixpoint.runners.training.validation import validate_model
from pixpoint.sampling.training import TrainingData

_SAVE_SECONDS = 5.0


class _Objective(nn.Module):
    """Runs `compute_losses` as one forward pass, so that DDP synchronizes every parameter that any term uses."""

    def __init__(self, method: TrainedMethod, model: nn.Module) -> None:
        super().__init__()
        self.method = method
        self.model = model

    def forward(self, inputs: object, labels: Tensor) -> dict[str, Tensor]:
        terms = self.method.compute_losses(self.model, inputs, labels)
        source = f"{type(self.method).__name__}.compute_losses"
        if not isinstance(terms, dict) or not terms:
            actual = "an empty dict" if isinstance(terms, dict) else type(terms).__name__
            raise InputError(f"{source} must return a dict of named loss tensors, but returned {actual}.")
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.numel() != 1:
                actual = f"shape {tuple(term.shape)}" if isinstance(term, Tensor) else f"type {type(term).__name__}"
                raise InputError(f"{source}: the term '{name}' must be a scalar tensor, but has {actual}.")
        return {name: term.float().reshape(()) for name, term in terms.items()}


class _PendingStep(NamedTuple):
    """The scalars of a step that is queued on the device."""

    loss: PendingScalar  # the mean over all processes
    terms: dict[str, PendingScalar]  # of this process alone, since the names may differ between batches
    rate: float


class Trainer:
    def __init__(
        self,
        method: TrainedMethod,
        data: TrainingData,
        seed: int,
        device: torch.device,
        trained: Mapping[str, dict[str, Tensor]],
        processes: int = 1,
        held_out: Sequence[LabelledScene] = (),
    ) -> None:
        """With `processes` > 1, the process group must be initialised. `held_out` scenes are scored every
        `validate_every` steps."""
        self.settings = method.settings
        self.seed = seed
        self.precision = resolve_precision(self.settings.precision, device)
        self.waited = 0.0  # seconds, for batches
        data = data.restrict_labels(self.settings.label_fraction, seed)
        self._batches = BatchSource(method, data, seed)
        self._held_out = held_out
        self._pending: deque[_PendingStep] = deque()
        self._log: SummaryWriter | None = None
        self._fabric = _make_fabric(device, processes)
        self.model = _initialize_model(method, seed, trained)
        self._objective = self._fabric.setup_module(_Objective(method, self.model))
        started = time.perf_counter()
        method.prepare_training(self.model, data)
        self._progress = Progress(seconds=time.perf_counter() - started)
        self._optimizer = make_optimizer(self.model, self.settings)
        self._average = WeightAverage(self.model, self.settings)
        method.segmentation_loss = make_loss(method, data, device)

    @property
    def losses(self) -> list[float]:
        """One per step so far. This waits for the device."""
        self._collect_losses()
        return self._progress.losses

    @property
    def step_count(self) -> int:
        return len(self._progress.losses) + len(self._pending)

    @property
    def seconds(self) -> float:
        return self._progress.seconds

    def get_training_record(self) -> dict[str, object]:
        """Return the training fields of model.json."""
        return vars(self._progress) | {"precision": self.precision}

    def steps(self) -> Generator[None, None, None]:
        """Run the remaining steps, yielding after each."""
        settings = self.settings
        fabric = self._fabric
        schedule = islice(iterate_learning_rates(settings), self.step_count, None)
        per_step = settings.accumulate * fabric.world_size
        loaders = choose_loader_count(settings.loaders, fabric.device, fabric.world_size)
        delays_loss = is_asynchronous(fabric.device)  # it is read once the next step is queued, so the GPU never idles
        interval = settings.validate_every if self._held_out and settings.validate_every else settings.steps
        while (first := self.step_count) < settings.steps:
            end = min((first // interval + 1) * interval, settings.steps)
            indices = range(first * per_step + fabric.global_rank, end * per_step, fabric.world_size)
            self._set_training_mode()
            with (
                closing(
                    load_batches(self._batches, indices, loaders, pin_memory=fabric.device.type == "cuda")
                ) as loaded,
                closing(send_batches(loaded, fabric.device)) as batches,
            ):
                for step in range(first, end):
                    started = time.perf_counter()
                    self._step(step, next(schedule), batches)
                    self._collect_losses(keep=int(delays_loss and step + 1 < end))
                    self._progress.seconds += time.perf_counter() - started
                    if step + 1 == end and self._held_out and fabric.is_global_zero:
                        self._validate()
                    yield

    def fit(self, title: str, resume_file: Path, log_directory: Path | None) -> None:
        """Train to the last step, saving to `resume_file` periodically and on SIGTERM or SIGINT."""
        self._progress = restore_progress(resume_file, self.model, self._optimizer, self._average) or self._progress
        is_main_process = self._fabric.is_global_zero
        next_save_time = time.monotonic() + _SAVE_SECONDS
        if log_directory and is_main_process:
            self._log = SummaryWriter(str(log_directory), purge_step=self.step_count + 1, flush_secs=10)
        with self._log or nullcontext(), defer_stop_signals() as signals, closing(self.steps()) as steps:
            for _ in track_progress(steps, title, self.settings.steps - self.step_count) if is_main_process else steps:
                stopping = self._mean_over_processes(len(signals)) > 0
                returns_weights = self._fabric.world_size > 1 and self.step_count == self.settings.steps
                now = time.monotonic()
                if is_main_process and (stopping or returns_weights or now > next_save_time):
                    self._save(resume_file)
                    next_save_time = time.monotonic() + max(_SAVE_SECONDS, 30 * (time.monotonic() - now))
                if stopping:
                    self._fabric.barrier()
                    log_message(f"{title}: stopped and saved at step {self.step_count}. The same command resumes it.")
                    raise Stopped(signal.SIGTERM)
        if not all(value.isfinite().all() for value in self.model.state_dict().values()):
            raise FloatingPointError("the weights are not finite; try a lower rate")
        self.model.eval()

    def forward(self, inputs: object) -> Output:
        """Return the logits of `inputs`, which are on the device, in the training precision."""
        with set_forward_precision(self.precision, self._fabric.device):
            return self.model(inputs)

    def _step(self, step: int, rate: float, batches: Iterator[Batch]) -> None:
        fabric = self._fabric
        seeds = np.random.SeedSequence([self.seed, step]).generate_state(fabric.world_size)
        _seed_generators(fabric.device, int(seeds[fabric.global_rank]))
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["share"]
        losses = []
        term_means: dict[str, Any] = defaultdict(float)
        for _ in range(self.settings.accumulate):
            requested = time.perf_counter()
            inputs, labels = next(batches)
            self.waited += time.perf_counter() - requested
            with set_forward_precision(self.precision, fabric.device):
                terms = self._objective(inputs, labels)
            loss = reduce(torch.add, terms.values()) / self.settings.accumulate
            with set_backward_precision(self.precision):
                fabric.backward(loss)
            losses.append(loss.detach())
            for name, term in terms.items():
                term_means[name] += term.detach() / self.settings.accumulate
        total = torch.stack(losses).sum(dtype=torch.float64)
        pending_terms = {name: PendingScalar(mean) for name, mean in term_means.items()}
        self._pending.append(_PendingStep(PendingScalar(cast(Tensor, fabric.all_reduce(total))), pending_terms, rate))
        if self.settings.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.max_gradient_norm)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._average.update(step)

    def _collect_losses(self, keep: int = 0) -> None:
        """Wait for all pending steps but the last `keep`, and record their losses."""
        while len(self._pending) > keep:
            pending_loss, terms, rate = self._pending.popleft()
            loss = pending_loss.read()
            step = len(self._progress.losses) + 1
            if not math.isfinite(loss):
                raise FloatingPointError(f"the loss became {loss} at step {step}; try a lower rate")
            self._progress.losses.append(loss)
            term_values = {f"losses/{name}": term.read() for name, term in terms.items()}
            self._log_scalars(step, {"loss": loss, "rate": rate} | term_values)

    def _set_training_mode(self) -> None:
        self.model.train()
        for name, module in self.model.named_modules():
            if self.settings.frozen_norms and isinstance(module, _BatchNorm) and is_in_image_encoder(name):
                module.eval()

    def _validate(self) -> None:
        trained_model = TrainedModel(self._batches.method, self.model.eval(), compute_data_profile(self._held_out))
        scores = validate_model(trained_model, self._held_out)
        self._progress.validation.append({"step": self.step_count} | scores)
        self._log_scalars(self.step_count, {f"validation/{name}": scores[name] for name in ("miou", "oa")})

    def _log_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        if self._log is not None:
            for name, value in scalars.items():
                self._log.add_scalar(name, value, step)

    def _mean_over_processes(self, value: float) -> float:
        if self._fabric.world_size == 1:
            return value
        return float(self._fabric.all_reduce(float(value)))  # type: ignore[arg-type]

    def _save(self, path: Path) -> None:
        self._collect_losses()
        save_progress(path, self._progress, self.model, self._optimizer, self._average)


def _seed_generators(device: torch.device, seed: int) -> None:
    """torch.manual_seed would queue a call, with its stack trace, for every kind of device that is not in use."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _make_fabric(device: torch.device, processes: int) -> Fabric:
    logging.getLogger("lightning_fabric.utilities.rank_zero").setLevel(logging.WARNING)  # it advertises TF32
    fabric = Fabric(
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" and processes == 1 else processes,
        # A process whose batch has no image leaves the image encoder unused.
        strategy=DDPStrategy(find_unused_parameters=True) if processes > 1 else "auto",
        precision="32-true",  # its own mixed precision would round every input, pixel coordinates too
        plugins=LightningEnvironment(),  # not the tasks of a SLURM allocation
    )
    if processes > 1:
        fabric.launch()
    return fabric


def _initialize_model(method: TrainedMethod, seed: int, trained: Mapping[str, dict[str, Tensor]]) -> nn.Module:
    torch.manual_seed(seed)
    model = build_model(method)
    if method.settings.init_weights:
        load_initial_weights(method, model, seed)
    else:
        method.initialize_weights(model, trained)
    for module in model.modules():
        if isinstance(module, _BatchNorm):
            module.momentum = method.settings.norm_momentum
    return model
