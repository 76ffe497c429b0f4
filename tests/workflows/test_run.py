import json
import shutil

import laspy
import numpy as np
import pytest
from filelock import FileLock
from safetensors.numpy import load_file

from pixpoint.runners.training.loop import Trainer
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import Run
from tests.support import (
    REPRESENTATIVE_METHODS,
    TINY,
    copy_survey,
    edit_las,
    get_metric,
    make_set_options,
    read_results,
    run_command,
)


def run_benchmark(description, output_directory, methods, *options):
    return run_command("run", description, "--out", output_directory, "--methods", methods, *TINY, *options)


def read_predictions(output_directory):
    return {
        row.method: read_arrays(output_directory / row.predictions["val"] / "0.h5")["labels"]
        for row in Run.read(output_directory).rows
    }


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Trainer, "steps", lambda self: pytest.fail("something was trained"))


def test_results_follow_the_contract(finished_run, survey):
    frame = read_results(finished_run)
    assert list(frame.columns) == [
        "benchmark",
        "split",
        "method",
        "variant",
        "seed",
        "scope",
        "metric",
        "class",
        "value",
    ]
    assert set(frame[frame.scope == "pixels"].method) == {"deeplabv3plus"} and frame.value.between(0, 100).all()
    assert set(frame[frame["class"] != ""].metric) == {"iou", "f1", "precision", "recall"}
    assert set(frame[frame["class"] == ""].metric) == {"miou", "mf1", "mprecision", "mrecall", "oa", "coverage"}
    assert frame[frame.metric == "coverage"].value.nunique() == 1
    truth = np.array(laspy.read(survey / "val-1/cloud.las").classification)
    for method, labels in read_predictions(finished_run).items():
        if method != "anyview":
            assert get_metric(frame, method, "all", "oa") == pytest.approx(100 * (labels == truth).mean(), abs=1e-3)
    for method in ("deeplabv3plus", "vote", "mean"):
        assert get_metric(frame, "anyview", "seen", "oa") >= get_metric(frame, method, "seen", "oa")


