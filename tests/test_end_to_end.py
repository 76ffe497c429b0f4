"""Slow tests: whole recipes, full-size networks and the built package."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from pixpoint.benchmarks import list_recipes
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.errors import InputError
from pixpoint.models.image.dino import Dino
from pixpoint.models.image.encoders import load_hub_weights
from pixpoint.runners.checkpoints import make_context, make_method
from pixpoint.runners.training.loop import Trainer
from pixpoint.runners.workspace import Workspace
from pixpoint.sampling.training import TrainingData
from tests.datasets.synthetic_datasets import WRITERS
from tests.support import TINY, TINY_VALUES, get_metric, make_set_options, read_results, run_command

pytestmark = pytest.mark.slow
DEEP_STEM = {"encoder": "deep-stem-resnet18", "features": ["height"]}


def test_fusion_beats_both_single_modalities_on_the_demo(tmp_path):
    assert "synthetic" in run_command("run", "demo", "--out", tmp_path).assert_success().text
    frame = read_results(tmp_path)
    fusion, single = ("early-fusion", "late-fusion"), ("deeplabv3", "deeplabv3plus", "res16unet")
    assert (
        max(get_metric(frame, m, "all", "miou") for m in fusion)
        > max(get_metric(frame, m, "all", "miou") for m in single)
        > 40
    )
    assert get_metric(frame, "gated-fusion", "all", "miou") > get_metric(frame, "ensemble", "all", "miou")
    assert frame.method.nunique() == 14 and "synthetic" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", [name for name in list_recipes() if load_recipe(name).file.dataset in WRITERS])
def test_every_recipe_runs_on_its_generated_copy(name, get_dataset_copy, tmp_path):
    recipe = load_recipe(name)
    (tmp_path / "smaller.yaml").write_text(yaml.safe_dump(TINY_VALUES | {"radius": 2, "upernet.encoder_widths": None}))
    size_options = "--settings-file", tmp_path / "smaller.yaml"
    run_command(
        "run", name, "--data", get_dataset_copy(recipe.file.dataset), "--out", tmp_path, "--seeds", "0", *size_options
    ).assert_success()
    frame = read_results(tmp_path)
    assert set(zip(frame.method, frame.variant, strict=True)) == {(c.method, c.variant) for c in recipe.list_variants()}
    assert frame.benchmark.nunique() == len(recipe.parts()) and np.isfinite(frame.value).all()


@pytest.mark.parametrize("name", [name for name in list_recipes() if name.startswith("semantickitti")])
def test_the_real_recipes_run(name, real_data, tmp_path):
    (sequences := tmp_path / "dataset/sequences").mkdir(parents=True)
    for drive in ("07", "08", "10"):
        (sequences / drive).symlink_to(real_data / "semantickitti/dataset/sequences" / drive)
    size_options = [*TINY, *make_set_options(voxel=0.3, image_side=256)]
    if name == "semantickitti-study":  # three drives cannot fill four folds
        size_options += make_set_options(cross_validate=2)
    run_command(
        "run", name, "--data", tmp_path, "--out", tmp_path / "out", "--seeds", "0", *size_options
    ).assert_success()
    # Of drive 08's points, 16% lie inside their own frame's left image, and 28.5% inside any.
    low, high = (12, 18) if name == "semantickitti" else (15, 30)
    assert low < read_results(tmp_path / "out").query("metric == 'coverage'").value.min() < high


@pytest.fixture(scope="module")
def real_scans(real_data):
    workspace = Workspace(load_recipe("semantickitti-mini", real_data / "semantickitti"))
    scene = workspace.prepare(workspace.scenes["07/000000"])
    return TrainingData([scene], workspace.dataset.classes), make_context([scene], workspace.preparation)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *(("res16unet", {"network": network}) for network in ("res16unet34", "res18unet", "minkunet34c")),
        ("early-fusion", DEEP_STEM),
        ("early-fusion", DEEP_STEM | {"level_widths": None, "bilinear": False}),
        ("early-fusion", {"encoder": "convnext_atto"}),
        ("late-feature-fusion", DEEP_STEM),
        ("late-fusion", {"network": "res18unet"}),
        *((name, {"encoder": f"resnet{depth}"}) for name in ("deeplabv3", "deeplabv3plus") for depth in (18, 50, 101)),
        ("upernet", {"decoder_width": 512}),
        ("segformer", {}),
    ],
    ids=str,
)
def test_full_size_networks_learn_from_real_scans(name, overrides, real_scans, monkeypatch):
    data, context = real_scans
    image_settings = {} if name == "res16unet" else {"weights": "random", "crop": [160, 128]}
    sparse_settings = {"radius": 2, "balance": 0} if name.endswith(("unet", "fusion")) else {}
    method = make_method(
        name,
        {"steps": 5, "batch": 2, "rate": 3e-4, "warmup": 0} | image_settings | sparse_settings | overrides,
        context,
    )
    batches = (method.sample(data, np.random.default_rng(seed)) for seed in range(200))
    batch = next(batch for batch in batches if "fusion" not in name or batch[0].pixels)
    monkeypatch.setattr(method, "sample", lambda *_: batch)
    trainer = Trainer(method, data, 0, torch.device("cpu"), {})
    list(trainer.steps())
    assert trainer.losses[-1] < 0.95 * trainer.losses[0]


def test_the_wheel_works_outside_the_checkout(survey, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, Path(__file__).parents[1]], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "check": True, "text": True}
    result = subprocess.run(
        [sys.executable, "-c", "import pixpoint; print(pixpoint.__file__)"], capture_output=True, **options
    )
    assert result.stdout.startswith(str(tmp_path))
    subprocess.run([tmp_path / "site/bin/pixpoint", "run", survey, "--methods", "res16unet", *TINY], **options)
    assert "res16unet" in next(tmp_path.glob("runs/*/report.html")).read_text()


def test_converted_dinov2_weights_equal_those_of_timm():
    try:
        dino = Dino("facebook/dinov2-small")
        dino.load_weights("hub")
        actual, expected = dino.state_dict(), load_hub_weights("vit_small_patch14_dinov2")
    except InputError as error:
        pytest.skip(str(error))
    assert all(torch.equal(actual[name], value) for name, value in expected.items()) and len(expected) > 100
