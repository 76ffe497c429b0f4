"""Scores during training, on held-out training scenes."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pixpoint.errors import InputError
from pixpoint.methods.base import ImageModel
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.runners.checkpoints import TrainedModel
from pixpoint.runners.inference.pipeline import InferencePipeline
from pixpoint.runners.inference.prediction import predict_scene
from pixpoint.scene import NO_LABEL
from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.metrics import compute_metrics
from pixpoint.store.ground_truth import GroundTruth


def validate_model(trained_model: TrainedModel, scenes: Sequence[LabelledScene]) -> dict[str, float]:
    """Return mIoU and overall accuracy on all points, computed as for a reported split."""
    classes = trained_model.method.context.classes
    counts = np.zeros((classes, classes + 1))
    for scene in scenes:
        truth = GroundTruth.read(scene.labels)
        if truth is not None and len(scene):
            labels = scene.to_raw(predict_voxel_labels(trained_model, scene.unlabelled)[0], NO_LABEL)
            counts += compute_confusion(truth.labels, labels, classes)[0]
    if not counts.any():
        raise InputError("validate_every: the part that is held out of train has no labelled point.")
    return {metric: value for metric, _, value in compute_metrics(counts, [""] * classes) if metric in ("miou", "oa")}


def predict_voxel_labels(trained_model: TrainedModel, scene: PreparedScene) -> tuple[np.ndarray, np.ndarray]:
    """As `predict_scene`, but a 2D model first segments the images."""
    if not isinstance(trained_model.method, ImageModel):
        return predict_scene(trained_model, scene)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        return predict_scene(trained_model, InferencePipeline(trained_model).apply_bases(scene, Path(directory)))
