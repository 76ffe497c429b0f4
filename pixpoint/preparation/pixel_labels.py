"""Pixel labels: projected from the points if a view has no mask, else the mask restricted to the scene's points."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pixpoint.errors import InputError
from pixpoint.formats.images import (
    get_pixel_values,
    limit_image_size,
    read_invalid_pixels,
    read_mask_values,
    resize_mask,
    write_mask,
)
from pixpoint.geometry.views.label_rasterization import rasterize_labels
from pixpoint.geometry.views.projection import compute_camera_distances, compute_pixels_per_unit
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.scene import NO_LABEL, ClassSet, Cloud, Scene, View, mask_labels
from pixpoint.store.arrays import map_arrays
from pixpoint.store.masks import get_projected_mask_path, read_dataset_mask

_MAX_MASK_SIDE = 2560
_RADIUS_SPACINGS = 0.8
_BLANK = np.full((1, 1), NO_LABEL, np.uint8)
NO_MASK = np.empty((0, 0), np.uint8)

# The spacing at each voxel; and per view, the position and radius of the points that only occlude.
FOOTPRINTS = "footprints.h5"


def read_checked_mask(view: View, classes: ClassSet) -> np.ndarray:
    mask = read_dataset_mask(view, classes) if view.mask else NO_MASK
    if view.mask_weights and read_mask_values(view.mask_weights).shape != mask.shape:
        raise InputError(f"{view.mask_weights}: not the size of its mask, {view.mask}.")
    return mask


def compute_footprint_radii(view: View, spacing: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Return the radius, in calibrated pixels, that each point covers."""
    return (_RADIUS_SPACINGS * spacing * compute_pixels_per_unit(view.camera, distance)).astype(np.float32)


@dataclass(frozen=True)
class LabelRasterizer:
    scene: Scene
    cloud: Cloud
    mapped: PreparedScene
    labels: np.ndarray | None  # per voxel
    core: np.ndarray  # per voxel: whether it is the scene's own
    classes: ClassSet
    directory: Path

    @property
    def _shares_masks(self) -> bool:
        """Whether the scene's images may show points of another split, fold or tile."""
        return bool(self.scene.neighbours) or self.cloud.member is not None or self.cloud.core is not None

    def build_mask(self, index: int) -> np.ndarray:
        """Return the mask of view `index`, and write it unless it equals the dataset's."""
        view = self.scene.views[index]
        pairs = self.mapped.get_view_pairs(index)
        voxels = self.mapped.find_pair_points(pairs)
        if view.mask and not self._shares_masks:
            mask = read_checked_mask(view, self.classes)
            if (is_invalid := read_invalid_pixels(view)) is None:
                return mask
            mask = mask_labels(mask, ~resize_mask(is_invalid, (mask.shape[1], mask.shape[0])))
        elif view.mask:
            mask = self._restrict_mask(index, pairs, voxels)
        elif self.labels is not None and self.scene.project_masks:
            usable = self._find_synchronous_points(view, voxels)
            labels = self.labels[voxels[usable]]
            size = limit_image_size((view.camera.width, view.camera.height), _MAX_MASK_SIDE)
            mask = self._rasterize(index, pairs[usable], voxels[usable], labels, size)
        else:
            return NO_MASK
        get_projected_mask_path(self.directory, index).parent.mkdir(exist_ok=True)
        write_mask(get_projected_mask_path(self.directory, index), mask)
        return mask

    def _restrict_mask(self, index: int, pairs: np.ndarray, voxels: np.ndarray) -> np.ndarray:
        """Return the dataset's mask where it shows the scene's core points.

        A footprint extends past an object's edge, so a pixel must also have the same label as the one at the point.
        """
        if not self.core[voxels].any():
            return _BLANK
        mask = read_checked_mask(self.scene.views[index], self.classes)
        point_labels = mask_labels(
            get_pixel_values(mask, self.mapped.arrays["pair_position"][pairs]), self.core[voxels]
        )
        rasterized = self._rasterize(index, pairs, voxels, point_labels, (mask.shape[1], mask.shape[0]))
        return mask_labels(mask, rasterized == mask)

    def _find_synchronous_points(self, view: View, voxels: np.ndarray) -> np.ndarray:
        """Return which points had not moved when the image was taken. `moving` derives from labels: training only."""
        cloud = self.cloud
        if cloud.frames is None:
            return np.ones(len(voxels), bool)
        raw = self.mapped.arrays["raw_index"][voxels]
        is_same_frame = cloud.frames[raw] == view.frame
        if self.scene.split == "train" and cloud.moving is not None:
            return is_same_frame | ~cloud.moving[raw]
        return is_same_frame

    def _rasterize(
        self, index: int, pairs: np.ndarray, voxels: np.ndarray, labels: np.ndarray, size: tuple[int, int]
    ) -> np.ndarray:
        """Points that only occlude take part too, and leave their pixels unlabelled."""
        if (labels == NO_LABEL).all():
            return _BLANK
        view, arrays = self.scene.views[index], self.mapped.arrays
        stored = map_arrays(self.mapped.directory / FOOTPRINTS)
        occluders = slice(*stored["other_start"][index : index + 2])
        world = arrays["xyz"][voxels] + np.array(self.mapped.summary["origin"])
        own_radius = compute_footprint_radii(view, stored["spacing"][voxels], compute_camera_distances(view, world))
        radius = np.concatenate([own_radius, stored["other_radius"][occluders]])
        position = np.concatenate([arrays["pair_position"][pairs], stored["other_position"][occluders]])
        labels = np.pad(labels, (0, len(radius) - len(labels)), constant_values=NO_LABEL)
        return rasterize_labels(position * size, radius * size[0] / view.camera.width, labels, size, view.camera)
