"""Post-hoc methods without training."""

from typing import Any

import numpy as np

from pixpoint.methods.base import POST_HOC, Method, ViewWeights
from pixpoint.methods.settings.post_hoc import PoolingSettings
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.views import average_nearest_views, compute_uniform_weights
from pixpoint.store.runs import ORACLE


class Mean(Method[PoolingSettings]):
    """The mean of the views' probabilities."""

    paradigm = POST_HOC
    settings_type = PoolingSettings
    reads_observations = True
    labels_unseen = False

    def predict(self, model: Any, tile: Tile) -> np.ndarray:
        return average_nearest_views(tile, self.settings.views)

    def view_weights(self, model: Any, tile: Tile) -> ViewWeights | None:
        return compute_uniform_weights(tile, self.settings.views)


class Vote(Mean):
    """The class that most views predict."""

    def predict(self, model: Any, tile: Tile) -> np.ndarray:
        """Return vote fractions. Nearer views have slightly larger weights, which breaks ties."""
        pairs = tile.pairs(self.settings.views)
        votes = np.zeros((len(tile), self.context.classes))
        np.add.at(votes, (pairs.point, pairs["probabilities"].argmax(axis=1)), 1 + 1e-3 * 0.5 ** pairs.rank())
        return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)


class AnyView(Mean):
    """Correct wherever any view is correct.

    It predicts as `mean` does. Scoring then counts a point as correct if any of its K views predicts the true class.
    """

    paradigm = ORACLE
