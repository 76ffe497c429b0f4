"""The label-independent part of preparation: voxels, normals, point-pixel correspondences and view features."""

import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from pixpoint.console import log_message, track_progress
from pixpoint.datasets.correspondences import find_correspondences
from pixpoint.datasets.intensity import IntensityStatistics, compute_outlier_limit
from pixpoint.datasets.sites import add_neighbour_points, get_cloud_summary
from pixpoint.datasets.units import ScaleProfile
from pixpoint.errors import InputError
from pixpoint.formats.images import get_pixel_indices, get_pixel_values, read_image
from pixpoint.geometry.ground import compute_ground_heights
from pixpoint.geometry.neighbours.neighbourhoods import estimate_spacing
from pixpoint.geometry.neighbours.search import find_nearest_rows
from pixpoint.geometry.neighbours.tree import Tree, build_tree
from pixpoint.geometry.outliers import find_noise, find_outliers
from pixpoint.geometry.quartile_heights import compute_quartile_heights
from pixpoint.geometry.threads import map_in_threads
from pixpoint.geometry.views import view_features
from pixpoint.geometry.views.image_quality import compute_image_quality
from pixpoint.geometry.views.pairs import Pairs, gather_pairs
from pixpoint.geometry.views.visibility import Surface
from pixpoint.geometry.voxels import CELL_VOXELS, Voxels, shift_to_world_grid, voxelise
from pixpoint.paging import AppendableArray, allocate_zeros, find_rows, map_chunks, subsample_evenly, take_rows
from pixpoint.preparation.config import PreparationConfig
from pixpoint.preparation.pixel_labels import FOOTPRINTS, compute_footprint_radii
from pixpoint.scene import Cloud, Scene, View
from pixpoint.store.arrays import write_arrays
from pixpoint.store.files import write_json

_QUARTILE_CELL_VOXELS = 40
_NO_PAIRS: dict[str, np.ndarray] = {
    "point": np.empty(0, np.int32),
    "distance": np.empty(0, np.float32),
    "position": np.empty((0, 2), np.float32),
    "image_cues": np.empty((0, 4), np.float16),
    "colour": np.empty((0, 3), np.uint8),
}


def compute_intensity_factor(scene: Scene, cloud: Cloud, config: PreparationConfig) -> float:
    """Return the factor that rescales intensity to the training data. All tiles of a site share it."""
    if config.intensity is None:
        return 1.0
    intensity = _measure_site_intensity(scene, cloud, config)
    return intensity.compute_scale_factor(*config.intensity) if intensity else 1.0


def _measure_site_intensity(scene: Scene, cloud: Cloud, config: PreparationConfig) -> IntensityStatistics | None:
    summaries = (get_cloud_summary(neighbour) for neighbour in scene.neighbours if neighbour.is_tile)
    tiles = (
        summary.intensity if config.excludes_outliers else summary.intensity_with_outliers for summary in summaries
    )
    return IntensityStatistics.pool(
        [IntensityStatistics.from_values(cloud.intensity, config.excludes_outliers), *tiles]
    )


def _normalise_intensity(scene: Scene, cloud: Cloud, config: PreparationConfig, factor: float) -> np.ndarray | None:
    """Return the intensity of `cloud` times `factor`, with outliers clipped."""
    intensity = cloud.intensity
    if intensity is None:  # A constant field is dropped on reading, and that of a tile with one point always is.
        if (site := _measure_site_intensity(scene, cloud, config)) is None:
            return None
        return map_chunks(lambda xyz: np.full(len(xyz), site.mean * factor, np.float32), cloud.xyz)
    if factor != 1:
        log_message(
            f"Scene '{scene.name}': its intensity is multiplied by {factor:g}, to the scale of the training data."
        )
        intensity = map_chunks(lambda chunk: chunk * np.float32(factor), intensity)
    if config.excludes_outliers and intensity.max() > (limit := compute_outlier_limit(intensity)):
        intensity = map_chunks(lambda chunk: np.minimum(chunk, limit), intensity)
    return intensity


