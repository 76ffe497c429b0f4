"""The job that predicts the class of every input point of a split."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pixpoint.console import track_progress
from pixpoint.paging import map_chunks
from pixpoint.runners.checkpoints import load_trained_model
from pixpoint.runners.evaluation.previews import select_preview_scene
from pixpoint.runners.graph.jobs import ExecutionContext
from pixpoint.runners.graph.observe import InferenceJob
from pixpoint.runners.inference.prediction import label_scene
from pixpoint.runners.inference.view_weights import compute_view_weights
from pixpoint.store.arrays import write_arrays
from pixpoint.store.runs import get_scene_file

VIEW_WEIGHTS = "view-weights.h5"


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictJob(InferenceJob):
    kind = "predict"

    def execute(self, context: ExecutionContext, directory: Path) -> None:
        scenes = track_progress(self.observations.attach(self.scenes, context), f"Predicting with {self.title}")
        for index, (scene, trained_model) in enumerate(zip(scenes, self.iterate_models(context), strict=True)):
            if len(scene):
                labels, confidence = label_scene(trained_model, scene.unlabelled)
                levels = map_chunks(lambda chunk: np.round(255 * chunk).astype(np.uint8), confidence)
                write_arrays(get_scene_file(directory, index), {"labels": labels, "confidence": levels}, compress=True)

    def annotate(self, context: ExecutionContext, directory: Path) -> None:
        scenes = self.observations.attach(self.scenes, context)
        index = select_preview_scene(scenes)
        if scenes[index].summary["pairs"]:
            trained_model = load_trained_model(
                self.models[index].get_directory(context.output_directory), context.device, self.config.fixed_values
            )
            weights = compute_view_weights(trained_model, scenes[index].unlabelled)
            write_arrays(directory / VIEW_WEIGHTS, {"view_weights": weights}, compress=True)
