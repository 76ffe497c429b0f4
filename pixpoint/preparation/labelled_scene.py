"""A prepared scene with access to its labels. Runners hold these; methods only get `unlabelled`."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from pixpoint.geometry.cells import compute_group_starts, sort_rows_by_group
from pixpoint.paging import count_values, find_rows, map_chunks
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.scene import NO_LABEL, ClassSet, Scene, View, mask_labels
from pixpoint.store.arrays import map_arrays, write_arrays
from pixpoint.store.files import read_json
from pixpoint.store.masks import Size, read_class_mask

_TRAINING_FILE = "training.h5"


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledScene(PreparedScene):
    labels: Path  # the directory of its point labels, projected masks and class counts
    views_with_masks: tuple[View, ...]

    @classmethod
    def from_directory(cls, directory: Path, scene: Scene) -> Self:
        """Return the scene that is, or will be, prepared in `directory`."""
        views = tuple(replace(view, mask=None, mask_weights=None) for view in scene.views)
        return cls(scene.name, directory / "inputs", views, labels=directory / "labels", views_with_masks=scene.views)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.unlabelled.summary | read_json(self.labels / "summary.json")

    @cached_property
    def unlabelled(self) -> PreparedScene:
        return PreparedScene(*(getattr(self, field.name) for field in fields(PreparedScene)))

    @property
    def label_arrays(self) -> dict[str, np.ndarray]:
        """The arrays of `write_training_labels`. Only a training scene has them."""
        return map_arrays(self.labels / _TRAINING_FILE)

    def mask(self, view: int, classes: ClassSet, size: Size = None) -> np.ndarray:
        """Return (height, width) class indices."""
        return read_class_mask(self.labels, view, self.views_with_masks[view], classes, size)


def write_training_labels(labels: np.ndarray, is_seen: np.ndarray, class_count: int, directory: Path) -> dict[str, Any]:
    """Write the voxels' labels, with indices for sampling by class and by visibility. Return the counts per class."""
    class_start = compute_group_starts(labels, NO_LABEL + 1)
    seen_labels = map_chunks(mask_labels, labels, is_seen)
    arrays = {
        "labels": labels,
        "class_start": class_start,
        "by_class": sort_rows_by_group(labels, class_start, np.int32),
        "seen": find_rows(lambda chunk: chunk != NO_LABEL, seen_labels),
    }
    write_arrays(directory / _TRAINING_FILE, arrays)
    return {
        "voxel_counts": count_values(labels, class_count).tolist(),
        "seen_counts": count_values(seen_labels, class_count).tolist(),
    }
