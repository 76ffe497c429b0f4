"""Runs that would give a wrong score, or lose a file, are refused."""

import resource
import subprocess
import sys

import laspy
import numpy as np
import pytest

import pixpoint
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.methods import METHODS
from pixpoint.methods.base import IMAGE_ONLY, Method
from pixpoint.runners.benchmark import make_plan
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import Run
from tests.support import (
    TINY,
    copy_survey,
    edit_las,
    get_metric,
    make_set_options,
    read_results,
    run_command,
    write_las,
)


def run_benchmark(description, output_directory, *options, methods="res16unet"):
    return run_command("run", description, "--out", output_directory, "--methods", methods, *TINY, *options)


def remove_cameras(description):
    description["scenes"] = [{key: scene[key] for key in ("name", "split", "cloud")} for scene in description["scenes"]]


@pytest.mark.parametrize(
    "resave",
    [
        lambda xyz, rng: (rng.permutation(len(xyz)), xyz.round(2)),
        lambda xyz, rng: (np.flatnonzero(xyz[:, 0] > np.median(xyz[:, 0]))[::3], xyz),
        lambda xyz, rng: (rng.permutation(len(xyz)), xyz - xyz[0].round()),
    ],
    ids=["rounded", "a thinned part", "shifted"],
)
def test_a_training_cloud_in_another_file_is_not_scored(resave, survey, tmp_path):
    description = copy_survey(survey, tmp_path / "s", remove_cameras)
    cloud = laspy.read(survey / "train-2/cloud.las")
    rows, xyz = resave(cloud.xyz, np.random.default_rng(0))
    write_las(description.parent / "val-1/cloud.las", xyz[rows], classification=np.array(cloud.classification)[rows])
    run_benchmark(description, tmp_path / "out").assert_input_error("leak", "val-1", "train-2")


def test_other_sites_in_the_same_local_frame_are_no_leak(survey, tmp_path):
    description = copy_survey(survey, tmp_path / "s", remove_cameras)
    for path in description.parent.glob("*/cloud.las"):
        cloud = laspy.read(path)
        write_las(path, cloud.xyz - cloud.header.offsets, classification=cloud.classification)
    run_benchmark(description, tmp_path / "out", "--dry-run").assert_success()


@pytest.mark.parametrize("unlabelled", ["*", "val-1", "train-2"])
def test_an_unlabelled_cloud_is_not_taken_for_the_first_class(unlabelled, survey, tmp_path):
    description = copy_survey(survey, tmp_path / "s", remove_cameras)
    for path in description.parent.glob(f"{unlabelled}/cloud.las"):
        edit_las(path, lambda las: setattr(las, "classification", np.zeros(len(las), np.uint8)))
    run_benchmark(description, tmp_path / "out").assert_input_error("every label", "label_field")
    run_command("check", description, "--out", tmp_path / "check").assert_input_error("every label")


@pytest.mark.parametrize(
    ("methods", "key", "value"),
    [("early-fusion", "point_weights", "x.pth"), ("res16unet", "mean.views", 3), ("res16unet", "ohem_keep", 5)],
)
def test_a_setting_that_nothing_reads_is_refused(methods, key, value, survey, tmp_path):
    run_benchmark(survey, tmp_path, *make_set_options(**{key: value}), methods=methods).assert_input_error(
        key, "nothing in this run reads it"
    )


def test_the_settings_of_a_base_model_count_as_read(survey, tmp_path):
    run_benchmark(
        survey, tmp_path, "--dry-run", *make_set_options(coarsen=2, decoder_width=8), methods="ensemble"
    ).assert_success()


