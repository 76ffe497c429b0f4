"""Bounded samples of single training points. A site gives the same sample as one cloud and as many tiles."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from pixpoint.geometry.cells import compute_cells, concatenate_ranges, find_unique_cells
from pixpoint.geometry.hash_sampling import HashSampler, hash_cells
from pixpoint.geometry.neighbours.search import query_nearest
from pixpoint.geometry.neighbours.tree import build_tree
from pixpoint.geometry.voxels import CELL_VOXELS
from pixpoint.paging import iterate_chunks
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.ground_features import compute_height_octaves
from pixpoint.sampling.training import TrainingData
from pixpoint.scene import NO_LABEL

_RETAINED_WEIGHT_FRACTION = 1 / 3  # of a point's weight, when its label is propagated
_MIN_CELL_FRACTION = 0.1  # of a cell's points, in a uniform sample
_SITE_OFFSET_VOXELS = 1 << 24  # in z, since sites may have separate coordinate frames


@dataclass(frozen=True)
class PointSample:
    """Points of the training scenes, sorted by scene."""

    scene: np.ndarray  # its index
    row: np.ndarray
    xyz: np.ndarray  # in voxels, on the world's grid
    labels: np.ndarray
    weights: np.ndarray  # the number of labelled points that each represents

    def __len__(self) -> int:
        return len(self.row)

    @property
    def keys(self) -> np.ndarray:
        return hash_cells(compute_cells(self.xyz, 1))

    def subset(self, rows: np.ndarray) -> "PointSample":
        return PointSample(*(getattr(self, field.name)[rows] for field in fields(self)))

    def weight_by_cell(self, cell_size: int) -> "PointSample":
        """Give each class in each cell a total weight of 1, so that patches do not outweigh single labels."""
        cells = compute_cells(self.xyz, cell_size)
        cells[:, 2] = (NO_LABEL + 1) * cells[:, 2] + self.labels
        cell = find_unique_cells(cells)[1]
        return replace(self, weights=self.weights / np.bincount(cell, self.weights)[cell])


class TrainingPoints:
    """The points of the training scenes: all of them or, with `seen_only`, those that a camera sees."""

    def __init__(self, data: TrainingData, seen_only: bool) -> None:
        self._clouds = data.list_point_labels()
        self._seen_only = seen_only
        self._withheld_count = data.count_withheld_labels("seen" if seen_only else "voxel")
        sites = [scene.summary.get("site", index) for index, (scene, _) in enumerate(self._clouds)]
        indices = {site: index for index, site in enumerate(dict.fromkeys(sites))}
        self._site = np.array([indices[site] for site in sites], np.int64)
        # Points per label, among the unseen and among the seen.
        self._counts = np.zeros((NO_LABEL + 1, 2), np.int64)
        for index, rows in self._iterate_chunks():
            strata = self._compute_strata(index, self._filter_rows(index, rows))
            self._counts += np.bincount(strata, minlength=self._counts.size).reshape(-1, 2)

    @property
    def labelled_fraction(self) -> float:
        return float(self._counts[:NO_LABEL].sum() / max(int(self._counts.sum()), 1))

    @property
    def unrestricted_labelled_fraction(self) -> float:
        """The labelled fraction before `label_fraction` applied, which is constant along a sweep of that setting."""
        return float((self._counts[:NO_LABEL].sum() + self._withheld_count) / max(int(self._counts.sum()), 1))

    def split_into_tiles(self, sample: PointSample) -> list[Tile]:
        """Return the points of `sample` in order, as one tile for each scene that has any."""
        indices, starts = np.unique(sample.scene, return_index=True)
        rows = np.split(sample.row, starts[1:])
        return [Tile(self._clouds[index][0], scene_rows) for index, scene_rows in zip(indices, rows, strict=False)]

    def sample_labelled(self, rng: np.random.Generator, count: int) -> PointSample:
        """Sample at most about `count` labelled points, with equal quotas for each class, seen and unseen."""
        quota = count / max(int(np.count_nonzero(self._counts[:NO_LABEL])), 1)
        probabilities = quota / np.maximum(self._counts.ravel(), quota)
        sampler = HashSampler(rng)
        samples = []
        for index, rows in self._iterate_chunks():
            rows = self._filter_rows(index, rows[self._clouds[index][1][rows] != NO_LABEL])
            probability = probabilities[self._compute_strata(index, rows)]
            points = replace(self._select_points(index, rows), weights=1 / probability)
            samples.append(points.subset(sampler.select_keys(points.keys, probability)))
        sample = _concatenate_samples(samples)
        return sample.subset(_find_unique_voxels(sample))

    def add_neighbours(
        self, sample: PointSample, rng: np.random.Generator, radius: int, count: int, height_scale: float = 0
    ) -> PointSample:
        """Add at most about `count` unlabelled points within `radius` voxels of `sample`.

        Each takes the label of its nearest sampled point and part of that point's weight, so the total is unchanged.
        In the distance, each octave of height above the ground adds `height_scale` voxels to z.
        """
        sampler = HashSampler(rng)
        near = [
            entry
            for site in np.unique(self._site[sample.scene])
            for entry in self._iterate_neighbours(site, sample, radius, height_scale)
        ]
        probability = count / max(sum(len(rows) for _, rows, _ in near), count)
        samples = [sample]
        sources = [np.arange(len(sample))]
        for index, rows, source in near:
            points = self._select_points(index, rows)
            is_selected = sampler.select_keys(points.keys, probability)
            samples.append(points.subset(is_selected))
            sources.append(source[is_selected])
        extended = _concatenate_samples(samples)
        unique_rows = _find_unique_voxels(extended)
        source = np.concatenate(sources)[unique_rows]
        weights = (1 - _RETAINED_WEIGHT_FRACTION) * sample.weights[source] / np.bincount(source)[source]
        weights[: len(sample)] += _RETAINED_WEIGHT_FRACTION * sample.weights
        extended = replace(extended.subset(unique_rows), labels=sample.labels[source], weights=weights)
        return extended.subset(np.argsort(extended.scene, kind="stable"))

    def sample_uniformly(self, rng: np.random.Generator, count: int) -> PointSample:
        """Sample about `count` points uniformly, labelled or not.

        In a large site they come from a few ground-plan cells, so that they still have neighbours.
        """
        probability = count / max(int(self._counts.sum()), count)
        cell_fraction = max(probability, _MIN_CELL_FRACTION)
        cell_sampler = HashSampler(rng)
        point_sampler = HashSampler(rng)
        samples = []
        for index, (scene, _) in enumerate(self._clouds):
            start = scene.arrays["cell_start"]
            cells = compute_cells(self._select_points(index, start[:-1]).xyz, CELL_VOXELS)
            cells[:, 2] = self._site[index]
            chosen = np.flatnonzero(cell_sampler.select_keys(hash_cells(cells), probability / cell_fraction))
            points = self._select_points(
                index, self._filter_rows(index, concatenate_ranges(start[chosen], np.diff(start)[chosen]))
            )
            samples.append(points.subset(point_sampler.select_keys(points.keys, cell_fraction)))
        sample = _concatenate_samples(samples)
        return sample.subset(_find_unique_voxels(sample))

    def _iterate_neighbours(
        self, site: int, sample: PointSample, radius: int, height_scale: float
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield a scene's index, its unlabelled rows within `radius` of `sample`, and each one's nearest point."""
        sources = np.flatnonzero(self._site[sample.scene] == site)
        octaves = np.concatenate([compute_height_octaves(tile) for tile in self.split_into_tiles(sample)])
        tree = build_tree((sample.xyz + np.outer(octaves, (0, 0, height_scale)))[sources])
        for index in np.flatnonzero(self._site == site).tolist():
            scene, labels = self._clouds[index]
            for chunk in iterate_chunks(len(scene)):
                rows = self._filter_rows(index, chunk.start + np.flatnonzero(labels[chunk] == NO_LABEL))
                xyz = self._compute_xyz(index, rows)
                xyz[:, 2] += height_scale * compute_height_octaves(Tile(scene, rows))
                nearest = query_nearest(tree, xyz, within=radius)[:, 0]
                yield index, rows[nearest >= 0], sources[tree.order[nearest[nearest >= 0]]]

    def _iterate_chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        for index, (scene, _) in enumerate(self._clouds):
            for chunk in iterate_chunks(len(scene)):
                yield index, np.arange(chunk.start, chunk.stop)

    def _filter_rows(self, index: int, rows: np.ndarray) -> np.ndarray:
        """Drop the unlabelled points of neighbouring tiles. A border voxel may have its label in either tile."""
        scene, labels = self._clouds[index]
        tile = Tile(scene, rows)
        is_counted = tile.is_own | (labels[rows] != NO_LABEL)
        return rows[is_counted & (tile.view_counts > 0) if self._seen_only else is_counted]

    def _compute_strata(self, index: int, rows: np.ndarray) -> np.ndarray:
        """Return 2 * label + is_seen for each point."""
        scene, labels = self._clouds[index]
        return 2 * labels[rows].astype(np.int64) + np.minimum(Tile(scene, rows).view_counts, 1)

    def _compute_xyz(self, index: int, rows: np.ndarray) -> np.ndarray:
        scene = self._clouds[index][0]
        xyz = Tile(scene, rows)["grid_xyz"] / scene.summary["voxel"]
        xyz[:, 2] += _SITE_OFFSET_VOXELS * self._site[index]
        return xyz

    def _select_points(self, index: int, rows: np.ndarray) -> PointSample:
        labels = self._clouds[index][1][rows].astype(np.int64)
        return PointSample(np.full(len(rows), index), rows, self._compute_xyz(index, rows), labels, np.ones(len(rows)))


def _concatenate_samples(samples: list[PointSample]) -> PointSample:
    return PointSample(
        *(np.concatenate([getattr(sample, field.name) for sample in samples]) for field in fields(PointSample))
    )


def _find_unique_voxels(sample: PointSample) -> np.ndarray:
    """Adjacent tiles share the voxels on their borders."""
    return find_unique_cells(compute_cells(sample.xyz, 1))[0]
