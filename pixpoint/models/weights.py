"""Reads third-party checkpoints, without running code from them."""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pixpoint.errors import InputError, wrap_read_errors


def read_weights(path: Path) -> dict[str, Tensor]:
    with wrap_read_errors(path, "a checkpoint of plain tensors"):
        state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        for wrapper in ("models", "latest", "state_dict", "model"):
            if isinstance(state.get(wrapper), dict):
                state = state[wrapper]
        return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def load_matching_weights(module: nn.Module, state: dict[str, Tensor], source: str) -> None:
    """Load every tensor of `module` from `state`, which may have more keys and a prefix such as 'backbone.'."""
    expected = {name: value for name, value in module.state_dict().items() if not name.endswith("num_batches_tracked")}
    available = {_normalize_key(name): value for name, value in state.items()}
    shapes = {name: value.shape for name, value in available.items()}
    first = _normalize_key(next(iter(expected)))

    def list_missing(prefix: str) -> list[str]:
        return [name for name, value in expected.items() if shapes.get(prefix + _normalize_key(name)) != value.shape]

    prefixes = [name.removesuffix(first) for name in available if name.endswith(first)] or [""]
    prefix = min(prefixes, key=lambda prefix: len(list_missing(prefix)))
    missing = list_missing(prefix)
    if missing:
        raise InputError(
            f"{source}: does not fit the network. {len(missing)} of its {len(expected)} tensors are missing or have "
            f"another shape, such as '{missing[0]}'."
        )
    module.load_state_dict({name: available[prefix + _normalize_key(name)] for name in expected}, strict=False)


def _normalize_key(name: str) -> str:
    return name.replace("_", ".")  # timm's feature extractors rename layers.0 to layers_0


def convert_from_torch_points3d(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert a Res16UNet state dict of DeepViewAgg's torch-points3d to the keys and layouts of PointNetwork."""
    stages = max(map(int, re.findall(r"down_modules\.(\d+)", " ".join(state))))
    renames = {
        r"^backbone\.down_modules\.0\.conv_in": "unet.stem",
        r"^backbone\.down_modules\.(\d+)": lambda m: f"unet.down.{int(m[1]) - 1}",
        rf"^backbone\.up_modules\.{stages}\b": "unet.refine",
        r"^backbone\.up_modules": "unet.up",
        r"conv_in": "entry",
        r"\.block\.([01])": r".first.\1",
        r"\.block\.([34])": lambda m: f".second.{int(m[1]) - 3}",
        r"downsample\.0\.kernel": "shortcut.0.weight",
        r"downsample\.1\.bn": "shortcut.1",
        r"0\.kernel": "conv.weight",
        r"1\.bn": "norm",
        r"^head\.0": "head",
    }
    converted = {}
    for name, value in state.items():
        if name.endswith("kernel") and value.ndim == 2:
            value = value.T
        elif name.endswith("kernel") and len(value) == 27 and "up_modules" in name:
            value = value.flip(0)  # its decoder's 3³ layers are transposed convolutions, which mirror the kernel
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        converted[name] = value
    return converted
