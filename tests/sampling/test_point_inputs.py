import numpy as np
import pytest

from pixpoint.preparation.config import PreparationConfig
from pixpoint.preparation.scenes import prepare_scene
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.multiscale import compute_intensity_features, read_multiscale_features
from pixpoint.sampling.point_inputs import PointInputs
from pixpoint.scene import ClassSet, Cloud, Scene

CLASSES = ClassSet.of({"one": [0], "other": [1]})
MEAN, DEVIATION = SCALE = 5.0, 2.0


@pytest.fixture(scope="module")
def tile(tmp_path_factory):
    rng = np.random.default_rng(0)
    cloud = Cloud(rng.uniform(0, 5, (3000, 3)), intensity=rng.uniform(0, 10, 3000).astype(np.float32))
    preparation_config = PreparationConfig(CLASSES, CLASSES, 0.1, 30, 10)
    scene = prepare_scene(
        Scene("box", "val", (), lambda: cloud), preparation_config, tmp_path_factory.mktemp("inputs") / "box"
    )
    return Tile(scene.unlabelled, np.arange(len(scene)))


def read_unpacked_inputs(names, tile, rng=None):
    halves = [tile.subset(rows) for rows in np.array_split(np.arange(len(tile)), 2)]
    reader = PointInputs(names, 0.1, SCALE, colour_dropout=0, feature_noise=0.5)
    return reader.pack_features(halves, [1, 1], rng).unpack_features().numpy()


@pytest.mark.parametrize("names", [["one", "multiscale", "intensity"], ["multiscale"], ["intensity", "one"]])
def test_features_unpack_in_the_order_of_their_names(names, tile):
    blocks = {
        "one": [np.ones(len(tile))],
        "intensity": [(tile["intensity"] - MEAN) / DEVIATION],
        "multiscale": [read_multiscale_features(tile)],
    }
    if "intensity" in names:
        blocks["multiscale"].append(compute_intensity_features(tile, SCALE))
    expected = np.column_stack([block for name in names for block in blocks[name]])
    np.testing.assert_allclose(read_unpacked_inputs(names, tile), expected, atol=1e-6)


def test_training_adds_noise_to_the_multiscale_features_alone(tile):
    names = ["one", "multiscale", "intensity"]
    deviations = (read_unpacked_inputs(names, tile, np.random.default_rng(0)) - read_unpacked_inputs(names, tile)).std(
        axis=0
    )
    assert deviations[0] == deviations[-1] == 0
    assert deviations[1:-1] == pytest.approx(0.5, abs=0.05)
