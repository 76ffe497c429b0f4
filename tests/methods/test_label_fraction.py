from dataclasses import replace

import numpy as np
import pytest

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.formats.images import get_pixel_values
from pixpoint.preparation.scenes import prepare_scene
from pixpoint.preparation.tiles import Tile
from pixpoint.runners.graph.method_config import list_method_configs
from pixpoint.sampling.label_fraction import withhold_labels
from pixpoint.sampling.training import TrainingData
from pixpoint.scene import NO_LABEL, Cloud, Scene
from tests.methods.test_contract import CLASSES, PREPARATION_CONFIG, TinySite


@pytest.fixture(scope="module")
def tiny_site(tmp_path_factory):
    return TinySite(tmp_path_factory.mktemp("label_fraction"))


def get_labelled_mask(scene):
    return scene.label_arrays["labels"] != NO_LABEL


def test_fractions_are_nested_whole_cells_that_depend_on_the_seed(tmp_path):
    rng = np.random.default_rng(0)
    cloud = Cloud(rng.random((5000, 3)) * (200, 200, 1), rng.integers(3, size=5000, dtype=np.uint8))
    scene = prepare_scene(Scene("plane", "train", (), lambda: cloud), PREPARATION_CONFIG, tmp_path)
    tenth, half, other_half = (
        get_labelled_mask(withhold_labels(scene, *arguments)) for arguments in ((0.1, 0), (0.5, 0), (0.5, 1))
    )
    assert [tenth.mean(), half.mean()] == pytest.approx([0.1, 0.5], abs=0.01)
    assert half[tenth].all() and 0.3 < (half != other_half).mean() < 0.7
    assert all(len(set(cell)) == 1 for cell in np.split(half, scene.arrays["cell_start"][1:-1]))
    assert get_labelled_mask(withhold_labels(scene, 1e-6, 0)).any()

    data = TrainingData([scene], CLASSES).restrict_labels(0.1, 0)
    tile, labels = data.cylinder(rng, 100, balance=1)
    assert data.counts("voxel").sum() == tenth.sum() and ((labels != NO_LABEL) == tenth[tile.rows]).all()


def test_pixel_labels_are_withheld_with_their_points(tiny_site, tmp_path):
    scene = Scene("street", "train", tuple(tiny_site.views), lambda: tiny_site.cloud)
    full = prepare_scene(scene, replace(PREPARATION_CONFIG, voxel=0.05), tmp_path)
    restricted = withhold_labels(full, 0.5, 0)
    pairs = Tile(full, np.arange(len(full))).pairs()
    pairs = pairs.subset(pairs["view"] == 0)
    mask, full_mask = (get_pixel_values(variant.mask(0, CLASSES), pairs["position"]) for variant in (restricted, full))
    is_kept = get_labelled_mask(restricted)[pairs.point]
    assert (mask == full_mask)[is_kept].mean() > 0.8 and (mask == NO_LABEL)[~is_kept].mean() > 0.8


def test_the_trainer_applies_the_fraction(tiny_site):
    batches = tiny_site.make_trainer("res16unet", label_fraction=0.01)._batches
    assert 0 < batches.data.counts("voxel").sum() < sum(tiny_site.train.summary["voxel_counts"])


def test_a_swept_fraction_reaches_the_base_models(tmp_path):
    (path := tmp_path / "recipe.yaml").write_text("like: demo\nmethods: [ensemble]\nsweep: [label_fraction: [0.1, 1]]")
    fractions = [config.settings.label_fraction for config in list_method_configs(load_recipe(str(path)))]
    assert fractions == [0.1] * 3 + [1] * 3
