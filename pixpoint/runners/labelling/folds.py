"""The subsets of a survey's labels that the models of `label` train on.

A held-out label should lie about as far from the training labels as an unlabelled point does (Milà et al., 2022). If it
is nearer, scores are optimistic; if farther, the calibrated confidence is too low. So that distance sets the cell size
of a spatial cross-validation. Sites with too few labelled cells get the regions of `run`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, product

import numpy as np
from scipy.spatial import KDTree

from pixpoint.datasets.holdout_regions import HoldoutRegion, LabelDistribution, assign_folds
from pixpoint.geometry.cells import compute_cells
from pixpoint.geometry.hash_sampling import compute_thresholds, hash_cells
from pixpoint.geometry.voxels import compute_majority_labels
from pixpoint.paging import allocate_zeros, count_values, find_rows, map_chunks
from pixpoint.preparation.scales import round_size
from pixpoint.preparation.tiles import Tile
from pixpoint.runners.labelling.workspace import SiteTile
from pixpoint.scene import NO_LABEL, Cloud

FOLD_COUNT = 3
_DISTANCE_SAMPLE_SIZE = 2000  # points per site
_MIN_LABELLED_CELLS = 12
_BUFFER_FRACTION = 0.25  # of the median distance to a label


@dataclass(frozen=True)
class GridRegion:
    """Every third cell of a grid in the ground plan. It has the interface of HoldoutRegion."""

    cell_size: float
    fold: int
    buffer: float

    def is_held_out(self, xyz: np.ndarray) -> np.ndarray:
        cells = map_chunks(lambda chunk: compute_cells(chunk[:, :2], self.cell_size).sum(axis=1), xyz)
        return cells % FOLD_COUNT == self.fold

    def is_trainable(self, xyz: np.ndarray) -> np.ndarray:
        offsets = product((-self.buffer, 0, self.buffer), repeat=2)
        return ~np.any([self.is_held_out(xyz[:, :2] + offset) for offset in offsets], axis=0)


@dataclass(frozen=True)
class LabelSubset:
    """All labels but those of `excluded_points` and those in `held_out_regions`. Both map from tile indices."""

    excluded_points: Mapping[int, list[int]] = field(default_factory=dict)
    held_out_regions: Mapping[int, HoldoutRegion | GridRegion] = field(default_factory=dict)

    def load_voxel_labels(self, tile_index: int, tile: SiteTile) -> np.ndarray:
        labels = tile.voxel_labels
        if tile_index in self.excluded_points:
            point_labels = _clear_labels(tile.point_labels, np.array(self.excluded_points[tile_index]))
            labels = compute_majority_labels(point_labels, tile.voxel_of_point, len(labels))
        if tile_index in self.held_out_regions:
            voxels = _find_labelled(labels)
            is_kept = self.held_out_regions[tile_index].is_trainable(tile.get_voxel_positions(voxels))
            labels = _clear_labels(labels, voxels[~is_kept])
        return labels

    def count_labels(self, tiles: Sequence[SiteTile]) -> np.ndarray:
        """Return the number of labelled voxels for each class index below NO_LABEL."""
        return np.sum([count_values(self.load_voxel_labels(*item), NO_LABEL) for item in enumerate(tiles)], axis=0)


def make_folds(tiles: Sequence[SiteTile], subset: LabelSubset, buffer: float | None) -> list[LabelSubset]:
    """Split `subset`. A fold is left out unless it trains on two classes, and holds out a label of one of them."""
    regions: list[dict[int, HoldoutRegion | GridRegion]] = [{} for _ in range(FOLD_COUNT)]
    for _, group in groupby(enumerate(tiles), lambda item: item[1].site.name):
        site_tiles = dict(group)
        probability = _DISTANCE_SAMPLE_SIZE / sum(tile.point_count for tile in site_tiles.values())
        distributions, unlabelled_xyz = {}, []
        for index, tile in site_tiles.items():
            labels = subset.load_voxel_labels(index, tile)
            if len(voxels := _find_labelled(labels)):
                distributions[index] = LabelDistribution.from_cloud(
                    Cloud(tile.get_voxel_positions(voxels), labels[voxels])
                )
            sample = _sample_voxels(tile, probability)
            unlabelled_xyz.append(tile.get_voxel_positions(sample[labels[sample] == NO_LABEL]))
        if distributions:
            distribution = LabelDistribution.merge(list(distributions.values()))
            for fold, region in enumerate(_choose_regions(distribution, np.concatenate(unlabelled_xyz), buffer)):
                regions[fold] |= dict.fromkeys(distributions, region)
    folds = [replace(subset, held_out_regions=fold_regions) for fold_regions in regions]
    return [fold for fold in folds if _is_scorable(fold, subset, tiles)]


def _choose_regions(
    labelled: LabelDistribution, unlabelled_xyz: np.ndarray, buffer: float | None
) -> Sequence[HoldoutRegion | GridRegion]:
    # The model of a mostly labelled site is meant for other sites, so the distance to its labels is irrelevant.
    if len(unlabelled_xyz) > _DISTANCE_SAMPLE_SIZE / 2:
        distance = round_size(float(np.median(KDTree(labelled.xy).query(unlabelled_xyz[:, :2])[0])))
        cell_size = max(2 * distance, 4 * (buffer or 0))
        if cell_size and len(np.unique(compute_cells(labelled.xy, cell_size), axis=0)) >= _MIN_LABELLED_CELLS:
            buffer = _BUFFER_FRACTION * distance if buffer is None else buffer
            return [GridRegion(cell_size, fold, buffer) for fold in range(FOLD_COUNT)]
    return assign_folds(labelled, FOLD_COUNT, buffer)


def _is_scorable(fold: LabelSubset, subset: LabelSubset, tiles: Sequence[SiteTile]) -> bool:
    trained_classes = np.flatnonzero(fold.count_labels(tiles))
    for index, region in fold.held_out_regions.items():
        labels = subset.load_voxel_labels(index, tiles[index])
        voxels = find_rows(lambda chunk: np.isin(chunk, trained_classes), labels)
        if len(voxels) and region.is_held_out(tiles[index].get_voxel_positions(voxels)).any():
            return len(trained_classes) > 1
    return False


def _sample_voxels(tile: SiteTile, probability: float) -> np.ndarray:
    """Return the voxels of a point sample. It hashes their positions, so it does not depend on the tiling."""
    scene = tile.prepared

    def is_sampled(xyz: np.ndarray, point_counts: np.ndarray) -> np.ndarray:
        return hash_cells(compute_cells(xyz, scene.summary["voxel"])) < compute_thresholds(probability * point_counts)

    point_counts = count_values(scene.arrays["voxel_of_raw"], len(scene))  # with the points of adjacent tiles
    voxels = find_rows(is_sampled, scene.arrays["grid_xyz"], point_counts)
    return voxels[Tile(scene, voxels).is_own]


def _find_labelled(labels: np.ndarray) -> np.ndarray:
    return find_rows(lambda chunk: chunk != NO_LABEL, labels)


def _clear_labels(labels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    result = allocate_zeros(len(labels), np.uint8)
    result[:] = labels
    result[indices] = NO_LABEL
    return result
