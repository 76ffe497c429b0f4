"""`tune` selects settings on held-out training data, and never on a scored split."""

import json

import numpy as np
import pytest
import yaml

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.runners.benchmark import make_plan
from pixpoint.runners.graph.fit import FitJob
from pixpoint.runners.graph.predict import PredictJob
from pixpoint.runners.graph.trial import TrialJob
from pixpoint.store.runs import Run
from tests.support import TINY_VALUES, copy_survey, edit_las, read_results, run_command


def write_recipe(path, survey, **entries):
    document = {"like": "survey", "data": str(survey / "dataset.yaml"), "settings": TINY_VALUES} | entries
    path.write_text(yaml.safe_dump(document))
    return path


def read_model_record(directory, row):
    return json.loads((directory / row.model / "model.json").read_text())


@pytest.mark.slow
def test_tuned_row_equals_a_run_with_the_selected_value_whatever_the_val_labels(survey, tmp_path):
    entries = {"methods": ["geometry-mlp"], "tune": {"steps": [1, 30, 2]}}
    recipe = write_recipe(tmp_path / "tuned.yaml", survey, **entries)
    output = run_command("run", recipe, "--out", tmp_path / "tuned").assert_success().text
    (row,) = Run.read(tmp_path / "tuned").rows
    tuning = read_model_record(tmp_path / "tuned", row)["tuning"]
    assert row.variant == "" and row.settings["steps"] == 30 and "Selected steps=30" in output
    assert np.argmax(tuning["miou"]) == tuning["selected"] == 1
    assert "held-out part of the training data" in (tmp_path / "tuned" / "report.html").read_text()

    run_command("run", recipe, "--out", tmp_path / "plain", "--set", "steps=30").assert_success()
    assert read_results(tmp_path / "plain").equals(read_results(tmp_path / "tuned"))
    run_command("run", recipe, "--out", tmp_path / "tuned", "--set", "steps=30").assert_input_error("tune was")

    description = copy_survey(survey, tmp_path / "copy")
    val_cloud = next(s["cloud"] for s in yaml.safe_load(description.read_text())["scenes"] if s["split"] == "val")
    edit_las(tmp_path / "copy" / val_cloud, lambda las: setattr(las, "classification", las.classification[::-1].copy()))
    relabelled = make_plan(load_recipe(write_recipe(tmp_path / "copy.yaml", tmp_path / "copy", **entries))).rows[0]
    assert relabelled.model == row.model and relabelled.scores != row.scores


def test_cross_validation_selects_within_the_training_scenes_of_each_fold(survey, tmp_path):
    entries = {"methods": ["deepchoice-mlp"], "seeds": [0, 1], "tune": {"rate": [0.002, 0.006]}}
    recipe = write_recipe(tmp_path / "recipe.yaml", survey, **entries)
    plan = make_plan(load_recipe(recipe, assignments=["cross_validate=3"]))

    def list_sites(jobs):
        return {job.scene.files for job in jobs}

    predictions = [job for job in plan.jobs.values() if isinstance(job, PredictJob)]
    for prediction in predictions:
        for scene, model in zip(prediction.scenes, prediction.models, strict=True):
            dependencies = list(model.iterate_dependencies(set()))
            trials = [job for job in dependencies if isinstance(job, TrialJob)]
            assert {job.config.method for job in trials} == {"deepchoice-mlp", "deeplabv3plus"}
            assert scene.scene.files not in list_sites(job for job in dependencies if job.kind == "prepare")
            for trial in model.trials:
                assert list_sites(trial.scenes).isdisjoint(list_sites(trial.models[0].scenes))
    first_seed, second_seed = ([model.trials for model in prediction.models] for prediction in predictions)
    assert first_seed == second_seed and len(set(first_seed)) == 3


def test_trials_of_prediction_settings_share_one_model(survey, tmp_path):
    recipe = write_recipe(tmp_path / "recipe.yaml", survey, methods=["res16unet"], tune={"turns": [1, 2, 3]})
    kinds = [type(job) for job in make_plan(load_recipe(recipe)).jobs.values()]
    assert (kinds.count(TrialJob), kinds.count(FitJob)) == (3, 2)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"tune": {"res16unet.rate": [1, 2]}}, "res16unet has 2 and geometry-mlp has 1"),
        ({"tune": {"rate": [1, 2], "coarsen": [1, 2]}}, "res16unet has 4 and geometry-mlp has 2"),
        ({"tune": {"voxel": [1, 2]}}, "cannot be swept or tuned"),
        ({"tune": {"rat": [1, 2]}}, "Did you mean 'rate'"),
        ({"tune": {"rate": [1, -2]}}, "greater than 0"),
        ({"tune": {"rate": []}}, "at least 1 item"),
        ({"tune": {"label_fraction": [0.1, 1]}}, "Use 'sweep'"),
        ({"tune": {"rate": [1, 2]}, "sweep": [{"rate": [3, 4]}]}, "both sweep and tune"),
    ],
)
def test_invalid_tuning_is_refused(entries, message, survey, tmp_path):
    recipe = write_recipe(tmp_path / "recipe.yaml", survey, methods=["geometry-mlp", "res16unet"], **entries)
    run_command("run", recipe, "--out", tmp_path / "out").assert_input_error(message)
