"""Clouds of one site: a cached summary of each, and the points of the others that affect it."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from pixpoint.datasets.intensity import IntensityStatistics
from pixpoint.datasets.units import ScaleProfile
from pixpoint.formats import clouds
from pixpoint.geometry.cells import CellIndexer, compute_cells
from pixpoint.geometry.regions import compute_bounding_box, intersects_sight_lines
from pixpoint.geometry.voxels import shift_to_world_grid
from pixpoint.paging import (
    AppendableArray,
    allocate_zeros,
    find_rows,
    get_cache_directory,
    iterate_chunks,
    map_chunks,
    subsample_evenly,
    take_rows,
)
from pixpoint.scene import Cloud, Neighbour, View
from pixpoint.store.files import build_once, read_json, write_json
from pixpoint.store.keys import hash_files, hash_module, hash_values

CONTEXT_VOXELS = 256  # the margin of adjacent tiles that methods can read
_BRICK_VOXELS = 16  # Other clouds are selected in whole cubes of this side, so that no voxel is split.
_PROFILED_TILE_COUNT = 8
_FIELDS = ("xyz", "intensity", "rgb", "normals", "returns")


@dataclass(frozen=True)
class CloudSummary:
    box: np.ndarray  # (2, 3) low and high corner
    inner_box: np.ndarray  # the box without the outermost points, which may be outliers
    intensity: IntensityStatistics | None
    intensity_with_outliers: IntensityStatistics | None
    scale_profile: ScaleProfile | None
    points: str  # the digest of its points


def compute_points_digest(cloud: Cloud) -> str:
    """The digest depends neither on the labels nor on the file format."""
    digest = hashlib.sha256()
    for name in (*_FIELDS, "member"):
        values = getattr(cloud, name)
        if values is not None:
            digest.update(f"{name} {values.dtype} {values.shape}".encode())
            for chunk in iterate_chunks(len(values)):
                digest.update(np.ascontiguousarray(values[chunk]).data)
    return hash_values(digest.hexdigest())


# Every tile asks for the summaries of all others, so reading them from disk each time is quadratic in the tiles.
_summaries: WeakKeyDictionary[Neighbour, CloudSummary] = WeakKeyDictionary()


def get_cloud_summary(cloud: Neighbour) -> CloudSummary:
    """It is cached on disk, so that a distant cloud need not be read."""
    if cloud not in _summaries:
        _summaries[cloud] = _load_summary(cloud)
    return _summaries[cloud]


def get_summary_directory(cloud: Neighbour) -> Path:
    key = hash_values(hash_files([cloud.path]), cloud.reading, hash_module(__name__), hash_module(clouds.__name__))
    return get_cache_directory() / "outlines" / key


def _load_summary(cloud: Neighbour) -> CloudSummary:
    def write_summary(directory: Path) -> None:
        points = cloud.read()
        summary = CloudSummary(
            compute_bounding_box(points.xyz),
            _compute_inner_box(points.xyz),
            IntensityStatistics.from_values(points.intensity),
            IntensityStatistics.from_values(points.intensity, excludes_outliers=False),
            ScaleProfile.measure(points.xyz),
            compute_points_digest(points),
        )
        boxes = {"box": summary.box.tolist(), "inner_box": summary.inner_box.tolist()}
        write_json(directory / "summary.json", asdict(summary) | boxes)

    directory = get_summary_directory(cloud)
    build_once(directory, write_summary)
    record = read_json(directory / "summary.json")
    return CloudSummary(
        np.array(record["box"]),
        np.array(record["inner_box"]),
        record["intensity"] and IntensityStatistics(**record["intensity"]),
        record["intensity_with_outliers"] and IntensityStatistics(**record["intensity_with_outliers"]),
        record["scale_profile"] and ScaleProfile(**record["scale_profile"]),
        record["points"],
    )


def _compute_inner_box(xyz: np.ndarray) -> np.ndarray:
    return np.quantile(subsample_evenly(xyz, 100_000), [0.005, 0.995], axis=0)


def measure_scale_profile(tiles: Sequence[Neighbour]) -> ScaleProfile | None:
    """Pool the profiles of a sample of `tiles`."""
    return ScaleProfile.pool(
        [get_cloud_summary(tile).scale_profile for tile in tiles[:: -(-len(tiles) // _PROFILED_TILE_COUNT)]]
    )


def add_neighbour_points(
    cloud: Cloud, neighbours: Sequence[Neighbour], views: Sequence[View], voxel: float, max_distance: float
) -> tuple[Cloud, int]:
    """Return `cloud` without labels, extended by nearby points of its other tiles and then by possible occluders.

    Also return the point count without the occluders, which are not members. One neighbour is in memory at a time.
    """
    brick = _BRICK_VOXELS * voxel
    target = compute_bounding_box(cloud.xyz)
    if any(neighbour.is_tile for neighbour in neighbours):
        # One distant outlier must not make the whole site the context of this tile.
        low, high = _compute_inner_box(cloud.xyz)
        margin = max((high - low).max(), CONTEXT_VOXELS * voxel)
        target = target.clip(low - margin, high + margin)
        target[:, :2] += CONTEXT_VOXELS * voxel * np.array([[-1], [1]])
    viewpoints = _list_viewpoints(views, target, max_distance)

    def classify_boxes(
        lows: np.ndarray, highs: np.ndarray, is_tile: np.ndarray | bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Flag context boxes and occluder boxes. The latter have a margin, since a surface is fitted to neighbours."""
        is_context = ((highs >= target[0]) & (lows <= target[1]))[:, :2].all(axis=1) & is_tile
        is_occluder = np.zeros(len(lows), bool)
        is_occluder[~is_context] = intersects_sight_lines(
            lows[~is_context] - brick, highs[~is_context] + brick, viewpoints, target
        )
        return is_context, is_occluder

    context, occluders = [], []
    boxes = np.array([get_cloud_summary(neighbour).box for neighbour in neighbours])
    is_tile = np.array([neighbour.is_tile for neighbour in neighbours])
    for neighbour in compress(
        neighbours, np.any(classify_boxes(boxes[:, 0] - brick, boxes[:, 1] + brick, is_tile), axis=0)
    ):
        other = neighbour.read()
        bricks, brick_of_point = _compute_bricks(other.xyz, voxel)
        is_context, is_occluder = classify_boxes(bricks * brick, (bricks + 1) * brick, neighbour.is_tile)
        context.append(_select_rows(other, find_rows(is_context.take, brick_of_point), _FIELDS))
        occluders.append(_select_rows(other, find_rows(is_occluder.take, brick_of_point), ["xyz"]))
    return _concatenate_clouds(cloud, context, occluders), len(cloud) + sum(map(len, context))


