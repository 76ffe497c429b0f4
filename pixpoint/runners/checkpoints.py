"""Store a trained method as model.json and, if it has weights, model.safetensors. Neither holds code."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import nn

from pixpoint import __version__
from pixpoint.datasets.units import ScaleProfile
from pixpoint.errors import wrap_read_errors
from pixpoint.methods import METHODS
from pixpoint.methods.base import Context, Method, TrainedMethod
from pixpoint.models.norms import tolerate_single_values
from pixpoint.models.weights import read_weights
from pixpoint.preparation.scenes import PreparationConfig
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.store.files import read_json, write_json
from pixpoint.store.models import MODEL_RECORD, WEIGHTS
from pixpoint.store.runs import FORMAT, check_format


@dataclass(frozen=True)
class TrainedModel:
    method: Method
    model: nn.Module | None
    profile: dict[str, Any]  # of the training data


def make_method(name: str, settings: dict[str, Any], context: Context) -> Method:
    method_type = METHODS.load(name)
    return method_type(method_type.settings_type.parse(settings, name), context)


def build_model(method: TrainedMethod) -> nn.Module:
    return tolerate_single_values(method.build())


def make_context(scenes: Sequence[PreparedScene], preparation: PreparationConfig) -> Context:
    clouds = [scene.summary for scene in scenes if len(scene) and scene.summary["own_voxels"]]
    intensity = None
    if clouds and all(cloud["intensity"] for cloud in clouds):
        means, deviations = np.array([cloud["intensity"] for cloud in clouds]).T
        sizes = [cloud["own_voxels"] for cloud in clouds]
        mean = float(np.average(means, weights=sizes))
        intensity = mean, float(np.sqrt(np.average(deviations**2 + (means - mean) ** 2, weights=sizes))) or 1.0
    return Context(
        len(preparation.classes),
        len(preparation.pixel_classes),
        preparation.voxel,
        intensity,
        tuple(preparation.classes.names),
        tuple(preparation.pixel_classes.names),
    )


def compute_data_profile(scenes: Sequence[PreparedScene]) -> dict[str, Any]:
    """Return the statistics that a new survey is compared with, and the fallback class."""
    clouds = [scene.summary for scene in scenes if len(scene)]
    ranges = [cloud["range"] for cloud in clouds if cloud["range"]]
    counts = [cloud["voxel_counts"] for cloud in clouds if "voxel_counts" in cloud]
    scale_profile = ScaleProfile.pool([c["scale_profile"] and ScaleProfile(**c["scale_profile"]) for c in clouds])
    return {
        "scale_profile": scale_profile and asdict(scale_profile),
        "spacing": float(np.median([cloud["spacing"] for cloud in clouds])) if clouds else None,
        "range": float(np.median(ranges)) if ranges else None,
        "coverage": sum(c["seen_points"] for c in clouds) / max(sum(c["points"] for c in clouds), 1),
        "commonest_class": int(np.sum(counts, axis=0).argmax()) if counts else 0,
        "world_grid": True,  # absent in the first models of format 1, whose voxel grid starts at the cloud's centre
        "excludes_outliers": True,  # absent in the models of 0.1.0
        "ground_surface": True,  # absent in 0.1.0
    }


def save_trained_model(directory: Path, name: str, trained: TrainedModel, metadata: dict[str, Any]) -> None:
    method = trained.method
    model = trained.model
    if model is not None:
        (directory / WEIGHTS).write_bytes(
            save({key: value.cpu().contiguous() for key, value in model.state_dict().items()})
        )
    libraries = {library: version(library) for library in ("torch", "timm", "segmentation-models-pytorch", "numpy")}
    record = {
        "format": FORMAT,
        "method": name,
        "settings": method.settings.model_dump(mode="json"),
        "context": asdict(method.context),
        "profile": trained.profile,
        "parameters": 0 if model is None else sum(parameter.numel() for parameter in model.parameters()),
        "description": method.describe(model),
        "pretraining": _describe_pretraining(method),
        "versions": {"pixpoint": __version__, "python": platform.python_version()} | libraries,
    }
    write_json(directory / MODEL_RECORD, record | metadata)


def _describe_pretraining(method: Method) -> str:
    if not isinstance(method, TrainedMethod):
        return "none"
    source = method.settings.init_weights
    return f"trained in {Path(source).resolve().name}" if source else method.describe_pretraining()


def read_model_record(directory: Path) -> dict[str, Any]:
    return check_format(read_json(directory / MODEL_RECORD, "the record of a model"), directory / MODEL_RECORD)


def load_trained_model(directory: Path, device: torch.device, settings: dict[str, Any] | None = None) -> TrainedModel:
    """Load a stored model. Prediction-only entries of `settings` replace the stored values."""
    record = read_model_record(directory)
    settings_type = METHODS.load(record["method"]).settings_type
    replaced = {name: value for name, value in (settings or {}).items() if name in settings_type.prediction_only}
    values = settings_type.complete_stored_values(record["settings"]) | replaced
    method = make_method(record["method"], values, Context(**record["context"]))
    model = None
    if isinstance(method, TrainedMethod):
        model = build_model(method)
        with wrap_read_errors(directory / WEIGHTS, "this model's weights"):
            model.load_state_dict(read_weights(directory / WEIGHTS))
        model.to(device).eval()
    return TrainedModel(method, model, record["profile"])
