"""`doctor`: test that this machine trains and predicts correctly, and measure its speed."""

import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

import torch
from tabulate import tabulate

from pixpoint.console import track_progress
from pixpoint.diagnostics.smoke_tests.fixture import ALL_COMPONENTS, SmokeTestFixture
from pixpoint.diagnostics.smoke_tests.kernels import CHANNELS, SIDE, KernelSpeed, time_kernels
from pixpoint.diagnostics.smoke_tests.methods import SmokeTestResult, run_smoke_test
from pixpoint.methods import METHODS
from pixpoint.methods.base import TrainedMethod
from pixpoint.methods.settings.training import TrainingSettings
from pixpoint.models.precision import resolve_precision
from pixpoint.models.sparse.torch_engine import implementation_counts
from pixpoint.runners.devices import choose_device, describe_device
from pixpoint.runners.training.loaders import choose_loader_count


@dataclass(frozen=True)
class Diagnosis:
    device: str
    precision: str
    loaders: int
    trials: list[SmokeTestResult]
    kernels_run: list[str]
    kernel_speeds: list[KernelSpeed]
    faults: list[str]

    @property
    def passed(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        heading = (
            f"{self.device}; torch {torch.__version__}; precision: {self.precision}; loader processes: {self.loaders}"
        )
        conclusion = "All is right." if self.passed else "\n".join(["Not all is right:", *self.faults])
        return "\n\n".join([heading, self._format_methods(), self._format_kernels(), conclusion])

    def _format_methods(self) -> str:
        rows = [
            [
                trial.title,
                f"{1000 * trial.step_seconds:.0f}",
                f"{trial.loss_before:.2f} to {trial.loss_after:.2f}",
                f"{trial.logit_error:.2%}",
                f"{trial.gradient_error:.2%}",
                f"{trial.same_labels:.2%}",
            ]
            for trial in self.trials
        ]
        columns = ["Method", "ms a step", "Loss", "Logits off", "Gradients off", "Same labels"]
        note = "Small networks from random weights, each beside its own weights in float32 on the CPU."
        return f"{_format_table(rows, columns)}\n{note}"

    def _format_kernels(self) -> str:
        portable = self.kernel_speeds[0].seconds
        rows = [
            [f"{speed.kernel}, {speed.dtype}", f"{1000 * speed.seconds:.1f}", f"{portable / speed.seconds:.1f}"]
            for speed in self.kernel_speeds
        ]
        return (
            f"{_format_table(rows, ['Sparse convolution', 'ms', 'Times as fast'])}\n"
            f"One layer of {CHANNELS} channels on {SIDE**2:,} voxels, forward and backward. "
            f"The methods and their references ran: {'; '.join(self.kernels_run)}."
        )


def _format_table(rows: list[list[str]], columns: list[str]) -> str:
    alignment = ["left"] + ["right"] * (len(columns) - 1)
    return tabulate(rows, columns, colalign=alignment if rows else None, disable_numparse=True)


def doctor(device: str = "auto", precision: str = "auto") -> Diagnosis:
    """Train and apply every trainable built-in method briefly, without downloads."""
    torch_device = choose_device(device)
    resolved = resolve_precision(TrainingSettings.parse({"precision": precision}, "doctor").precision, torch_device)
    names = [name for name in METHODS.built_in if issubclass(METHODS.load(name), TrainedMethod)]
    cases: list[tuple[str, str, dict]] = [(name, name, {}) for name in names]
    cases += [(f"{name}, DINOv2", name, ALL_COMPONENTS) for name in names if name in ("early-fusion", "late-fusion")]
    before = implementation_counts.copy()
    trials = []
    faults = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        fixture = SmokeTestFixture.prepare(Path(directory))
        for title, name, changes in track_progress(cases, "Trying every method"):
            try:
                trial = run_smoke_test(fixture, name, torch_device, title, precision=precision, **changes)
            except (RuntimeError, FloatingPointError, IndexError):  # what a device or its numbers can cause
                faults.append(f"{title}: it failed.\n{traceback.format_exc()}")
            else:
                trials.append(trial)
                faults += trial.faults
    implementations = [
        f"{path.__name__}, {str(dtype).removeprefix('torch.')}" for path, dtype in implementation_counts - before
    ]
    speeds = time_kernels(torch_device, resolved)
    faults += [f"The fused kernels do not work in {speed.dtype}: {speed.fault}" for speed in speeds if speed.fault]
    return Diagnosis(
        describe_device(torch_device),
        resolved,
        choose_loader_count(None, torch_device, 1),
        trials,
        implementations,
        speeds,
        faults,
    )
