"""Measure preparation, training and prediction on a bounded crop of one training scene."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import torch
from numba.core.event import install_recorder
from pydantic import BaseModel

from pixpoint.errors import InputError
from pixpoint.geometry.views.projection import project
from pixpoint.methods import METHODS
from pixpoint.methods.base import ImageModel, TrainedMethod
from pixpoint.paging import find_rows, map_chunks, subsample_evenly, take_rows
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.scenes import PreparationConfig, prepare_scene
from pixpoint.preparation.tiles import Tile
from pixpoint.runners.checkpoints import TrainedModel, compute_data_profile, make_context, make_method
from pixpoint.runners.graph.execution import measure_resources
from pixpoint.runners.graph.method_config import MethodConfig
from pixpoint.runners.inference.prediction import label_scene, store_probabilities
from pixpoint.runners.training.loop import Trainer
from pixpoint.sampling.multiscale import read_multiscale_features
from pixpoint.sampling.training import TrainingData
from pixpoint.scene import NO_LABEL, Cloud, Scene, View
from pixpoint.store.arrays import write_arrays
from pixpoint.store.files import measure_directory

_CPU = torch.device("cpu")
_CROP_POINTS = 250_000
_CROP_PIXELS = 4_000_000
_MAX_CROP_VIEWS = 16
_PROBE_COUNT = 2000  # points that are projected into the views, to count point-pixel pairs
# The maximum number of timed steps, and the seconds after which timing stops. A GPU needs a long warm-up.
_STEP_LIMITS = {"cpu": (8, 1.0), "cuda": (64, 5.0)}


class Cost(BaseModel):
    seconds: float = 0
    disk_bytes: float = 0
    idle_bytes: float = 0  # of the device's memory, before the work
    peak_bytes: float = 0


class SceneProfile(BaseModel):
    scale: tuple[float, float, float]  # the scene's points, pixels and point-pixel pairs, as multiples of the crop's
    preparation: tuple[Cost, Cost, Cost]  # of the crop's points, pixels and pairs
    voxel_count: int  # of the crop
    pair_count: int


class MethodProfile(BaseModel):
    initialisation_seconds: float = 0
    step: Cost = Cost()  # its disk_bytes are the model's
    segmentation: Cost = Cost()  # of the crop's images, by a 2D model
    prediction: Cost = Cost()
    point_features: dict[str, Cost] = {}  # the cached features of the crop, by directory name
    image_features: dict[str, Cost] = {}  # those of one image


def count_pixels(views: tuple[View, ...]) -> int:
    return sum(view.camera.width * view.camera.height for view in views)


def profile_scene(scene: Scene, config: PreparationConfig, directory: Path) -> tuple[SceneProfile, LabelledScene]:
    """Return the profile of `scene`, and its crop, which is prepared under `directory`."""
    assert scene.read_cloud is not None
    started = time.perf_counter()
    cloud = scene.read_cloud()
    reading_seconds = time.perf_counter() - started
    probes = _sample_labelled_points(scene, cloud)
    in_view = _find_points_in_view(scene.views, probes, config)
    candidates = probes.xyz[in_view.any(axis=0)] if in_view.any() else probes.xyz
    centre = candidates[np.linalg.norm(candidates - np.median(candidates, axis=0), axis=1).argmin()]
    squared_distances = map_chunks(lambda xyz: np.square(xyz[:, :2] - centre[:2]).sum(axis=1), cloud.xyz)
    limit = np.quantile(subsample_evenly(squared_distances, _CROP_POINTS), min(_CROP_POINTS / len(cloud), 1))
    crop = _select_rows(cloud, find_rows(lambda chunk: chunk <= limit, squared_distances))
    point_scale = len(cloud) / len(crop)
    del cloud, squared_distances

    crop_probes = _sample_labelled_points(scene, crop)
    view_shares = _find_points_in_view(scene.views, crop_probes, config).mean(axis=1)
    view_count = int(np.clip(_CROP_PIXELS // max(count_pixels(scene.views[:1]), 1), 2, _MAX_CROP_VIEWS))
    indices = [index for index in np.argsort(-view_shares, kind="stable")[:view_count] if view_shares[index]]
    views = tuple(scene.views[index] for index in indices)
    used_views = tuple(view for view, row in zip(scene.views, in_view, strict=True) if row.any())
    pixel_scale = count_pixels(used_views) / count_pixels(views) if views else 0
    pair_scale = point_scale * in_view.mean(axis=1).sum() / view_shares[indices].sum() if views else 0

    def prepare(cloud: Cloud, views: tuple[View, ...]) -> tuple[LabelledScene, Cost]:
        isolated = replace(scene, views=views, read_cloud=lambda: cloud, neighbours=(), hand_labelled=False)
        prepared, cost, _ = _measure(lambda: prepare_scene(isolated, config, Path(mkdtemp(dir=directory))), _CPU)
        cost.disk_bytes = measure_directory(prepared.labels.parent)
        return prepared, cost

    read_multiscale_features(Tile(prepare(crop_probes, views[:1])[0].unlabelled, np.empty(0, int)))  # loads kernels
    point_cost = prepare(crop, ())[1]
    pixel_cost = prepare(crop_probes, views)[1]
    prepared, pair_cost = prepare(crop, views)
    pair_cost.seconds = max(pair_cost.seconds - point_cost.seconds - pixel_cost.seconds, 0)
    pair_cost.disk_bytes = max(pair_cost.disk_bytes - point_cost.disk_bytes - pixel_cost.disk_bytes, 0)
    point_cost.seconds += reading_seconds / point_scale
    profile = SceneProfile(
        scale=(point_scale, pixel_scale, pair_scale),
        preparation=(point_cost, pixel_cost, pair_cost),
        voxel_count=len(prepared),
        pair_count=prepared.summary["pairs"],
    )
    return profile, add_random_observations(prepared, len(config.classes), directory)


def add_random_observations(scene: LabelledScene, class_count: int, directory: Path) -> LabelledScene:
    """Attach random base model probabilities, with which post-hoc methods take as long as with real ones."""
    rng = np.random.default_rng(0)
    paths = directory / "pairs.h5", directory / "points.h5"
    for path, row_count in zip(paths, (scene.summary["pairs"], len(scene)), strict=True):
        write_arrays(path, {"probabilities": rng.dirichlet(np.ones(class_count), row_count).astype(np.float16)})
    return replace(scene, observations=paths[0], point_observations=paths[1])


def profile_method(
    config: MethodConfig, crop: LabelledScene, preparation: PreparationConfig, device: torch.device
) -> MethodProfile:
    method = make_method(config.method, config.values, make_context([crop], preparation))
    profile = MethodProfile()
    member_paths = [
        crop.observations if issubclass(METHODS.load(name), ImageModel) else crop.point_observations
        for name in config.values.get("members", ())
    ]
    crop = replace(crop, member_observations=tuple(filter(None, member_paths)))

    def measure[T](work: Callable[[], T]) -> tuple[T, Cost]:
        result, cost, features = _measure(work, device)
        for path, seconds in features.items():
            feature_cost = Cost(seconds=seconds, disk_bytes=measure_directory(path))
            if path.parent == crop.derived_directory:
                profile.point_features[path.name] = feature_cost
            else:
                profile.image_features[path.parent.name] = feature_cost
        return result, cost

    model = None
    if isinstance(method, TrainedMethod):
        data = TrainingData([crop], preparation.pixel_classes)
        trainer, cost = measure(lambda: Trainer(method, data, config.seed, device, {}))
        step_seconds, profile.step = measure(lambda: _time_step(trainer, device))
        model = trainer.model.eval()
        profile.initialisation_seconds = cost.seconds
        profile.step.seconds = step_seconds
        profile.step.disk_bytes = sum(tensor.nbytes for tensor in model.state_dict().values())
    trained = TrainedModel(method, model, compute_data_profile([crop]))
    if isinstance(method, ImageModel):
        profile.segmentation = measure(lambda: store_probabilities(trained, crop.unlabelled, crop.directory, 0))[1]
    profile.prediction = measure(lambda: label_scene(trained, crop.unlabelled))[1]
    return profile


def _measure[T](work: Callable[[], T], device: torch.device) -> tuple[T, Cost, dict[Path, float]]:
    """Return the result and cost of `work`, and the features that it used. Repeat it if numba had to compile."""
    for _ in range(2):
        with install_recorder("numba:compile") as compilations, measure_resources(device) as usage:
            result = work()
        if not compilations.buffer:
            break
    cost = Cost(seconds=usage.seconds, idle_bytes=usage.idle_bytes or 0, peak_bytes=usage.peak_bytes or 0)
    return result, cost, usage.features


def _time_step(trainer: Trainer, device: torch.device) -> float:
    """Return the mean seconds of the later half of a few training steps, or 0 if no step is left."""
    max_steps, max_seconds = _STEP_LIMITS[device.type]
    times = [trainer.seconds]
    with closing(trainer.steps()) as steps:  # closing it ends the loader processes
        for _ in steps:
            times.append(trainer.seconds)
            if len(times) > max_steps or times[-1] - times[0] > (1 if len(times) > 2 else 5) * max_seconds:
                break
    durations = np.diff(times)
    return float(durations[len(durations) // 2 :].mean()) if len(durations) else 0.0


def _sample_labelled_points(scene: Scene, cloud: Cloud) -> Cloud:
    rows = np.empty(0, int) if cloud.labels is None else find_rows(lambda chunk: chunk != NO_LABEL, cloud.labels)
    if cloud.member is not None:
        rows = rows[cloud.member[rows]]
    if not len(rows):
        raise InputError(f"Scene '{scene.name}' has no labelled point.")
    return _select_rows(cloud, np.array(subsample_evenly(rows, _PROBE_COUNT)))


def _select_rows(cloud: Cloud, rows: np.ndarray) -> Cloud:
    return Cloud(**{name: take_rows(values, rows) for name, values in vars(cloud).items() if values is not None})


def _find_points_in_view(views: tuple[View, ...], cloud: Cloud, config: PreparationConfig) -> np.ndarray:
    """Return a (views, points) mask of the points inside each image and within max_distance, ignoring occlusion."""
    in_view = np.zeros((len(views), len(cloud)), bool)
    for row, view in zip(in_view, views, strict=True):
        row[:] = project(view, cloud.xyz)[1]
        if view.camera.projection != "orthographic":
            row &= np.linalg.norm(cloud.xyz - view.centre, axis=1) <= config.max_distance
    return in_view
