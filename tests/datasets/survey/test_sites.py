"""Tiles and scenes of one site."""

import shutil

import laspy
import numpy as np
import pytest
import yaml
from PIL import Image

from pixpoint.datasets import sites
from pixpoint.datasets.demo.dataset import ORIGIN
from pixpoint.datasets.splitting import make_folds
from pixpoint.datasets.survey import Survey
from pixpoint.datasets.survey.tiles import find_tiles
from pixpoint.errors import InputError
from pixpoint.geometry.regions import intersects_sight_lines
from pixpoint.geometry.views.projection import project
from pixpoint.preparation import mapping
from pixpoint.preparation.scenes import PreparationConfig, prepare_scene
from pixpoint.scene import NO_LABEL, Cloud
from pixpoint.settings import Settings
from tests.support import edit_las, write_las

CAMERA_PATHS = {"cameras": "sparse", "images": "images"}


@pytest.fixture
def street(survey, tmp_path):
    """A street as cloud.las, and split into tiles/west.las and tiles/east.las with different LAS offsets."""
    directory = shutil.copytree(survey / "train-1", tmp_path / "street")
    edit_las(directory / "cloud.las", lambda las: setattr(las, "intensity", np.arange(len(las)) % 251))
    cloud = laspy.read(directory / "cloud.las")
    (directory / "tiles").mkdir()
    for name, rows in (("west", cloud.xyz[:, 0] < ORIGIN[0]), ("east", cloud.xyz[:, 0] >= ORIGIN[0])):
        fields = {key: np.array(cloud[key])[rows] for key in ("classification", "intensity")}
        write_las(directory / f"tiles/{name}.las", cloud.xyz[rows], **fields)
    return directory


def make_dataset(directory, *scenes):
    classes = [f"class {number}" for number in range(11)]
    (directory / "dataset.yaml").write_text(yaml.safe_dump({"classes": classes, "scenes": scenes}))
    return Survey(directory, Settings())


def prepare_test_scene(dataset, scene, directory):
    return prepare_scene(
        scene, PreparationConfig(dataset.classes, dataset.classes, 0.3, 40, 5, world_grid=True), directory
    )


def test_sight_lines_match_sampling():
    rng = np.random.default_rng(0)
    centres, target = rng.uniform(-9, 9, (3, 3)), np.array([[0.0, 0, 0], [2, 3, 1]])
    centres[0, 0] = 0
    lows = rng.uniform(-9, 9, (400, 3))
    ends = centres[rng.integers(3, size=20_000)]
    on_lines = ends + rng.random((20_000, 1)) * (rng.uniform(*target, (20_000, 3)) - ends)

    def is_sampled(margin):
        return np.array([((on_lines >= low - margin) & (on_lines <= low + 2 + margin)).all(1).any() for low in lows])

    intersects = intersects_sight_lines(lows, lows + 2, centres, target)
    assert intersects[is_sampled(0)].all() and is_sampled(0.4)[intersects].all() and 10 < intersects.sum() < 100


@pytest.mark.parametrize("context", [sites.CONTEXT_VOXELS, 0])
def test_tile_mapping_matches_the_merged_cloud(street, tmp_path, monkeypatch, context):
    """The other tile occludes points even with CONTEXT_VOXELS=0."""
    monkeypatch.setattr(sites, "CONTEXT_VOXELS", context)
    monkeypatch.setenv("PIXPOINT_CACHE", str(tmp_path / "cache"))
    dataset = make_dataset(street, {"cloud": "cloud.las"} | CAMERA_PATHS)
    merged_scene = prepare_test_scene(dataset, dataset.sites()[0].tiles[0], tmp_path / "whole")
    dataset = make_dataset(street, {"cloud": "tiles"} | CAMERA_PATHS)
    east = dataset.sites()[0].tiles[0]
    tile = prepare_test_scene(dataset, east, tmp_path / "tile")
    rows = laspy.read(street / "cloud.las").xyz[:, 0] >= ORIGIN[0]
    assert east.name == "tiles/east.las" and tile.summary["points"] == rows.sum() == sum(tile.summary["class_counts"])

    def compute_equal_fraction(get_values):
        values = tile.to_raw(get_values(tile), 0)[: rows.sum()]
        return np.isclose(values, merged_scene.to_raw(get_values(merged_scene), 0)[rows], rtol=0, atol=1e-5).mean()

    assert compute_equal_fraction(lambda scene: scene.view_counts) > 0.995
    assert (
        compute_equal_fraction(lambda scene: scene.arrays["grid_xyz"][:, 0])
        == compute_equal_fraction(lambda scene: scene.arrays["intensity"])
        == 1
    )
    assert not context or compute_equal_fraction(lambda scene: scene.arrays["height"]) == 1


