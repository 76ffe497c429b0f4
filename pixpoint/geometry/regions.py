"""Axis-aligned boxes: partitions of the xy plane, and intersection tests."""

from collections.abc import Iterator

import numpy as np

from pixpoint.paging import map_chunks, subsample_evenly

_MAX_CUT_SHIFT = 0.2  # as a fraction of the smaller side's points


def split_into_equal_boxes(xy: np.ndarray, count: int, gap: float = np.inf) -> np.ndarray:
    """Return (count, 2, 2) low and high corners of boxes that tile the plane, with about equally many of `xy` each.

    Each cut crosses the longer side. It shifts to an empty interval wider than `gap` if one is near, so that labelled
    patches stay whole.
    """

    def split_box(points: np.ndarray, box: np.ndarray, box_count: int) -> list[np.ndarray]:
        if box_count == 1 or not len(points):
            return [box] + [np.full((2, 2), np.inf)] * (box_count - 1)
        axis = int(np.argmax(compute_extent(points)))
        position = _find_cut_position(np.sort(points[:, axis]), box_count // 2 / box_count, gap)
        lower = box.copy()
        upper = box.copy()
        lower[1, axis] = upper[0, axis] = position
        below = points[:, axis] <= position
        return split_box(points[below], lower, box_count // 2) + split_box(
            points[~below], upper, box_count - box_count // 2
        )

    return np.array(split_box(xy, np.array([[-np.inf, -np.inf], [np.inf, np.inf]]), count))


def _find_cut_position(coordinates: np.ndarray, fraction: float, gap: float) -> float:
    """Return a position with about `fraction` of the sorted `coordinates` below it."""
    first = max(int(np.ceil(fraction * (1 - _MAX_CUT_SHIFT) * len(coordinates))) - 1, 0)
    candidates = coordinates[first : int(fraction * (1 + _MAX_CUT_SHIFT) * len(coordinates)) + 1]
    steps = np.diff(candidates)
    if len(steps) and steps.max() > gap:
        return float(candidates[steps.argmax()] + steps.max() / 2)
    return float(np.quantile(coordinates, fraction))


def is_in_boxes(xyz: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return which points lie in any of the boxes, in xy. A shared boundary belongs to the lower box."""

    def test_chunk(chunk: np.ndarray) -> np.ndarray:
        x, y = chunk[:, 0], chunk[:, 1]
        result = np.zeros(len(chunk), bool)
        for low, high in corners:
            result |= (x > low[0]) & (x <= high[0]) & (y > low[1]) & (y <= high[1])
        return result

    return map_chunks(test_chunk, xyz)


def is_far_from_boxes(xyz: np.ndarray, corners: np.ndarray, distance: float) -> np.ndarray:
    """Return which points lie outside all boxes and at least `distance` from them, in xy."""

    def test_chunk(chunk: np.ndarray) -> np.ndarray:
        result = ~is_in_boxes(chunk, corners)
        for low, high in corners:
            gaps = np.maximum(np.maximum(low - chunk[:, :2], chunk[:, :2] - high), 0)
            result &= np.hypot(gaps[:, 0], gaps[:, 1]) >= distance
        return result

    return map_chunks(test_chunk, xyz)


def intersects_sight_lines(lows: np.ndarray, highs: np.ndarray, centres: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return which of the (n, 3) boxes intersect a segment from any of `centres` to the (2, 3) box `target`.

    Those segments sweep the copies of `target` scaled about a centre by a factor from 0 to 1. Each face of a box bounds
    that factor on one side, and the box intersects if the resulting interval is not empty.
    """
    intersects = np.zeros(len(lows), bool)
    for centre in centres:
        rows = np.flatnonzero(~intersects)
        slopes = np.concatenate([target[0] - centre, centre - target[1]])  # constraint: slope * factor <= bound
        bounds = np.hstack([highs[rows] - centre, centre - lows[rows]])
        min_factor = (bounds[:, slopes < 0] / slopes[slopes < 0]).max(axis=1, initial=0)
        max_factor = (bounds[:, slopes > 0] / slopes[slopes > 0]).min(axis=1, initial=1)
        intersects[rows] = (min_factor <= max_factor) & (bounds[:, slopes == 0] >= 0).all(axis=1)
    return intersects


def compute_bounding_box(points: np.ndarray) -> np.ndarray:
    """Return the low and high corner. It reduces per column, since NumPy is slow along short rows."""
    return np.array([[column.min() for column in points.T], [column.max() for column in points.T]])


def is_within_box(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return which points have `low` <= xy < `high`."""
    x, y = points[:, 0], points[:, 1]
    return (x >= low[0]) & (x < high[0]) & (y >= low[1]) & (y < high[1])


def compute_extent(points: np.ndarray) -> np.ndarray:
    """Return the side lengths of the box between the 1st and 99th percentile of each coordinate."""
    return np.diff(np.quantile(subsample_evenly(points, 100_000), [0.01, 0.99], axis=0), axis=0)[0]


def split_by_capacity(xy: np.ndarray, counts: np.ndarray, capacity: int) -> Iterator[np.ndarray]:
    """Yield compact groups of row indices, each a single row or with `counts` summing to at most `capacity`."""
    pending = [np.arange(len(xy))]
    while pending:
        rows = pending.pop()
        if len(rows) == 1 or counts[rows].sum() <= capacity:
            yield rows
            continue
        coordinates = xy[rows, int(np.argmax(np.ptp(xy[rows], axis=0)))]
        lower = coordinates <= (coordinates.min() + coordinates.max()) / 2
        pending += [rows[~lower], rows[lower]]
