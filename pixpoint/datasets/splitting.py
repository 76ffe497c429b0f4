"""Splits one site into train and val, and any scenes into folds. A subset keeps all points, but only its labels."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pixpoint.datasets.holdout_regions import (
    HoldoutRegion,
    LabelDistribution,
    assign_balanced_groups,
    assign_folds,
    select_validation_regions,
)
from pixpoint.errors import InputError
from pixpoint.paging import map_chunks
from pixpoint.scene import Cloud, Scene, mask_labels

_MAX_FOLD_FRACTION = 0.8  # of the labels, in a fold of whole sites


@dataclass(frozen=True)
class Fold:
    train: list[Scene]
    held_out: list[Scene]


def split_site(tiles: Sequence[Scene], buffer: float | None) -> list[Scene]:
    """Assign a quarter of the labelled points to val, and the rest, less a `buffer` around val, to train."""
    if len(tiles) == 1:
        return [_make_split_subset(tiles[0], split, buffer) for split in ("train", "val")]
    distributions = _measure_distributions(tiles)
    fold = _split_by_holdout(
        tiles,
        distributions,
        select_validation_regions(LabelDistribution.merge(list(distributions.values())), buffer),
        "train",
        "val",
    )
    if not fold.train:  # There are no labels, which preparation reports.
        return [subset for tile in tiles for subset in split_site([tile], buffer)]
    return [replace(subset, split=subset.details["part"]) for subset in (*fold.train, *fold.held_out)]


def make_folds(scenes: Sequence[Scene], count: int, buffer: float | None = None) -> list[Fold]:
    """Hold out every labelled point once. Folds are whole sites if there are enough, and else regions of each site.

    A subset of a scene has a new name and the same split. The last fold is the smallest.
    """
    distributions = _measure_distributions([scene for scene in scenes if scene.hand_labelled])
    scenes = [scene for scene in scenes if scene.name not in distributions or distributions[scene.name].count]
    sites = defaultdict(list)
    for scene in sorted(scenes, key=lambda scene: scene.read_cloud is None):
        sites[scene.place or scene.name].append(scene)
    fold_indices = _assign_sites_to_folds(sites, distributions, count)
    if fold_indices is None:
        distributions |= _measure_distributions([scene for scene in scenes if scene.name not in distributions])
        return _make_region_folds(list(sites.values()), distributions, count, buffer)
    return [
        Fold(
            [scene for scene in scenes if fold_indices[scene.place or scene.name] != index],
            [scene for scene in scenes if fold_indices[scene.place or scene.name] == index],
        )
        for index in range(count)
    ]


def _measure_distributions(scenes: Sequence[Scene]) -> dict[str, LabelDistribution]:
    return {
        scene.name: LabelDistribution.from_cloud(scene.read_cloud(), scene.views)
        for scene in scenes
        if scene.read_cloud
    }


def _assign_sites_to_folds(
    sites: Mapping[str, list[Scene]], distributions: Mapping[str, LabelDistribution], count: int
) -> dict[str, int] | None:
    """Return None if whole sites give unbalanced folds. Those of a public dataset are assigned round-robin, unread."""
    if sum(any(scene.read_cloud for scene in scenes) for scenes in sites.values()) < count:
        return None
    if not distributions:
        return {site: index % count for index, site in enumerate(sites)}
    sizes = np.array(
        [sum(distributions[s.name].count for s in scenes if s.name in distributions) for scenes in sites.values()]
    )
    groups = assign_balanced_groups(list(sizes[:, None]), count, len(sites))
    totals = np.bincount(groups, sizes, count)
    is_in_view = [
        any(len(distributions[s.name].viewed_xy) for s in scenes if s.name in distributions)
        for scenes in sites.values()
    ]
    if totals.max() > _MAX_FOLD_FRACTION * totals.sum() or len(set(groups[is_in_view])) == 1:
        return None
    rank = np.argsort(np.argsort(-totals, kind="stable"))
    return dict(zip(sites, rank[groups].tolist(), strict=True))


def _make_region_folds(
    sites: list[list[Scene]], distributions: Mapping[str, LabelDistribution], count: int, buffer: float | None
) -> list[Fold]:
    folds = [Fold([], []) for _ in range(count)]
    for scenes in sites:
        clouds = [scene for scene in scenes if scene.read_cloud and distributions[scene.name].count]
        regions = (
            assign_folds(LabelDistribution.merge([distributions[scene.name] for scene in clouds]), count, buffer)
            if clouds
            else []
        )
        for index, fold in enumerate(folds):
            names = f"outside fold {index + 1} of {count}", f"fold {index + 1} of {count}"
            subsets = [_split_views(scene, index, count, *names) for scene in scenes if scene.read_cloud is None]
            for subset in (
                [_split_by_holdout(clouds, distributions, regions[index], *names), *subsets] if clouds else subsets
            ):
                fold.train.extend(subset.train)
                fold.held_out.extend(subset.held_out)
    if not all(any(s.read_cloud for s in side) for fold in folds for side in (fold.train, fold.held_out)):
        labelled = sum(distribution.count for distribution in distributions.values())
        raise InputError(f"The {labelled:,} labelled points cannot be cut into {count} folds. Label more locations.")
    return folds


def _split_by_holdout(
    scenes: Sequence[Scene],
    distributions: Mapping[str, LabelDistribution],
    holdout: HoldoutRegion,
    outside: str,
    inside: str,
) -> Fold:
    """Return the subsets of a site's `scenes` outside and inside the holdout, if they have labels."""

    def make_subsets(name: str, select: Callable[[np.ndarray], np.ndarray]) -> list[Scene]:
        return [
            _make_core_subset(scene, name, select, holdout)
            for scene in scenes
            if distributions[scene.name].count
            and (select(distributions[scene.name].xy).any() or select(distributions[scene.name].class_xy).any())
        ]

    return Fold(make_subsets(outside, holdout.is_trainable), make_subsets(inside, holdout.is_held_out))


