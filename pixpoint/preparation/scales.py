"""Estimates the voxel size, camera range, block size and intensity scale from a user's training data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pixpoint.datasets.intensity import IntensityStatistics
from pixpoint.datasets.sites import get_cloud_summary
from pixpoint.errors import InputError
from pixpoint.geometry.cells import compute_cells
from pixpoint.geometry.hash_sampling import compute_thresholds, hash_cells
from pixpoint.geometry.neighbours.neighbourhoods import (
    compute_median_spacing,
    compute_spacings,
    find_neighbour_distances,
)
from pixpoint.geometry.neighbours.tree import build_tree
from pixpoint.geometry.regions import compute_bounding_box, compute_extent
from pixpoint.geometry.views.projection import compute_camera_distances, project
from pixpoint.geometry.voxels import shift_to_world_grid
from pixpoint.paging import find_rows, map_chunks, take_rows
from pixpoint.scene import Scene, View

_SITES = 4
_VOXELS_PER_SITE = 4_000_000
_COARSEST_FINE_VOXEL = 0.05  # metres. A large scan needs no finer one.
_SAMPLE = 10_000
_BLOCKS = 200
_KEY_CELL = 1e-3  # a sample is drawn by position, to this precision


class _Sample(NamedTuple):
    """The points with the lowest hash keys. A site's sample is a subset of its tiles' samples."""

    keys: np.ndarray
    xyz: np.ndarray
    distances: np.ndarray  # to the nearest points
    tile_index: np.ndarray
    point_count: int


def group_by_site(scenes: Sequence[Scene]) -> list[list[Scene]]:
    """Return each site of a user once and whole, with all its tiles, and any other scene alone."""
    sites = []
    grouped_paths = set()
    for scene in scenes:
        if scene.source is None:
            sites.append([scene])
        elif scene.source.path not in grouped_paths:
            tiles = [scene.source, *(neighbour for neighbour in scene.neighbours if neighbour.is_tile)]
            grouped_paths |= {tile.path for tile in tiles}
            sites.append([replace(scene, read_cloud=tile.read) for tile in tiles])
    return sites


def estimate_scales(sites: Sequence[Sequence[Scene]], max_growth: float = 2) -> list[float]:
    """Return the voxel size, camera range and block size. None depends on how a site is tiled.

    The voxel is about the point spacing; for a very large site it grows, up to `max_growth` times the spacing or to
    0.05, whichever is larger. The range is three times the distance within which 90% of points have a camera. About 200
    blocks cover a site.
    """
    voxels, ranges, sizes, blocks = [], [], [], []
    for tiles in sites[:: -(-len(sites) // _SITES)]:
        sample = _sample_site(tiles)
        spacing = compute_median_spacing(compute_spacings(sample.distances))
        if not spacing:
            raise InputError(f"Scene '{tiles[0].name}': its points are all at one position.")
        coarsest = max(max_growth * spacing, _COARSEST_FINE_VOXEL)
        voxels.append(max(spacing, min(spacing * np.sqrt(sample.point_count / _VOXELS_PER_SITE), coarsest)))
        sides = compute_extent(sample.xyz)
        sizes.append(np.linalg.norm(sides))
        blocks.append(max(np.sqrt(sides[:2].prod() / _BLOCKS), sides.max() / _BLOCKS))
        views = list({view.name: view for tile in tiles for view in tile.views}.values())
        # The range does not apply to orthophotos, so they count only if there are no other views.
        perspective = [view for view in views if view.camera.projection != "orthographic"]
        in_view = _compute_camera_ranges(sample.xyz, perspective or views)
        if len(in_view):
            ranges.append((3 if perspective else 2) * np.quantile(in_view, 0.9))
    voxel = round_size(float(np.median(voxels)))
    return [float(f"{max(np.median(values), voxel):.2g}") for values in ([voxel], ranges or sizes, blocks)]


def round_size(length: float) -> float:
    """Round to one of 20 values per decade, so that small differences at tile borders rarely change the result."""
    return length and float(10 ** (np.round(20 * np.log10(length)) / 20))


def measure_training_intensity(scenes: Sequence[Scene]) -> tuple[float, float] | None:
    """Return the mean and deviation of the first of a user's training sites that has intensity."""
    for scene in scenes:
        if scene.source is not None:
            tiles = [scene.source, *(neighbour for neighbour in scene.neighbours if neighbour.is_tile)]
            try:
                intensity = IntensityStatistics.pool(get_cloud_summary(tile).intensity for tile in tiles)
            except InputError:  # preparing the scene names the file, with all other faults
                continue
            if intensity:
                return intensity.mean, intensity.deviation
    return None


def _read_member_points(scene: Scene) -> np.ndarray:
    assert scene.read_cloud is not None
    cloud = scene.read_cloud()
    if cloud.member is None or not cloud.member.any():
        return cloud.xyz
    return take_rows(cloud.xyz, find_rows(lambda member: member, cloud.member))


def _sample_site(tiles: Sequence[Scene]) -> _Sample:
    """Return the same sample however the site is cut: a point near a border gets its neighbours from both sides."""
    samples: list[_Sample] = []
    boxes = []
    for tile_index, tile in enumerate(tiles):
        xyz = _read_member_points(tile)
        samples = [_pool_samples([*samples, _sample_tile(xyz, tile_index)])]
        boxes.append(compute_bounding_box(xyz))
    (sample,) = samples
    for tile_index, (tile, box) in enumerate(zip(tiles, boxes, strict=True)):
        box_distances = np.linalg.norm(sample.xyz - sample.xyz.clip(*box), axis=1)
        rows = np.flatnonzero((sample.tile_index != tile_index) & (box_distances < sample.distances[:, -1]))
        if len(rows):
            across = find_neighbour_distances(build_tree(_read_member_points(tile)), sample.xyz[rows])
            sample.distances[rows] = np.sort(np.hstack([sample.distances[rows], across]))[:, : across.shape[1]]
    return sample


def _sample_tile(xyz: np.ndarray, tile_index: int) -> _Sample:
    keys = map_chunks(lambda chunk: hash_cells(compute_cells(shift_to_world_grid(chunk, _KEY_CELL), _KEY_CELL)), xyz)
    rows = find_rows(lambda chunk: chunk <= compute_thresholds(2 * _SAMPLE / len(keys)), keys)
    distances = find_neighbour_distances(build_tree(xyz), xyz[rows])
    return _Sample(keys[rows], xyz[rows], distances, np.full(len(rows), tile_index), len(xyz))


def _pool_samples(samples: Sequence[_Sample]) -> _Sample:
    keys = np.concatenate([sample.keys for sample in samples])
    lowest = np.argsort(keys)[:_SAMPLE]
    return _Sample(
        keys[lowest],
        np.concatenate([sample.xyz for sample in samples])[lowest],
        np.concatenate([sample.distances for sample in samples])[lowest],
        np.concatenate([sample.tile_index for sample in samples])[lowest],
        sum(sample.point_count for sample in samples),
    )


def _compute_camera_ranges(xyz: np.ndarray, views: Sequence[View]) -> np.ndarray:
    """Return the distance to the nearest camera, for the points that are in some view's field."""
    nearest = np.full(len(xyz), np.inf)
    for view in views:
        inside = project(view, xyz)[1]
        nearest[inside] = np.minimum(nearest[inside], compute_camera_distances(view, xyz[inside]))
    return nearest[np.isfinite(nearest)]
