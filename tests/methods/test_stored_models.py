"""A model of every trained method, as the first release stored it, still gives the labels that that release gave.

Never regenerate format-1/: it represents the models that users keep. Its encoders are a narrow ResNet, Swin, PVT,
MobileNetV3, a plain ViT, the deep-stem ResNet and DINOv2's first block. Most of these cannot be narrowed. So every
parameter of over 2,000 values was set by `make_random_weights` and frozen, and only the trained ones are stored.
Merged, they are byte for byte the files that the release wrote.
"""

import json
import math
import shutil
import zlib
from pathlib import Path

import laspy
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from pixpoint.methods.settings.training import TrainingSettings
from tests.geometry.views.released import replay_correspondences
from tests.support import run_command

STORED = Path(__file__).with_name("format-1")
METHODS = [row["method"] for row in json.loads((STORED / "run/run.json").read_text())["rows"]]


def make_random_weights(name, shape):
    """NumPy promises never to change the stream of RandomState."""
    values = np.random.RandomState(zlib.crc32(name.encode())).randint(-127, 128, shape, np.int8)
    fan_in = math.prod(shape[1:]) if len(shape) > 1 else 64
    return values.astype(np.float32) * np.float32(1 / 64 / math.sqrt(fan_in))


def restore_run(run):
    shutil.copytree(STORED / "run", run)
    for trained in run.glob("models/*/trained.safetensors"):
        with safe_open(trained, "np") as file:
            shapes = json.loads(file.metadata()["drawn"])
        frozen = {name: make_random_weights(name, shape) for name, shape in shapes.items()}
        save_file(load_file(trained) | frozen, trained.with_name("model.safetensors"))
    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return restore_run(tmp_path_factory.mktemp("format-1") / "run")


def assert_predictions_match(method, run, expected_file, tmp_path):
    survey = STORED / "survey"
    files = "--cloud", survey / "cloud.laz", "--cameras", survey / "sparse", "--images", survey / "images"
    run_command("predict", run, "--method", method, *files, "--out", tmp_path / "labelled.las").assert_success()
    actual, expected = laspy.read(tmp_path / "labelled.las"), np.load(expected_file)
    assert len(set(expected[f"{method} label"])) > 1
    assert (actual.label == expected[f"{method} label"]).mean() > 0.99
    assert np.abs(actual.confidence - expected[f"{method} confidence"]).mean() < 0.003


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_model_gives_its_stored_predictions(method, run, tmp_path):
    """With nothing mocked. The expected values are the output of `predict` at commit 0c0398d; never regenerate them."""
    assert_predictions_match(method, run, STORED.with_name("predictions-0c0398d.npz"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_stored_model_gives_the_first_releases_predictions_under_its_visibility(method, run, tmp_path, monkeypatch):
    replay_correspondences(monkeypatch, "methods")
    assert len(set(np.load(STORED / "predictions.npz")[f"{method} label"])) > 3
    assert_predictions_match(method, run, STORED / "predictions.npz", tmp_path)


def test_a_setting_missing_from_a_stored_model_takes_its_before_added_value():
    class LaterSettings(TrainingSettings):
        before_added = {"mirrored": False}
        mirrored: bool = True

    old = LaterSettings.parse(LaterSettings.complete_stored_values({"steps": 7, "loss": "ce"}), "")
    new = LaterSettings.parse(LaterSettings.complete_stored_values(LaterSettings().model_dump()), "")
    assert (old.steps, old.mirrored, old.weight_averaging) == (7, False, 0) and new == LaterSettings()
