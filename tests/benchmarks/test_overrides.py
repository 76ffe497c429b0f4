"""A user's setting takes effect or is refused."""

import pytest

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.errors import InputError, wrap_read_errors

DINO = "facebook/dinov2-small"


def get_settings(benchmark, method, assignments):
    recipe = load_recipe(benchmark, methods=method, assignments=assignments.split())
    recipe.check_names([method])
    settings = recipe.resolve_settings(method)
    recipe.require_read([(method, settings)])
    return settings


@pytest.mark.parametrize(
    ("benchmark", "assignments", "expected"),
    [
        ("demo", f"encoder={DINO}", {"encoder": DINO, "weights": "hub", "encoder_widths": None, "frozen": True}),
        ("demo", f"encoder={DINO} weights=random", {"encoder": DINO, "weights": "random", "encoder_widths": None}),
        ("demo", "encoder=resnet50.a1_in1k", {"weights": "hub", "encoder_widths": None}),
        ("demo", "encoder=resnet18", {"weights": "random", "encoder_widths": (16, 32, 48, 64)}),
        ("demo", "encoder=convnext_tiny", {"weights": "random", "encoder_widths": None}),
        ("demo", "encoder=deep-stem-resnet18", {"encoder_widths": None}),
        ("demo", "encoder_rate=0.1 frozen_norms=true", {"encoder_rate": 0.1, "frozen_norms": True}),
        ("survey", "weights=random", {"encoder": DINO, "encoder_rate": 1, "frozen_norms": False}),
        ("survey", "frozen_encoder=false", {"encoder_rate": 0.02, "frozen_norms": True}),
        ("survey", "weights=random encoder_widths=[8,8,8,8]", {"encoder": "resnet18.a1_in1k"}),
        ("demo", "network=minkunet34", {"network": "minkunet34"}),
    ],
)
def test_a_recipe_does_not_override_the_user(benchmark, assignments, expected):
    settings = get_settings(benchmark, "early-fusion", assignments)
    assert {name: getattr(settings, name) for name in expected} == expected


def test_an_encoder_in_the_users_recipe_is_not_replaced(tmp_path):
    (tmp_path / "own.yaml").write_text(f"like: survey\nsettings: {{encoder: {DINO}}}")
    with pytest.raises(InputError, match="encoder_widths.*ResNet"):
        get_settings(tmp_path / "own.yaml", "unet", "weights=random encoder_widths=[8,8,8,8]")


@pytest.mark.parametrize(
    ("benchmark", "method", "assignments", "requirement"),
    [
        ("demo", "unet", "encoder=vit_tiny_patch16_224 encoder_widths=[8,8,8,8]", "a ResNet"),
        ("demo", "unet", "output_stride=16", "DeepLab"),
        ("demo", "late-fusion", "decoder=unet atrous_rates=[1,2,3]", "DeepLab"),
        ("demo", "unet", "dino_depth=2", "dinov2"),
        ("survey", "unet", "frozen_encoder=false dino_side=700", "frozen"),
        ("survey", "unet", "encoder_rate=0.5", "frozen_encoder=false"),
        ("survey", "dino-probe", "encoder_rate=0.5", "trains an image encoder"),
        ("demo", "res16unet", "radius_voxels=20", "radius=null"),
        ("demo", "res16unet", "network=res18unet", "down_widths=null"),
        ("demo", "res16unet", "network=res16unet34", "down_widths=null"),
        ("demo", "res16unet", "colour_dropout=0.5", "rgb"),
        ("demo", "res16unet", "features=[one] feature_noise=0.5", "multiscale"),
        ("demo", "res16unet", "schedule=step final_rate=0.001", "schedule"),
        ("demo", "late-feature-fusion", "fused_stem=16", "early-fusion"),
    ],
)
def test_a_setting_without_effect_is_refused_with_its_requirement(benchmark, method, assignments, requirement):
    name = assignments.split()[-1].partition("=")[0]
    with pytest.raises(InputError, match=f"--set {name}: .*It needs .*{requirement}"):
        get_settings(benchmark, method, assignments)


@pytest.mark.parametrize(
    ("unknown_name", "expected"),
    list(
        {
            "learning_rate": "rate",
            "lr": "rate",
            "final_lr": "final_rate",
            "encoder_lr": "encoder_rate",
            "encoder_learning_rate": "encoder_rate",
            "encoder_width": "encoder_widths",
            "batch_size": "batch",
            "voxel_size": "voxel",
            "image_size": "image_side",
            "max_epochs": "steps",
            "color_jitter": "colour_jitter",
        }.items()
    ),
)
def test_an_unknown_setting_suggests_the_one_that_was_meant(unknown_name, expected):
    with pytest.raises(InputError, match=f"Did you mean '{expected}'"):
        get_settings("demo", "early-fusion", f"{unknown_name}=1")


@pytest.mark.parametrize(("error", "cause"), [(EOFError(), "EOFError"), (KeyError("x"), "KeyError 'x'")])
def test_an_error_without_a_message_is_named_by_its_type(error, cause, tmp_path):
    with pytest.raises(InputError, match=rf"\({cause}\)"), wrap_read_errors(tmp_path, "a checkpoint"):
        raise error
