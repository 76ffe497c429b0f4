"""Models that commit 0c0398d trained, of the methods and settings that format-1/ lacks, keep their predictions.

Never regenerate models-0c0398d/. Its settings include a frozen DINOv2 encoder, `multiscale`, `embedded`, `fine_head`,
`branch_losses`, `turns`, `smoothing` and `pools`. Large parameters are omitted as test_stored_models.py describes.
"""

import json
import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.methods.test_stored_models import STORED, make_random_weights
from tests.support import run_command

FIXTURE = Path(__file__).with_name("models-0c0398d")
METHODS = [row["method"] for row in json.loads((FIXTURE / "run/run.json").read_text())["rows"]]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = shutil.copytree(FIXTURE / "run", tmp_path_factory.mktemp("0c0398d") / "run")
    for path in directory.glob("models/*/trained.safetensors"):
        with safe_open(path, "np") as file:
            frozen = {
                name: make_random_weights(name, shape) for name, shape in json.loads(file.metadata()["drawn"]).items()
            }
        save_file(load_file(path) | frozen, path.with_name("model.safetensors"))
    return directory


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_model_predicts_the_same_labels(method, run_directory, tmp_path):
    survey = STORED / "survey"
    files = "--cloud", survey / "cloud.laz", "--cameras", survey / "sparse", "--images", survey / "images"
    run_command(
        "predict", run_directory, "--method", method, *files, "--out", tmp_path / "labelled.las"
    ).assert_success()
    actual, expected = laspy.read(tmp_path / "labelled.las"), np.load(FIXTURE / "predictions.npz")
    assert len(set(expected[f"{method} label"])) > 1
    assert (actual.label == expected[f"{method} label"]).mean() > 0.99
    assert np.abs(actual.confidence - expected[f"{method} confidence"]).mean() < 0.003
