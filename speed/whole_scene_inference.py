"""Large tiles beside the published protocol (cylinders every metre), with one trained model.

usage: python speed/whole_scene_inference.py SEMANTICKITTI_DIRECTORY RUN_DIRECTORY [METHOD]
RUN_DIRECTORY is a finished run of semantickitti-mini. This also gives the size of its prepared scenes.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from measuring import get_kitti_directory, measure_wall_time

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.runners.checkpoints import load_trained_model
from pixpoint.runners.devices import choose_device
from pixpoint.runners.inference.prediction import predict_scene
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import NO_LABEL
from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.metrics import compute_class_scores, select_fixed_classes
from pixpoint.store.ground_truth import GroundTruth
from pixpoint.store.runs import Run

PROTOCOLS = {
    "tiles": {},
    "tiles of 30,000 points": {"tile_points": 30_000},
    "cylinders": {"inference": "cylinders", "inference_step": 1},
}


def main():
    workspace = Workspace(load_recipe("semantickitti-mini", get_kitti_directory()))
    scene = workspace.prepare(workspace.splits["val"][0])
    size = sum(path.stat().st_size for path in scene.directory.rglob("*") if path.is_file())
    points = scene.summary["points"]
    print(f"Cache per point: {size / points:.0f} bytes, {scene.summary['pairs'] / points:.1f} pairs")

    directory = Path(sys.argv[2])
    row = Run.read(directory).find(sys.argv[3] if len(sys.argv) > 3 else "res16unet", None)
    truth = GroundTruth.read(scene.labels).labels
    device = choose_device("auto")
    predict_scene(
        load_trained_model(directory / row.model, device), scene.unlabelled
    )  # compiles, and computes the features
    first = None
    for name, changes in PROTOCOLS.items():
        trained_model = load_trained_model(directory / row.model, device, changes | {"turns": 1})
        seconds, (labels, _) = measure_wall_time(partial(predict_scene, trained_model, scene.unlabelled))
        first = first or (seconds, labels)
        matrix = compute_confusion(truth, scene.to_raw(labels, NO_LABEL), trained_model.method.context.classes)[0]
        score = compute_class_scores(matrix)["iou"][select_fixed_classes(matrix)].mean()
        same = np.mean(labels == first[1])
        print(
            f"{name}: {seconds:.1f} s ({seconds / first[0]:.0f} times), mIoU {score:.2f}, {same:.2%} of labels the same"
        )


if __name__ == "__main__":
    main()
