"""Grouping, padding and weighting of a tile's (point, view) pairs."""

from collections.abc import Iterator

import numpy as np

from pixpoint.geometry.views.view_features import CONDITIONS
from pixpoint.geometry.voxels import compute_group_means
from pixpoint.preparation.tiles import Tile, TilePairs


def group_by_view(pairs: TilePairs) -> list[tuple[int, np.ndarray]]:
    """Return each view, with the indices of its pairs."""
    view = pairs["view"]
    order = np.argsort(view, kind="stable")
    views, starts = np.unique(view[order], return_index=True)
    return list(zip(views.tolist(), np.split(order, starts[1:]), strict=False))


def iterate_decoded_views(pairs: TilePairs, max_side: int | None) -> Iterator[tuple[int, np.ndarray]]:
    """Like `group_by_view`, for a loop that reads each image. Threads decode the following ones meanwhile."""
    rows = dict(group_by_view(pairs))
    return ((view, rows[view]) for view in pairs._scene.prefetch_images(rows, max_side))


def pad_per_point(pairs: TilePairs, values: np.ndarray, points: int, views: int) -> np.ndarray:
    """Return (points, views, ...) from one value per pair: nearest view first, and padded with zeros."""
    padded = np.zeros((points, views, *values.shape[1:]), values.dtype)
    padded[pairs.point, pairs.rank()] = values
    return padded


def compute_inverse_distance_weights(pairs: TilePairs) -> np.ndarray:
    """Return weights that sum to 1 for each point."""
    weights = 1 / (pairs["conditions"][:, CONDITIONS.index("depth")].astype(np.float32) + 0.01)
    return weights / np.bincount(pairs.point, weights)[pairs.point]


def compute_uniform_weights(tile: Tile, views: int) -> tuple[TilePairs, np.ndarray]:
    pairs = tile.pairs(views)
    return pairs, 1 / np.bincount(pairs.point)[pairs.point]


def average_nearest_views(tile: Tile, views: int) -> np.ndarray:
    """Return (points, classes): the mean 2D probabilities of each point's nearest views, or zeros if unseen."""
    pairs = tile.pairs(views)
    return compute_group_means(pairs["probabilities"], pairs.point, len(tile))
