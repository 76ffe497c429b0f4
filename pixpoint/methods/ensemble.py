"""The mean of other methods' probabilities, without training: the baseline of learned fusion."""

from collections import Counter
from typing import Any

import numpy as np

from pixpoint.methods import METHODS
from pixpoint.methods.base import POST_HOC_FUSION, ImageModel, ViewWeights, tensor
from pixpoint.methods.pooling import Mean
from pixpoint.methods.settings.post_hoc import EnsembleSettings, HybridFusionSettings
from pixpoint.models.branches import PROBABILITY_FLOOR
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.views import average_nearest_views, compute_uniform_weights

_MIN_PROBABILITY = 1e-7  # stored probabilities are float16, which rounds smaller ones to zero


class Ensemble(Mean):
    """A mean of probabilities, with fixed weights."""

    paradigm = POST_HOC_FUSION
    settings_type = EnsembleSettings
    settings: EnsembleSettings
    reads_point_observations = True
    labels_unseen = True
    needs_images = False  # its members may

    def predict(self, model: Any, tile: Tile) -> np.ndarray:
        """The 2D members share half of a seen point's vote. The others are floored, as in `combine_logits`."""
        total = np.zeros((len(tile), self.context.classes), np.float32)
        log_total = np.zeros_like(total)
        total_weights = np.zeros((len(tile), 1), np.float32)
        vote_counts = np.zeros_like(total_weights)
        members = self._list_members(tile)
        member_counts = Counter(is_image_model for _, is_image_model in members)
        for member_tile, is_image_model in members:
            if is_image_model:
                probabilities = average_nearest_views(member_tile, self.settings.views)
            else:
                probabilities = member_tile["probabilities"]
            has_vote = probabilities.any(axis=1, keepdims=True)
            weights = has_vote / np.float32(member_counts[is_image_model])
            total += weights * probabilities
            log_total += weights * np.log(probabilities + (_MIN_PROBABILITY if is_image_model else PROBABILITY_FLOOR))
            total_weights += weights
            vote_counts += has_vote
        total_weights = np.maximum(total_weights, 1)
        if self.settings.averaging == "arithmetic":
            return total / total_weights
        return np.where(vote_counts > 1, tensor(log_total / total_weights).softmax(dim=1).numpy(), total)

    def view_weights(self, model: Any, tile: Tile) -> ViewWeights | None:
        reads_views = any(is_image_model for _, is_image_model in self._list_members(tile))
        return compute_uniform_weights(tile, self.settings.views) if reads_views else None

    def _list_members(self, tile: Tile) -> list[tuple[Tile, bool]]:
        """Return, for each member, `tile` with that member's probabilities, and whether it is a 2D model."""
        if not self.settings.members:
            return [(tile, False), (tile, True)]
        return [
            (tile.select_member(index), issubclass(METHODS.load(name), ImageModel))
            for index, name in enumerate(self.settings.members)
        ]


class HybridFusion(Ensemble):
    """An ensemble of a fusion network, a point MLP and an image classifier."""

    settings_type = HybridFusionSettings
