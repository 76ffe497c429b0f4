"""Selects the image crops that contain a tile's projected points."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch

from pixpoint.formats.images import limit_image_size
from pixpoint.geometry.regions import compute_bounding_box, is_within_box
from pixpoint.models.sparse.batches import CorrespondenceBatch, CropBatch
from pixpoint.preparation.tiles import Tile, TilePairs
from pixpoint.sampling.camera_augmentation import drop_cameras, perturb_projections
from pixpoint.sampling.image_crops import ImageCrop, MapReader, collate_crops, compute_window_starts, get_image_size
from pixpoint.sampling.views import group_by_view

_MARGIN_PIXELS = 8  # pixels between a crop's points and its edge
_CONDITION_NOISE = 0.003
_MAX_CONDITION_NOISE = 0.01
_MAX_CANDIDATE_VIEWS = 24


class CropSettings(Protocol):
    image_side: int | None
    crop: tuple[int, int]
    min_crop: int
    pixel_budget: int
    colour_jitter: float
    pose_noise: float
    camera_dropout: float


@dataclass(frozen=True)
class MappedCrop:
    """An image crop, and the point-pixel pairs inside it."""

    crop: ImageCrop
    xy: np.ndarray  # (pairs, 2) pixels in the crop
    point: np.ndarray  # (pairs,)
    conditions: np.ndarray  # (pairs, 8)


class _CropBox(NamedTuple):
    corner: np.ndarray  # (2,) in pixels, x first
    size: np.ndarray
    is_inside: np.ndarray  # (pairs,) bool
    xy: np.ndarray  # of the pairs inside, relative to the corner


@dataclass(frozen=True)
class _CandidateView:
    """A view of a tile. Its crop can be computed from the camera's size, without decoding the image."""

    tile: Tile
    view: int
    pairs: TilePairs
    position: np.ndarray
    anchor: int  # the pair that the crop is centred on if it cannot contain all

    def estimate_box(self, settings: CropSettings) -> _CropBox:
        camera = self.tile.view(self.view).camera
        image_size = limit_image_size((camera.width, camera.height), settings.image_side)
        return self._compute_box(np.array(image_size), settings)

    def extract_crop(self, settings: CropSettings) -> MappedCrop:
        image = self.tile.photograph(self.view, settings.image_side)
        box = self._compute_box(get_image_size(image), settings)
        pairs = self.pairs.subset(box.is_inside)
        crop = ImageCrop.from_image(self.tile, self.view, image, box.corner, box.size)
        return MappedCrop(crop, box.xy, pairs.point, pairs["conditions"])

    def _compute_box(self, image_size: np.ndarray, settings: CropSettings) -> _CropBox:
        xy = np.minimum(self.position * image_size, image_size - 1e-3)
        roll = np.zeros(2, int)  # a panorama is rolled to centre the anchor, far from the seam
        if self.tile.view(self.view).camera.wraps:
            roll[0] = int(xy[self.anchor, 0]) - image_size[0] // 2
            xy = (xy - roll) % image_size
        low, high = compute_bounding_box(xy)
        extent = high - low + 2 * _MARGIN_PIXELS
        size = _choose_crop_size(settings.min_crop, extent, np.minimum(settings.crop, image_size))
        centre = np.where(extent <= size, (low + high) / 2, xy[self.anchor])
        corner = np.clip(np.ceil(centre - size / 2 - 0.5).astype(int), 0, image_size - size)
        is_inside = is_within_box(xy, corner, corner + size)
        return _CropBox(corner + roll, size, is_inside, xy[is_inside] - corner)


def _choose_crop_size(min_side: int, extent: np.ndarray, max_size: np.ndarray) -> np.ndarray:
    """Double the width and the height alternately, so that crops have few distinct sizes."""
    size = np.minimum(min_side, max_size)
    while (size < np.minimum(extent, max_size)).any():
        axis = np.argmin(np.where(size < max_size, size, np.inf))
        size[axis] = min(2 * size[axis], max_size[axis])
    return size