def test_the_same_seed_gives_the_same_results_from_a_cold_cache(finished_run, survey, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXPOINT_CACHE", str(tmp_path / "cache"))
    run_benchmark(survey, tmp_path / "again", ",".join(reversed(REPRESENTATIVE_METHODS.split(",")))).assert_success()
    assert (tmp_path / "again/results.csv").read_bytes() == (finished_run / "results.csv").read_bytes()


def test_a_second_run_trains_nothing_even_after_a_move(finished_run, survey, tmp_path, no_training):
    output_directory, moved = (
        shutil.copytree(finished_run, tmp_path / "out"),
        copy_survey(survey, tmp_path / survey.name),
    )
    assert "nothing is trained" in run_benchmark(moved, output_directory, REPRESENTATIVE_METHODS).assert_success().text
    assert (output_directory / "results.csv").read_bytes() == (finished_run / "results.csv").read_bytes()
    assert (
        "to do" not in run_benchmark(moved, output_directory, REPRESENTATIVE_METHODS, "--dry-run").assert_success().text
    )


def test_another_seed_adds_rows_and_reruns_nothing(finished_run, survey, tmp_path):
    output_directory = shutil.copytree(finished_run, tmp_path / "out")
    pending = [
        line
        for line in run_benchmark(
            survey, output_directory, "res16unet", "--seeds", "0,1", "--dry-run"
        ).text.splitlines()
        if "to do" in line
    ]
    assert [line.split()[0] for line in pending] == ["fit", "predict", "score"]
    text = run_benchmark(survey, output_directory, "res16unet", "--seeds", "0,1").assert_success().text
    frame = read_results(output_directory)
    scores = frame.query("method == 'res16unet' and scope == 'all' and metric == 'oa'").value
    assert (
        text.count("Trained") == 1
        and set(frame.method) == set(REPRESENTATIVE_METHODS.split(","))
        and scores.nunique() == 2
    )
    assert f"{scores.mean():.1f} ± {scores.std(ddof=1):.1f}" in (output_directory / "leaderboard.md").read_text()


def test_other_settings_never_replace_finished_results(finished_run, survey, tmp_path, no_training):
    output_directory = shutil.copytree(finished_run, tmp_path / "out")
    run_benchmark(survey, output_directory, "res16unet", *make_set_options(steps=3)).assert_input_error(
        "steps was 2 and is now 3"
    )
    run_benchmark(survey, output_directory, "mean", *make_set_options(steps=3)).assert_input_error("base of mean")
    run_benchmark(survey, output_directory, "deeplabv3", *make_set_options(voxel=0.5)).assert_input_error("voxel")
    with FileLock(output_directory / ".lock"):
        run_benchmark(survey, output_directory, "res16unet").assert_input_error("another run")
    assert (output_directory / "results.csv").read_bytes() == (finished_run / "results.csv").read_bytes()


def test_evaluation_labels_do_not_affect_predictions(finished_run, survey, tmp_path):
    description = copy_survey(survey, tmp_path / "shuffled")
    shuffle = np.random.default_rng(0).permutation
    edit_las(
        description.parent / "val-1/cloud.las", lambda las: setattr(las, "classification", shuffle(las.classification))
    )
    run_benchmark(description, tmp_path / "out", REPRESENTATIVE_METHODS).assert_success()
    before, after = read_predictions(finished_run), read_predictions(tmp_path / "out")
    assert all((before[method] == after[method]).all() for method in before)


def test_post_hoc_methods_train_on_out_of_fold_predictions(survey, tmp_path):
    from pixpoint.benchmarks.recipe import load_recipe
    from pixpoint.runners.benchmark import make_plan

    single_scene = copy_survey(survey, tmp_path / "alone", lambda description: description["scenes"].pop(0))
    for path in (survey, single_scene):
        jobs = make_plan(
            load_recipe(str(path), methods="deepchoice-mlp,mean,gated-fusion", assignments=["folds_used=2"])
        ).jobs
        fits = {job.config.method: job for job in jobs.values() if job.kind == "fit"}
        assert len(fits["deepchoice-mlp"].observations.jobs) == 2 and len(fits["gated-fusion"].observations.jobs) == 4
        for observe in fits["gated-fusion"].observations.jobs:
            assert observe.scenes and not set(observe.scenes) & set(observe.models[0].scenes)
        assert len({job.observations.by_role["base"] for job in jobs.values() if job.kind == "predict"}) == 1


def test_a_damaged_output_is_named_and_rebuilt(finished_run, survey, tmp_path):
    output_directory = shutil.copytree(finished_run, tmp_path / "out")
    row = Run.read(output_directory).find("res16unet", 0)
    for file in (
        output_directory / row.model / "model.safetensors",
        output_directory / row.scores["val"] / "confusion.h5",
    ):
        file.write_bytes(file.read_bytes()[:100])
    run_command("report", output_directory).assert_input_error(row.scores["val"])
    run_benchmark(survey, output_directory, REPRESENTATIVE_METHODS).assert_success()
    assert (output_directory / "results.csv").read_bytes() == (finished_run / "results.csv").read_bytes()


def test_one_failed_job_does_not_stop_the_others(survey, tmp_path):
    result = run_benchmark(
        survey, tmp_path, "res16unet,deeplabv3plus", *make_set_options(**{"res16unet.rate": 1e30, "res16unet.steps": 5})
    )
    assert result.status == 1 and set(read_results(tmp_path).method) == {"deeplabv3plus"}
    assert "Failed: res16unet" in (tmp_path / "report.html").read_text()
    run_benchmark(survey, tmp_path, "res16unet").assert_success()


def test_a_newer_format_is_refused(finished_run, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(json.loads((finished_run / "run.json").read_text()) | {"format": 2}))
    run_command("report", tmp_path).assert_input_error("Upgrade")


def test_cameras_that_see_nothing_are_refused_with_the_reason(survey, tmp_path, no_training):
    description = copy_survey(survey, tmp_path / "s")
    for cloud in description.parent.glob("*/cloud.las"):
        edit_las(cloud, lambda las: setattr(las, "x", las.x + 3e5))
    run_benchmark(description, tmp_path / "out", "res16unet").assert_input_error(
        "No camera sees any point", "different coordinate frames"
    )


def test_a_survey_without_cameras_runs_the_3d_method(survey, tmp_path):
    def remove_cameras(description):
        description["scenes"] = [{key: scene[key] for key in ("split", "cloud")} for scene in description["scenes"]]

    description = copy_survey(survey, tmp_path / "s", remove_cameras)
    run_benchmark(description, tmp_path / "out", "mean").assert_input_error("--methods res16unet")
    run_benchmark(description, tmp_path / "out", "res16unet-rgb").assert_input_error("rgb")
    run_benchmark(description, tmp_path / "out", "res16unet").assert_success()


def test_own_probabilities_feed_the_post_hoc_methods(survey, tmp_path):
    from PIL import Image

    for mask in survey.glob("*/masks/*.png"):
        (directory := tmp_path / "softmax" / mask.parents[1].name).mkdir(parents=True, exist_ok=True)
        np.save(
            directory / f"{mask.stem}.npy",
            np.eye(11, dtype=np.float16)[np.array(Image.open(mask)) % 255].transpose(2, 0, 1),
        )
    options = make_set_options(base="own-segmenter", probabilities=tmp_path / "softmax")
    run_benchmark(survey, tmp_path / "out", "own-segmenter,deepchoice-mlp", *options).assert_success()
    frame = read_results(tmp_path / "out")
    assert (
        get_metric(frame, "own-segmenter", "pixels", "oa") == 100
        and get_metric(frame, "deepchoice-mlp", "seen", "oa") > 85
    )


def test_only_a_pretrained_encoder_keeps_its_batch_statistics(finished_run, survey, tmp_path):
    def read_running_means(output_directory):
        path = output_directory / Run.read(output_directory).find("deeplabv3plus", 0).model / "model.safetensors"
        return path, {name: value for name, value in load_file(path).items() if name.endswith("running_mean")}

    path, first = read_running_means(finished_run)
    run_benchmark(survey, tmp_path, "deeplabv3plus", *make_set_options(weights=path)).assert_success()
    assert all(value.any() for value in first.values())
    for name, means in read_running_means(tmp_path)[1].items():
        assert (means == first[name]).all() == (".encoder." in name)


@pytest.mark.parametrize(("first", "second"), [("train", "val"), ("train", "test"), ("auto", "val"), ("train", "auto")])
def test_a_cloud_that_is_both_trained_on_and_scored_is_refused(first, second, survey, tmp_path):
    def duplicate_scene(description):
        (scene := description["scenes"][0])["split"] = first
        shutil.copy(survey / scene["cloud"], tmp_path / "survey/copy.las")
        description["scenes"].append(scene | {"name": "again", "split": second, "cloud": "copy.las"})

    leaking = copy_survey(survey, tmp_path / "survey", duplicate_scene)
    run_command("run", leaking, "--out", tmp_path / "out", "--methods", "res16unet", *TINY).assert_input_error(
        "'again", "in train too"
    )
