"""Prepares a scene in the cache: first everything that reads no label, then the labels."""

import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pixpoint.datasets.sites import compute_points_digest, get_cloud_summary
from pixpoint.formats.images import read_image
from pixpoint.geometry.cells import CellIndexer, compute_columns
from pixpoint.geometry.threads import map_in_threads
from pixpoint.geometry.voxels import compute_majority_labels
from pixpoint.paging import allocate_zeros, count_values, map_chunks, take_rows
from pixpoint.preparation import mapping
from pixpoint.preparation.config import PreparationConfig
from pixpoint.preparation.labelled_scene import LabelledScene, write_training_labels
from pixpoint.preparation.pixel_labels import LabelRasterizer, read_checked_mask
from pixpoint.preparation.tiles import PreparedScene, get_geometry_directory
from pixpoint.scene import ClassSet, Cloud, Scene, View, mask_labels
from pixpoint.store.files import build_once, read_json, write_json
from pixpoint.store.ground_truth import GroundTruth
from pixpoint.store.keys import hash_module, hash_scene, hash_values

__all__ = ["PreparationConfig", "prepare_scene"]

Summary = dict[str, Any]


def prepare_scene(scene: Scene, config: PreparationConfig, directory: Path) -> LabelledScene:
    """The result's raw points are the cloud's, followed by unlabelled context points from its neighbours."""
    prepared = LabelledScene.from_directory(directory, scene)
    prepared.directory.mkdir(parents=True, exist_ok=True)
    prepared.labels.mkdir(exist_ok=True)
    summary: Summary
    if scene.read_cloud is None:
        started = time.perf_counter()
        counts = _count_pixel_labels(
            scene, map_in_threads(lambda view: _validate_view(view, config.pixel_classes), scene.views), config
        )
        summary = {"points": 0, "voxels": 0, "seen_points": 0, "pairs": 0, "seconds": time.perf_counter() - started}
    else:
        cloud = scene.read_cloud()
        summary = _map_scene(scene, cloud, config, prepared)
        sizes, counts = _write_labels(
            scene, cloud, config, PreparedScene(scene.name, prepared.directory, ()), prepared.labels
        )
        summary |= sizes
        if tiles := [neighbour for neighbour in scene.neighbours if neighbour.is_tile]:
            summary["site"] = min(get_cloud_summary(tile).points for tile in (scene.source, *tiles) if tile)
    write_json(prepared.labels / "summary.json", counts)
    write_json(prepared.directory / "summary.json", summary)
    return prepared


def _validate_view(view: View, classes: ClassSet) -> np.ndarray:
    read_image(view)  # so that a damaged file is named before any training
    return read_checked_mask(view, classes)


def _map_scene(scene: Scene, cloud: Cloud, config: PreparationConfig, prepared: LabelledScene) -> Summary:
    """If labels may change, the mapping is cached by the hash of the points, and the scene links to it."""
    if not scene.hand_labelled:
        mapping.map_cloud(scene, cloud, config, prepared.directory)
        return read_json(prepared.directory / "summary.json")
    key = hash_values(
        compute_points_digest(cloud),
        [(get_cloud_summary(neighbour).points, neighbour.is_tile) for neighbour in scene.neighbours],
        hash_scene(Scene("", "", prepared.views, None)),
        (config.voxel, config.max_distance, config.world_grid, config.excludes_outliers, config.ground_surface),
        mapping.compute_intensity_factor(scene, cloud, config),
        hash_module(mapping.__name__),
    )
    cache_directory = get_geometry_directory(key)
    build_once(cache_directory, lambda partial: mapping.map_cloud(scene, cloud, config, partial))
    shutil.copyfile(cache_directory / "summary.json", prepared.directory / "summary.json")
    for file in cache_directory.glob("*.h5"):
        try:
            os.link(file, prepared.directory / file.name)
        except OSError:  # another disk, or one without hard links
            shutil.copyfile(file, prepared.directory / file.name)
    return read_json(cache_directory / "summary.json") | {"geometry": key}


def _write_labels(
    scene: Scene, cloud: Cloud, config: PreparationConfig, mapped: PreparedScene, directory: Path
) -> tuple[Summary, Summary]:
    """Return the counts of the scene's own points, and the class counts."""
    voxel_of_raw = mapped.arrays["voxel_of_raw"]
    is_own = allocate_zeros(len(voxel_of_raw), bool)
    is_own[: len(cloud)] = map_chunks(lambda voxel: voxel >= 0, voxel_of_raw[: len(cloud)])
    if cloud.core is not None:
        is_own[: len(cloud)] &= cloud.core
    seen = map_chunks(lambda count: count > 0, mapped.view_counts)
    sizes = {
        "rows": len(cloud),
        "points": int(np.count_nonzero(is_own)),
        "seen_points": int(np.count_nonzero(map_chunks(np.logical_and, is_own, take_rows(seen, voxel_of_raw)))),
    }

    counts: Summary = {}
    labels = None
    if cloud.labels is not None:
        truth = map_chunks(mask_labels, _pad_with_zeros(cloud.labels, len(is_own)), is_own)
        blocks = CellIndexer()
        block = map_chunks(lambda xyz: blocks.add_cells(compute_columns(xyz, config.block)), cloud.xyz)
        GroundTruth(truth, _pad_with_zeros(block, len(is_own)), blocks.get_cells()[:, :2], cloud.weights).write(
            directory
        )
        labels = compute_majority_labels(truth, voxel_of_raw, len(mapped))
        counts["class_counts"] = count_values(truth, len(config.classes)).tolist()
        if scene.split == "train":
            counts |= write_training_labels(labels, seen, len(config.classes), directory)
    core = take_rows(is_own, mapped.arrays["raw_index"])
    rasterizer = LabelRasterizer(scene, cloud, mapped, labels, core, config.pixel_classes, directory)
    return sizes, counts | _count_pixel_labels(
        scene, map_in_threads(rasterizer.build_mask, range(len(scene.views))), config
    )


def _pad_with_zeros(values: np.ndarray, length: int) -> np.ndarray:
    if len(values) == length:
        return values
    padded = allocate_zeros(length, values.dtype)
    padded[: len(values)] = values
    return padded


def _count_pixel_labels(scene: Scene, masks: Iterable[np.ndarray], config: PreparationConfig) -> Summary:
    masked = []
    total = np.zeros(len(config.pixel_classes), np.int64)
    for index, mask in enumerate(masks):
        counts = count_values(mask.ravel(), len(total))
        if scene.views[index].in_pixel_split and counts.any():
            masked.append(index)
            total += counts
    return {"masked_views": masked} | ({"pixel_counts": total.tolist()} if scene.split == "train" else {})
