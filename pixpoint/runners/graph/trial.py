"""The job that scores one candidate of `tune` on held-out training scenes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pixpoint.errors import InputError
from pixpoint.runners.graph.fit import TRIAL_SCORE
from pixpoint.runners.graph.jobs import ExecutionContext
from pixpoint.runners.graph.observe import InferenceJob
from pixpoint.runners.inference.prediction import label_scene
from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.metrics import compute_class_miou, select_fixed_classes
from pixpoint.store.files import write_json
from pixpoint.store.ground_truth import GroundTruth


@dataclass(frozen=True, eq=False, kw_only=True)
class TrialJob(InferenceJob):
    kind = "trial"

    def execute(self, context: ExecutionContext, directory: Path) -> None:
        class_count = len(context.workspace.preparation.classes)
        matrix = np.zeros((class_count, class_count + 1))
        for scene, model in zip(
            self.observations.attach(self.scenes, context), self.iterate_models(context), strict=True
        ):
            if len(scene) and (truth := GroundTruth.read(scene.labels)):
                matrix += compute_confusion(truth.labels, label_scene(model, scene.unlabelled)[0], class_count)[0]
        if not matrix.any():
            raise InputError(f"tune: the held-out training scene '{self.scenes[0].title}' has no labelled point.")
        write_json(directory / TRIAL_SCORE, compute_class_miou(matrix, select_fixed_classes(matrix)))
