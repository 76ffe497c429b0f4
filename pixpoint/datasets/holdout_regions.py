"""Selects the regions of a site to hold out, such that every class keeps labelled points for training."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations

import numpy as np

from pixpoint.geometry.regions import compute_extent, is_far_from_boxes, is_in_boxes, split_into_equal_boxes
from pixpoint.geometry.views.projection import project
from pixpoint.paging import count_values, find_rows, subsample_evenly
from pixpoint.scene import NO_LABEL, Cloud, View

_SAMPLE_SIZE = 200_000
_CLASS_SAMPLE_SIZE = 2000
_BUFFER_FRACTION = 0.02  # of the longer side of the labelled area
_MAX_BUFFER_LOSS = 0.25  # the largest fraction of the training labels that a default buffer may remove
# Training needs 5% of the points of each class, and either a third of them or 100.
_MIN_TRAIN_FRACTION = 0.05
_SUFFICIENT_FRACTION = 1 / 3
_SUFFICIENT_POINT_COUNT = 100
_REGIONS_PER_FOLD = (1, 2, 4, 8)

# Pairs of eight regions, in order of preference: first those with one in each half of the site.
_PAIRS = sorted(combinations(range(8), 2), key=lambda pair: (pair != (1, 6), not pair[0] < 4 <= pair[1]))


@dataclass(frozen=True)
class LabelDistribution:
    """The horizontal distribution of a cloud's labels, from a sample."""

    count: int  # of labelled points
    xy: np.ndarray  # (n, 2) a regular sample of the labelled points, or of all if none is labelled
    class_xy: np.ndarray  # (m, 2) a sample of each class
    classes: np.ndarray  # (m,)
    weights: np.ndarray  # (m,) the number of points that each represents
    viewed_xy: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # sampled labels inside a frustum

    @classmethod
    def from_cloud(cls, cloud: Cloud, views: Sequence[View] = ()) -> "LabelDistribution":
        labels = np.broadcast_to(np.uint8(NO_LABEL), len(cloud)) if cloud.labels is None else cloud.labels
        is_member = np.broadcast_to(True, len(cloud)) if cloud.member is None else cloud.member
        rows = find_rows(lambda chunk, is_member: (chunk != NO_LABEL) & is_member, labels, is_member)
        if not len(rows):
            return cls(
                0,
                subsample_evenly(cloud.xyz, _SAMPLE_SIZE)[:, :2].copy(),
                np.empty((0, 2)),
                np.empty(0, int),
                np.empty(0),
            )
        class_samples, weights = [], []
        for label in np.flatnonzero(count_values(labels, NO_LABEL)):
            class_rows = find_rows(
                lambda chunk, is_member, label=label: (chunk == label) & is_member, labels, is_member
            )
            class_samples.append(subsample_evenly(class_rows, _CLASS_SAMPLE_SIZE).copy())
            weights.append(np.full(len(class_samples[-1]), len(class_rows) / max(len(class_samples[-1]), 1)))
        selected = np.concatenate(class_samples)
        xy = cloud.xyz[subsample_evenly(rows, _SAMPLE_SIZE), :2]
        probes = cloud.xyz[subsample_evenly(rows, _CLASS_SAMPLE_SIZE)]
        is_in_view = np.zeros(len(probes), bool)
        for view in views:
            is_in_view |= project(view, probes)[1]
        return cls(
            len(rows), xy, cloud.xyz[selected, :2], labels[selected], np.concatenate(weights), probes[is_in_view, :2]
        )

    @classmethod
    def merge(cls, distributions: Sequence["LabelDistribution"]) -> "LabelDistribution":
        """Merge the distributions of several clouds in one frame."""
        labelled = [distribution for distribution in distributions if distribution.count]
        total = sum(distribution.count for distribution in labelled)
        if len(labelled) < 2:
            return (labelled or distributions)[0]
        rate = min(1.0, _SAMPLE_SIZE / total)
        xy = [
            distribution.xy[
                np.linspace(0, len(distribution.xy) - 1, int(np.ceil(distribution.count * rate))).round().astype(int)
            ]
            for distribution in labelled
        ]
        names = "class_xy", "classes", "weights", "viewed_xy"
        columns = ([getattr(distribution, name) for distribution in labelled] for name in names)
        return cls(total, np.concatenate(xy), *map(np.concatenate, columns))

    @property
    def samples(self) -> list[np.ndarray]:
        """The point sets to partition, in order of preference: all labelled points, then those inside a frustum."""
        return [self.xy, self.viewed_xy] if len(self.viewed_xy) else [self.xy]

    def compute_class_fractions(self, selected: np.ndarray) -> np.ndarray:
        """Return for each present class the fraction of its points that `selected` flags in `class_xy`."""
        totals = np.bincount(self.classes, self.weights)
        return np.bincount(self.classes, self.weights * selected)[totals > 0] / totals[totals > 0]


