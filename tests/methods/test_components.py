"""Any encoder and any backbone under every paradigm, and the options that all rows share."""

import pickle
from dataclasses import replace
from threading import get_ident

import numpy as np
import pandas as pd
import pytest
import torch
from lightning_fabric.utilities import move_data_to_device
from torch import nn

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.errors import InputError
from pixpoint.formats.images import get_pixel_values
from pixpoint.methods.settings.components import BACKBONES, ENCODERS
from pixpoint.models.image.dino import Dino
from pixpoint.models.sparse import point_network
from pixpoint.models.sparse.packing import PackedFeatures
from pixpoint.preparation import tiles
from pixpoint.preparation.tiles import Tile
from pixpoint.runners.checkpoints import load_trained_model, save_trained_model
from pixpoint.sampling.multiscale import read_multiscale_features
from pixpoint.sampling.training import TrainingData
from pixpoint.sampling.voxelization import voxelize_for_prediction
from pixpoint.store.ground_truth import GroundTruth
from pixpoint.store.image_cache import clear_image_cache
from tests.methods.batches import iterate_tensors, make_batch
from tests.methods.test_contract import CLASSES, CPU, TinySite

DINO = {"encoder": "facebook/dinov2-small", "encoder_widths": None}
ALL_OPTIONS = {
    "features": ["height", "multiscale"],
    "coarsen": 2,
    "embedded": True,
    "fine_head": 16,
    "branch_losses": True,
    "points_per_voxel": 2,
    "mix": 0.5,
    "backbone_dropout": 0.3,
    "turns": 2,
    "smoothing": [2],
}
FUSIONS = ["early-fusion", "late-feature-fusion", "late-fusion"]


class SingleMapEncoder(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 8, 6, 6), nn.ReLU())


class PointwiseBackbone(nn.Sequential):
    def __init__(self, inputs):
        super().__init__(nn.Linear(inputs, 12), nn.ReLU())