@pytest.mark.parametrize("sharing", ["listed", "copied", "val has no cameras", "folds", "tiles"])
def test_masks_do_not_leak_held_out_labels(street, tmp_path, sharing):
    """Pixels onto which only held-out points project (ignoring occlusion) are NO_LABEL."""
    masked_scene_paths = CAMERA_PATHS | {"masks": "masks"}
    shutil.copytree(street / "images", street / "copy")
    val = {"listed": masked_scene_paths, "copied": {"cameras": "sparse", "images": "copy"}}.get(sharing, {})
    if sharing == "folds":
        dataset = make_dataset(street, {"cloud": "cloud.las"} | masked_scene_paths)
        training_scene = make_folds(dataset.sites()[0].tiles, 2)[0].train[0]
    elif sharing == "tiles":
        dataset = make_dataset(street, {"cloud": "tiles"} | masked_scene_paths)
        training_scene = dataset.scenes()[0]
    else:
        west = {"cloud": "tiles/west.las", "split": "train"} | masked_scene_paths
        dataset = make_dataset(street, west, {"cloud": "tiles/east.las", "split": "val"} | val)
        training_scene = dataset.scenes()[0]
    scene, cloud = prepare_test_scene(dataset, training_scene, tmp_path / "out"), training_scene.read_cloud()
    training_xyz = cloud.xyz if cloud.core is None else cloud.xyz[cloud.core]
    labelled_pixel_count = leaked_pixel_count = 0
    for index in scene.summary["masked_views"]:
        view, mask = training_scene.views[index], scene.mask(index, dataset.classes)
        uv, inside = project(view, training_xyz)
        labelled = np.argwhere(mask != NO_LABEL)[:, ::-1] + 0.5
        leaked_pixel_count += np.count_nonzero(
            np.linalg.norm(labelled[:, None] - uv[inside][None], axis=2).min(axis=1) > 3
        )
        labelled_pixel_count += len(labelled)
        assert (mask == np.array(Image.open(view.mask)))[mask != NO_LABEL].all()
    assert labelled_pixel_count > 2000 and leaked_pixel_count < 0.001 * labelled_pixel_count


def test_isolated_tile_of_one_point_gets_the_mean_intensity_of_the_site(street, tmp_path):
    write_las(street / "tiles/far.las", [ORIGIN + (900, 0, 0)], intensity=[7])
    dataset = make_dataset(street, {"cloud": "tiles"})
    tile = prepare_test_scene(dataset, dataset.sites()[0].tiles[1], tmp_path / "out")
    assert tile.arrays["intensity"] == pytest.approx([laspy.read(street / "cloud.las").intensity.mean()])


def test_distant_outlier_does_not_widen_the_context(street):
    xyz = laspy.read(street / "cloud.las").xyz
    write_las(street / "tiles/far.las", xyz + (1000, 0, 0))
    east, far, west = make_dataset(street, {"cloud": "tiles"}).sites()[0].tiles
    cloud = Cloud(np.vstack([east.source.read().xyz, ORIGIN + (3000, 0, 0)]))
    assert sites.add_neighbour_points(cloud, [far.source, west.source], [], 0.3, 40)[1] == len(xyz) + 1


def test_separate_sites_keep_uncropped_masks(survey):
    assert not any(
        scene.neighbours or scene.read_cloud().core is not None for scene in Survey(survey, Settings()).scenes()
    )


def test_new_labels_and_folds_reuse_the_mapping(street, tmp_path, monkeypatch):
    dataset = make_dataset(street, {"cloud": "tiles"} | CAMERA_PATHS)
    first = prepare_test_scene(dataset, dataset.sites()[0].tiles[0], tmp_path / "first")
    monkeypatch.setattr(mapping, "map_cloud", None)
    for tile in (street / "tiles").iterdir():
        edit_las(tile, lambda las: setattr(las, "classification", np.arange(len(las)) % 2 + 3))
    fold = make_folds(dataset.sites()[0].tiles[:1], 2)[0]
    second = prepare_test_scene(dataset, fold.train[0], tmp_path / "second")
    assert second.derived_directory == first.derived_directory and np.flatnonzero(
        second.summary["class_counts"]
    ).tolist() == [3, 4]


def test_tile_patterns_ignore_case_and_other_files(tmp_path):
    for name in ("a.LAZ", "b.las", "README.txt", ".hidden.las", "a.lax", "deep/c.laz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in find_tiles(tmp_path)] == ["a.LAZ", "b.las"]
    assert [path.name for path in find_tiles(tmp_path / "**/*.laz")] == ["a.LAZ", "c.laz"]
    with pytest.raises(InputError, match="no point cloud here"):
        find_tiles(tmp_path / "*.ply")


def test_neighbour_tile_without_multiple_returns_adds_single_returns(street):
    edit_las(street / "tiles/east.las", lambda las: setattr(las, "number_of_returns", np.full(len(las), 2)))
    east, west = make_dataset(street, {"cloud": "tiles"}).sites()[0].tiles
    cloud = east.read_cloud()
    returns = sites.add_neighbour_points(cloud, [west.source], [], 0.3, 40)[0].returns
    assert (returns[: len(cloud)] == (1, 2)).all() and set(returns[len(cloud) :].flat) == {1}