def map_cloud(scene: Scene, cloud: Cloud, config: PreparationConfig, directory: Path) -> None:
    """Write scene.h5, the footprints and summary.json to `directory`."""
    started = time.perf_counter()
    factor = compute_intensity_factor(scene, cloud, config)
    scale_profile = ScaleProfile.measure(cloud.xyz)
    rows = own_rows = len(cloud)
    if scene.neighbours:
        cloud, rows = add_neighbour_points(cloud, scene.neighbours, scene.views, config.voxel, config.max_distance)
    cloud = replace(cloud, intensity=_normalise_intensity(scene, cloud, config, factor))
    voxels = voxelise(cloud, config.voxel, config.world_grid)
    if not voxels.members:
        raise InputError(f"Scene '{scene.name}' has no points. With 'split: auto', choose a smaller buffer.")

    views = [replace(view, centre=view.centre - voxels.grid.origin) for view in scene.views]
    surface = Surface(voxels.xyz, shift_to_world_grid(voxels.grid.origin, config.voxel)) if views else None
    pairs, footprints = _map_views(scene, surface, views, voxels.members, config.max_distance)
    tree = surface.tree if surface else build_tree(voxels.xyz)
    del surface  # the largest array
    xyz = voxels.xyz[: voxels.members]
    normals = None if cloud.normals is None else take_rows(cloud.normals, voxels.point[: voxels.members])
    seen_rows = find_rows(np.less, pairs.start[:-1], pairs.start[1:])
    arrays = _build_voxel_arrays(cloud, voxels, tree, rows, config)
    arrays |= _build_pair_arrays(pairs, xyz, seen_rows, config.max_distance)
    arrays |= view_features.describe_pairs(tree, pairs, views, normals, config.voxel, config.max_distance)
    write_arrays(directory / "scene.h5", arrays)
    write_arrays(directory / FOOTPRINTS, footprints)

    own = find_rows(lambda raw: raw < own_rows, arrays["raw_index"])  # so that tiles add up to their site
    intensity = (
        IntensityStatistics.from_values(take_rows(arrays["intensity"], own))
        if "intensity" in arrays and len(own)
        else None
    )
    ranges = pairs["distance"][pairs.start[subsample_evenly(seen_rows, 100_000)]]
    summary = {
        "origin": voxels.grid.origin.tolist(),
        "voxel": config.voxel,
        "cell": config.voxel * CELL_VOXELS,
        "max_distance": config.max_distance,
        "voxels": voxels.members,
        "own_voxels": len(own),
        "seen_voxels": len(seen_rows),
        "pairs": len(pairs.by_view),
        "spacing": estimate_spacing(tree),
        "scale_profile": scale_profile and asdict(scale_profile),
        "range": float(np.median(ranges)) if len(ranges) else None,
        "intensity": [intensity.mean, intensity.deviation] if intensity else None,
        "seconds": time.perf_counter() - started,
    }
    write_json(directory / "summary.json", summary)


def _build_voxel_arrays(
    cloud: Cloud, voxels: Voxels, tree: Tree, rows: int, config: PreparationConfig
) -> dict[str, np.ndarray]:
    """Only the first `rows` raw points are kept. The others only occlude."""
    grid, members = voxels.grid, voxels.members
    xyz = map_chunks(lambda chunk: chunk.astype(np.float32), voxels.xyz[:members])
    positions = map_chunks(lambda chunk: grid.compute_positions(cloud.xyz[chunk]), voxels.point)
    is_outlier = find_outliers(positions, grid.size)
    height = ground_height = compute_ground_heights(positions, grid.size, is_outlier)
    noise = find_noise(tree, voxels.xyz[:members], ground_height, is_outlier, grid.size)
    if not config.excludes_outliers:
        is_outlier = allocate_zeros(len(positions), bool)
    if not config.ground_surface:
        height = compute_quartile_heights(positions, grid.size * _QUARTILE_CELL_VOXELS, is_outlier)
    of_point = voxels.of_point[:rows]

    def compute_raw_heights(raw_xyz: np.ndarray, voxel: np.ndarray) -> np.ndarray:
        return ground_height[voxel] + (raw_xyz[:, 2] - grid.origin[2] - voxels.xyz[voxel, 2]).astype(np.float32)

    arrays = {
        "xyz": xyz,
        "grid_xyz": positions[:members] if grid.in_world else map_chunks(lambda chunk: chunk.astype(np.float64), xyz),
        "raw_index": voxels.point[:members],
        "voxel_of_raw": map_chunks(lambda voxel: np.where(voxel < members, voxel, np.int32(-1)), of_point),
        "height": height[:members],
        "ground_height": ground_height[:members],
        "raw_ground_height": map_chunks(compute_raw_heights, cloud.xyz[:rows], of_point),
        "noise": noise,
        "is_outlier": is_outlier[:members],
        "cells": voxels.cells,
        "cell_start": voxels.cell_start,
    }
    for name, values in (("rgb", voxels.rgb), ("intensity", voxels.intensity), ("returns", voxels.returns)):
        if values is not None:
            arrays[name] = values[:members]
    if members < len(positions):
        arrays["context_grid_xyz"] = positions[members:]
        arrays["context_is_outlier"] = is_outlier[members:]
        if voxels.intensity is not None:
            arrays["context_intensity"] = voxels.intensity[members:]
    return arrays


