"""Multi-scale features of a tile's points, which are computed once per prepared scene and cached with it."""

import math
from pathlib import Path

import numpy as np

from pixpoint.geometry.multiscale import INTENSITY_WIDTH, REACH_VOXELS, WIDTH
from pixpoint.geometry.multiscale.features import INTENSITY_MOMENTS, compute_point_features
from pixpoint.geometry.multiscale.quantisation import dequantise
from pixpoint.paging import allocate_zeros, find_rows
from pixpoint.preparation.tiles import PreparedScene, Tile
from pixpoint.store.arrays import map_arrays, write_arrays
from pixpoint.store.features import build_features
from pixpoint.store.keys import hash_module

MAX_TILE_POINTS = 2_000_000
_BRIGHTNESS_COLUMN = 3  # of the intensity features: a point's contrast with its cells of 16 voxels
_BRIGHTNESS_THRESHOLD = 0.5
_FILE = "features.h5"


def read_multiscale_features(tile: Tile) -> np.ndarray:
    """Return (points, WIDTH) shape and height features: roughly standardized, and invariant to rotation about z."""
    return dequantise(read_multiscale_codes(tile))


def read_multiscale_codes(tile: Tile) -> np.ndarray:
    """Return the same features, quantized to one byte each."""
    return np.take(_load_features(tile._scene)["codes"], tile.rows, axis=0)


def compute_intensity_features(tile: Tile, scale: tuple[float, float] | None) -> np.ndarray:
    """Return (points, INTENSITY_WIDTH): the intensity of a point and its neighbourhoods, contrasts and variation.

    `scale` is the training intensity's mean and standard deviation. Without it, or without intensity, all are 0.
    """
    if scale is None or not tile.has("intensity"):
        return np.zeros((len(tile), INTENSITY_WIDTH), np.float32)
    mean, deviation = scale
    moments = np.take(_load_features(tile._scene)["intensity"], tile.rows, axis=0) / np.float32(deviation)
    means = np.ascontiguousarray(moments[:, ::2].T)
    # arcsinh compresses the range of reflectors as a logarithm would, and accepts intensities <= 0.
    point_level = np.arcsinh(tile["intensity"].astype(np.float32) / np.float32(deviation))[None]
    neighbour_levels = np.arcsinh(means)
    rows = [
        4 * (point_level - neighbour_levels),
        4 * (neighbour_levels[:1] - neighbour_levels[2:4]),
        2 * (np.vstack([point_level, neighbour_levels]) - math.asinh(mean / deviation)),
        4 * moments[:, 1::2].T / (np.abs(means) + 1) - 1,
    ]
    return np.vstack(rows).T


def find_bright_points(intensity_features: np.ndarray) -> np.ndarray:
    """Return the mask of the points that are much brighter than their surroundings, as road markings are."""
    return intensity_features[:, _BRIGHTNESS_COLUMN] > _BRIGHTNESS_THRESHOLD


def _load_features(scene: PreparedScene) -> dict[str, np.ndarray]:
    directory = scene.derived_directory / f"multiscale-{hash_module(__name__)}"
    build_features(directory, lambda temporary: _compute_features(scene, temporary))
    return map_arrays(directory / _FILE)


def _compute_features(scene: PreparedScene, directory: Path) -> None:
    """Process tile by tile. With a margin of the features' reach, the result equals that of the whole scene."""
    voxel = scene.summary["voxel"]
    margin = (REACH_VOXELS + 1) * voxel
    codes = allocate_zeros((len(scene), WIDTH), np.int8)
    intensity = allocate_zeros((len(scene), INTENSITY_MOMENTS), np.float32) if "intensity" in scene.arrays else None
    for tile, core in scene.tiles(MAX_TILE_POINTS, margin):
        xyz, point_intensity, is_outlier = _append_context_points(tile, core, margin)
        features = compute_point_features(xyz, point_intensity, voxel, is_outlier)
        core_rows = np.flatnonzero(core)
        codes[tile.rows[core_rows]] = np.take(features.codes, core_rows, axis=0)
        if intensity is not None:
            intensity[tile.rows[core_rows]] = np.take(features.intensity, core_rows, axis=0)
    write_arrays(directory / _FILE, {"codes": codes, "intensity": intensity})


def _append_context_points(
    tile: Tile, core: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Return the xyz, intensity and outlier flags of the tile, then of nearby points of other splits and files."""
    arrays = tile._scene.arrays
    xyz = tile["grid_xyz"]
    intensity = tile["intensity"] if tile.has("intensity") else None
    if "context_grid_xyz" not in arrays:
        return xyz, intensity, tile["is_outlier"]
    low = xyz[core, :2].min(axis=0) - margin
    high = xyz[core, :2].max(axis=0) + margin
    context_xyz = arrays["context_grid_xyz"]
    nearby_rows = find_rows(lambda chunk: ((chunk[:, :2] >= low) & (chunk[:, :2] <= high)).all(axis=1), context_xyz)
    if intensity is not None:
        intensity = np.concatenate([intensity, arrays["context_intensity"][nearby_rows]])
    is_outlier = np.concatenate([tile["is_outlier"], arrays["context_is_outlier"][nearby_rows]])
    return np.concatenate([xyz, context_xyz[nearby_rows]]), intensity, is_outlier