class RelativeHeightBackbone(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.encoder = nn.Linear(inputs + 1, 12)

    def forward(self, features, xyz, sample):
        assert xyz.dtype == features.dtype == torch.float32
        mean = torch.bincount(sample, xyz[:, 2]) / torch.bincount(sample)
        return self.encoder(torch.column_stack([features, xyz[:, 2] - mean[sample]]))


@pytest.fixture(scope="module")
def tiny_site(tmp_path_factory):
    return TinySite(tmp_path_factory.mktemp("parts"))


@pytest.fixture(autouse=True)
def register_components(monkeypatch):
    monkeypatch.setitem(ENCODERS.added, "SingleMapEncoder", SingleMapEncoder)
    for backbone_type in (PointwiseBackbone, RelativeHeightBackbone):
        monkeypatch.setitem(BACKBONES.added, backbone_type.__name__, backbone_type)


def assert_learns_and_reloads(tiny_site, name, directory, **changes):
    """Return the names of the parameters that a few training steps update."""
    changes = {"steps": 3, "weight_decay": 0, "precision": "bf16-mixed"} | changes
    initial_weights = {
        key: value.clone() for key, value in tiny_site.make_trainer(name, **changes).model.named_parameters()
    }
    trained_model = tiny_site.fit(name, **changes)
    save_trained_model(directory, name, trained_model, {})
    assert (
        tiny_site.predict(trained_model, tiny_site.val)[1]
        == tiny_site.predict(load_trained_model(directory, CPU), tiny_site.val)[1]
    ).all()
    return [
        key for key, value in trained_model.model.named_parameters() if not torch.equal(value, initial_weights[key])
    ]


@pytest.mark.parametrize("name", ["deeplabv3", "deeplabv3plus", "upernet", "segformer", "unet", *FUSIONS])
def test_a_custom_encoder_trains_in_every_method_with_an_encoder(name, tiny_site, tmp_path):
    assert any(
        "encoder.0.weight" in key
        for key in assert_learns_and_reloads(tiny_site, name, tmp_path, encoder="SingleMapEncoder")
    )


@pytest.mark.parametrize("network", ["PointwiseBackbone", "RelativeHeightBackbone", "point-transformer"])
@pytest.mark.parametrize("name", ["res16unet", *FUSIONS, "dino-fusion", "distillation"])
def test_any_backbone_trains_in_every_method_with_a_backbone(name, network, tiny_site, tmp_path):
    updated_names = assert_learns_and_reloads(
        tiny_site, name, tmp_path, network=network, encoder="SingleMapEncoder", **ALL_OPTIONS
    )
    assert any("unet.own" in key or "unet.stages.1.0.project" in key for key in updated_names)


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("name", ["deeplabv3plus", "early-fusion", "late-fusion"])
def test_dinov2_encoder_is_updated_unless_frozen(name, frozen, tiny_site, tmp_path):
    updated_names = assert_learns_and_reloads(tiny_site, name, tmp_path, frozen_encoder=frozen, **DINO)
    assert any("neck.project" in key for key in updated_names)
    assert any(".encoder." in key for key in updated_names) != frozen


def test_a_frozen_dinov2_encodes_no_crop(tiny_site, monkeypatch):
    trainer = tiny_site.make_trainer("deeplabv3plus", steps=2, frozen_encoder=True, **DINO)
    monkeypatch.delattr(Dino, "compute_patch_tokens")
    assert len(list(trainer.steps())) == 2


def test_settings_for_pretrained_encoders_skip_an_untrained_one(monkeypatch):
    recipe = load_recipe("survey", assignments={"encoder": SingleMapEncoder})
    settings = recipe.resolve_settings("unet")
    assert (settings.encoder_rate, settings.frozen_norms, settings.frozen, settings.fetch()) == (1, False, False, {})
    monkeypatch.setattr(SingleMapEncoder, "pretrained", True, raising=False)
    assert recipe.resolve_settings("unet").encoder_rate == 0.02


def test_a_component_that_breaks_its_contract_is_named(tiny_site, monkeypatch):
    monkeypatch.setattr(PointwiseBackbone, "forward", lambda self, features: features.sum(dim=0))
    monkeypatch.setattr(SingleMapEncoder, "forward", lambda self, images: images.mean(dim=(2, 3)))
    with pytest.raises(InputError, match="PointwiseBackbone must return a row of features for each voxel"):
        tiny_site.make_method("res16unet", network="PointwiseBackbone").build()
    with pytest.raises(InputError, match="SingleMapEncoder must return one map"):
        tiny_site.make_method("unet", encoder="SingleMapEncoder").build()
    with pytest.raises(InputError, match="Did you mean 'res18unet'"):
        tiny_site.make_method("res16unet", network="res18unt")


def test_an_encoder_uses_its_pretraining_normalisation(tiny_site):
    model = tiny_site.make_method("early-fusion", encoder="vit_tiny_patch16_224", encoder_widths=None).build()
    white = torch.full((1, 32, 32, 3), 255, dtype=torch.uint8)
    assert model.lifter.normalisation(white).unique().tolist() == [1]  # its mean and deviation are both 0.5


@pytest.mark.parametrize("name", ["res16unet", "early-fusion"])
def test_all_training_options_together_fit_the_scene(name, tiny_site):
    labels = tiny_site.predict(tiny_site.fit(name, steps=60, encoder="SingleMapEncoder", **ALL_OPTIONS), tiny_site.val)[
        0
    ]
    truth = GroundTruth.read(tiny_site.val.labels).labels[tiny_site.val.arrays["raw_index"]]
    assert np.mean([(labels == label)[truth == label].mean() for label in range(3)]) > 0.8


def test_altitude_is_not_rounded_under_autocast(tiny_site):
    method = tiny_site.make_method("res16unet", features=["altitude"])
    model = method.build()
    batch = make_batch(method, [Tile(tiny_site.val, np.arange(len(tiny_site.val)))], None)
    shifted = replace(batch, packed=PackedFeatures.from_dense(batch.point_features + 1000))
    stem_outputs = []
    model.unet.stem.register_forward_hook(lambda *arguments: stem_outputs.append(arguments[2].clone()))
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            model(shifted)
    assert torch.equal(*stem_outputs)


def test_a_pickled_batch_is_packed_and_voxels_average_their_points(tiny_site):
    method = tiny_site.make_method("res16unet", features=["one", "multiscale"], coarsen=3)
    tile = Tile(tiny_site.val, np.arange(len(tiny_site.val)))
    pickled = pickle.dumps(make_batch(method, [tile], None))
    batch = pickle.loads(pickled).to(CPU)
    expected = pd.DataFrame(np.column_stack([np.ones(len(tile)), read_multiscale_features(tile)]))
    np.testing.assert_allclose(batch.features, expected.groupby(batch.voxel.numpy()).mean(), atol=1e-5)
    assert len(pickled) < batch.point_features.nbytes / 2


@pytest.mark.parametrize("name", ["point-transformer", "early-fusion"])
def test_all_tensors_of_a_batch_move_to_another_device_and_unpack_there(name, tiny_site):
    method = tiny_site.make_method(name, **ALL_OPTIONS | {"features": ["one", "multiscale"], "camera_dropout": 0})
    batch = method.sample(TrainingData([tiny_site.train], CLASSES), np.random.default_rng(0))[0]
    host_features = batch.point_features
    moved = move_data_to_device(batch, torch.device("meta"))
    assert moved.point_features.shape == host_features.shape and moved.independent_points.unpack_features().is_meta
    assert all(tensor.is_meta for tensor in iterate_tensors(moved))
    assert len([*iterate_tensors(moved)]) == len([*iterate_tensors(batch)]) and moved.grid.cells.is_meta


@torch.no_grad()
def test_test_time_rotations_share_one_mlp_pass_and_equal_separate_passes(tiny_site, monkeypatch):
    method = tiny_site.make_method("res16unet", **ALL_OPTIONS | {"turns": 3, "smoothing": []})
    model = method.build().eval()
    tile = Tile(tiny_site.val, np.arange(len(tiny_site.val)))
    voxelized_batches = [voxelize_for_prediction([tile], method.voxel_size, index, 3) for index in range(3)]
    separate_probabilities = torch.stack(
        [model(method.make_batch(voxelized_batch, None)).softmax(dim=1) for voxelized_batch in voxelized_batches]
    )
    monkeypatch.setattr(point_network, "_POINTS_PER_PASS", 1000)
    pass_sizes = []
    model.head.alone.register_forward_hook(lambda _, inputs, __: pass_sizes.append(len(inputs[0])))
    np.testing.assert_allclose(method.predict(model, tile), separate_probabilities.mean(dim=0), atol=1e-6)
    assert sum(pass_sizes) == len(tile) and max(pass_sizes) == 1000


def test_points_without_colours_take_those_of_their_nearest_image(tiny_site):
    grey = replace(tiny_site.cloud, rgb=None)
    scene = tiny_site.prepare("grey", grey, tiny_site.views)
    method = tiny_site.make_method("res16unet-rgb", features=["rgb"], fine_head=4)
    tile = Tile(scene, np.arange(len(scene)))
    expected = np.zeros((len(tile), 3))
    pairs = tile.pairs(1)
    for view in range(len(tiny_site.views)):
        view_pairs = pairs.subset(pairs["view"] == view)
        expected[view_pairs.point] = get_pixel_values(tile.photograph(view, None), view_pairs["position"])
    assert make_batch(method, [tile], None).point_features.numpy() * 255 == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InputError, match="no colours, and no images"):
        make_batch(method, [Tile(tiny_site.prepare("grey and blind", grey, []), np.arange(9))], None)


