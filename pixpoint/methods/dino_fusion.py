"""dino-fusion, after DITR (Abou Zeid et al., 2025): frozen DINOv2 features, lifted to the points of a 3D backbone."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from pixpoint.formats.images import get_pixel_values
from pixpoint.geometry.voxels import compute_group_means
from pixpoint.methods.base import FUSION, ViewWeights, move_to_model, tensor
from pixpoint.methods.dino_input import DinoInput
from pixpoint.methods.settings.fusion import DinoSettings
from pixpoint.methods.sparse import SparseMethod
from pixpoint.models.fusion.dino import DinoFusionNetwork, TokenSamples
from pixpoint.models.image.bilinear import Interpolation
from pixpoint.models.image.pixels import PatchTokens
from pixpoint.models.sparse.batches import LiftedFeatures
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.camera_augmentation import drop_cameras, perturb_projections
from pixpoint.sampling.decoded_images import cache_decoded_images
from pixpoint.sampling.image_crops import MapReader, gather_patch_tokens
from pixpoint.sampling.training import TrainingData
from pixpoint.sampling.views import compute_inverse_distance_weights, group_by_view
from pixpoint.sampling.voxelization import VoxelizedBatch


class _ViewPairs(NamedTuple):
    tokens: np.ndarray  # (rows, columns, channels) of the whole image
    position: np.ndarray  # (pairs, 2)
    point: np.ndarray  # (pairs,) row in the batch
    weight: np.ndarray  # (pairs,) of the view for its point
    colour: np.ndarray  # (pairs, 3) from 0 to 255


class TokenInput(DinoInput):
    """Reads the tokens and colours of each point's nearest views, weighted by inverse distance."""

    settings: DinoSettings

    def prepare_training(self, model: nn.Module, data: TrainingData) -> None:
        """Also cache the pixels, so that no step decodes an image."""
        super().prepare_training(model, data)
        cache_decoded_images(data.list_mapped_views(), self.settings.dino_side)

    def sample_pixels(self, voxelized_batch: VoxelizedBatch, rng: np.random.Generator | None) -> TokenSamples:
        return self._sample_tokens(voxelized_batch, self.make_token_reader(None), rng)

    def lift_tile(
        self, model: Any, tile: Tile, voxelized_batches: Sequence[VoxelizedBatch], cache: dict[Any, Any]
    ) -> Iterator[LiftedFeatures]:
        samples = self._sample_tokens(voxelized_batches[0], self.make_token_reader(model), None)
        return repeat(model.lift_tokens(move_to_model(samples, model)), len(voxelized_batches))

    def compute_view_weights(self, model: Any, tile: Tile) -> ViewWeights:
        pairs = tile.pairs(self.settings.views)
        return pairs, compute_inverse_distance_weights(pairs)

    def _sample_tokens(
        self, voxelized_batch: VoxelizedBatch, read_tokens: MapReader, rng: np.random.Generator | None
    ) -> TokenSamples:
        no_tokens = np.zeros((1, 1, self.channels), np.float16)  # keeps the shapes valid if no camera sees the batch
        views = [_ViewPairs(no_tokens, np.empty((0, 2)), np.empty(0, int), np.empty(0), np.empty((0, 3)))]
        for voxelized in voxelized_batch.image_tiles:
            tile = voxelized.tile
            pairs = tile.pairs(self.settings.views)
            if rng is not None:
                pairs = drop_cameras(pairs, self.settings.camera_dropout, rng)
            weights = compute_inverse_distance_weights(pairs)
            positions = pairs["position"]
            for view, index in group_by_view(pairs):
                position = positions[index]
                if rng is not None:
                    position = perturb_projections(position, tile.view(view).camera, self.settings.pose_noise, rng)
                colour = get_pixel_values(tile.photograph(view, self.settings.dino_side), position)
                points = pairs.point[index] + voxelized.first_point
                views.append(_ViewPairs(read_tokens(tile, view), position, points, weights[index], colour))
        tokens, interpolation = gather_patch_tokens([(view.tokens, view.position) for view in views])
        pair_weights = tensor(np.concatenate([view.weight for view in views]))
        rows, row_index = np.unique(np.concatenate([view.point for view in views]), return_inverse=True)
        colours = compute_group_means(np.concatenate([view.colour for view in views]), row_index, len(rows))
        return TokenSamples(
            patches=PatchTokens(
                tokens, Interpolation(interpolation.cells, interpolation.weights * pair_weights[:, None])
            ),
            row_index=tensor(row_index, np.int64),
            rows=tensor(rows, np.int64),
            colours=tensor(colours / 64 - 2),
        )


class DinoFusion(SparseMethod[DinoSettings]):
    """A shallow U-Net fuses image features with the 3D backbone's output."""

    paradigm = FUSION
    settings_type = DinoSettings
    image_input_type = TokenInput

    def build(self) -> nn.Module:
        settings = self.settings
        return DinoFusionNetwork(
            dino=self.image_input.build_encoder(),
            input_width=settings.inputs,
            design=self.backbone_design,
            grid_depth=len(settings.layout.down),
            width=settings.dino_width,
            class_count=self.context.classes,
            heads=self.heads,
        )
