"""A 3D backbone, and a shallow U-Net that fuses its output with a frozen DINOv2's patch tokens."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pixpoint.models.branches import Output
from pixpoint.models.image.dino import Dino
from pixpoint.models.image.levels import build_token_projection
from pixpoint.models.image.pixels import PatchTokens
from pixpoint.models.sparse.backbones import BackboneSpec, make_backbone, run_backbone
from pixpoint.models.sparse.batches import LiftedFeatures, VoxelBatch, average_by_voxel
from pixpoint.models.sparse.layouts import Layout
from pixpoint.models.sparse.point_network import Heads, PointHead, combine_branches
from pixpoint.models.sparse.unet import SparseUNet

_JOINT_DEPTH = 2


class TokenSamples(NamedTuple):
    """What this network reads as `VoxelBatch.pixels`."""

    patches: PatchTokens  # interpolated once per pair; the interpolation weights include the view's weight
    row_index: Tensor  # (pairs,) into `rows`
    rows: Tensor  # (seen,) the batch's points that have a view
    colours: Tensor  # (seen, 3)


class DinoFusionNetwork(nn.Module):
    """In training the backbone's own logits have a loss too.

    Without it, the backbone would learn little from seen points, and be less accurate on unseen ones.
    """

    def __init__(
        self,
        dino: Dino,
        input_width: int,
        design: BackboneSpec,
        grid_depth: int,
        width: int,
        class_count: int,
        heads: Heads,
    ) -> None:
        """`width` is that of the lifted features."""
        super().__init__()
        self.dino = dino
        self.project = build_token_projection(dino.embed_dim, width)
        self.colour = nn.Linear(3, width)
        self.unet = make_backbone(design, input_width)
        self.head = PointHead(input_width, self.unet.width, class_count, heads)
        widths = (width,) * min(_JOINT_DEPTH, grid_depth)
        self.joint = SparseUNet(self.unet.width + width + 1, Layout(width, widths, (0,) * len(widths), widths))
        self.joint.refine = None
        self.joint_head = nn.Linear(width, class_count)
        self.context = nn.Linear(width, 2 * width)
        self.refine = nn.Linear(width, 2 * width)
        self.fine_head = nn.Linear(2 * width, class_count)
        self.image_head = nn.Linear(width, class_count) if heads.branch_losses else None

    def forward(self, batch: VoxelBatch) -> Output:
        lifted = batch.lifted or self.lift_tokens(batch.pixels)
        features, rows = batch.select_grid_rows(lifted)
        voxel = batch.voxel[rows]
        image_features = average_by_voxel(functional.pad(features, (0, 1), value=1.0), voxel, batch.voxels)
        geometry = run_backbone(self.unet, batch.features, batch)
        joint = self.joint(torch.cat([geometry, image_features], dim=1), batch.grid)
        fine_logits = self.fine_head((self.context(joint).index_select(0, voxel) + self.refine(features)).relu())
        backbone_logits, *others = self.head.compute_branches(geometry, batch)
        logits = (backbone_logits + self.joint_head(joint).index_select(0, batch.voxel)).index_add(0, rows, fine_logits)
        image_logits = (
            None if self.image_head is None else LiftedFeatures(self.image_head(lifted.features), lifted.rows)
        )
        return combine_branches([logits, *others], self.training, image_logits, auxiliary_logits=backbone_logits)

    def lift_tokens(self, samples: TokenSamples) -> LiftedFeatures:
        tokens, interpolation = samples.patches
        colours = self.colour(samples.colours).float()
        return LiftedFeatures(
            colours.index_add(0, samples.row_index, interpolation.apply(self.project(tokens.float()))), samples.rows
        )
