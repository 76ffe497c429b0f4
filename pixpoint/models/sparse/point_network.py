"""Per-point logits from a backbone's per-voxel features."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pixpoint.models.branches import Branch, Output, combine_logits
from pixpoint.models.precision import disable_autocast
from pixpoint.models.probes import build_mlp
from pixpoint.models.sparse.backbones import BackboneSpec, make_backbone, run_backbone
from pixpoint.models.sparse.batches import LiftedFeatures, VoxelBatch


@dataclass(frozen=True)
class Heads:
    fine_width: int = 0  # 0: no fine head
    branch_losses: bool = False
    backbone_dropout: float = 0.0


PLAIN_HEAD = Heads()
_POINT_BRANCH_WIDTH = 256
_POINTS_PER_PASS = 1 << 13  # so that the hidden activations fit in the CPU cache


class FineHead(nn.Module):
    """An MLP on each point's input features, its voxel's features and its lifted image features."""

    def __init__(self, input_width: int, voxel_width: int, lifted_width: int, class_count: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(input_width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU())
        self.own = nn.Linear(width, width)
        self.context = nn.Linear(voxel_width, width, bias=False)
        self.lifted = nn.Linear(lifted_width, width) if lifted_width else None
        self.joint = nn.Linear(width, class_count)

    def forward(self, features: Tensor, batch: VoxelBatch, lifted: LiftedFeatures | None) -> Tensor:
        with disable_autocast(features):
            embedded = self.embed(batch.point_features)
        hidden = self.own(embedded) + self.context(features).index_select(0, batch.voxel)
        if self.lifted is not None and lifted is not None:
            hidden = hidden.index_add(0, lifted.rows, self.lifted(lifted.features))
        return self.joint(hidden.relu())


class PointHead(nn.Linear):
    """A point has its voxel's logits, plus those of the fine head if there is one."""

    def __init__(
        self, input_width: int, voxel_width: int, class_count: int, heads: Heads, lifted_width: int = 0
    ) -> None:
        super().__init__(voxel_width, class_count)
        self.dropout = nn.Dropout1d(heads.backbone_dropout)  # of whole rows
        fine_width = heads.fine_width
        self.fine = FineHead(input_width, voxel_width, lifted_width, class_count, fine_width) if fine_width else None
        self.alone = build_mlp(input_width, _POINT_BRANCH_WIDTH, class_count) if heads.branch_losses else None

    def compute_branches(
        self, features: Tensor, batch: VoxelBatch, lifted: LiftedFeatures | None = None
    ) -> list[Tensor]:
        """Return (points, classes) logits from per-voxel `features` and, with branch losses, the point MLP's logits.

        In training, that MLP classifies `batch.independent_points` instead.
        """
        features = self.dropout(features)
        logits = self(features).index_select(0, batch.voxel)
        if self.fine is not None:
            logits = logits + self.fine(features, batch, lifted)
        if self.alone is None:
            return [logits]
        if self.training and batch.independent_points is not None:
            return [logits, self.classify_points(batch.independent_points.unpack_features())]
        if batch.point_logits is not None:
            return [logits, batch.point_logits]
        return [logits, self.classify_points(batch.point_features)]

    def classify_points(self, point_features: Tensor) -> Tensor:
        """Return the point MLP's (points, classes) logits."""
        assert self.alone is not None
        with disable_autocast(point_features):
            return torch.cat([self.alone(chunk) for chunk in point_features.split(_POINTS_PER_PASS)])


def combine_branches(
    branches: list[Tensor],
    training: bool,
    image_logits: LiftedFeatures | None = None,
    image_weight: float = 1 / 3,
    auxiliary_logits: Tensor | None = None,
) -> Output:
    """In training, pair each branch with its label rows. Otherwise average `branches`, then mix in `image_logits`.

    `auxiliary_logits` have a loss, but no part in the prediction.
    """
    main, *point_mlp = branches
    if training:
        outputs = [Branch(logits, slice(len(main))) for logits in (main, auxiliary_logits) if logits is not None]
        outputs += [Branch(logits, slice(-len(logits), None)) for logits in point_mlp]  # its samples come last
        if image_logits is not None:
            outputs += [Branch(*lifted) for lifted in image_logits.split(len(main))]  # cylinders, then patches
        return outputs if len(outputs) > 1 else main
    mean = (main + point_mlp[0]) / 2 if point_mlp else main
    if image_logits is None:
        return mean
    logits, rows = image_logits.split(len(mean))[0]  # `doctor` evaluates a training batch, which has patches too
    return mean.float().index_copy(0, rows, combine_logits(mean[rows], logits, image_weight))


class PointNetwork(nn.Module):
    def __init__(self, input_width: int, design: BackboneSpec, class_count: int, heads: Heads = PLAIN_HEAD) -> None:
        super().__init__()
        self.unet = make_backbone(design, input_width)  # stored models have any backbone under this name
        self.head = PointHead(input_width, self.unet.width, class_count, heads)

    def extract_features(self, batch: VoxelBatch) -> Tensor:
        """Return the backbone's (voxels, width) output."""
        return run_backbone(self.unet, batch.features, batch)

    def forward(self, batch: VoxelBatch, features: Tensor | None = None) -> Output:
        """`features` is the result of `extract_features(batch)`, if the caller already has it."""
        features = self.extract_features(batch) if features is None else features
        return combine_branches(self.head.compute_branches(features, batch), self.training)
