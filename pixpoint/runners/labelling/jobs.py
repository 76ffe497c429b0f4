"""The jobs of `label`: prepare each tile, fit each method per fold and on all labels, calibrate it, predict each tile.

Each `plan_*` function returns the final jobs of one stage. A stage's arguments come from the results of the last.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import override

import numpy as np
import torch

from pixpoint.models.probes import ProbeNetwork
from pixpoint.paging import count_values
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.runners.checkpoints import TrainedModel, load_trained_model, save_trained_model
from pixpoint.runners.graph.fit import FitJob
from pixpoint.runners.graph.jobs import ExecutionContext, Job, MethodJob, PrepareJob
from pixpoint.runners.graph.method_config import MethodConfig
from pixpoint.runners.inference.prediction import predict_scene
from pixpoint.runners.labelling.folds import LabelSubset
from pixpoint.runners.labelling.predictions import PREDICTIONS_FILE
from pixpoint.runners.labelling.workspace import SurveyWorkspace
from pixpoint.sampling.point_samples import TrainingPoints
from pixpoint.sampling.training import TrainingData
from pixpoint.scoring.held_out import HeldOutPredictions
from pixpoint.store.arrays import write_arrays

HELD_OUT_FILE = "held-out.h5"
_SAMPLE_SIZE = 30_000  # of scored points, of their neighbours, and of the points that give the class frequencies
_NEIGHBOUR_RADIUS_VOXELS = 24  # neighbours are predicted with the scored points, since predictions are smoothed
# A fold's model lacks a third of the labels, so it errs more than the final model and needs a higher temperature.
# The exponent removes that bias and damps the noise of few held-out labels.
_TEMPERATURE_EXPONENT = 0.75


class _SubsetData(TrainingData):
    """Includes the tiles without labels, for self-training."""

    def __init__(self, workspace: SurveyWorkspace, subset: LabelSubset) -> None:
        super().__init__([tile.prepared for tile in workspace.tiles], workspace.preparation.pixel_classes)
        self.tiles = workspace.tiles
        self._labels = [subset.load_voxel_labels(index, tile) for index, tile in enumerate(self.tiles)]
        self._class_count = len(workspace.preparation.classes)

    @override
    def list_point_labels(self) -> list[tuple[PreparedScene, np.ndarray]]:
        return [(tile.prepared.unlabelled, labels) for tile, labels in zip(self.tiles, self._labels, strict=True)]

    @override
    def counts(self, of: str) -> np.ndarray:
        return np.sum([count_values(labels, self._class_count) for labels in self._labels], axis=0)


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetFitJob(FitJob):
    """Masks labels in memory. Scenes of their own, as `run` has for folds, would read every tile again for each."""

    subset: LabelSubset

    @override
    def get_key_values(self) -> object:
        return super().get_key_values(), asdict(self.subset)

    @override
    def get_log_directory(self, output_directory: Path) -> None:
        """No TensorBoard log, which would add a tenth to the training time of a quick method."""

    @override
    def load_training_data(self, context: ExecutionContext, scenes: Sequence[LabelledScene] = ()) -> _SubsetData:
        assert isinstance(context.workspace, SurveyWorkspace)
        return _SubsetData(context.workspace, self.subset)


@dataclass(frozen=True, eq=False, kw_only=True)
class CalibrateJob(MethodJob):
    """Writes `final`'s model with a temperature that is fitted to the predictions of `folds`, and these predictions."""

    kind = "calibrate"
    final: SubsetFitJob
    folds: tuple[SubsetFitJob, ...]
    models_directory: Path

    @property
    def inputs(self) -> tuple[Job, ...]:
        return *self.folds, self.final

    @override
    def get_directory(self, output_directory: Path) -> Path:
        return self.models_directory / f"{self.config.method}-{self.key}"

    @torch.no_grad()
    def execute(self, context: ExecutionContext, directory: Path) -> None:
        rng = np.random.default_rng(self.config.seed)
        data = self.final.load_training_data(context)
        points = TrainingPoints(data, seen_only=False)
        held_out = self._predict_held_out(context, data, points, rng)
        trained = self._load_model(self.final, context)
        temperature = 1.0
        if len(held_out.truth):
            tiles = points.split_into_tiles(points.sample_uniformly(rng, _SAMPLE_SIZE))
            probabilities = np.concatenate([trained.method.predict(trained.model, tile) for tile in tiles])
            temperature = held_out.temperature(probabilities.mean(axis=0) + 1e-6) ** _TEMPERATURE_EXPONENT
        assert isinstance(trained.model, ProbeNetwork)
        trained.model.probes.temperature.fill_(temperature)
        save_trained_model(
            directory, self.config.method, trained, {"seed": self.config.seed, "temperature": temperature}
        )
        write_arrays(directory / HELD_OUT_FILE, vars(held_out))

    def _predict_held_out(
        self, context: ExecutionContext, data: _SubsetData, points: TrainingPoints, rng: np.random.Generator
    ) -> HeldOutPredictions:
        """A fold does not score the classes that it has no training label of."""
        sample = points.sample_labelled(rng, _SAMPLE_SIZE)
        with_neighbours = points.add_neighbours(sample, rng, _NEIGHBOUR_RADIUS_VOXELS, _SAMPLE_SIZE)
        class_count = len(context.workspace.preparation.classes)
        results = [(np.empty((0, class_count), np.float32), np.empty(0, np.int64), np.empty(0))]
        for fold in self.folds:
            trained = self._load_model(fold, context)
            is_trained = fold.subset.count_labels(data.tiles) > 0
            for index in np.unique(sample.scene).tolist():
                labelled = sample.subset(sample.scene == index)
                is_held_out = fold.subset.held_out_regions[index].is_held_out(
                    data.tiles[index].get_voxel_positions(labelled.row)
                )
                if len(rows := np.flatnonzero(is_held_out & is_trained[labelled.labels])):
                    (tile,) = points.split_into_tiles(with_neighbours.subset(with_neighbours.scene == index))
                    probabilities = trained.method.predict(trained.model, tile)[rows]  # labelled points come first
                    results.append((probabilities, labelled.labels[rows], labelled.weights[rows]))
        return HeldOutPredictions(*map(np.concatenate, zip(*results, strict=True)))

    def _load_model(self, fit: FitJob, context: ExecutionContext) -> TrainedModel:
        return load_trained_model(fit.get_directory(context.output_directory), context.device, self.config.values)


