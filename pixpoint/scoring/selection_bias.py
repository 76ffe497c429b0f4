"""The score of selecting the best of several rows, without the optimism of the maximum."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pixpoint.scoring.statistics import RegionCounts, estimate_score


def cross_validate_selection(rows: Sequence[RegionCounts]) -> float:
    """Return the mIoU if each region and seed takes the row that is best on the other regions and seeds.

    `rows` must have at least two regions.
    """
    seed_count = max(len(row.sums) for row in rows)
    left_out_scores = [row.compute_scores()[:, 1:] for row in rows]  # each (seeds, regions)
    selected = np.empty((seed_count, *rows[0].sums.shape[1:]))
    for seed in range(seed_count):
        best_rows = np.argmax([_average_other_seeds(scores, seed) for scores in left_out_scores], axis=0)
        for region, row_index in enumerate(best_rows):
            sums = rows[row_index].sums
            selected[seed, region] = sums[seed % len(sums), region]
    return estimate_score(replace(rows[0], sums=selected)).value


def _average_other_seeds(scores: np.ndarray, seed: int) -> np.ndarray:
    """A row with a single seed keeps it, because that model is the one that would be deployed."""
    if len(scores) == 1:
        return scores[0]
    return np.delete(scores, seed % len(scores), axis=0).mean(axis=0)