def _split_views(scene: Scene, index: int, count: int, outside: str, inside: str) -> Fold:
    """Hold out consecutive views of a scene without a cloud."""
    start = len(scene.views) * index // count
    stop = len(scene.views) * (index + 1) // count
    train = replace(scene, name=f"{scene.name}/{outside}", views=scene.views[:start] + scene.views[stop:])
    return Fold([train], [replace(scene, name=f"{scene.name}/{inside}", views=scene.views[start:stop])])


def _make_core_subset(
    scene: Scene, name: str, select: Callable[[np.ndarray], np.ndarray], holdout: HoldoutRegion
) -> Scene:
    """Methods read the whole cloud, so all subsets share one mapping and one set of features."""

    def read_cloud() -> Cloud:
        assert scene.read_cloud is not None
        cloud = scene.read_cloud()
        core = select(cloud.xyz)
        if cloud.core is not None:
            core = map_chunks(np.logical_and, core, cloud.core)
        labels = None if cloud.labels is None else map_chunks(mask_labels, cloud.labels, core)
        return replace(cloud, labels=labels, core=core)

    details = {"of": dict(scene.details), "part": name, "buffer": holdout.buffer, "boxes": holdout.boxes.tolist()}
    return replace(scene, name=f"{scene.name}/{name}", read_cloud=read_cloud, details=details)


def _make_split_subset(scene: Scene, split: str, buffer: float | None) -> Scene:
    """The points of the other split are only occluders."""

    def read_cloud() -> Cloud:
        assert scene.read_cloud is not None
        cloud = scene.read_cloud()
        holdout = select_validation_regions(LabelDistribution.from_cloud(cloud, scene.views), buffer)
        member = holdout.is_held_out(cloud.xyz) if split == "val" else holdout.is_trainable(cloud.xyz)
        return replace(
            cloud, member=member if cloud.member is None else map_chunks(np.logical_and, member, cloud.member)
        )

    details = {"of": dict(scene.details), "part": split, "buffer": buffer}
    return replace(scene, name=f"{scene.name}/{split}", split=split, read_cloud=read_cloud, details=details)
