"""distillation, after ScaLR (Puy et al., 2024): a frozen DINOv2 supervises a 3D backbone, in training only."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from pixpoint.errors import InputError
from pixpoint.formats.images import get_pixel_values
from pixpoint.methods.base import DISTILLATION, tensor
from pixpoint.methods.dino_input import DinoInput
from pixpoint.methods.settings.fusion import DistillationSettings
from pixpoint.methods.sparse import SparseMethod
from pixpoint.models.precision import disable_autocast
from pixpoint.sampling.token_cache import TokenCache
from pixpoint.sampling.training import LabelledTile, TrainingData
from pixpoint.sampling.views import group_by_view
from pixpoint.sampling.voxelization import VoxelizedBatch

_TARGETS_PER_CYLINDER = 256


class Targets(NamedTuple):
    tokens: Tensor  # (targets, channels) float16: the patch token at each point's pixel in its nearest view
    rows: Tensor  # (targets,) the point's index in the batch


class TeacherInput(DinoInput):
    """The encoder is no part of the model, so checkpoints and prediction need neither it nor images."""

    def load_pretrained_weights(self, model: nn.Module) -> None:
        """The model has no pretrained weights."""

    def list_components(self, model: nn.Module) -> list[str]:
        return [f"frozen {self.settings.dino} teacher"]

    def prepare_training(self, model: nn.Module, data: TrainingData) -> None:
        views = data.list_mapped_views(include_unlabelled=True)
        if not views:
            raise InputError("distillation learns from images, but no camera sees any point of the training scenes.")
        teacher = self.build_encoder()
        teacher.load_weights(self.settings.dino_weights)
        self._token_cache = TokenCache(teacher, self.settings.dino_side)
        self._token_cache.store(teacher.to(next(model.parameters()).device).eval(), views)

    def sample_pixels(self, batch: VoxelizedBatch, rng: np.random.Generator | None) -> Targets | None:
        if rng is None:
            return None
        tokens, rows = [], []
        for voxelized in batch.tiles:
            tile = voxelized.tile
            seen = np.flatnonzero((tile.view_counts > 0) & tile.is_own)
            points = np.sort(rng.permutation(seen)[:_TARGETS_PER_CYLINDER])
            pairs = tile.subset(points).pairs(nearest=1)
            positions = pairs["position"]
            for view, index in group_by_view(pairs):
                tokens.append(get_pixel_values(self._token_cache.read(tile, view), positions[index]))
                rows.append(points[index] + voxelized.first_point)
        if not rows:
            return None
        return Targets(tensor(np.concatenate(tokens), np.float16), tensor(np.concatenate(rows), np.int64))


class Distillation(SparseMethod[DistillationSettings]):
    """A 3D network that learns from image features, and predicts from the points alone."""

    paradigm = DISTILLATION
    settings_type = DistillationSettings
    image_input_type = TeacherInput
    needs_images = False

    def build(self) -> nn.Module:
        model = self.build_point_network()
        model.projection = nn.Linear(model.unet.width, self.image_input.channels)
        # All tokens share a large mean, which would dominate the cosine.
        model.token_norm = nn.BatchNorm1d(self.image_input.channels, affine=False)
        return model

    def sample_cylinders(self, data: TrainingData, rng: np.random.Generator) -> list[LabelledTile]:
        """The extra cylinders have no labels, so a step reads as many labels as one of the plain backbone."""
        count = round(self.settings.unlabelled_ratio * self.settings.batch)
        labelled = super().sample_cylinders(data, rng)
        return labelled + [data.sample_unlabelled_cylinder(rng, self.radius) for _ in range(count)]

    def compute_losses(self, model: Any, inputs: Any, labels: Tensor) -> dict[str, Tensor]:
        features = model.extract_features(inputs)
        losses = {"segmentation": self.compute_segmentation_loss(model(inputs, features), labels)}
        if (targets := inputs.pixels) is not None:
            with disable_autocast(features):
                student = model.projection(features.index_select(0, inputs.voxel[targets.rows]).float())
                similarity = functional.cosine_similarity(student, model.token_norm(targets.tokens.float()))
            losses["distillation"] = self.settings.distillation_weight * (1 - similarity.mean())
        return losses
