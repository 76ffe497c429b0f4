"""Point labels by a weighted vote of the image masks that show each point."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pixpoint.console import track_progress
from pixpoint.datasets.correspondences import find_correspondences
from pixpoint.errors import InputError
from pixpoint.formats.images import get_pixel_values
from pixpoint.geometry.threads import map_in_threads
from pixpoint.geometry.views.projection import compute_pixels_per_unit
from pixpoint.geometry.views.visibility import Surface
from pixpoint.paging import allocate_zeros, iterate_chunks
from pixpoint.scene import NO_LABEL, View

_MAX_ID_COUNT = 1024
_UNLABELLED_IDS = (NO_LABEL, 65535)

_VotesById = dict[int, tuple[np.ndarray, np.ndarray]]  # mask id: tree rows and their weights


class MaskVotes(NamedTuple):
    """One row per point, in the order of `surface.tree`."""

    label: np.ndarray  # the mask id with the largest weight, or NO_LABEL
    confidence: np.ndarray  # its fraction of the point's total weight
    view_count: np.ndarray


def vote_masks(
    surface: Surface, views: Sequence[View], read_mask: Callable[[View], np.ndarray], max_distance: float | None = None
) -> MaskVotes:
    """Each view votes for the mask id at each visible point, weighted by the mask's pixels per unit length there."""

    def collect_votes(view: View) -> tuple[np.ndarray, _VotesById]:
        visible = find_correspondences(surface, view, max_distance)
        if view.mask is None:
            return visible.row, {}
        mask = read_mask(view)
        ids = get_pixel_values(mask, visible.uv / np.array([view.camera.width, view.camera.height], np.float32))
        weights = compute_pixels_per_unit(view.camera, visible.distance) * mask.shape[1] / view.camera.width
        unique_ids = np.setdiff1d(ids, _UNLABELLED_IDS)[: _MAX_ID_COUNT + 1].tolist()
        if min(unique_ids, default=0) < 0:
            raise InputError(f"{view.mask}: not a mask of class ids, which are non-negative integers.")
        selections = ((mask_id, ids == mask_id) for mask_id in unique_ids)
        return visible.row, {mask_id: (visible.row[has_id], weights[has_id]) for mask_id, has_id in selections}

    point_count = len(surface.tree.xyz)
    view_count = allocate_zeros(point_count, np.int32)
    totals: dict[int, np.ndarray] = {}
    view_votes = track_progress(map_in_threads(collect_votes, views), "Mapping", len(views))
    for view, (visible_rows, votes) in zip(views, view_votes, strict=True):
        view_count[visible_rows] += 1
        if len(totals.keys() | votes.keys()) > _MAX_ID_COUNT:
            raise InputError(f"{view.mask}: the masks have over {_MAX_ID_COUNT} different ids. Expected class ids.")
        for mask_id, (rows, weights) in votes.items():
            if mask_id not in totals:
                totals[mask_id] = allocate_zeros(point_count, np.float32)
            totals[mask_id][rows] += weights
    return MaskVotes(*_select_labels(totals, point_count), view_count)


def _select_labels(totals: dict[int, np.ndarray], point_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's label and confidence. The lowest id wins a tie."""
    label = allocate_zeros(point_count, np.min_scalar_type(max([NO_LABEL, *totals])))
    confidence = allocate_zeros(point_count, np.float32)
    for chunk in iterate_chunks(point_count):
        label[chunk] = NO_LABEL
        best, total = np.zeros((2, chunk.stop - chunk.start), np.float32)
        for mask_id in sorted(totals):
            weights = totals[mask_id][chunk]
            label[chunk][weights > best] = mask_id
            best, total = np.maximum(best, weights), total + weights
        confidence[chunk] = best / np.maximum(total, 1e-30)
    return label, confidence
