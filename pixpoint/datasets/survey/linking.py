"""Finds the scenes of a dataset.yaml that are listed separately but belong to one site."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np

from pixpoint.datasets.survey.tiles import compute_site_box
from pixpoint.errors import InputError
from pixpoint.scene import Neighbour, View

_ADJACENCY_TOLERANCE = 0.25  # the largest gap and overlap of adjacent clouds, as a fraction of the smaller one


def find_linked_scenes(clouds: Sequence[Sequence[Neighbour]], views: Sequence[Sequence[View]]) -> list[list[int]]:
    """Return for each scene the indices of the others that share its frame, and may appear in its images.

    That holds if they share an image and its pose. Masks can leak labels, so a scene with masks is also linked to
    adjacent clouds. Clouds that mostly overlap are taken to be different sites in local frames.
    """
    links: list[set[int]] = [set() for _ in clouds]
    views_by_pose = defaultdict(list)
    for index, scene_views in enumerate(views):
        for view in scene_views:
            views_by_pose[*view.centre.round(3).tolist(), *view.rotation.round(4).ravel().tolist()].append(
                (index, view)
            )
    for group in views_by_pose.values():
        for (first, first_view), (second, second_view) in combinations(group, 2):
            if first != second and second not in links[first] and _have_same_image(first_view, second_view):
                links[first].add(second)
                links[second].add(first)
    with_masks = [index for index, scene_views in enumerate(views) if any(view.mask for view in scene_views)]
    boxes = {}
    for index, tiles in enumerate(clouds if with_masks and len(clouds) > 1 else []):
        with suppress(InputError):  # Preparation reports it, with all other damaged files.
            boxes[index] = compute_site_box(tiles, excludes_outliers=True)[:, :2]
    for index in boxes.keys() & with_masks:
        links[index] |= {other for other, box in boxes.items() if _are_adjacent(boxes[index], box)}
    return [sorted(others - {index}) for index, others in enumerate(links)]


def find_scenes_sharing_masks(views: Sequence[Sequence[View]]) -> set[int]:
    """Return the indices of the scenes that list a mask file which another scene lists too."""
    scenes_by_mask = defaultdict(set)
    for index, scene_views in enumerate(views):
        for mask in {view.mask for view in scene_views if view.mask}:
            scenes_by_mask[mask.resolve()].add(index)
    return {index for indices in scenes_by_mask.values() if len(indices) > 1 for index in indices}


def _have_same_image(first: View, second: View) -> bool:
    if not (first.image and second.image and first.image.is_file() and second.image.is_file()):
        return False
    return first.image.samefile(second.image) or filecmp.cmp(first.image, second.image, shallow=False)


def _are_adjacent(first: np.ndarray, second: np.ndarray) -> bool:
    """Of two (2, 2) boxes."""
    overlap = np.minimum(first[1], second[1]) - np.maximum(first[0], second[0])  # negative for a gap
    smaller = min(first[1] - first[0], second[1] - second[0], key=np.prod)
    is_near = overlap.min() >= -_ADJACENCY_TOLERANCE * smaller.max()
    return is_near and overlap.clip(0).prod() <= _ADJACENCY_TOLERANCE * smaller.prod()
