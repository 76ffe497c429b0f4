"""Random samples of the prepared training scenes, with their labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pixpoint.errors import InputError
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.tiles import PreparedScene, Tile
from pixpoint.sampling.label_fraction import withhold_labels
from pixpoint.scene import NO_LABEL, ClassSet
from pixpoint.store.image_cache import cache_image

_CANDIDATES_PER_POINT = 8  # for class-balanced resampling
_CENTRE_CANDIDATES = 4096
_RARE_FREQUENCY = 0.2  # a class is rare below this fraction of the mean class size

LabelledTile = tuple[Tile, np.ndarray]


class LabelledImage(NamedTuple):
    pixels: np.ndarray  # (height, width, 3) uint8
    mask: np.ndarray  # (height, width) class indices
    tile: Tile  # an empty tile of its scene
    view: int


class TrainingData:
    """With `balance` 1, every class is sampled equally often; with 0, every voxel or pixel."""

    def __init__(self, scenes: Sequence[LabelledScene], pixel_classes: ClassSet) -> None:
        self._scenes = list(scenes)
        self._pixel_classes = pixel_classes
        self._clouds = [scene for scene in scenes if len(scene) and "voxel_counts" in scene.summary]
        self._counts: dict[str, np.ndarray] = {}

    def restrict_labels(self, fraction: float, seed: int) -> "TrainingData":
        """Return the same scenes with `fraction` of their labels."""
        if fraction == 1:
            return self
        return TrainingData([withhold_labels(scene, fraction, seed) for scene in self._scenes], self._pixel_classes)

    def counts(self, unit: str) -> np.ndarray:
        """Return the number of labels per class. `unit` is "voxel", "seen" (voxels) or "pixel"."""
        if unit not in self._counts:  # every batch needs them, and there may be thousands of scenes
            key = f"{unit}_counts"
            self._counts[unit] = np.sum([scene.summary[key] for scene in self._scenes if key in scene.summary], axis=0)
        return self._counts[unit].copy()

    def count_withheld_labels(self, unit: str) -> int:
        """Return the number of labels that `restrict_labels` removed. `unit` is "voxel" or "seen"."""
        return sum(scene.summary.get(f"withheld_{unit}_count", 0) for scene in self._clouds)

    def compute_class_weights(self, unit: str, balance: float) -> np.ndarray:
        """Return the sampling weight of each label value, which is 0 for NO_LABEL."""
        weights = np.maximum(self.counts(unit), 1) ** -float(balance)
        return np.pad(weights, (0, NO_LABEL + 1 - len(weights)))

    def cylinder(self, rng: np.random.Generator, radius: float, balance: float) -> LabelledTile:
        """Sample a vertical cylinder around a labelled point."""
        label = _sample_class(rng, self._voxel_counts.sum(axis=0), balance, "labelled point")
        return self._sample_class_cylinder(rng, label, radius)

    def sample_rare_instances(self, rng: np.random.Generator, count: int, radius: float) -> list[LabelledTile]:
        """Sample `count` times the points of a rare class within `radius` of one of them. Empty if no class is rare."""
        totals = self._voxel_counts.sum(axis=0)
        rare_classes = np.flatnonzero((totals > 0) & (totals < _RARE_FREQUENCY * totals[totals > 0].mean()))
        instances = []
        for label in rng.choice(rare_classes, count if len(rare_classes) else 0):
            tile, labels = self._sample_class_cylinder(rng, label, radius)
            instances.append((tile.subset(labels == label), labels[labels == label]))
        return instances

    def sample_unlabelled_cylinder(self, rng: np.random.Generator, radius: float) -> LabelledTile:
        """Sample a cylinder around a seen point of any scene, labelled or not. All its labels are NO_LABEL."""
        scene = self._scenes[_sample_index(rng, self._pair_counts, "point that a camera sees")].unlabelled
        (centre,) = scene.find_pair_points(rng.integers(scene.summary["pairs"], size=1))
        tile = scene.cylinder(scene.arrays["xyz"][centre], radius)
        return tile, np.full(len(tile), NO_LABEL, np.uint8)

    def sample_independent_points(self, rng: np.random.Generator, count: int, balance: float) -> LabelledTile:
        """Sample labelled points from all over one scene, with the class frequencies of `cylinder`'s centres."""
        counts = self._voxel_counts
        weights = counts * np.maximum(counts.sum(axis=0), 1) ** -balance
        index = _sample_index(rng, weights.sum(axis=1), "labelled point")
        scene = self._clouds[index]
        classes = rng.choice(counts.shape[1], count, p=weights[index] / weights[index].sum())
        start = scene.label_arrays["class_start"]
        return _select_points(scene, scene.label_arrays["by_class"][rng.integers(start[classes], start[classes + 1])])

    def seen_points(self, rng: np.random.Generator, count: int, balance: float = 0) -> LabelledTile:
        """Sample labelled, seen points of one scene."""
        scene, rows = self._sample_seen_rows(rng, count * _CANDIDATES_PER_POINT if balance else count)
        if balance:
            weights = self.compute_class_weights("seen", balance)[scene.label_arrays["labels"][rows]]
            rows = rng.choice(rows, count, p=weights / weights.sum())
        return _select_points(scene, rows)

    def sample_seen_cylinder(self, rng: np.random.Generator, radius: float, balance: float) -> LabelledTile:
        """Sample a cylinder around a labelled, seen point."""
        scene, rows = self._sample_seen_rows(rng, _CENTRE_CANDIDATES)
        weights = self.compute_class_weights("seen", balance)[scene.label_arrays["labels"][rows]]
        return _select_cylinder(scene, rows[_sample_index(rng, weights, "labelled point")], radius)

    def sample_seen_patch(self, rng: np.random.Generator, radius: float, count: int, balance: float) -> LabelledTile:
        """Sample `count` labelled, seen points of one cylinder, which are close enough to share an image crop."""
        tile, labels = self.sample_seen_cylinder(rng, radius, balance)
        weights = self.compute_class_weights("seen", balance)[labels] * (tile.view_counts > 0)
        indices = np.sort(rng.choice(len(tile), count, p=weights / weights.sum()))
        return tile.subset(indices), labels[indices]

    def list_point_labels(self) -> list[tuple[PreparedScene, np.ndarray]]:
        """Return each labelled cloud, with the label of each of its points."""
        return [(scene.unlabelled, scene.label_arrays["labels"]) for scene in self._clouds]

    def list_empty_tiles(self) -> list[Tile]:
        """Return an empty tile of each labelled cloud, for work that is done once per scene."""
        return [_make_empty_tile(scene) for scene in self._clouds]

    def list_mapped_views(self, include_unlabelled: bool = False) -> list[tuple[Tile, int]]:
        """Return every view that sees a point of a labelled cloud, or of any, with an empty tile of its scene."""
        return [
            (_make_empty_tile(scene), view)
            for scene in (filter(len, self._scenes) if include_unlabelled else self._clouds)
            for view in np.flatnonzero(np.diff(scene.arrays["view_start"])).tolist()
        ]

    def list_masked_views(self) -> list[tuple[Tile, int]]:
        """Return every view that has pixel labels, with an empty tile of its scene."""
        return [(_make_empty_tile(scene), view) for scene, view in self._masked_views]

    def sample_pixel_class(self, rng: np.random.Generator, balance: float) -> int:
        return _sample_class(rng, self._pixel_counts.sum(axis=0), balance, "image with a labelled pixel")

    def sample_image(self, rng: np.random.Generator, max_side: int | None, label: int | None = None) -> LabelledImage:
        """Sample an image and its mask: uniformly, or in proportion to its scene's pixels of `label`."""
        weights = np.ones(len(self._masked_views)) if label is None else self._pixel_counts[:, label]
        scene, view = self._masked_views[_sample_index(rng, weights, "image with a labelled pixel")]
        image = scene.photograph(view, max_side)
        size = image.shape[1], image.shape[0]
        mask = cache_image((scene.labels, view, max_side, "mask"), lambda: scene.mask(view, self._pixel_classes, size))
        return LabelledImage(image, mask, _make_empty_tile(scene), view)

    def _sample_class_cylinder(self, rng: np.random.Generator, label: int, radius: float) -> LabelledTile:
        scene = self._clouds[_sample_index(rng, self._voxel_counts[:, label], "labelled point")]
        start, stop = scene.label_arrays["class_start"][label : label + 2]
        return _select_cylinder(scene, scene.label_arrays["by_class"][rng.integers(start, stop)], radius)

    def _sample_seen_rows(self, rng: np.random.Generator, count: int) -> tuple[LabelledScene, np.ndarray]:
        scene = self._clouds[_sample_index(rng, self._seen_counts, "labelled point that a camera sees")]
        seen = scene.label_arrays["seen"]
        return scene, np.sort(seen[rng.integers(len(seen), size=count)])

    @cached_property
    def _masked_views(self) -> list[tuple[LabelledScene, int]]:
        return [(scene, view) for scene in self._scenes for view in scene.summary["masked_views"]]

    @cached_property
    def _pixel_counts(self) -> np.ndarray:
        """(masked views, classes): a scene's counts, divided equally among its views."""
        summaries = (scene.summary for scene, _ in self._masked_views)
        return np.array([np.divide(summary["pixel_counts"], len(summary["masked_views"])) for summary in summaries])

    @cached_property
    def _voxel_counts(self) -> np.ndarray:
        return np.array([scene.summary["voxel_counts"] for scene in self._clouds] or [[0]], float)

    @cached_property
    def _seen_counts(self) -> np.ndarray:
        return np.array([sum(scene.summary["seen_counts"]) for scene in self._clouds], float)

    @cached_property
    def _pair_counts(self) -> np.ndarray:
        return np.array([scene.summary["pairs"] for scene in self._scenes], float)


def _make_empty_tile(scene: LabelledScene) -> Tile:
    return Tile(scene.unlabelled, np.empty(0, int))


def _select_points(scene: LabelledScene, rows: np.ndarray) -> LabelledTile:
    rows = np.sort(rows)
    return Tile(scene.unlabelled, rows), scene.label_arrays["labels"][rows]


def _select_cylinder(scene: LabelledScene, centre_row: int, radius: float) -> LabelledTile:
    tile = scene.unlabelled.cylinder(scene.arrays["xyz"][centre_row], radius)
    return tile, scene.label_arrays["labels"][tile.rows]


def _sample_class(rng: np.random.Generator, counts: np.ndarray, balance: float, description: str) -> int:
    return _sample_index(rng, np.where(counts > 0, counts ** (1 - balance), 0), description)


def _sample_index(rng: np.random.Generator, weights: np.ndarray, description: str) -> int:
    if not weights.any():
        raise InputError(f"The training scenes have no {description}.")
    return int(rng.choice(len(weights), p=weights / weights.sum()))
