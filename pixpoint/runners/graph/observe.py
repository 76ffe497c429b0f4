"""The job that stores a trained model's probabilities for other methods to read."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from pixpoint.console import track_progress
from pixpoint.runners.checkpoints import TrainedModel, load_trained_model
from pixpoint.runners.graph.fit import FitJob
from pixpoint.runners.graph.jobs import ExecutionContext, Job, Observations, SceneJob
from pixpoint.runners.inference.prediction import store_probabilities


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelJob(SceneJob):
    """Applies trained models to scenes."""

    models: tuple[FitJob, ...]  # one per scene: under cross-validation, that of the fold which holds it out

    @property
    def inputs(self) -> tuple[Job, ...]:
        return *self.scenes, *self.models

    def iterate_models(self, context: ExecutionContext) -> Iterable[TrainedModel]:
        """Yield the model of each scene, with only one in memory at a time."""
        for model, group in groupby(self.models):
            loaded = load_trained_model(
                model.get_directory(context.output_directory), context.device, self.config.fixed_values
            )
            for _ in group:
                yield loaded


@dataclass(frozen=True, eq=False, kw_only=True)
class ObserveJob(ModelJob):
    kind = "observe"

    def execute(self, context: ExecutionContext, directory: Path) -> None:
        jobs = track_progress(self.scenes, f"Observing with {self.title}")
        for index, (job, trained) in enumerate(zip(jobs, self.iterate_models(context), strict=True)):
            scored = job.scene.split != "train"
            masks = {view_index for view_index, view in enumerate(job.scene.views) if scored and view.in_pixel_split}
            store_probabilities(trained, job.get_prepared(context).unlabelled, directory, index, masks)


@dataclass(frozen=True, eq=False, kw_only=True)
class InferenceJob(ModelJob):
    """Applies models that may read the stored probabilities of their base models."""

    observations: Observations

    @property
    def inputs(self) -> tuple[Job, ...]:
        return *super().inputs, *self.observations.jobs
