"""One network per fusion position: the backbone's input, its output features, or the logits.

`forward` takes a batch and, optionally, `lifter.extract_features(batch)`, which saves a second pass of the encoder.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from pixpoint.models.branches import Output
from pixpoint.models.fusion.lifters import Lifter, ViewFeatures
from pixpoint.models.sparse.backbones import BackboneSpec, make_backbone, run_backbone
from pixpoint.models.sparse.batches import LiftedFeatures, VoxelBatch, average_by_voxel
from pixpoint.models.sparse.point_network import Heads, PointHead, PointNetwork, combine_branches
from pixpoint.models.sparse.unet import Block


class FeatureFusionNetwork(nn.Module, ABC):
    def __init__(
        self,
        lifter: Lifter,
        lifts_every_point: bool,
        input_width: int,
        design: BackboneSpec,
        class_count: int,
        heads: Heads,
    ) -> None:
        super().__init__()
        self.lifter = lifter
        self.lifts_every_point = lifts_every_point
        self.image_head = nn.Linear(lifter.width, class_count) if heads.branch_losses else None
        self.build_point_layers(input_width, design, class_count, heads)

    @abstractmethod
    def build_point_layers(self, input_width: int, design: BackboneSpec, class_count: int, heads: Heads) -> None:
        """Add the backbone and the head."""

    @abstractmethod
    def compute_branches(self, batch: VoxelBatch, image_features: Tensor, lifted: LiftedFeatures) -> list[Tensor]:
        """Return the logits of `PointHead.compute_branches`. `image_features` is (voxels, lifter.width)."""

    def forward(self, batch: VoxelBatch, views: ViewFeatures | None = None) -> Output:
        lifted = self.lifter(batch, views)
        on_grid = batch.select_grid_rows(lifted)
        voxel = batch.voxel[on_grid.rows] if self.lifts_every_point else on_grid.rows
        branches = self.compute_branches(batch, average_by_voxel(on_grid.features, voxel, batch.voxels), on_grid)
        image_logits = (
            None if self.image_head is None else LiftedFeatures(self.image_head(lifted.features), lifted.rows)
        )
        return combine_branches(branches, self.training, image_logits)


class EarlyFusionNetwork(FeatureFusionNetwork):
    def build_point_layers(self, input_width: int, design: BackboneSpec, class_count: int, heads: Heads) -> None:
        backbone = make_backbone(design, input_width + self.lifter.width)
        head = PointHead(input_width, backbone.width, class_count, heads, self.lifter.width)
        self.points: Any = nn.ModuleDict({"unet": backbone, "head": head})  # the state-dict keys of a PointNetwork

    def compute_branches(self, batch: VoxelBatch, image_features: Tensor, lifted: LiftedFeatures) -> list[Tensor]:
        features = run_backbone(self.points.unet, torch.cat([batch.features, image_features], dim=1), batch)
        return self.points.head.compute_branches(features, batch, lifted)


class LateFeatureFusionNetwork(FeatureFusionNetwork):
    def build_point_layers(self, input_width: int, design: BackboneSpec, class_count: int, heads: Heads) -> None:
        self.unet = make_backbone(design, input_width)
        self.block = Block(self.unet.width + self.lifter.width, self.unet.width)
        self.head = PointHead(input_width, self.unet.width, class_count, heads, self.lifter.width)

    def compute_branches(self, batch: VoxelBatch, image_features: Tensor, lifted: LiftedFeatures) -> list[Tensor]:
        features = torch.cat([run_backbone(self.unet, batch.features, batch), image_features], dim=1)
        return self.head.compute_branches(self.block(features, batch.grid, 0), batch, lifted)


class LateFusionNetwork(nn.Module):
    def __init__(self, points: PointNetwork, lifter: Lifter, heads: Heads) -> None:
        super().__init__()
        self.points = points
        self.lifter = lifter
        self.branch_losses = heads.branch_losses

    def forward(self, batch: VoxelBatch, views: ViewFeatures | None = None) -> Output:
        branches = self.points.head.compute_branches(self.points.extract_features(batch), batch)
        image_logits = self.lifter(batch, views)
        if self.branch_losses:
            return combine_branches(branches, self.training, image_logits, image_weight=1 / 2)
        return branches[0].float().index_add(0, image_logits.rows, image_logits.features)