def sample_crops_within_budget(
    tile: Tile, settings: CropSettings, rng: np.random.Generator, augment: bool
) -> Iterator[MappedCrop]:
    """Sample crops as DeepViewAgg does, favouring large ones and those with points that no earlier crop contains."""
    candidates = _sample_candidate_views(tile, settings, rng, augment)
    boxes = [candidate.estimate_box(settings) for candidate in candidates]
    crop_points = [candidate.pairs.point[box.is_inside] for candidate, box in zip(candidates, boxes, strict=True)]
    areas = np.array([box.size.prod() for box in boxes])
    is_covered = np.zeros(len(tile), bool)
    fits_budget = np.ones(len(candidates), bool)
    budget = settings.pixel_budget
    while fits_budget.any():
        new_counts = np.array([np.count_nonzero(~is_covered[points]) for points in crop_points])
        weights = np.where(fits_budget, areas / areas.max() + 2 * new_counts / (new_counts.max() + 1), 0)
        chosen = rng.choice(len(candidates), p=weights / weights.sum())
        mapped = candidates[chosen].extract_crop(settings)
        yield mapped
        budget -= get_image_size(mapped.crop.pixels).prod()
        is_covered[mapped.point] = True
        fits_budget[chosen] = False
        fits_budget &= areas <= budget


def _sample_candidate_views(
    tile: Tile, settings: CropSettings, rng: np.random.Generator, augment: bool
) -> list[_CandidateView]:
    pairs = drop_cameras(tile.pairs(), settings.camera_dropout, rng) if augment else tile.pairs()
    views = group_by_view(pairs)
    if len(views) > _MAX_CANDIDATE_VIEWS:
        sizes = np.array([len(rows) for _, rows in views])
        views = [views[n] for n in rng.choice(len(views), _MAX_CANDIDATE_VIEWS, replace=False, p=sizes / sizes.sum())]
    candidates = []
    for view, rows in views:
        view_pairs = pairs.subset(rows)
        position = perturb_projections(
            view_pairs["position"], tile.view(view).camera, settings.pose_noise if augment else 0, rng
        )
        candidates.append(_CandidateView(tile, view, view_pairs, position, int(rng.integers(len(view_pairs)))))
    return candidates


def augment_crop(mapped: MappedCrop, settings: CropSettings, rng: np.random.Generator) -> MappedCrop:
    noise = rng.normal(0, _CONDITION_NOISE, mapped.conditions.shape).clip(-_MAX_CONDITION_NOISE, _MAX_CONDITION_NOISE)
    crop = mapped.crop.jitter_colours(settings.colour_jitter, rng)
    xy = mapped.xy
    if rng.random() < 0.5:
        crop = crop.mirror()
        xy = xy * (-1, 1) + (crop.pixels.shape[1], 0)
    return replace(mapped, crop=crop, xy=xy, conditions=mapped.conditions + noise)


def collate_mapped_crops(crops: Sequence[MappedCrop], read_tokens: MapReader | None) -> CorrespondenceBatch | None:
    """Group `crops` by size, so that each group is one batch of the encoder."""
    by_size = defaultdict(list)
    for mapped in crops:
        if len(mapped.point):
            by_size[mapped.crop.pixels.shape].append(mapped)
    if not by_size:
        return None
    batches = [
        CropBatch(
            collate_crops([mapped.crop for mapped in group], read_tokens),
            torch.from_numpy(np.repeat(np.arange(len(group)), [len(mapped.xy) for mapped in group])),
            torch.from_numpy(np.concatenate([mapped.xy for mapped in group])).float(),
        )
        for group in by_size.values()
    ]
    ordered = [mapped for group in by_size.values() for mapped in group]
    rows, point_index = np.unique(np.concatenate([mapped.point for mapped in ordered]), return_inverse=True)
    conditions = torch.from_numpy(np.concatenate([mapped.conditions for mapped in ordered])).float()
    return CorrespondenceBatch(batches, conditions, torch.from_numpy(point_index), torch.from_numpy(rows).long())


def iterate_windows(
    tile: Tile, view: int, image: np.ndarray, position: np.ndarray, side: int
) -> Iterator[tuple[ImageCrop, np.ndarray, np.ndarray]]:
    """Yield windows on a fixed grid, each with the mask of the positions nearest its centre, and their pixels in it."""
    image_size = get_image_size(image)
    size = np.minimum(image_size, side)
    xy = position * image_size
    lefts, tops = (compute_window_starts(length, side) for length in image_size)
    column = np.abs(xy[:, :1] - lefts - size[0] / 2).argmin(axis=1)
    row = np.abs(xy[:, 1:] - tops - size[1] / 2).argmin(axis=1)
    window = row * len(lefts) + column
    for index in np.unique(window):
        corner = np.array([lefts[index % len(lefts)], tops[index // len(lefts)]])
        is_inside = window == index
        yield ImageCrop.from_image(tile, view, image, corner, size), is_inside, xy[is_inside] - corner
