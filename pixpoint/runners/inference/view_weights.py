"""A method's view weights for the points that the report draws."""

import numpy as np
import torch

from pixpoint.preparation.tiles import PreparedScene
from pixpoint.runners.checkpoints import TrainedModel
from pixpoint.runners.evaluation.previews import sample_preview_points


@torch.no_grad()
def compute_view_weights(trained: TrainedModel, scene: PreparedScene) -> np.ndarray:
    """Return the weight of each pair in the scene's preview, or an empty array if the method has no view weights."""
    tile, pairs = sample_preview_points(scene)
    seen = tile.subset(tile.view_counts > 0)
    result = trained.method.view_weights(trained.model, seen) if len(seen) else None
    if result is None:
        return np.empty(0, np.float16)
    weighted_pairs, values = result
    shown = np.isin(weighted_pairs.rows, pairs.rows)
    weights = np.zeros(len(pairs), np.float16)
    weights[np.searchsorted(pairs.rows, weighted_pairs.rows[shown])] = values[shown]
    return weights
