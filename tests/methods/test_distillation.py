from dataclasses import replace

import numpy as np
import pytest
import torch

from pixpoint.errors import InputError
from pixpoint.formats.images import get_pixel_values
from pixpoint.models.image.dino import Dino
from pixpoint.preparation.scenes import prepare_scene
from pixpoint.preparation.tiles import Tile
from pixpoint.scene import NO_LABEL, Scene
from tests.methods.batches import make_batch
from tests.methods.test_contract import PREPARATION_CONFIG, TinySite


@pytest.fixture(scope="module")
def tiny_site(tmp_path_factory):
    return TinySite(tmp_path_factory.mktemp("distillation"))


def test_targets_are_the_teachers_tokens_in_each_points_nearest_view(tiny_site, tmp_path):
    teacher = Dino("facebook/dinov2-small", depth=1).eval()
    torch.save(teacher.state_dict(), path := tmp_path / "teacher.pth")
    method = tiny_site.make_trainer("distillation", dino_weights=str(path))._batches.method
    tile = Tile(tiny_site.train, np.arange(len(tiny_site.train)))
    targets = make_batch(method, [tile], np.random.default_rng(0)).pixels
    pairs = tile.subset(targets.rows.numpy()).pairs(nearest=1)
    assert len(pairs) == len(targets.rows) == 256
    for view in np.unique(pairs["view"]):
        rows = pairs["view"] == view
        expected = get_pixel_values(teacher.encode(tile.photograph(view, 140), 140), pairs["position"][rows])
        np.testing.assert_array_equal(targets.tokens[rows], expected)


def test_an_unlabelled_scan_trains_the_backbone_when_the_labelled_one_has_no_camera(tiny_site, tmp_path):
    labelled = tiny_site.prepare("train blind", tiny_site.cloud, [])
    scan = Scene("unlabelled", "train", tuple(tiny_site.views), lambda: replace(tiny_site.cloud, labels=None))
    unlabelled = prepare_scene(scan, PREPARATION_CONFIG, tmp_path)
    with pytest.raises(InputError, match="no camera sees any point"):
        tiny_site.make_trainer("distillation", [labelled])
    trainer = tiny_site.make_trainer("distillation", [labelled, unlabelled], steps=30)
    method, (inputs, labels) = trainer._batches.method, trainer._batches[1000]
    assert (labels[inputs.pixels.rows] == NO_LABEL).all()
    initial_loss = method.compute_losses(trainer.model, inputs, labels)["distillation"]
    assert torch.autograd.grad(initial_loss, trainer.model.unet.stem.conv.weight)[0].any()
    list(trainer.steps())
    assert method.compute_losses(trainer.model, inputs, labels)["distillation"] < initial_loss - 0.1


def test_prediction_is_that_of_the_plain_backbone_and_reads_no_image(tiny_site):
    distilled = tiny_site.fit("distillation", steps=3)
    plain = tiny_site.fit("res16unet", steps=1)
    extra_keys = plain.model.load_state_dict(distilled.model.state_dict(), strict=False).unexpected_keys
    assert {key.partition(".")[0] for key in extra_keys} == {"projection", "token_norm"}
    imageless = tiny_site.prepare("val blind", tiny_site.cloud, [])
    np.testing.assert_array_equal(tiny_site.predict(distilled, imageless)[1], tiny_site.predict(plain, imageless)[1])
