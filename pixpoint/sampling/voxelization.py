"""Assigns the points of tiles to a network's voxels, with augmentation in training and rotations in prediction.

Augmentations change a point's coordinates and its sample, but never its tile or its order within it. So its label and
its point-pixel correspondences stay valid.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from pixpoint.geometry.cells import compute_cells, find_unique_cells
from pixpoint.preparation.tiles import Tile

_ROTATION_OFFSET = 0.3  # radians per test-time rotation, so that quarter turns do not reproduce the same grid


class AugmentationSettings(Protocol):
    noise: float
    stretch: float
    mix: float
    points_per_voxel: int | None


@dataclass(frozen=True)
class VoxelizedTile:
    tile: Tile  # the points that are kept
    kept: np.ndarray  # their indices in the input tile
    voxel: np.ndarray  # each point's voxel index in the batch
    first_point: int  # index in the batch
    stretch: float = 1.0  # scale factor of heights


@dataclass(frozen=True)
class VoxelizedBatch:
    tiles: list[VoxelizedTile] = field(default_factory=list)
    cells: list[np.ndarray] = field(default_factory=list)  # (voxels, 3) for each sample
    # Points on no grid, for `branch_losses`. In a batch they follow the tiles' points, in this order.
    patches: list[VoxelizedTile] = field(default_factory=list)  # for the image branch
    independent_points: list[Tile] = field(default_factory=list)  # for the point MLP

    @property
    def image_tiles(self) -> list[VoxelizedTile]:
        """The tiles whose pixels are read."""
        return [*self.tiles, *self.patches]

    @property
    def _point_count(self) -> int:
        return sum(len(voxelized.tile) for voxelized in self.image_tiles)

    def add_sample(self, xyz: np.ndarray, voxel_size: float) -> np.ndarray:
        """Append the voxels that `xyz` occupies, and return each point's voxel index in the batch."""
        cells = compute_cells(xyz.astype(np.float64, copy=False), voxel_size)
        first_rows, voxel = find_unique_cells(cells)
        voxel = voxel + sum(map(len, self.cells))
        self.cells.append(cells[first_rows])
        return voxel

    def add_tile(self, tile: Tile, kept: np.ndarray, voxel: np.ndarray, stretch: float = 1.0) -> None:
        self.tiles.append(VoxelizedTile(tile.subset(kept), kept, voxel[kept], self._point_count, stretch))

    def add_patch(self, tile: Tile) -> None:
        self.patches.append(VoxelizedTile(tile, np.arange(len(tile)), np.empty(0, np.int64), self._point_count))


def voxelize_for_prediction(
    tiles: Sequence[Tile], voxel_size: float, rotation_index: int = 0, rotation_count: int = 1
) -> VoxelizedBatch:
    """All tiles of a scene share one grid. Rotation 0 is the identity, and odd rotations are also mirrored."""
    batch = VoxelizedBatch()
    angle = rotation_index * (2 * np.pi / rotation_count + _ROTATION_OFFSET)
    for tile in tiles:
        xyz = tile["grid_xyz"]
        if rotation_index:
            xyz = _rotate_and_scale(xyz, angle, np.array([(-1) ** rotation_index, 1, 1]))
        batch.add_tile(tile, np.arange(len(tile)), batch.add_sample(xyz, voxel_size))
    return batch


def voxelize_for_training(
    cylinders: Sequence[Tile],
    voxel_size: float,
    depth: int,
    settings: AugmentationSettings,
    rng: np.random.Generator,
    instances: Sequence[Tile] = (),
) -> VoxelizedBatch:
    """Merge pairs of `cylinders` (Mix3D; Nekrasov et al., 2021), and paste each of `instances` into a random one."""
    tiles = [*cylinders, *instances]
    coordinates, stretches = zip(*(_augment_points(tile, settings, rng) for tile in tiles), strict=True)
    samples = np.arange(len(tiles))
    for first in range(0, len(cylinders) - 1, 2):
        if rng.random() < settings.mix:
            samples[first + 1] = first
    for index in range(len(cylinders), len(tiles)):
        host = rng.integers(len(cylinders))
        coordinates[index][:, :2] += rng.choice(coordinates[host])[:2]
        samples[index] = samples[host]

    batch = VoxelizedBatch()
    voxels: dict[int, np.ndarray] = {}
    for sample in np.unique(samples):
        indices = np.flatnonzero(samples == sample)
        grid_shift = rng.uniform(0, voxel_size * 2**depth, 3)
        voxel = batch.add_sample(np.concatenate([coordinates[index] for index in indices]) + grid_shift, voxel_size)
        voxels |= zip(indices, np.split(voxel, np.cumsum([len(tiles[index]) for index in indices])[:-1]), strict=True)
    for index, (tile, stretch) in enumerate(zip(tiles, stretches, strict=True)):
        batch.add_tile(tile, _subsample_points(voxels[index], settings.points_per_voxel, rng), voxels[index], stretch)
    return batch


def _augment_points(tile: Tile, settings: AugmentationSettings, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return jittered, rotated, scaled and mirrored coordinates, centred on the ground, and the scale factor of z."""
    xyz = tile["xyz"]
    centre = [(xyz[:, axis].min() + xyz[:, axis].max()) / 2 for axis in (0, 1)]
    ground = np.mean(xyz[:, 2] - tile["height"])
    xyz = xyz - np.array([*centre, ground], np.float32)
    xyz += settings.noise * rng.standard_normal(xyz.shape, np.float32)
    scale = rng.uniform(1 - settings.stretch, 1 + settings.stretch, 3) * np.array([rng.choice([-1, 1]), 1, 1])
    return _rotate_and_scale(xyz, rng.uniform(-np.pi, np.pi), scale), scale[2]


def _rotate_and_scale(xyz: np.ndarray, angle: float, scale: np.ndarray) -> np.ndarray:
    return xyz @ (Rotation.from_euler("z", angle).as_matrix().T * scale)


def _subsample_points(voxel: np.ndarray, points_per_voxel: int | None, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of about `points_per_voxel` points of each voxel. At least one is kept, and so is the grid."""
    if points_per_voxel is None:
        return np.arange(len(voxel))
    counts = np.bincount(voxel)
    is_kept = rng.random(len(voxel)) * (counts[voxel] - 1) < points_per_voxel - 1
    order = rng.permutation(len(voxel))
    representatives = np.zeros(len(counts), int)
    representatives[voxel[order]] = order
    is_kept[representatives[counts > 0]] = True
    return np.flatnonzero(is_kept)