def test_a_method_cannot_access_the_evaluation_labels(survey, tmp_path):
    class LabelProbingMethod(Method):
        paradigm = IMAGE_ONLY

        def iterate_tiles(self, scene):
            assert scene.views and not any(view.mask for view in scene.views)
            assert not any("count" in key or "mask" in key for key in scene.summary)
            assert not [path for path in scene.directory.rglob("*") if path.suffix == ".png" or "truth" in path.name]
            assert not hasattr(scene, "labels") and not any("label" in name for name in scene.arrays)
            return super().iterate_tiles(scene)

        def predict(self, model, tile):
            return np.ones((len(tile), self.context.classes))

    try:
        assert not pixpoint.run(survey, methods=[LabelProbingMethod], out=tmp_path).failures
    finally:
        METHODS.added.clear()


def test_cross_validation_scores_every_point_with_a_model_that_never_saw_it(survey, tmp_path):
    recipe = load_recipe(survey, methods="res16unet,mean", assignments={"cross_validate": 3}, settings_file=TINY[1])
    for job in (job for job in make_plan(recipe).jobs.values() if job.kind in ("predict", "observe")):
        for scene, model in zip(job.scenes, job.models, strict=True):
            assert len(model.scenes) == 2 and scene.scene.files not in [
                training_job.scene.files for training_job in model.scenes
            ]
    run_benchmark(survey, tmp_path, *make_set_options(cross_validate=3)).assert_success()
    row = Run.read(tmp_path).rows[0]
    points = sum(len(laspy.read(path)) for path in survey.glob("*/cloud.las"))
    assert read_arrays(tmp_path / row.scores["val"] / "confusion.h5")["all"].sum() == points and len(row.folds) == 3
    run_command("stress", tmp_path, "--faults", "noise=0.1").assert_input_error("cross-validated")


@pytest.mark.parametrize(
    ("unclassified", "options", "miou"), [(1, [], 100), (0, [], 100), (1, ["--ignore", "none"], 50)]
)
def test_score_leaves_out_unclassified_points(unclassified, options, miou, tmp_path):
    xyz, ids = np.random.default_rng(0).uniform(0, 50, (600, 3)), np.repeat(np.uint8([2, 6, 6]), 200)
    truth = write_las(tmp_path / "truth.las", xyz, classification=np.where(np.arange(600) < 400, ids, unclassified))
    run_command(
        "score", truth, write_las(tmp_path / "mine.las", xyz, label=ids), "--out", tmp_path / "s.csv", *options
    ).assert_success()
    assert get_metric(read_results(tmp_path / "s.csv"), "mine.las", "all", "miou") == miou


def test_out_replaces_only_an_earlier_output(finished_run, survey, tmp_path):
    scene = survey / "val-1"
    inputs = "--cloud", scene / "cloud.las", "--cameras", scene / "sparse"
    commands = {
        "m.h5": ("map", *inputs),
        "t.las": ("transfer", *inputs, "--masks", scene / "masks"),
        "s.csv": ("score", scene / "cloud.las", scene / "cloud.las", "--prediction-field", "classification"),
    }
    foreign_bytes = (survey / "train-1/cloud.las").read_bytes()
    for name, arguments in commands.items():
        for _ in range(2):
            run_command(*arguments, "--out", tmp_path / name).assert_success()
        (tmp_path / name).write_bytes(foreign_bytes)
        run_command(*arguments, "--out", tmp_path / name).assert_input_error(name, "never overwritten")
        assert (tmp_path / name).read_bytes() == foreign_bytes
    (tmp_path / "results.csv").write_text("my,own\n")
    run_command("report", finished_run, "--out", tmp_path).assert_input_error("results.csv", "overwritten")
    run_benchmark(survey, tmp_path).assert_input_error("results.csv", "overwritten")


def test_a_full_disk_is_an_error_and_no_crash(tmp_path):
    script = """
import sys, pathlib, numpy as np
from pixpoint.store.arrays import write_arrays
for compress in (False, True):
    try:
        write_arrays(pathlib.Path(sys.argv[1]), {"a": np.random.rand(50_000), "b": np.arange(9)}, compress)
    except OSError as error:
        print(error)
"""
    result = subprocess.run(
        [sys.executable, "-B", "-c", script, tmp_path / "a.h5"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert (result.returncode, result.stderr, result.stdout.count("Cannot write")) == (0, "", 2)
