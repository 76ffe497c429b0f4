"""All visible (point, view) pairs of a scene, indexed by point and by view."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pixpoint.geometry.cells import compute_group_starts, sort_rows_by_group
from pixpoint.geometry.threads import inline_kernel
from pixpoint.paging import AppendableArray, allocate_zeros, take_rows


@dataclass(frozen=True)
class Pairs:
    """Rows are sorted by point, then by distance."""

    start: np.ndarray  # (points + 1,) offsets of each point's pairs
    view_start: np.ndarray
    by_view: np.ndarray  # the pairs, sorted by view
    columns: dict[str, np.ndarray]  # "view", and the columns of `per_view`

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]


def gather_pairs(per_view: Iterable[Mapping[str, np.ndarray]], empty: Mapping[str, np.ndarray], points: int) -> Pairs:
    """Each item of `per_view` has the columns of `empty`, which include "point" and "distance"."""
    outputs, sizes = defaultdict[str, AppendableArray](AppendableArray), []
    for view, columns in enumerate(chain([empty], per_view), -1):
        sizes.append(len(columns["point"]))
        for name, values in {**columns, "view": np.full(sizes[-1], view, np.int32)}.items():
            outputs[name].append(values)
    unsorted = {name: output.array() for name, output in outputs.items()}
    start = compute_group_starts(unsorted["point"], points)
    order = sort_rows_by_group(unsorted["point"], start)
    by_view = allocate_zeros(len(order), np.int32 if len(order) < 1 << 31 else np.int64)
    _sort_by_distance(start, unsorted["distance"], order, by_view)
    return Pairs(
        start, np.cumsum(sizes), by_view, {name: take_rows(unsorted.pop(name), order) for name in list(unsorted)}
    )


@inline_kernel
def _sort_by_distance(start: np.ndarray, distance: np.ndarray, order: np.ndarray, inverse: np.ndarray) -> None:
    for point in range(len(start) - 1):
        for pair in range(start[point], start[point + 1]):
            moved, index = order[pair], pair
            while index > start[point] and distance[order[index - 1]] > distance[moved]:
                order[index] = order[index - 1]
                index -= 1
            order[index] = moved
        for pair in range(start[point], start[point + 1]):
            inverse[order[pair]] = pair
