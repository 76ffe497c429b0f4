"""Confusion matrices. Rows are the truth; columns are predictions, with a last one for "no class"."""

import numpy as np

from pixpoint.paging import iterate_chunks


def compute_confusion(
    truth: np.ndarray,
    predicted: np.ndarray,
    classes: int,
    weights: np.ndarray | None = None,
    block: np.ndarray | None = None,
    blocks: int = 1,
) -> np.ndarray:
    """Return (blocks, classes, classes + 1) sums. Points whose truth is not below `classes` are ignored."""
    shape = blocks, classes, classes + 1
    sums = np.zeros(np.prod(shape))
    for chunk in iterate_chunks(len(truth)):
        scored = truth[chunk] < classes
        row = truth[chunk][scored].astype(np.int64)
        if block is not None:
            row += block[chunk][scored].astype(np.int64) * classes
        cell = row * (classes + 1) + np.minimum(predicted[chunk][scored], classes)
        sums += np.bincount(cell, None if weights is None else weights[chunk][scored], len(sums))
    return sums.reshape(shape)


def keep_first_classes(matrix: np.ndarray, count: int) -> np.ndarray:
    """Keep the first `count` classes: other true labels are ignored, and other predictions become "no class"."""
    return np.column_stack([matrix[:count, :count], matrix[:count, count:].sum(axis=1)])


def merge_classes(matrix: np.ndarray, groups: list[list[int]]) -> np.ndarray:
    """Return the confusion matrix between `groups` of class indices."""
    rows = np.array([matrix[group].sum(axis=0) for group in groups])
    return np.column_stack([*(rows[:, group].sum(axis=1) for group in groups), rows[:, -1]])