def test_images_are_prefetched_once_and_in_other_threads(tiny_site, monkeypatch):
    threads = []
    read = tiles.read_image
    monkeypatch.setattr(tiles, "read_image", lambda *arguments: threads.append(get_ident()) or read(*arguments))
    clear_image_cache()
    views = [2, 0, 1]
    for _ in range(2):
        actual = {view: tiny_site.val.photograph(view, 50) for view in tiny_site.val.prefetch_images(views, 50)}
    assert list(actual) == views and len(threads) == 3 and get_ident() not in threads
    assert all((actual[view] == read(tiny_site.val.views[view], 50)).all() for view in views)


def test_only_the_sampled_images_are_decoded(tiny_site, monkeypatch):
    decoded = []
    read = tiles.read_image
    monkeypatch.setattr(tiles, "read_image", lambda *arguments: decoded.append(1) or read(*arguments))
    clear_image_cache()
    scene_tile = Tile(tiny_site.train, np.arange(len(tiny_site.train)))
    make_batch(
        tiny_site.make_method("early-fusion", crop=[32, 32], pixel_budget=1024), [scene_tile], np.random.default_rng(0)
    )
    assert len(decoded) == 1
    clear_image_cache()
    trainer = tiny_site.make_trainer("dino-fusion", steps=2)
    decoded.clear()
    list(trainer.steps())
    assert not decoded