def _build_pair_arrays(
    pairs: Pairs, xyz: np.ndarray, seen_rows: np.ndarray, max_distance: float
) -> dict[str, np.ndarray]:
    nearest = take_rows(pairs.start, seen_rows)  # the pair of each seen voxel's nearest view
    ranges = allocate_zeros(len(xyz), np.float16)
    ranges[:] = -1
    ranges[seen_rows] = map_chunks(lambda chunk: np.minimum(pairs["distance"][chunk] / max_distance, 1), nearest)
    arrays = {
        "nearest_range": ranges,
        "pair_start": pairs.start,
        "view_start": pairs.view_start,
        "view_pairs": pairs.by_view,
    }
    if len(pairs.view_start) > 1:
        arrays["seen_rgb"] = allocate_zeros((len(xyz), 3), np.uint8)
        arrays["seen_rgb"][seen_rows] = take_rows(pairs["colour"], nearest)
    if len(seen_rows):
        arrays["nearest_seen"] = find_nearest_rows(xyz, seen_rows)
    return arrays


def _map_views(
    scene: Scene, surface: Surface | None, views: list[View], members: int, max_distance: float
) -> tuple[Pairs, dict[str, np.ndarray]]:
    """Return the pairs, and the arrays of FOOTPRINTS. Each image is read once. `surface` is None without views."""
    spacing = allocate_zeros(members, np.float32)
    occluders = {"other_position": AppendableArray(), "other_radius": AppendableArray()}
    occluders["other_position"].append(np.empty((0, 2), np.float32))
    occluders["other_radius"].append(np.empty(0, np.float32))
    other_start = [0]

    def map_view(view: View) -> dict[str, np.ndarray]:
        assert surface is not None
        visible = find_correspondences(surface, view, max_distance)
        is_member = visible.point < members
        position = visible.uv / np.array([view.camera.width, view.camera.height], np.float32)
        columns = _NO_PAIRS | {"point": visible.point[is_member], "distance": visible.distance[is_member]}
        # Reading every image reports a damaged one before training. A tile only reads the images that show it.
        if is_member.any() or not scene.neighbours:
            image = read_image(view)
            pixels = get_pixel_indices(position[is_member], image.shape)
            columns["image_cues"] = compute_image_quality(image, pixels, view.camera.wraps).astype(np.float16)
            columns["colour"] = get_pixel_values(image, position[is_member])
        local_spacing = surface.get_spacing(visible)
        spacing[columns["point"]] = local_spacing[is_member]
        is_occluder = ~is_member & is_member.any()
        radius = compute_footprint_radii(view, local_spacing[is_occluder], visible.distance[is_occluder])
        return columns | {
            "position": position[is_member],
            "other_position": position[is_occluder],
            "other_radius": radius,
        }

    def extract_occluders(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        other_start.append(other_start[-1] + len(columns["other_radius"]))
        for name, output in occluders.items():
            output.append(columns.pop(name))
        return columns

    view_columns = track_progress(map_in_threads(map_view, views), f"Mapping {scene.name}", len(views))
    pairs = gather_pairs(map(extract_occluders, view_columns), _NO_PAIRS, members)
    arrays = {name: output.array() for name, output in occluders.items()}
    return pairs, arrays | {"spacing": spacing, "other_start": np.array(other_start)}
