"""geometry-mlp from labelled LAZ to labelled LAZ, beside pgeof's features with scikit-learn's random forest.

    python speed/quick_labelling.py DATASET.yaml VOXEL

The dataset has one train and one val cloud. Both sides read the two, learn, and write the val cloud with labels. Times
are CPU seconds of this process, with an empty cache and after the imports.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
import torch
from peer_features import average_by_cell, compute_shape_features, run_pgeof
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.formats.clouds import CloudSource
from pixpoint.geometry.multiscale import COLUMN_SIDES
from pixpoint.preparation.scenes import PreparationConfig, prepare_scene
from pixpoint.runners.checkpoints import TrainedModel, compute_data_profile, make_context, make_method
from pixpoint.runners.inference.prediction import label_scene
from pixpoint.runners.training.loop import Trainer
from pixpoint.sampling.training import TrainingData
from pixpoint.scene import NO_LABEL
from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.metrics import compute_class_miou, select_fixed_classes
from pixpoint.workflows.delivery import ClassifiedCloudWriter

SAMPLES_PER_CLASS = 5000  # examples for the forest. With every point it would take ten times as long.


def run_geometry_mlp(scenes, classes, voxel, output_path):
    preparation_config = PreparationConfig(classes, classes, voxel, 1, 10)
    train, val = (
        prepare_scene(replace(scene, views=()), preparation_config, output_path.parent / scene.split)
        for scene in scenes
    )
    method = make_method("geometry-mlp", {}, make_context([train], preparation_config))
    trainer = Trainer(method, TrainingData([train], classes), 0, torch.device("cpu"), {})
    list(trainer.steps())
    labels, confidence = label_scene(
        TrainedModel(method, trainer.model.eval(), compute_data_profile([train])), val.unlabelled
    )
    written = classes.to_raw(labels), val.to_raw(confidence, 0), np.zeros(len(labels), int)
    ClassifiedCloudWriter(classes, "label").write(CloudSource(scenes[1].files[0]), output_path, *written)


def compute_peer_features(cloud, voxel):
    """Per voxel: shapes, heights below and above, and intensity. Also each point's voxel."""
    xyz, cell = average_by_cell(cloud.xyz - cloud.xyz.mean(axis=0), voxel)
    columns = [compute_shape_features(xyz, voxel, run_pgeof), np.bincount(cell, cloud.intensity) / np.bincount(cell)]
    for side in COLUMN_SIDES:
        column_index = tuple(((xyz[:, :2] - xyz[:, :2].min(axis=0)) // (side * voxel)).astype(int).T)
        for z in (xyz[:, 2], -xyz[:, 2]):
            lowest = np.full(np.max(column_index, axis=1) + 1, np.inf, np.float32)
            np.minimum.at(lowest, column_index, z.astype(np.float32))
            columns.append(z - ndimage.minimum_filter(lowest, 3)[column_index])
    return np.nan_to_num(np.column_stack(columns).astype(np.float32)), cell


def run_random_forest(scenes, classes, voxel, output_path):
    train, val = (laspy.read(scene.files[0]) for scene in scenes)
    inputs, cell = compute_peer_features(train, voxel)
    labels, rng = classes.to_index(np.array(train.classification), ""), np.random.default_rng(0)
    class_samples = [
        rng.permutation(np.flatnonzero(labels == label))[:SAMPLES_PER_CLASS] for label in range(len(classes))
    ]
    rows = np.concatenate(class_samples)
    forest = RandomForestClassifier(n_jobs=-1, random_state=0).fit(inputs[cell[rows]], labels[rows])
    inputs, cell = compute_peer_features(val, voxel)
    val.add_extra_dim(laspy.ExtraBytesParams("label", np.uint8))
    val.label = classes.to_raw(forest.predict(inputs))[cell]
    val.write(output_path)


def measure_labelling(function, scenes, classes, voxel):
    with tempfile.TemporaryDirectory() as name:
        os.environ["PIXPOINT_CACHE"] = name
        started = time.process_time()
        function(scenes, classes, voxel, Path(name, "out.laz"))
        seconds = time.process_time() - started
        cloud = laspy.read(Path(name, "out.laz"))
    truth, predicted = (classes.to_index(np.array(cloud[field]), "") for field in ("classification", "label"))
    matrix = compute_confusion(truth[truth != NO_LABEL], predicted[truth != NO_LABEL], len(classes))[0]
    print(f"{function.__name__}: {seconds:.1f} s, mIoU {compute_class_miou(matrix, select_fixed_classes(matrix)):.1f}")
    return seconds


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    survey = load_recipe(sys.argv[1]).dataset
    arguments = sorted(survey.scenes(), key=lambda scene: scene.split), survey.classes, float(sys.argv[2])
    ratio = measure_labelling(run_random_forest, *arguments) / measure_labelling(run_geometry_mlp, *arguments)
    print(f"The forest takes {ratio:.1f} times as long")
