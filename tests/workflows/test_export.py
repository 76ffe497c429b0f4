"""An exported model works without its run."""

import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest
import yaml

import pixpoint
from pixpoint.store.runs import Run
from tests.support import TINY, make_set_options, run_command


@pytest.fixture(scope="module")
def survey_options(survey):
    scene = yaml.safe_load((survey / "dataset.yaml").read_text())["scenes"][-1]
    return [argument for name in ("cloud", "cameras", "images") for argument in (f"--{name}", survey / scene[name])]


@pytest.mark.parametrize("method", ["gated-fusion", "vote"])
def test_export_predicts_like_its_run_and_names_no_data(method, finished_run, survey, survey_options, tmp_path):
    shutil.copytree(finished_run, tmp_path / "run")
    run_command("export", tmp_path / "run", "--method", method, "--out", tmp_path / "export").assert_success()
    shutil.rmtree(tmp_path / "run")
    moved = (tmp_path / "export").rename(tmp_path / "moved")
    run_command("predict", moved, *survey_options, "--out", tmp_path / "actual.las").assert_success()
    arguments = finished_run, "--method", method, *survey_options, "--out", tmp_path / "expected.las"
    run_command("predict", *arguments).assert_success()
    actual, expected = laspy.read(tmp_path / "actual.las"), laspy.read(tmp_path / "expected.las")
    assert np.array_equal(actual.label, expected.label) and np.array_equal(actual.confidence, expected.confidence)
    text = "".join(path.read_text() for path in moved.rglob("*.json"))
    scene_names = [scene["name"] for scenes in Run.read(finished_run).scenes.values() for scene in scenes]
    assert not any(name in text for name in [str(survey), *scene_names])


@pytest.mark.slow
def test_export_initialises_training_and_still_detects_leaks(finished_run, survey, tmp_path):
    export = pixpoint.export(finished_run, "res16unet", tmp_path / "export")
    arguments = "--methods", "res16unet", *TINY, *make_set_options(init_weights=export)
    run_command("run", survey, "--out", tmp_path / "tuned", *arguments).assert_success()
    assert "trained in export" in (tmp_path / "tuned" / "report.html").read_text()
    leaking = make_set_options(cross_validate=3)
    run_command("run", survey, "--out", tmp_path / "leak", *arguments, *leaking).assert_input_error("leak")


def test_export_replaces_nothing(finished_run, survey_options, tmp_path):
    arguments = "export", finished_run, "--out", tmp_path / "export", "--method"
    run_command(*arguments, "res16unet").assert_success()
    run_command(*arguments, "res16unet").assert_success()
    run_command(*arguments, "mean").assert_input_error("not an export of this model")
    run_command("export", finished_run, "--out", finished_run, "--method", "mean").assert_input_error("exists")
    run_command("export", finished_run, "--out", tmp_path / "x", "--method", "anyview").assert_input_error("oracle")
    run_command("report", tmp_path / "export").assert_input_error("exported model")
    run_command("predict", finished_run, *survey_options, "--out", tmp_path / "a.las").assert_input_error("--method")


def test_model_of_format_1_can_be_exported(tmp_path):
    run = pixpoint.open_run(next(Path(__file__).parents[1].glob("store/format-1/**/run.json")).parent)
    cloud = np.random.default_rng(0).uniform(0, 5, (2000, 3))
    export = pixpoint.export(run, "res16unet", tmp_path / "export")
    actual = pixpoint.open_run(export).model("res16unet").predict(cloud)
    assert np.array_equal(actual.label, run.model("res16unet").predict(cloud).label)
