"""How a fusion network with a `lifter` reads images: crops under a pixel budget in training, windows in prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixpoint.console import track_progress
from pixpoint.geometry.cells import merge_indices
from pixpoint.methods.base import ViewWeights, move_to_model, tensor
from pixpoint.methods.encoder_input import EncoderInput
from pixpoint.methods.settings.fusion import CropFusionSettings
from pixpoint.models.fusion.lifters import Lifter, ViewFeatures
from pixpoint.models.image.pixels import ImageBatch
from pixpoint.models.sparse.batches import CorrespondenceBatch, CropBatch, LiftedFeatures
from pixpoint.paging import iterate_chunks
from pixpoint.preparation.tiles import Tile, TilePairs
from pixpoint.sampling.crop_selection import (
    augment_crop,
    collate_mapped_crops,
    iterate_windows,
    sample_crops_within_budget,
)
from pixpoint.sampling.image_crops import MapReader, collate_crops
from pixpoint.sampling.training import TrainingData
from pixpoint.sampling.views import iterate_decoded_views
from pixpoint.sampling.voxelization import VoxelizedBatch, VoxelizedTile

_WEIGHT_CHUNK_POINTS = 200_000
_FEATURE_CHUNK_POINTS = 50_000  # 4 views of a ResNet-18's 1,024 channels take 0.8 GB
_CACHE_BYTES = 1 << 29

# Least recently used first: for (view, origin), a window's pixels and feature maps. Adjacent tiles share many windows.
WindowCache = dict[tuple[float, ...], tuple[ImageBatch, list[Tensor]]]


class CropInput(EncoderInput):
    settings: CropFusionSettings

    def __init__(self, settings: CropFusionSettings, lifts_every_point: bool = True) -> None:
        """Without `lifts_every_point`, one point per voxel is looked up, and lifted rows index voxels."""
        super().__init__(settings)
        self.lifts_every_point = lifts_every_point

    def list_components(self, model: Any) -> list[str]:
        aggregation = type(model.lifter.attention[0]).__name__
        return [*super().list_components(model), f"{aggregation} over views"]

    def list_training_views(self, data: TrainingData) -> list[tuple[Tile, int]]:
        return data.list_mapped_views()

    def sample_pixels(
        self, voxelized_batch: VoxelizedBatch, rng: np.random.Generator | None
    ) -> CorrespondenceBatch | None:
        return self._sample_crops(voxelized_batch, rng, self.read_training_tokens)

    def lift_tile(
        self, model: Any, tile: Tile, voxelized_batches: Sequence[VoxelizedBatch], cache: WindowCache
    ) -> Iterator[LiftedFeatures]:
        lifter: Lifter = model.lifter
        if self.settings.inference == "cylinders":  # as published, the pixel budget applies to prediction too
            for voxelized_batch in voxelized_batches:
                crops = self._sample_crops(voxelized_batch, None, self.make_token_reader(lifter))
                yield lifter.aggregate_views(lifter.encode_crops(move_to_model(crops, lifter)))
            return
        queries = [self._select_query_points(voxelized_batch.tiles[0], None) for voxelized_batch in voxelized_batches]
        all_points = merge_indices(*(points for points, _ in queries))
        lift_points = self._lift_streaming if lifter.is_weighted_sum else self._lift_in_chunks
        features = lift_points(lifter, tile.subset(all_points), cache)
        for points, rows in queries:
            yield LiftedFeatures(features[np.searchsorted(all_points, points)], tensor(rows, np.int64))

    def compute_view_weights(self, model: Any, tile: Tile) -> ViewWeights | None:
        if not model.lifter.is_weighted_sum:
            return None
        weights = torch.cat(self._compute_weights(model.lifter, tile), dim=1)
        return tile.pairs(self.settings.views), weights.mean(dim=1).cpu().numpy()

    def _select_query_points(
        self, voxelized: VoxelizedTile, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the points whose pixels are read, and the batch row that receives the features of each.

        As in DeepViewAgg, a voxel's point is random in training, and otherwise the one with the most views.
        """
        view_counts = voxelized.tile.view_counts
        seen = np.flatnonzero(view_counts)
        if self.lifts_every_point:
            return seen, seen + voxelized.first_point
        seen = seen[np.argsort(-view_counts[seen], kind="stable")] if rng is None else rng.permutation(seen)
        voxels, first_rows = np.unique(voxelized.voxel[seen], return_index=True)
        return seen[first_rows], voxels

    def _sample_crops(
        self, voxelized_batch: VoxelizedBatch, rng: np.random.Generator | None, read_tokens: MapReader | None
    ) -> CorrespondenceBatch | None:
        """Without `rng`, crops are not augmented, and their choice is deterministic."""
        crops = []
        for voxelized in voxelized_batch.image_tiles:
            points, rows = self._select_query_points(voxelized, rng)
            crop_rng = rng or np.random.default_rng(len(points))
            for crop in sample_crops_within_budget(
                voxelized.tile.subset(points), self.settings, crop_rng, augment=rng is not None
            ):
                if rng is not None:
                    crop = augment_crop(crop, self.settings, rng)
                crops.append(replace(crop, point=rows[crop.point]))
        return collate_mapped_crops(crops, read_tokens)

    def _lift_streaming(self, lifter: Lifter, tile: Tile, cache: WindowCache) -> Tensor:
        """Return (points, width) features. The weights need no pixels, so each window adds its terms and is dropped."""
        total = move_to_model(torch.zeros(len(tile), lifter.width), lifter)
        if not len(tile):
            return total
        pairs = tile.pairs(self.settings.views)
        chunk_weights = [self._compute_weights(lifter, chunk) for chunk in _split_tile(tile, _WEIGHT_CHUNK_POINTS)]
        weights = [torch.cat(level) for level in zip(*chunk_weights, strict=True)]
        for pair_index, levels in self._iterate_windows(lifter, tile, pairs, cache):
            index, rows = move_to_model(
                (tensor(pair_index, np.int64), tensor(pairs.point[pair_index], np.int64)), lifter
            )
            total[rows] += lifter.weight_features(levels, [level[index] for level in weights])
        return total

    def _lift_in_chunks(self, lifter: Lifter, tile: Tile, cache: WindowCache) -> Tensor:
        """Return (points, width) features, for a view aggregation that needs all of a point's views at once."""
        features = [lifter.aggregate_views(None).features]
        for chunk in _split_tile(tile, _FEATURE_CHUNK_POINTS):
            pairs = chunk.pairs(self.settings.views)
            pair_indices, window_levels = zip(*self._iterate_windows(lifter, chunk, pairs, cache), strict=True)
            pairs = pairs.subset(np.concatenate(pair_indices))
            levels = [torch.cat(level) for level in zip(*window_levels, strict=True)]
            views = ViewFeatures(
                levels, tensor(pairs["conditions"]), tensor(pairs.point, np.int64), torch.arange(len(chunk))
            )
            features.append(lifter.aggregate_views(move_to_model(views, lifter)).features)
        return torch.cat(features)

    def _compute_weights(self, lifter: Lifter, tile: Tile) -> list[Tensor]:
        pairs = tile.pairs(self.settings.views)
        conditions, index = move_to_model((tensor(pairs["conditions"]), tensor(pairs.point, np.int64)), lifter)
        return lifter.compute_weights(conditions, index, len(tile))

    def _iterate_windows(
        self, lifter: Lifter, tile: Tile, pairs: TilePairs, cache: WindowCache
    ) -> Iterator[tuple[np.ndarray, list[Tensor]]]:
        """Yield, for each image window, the indices of its pairs and their (pairs, channels) features per level."""
        settings = self.settings
        read_tokens = self.make_token_reader(lifter)
        positions = pairs["position"]
        views = iterate_decoded_views(pairs, settings.image_side)
        for view, pair_index in track_progress(views, "Images", len(np.unique(pairs["view"]))):
            image = tile.photograph(view, settings.image_side)
            for window, is_inside, xy in iterate_windows(tile, view, image, positions[pair_index], settings.window):
                key = view, *window.origin
                if key not in cache:
                    while sum(level.nbytes for _, maps in cache.values() for level in maps) > _CACHE_BYTES:
                        del cache[next(iter(cache))]
                    images = move_to_model(collate_crops([window], read_tokens), lifter)
                    cache[key] = ImageBatch(images.pixels), lifter.compute_maps(images)
                images, maps = cache[key] = cache.pop(key)
                crop_index, pixels = move_to_model((torch.zeros(len(xy), dtype=torch.int64), tensor(xy)), lifter)
                yield pair_index[is_inside], lifter.sample_maps(maps, CropBatch(images, crop_index, pixels))


def _split_tile(tile: Tile, point_count: int) -> Iterator[Tile]:
    return (tile.subset(np.arange(chunk.start, chunk.stop)) for chunk in iterate_chunks(len(tile), point_count))
