"""DeepChoice: a small network weights a point's views, on top of a frozen 2D model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pixpoint.geometry.views.view_features import CUES
from pixpoint.methods.base import POST_HOC, TrainedMethod, ViewWeights, move_to_model, run, tensor
from pixpoint.methods.settings.post_hoc import DeepChoiceSettings
from pixpoint.models.fusion.view_weighting import Observations, ViewMlp, ViewTransformer, ViewWeighting
from pixpoint.paging import iterate_chunks
from pixpoint.preparation.tiles import Tile, TilePairs
from pixpoint.sampling.camera_augmentation import drop_views
from pixpoint.sampling.training import TrainingData
from pixpoint.sampling.views import pad_per_point

_VIEW_FEATURES = {
    "cues": CUES,
    "scores+cues": CUES,
    "scores+image": CUES[2:],
    "scores+geometry": CUES[:2],
    "scores": (),
}
_SCENES_PER_BATCH = 4
_CHUNK_POINTS = 1 << 15


class DeepChoice(TrainedMethod[DeepChoiceSettings]):
    paradigm = POST_HOC
    settings_type = DeepChoiceSettings
    reads_observations = True
    labels_unseen = False
    class_count_unit = "seen"

    @property
    def reads_scores(self) -> bool:
        return self.settings.inputs.startswith("scores")

    @property
    def input_width(self) -> int:
        return len(_VIEW_FEATURES[self.settings.inputs]) + (self.context.classes if self.reads_scores else 0)

    def initialize_weights(self, model: ViewWeighting, source_states: Mapping[str, dict[str, Tensor]]) -> None:
        """Zero the last layer, so that training starts from the method `mean`."""
        nn.init.zeros_(model.score.weight)
        nn.init.zeros_(model.score.bias)

    def sample(self, data: TrainingData, rng: np.random.Generator) -> tuple[Observations, Tensor]:
        settings = self.settings
        observations, all_labels = [], []
        for _ in range(_SCENES_PER_BATCH):
            tile, labels = data.seen_points(rng, -(-settings.batch // _SCENES_PER_BATCH), settings.balance)
            pairs = drop_views(tile.pairs(settings.views), settings.camera_dropout, rng)
            observations.append(self._read_observations(pairs, len(tile)))
            all_labels.append(labels)
        return Observations(*map(torch.cat, zip(*observations, strict=True))), tensor(
            np.concatenate(all_labels), np.uint8
        )

    def predict(self, model: Any, tile: Tile) -> np.ndarray:
        """Points are sorted by view count, so that each chunk has few distinct sequence lengths."""
        probabilities = np.zeros((len(tile), self.context.classes), np.float32)
        counts = tile.view_counts
        seen = np.argsort(counts, kind="stable")[np.count_nonzero(counts == 0) :]
        for chunk in iterate_chunks(len(seen), _CHUNK_POINTS):
            rows = seen[chunk]
            pairs = tile.subset(rows).pairs(self.settings.views)
            probabilities[rows] = run(model, self._read_observations(pairs, len(rows))).cpu().numpy()
        return probabilities

    def view_weights(self, model: Any, tile: Tile) -> ViewWeights:
        pairs = tile.pairs(self.settings.views)
        weights = model.compute_weights(move_to_model(self._read_observations(pairs, len(tile)), model)).cpu().numpy()
        return pairs, weights[pairs.point, pairs.rank()]

    def _read_observations(self, pairs: TilePairs, point_count: int) -> Observations:
        scores = pairs["probabilities"]
        view_features = pairs["cues"][:, [CUES.index(name) for name in _VIEW_FEATURES[self.settings.inputs]]]
        inputs = np.hstack([view_features, scores]) if self.reads_scores else view_features
        views = self.settings.views
        return Observations(
            inputs=tensor(pad_per_point(pairs, inputs, point_count, views)),
            probabilities=tensor(pad_per_point(pairs, scores, point_count, views)),
            valid=tensor(pad_per_point(pairs, np.ones(len(pairs), bool), point_count, views), bool),
        )


class DeepChoiceMlp(DeepChoice):
    """DeepChoice, in which an MLP weights a point's views."""

    def build(self) -> ViewMlp:
        return ViewMlp(self.input_width, self.settings.views)


class DeepChoiceTransformer(DeepChoice):
    """DeepChoice, in which a Transformer weights a point's views."""

    def build(self) -> ViewTransformer:
        return ViewTransformer(self.input_width)
