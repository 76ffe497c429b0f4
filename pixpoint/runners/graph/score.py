"""The jobs that store what a report needs: a row's confusion matrices, and the sample of a split that it draws."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pixpoint.methods.base import ImageModel
from pixpoint.runners.evaluation.previews import compute_preview_key, write_preview
from pixpoint.runners.evaluation.scores import Evaluator
from pixpoint.runners.graph.jobs import ExecutionContext, Job, MethodJob, PrepareJob
from pixpoint.runners.graph.predict import VIEW_WEIGHTS, PredictJob
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import ORACLE, get_scene_file


@dataclass(frozen=True, eq=False, kw_only=True)
class PreviewJob(Job):
    kind = "preview"
    scenes: tuple[PrepareJob, ...]

    @property
    def inputs(self) -> tuple[Job, ...]:
        return self.scenes

    @cached_property
    def key(self) -> str:
        """External rows use the same key."""
        return compute_preview_key([job.key for job in self.scenes])

    def execute(self, context: ExecutionContext, directory: Path) -> None:
        write_preview([job.get_prepared(context) for job in self.scenes], directory)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreJob(MethodJob):
    kind = "score"
    predictions: PredictJob
    preview: PreviewJob

    @property
    def inputs(self) -> tuple[Job, ...]:
        return self.predictions, self.preview

    def execute(self, context: ExecutionContext, directory: Path) -> None:
        observations = self.predictions.observations
        scenes = observations.attach(self.predictions.scenes, context)
        evaluator = Evaluator(
            context.workspace.preparation, scenes, self.preview.get_directory(context.output_directory)
        )
        predictions_directory = self.predictions.get_directory(context.output_directory)
        weights = (
            read_arrays(predictions_directory / VIEW_WEIGHTS) if (predictions_directory / VIEW_WEIGHTS).exists() else {}
        )
        settings = self.config.values
        oracle_views = settings["views"] if self.config.method_type.paradigm == ORACLE else None
        for index, scene in enumerate(scenes):
            if len(scene):
                predictions = read_arrays(get_scene_file(predictions_directory, index)) | weights
                evaluator.add_points(index, predictions, oracle_views, settings.get("full_resolution", True))
            if issubclass(self.config.method_type, ImageModel):
                evaluator.add_pixels(index, observations.by_role["base"][0].get_directory(context.output_directory))
        evaluator.write(directory)
