"""The stored predictions of all tiles, and random samples of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from pixpoint.paging import iterate_chunks, map_chunks, take_rows
from pixpoint.runners.labelling.workspace import SiteTile
from pixpoint.scoring.estimate import scale_odds
from pixpoint.store.arrays import map_arrays

PREDICTIONS_FILE = "classes.h5"


@dataclass(frozen=True)
class SurveySample:
    """A row per sampled point."""

    site: np.ndarray  # the index in the dataset.yaml's scenes
    tile: np.ndarray
    point: np.ndarray  # the index in the tile
    xyz: np.ndarray  # of the point that represents its voxel
    given_label: np.ndarray
    is_predicted: np.ndarray  # False for a point with a given label or an ignored id
    predicted_label: np.ndarray
    confidence: np.ndarray
    weight: np.ndarray  # the inverse of the sampling probability

    def select(self, index: np.ndarray) -> "SurveySample":
        return SurveySample(*(getattr(self, field.name)[index] for field in fields(self)))


class SurveyPredictions:
    def __init__(self, tiles: Sequence[SiteTile], directories: Sequence[Path], class_count: int) -> None:
        self.tiles = tiles
        self.directories = dict(zip(tiles, directories, strict=True))
        self.odds_factor = 1.0  # recalibrates the confidence, once check points are answered
        self.class_counts = np.zeros(class_count, np.int64)  # of the points that the model classifies
        for tile in tiles:
            for chunk in iterate_chunks(tile.point_count):
                labels = self.get_labels(tile, tile.voxel_of_point[chunk][tile.is_predicted[chunk]])
                self.class_counts += np.bincount(labels, minlength=class_count)

    def get_labels(self, tile: SiteTile, voxels: np.ndarray) -> np.ndarray:
        return take_rows(map_arrays(self.directories[tile] / PREDICTIONS_FILE)["label"], voxels)

    def get_confidence(self, tile: SiteTile, voxels: np.ndarray) -> np.ndarray:
        confidence = map_arrays(self.directories[tile] / PREDICTIONS_FILE)["confidence"]
        return map_chunks(lambda chunk: scale_odds(confidence[chunk], self.odds_factor), voxels)

    def sample_uniformly(self, rng: np.random.Generator, count: int) -> SurveySample:
        """Return about `count` of all points."""
        probability = min(1, count / sum(tile.point_count for tile in self.tiles))
        return self._sample(rng, lambda _, labels: np.full(len(labels), probability))

    def sample_by_class(self, rng: np.random.Generator, count: int) -> SurveySample:
        """Return about `count` of the points that the model classifies, in equal numbers of each predicted class."""
        quota = count / max(int(np.count_nonzero(self.class_counts)), 1)
        probabilities = quota / np.maximum(self.class_counts, quota)
        return self._sample(rng, lambda is_predicted, labels: np.where(is_predicted, probabilities[labels], 0))

    def read_file_coordinates(self, sample: SurveySample) -> np.ndarray:
        """Return those of the sampled points themselves. A voxel's representative is correct more often."""
        xyz = np.empty_like(sample.xyz)
        for index in np.unique(sample.tile):
            tile, rows = self.tiles[index], sample.tile == index
            xyz[rows] = tile.frame.transform_to_file(tile.source.read().xyz[sample.point[rows]])
        return xyz

    def _sample(
        self, rng: np.random.Generator, get_probabilities: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> SurveySample:
        site_names = list(dict.fromkeys(tile.site.name for tile in self.tiles))
        columns = []
        for index, tile in enumerate(self.tiles):
            for chunk in iterate_chunks(tile.point_count):
                voxels, is_predicted = tile.voxel_of_point[chunk], tile.is_predicted[chunk]
                labels = self.get_labels(tile, voxels)
                probabilities = get_probabilities(is_predicted, labels)
                rows = np.flatnonzero(rng.random(len(labels)) < probabilities)
                sample = SurveySample(
                    site=np.full(len(rows), site_names.index(tile.site.name)),
                    tile=np.full(len(rows), index),
                    point=chunk.start + rows,
                    xyz=tile.get_voxel_positions(voxels[rows]),
                    given_label=tile.point_labels[chunk][rows],
                    is_predicted=is_predicted[rows],
                    predicted_label=labels[rows],
                    confidence=self.get_confidence(tile, voxels[rows]),
                    weight=1 / probabilities[rows],
                )
                columns.append(vars(sample).values())
        return SurveySample(*map(np.concatenate, zip(*columns, strict=True)))
