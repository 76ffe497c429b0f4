"""The state from which an interrupted training resumes, in one safetensors file."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from pixpoint.runners.training.optimisation import WeightAverage, get_trainable_state
from pixpoint.store.files import write_bytes


@dataclass
class Progress:
    losses: list[float] = field(default_factory=list)  # one per step
    seconds: float = 0.0
    validation: list[dict[str, float]] = field(default_factory=list)  # each has a step, miou and oa


def save_progress(
    path: Path, progress: Progress, model: nn.Module, optimizer: torch.optim.Optimizer, average: WeightAverage
) -> None:
    groups = {"model": get_trainable_state(model), "average": average.mean} | optimizer.state_dict()["state"]
    tensors = {
        f"{group}/{name}": value.cpu().contiguous() for group, state in groups.items() for name, value in state.items()
    }
    write_bytes(path, save(tensors, {"progress": json.dumps([progress.losses, progress.seconds, progress.validation])}))


def restore_progress(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, average: WeightAverage
) -> Progress | None:
    """Load the saved state and return its progress, or None if `path` is missing or corrupt."""
    groups: dict[str, dict[str, Tensor]] = {"average": {}}
    try:
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key)
            progress = Progress(*json.loads(file.metadata()["progress"]))
    except (OSError, SafetensorError):
        return None
    model_state = model.state_dict()
    model.load_state_dict(model_state | groups.pop("model"))
    average.mean = {name: _match_layout(model_state[name], value) for name, value in groups.pop("average").items()}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    states = {
        int(index): {name: _match_layout(parameters[int(index)], value) for name, value in state.items()}
        for index, state in groups.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    return progress


def _match_layout(parameter: Tensor, value: Tensor) -> Tensor:
    """Fused optimisers need each state in its parameter's memory layout."""
    return torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
