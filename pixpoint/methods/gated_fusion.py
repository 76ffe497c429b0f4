"""gated-fusion: a small gate weights frozen 2D and 3D models, per point and per class."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixpoint.geometry.cells import compute_cells, find_unique_cells
from pixpoint.geometry.voxels import compute_group_means
from pixpoint.methods.base import POST_HOC_FUSION, TrainedMethod, ViewWeights, move_to_model, run, tensor
from pixpoint.methods.settings.post_hoc import GatedSettings
from pixpoint.models.fusion.evidence_gate import Evidence, EvidenceGate
from pixpoint.paging import iterate_chunks
from pixpoint.preparation.tiles import PreparedScene, Tile
from pixpoint.sampling.camera_augmentation import drop_views
from pixpoint.sampling.training import TrainingData
from pixpoint.sampling.views import average_nearest_views, pad_per_point
from pixpoint.scene import NO_LABEL

_CYLINDERS_PER_BATCH = 2
_CHUNK_POINTS = 1 << 13


class GatedFusion(TrainedMethod[GatedSettings]):
    """A gate weights a 2D and a 3D model, per point and class."""

    paradigm = POST_HOC_FUSION
    settings_type = GatedSettings
    reads_observations = True
    reads_point_observations = True

    @property
    def max_cell_metres(self) -> float:
        return max(self.settings.pools) * self.context.voxel

    def build(self) -> EvidenceGate:
        return EvidenceGate(self.context.classes, len(self.settings.pools))

    def prepare_training(self, model: EvidenceGate, data: TrainingData) -> None:
        counts = data.counts("voxel")
        model.rarity.copy_(tensor(-np.log(counts / counts.sum() + 1e-3)))

    def sample(self, data: TrainingData, rng: np.random.Generator) -> tuple[Evidence, Tensor]:
        class_weights = np.zeros(NO_LABEL + 1)
        class_weights[: self.context.classes] = (data.counts("seen") + 100.0) ** -self.settings.rare_boost
        samples, all_labels = [], []
        for _ in range(_CYLINDERS_PER_BATCH):
            tile, labels = data.sample_seen_cylinder(rng, 1.5 * self.max_cell_metres, self.settings.rare_boost)
            neighbourhoods = self._pool_neighbour_views(tile, rng.uniform(0, self.max_cell_metres, 3))
            weights = class_weights[labels] * neighbourhoods.any(axis=(1, 2))
            rows = rng.choice(len(tile), -(-self.settings.batch // _CYLINDERS_PER_BATCH), p=weights / weights.sum())
            samples.append(self._read_evidence(tile.subset(rows), neighbourhoods[rows], rng))
            all_labels.append(labels[rows])
        return Evidence(*map(torch.cat, zip(*samples, strict=True))), tensor(np.concatenate(all_labels), np.uint8)

    def iterate_tiles(self, scene: PreparedScene) -> Iterator[tuple[Tile, np.ndarray]]:
        return scene.tiles(self.max_tile_points, margin=self.max_cell_metres)

    def predict(self, model: Any, tile: Tile) -> np.ndarray:
        probabilities = tile["probabilities"]
        neighbourhoods = self._pool_neighbour_views(tile, np.zeros(3))
        rows_with_views = np.flatnonzero(neighbourhoods.any(axis=(1, 2)))
        for chunk in iterate_chunks(len(rows_with_views), _CHUNK_POINTS):
            rows = rows_with_views[chunk]
            probabilities[rows] = run(model, self._read_evidence(tile.subset(rows), neighbourhoods[rows])).cpu().numpy()
        return probabilities

    def view_weights(self, model: Any, tile: Tile) -> ViewWeights:
        pairs = tile.pairs(self.settings.views)
        weights = model.compute_view_weights(move_to_model(self._read_evidence(tile, np.empty(0)), model)).cpu().numpy()
        return pairs, weights[pairs.point, pairs.rank()]

    def _read_evidence(
        self, tile: Tile, neighbourhoods: np.ndarray, rng: np.random.Generator | None = None
    ) -> Evidence:
        views = self.settings.views
        pairs = tile.pairs(views)
        if rng is not None:
            pairs = drop_views(pairs, self.settings.camera_dropout, rng)
        return Evidence(
            geometry=tensor(tile["probabilities"]),
            views=tensor(pad_per_point(pairs, pairs["probabilities"], len(tile), views)),
            view_features=tensor(pad_per_point(pairs, pairs["cues"], len(tile), views)),
            neighbourhoods=tensor(neighbourhoods),
        )

    def _pool_neighbour_views(self, tile: Tile, shift: np.ndarray) -> np.ndarray:
        """Return (points, scales, classes): mean 2D probabilities over a cell's points with the same 3D prediction."""
        view_probabilities = average_nearest_views(tile, self.settings.views)
        predicted_class = tile["probabilities"].argmax(axis=1)
        xyz = tile["grid_xyz"] + shift
        neighbourhoods = np.empty((len(tile), len(self.settings.pools), self.context.classes), np.float32)
        for scale, cell_size in enumerate(self.settings.pools):
            cells = compute_cells(xyz, cell_size * self.context.voxel)
            cells[:, 2] = cells[:, 2] * self.context.classes + predicted_class
            first_rows, group = find_unique_cells(cells)
            neighbourhoods[:, scale] = compute_group_means(view_probabilities, group, len(first_rows))[group]
        return neighbourhoods
