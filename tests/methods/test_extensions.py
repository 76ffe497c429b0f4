"""The extension points of docs/extending.md: view aggregations, auxiliary losses and encoder features."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from pixpoint.errors import InputError
from pixpoint.formats.images import get_pixel_values
from pixpoint.methods import METHODS, crop_input
from pixpoint.methods.early_fusion import EarlyFusion
from pixpoint.methods.settings.components import ENCODERS
from pixpoint.preparation.tiles import Tile
from pixpoint.runners.checkpoints import load_trained_model, save_trained_model
from pixpoint.sampling.training import TrainingData
from pixpoint.store.ground_truth import GroundTruth
from tests.methods.batches import make_batch
from tests.methods.test_contract import CLASSES, CPU, TinySite

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/own_fusion.py"
GatedMeanFusion = runpy.run_path(EXAMPLE)["GatedMeanFusion"]
WHOLE_IMAGES = {"pixel_budget": 10**6, "min_crop": 100}


class IdentityEncoder(nn.Identity):
    mean = (0, 0, 0)
    std = (1, 1, 1)


@pytest.fixture(scope="module")
def tiny_site(tmp_path_factory):
    return TinySite(tmp_path_factory.mktemp("extensions"))


@pytest.fixture(autouse=True)
def register_classes(monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), namespace := {"__name__": "__main__"})
    monkeypatch.setitem(METHODS.added, "TokenProbe", namespace["TokenProbe"])
    monkeypatch.setitem(METHODS.added, "GatedMeanFusion", GatedMeanFusion)
    monkeypatch.setitem(ENCODERS.added, "IdentityEncoder", IdentityEncoder)


def make_scene_tile(scene):
    return Tile(scene, np.arange(len(scene)))


def test_the_example_has_fewer_than_60_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 60


@pytest.mark.parametrize("name", ["GatedMeanFusion", "TokenProbe"])
def test_a_documented_method_fits_the_scene_and_reloads(name, tiny_site, tmp_path):
    trained_model = tiny_site.fit(name, steps=60)
    labels, confidence = tiny_site.predict(trained_model, tiny_site.val)
    truth = GroundTruth.read(tiny_site.val.labels).labels[tiny_site.val.arrays["raw_index"]]
    is_seen = tiny_site.val.view_counts > 0
    assert np.mean([(labels == label)[is_seen & (truth == label)].mean() for label in range(3)]) > 0.7
    save_trained_model(tmp_path, name, trained_model, {})
    assert (tiny_site.predict(load_trained_model(tmp_path, CPU), tiny_site.val)[1] == confidence).all()
    without_images = tiny_site.prepare(f"val {name}", tiny_site.cloud, [])
    assert np.isfinite(tiny_site.predict(trained_model, without_images)[1]).all()


@pytest.mark.parametrize("branch_losses", [False, True])
def test_the_auxiliary_loss_trains_its_head_with_one_encoder_pass(branch_losses, tiny_site):
    options = {"steps": 2, "warmup": 0, "weight_decay": 0, "precision": "bf16-mixed", "branch_losses": branch_losses}
    trainer = tiny_site.make_trainer("GatedMeanFusion", **options, **WHOLE_IMAGES)
    initial_weight = trainer.model.view_head.weight.clone()
    calls = []
    trainer.model.lifter.encoder.register_forward_hook(lambda *_: calls.append(1))
    list(trainer.steps())
    assert len(calls) == 2 and not torch.equal(trainer.model.view_head.weight, initial_weight)


def test_a_batch_without_images_has_no_auxiliary_term(tiny_site):
    method = tiny_site.make_method("GatedMeanFusion", camera_dropout=1)
    batch = method.sample(TrainingData([tiny_site.train], CLASSES), np.random.default_rng(0))
    losses = method.compute_losses(method.build(), *batch)
    assert list(losses) == ["fused"] and losses["fused"].isfinite()


def test_view_features_are_those_at_each_points_pixels(tiny_site):
    options = {"encoder": "IdentityEncoder", "bilinear": False, "coarsen": 3}
    method = tiny_site.make_method("GatedMeanFusion", **options, **WHOLE_IMAGES)
    tile = make_scene_tile(tiny_site.val)
    views = method.build().lifter.extract_features(make_batch(method, [tile], None))
    expected = np.zeros((len(tile), 3))
    pairs = tile.pairs()
    for view in range(len(tiny_site.views)):
        in_view = pairs.subset(pairs["view"] == view)
        expected[in_view.point] += get_pixel_values(tile.photograph(view, None), in_view["position"]) / 255
    (colours,) = views.levels
    np.testing.assert_allclose(torch.zeros(len(tile), 3).index_add(0, views.rows, colours), expected, atol=1e-5)


@torch.no_grad()
def test_chunked_prediction_equals_the_forward_pass(tiny_site, monkeypatch):
    monkeypatch.setattr(crop_input, "_FEATURE_CHUNK_POINTS", 300)
    method = tiny_site.make_method("GatedMeanFusion", coarsen=1.5, **WHOLE_IMAGES)
    model = method.build().eval()
    tile = make_scene_tile(tiny_site.val)
    batch = make_batch(method, [tile], None)
    (lifted,) = method.image_input.lift_tile(model, tile, [method.voxelize_tiles([tile], None)], {})
    assert len(lifted.rows) > 600
    torch.testing.assert_close(lifted, model.lifter(batch), atol=1e-4, rtol=0)
    np.testing.assert_allclose(method.predict(model, tile), model(batch).softmax(dim=1), atol=1e-4)


def test_an_aggregation_with_a_wrong_shape_is_named(tiny_site, monkeypatch):
    monkeypatch.setattr(GatedMeanFusion.view_aggregation, "forward", lambda self, features, *_: features[:1])
    with pytest.raises(InputError, match=r"GatedMean must return shape \(point_count, width\)"):
        list(tiny_site.make_trainer("GatedMeanFusion", steps=1, **WHOLE_IMAGES).steps())


def test_the_runner_calls_an_overridden_predict(tiny_site, monkeypatch):
    class Constant(EarlyFusion):
        def predict(self, model, tile):
            return np.tile([0.1, 0.2, 0.7], (len(tile), 1))

    monkeypatch.setitem(METHODS.added, "Constant", Constant)
    assert (
        tiny_site.make_method("Constant").make_predictor(None, tiny_site.val)(make_scene_tile(tiny_site.val))[:, 2]
        == 0.7
    ).all()


def test_tokens_equal_a_dense_lookup_in_training_and_prediction(tiny_site):
    trainer = tiny_site.make_trainer("TokenProbe")
    image_input = trainer._batches.method.image_input
    tile = make_scene_tile(tiny_site.train)
    pairs = tile.pairs(2)
    expected = torch.empty(len(pairs), 384)
    for view in range(len(tiny_site.views)):
        token_map = torch.tensor(trainer.model.dino.encode(tile.photograph(view, 140), 140)).float().permute(2, 0, 1)
        grid = torch.tensor(2 * pairs["position"][pairs["view"] == view] - 1)[None, None]
        dense = functional.grid_sample(token_map[None], grid, "bilinear", "border", align_corners=False)
        expected[pairs["view"] == view] = dense[0, :, 0].T
    for model in (None, trainer.model):
        torch.testing.assert_close(image_input.read_tokens(tile, pairs, model), expected, atol=1e-3, rtol=0)
    with pytest.raises(InputError, match="must contain `self.image_input.build_encoder"):
        image_input.read_tokens(tile, pairs, trainer.model.head)