@dataclass(frozen=True, eq=False, kw_only=True)
class TilePredictJob(Job):
    """Writes the class and confidence of each voxel into the cache, beside the tile's labels."""

    kind = "predict"
    scene: PrepareJob
    model_directory: Path
    model_key: str

    @property
    def inputs(self) -> tuple[Job, ...]:
        return (self.scene,)

    @override
    def get_key_values(self) -> object:
        return self.model_key

    @override
    def get_directory(self, output_directory: Path) -> Path:
        return self.scene.get_directory(output_directory) / "labels" / f"predicted-{self.key}"

    def execute(self, context: ExecutionContext, directory: Path) -> None:
        trained = load_trained_model(self.model_directory, context.device)
        label, confidence = predict_scene(trained, self.scene.get_prepared(context).unlabelled)
        write_arrays(directory / PREDICTIONS_FILE, {"label": label, "confidence": confidence})


def plan_preparation(workspace: SurveyWorkspace) -> list[PrepareJob]:
    scenes = workspace.scenes.values()
    return [PrepareJob(title=scene.name, scene=scene, workspace_key=workspace.get_key(scene)) for scene in scenes]


def plan_training(
    workspace: SurveyWorkspace,
    methods: Sequence[str],
    subset: LabelSubset,
    folds: Sequence[LabelSubset],
    models_directory: Path,
) -> list[CalibrateJob]:
    scenes = tuple(plan_preparation(workspace))
    jobs = []
    for method in methods:
        config = MethodConfig(method, workspace.recipe.resolve_settings(method), workspace.recipe.seeds[0])
        final = SubsetFitJob(title=method, config=config, scenes=scenes, subset=subset)
        # Half the steps give about the same scores, and the folds take most of the time.
        fold_settings = config.settings.model_copy(update={"steps": -(-config.values["steps"] // 2)})
        fold_jobs = tuple(
            replace(
                final, title=f"{method}, fold {number}", config=replace(config, settings=fold_settings), subset=fold
            )
            for number, fold in enumerate(folds, 1)
        )
        jobs.append(
            CalibrateJob(title=method, config=config, final=final, folds=fold_jobs, models_directory=models_directory)
        )
    return jobs


def plan_prediction(workspace: SurveyWorkspace, model_directory: Path, model_key: str) -> list[TilePredictJob]:
    return [
        TilePredictJob(title=job.title, scene=job, model_directory=model_directory, model_key=model_key)
        for job in plan_preparation(workspace)
    ]
