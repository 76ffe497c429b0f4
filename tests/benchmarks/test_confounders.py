"""A comparison of paradigms changes only the paradigm."""

import pytest

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.methods.settings.fusion import FeatureFusionSettings
from pixpoint.methods.settings.image import EncoderSettings, FrozenDinoSettings
from pixpoint.methods.settings.post_hoc import GatedSettings
from pixpoint.methods.settings.sparse import SparseSettings

SMALL_RECIPES = ["demo", "semantickitti-mini", "survey"]
FULL_SIZE_RECIPES = ["kitti360", "wildscenes", "gridnet-hd", "heritage", "semantickitti", "nuscenes"]
SHARED_SETTING_NAMES = ["loss", "balance", "rare_weight", "schedule", "weight_averaging", "camera_dropout", "dino_side"]
# Settings that may differ: those that define the method, and a memory limit that changes no result.
METHOD_SPECIFIC_SETTINGS = {
    "point-transformer": {"network"},
    "res16unet-rgb": {"features"},
    "dino-fusion": {"tile_points"},
}


def load_settings_by_method(name):
    return {method_variant.method: method_variant.settings for method_variant in load_recipe(name).list_variants()}


def collect_setting_values(settings, name):
    return {
        getattr(method_settings, name) for method_settings in settings if name in type(method_settings).model_fields
    }


@pytest.mark.parametrize("name", SMALL_RECIPES + FULL_SIZE_RECIPES)
def test_networks_agree_in_every_setting_that_they_share(name):
    networks = {
        method: method_settings
        for method, method_settings in load_settings_by_method(name).items()
        if isinstance(method_settings, EncoderSettings | SparseSettings)
    }
    assert len(networks) >= 3
    for setting in {setting for method_settings in networks.values() for setting in type(method_settings).model_fields}:
        compared_settings = [
            method_settings
            for method, method_settings in networks.items()
            if setting not in METHOD_SPECIFIC_SETTINGS.get(method, ())
        ]
        assert len(collect_setting_values(compared_settings, setting)) <= 1, setting
    assert all(
        method_settings.fused_stem is None
        for method_settings in networks.values()
        if isinstance(method_settings, FeatureFusionSettings)
    )


@pytest.mark.parametrize("name", SMALL_RECIPES + FULL_SIZE_RECIPES)
def test_recipe_includes_baseline_and_rows_share_encoder_loss_and_balancing(name):
    settings = list(load_settings_by_method(name).values())
    assert "geometry-mlp" in load_settings_by_method(name)
    for setting in SHARED_SETTING_NAMES + ["steps", "optimizer"] * (name in SMALL_RECIPES):
        assert len(collect_setting_values(settings, setting)) == 1, setting
    assert {
        method_settings.rare_boost for method_settings in settings if isinstance(method_settings, GatedSettings)
    } <= collect_setting_values(settings, "balance")
    encoders = {
        (method_settings.encoder, method_settings.weights, method_settings.frozen)
        for method_settings in settings
        if isinstance(method_settings, EncoderSettings)
    }
    dinos = {
        (method_settings.dino, method_settings.dino_weights, True)
        for method_settings in settings
        if isinstance(method_settings, FrozenDinoSettings)
    }
    assert len(encoders | dinos) == 1


def test_the_demo_downloads_nothing():
    assert not any(method_settings.fetch() for method_settings in load_settings_by_method("demo").values())


def test_the_recipe_of_encoders_changes_only_the_encoder():
    variants = [
        method_variant
        for method_variant in load_recipe("semantickitti-mini-encoders").list_variants()
        if method_variant.variant
    ]
    assert len(variants) == 6
    for resnet, dino in zip(variants[::2], variants[1::2], strict=True):
        assert resnet.settings.model_copy(update={"encoder": dino.settings.encoder}) == dino.settings
        assert resnet.settings.frozen == dino.settings.frozen
        assert resnet.settings.image_side == dino.settings.dino_side


@pytest.mark.parametrize("name", ["study-kitti360", "study-wildscenes", "deepchoice-gridnet", "deepchoice-heritage"])
def test_paper_recipes_keep_the_published_settings(name):
    settings = list(load_settings_by_method(name).values())
    published = {"loss": "ce", "mix": 0, "fine_head": 0, "turns": 1, "points_per_voxel": None, "camera_dropout": 0}
    for setting, value in published.items():
        assert collect_setting_values(settings, setting) <= {value}, setting
