"""The setting `label_fraction`: a training scene keeps the labels of some of its ground-plan cells.

Random single points would cover every object at almost any fraction. A seed orders the cells, so all methods get the
same labels, and those of a smaller fraction are a subset of those of a larger one.
"""

import zlib
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from pixpoint.formats.images import get_pixel_indices, limit_image_size, resize_mask
from pixpoint.geometry.cells import compute_columns
from pixpoint.geometry.hash_sampling import HashSampler, hash_cells
from pixpoint.paging import map_chunks
from pixpoint.preparation.labelled_scene import LabelledScene, write_training_labels
from pixpoint.scene import NO_LABEL, ClassSet, mask_labels
from pixpoint.store.files import build_once, read_json, write_json
from pixpoint.store.keys import hash_module, hash_values
from pixpoint.store.masks import Size

_LOOKUP_SIDE = 512  # pixels: the resolution at which a mask's pixels are assigned to their nearest projected point


@dataclass(frozen=True, eq=False, kw_only=True)
class _PartlyLabelledScene(LabelledScene):
    source: LabelledScene
    fraction: float
    seed: int

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.source.summary | read_json(self.labels / "summary.json")

    def mask(self, view: int, classes: ClassSet, size: Size = None) -> np.ndarray:
        """A pixel keeps its label if its nearest projected point does. An image without points is kept whole or not."""
        mask = self.source.mask(view, classes, size)
        pairs = self.get_view_pairs(view) if "voxel_counts" in self.summary else np.empty(0, int)
        if not len(pairs):
            is_kept = np.random.default_rng([self.seed, _hash_site(self.source), view]).random() < self.fraction
            return mask if is_kept else np.full_like(mask, NO_LABEL)
        size = mask.shape[1], mask.shape[0]
        shape = limit_image_size(size, _LOOKUP_SIDE)[::-1]
        columns, rows = get_pixel_indices(self.arrays["pair_position"][pairs], shape).T
        states = np.full(shape, -1, np.int8)
        states[rows, columns] = self.label_arrays["labels"][self.find_pair_points(pairs)] != NO_LABEL
        nearest = distance_transform_edt(states < 0, return_distances=False, return_indices=True)
        return mask_labels(mask, resize_mask(states[tuple(nearest)] > 0, size))


def withhold_labels(scene: LabelledScene, fraction: float, seed: int) -> LabelledScene:
    """Return `scene` with about `fraction` of its labelled voxels, and at least one cell of them."""
    directory = scene.labels / f"fraction-{hash_values(fraction, seed, hash_module(__name__))}"
    build_once(directory, partial(_write_remaining_labels, scene, fraction, seed))
    values = {field.name: getattr(scene, field.name) for field in fields(LabelledScene)}
    values["labels"] = directory
    return _PartlyLabelledScene(**values, source=scene, fraction=fraction, seed=seed)


def _write_remaining_labels(scene: LabelledScene, fraction: float, seed: int, directory: Path) -> None:
    summary: dict[str, Any] = {}
    if len(scene) and "voxel_counts" in scene.summary:
        labels, start = scene.label_arrays["labels"], scene.arrays["cell_start"]
        cells = compute_columns(scene.arrays["grid_xyz"][start[:-1]], scene.summary["cell"])
        cells[:, 2] = _hash_site(scene)
        order = np.argsort(HashSampler(np.random.default_rng(seed)).hash_keys(hash_cells(cells)), kind="stable")
        counts = np.add.reduceat(labels != NO_LABEL, start[:-1], dtype=np.int64)[order]
        preceding = np.cumsum(counts) - counts
        is_kept = np.zeros(len(cells), bool)
        is_kept[order] = (preceding + counts / 2 <= fraction * counts.sum()) | (preceding == 0)
        labels = map_chunks(mask_labels, labels, np.repeat(is_kept, np.diff(start)))
        summary = write_training_labels(labels, scene.view_counts > 0, len(scene.summary["voxel_counts"]), directory)
        for unit in ("voxel", "seen"):
            summary[f"withheld_{unit}_count"] = sum(scene.summary[f"{unit}_counts"]) - sum(summary[f"{unit}_counts"])
    write_json(directory / "summary.json", summary)


def _hash_site(scene: LabelledScene) -> int:
    """Sites may have separate coordinate frames, whose equal cells must be independent."""
    return zlib.crc32(str(scene.summary.get("site", scene.name)).encode())
