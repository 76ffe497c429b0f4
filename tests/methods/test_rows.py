"""A row matches its method name: no implicit voting, explicit ensembles, and descriptions from the built model."""

import numpy as np
import pytest
from torch import nn

import pixpoint
from pixpoint.benchmarks import RECIPES
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.errors import InputError
from pixpoint.methods import METHODS
from pixpoint.methods.base import Context, TrainedMethod
from pixpoint.methods.early_fusion import EarlyFusion
from pixpoint.methods.settings.training import TrainingSettings
from pixpoint.models.fusion.lifters import ViewAttention
from pixpoint.runners.graph.method_config import list_method_configs
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import Run

CONTEXT = Context(3, 3, 0.1)
SMALL_DEMO = {
    "steps": 5,
    "train_streets": 1,
    "val_streets": 1,
    "street_length": 12,
    "point_spacing": 0.25,
    "photographs": 4,
    "photograph_width": 128,
}


def describe_method(name, method_type=None, **settings):
    method_type = method_type or METHODS.load(name)
    method = method_type(load_recipe("demo", assignments=settings).resolve_settings(name), CONTEXT)
    return method.describe(method.build())


def test_no_network_of_a_built_in_recipe_has_branch_losses():
    for path in RECIPES.glob("*.yaml"):
        for variant in load_recipe(path.stem).list_variants():
            assert not getattr(variant.settings, "branch_losses", False), path.stem


def test_description_follows_the_built_model():
    assert "sparse U-Net of widths 16/32/48" in describe_method("res16unet")
    assert "MLP" not in describe_method("res16unet") + describe_method("early-fusion")
    assert "vote with a point MLP" in describe_method("res16unet", branch_losses=True)
    assert "an image classifier" in describe_method("early-fusion", branch_losses=True)
    assert "frozen resnet10t" in describe_method("deeplabv3plus", frozen_encoder=True)


def test_custom_methods_are_described():
    class MyAttention(ViewAttention):
        pass

    class MyFusion(EarlyFusion):
        view_aggregation = MyAttention

    class MyMlp(TrainedMethod):
        """Heights alone.

        More text.
        """

        sample = predict = None

        def build(self):
            return nn.Sequential(nn.Linear(1, 4), nn.ReLU(), nn.Linear(4, 3))

    for name in ("res16unet", "unet"):
        replaced = type("Replaced", (METHODS.load(name),), {"build": MyMlp.build})
        assert describe_method(name, replaced).startswith("Replaced: 2 Linear, 23 trained parameters")
    method = MyMlp(TrainingSettings(), CONTEXT)
    assert method.describe(method.build()) == "Heights alone: 2 Linear, 23 trained parameters"
    assert describe_method("early-fusion", MyFusion).startswith("MyFusion: trained resnet10t encoder, MyAttention")


@pytest.mark.parametrize(
    ("members", "message"), [(["res16unet"], "at least two"), (["res16unet", "mean"], "post-hoc"), (["a", "b"], "'a'")]
)
def test_invalid_members_are_rejected(members, message):
    with pytest.raises(InputError, match=message):
        list_method_configs(load_recipe("demo", methods="ensemble", assignments={"members": members}))


@pytest.mark.slow
def test_ensemble_averages_its_members_and_predicts_without_cameras(tmp_path):
    settings = SMALL_DEMO | {"members": ["geometry-mlp", "res16unet"], "averaging": "arithmetic", "smoothing": []}
    run = pixpoint.run("demo", methods="ensemble", settings=settings, out=tmp_path, workers=1)
    (row,) = Run.read(tmp_path).rows
    first, second = (read_arrays(tmp_path / name / "0.h5")["probabilities"] for name in row.point_observations.values())
    confidence = read_arrays(tmp_path / row.predictions["val"] / "0.h5")["confidence"]
    np.testing.assert_allclose(confidence / 255, (first / 2 + second / 2).max(axis=1), atol=0.005)
    assert row.paradigm == "3D only"
    assert "reads geometry-mlp and res16unet" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(run.model("ensemble").predict(np.random.default_rng(0).random((500, 3)) * 5).label) == 500
