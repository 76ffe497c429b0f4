"""Active learning: the locations where a label would help most."""

from typing import NamedTuple

import numpy as np

from pixpoint.geometry.cells import compute_cells, find_unique_cells

_MIN_SEPARATIONS = (4, 2, 1)  # in radii. The smaller ones apply once a site has no room left for the larger.
_MAX_CANDIDATES_PER_CLASS = 2000


class Suggestion(NamedTuple):
    row: int
    confidence: float  # the mean over the points of its class in its cell


def suggest_locations(
    xyz: np.ndarray, labels: np.ndarray, confidence: np.ndarray, weights: np.ndarray, radius: float, count: int
) -> list[Suggestion]:
    """Return up to `count` rows of a sample of unlabelled points, best first. `weights` are inverse probabilities.

    A class's IoU gains with the fraction of its errors that a label removes, however small the class is. So classes are
    served round-robin, weighted by their expected error rate, and each gets its most uncertain cell.
    """
    if not len(xyz):
        return []
    expected_errors = weights * (1 - confidence)
    cells = compute_cells(xyz, 2 * radius)
    cells[:, 2] = 256 * cells[:, 2] + labels
    first_row, cell = find_unique_cells(cells)
    cell_error_rate = np.bincount(cell, expected_errors) / np.bincount(cell, weights)
    # The square root keeps dense ground near the scanner from outweighing all other cells.
    cell_score = cell_error_rate * np.sqrt(np.bincount(cell, weights))
    order = np.lexsort((confidence, cell))
    least_confident_row = order[np.searchsorted(cell[order], np.arange(len(first_row)))]

    class_error_rate = np.bincount(labels, expected_errors) / np.maximum(np.bincount(labels, weights), 1e-9)
    ranked = least_confident_row[np.argsort(-cell_score, kind="stable")]
    candidates = np.concatenate(
        [ranked[labels[ranked] == label][:_MAX_CANDIDATES_PER_CLASS] for label in np.unique(labels)]
    )
    distances = np.full(len(candidates), np.inf)  # to the nearest suggestion
    suggestion_counts = np.zeros(len(class_error_rate))
    suggestions: list[Suggestion] = []
    for separation in _MIN_SEPARATIONS:
        while len(suggestions) < count and distances.max() > separation * radius:
            available = candidates[distances > separation * radius]
            priority = class_error_rate / (1 + suggestion_counts)
            best = available[np.argmax(priority[labels[available]])]  # the first of its class
            suggestion_counts[labels[best]] += 1
            suggestions.append(Suggestion(int(best), float(1 - cell_error_rate[cell[best]])))
            distances = np.minimum(distances, np.linalg.norm(xyz[candidates] - xyz[best], axis=1))
    return suggestions
