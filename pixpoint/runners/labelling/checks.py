"""Check points: a stratified random sample that the user labels. No model trains on them, so they estimate accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pixpoint.datasets.sites import get_cloud_summary
from pixpoint.geometry.neighbours.search import query_nearest
from pixpoint.geometry.neighbours.tree import build_tree
from pixpoint.methods.quick.base import NEIGHBOUR_VOXELS
from pixpoint.runners.labelling.check_file import UNANSWERED, CheckFile, StaleChecksError
from pixpoint.runners.labelling.predictions import SurveyPredictions, SurveySample
from pixpoint.runners.labelling.workspace import SiteTile
from pixpoint.scoring.estimate import MIN_POINTS_PER_STRATUM, CheckedPoints

_POINTS_PER_CLASS = 20
_PROPORTIONAL_POINTS = 100  # allocated by class size, since large classes contain the missed points of all others
_TOLERANCE = 0.01  # the fraction of points that may be added, skipped or selectively labelled without a new sample
_PATCH_NEIGHBOUR_COUNT = 8
_PATCH_LABEL_COUNT = 3  # a labelled point lies in a patch if this many of its nearest neighbours are labelled too


@dataclass(frozen=True)
class CheckPoints:
    """The rows of a check.csv, located in the survey."""

    file: CheckFile
    tile: np.ndarray
    point: np.ndarray  # the index in the tile
    truth: np.ndarray  # the answer in the file, or else the label of that single point
    is_labelled: np.ndarray  # in the cloud, as a single point
    is_in_patch: np.ndarray  # of labels, so that the model no longer classifies it

    @classmethod
    def draw(cls, predictions: SurveyPredictions, candidates: SurveySample, rng: np.random.Generator) -> "CheckPoints":
        """Return new points in random order. `candidates` is a uniform sample within each predicted class."""
        counts = predictions.class_counts
        rows = [np.empty(0, np.int64)]
        for label in np.flatnonzero(counts):
            size = _POINTS_PER_CLASS + round(_PROPORTIONAL_POINTS * counts[label] / counts.sum())
            rows.append(rng.permutation(np.flatnonzero(candidates.predicted_label == label))[:size])
        sample = candidates.select(rng.permutation(np.concatenate(rows)))
        group = sample.predicted_label
        answers, is_labelled = np.full(len(group), UNANSWERED), np.zeros(len(group), bool)
        xyz = predictions.read_file_coordinates(sample)
        point_count = sum(tile.point_count for tile in predictions.tiles)
        file = CheckFile(xyz, answers, np.arange(1, len(group) + 1), group, counts[group], point_count)
        return cls(file, sample.tile, sample.point, answers, is_labelled, is_labelled)

    @classmethod
    def locate(cls, file: CheckFile, tiles: Sequence[SiteTile], voxel_size: float) -> "CheckPoints":
        tile_index, point_index, has_labelled_neighbours = _find_points(file.xyz, tiles, voxel_size)
        if missing_count := np.count_nonzero(tile_index < 0):
            raise StaleChecksError(f"lists {missing_count} points that the survey no longer has")
        points = [(tiles[index], row) for index, row in zip(tile_index, point_index, strict=True)]
        has_label = np.array([not tile.is_predicted[row] for tile, row in points])
        labels = np.array([tile.point_labels[row] for tile, row in points])
        is_labelled = has_label & ~has_labelled_neighbours
        truth = np.where(is_labelled & (file.answers == UNANSWERED), labels, file.answers)
        return cls(file, tile_index, point_index, truth, is_labelled, has_label & has_labelled_neighbours)

    @property
    def is_pending(self) -> np.ndarray:
        return (self.truth == UNANSWERED) & ~self.is_in_patch

    def list_labelled_points(self) -> dict[int, list[int]]:
        """Return the points that were answered in the cloud, by tile index. Training must exclude their labels."""
        return {
            index: self.point[(self.tile == index) & self.is_labelled].tolist()
            for index in np.unique(self.tile[self.is_labelled]).tolist()
        }

    def require_random_sample(self, tiles: Sequence[SiteTile]) -> None:
        """Raise StaleChecksError unless the rows outside patches represent the points that the model classifies."""
        file = self.file
        point_count = sum(tile.point_count for tile in tiles)
        if file.survey_points and abs(point_count - file.survey_points) > _TOLERANCE * file.survey_points:
            raise StaleChecksError(f"was drawn from {file.survey_points:,} points, and the survey has {point_count:,}")
        weights = file.group_points / np.bincount(file.group)[file.group]
        labelled_fraction = 1 - sum(np.count_nonzero(tile.is_predicted) for tile in tiles) / weights.sum()
        if labelled_fraction < -_TOLERANCE:
            raise StaleChecksError("was drawn from fewer unlabelled points than the survey has")
        # Patches that are aimed at the errors among the check points would leave only the correct ones.
        fractions = weights / weights.sum()
        standard_error = np.sqrt(max(labelled_fraction, 0) * fractions.max())
        if fractions[self.is_in_patch].sum() > labelled_fraction + 3 * standard_error + _TOLERANCE:
            raise StaleChecksError("has more points in labelled patches than chance explains, which biases the others")

    def describe_missing_answers(self) -> str | None:
        """Return a message unless every stratum has enough usable answers for an estimate."""
        group = self.file.group
        usable_counts = np.bincount(group, self._is_usable)
        required_counts = np.minimum(np.bincount(group, ~self.is_in_patch), MIN_POINTS_PER_STRATUM)
        if usable_counts.any() and (usable_counts >= required_counts).all():
            return None
        advice = self.describe_skipped_rows() or "Answer more of them, in their order."
        return f"Only {np.count_nonzero(self._is_answered)} of the {len(group)} check points have a class. {advice}"

    def describe_skipped_rows(self) -> str | None:
        """Return a message if skipped rows make later answers unusable."""
        unused_count = np.count_nonzero(self._is_answered & ~self._is_usable)
        if not unused_count:
            return None
        done = self.file.number[~self.is_pending]
        skipped = np.setdiff1d(np.arange(1, len(done) + 6), done)
        numbers = ", ".join(map(str, skipped[skipped < done.max()][:5]))
        return (
            f"{unused_count} answers are not used, since they follow check points that were skipped or deleted, "
            f"beginning with number {numbers}. Answer those, with 'other' where no class fits."
        )

    def join_predictions(self, predictions: SurveyPredictions) -> CheckedPoints:
        rows = np.flatnonzero(self._is_usable)
        tiles = predictions.tiles
        voxels = [(tile := tiles[self.tile[row]], tile.voxel_of_point[self.point[row, None]]) for row in rows]
        labels = np.concatenate([predictions.get_labels(*voxel) for voxel in voxels])
        confidence = np.concatenate([predictions.get_confidence(*voxel) for voxel in voxels])
        # A stratum shrinks by the fraction of its points that have since been labelled.
        group = self.file.group
        sizes = self.file.group_points * np.bincount(group, ~self.is_in_patch)[group] / np.bincount(group)[group]
        return CheckedPoints(group[rows], sizes[rows], self.truth[rows], labels, confidence)

    @property
    def _is_answered(self) -> np.ndarray:
        return (self.truth != UNANSWERED) & ~self.is_in_patch

    @property
    def _is_usable(self) -> np.ndarray:
        """The answers in the longest prefix of the drawn order with hardly any skipped row.

        Any prefix is a random sample. Rows that the user picked, such as the easy ones, are not.
        """
        number = self.file.number
        skipped_count = number - np.cumsum(~self.is_pending)
        last_number = number[self._is_answered & (skipped_count <= _TOLERANCE * number)].max(initial=0)
        return self._is_answered & (number <= last_number)


def _find_points(
    xyz: np.ndarray, tiles: Sequence[SiteTile], voxel_size: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each position's tile index (-1 if none), its point index there, and whether labels surround it.

    Only coordinates are used, since spreadsheets rewrite scene names like 002.
    """
    best_distance = np.full(len(xyz), voxel_size)
    tile_index, point_index = np.full((2, len(xyz)), -1)
    is_in_patch = np.zeros(len(xyz), bool)
    for index, tile in enumerate(tiles):
        positions = tile.frame.points(xyz)
        low, high = get_cloud_summary(tile.source).box
        rows = np.flatnonzero(((positions > low - voxel_size) & (positions < high + voxel_size)).all(axis=1))
        if not len(rows):
            continue
        tree = build_tree(tile.source.read().xyz)
        neighbours = query_nearest(tree, positions[rows], 1 + _PATCH_NEIGHBOUR_COUNT, NEIGHBOUR_VOXELS * voxel_size)
        points = tree.order[neighbours]
        distance = np.linalg.norm(tree.xyz[neighbours[:, 0]] - positions[rows], axis=1)
        is_nearest = (neighbours[:, 0] >= 0) & (distance < best_distance[rows])
        has_other_label = (neighbours >= 0) & ~tile.is_predicted[points] & ~np.isin(points, points[is_nearest, 0])
        rows = rows[is_nearest]
        best_distance[rows], tile_index[rows], point_index[rows] = distance[is_nearest], index, points[is_nearest, 0]
        is_in_patch[rows] = has_other_label[is_nearest].sum(axis=1) >= _PATCH_LABEL_COUNT
    return tile_index, point_index, is_in_patch
