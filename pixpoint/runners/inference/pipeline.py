"""A trained model together with its base models, whose probabilities it reads.

A base has a role: "base" for a 2D model, "point_base" for a 3D model, or MEMBER_ROLE and an index in an ensemble.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pixpoint.datasets.sites import measure_scale_profile
from pixpoint.datasets.survey import SurveyFiles
from pixpoint.datasets.units import ScaleProfile, require_same_unit
from pixpoint.errors import InputError
from pixpoint.methods.base import ImageModel, Method
from pixpoint.preparation.config import PreparationConfig
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.runners.checkpoints import TrainedModel, load_trained_model
from pixpoint.runners.inference.prediction import store_probabilities
from pixpoint.store.files import build_once, require_complete
from pixpoint.store.keys import hash_values
from pixpoint.store.runs import MEMBER_ROLE, Row, get_scene_file


def select_bases[T](method_type: type[Method], model: T, bases: Mapping[str, T]) -> Mapping[str, T]:
    """Return what runs before `model` predicts, by role. A 2D model is its own base: it segments images, then votes."""
    return {"base": model} if issubclass(method_type, ImageModel) else bases


def attach_probabilities[S: PreparedScene](scene: S, paths: Mapping[str, Path]) -> S:
    """Return `scene` with the files of `store_probabilities`, which `paths` has by role."""
    members = tuple(path for role, path in paths.items() if role.startswith(MEMBER_ROLE))
    return replace(
        scene, observations=paths.get("base"), point_observations=paths.get("point_base"), member_observations=members
    )


@dataclass(frozen=True)
class InferencePipeline:
    model: TrainedModel
    bases: Mapping[str, TrainedModel] = field(default_factory=dict)  # by role

    @property
    def input_models(self) -> list[TrainedModel]:
        """The models that read the cloud or its images."""
        return list(self.bases.values()) or [self.model]

    def apply_bases(self, scene: PreparedScene, scratch_directory: Path) -> PreparedScene:
        """Return `scene` as `model` reads it. Pipelines that share a loaded base share its output in the directory."""
        paths = {}
        for role, base in select_bases(type(self.model.method), self.model, self.bases).items():
            directory = scratch_directory / f"probabilities-{id(base)}"
            build_once(directory, partial(store_probabilities, base, scene, scene_index=0))
            paths[role] = get_scene_file(directory, 0)
        return attach_probabilities(scene, paths)

    def adapt_preparation(self, config: PreparationConfig) -> PreparationConfig:
        """Return `config` with the grid, outlier handling, heights and intensity scale of the training data."""
        intensity = self.input_models[0].method.context.intensity
        return replace(
            config,
            world_grid=self.model.profile.get("world_grid", False),  # these are absent in older models
            excludes_outliers=self.model.profile.get("excludes_outliers", False),
            ground_surface=self.model.profile.get("ground_surface", False),
            intensity=None if intensity is None else (intensity[0], intensity[1]),
        )

    def require_training_unit(self, files: SurveyFiles, training_unit: float | None) -> None:
        """Raise InputError if `files` cannot be scaled to the unit of the training data, and seem to be in another."""
        record = self.input_models[0].profile.get("scale_profile")  # absent in the models of 0.1.0
        if record is None or (files.unit and training_unit):
            return
        remedies = [] if training_unit else ["add 'units' to the training data's dataset.yaml and repeat its command"]
        remedies += [] if files.unit else ["give this cloud's unit with --units, or 'units' in its dataset.yaml"]
        remedy = f"To convert it, or to confirm that the unit is the same: {', and '.join(remedies)}."
        profile = measure_scale_profile(files.list_neighbours(is_tile=True))
        reference = ScaleProfile(**record)
        require_same_unit(str(files.cloud), profile, files.unit, "the training data", reference, training_unit, remedy)


class StoredModels:
    """The models of a run directory. Each is loaded once, however many rows use it."""

    def __init__(self, directory: Path, device: torch.device, probabilities: Path | None = None) -> None:
        self._directory = directory
        self._device = device
        self._probabilities = probabilities
        self._models: dict[str, TrainedModel] = {}

    def load_pipeline(self, row: Row) -> InferencePipeline:
        assert row.model is not None
        bases = {role: self._load_model(row, base.model, base.settings) for role, base in row.bases.items()}
        return InferencePipeline(self._load_model(row, row.model, row.settings), bases)

    def _load_model(self, row: Row, model: str, settings: dict[str, Any]) -> TrainedModel:
        if "probabilities" in settings and self._probabilities is None:
            raise InputError(
                f"'{row.method}' reads your own segmenter's output. Give its directory with --probabilities."
            )
        key = hash_values(model, settings)
        if key not in self._models:
            require_complete(self._directory / model)
            overrides = settings | {"probabilities": str(self._probabilities)}
            self._models[key] = load_trained_model(self._directory / model, self._device, overrides)
        return self._models[key]
