"""`score`: the labels of one cloud file against those of another."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from pixpoint.console import log_message
from pixpoint.errors import InputError
from pixpoint.formats.clouds.points import CloudSource, PointTable, make_cloud_source, normalise_field_name
from pixpoint.formats.clouds.readers import read_labels
from pixpoint.paging import iterate_chunks, subsample_evenly
from pixpoint.scene import NO_LABEL
from pixpoint.scoring.metrics import MetricValue, compute_point_metrics

_MAX_CLASSES = 1024
_UNLABELLED_IDS = {-1, NO_LABEL, 65535}
_MIN_ID_DENSITY = 0.7  # the fraction of 0 to the highest id that must occur
_ORDER_SAMPLE_SIZE = 100_000  # points by which the order is checked
_CHUNK_SIZE = 1 << 18

_PairCounts = Counter[tuple[int, int, bool]]  # point counts by true id, predicted id and visibility


def score_clouds(
    truth: Path | CloudSource,
    truth_field: str,
    prediction: Path | CloudSource,
    predicted_field: str,
    ignore: Collection[int] | None,
) -> dict[str, list[MetricValue]]:
    """Return the metrics by scope, including `seen` if the prediction has the field `views`.

    True labels in `ignore` are not scored; by default, those that mean "unclassified". Nor are withheld points.
    """
    truth_file, predicted_file = make_cloud_source(truth).path, make_cloud_source(prediction).path
    true = read_labels(truth, [truth_field], _ORDER_SAMPLE_SIZE)
    predicted = read_labels(prediction, [predicted_field, "views"], _ORDER_SAMPLE_SIZE)
    true_ids, predicted_ids = true.ids(truth_field), predicted.ids(predicted_field)
    if len(true_ids) != len(predicted_ids):
        raise InputError(f"{predicted_file}: {len(predicted_ids):,} points, but {truth_file} has {len(true_ids):,}.")
    require_same_order(
        *_select_common_sample(true, predicted), f"{predicted_file}: its points are not those of {truth_file}"
    )
    views = predicted.find("views")
    views = views if views is not None and views.ndim == 1 and views.dtype.kind in "iuf" else None
    pair_counts = _count_label_pairs(true_ids, predicted_ids, views, true.unusable)
    present = {raw_id for raw_id, _, _ in pair_counts}
    if ignore is None and normalise_field_name(truth_field) == "classification":
        ignore = _find_unclassified_ids(present, {raw_id for _, raw_id, _ in pair_counts}, truth_file)
    ids = sorted(present - {*(ignore or ()), *_UNLABELLED_IDS})
    if not 0 < len(ids) <= _MAX_CLASSES:
        raise InputError(
            f"{truth_file}: the field '{truth_field}' has {len(ids):,} classes; expected 1 to {_MAX_CLASSES}."
        )
    matrices = {"all": _build_confusion(pair_counts, ids)}
    if views is not None:
        matrices["seen"] = _build_confusion(Counter({key: count for key, count in pair_counts.items() if key[2]}), ids)
    return compute_point_metrics(matrices, [str(raw_id) for raw_id in ids])


def _select_common_sample(true: PointTable, predicted: PointTable) -> tuple[np.ndarray, np.ndarray]:
    step = max(true.step, predicted.step)
    first, second = true.xyz[:: step // true.step], predicted.xyz[:: step // predicted.step]
    if true.unusable is None:
        return first, second
    return first[~true.unusable[::step]], second[~true.unusable[::step]]


def _count_label_pairs(
    true: np.ndarray, predicted: np.ndarray, views: np.ndarray | None, unusable: np.ndarray | None
) -> _PairCounts:
    pair_counts: _PairCounts = Counter()
    for chunk in iterate_chunks(len(true), _CHUNK_SIZE):
        true_ids, rows = _factorize_ids(true[chunk])
        predicted_ids, columns = _factorize_ids(predicted[chunk])
        cells = (rows * len(predicted_ids) + columns) * 2
        if views is not None:
            cells += views[chunk] > 0
        if unusable is not None:
            cells = cells[~unusable[chunk]]
        if len(true_ids) * len(predicted_ids) <= _CHUNK_SIZE:
            counts = np.bincount(cells)
            cells, counts = np.flatnonzero(counts), counts[counts > 0]
        else:
            cells, counts = np.unique(cells, return_counts=True)
        rows, columns = np.divmod(cells // 2, len(predicted_ids))
        keys = zip(true_ids[rows].tolist(), predicted_ids[columns].tolist(), (cells % 2 == 1).tolist(), strict=True)
        pair_counts.update(dict(zip(keys, counts.tolist(), strict=True)))
        if len(true_ids) > 2 * _MAX_CLASSES:  # the caller rejects this many classes
            break
    return pair_counts


def _factorize_ids(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a superset of the distinct `ids`, and each id's index in it. Small ids need no sorting."""
    if ids.min() >= 0 and ids.max() <= NO_LABEL:
        return np.arange(int(ids.max()) + 1), ids.astype(np.intp)
    return np.unique(ids, return_inverse=True)


def _build_confusion(pair_counts: _PairCounts, ids: list[int]) -> np.ndarray:
    """Rows are the truth. The last column is for predictions of no class."""
    index = {raw_id: row for row, raw_id in enumerate(ids)}
    matrix = np.zeros((len(ids), len(ids) + 1))
    for (true, predicted, _), count in pair_counts.items():
        if true in index:
            matrix[index[true], index.get(predicted, len(ids))] += count
    return matrix


def _find_unclassified_ids(true: set[int], predicted: set[int], source: Path) -> set[int]:
    """Return the LAS codes 0 and 1 that are never predicted, unless the ids count up from 0."""
    unpredicted = (true & {0, 1}) - predicted
    if not unpredicted:
        return set()
    id_text = " and ".join(map(str, sorted(unpredicted)))
    counts_from_zero = {0, 1} <= true and len(true - _UNLABELLED_IDS) > _MIN_ID_DENSITY * max(true - _UNLABELLED_IDS)
    if counts_from_zero:
        log_message(
            f"{source}: {id_text} is never predicted, and counts as a class. If it means unclassified, use --ignore."
        )
        return set()
    log_message(
        f"{source}: classification {id_text} means unclassified, and is not scored. "
        "If it is a class, use --ignore none."
    )
    return unpredicted


def require_same_order(first: np.ndarray, second: np.ndarray, message: str) -> None:
    """Raise `message` unless the coordinates agree up to a constant offset and rounding, float32 included."""
    first, second = subsample_evenly(first, _ORDER_SAMPLE_SIZE), subsample_evenly(second, _ORDER_SAMPLE_SIZE)
    if np.array_equal(first, second):
        return
    offsets = first - second
    error = np.abs(offsets - np.median(offsets, axis=0)).max(axis=1)
    rounding = max(0.01, float(np.median(np.abs(first), axis=0).max()) * 2**-23)
    if (error > rounding).mean() <= 0.01:
        return
    # numba is slow to import, and copies that agree never get here.
    from pixpoint.geometry.neighbours.neighbourhoods import estimate_spacing
    from pixpoint.geometry.neighbours.tree import build_tree

    if (error > max(rounding, estimate_spacing(build_tree(first)) / 2)).mean() > 0.01:
        raise InputError(f"{message} in the same order.")