def _list_viewpoints(views: Sequence[View], target: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the (n, 3) camera centres in range of `target`. Orthophotos count as one centre far above it."""
    centres = np.array([v.centre for v in views if v.camera.projection != "orthographic"]).reshape(-1, 3)
    distances = np.linalg.norm(centres - centres.clip(*target), axis=1)
    viewpoints = np.unique(centres[distances <= max_distance], axis=0)
    if len(centres) < len(views):
        return np.vstack([viewpoints, target.mean(axis=0) + (0, 0, 1e3 * np.ptp(target, axis=0).max())])
    return viewpoints


def _compute_bricks(xyz: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray]:
    indexer = CellIndexer()
    brick_of_point = map_chunks(
        lambda chunk: indexer.add_cells(compute_cells(shift_to_world_grid(chunk, voxel), voxel) // _BRICK_VOXELS), xyz
    )
    return indexer.get_cells(), brick_of_point


def _select_rows(cloud: Cloud, rows: np.ndarray, fields: Sequence[str]) -> Cloud:
    return Cloud(**{name: take_rows(getattr(cloud, name), rows) for name in fields if getattr(cloud, name) is not None})


def _concatenate_clouds(cloud: Cloud, context: list[Cloud], occluders: list[Cloud]) -> Cloud:
    """A field that is constant in one tile was dropped on reading it, and counts as 0 there, or as return 1 of 1."""
    clouds = [cloud, *context, *occluders]
    columns = {}
    for name in _FIELDS:
        template = next(
            (getattr(source_cloud, name) for source_cloud in clouds if getattr(source_cloud, name) is not None), None
        )
        if template is None:
            continue
        column = AppendableArray()
        for source_cloud in clouds:
            values = getattr(source_cloud, name)
            fill = np.broadcast_to(template.dtype.type(name == "returns"), (len(source_cloud), *template.shape[1:]))
            for chunk in iterate_chunks(max(len(source_cloud), 1)):
                column.append((fill if values is None else values)[chunk])
        columns[name] = column.array()
    member = allocate_zeros(len(columns["xyz"]), bool)
    member[: sum(map(len, [cloud, *context]))] = True
    if cloud.member is not None:
        member[: len(cloud)] = cloud.member
    return Cloud(member=member, **columns)
