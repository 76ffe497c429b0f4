"""External rows under cross-validation, and what `score_external` keeps of a stored run."""

from dataclasses import replace

import laspy
import numpy as np
import pytest

from pixpoint.benchmarks.layers import BuiltInLayer
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.errors import InputError
from pixpoint.reports.results import load_results
from pixpoint.runners.external import ExternalPredictions, _match_prediction_files, score_external
from pixpoint.scene import Scene
from pixpoint.store.runs import EXTERNAL, Row, Run


def score_truth(recipe, survey, directory, replaces=False):
    """Score the true labels as the row 'kpconv' of directory/run."""
    (directory / "predictions").mkdir(exist_ok=True)
    for path in survey.glob("*/cloud.las"):
        np.save(directory / f"predictions/{path.parent.name}.npy", np.array(laspy.read(path).classification))
    predictions = ExternalPredictions([directory / "predictions"], "label")
    score_external(recipe, predictions, Row("kpconv", "", 0, EXTERNAL, {}, None), None, directory / "run", replaces)


def test_the_folds_of_a_cloud_share_the_file_of_its_site(survey, tmp_path):
    score_truth(load_recipe(survey, assignments={"cross_validate": 4}), survey, tmp_path)
    assert len(Run.read(tmp_path / "run").scenes["val"]) > 3
    assert load_results(tmp_path / "run").query("scope == 'all' and metric == 'oa'").value.tolist() == [100]


def test_different_clouds_never_share_a_file(tmp_path):
    (tmp_path / "cloud.npy").touch()
    scenes = [Scene(name, "val", (), None, files=(tmp_path / name / "cloud.las",)) for name in "ab"]
    with pytest.raises(InputError, match="one file for the scene 'b'"):
        _match_prediction_files([tmp_path], scenes)


def test_stored_comparisons_and_trained_rows_are_kept(survey, tmp_path):
    recipe = load_recipe(survey)
    declared, built_in = ({name: {"first": "kpconv", "second": name}} for name in ("randla", "res16unet"))
    score_truth(replace(recipe, file=recipe.file.model_copy(update={"comparisons": declared})), survey, tmp_path)
    built_in_recipe = replace(
        recipe,
        file=recipe.file.model_copy(update={"comparisons": built_in}),
        own_layers=(*recipe.own_layers, BuiltInLayer("survey", {})),
    )
    score_truth(built_in_recipe, survey, tmp_path)
    run = Run.read(tmp_path / "run")
    assert run.comparisons == declared

    replace(run, rows=[Row("kpconv", "", 0, "3D only", {}, "models/custom")]).write(tmp_path / "run")
    with pytest.raises(InputError, match="has a trained method of that name"):
        score_truth(recipe, survey, tmp_path, replaces=True)
