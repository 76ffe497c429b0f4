"""Label leakage: a field that encodes the label, and points that occur in two splits."""

import numpy as np

from pixpoint.geometry.cells import compute_columns, find_unique_cells
from pixpoint.geometry.neighbours.search import query_nearest
from pixpoint.geometry.neighbours.tree import build_tree
from pixpoint.scene import NO_LABEL
from pixpoint.scoring.metrics import MIN_SUPPORT

_MAX_SAMPLE_SIZE = 1_000_000
_MIN_PURITY = 0.99
_MIN_LEAKED_FRACTION = 0.3
_BIN_COUNT = 128
_COLUMN_VOXELS = 5


def find_leaked_classes(values: np.ndarray, labels: np.ndarray) -> list[int]:
    """Return the classes that `values` reveal: by a value that no other class has, or by disjoint ranges."""
    rows = np.flatnonzero(labels != NO_LABEL)
    rows = rows[:: len(rows) // _MAX_SAMPLE_SIZE + 1]
    values, labels = values[rows], labels[rows]
    classes = np.flatnonzero(np.bincount(labels) >= MIN_SUPPORT)
    if len(classes) < 2:
        return []
    if values.ndim == 1:
        edges = np.linspace(values.min(), values.max(), _BIN_COUNT)
        if (_compute_pure_fractions(np.searchsorted(edges, values), labels, classes).sum(axis=1) > 0.98).all():
            return classes.tolist()
    codes = np.unique(values if values.ndim == 1 else values.astype(np.int64) @ (65536, 256, 1), return_inverse=True)[1]
    return classes[_compute_pure_fractions(codes, labels, classes).max(axis=1) >= _MIN_LEAKED_FRACTION].tolist()


def _compute_pure_fractions(codes: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return (classes, codes): the fraction of a class's points with a code, for codes of _MIN_PURITY, else 0."""
    totals = np.bincount(codes)
    counts = np.array([np.bincount(codes[labels == label], minlength=len(totals)) for label in classes])
    return (counts >= _MIN_PURITY * totals) * counts / counts.sum(axis=1, keepdims=True)


def compute_overlap_fraction(
    xyz: np.ndarray, labels: np.ndarray, other_xyz: np.ndarray, other_labels: np.ndarray, voxel: float, within: float
) -> float:
    """Return the fraction of `xyz` that has a point of `other_xyz` with the same label `within` that distance.

    Two sites in separate local frames can overlap by chance, so the result is 0 unless most classes coincide.
    """
    if (xyz.min(axis=0) > other_xyz.max(axis=0)).any() or (xyz.max(axis=0) < other_xyz.min(axis=0)).any():
        return 0.0
    rows = np.arange(0, len(xyz), len(xyz) // 200_000 + 1)
    column = find_unique_cells(compute_columns(np.vstack([other_xyz, xyz[rows]]), _COLUMN_VOXELS * voxel))[1]
    shared_rows = rows[column[len(other_xyz) :] <= column[: len(other_xyz)].max()]
    tree = build_tree(other_xyz)
    neighbour = query_nearest(tree, xyz[shared_rows], within=within)[:, 0]
    is_duplicate = (neighbour >= 0) & (other_labels[tree.order[neighbour]] == labels[shared_rows])
    by_class = [
        is_duplicate[labels[shared_rows] == label].mean() for label in np.setdiff1d(labels[shared_rows], [NO_LABEL])
    ]
    return float(is_duplicate.sum() / len(rows)) if by_class and np.mean(by_class) > 0.7 else 0.0
