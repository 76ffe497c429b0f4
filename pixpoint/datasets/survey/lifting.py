"""Training labels for a cloud from the masks of some of its images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pixpoint.datasets.mask_voting import vote_masks
from pixpoint.datasets.sites import add_neighbour_points, compute_points_digest, get_cloud_summary
from pixpoint.geometry.neighbours.neighbourhoods import estimate_spacing
from pixpoint.geometry.neighbours.tree import build_tree, restore_input_order
from pixpoint.geometry.views.visibility import Surface
from pixpoint.paging import get_cache_directory
from pixpoint.scene import NO_LABEL, ClassSet, Cloud, Neighbour, Scene, View
from pixpoint.store.arrays import read_arrays, write_arrays
from pixpoint.store.files import build_once
from pixpoint.store.keys import hash_module, hash_scene, hash_values
from pixpoint.store.masks import read_dataset_mask

_MIN_CONFIDENCE = 0.7  # fraction of the votes; at or below it, a point stays unlabelled


def lift_mask_labels(
    cloud: Cloud, views: Sequence[View], neighbours: Sequence[Neighbour], classes: ClassSet
) -> np.ndarray:
    """Return a class index per point. The result is cached, since every split and fold needs it."""
    masked = tuple(view for view in views if view.mask)
    key = hash_values(
        compute_points_digest(cloud),
        [get_cloud_summary(neighbour).points for neighbour in neighbours],
        hash_scene(Scene("", "", masked, None)),
        (classes.table(), list(classes.names), classes.ignored),
        hash_module(__name__),
    )

    def write_labels(directory: Path) -> None:
        surface = Surface(_add_occluders(cloud, masked, neighbours))
        label, confidence, _ = vote_masks(surface, masked, lambda view: read_dataset_mask(view, classes))
        label[confidence <= _MIN_CONFIDENCE] = NO_LABEL
        labels = restore_input_order(surface.tree, label)[: len(cloud)]
        write_arrays(directory / "labels.h5", {"labels": labels}, compress=True)

    directory = get_cache_directory() / "outlines" / key
    build_once(directory, write_labels)
    return read_arrays(directory / "labels.h5")["labels"]


def _add_occluders(cloud: Cloud, views: Sequence[View], neighbours: Sequence[Neighbour]) -> np.ndarray:
    if not neighbours:
        return cloud.xyz
    spacing = estimate_spacing(build_tree(cloud.xyz)) or 1.0
    return add_neighbour_points(Cloud(cloud.xyz), neighbours, views, spacing, np.inf)[0].xyz
