"""The input batches of the point and fusion networks."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor

from pixpoint.models.image.pixels import ImageBatch
from pixpoint.models.sparse.convolution import Grid
from pixpoint.models.sparse.packing import PackedFeatures
from pixpoint.models.sparse.serialisation import SerialisedLevel


class CropBatch(NamedTuple):
    """Image crops of one size, and the pixels of their point-pixel correspondences."""

    images: ImageBatch
    crop: Tensor  # (pairs,)
    xy: Tensor  # (pairs, 2) column and row, from the crop's corner


class CorrespondenceBatch(NamedTuple):
    """(point, view) pairs, in the order of `crops`."""

    crops: list[CropBatch]
    conditions: Tensor  # (pairs, 8)
    point_index: Tensor  # (pairs,) into `point_rows`
    point_rows: Tensor  # (seen,) ascending indices of voxels or of points, depending on the network


class LiftedFeatures(NamedTuple):
    """Image features of the seen voxels or points."""

    features: Tensor  # (seen, width)
    rows: Tensor  # (seen,) ascending

    def split(self, row: int) -> tuple["LiftedFeatures", "LiftedFeatures"]:
        """Return the features of rows below `row`, and those of the remaining rows."""
        count = int((self.rows < row).sum())
        return LiftedFeatures(self.features[:count], self.rows[:count]), LiftedFeatures(
            self.features[count:], self.rows[count:]
        )


@dataclass(frozen=True)
class VoxelBatch:
    """Features stay packed until the network reads them, since all batches pass through the training process."""

    packed: PackedFeatures
    grid: Grid
    voxel: Tensor  # (points,)
    voxels: int
    xyz: Tensor | None = None  # (voxels, 3) centres, in metres from the middle of their sample
    sample: Tensor | None = None  # (voxels,) which cylinder or tile of the batch; ascending
    serialised: list[SerialisedLevel] | None = None  # per stage that attends
    independent_points: PackedFeatures | None = None  # for the point MLP, in training with branch losses
    point_logits: Tensor | None = None  # (points, classes) of the point MLP, if precomputed
    pixels: Any = None  # the result of the method's `ImageInput.sample_pixels`, such as a CorrespondenceBatch
    lifted: LiftedFeatures | None = None  # precomputed image features, instead of `pixels`

    @classmethod
    def from_voxels(cls, features: Tensor, grid: Grid) -> Self:
        """Return a batch with one point per voxel."""
        return cls(PackedFeatures.from_dense(features), grid, torch.arange(len(features)), len(features))

    @cached_property
    def point_features(self) -> Tensor:
        """(points, inputs)"""
        return self.packed.unpack_features()

    @cached_property
    def features(self) -> Tensor:
        """(voxels, inputs)"""
        return average_by_voxel(self.point_features, self.voxel, self.voxels)

    def select_grid_rows(self, lifted: LiftedFeatures) -> LiftedFeatures:
        """Drop the rows of patches, which are on no grid. Only a batch with independent points has any."""
        return lifted if self.independent_points is None else lifted.split(len(self.voxel))[0]

    def to(self, device: torch.device, **options: object) -> Self:
        return type(self)(*move_data_to_device([getattr(self, field.name) for field in fields(self)], device))


def count_rows(index: Tensor, length: int) -> Tensor:
    """Return how often each of `length` values occurs in `index`. Unlike bincount, this does not wait for a GPU."""
    return index.new_zeros(length).index_add_(0, index, torch.ones_like(index))


def average_by_voxel(values: Tensor, voxel: Tensor, voxels: int) -> Tensor:
    """Return the (voxels, channels) means of per-point `values`, and zeros for an empty voxel."""
    sums = values.new_zeros(voxels, values.shape[1]).index_add_(0, voxel, values)
    return sums.div_(count_rows(voxel, voxels).clamp_(min=1)[:, None])