@dataclass(frozen=True)
class HoldoutRegion:
    boxes: np.ndarray  # (n, 2, 2) corners in x and y
    buffer: float  # the width of a margin that is neither trained on nor scored

    def is_held_out(self, xyz: np.ndarray) -> np.ndarray:
        return is_in_boxes(xyz, self.boxes)

    def is_trainable(self, xyz: np.ndarray) -> np.ndarray:
        """Return flags of the points outside the boxes and the buffer."""
        return is_far_from_boxes(xyz, self.boxes, self.buffer)


def select_validation_regions(distribution: LabelDistribution, buffer: float | None) -> HoldoutRegion:
    """Select two of eight regions, by the criteria of `_select_best_candidate`."""

    def iterate_candidates(xy: np.ndarray) -> Iterator[list[HoldoutRegion]]:
        regions = split_into_equal_boxes(xy, 8, _compute_default_buffer(distribution))
        for pair in map(list, _PAIRS):
            if is_in_boxes(xy, regions[pair]).any():
                yield [_add_buffer(regions[pair], distribution, buffer)]

    return _select_best_candidate(chain.from_iterable(map(iterate_candidates, distribution.samples)), distribution)[0]


def assign_folds(distribution: LabelDistribution, count: int, buffer: float | None) -> list[HoldoutRegion]:
    """Return the holdout of each of `count` folds: one region, or several if more classes then keep training points."""

    def make_candidate(xy: np.ndarray, per_fold: int) -> list[HoldoutRegion]:
        regions = split_into_equal_boxes(xy, count * per_fold, _compute_default_buffer(distribution))
        fold = np.arange(count)
        if per_fold > 1:
            fold = assign_balanced_groups(
                [
                    distribution.compute_class_fractions(is_in_boxes(distribution.class_xy, box[None]))
                    for box in regions
                ],
                count,
                per_fold,
            )
        return [_add_buffer(regions[fold == index], distribution, buffer) for index in range(count)]

    return _select_best_candidate(
        (make_candidate(xy, per_fold) for xy in distribution.samples for per_fold in _REGIONS_PER_FOLD), distribution
    )


def assign_balanced_groups(loads: Sequence[np.ndarray], count: int, max_size: int) -> np.ndarray:
    """Assign each row of `loads` to one of `count` groups of at most `max_size` rows, balancing every column."""
    rows = np.array(loads, float)
    totals = np.zeros((count, rows.shape[1]))
    sizes = np.zeros(count, int)
    groups = np.zeros(len(rows), int)
    for row in np.argsort(-rows.max(axis=1), kind="stable"):
        groups[row] = np.lexsort((sizes, totals @ rows[row], sizes >= max_size))[0]
        totals[groups[row]] += rows[row]
        sizes[groups[row]] += 1
    return groups


def _select_best_candidate(
    candidates: Iterable[list[HoldoutRegion]], distribution: LabelDistribution
) -> list[HoldoutRegion]:
    """Return the first that leaves every class enough training points and both sides points in view, or the closest."""
    totals = np.bincount(distribution.classes, distribution.weights)
    min_fractions = np.clip(_SUFFICIENT_POINT_COUNT / totals[totals > 0], _MIN_TRAIN_FRACTION, _SUFFICIENT_FRACTION)
    rejected: list[list[HoldoutRegion]] = []
    costs = []
    for candidate in candidates:
        fractions = np.array(
            [distribution.compute_class_fractions(holdout.is_trainable(distribution.class_xy)) for holdout in candidate]
        )
        sides = [
            side(distribution.viewed_xy)
            for holdout in candidate
            for side in (holdout.is_held_out, holdout.is_trainable)
        ]
        unseen_count = sum(np.count_nonzero(side) < _MIN_TRAIN_FRACTION / len(candidate) * len(side) for side in sides)
        if not unseen_count and (fractions >= min_fractions).all():
            return candidate
        rejected.append(candidate)
        costs.append((unseen_count, np.count_nonzero(fractions == 0), np.count_nonzero(fractions < min_fractions)))
    return rejected[costs.index(min(costs))]


def _compute_default_buffer(distribution: LabelDistribution) -> float:
    return _BUFFER_FRACTION * float(compute_extent(distribution.xy).max())


def _add_buffer(boxes: np.ndarray, distribution: LabelDistribution, buffer: float | None) -> HoldoutRegion:
    """Without `buffer`, halve the default until most labels remain. In a small patch it would remove them all."""
    if buffer is not None:
        return HoldoutRegion(boxes, buffer)
    sample = subsample_evenly(distribution.xy, 20_000)
    outside = sample[~is_in_boxes(sample, boxes)]
    buffer = _compute_default_buffer(distribution)
    for _ in range(10):
        if np.count_nonzero(~is_far_from_boxes(outside, boxes, buffer)) <= _MAX_BUFFER_LOSS * len(outside):
            break
        buffer /= 2
    return HoldoutRegion(boxes, buffer)