def test_balanced_samples_of_seen_points_have_equal_classes(tiny_site):
    data = TrainingData([tiny_site.train], CLASSES)
    plain, balanced = (data.seen_points(np.random.default_rng(0), 3000, balance)[1] for balance in (0, 1))
    assert np.ptp(np.bincount(plain)) > 600 and np.ptp(np.bincount(balanced)) < 200


@pytest.mark.parametrize("name", [*FUSIONS, "dino-fusion"])
def test_each_branch_is_supervised_by_the_labels_of_its_own_points(name, tiny_site):
    method = tiny_site.make_method(name, batch=2, encoder="SingleMapEncoder", **ALL_OPTIONS)
    data = TrainingData([tiny_site.train], CLASSES)
    model = method.build()
    method.prepare_training(model, data)
    voxelized_batches = []
    original = method.make_batch
    method.make_batch = lambda voxelized_batch, rng: (
        voxelized_batches.append(voxelized_batch) or original(voxelized_batch, rng)
    )
    batch, labels = method.sample(data, np.random.default_rng(0))
    (voxelized_batch,) = voxelized_batches
    ordered_tiles = [
        *(voxelized.tile for voxelized in voxelized_batch.image_tiles),
        *voxelized_batch.independent_points,
    ]
    rows = np.concatenate([tile.rows for tile in ordered_tiles])
    assert (labels.numpy() == data.list_point_labels()[0][1][rows]).all()

    grid_point_count = sum(len(voxelized.tile) for voxelized in voxelized_batch.tiles)
    main_rows, *_, independent_rows, image_rows, patch_rows = (
        np.arange(len(rows))[np.s_[branch.rows]] for branch in model(batch)
    )
    assert main_rows.tolist() == list(range(grid_point_count))
    assert independent_rows.tolist() == list(range(grid_point_count + 256, grid_point_count + 512))
    assert image_rows.max() < grid_point_count <= patch_rows.min() and patch_rows.max() < independent_rows.min()
    assert tiny_site.train.view_counts[rows[np.concatenate([image_rows, patch_rows])]].all()


def test_patches_of_seen_points_favour_rare_classes(tiny_site):
    data = TrainingData([tiny_site.train], CLASSES)
    rng = np.random.default_rng(0)
    plain, balanced = (
        np.bincount(np.concatenate([data.sample_seen_patch(rng, 1, 20, balance)[1] for _ in range(300)])) / 6000
        for balance in (0, 1)
    )
    assert plain == pytest.approx(data.counts("seen") / data.counts("seen").sum(), abs=0.08)
    assert balanced == pytest.approx(np.full(3, 1 / 3), abs=0.1)


def test_independent_points_carry_their_own_labels_and_are_balanced(tiny_site):
    data = TrainingData([tiny_site.train], CLASSES)
    tile, labels = data.sample_independent_points(np.random.default_rng(0), 3000, balance=1)
    assert (labels == data.list_point_labels()[0][1][tile.rows]).all() and np.ptp(np.bincount(labels)) < 150
