"""Splits and folds follow the labels."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

from pixpoint.datasets.splitting import make_folds, split_site
from pixpoint.errors import InputError
from pixpoint.scene import NO_LABEL, Camera, Cloud, Scene, View


def make_points(seed, count=20_000):
    return np.random.default_rng(seed).uniform(0, (100, 50, 2), (count, 3))


def make_scene(xyz, labels, name="site", views=(), **scene_options):
    return Scene(name, "train", views, lambda: Cloud(xyz, labels.astype(np.uint8)), hand_labelled=True, **scene_options)


def collect_labels(scenes):
    """Return an (x, y, label) row per labelled point of `scenes`."""
    rows = []
    for cloud in (scene.read_cloud() for scene in scenes):
        is_labelled = (cloud.labels != NO_LABEL) & (True if cloud.member is None else cloud.member)
        rows.append(np.column_stack([cloud.xyz[is_labelled, :2], cloud.labels[is_labelled]]))
    return np.concatenate(rows)


@pytest.mark.parametrize("width", [2, 30, 100])
def test_split_follows_the_labelled_area(width):
    xyz = make_points(0, 100_000)
    inside = (xyz[:, :2] < width).all(axis=1)
    train, val = split_site([make_scene(xyz, np.where(inside, xyz[:, 2] > 1, NO_LABEL))], None)
    assert 0.15 < len(collect_labels([val])) / inside.sum() < 0.35 and len(collect_labels([train])) / inside.sum() > 0.5


@pytest.mark.parametrize("seed", range(12))
def test_localised_class_has_training_points(seed):
    xyz = make_points(seed)
    is_tower = np.linalg.norm(xyz[:, :2] - xyz[0, :2], axis=1) < 3
    train, _ = split_site([make_scene(xyz, is_tower)], None)
    assert collect_labels([train])[:, 2].sum() >= is_tower.sum() / 3


def test_labelled_patches_are_not_split():
    xyz = make_points(1)
    centres = np.array([(x, y) for x in (10, 35, 60, 85) for y in (10, 40)])
    distance, patch = cKDTree(centres).query(xyz[:, :2])
    labels = np.where(distance < 4 + 0.05 * patch, xyz[:, 2] > 1, NO_LABEL)
    split_labels = [collect_labels([split]) for split in split_site([make_scene(xyz, labels)], None)]
    train_patches, val_patches = (set(cKDTree(centres).query(split[:, :2])[1]) for split in split_labels)
    assert not train_patches & val_patches and sum(map(len, split_labels)) == np.count_nonzero(labels != NO_LABEL)


@pytest.mark.parametrize("fold_count", [2, 3, 5])
@pytest.mark.parametrize("tile_count", [1, 4])
def test_folds_of_one_site_hold_out_each_label_once_with_a_buffer(fold_count, tile_count):
    xyz = make_points(fold_count)
    labels = np.where(xyz[:, 0] < 40, xyz[:, 2] > 1, NO_LABEL)
    tile_index = (xyz[:, 0] * tile_count // 100).astype(int)
    scenes = [
        make_scene(xyz[tile_index == n], labels[tile_index == n], f"tile {n}", place="site") for n in range(tile_count)
    ]
    folds = make_folds(scenes, fold_count, buffer=1.0)
    held_out_labels = [collect_labels(fold.held_out) for fold in folds]
    assert sorted(np.concatenate(held_out_labels)[:, 0]) == sorted(xyz[labels != NO_LABEL, 0])
    assert max(map(len, held_out_labels)) < 1.1 * min(map(len, held_out_labels))
    for fold, fold_labels in zip(folds, held_out_labels, strict=True):
        assert cKDTree(fold_labels[:, :2]).query(collect_labels(fold.train)[:, :2])[0].min() >= 1


def test_every_fold_trains_on_classes_labelled_in_separate_patches():
    xyz = make_points(3)
    labels = np.where((xyz[:, 0] % 25 < 8) & (xyz[:, 1] < 8), xyz[:, 0] // 25, NO_LABEL)
    for fold in make_folds([make_scene(xyz, labels)], 2):
        assert set(collect_labels(fold.train)[:, 2]) == {0, 1, 2, 3}


@pytest.mark.parametrize("site_count", [1, 2])
def test_every_split_has_points_in_the_only_image(site_count):
    xyz = make_points(6)
    view = View("", Camera(100, 100, 100, 100, 50, 50), np.diag([1.0, -1, -1]), np.array([90, 8, 9.0]))
    scenes = [make_scene(xyz, xyz[:, 2] > 1, views=(view,)), make_scene(xyz + 500, xyz[:, 2] > 1, "blind")][:site_count]
    splits = [[scene] for scene in split_site(scenes[:1], None)]
    splits += [split for fold in make_folds(scenes, 2) for split in (fold.train, fold.held_out)]
    for split in splits:
        assert (np.abs(collect_labels(split)[:, :2] - (90, 8)) < 3.5).all(axis=1).sum() > 5


def test_whole_sites_are_balanced_by_label_count():
    xyz = make_points(4, 1000)
    sizes = {"a": 600, "b": 0, "c": 300, "d": 250}
    scenes = [make_scene(xyz, np.where(np.arange(1000) < size, 0, NO_LABEL), name) for name, size in sizes.items()]
    names = [([s.name for s in fold.train], [s.name for s in fold.held_out]) for fold in make_folds(scenes, 2)]
    assert names == [(["c", "d"], ["a"]), (["a"], ["c", "d"])]


def test_too_few_labels_for_the_folds_are_rejected():
    with pytest.raises(InputError, match="2 labelled points cannot be cut into 5 folds"):
        make_folds([make_scene(make_points(5), np.where(np.arange(20_000) < 2, 0, NO_LABEL))], 5)
