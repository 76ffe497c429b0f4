"""A trained method, applied to a prepared scene."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch

from pixpoint.console import track_progress
from pixpoint.formats.images import get_pixel_indices, write_mask
from pixpoint.geometry.neighbours.search import find_nearest_rows
from pixpoint.methods.base import ImageModel
from pixpoint.paging import allocate_zeros, find_rows, iterate_chunks, map_chunks, take_rows
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.runners.checkpoints import TrainedModel
from pixpoint.scene import NO_LABEL
from pixpoint.store.arrays import write_arrays
from pixpoint.store.runs import get_predicted_mask_path, get_scene_file


@torch.no_grad()
def store_probabilities(
    trained_model: TrainedModel, scene: PreparedScene, directory: Path, scene_index: int, masks: Collection[int] = ()
) -> None:
    """Store probabilities per voxel or, for a 2D model, per correspondence, and label maps of the views in `masks`."""
    method, classes = trained_model.method, trained_model.method.context.classes
    if not isinstance(method, ImageModel):
        if len(scene):
            probabilities = map_chunks(
                lambda chunk: chunk.astype(np.float16), _average_tile_predictions(trained_model, scene)[0]
            )
            write_arrays(get_scene_file(directory, scene_index), {"probabilities": probabilities})
        return
    probabilities = allocate_zeros((scene.summary["pairs"], classes), np.float16)
    views = [
        view for view in range(len(scene.views)) if view in masks or (len(scene) and len(scene.get_view_pairs(view)))
    ]
    for view in track_progress(method.prefetch_views(scene, views), f"Images of {scene.name}", len(views)):
        rows = scene.get_view_pairs(view) if len(scene) else np.empty(0, int)
        pixels = _require_finite(method.segment_image(trained_model.model, scene, view))
        if len(rows):
            column, row = torch.from_numpy(get_pixel_indices(scene.arrays["pair_position"][rows], pixels.shape[1:])).T
            sampled = pixels[:classes, row, column].T + 1e-12  # a point cannot be of a class that only pixels have
            probabilities[rows] = (sampled / sampled.sum(dim=1, keepdim=True)).cpu().numpy()
        if view in masks:
            path = get_predicted_mask_path(directory, scene_index, view)
            path.parent.mkdir(exist_ok=True)
            write_mask(path, pixels.max(dim=0).indices.to(torch.uint8).cpu().numpy())
    write_arrays(get_scene_file(directory, scene_index), {"probabilities": probabilities})


@torch.no_grad()
def _average_tile_predictions(trained_model: TrainedModel, scene: PreparedScene) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's probabilities, from the mean log-probability over its tiles, and its tile count."""
    method = trained_model.method
    total, votes = (
        allocate_zeros((len(scene), method.context.classes), np.float32),
        allocate_zeros(len(scene), np.int32),
    )
    predict = method.make_predictor(trained_model.model, scene)
    for tile, core in method.iterate_tiles(scene):
        probabilities = _require_finite(torch.as_tensor(predict(tile))).numpy()
        counted = core & probabilities.any(axis=1)
        total[tile.rows[counted]] += np.log(probabilities[counted] + 1e-12)
        votes[tile.rows[counted]] += 1
    for chunk in iterate_chunks(len(scene)):
        mean = total[chunk] / np.maximum(votes[chunk], 1, dtype=np.float32)[:, None]
        total[chunk] = torch.from_numpy(mean).softmax(dim=1).numpy()
    return total, votes


def label_scene(trained_model: TrainedModel, scene: PreparedScene) -> tuple[np.ndarray, np.ndarray]:
    """Return a class index per input point, and the predicted class's probability per voxel."""
    labels, confidence = predict_scene(trained_model, scene)
    return scene.to_raw(labels, NO_LABEL), confidence


def predict_scene(trained_model: TrainedModel, scene: PreparedScene) -> tuple[np.ndarray, np.ndarray]:
    """Return a class index and its probability per voxel."""
    method, (probabilities, votes) = trained_model.method, _average_tile_predictions(trained_model, scene)
    labels, confidence = allocate_zeros(len(scene), np.uint8), allocate_zeros(len(scene), np.float32)
    if not votes.any():  # an image-based method, and no point seen
        labels[:] = trained_model.profile["commonest_class"]
        return labels, confidence
    for chunk in iterate_chunks(len(scene)):
        labels[chunk], confidence[chunk] = probabilities[chunk].argmax(axis=1), probabilities[chunk].max(axis=1)
    if not method.labels_unseen:
        labels, confidence, votes = (take_rows(a, scene.arrays["nearest_seen"]) for a in (labels, confidence, votes))
    if not votes.all():
        source = find_nearest_rows(scene.arrays["xyz"], find_rows(lambda count: count > 0, votes))
        labels, confidence = take_rows(labels, source), take_rows(confidence, source)
    return labels, confidence


def _require_finite(values: torch.Tensor) -> torch.Tensor:
    if not values.sum().isfinite():
        raise FloatingPointError("the model predicts NaN")
    return values
