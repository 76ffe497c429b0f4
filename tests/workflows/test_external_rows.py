"""`score --benchmark`: seeds, replacement and file names."""

import shutil
from dataclasses import replace

import laspy
import numpy as np
import pandas as pd
import pytest
import yaml

from pixpoint.reports.results import load_leaderboards
from pixpoint.reports.scores import SplitScores
from pixpoint.runners.external import _match_prediction_files
from pixpoint.scene import Scene
from pixpoint.store.runs import Run
from tests.support import copy_survey, get_metric, read_results, run_command


@pytest.fixture
def run_score(survey, tmp_path):
    truth = np.array(laspy.read(survey / "val-1/cloud.las").classification)

    def score_labels(wrong_count, seed, *options, name="kpconv", dtype=np.uint8, benchmark=survey):
        labels = truth.astype(dtype)
        labels[np.random.default_rng(0).permutation(len(labels))[:wrong_count]] = 200
        np.save(tmp_path / "labels.npy", labels)
        row = "--name", name, "--seed", seed, "--out", tmp_path / "run"
        return run_command("score", tmp_path / "labels.npy", "--benchmark", benchmark, *row, *options)

    return score_labels


def test_a_seed_is_replaced_only_on_request_and_never_duplicated(run_score, tmp_path):
    run_score(500, 0).assert_success()
    run_score(0, 0).assert_input_error("--replace")
    run_score(500, 1, dtype=np.int64).assert_input_error("identical to those of seed 0")
    assert get_metric(read_results(tmp_path / "run"), "kpconv", "all", "miou") < 100
    run_score(0, 0, "--replace").assert_success()
    assert get_metric(read_results(tmp_path / "run"), "kpconv", "all", "miou") == 100


def test_identical_seeds_of_merged_runs_count_once(run_score, tmp_path):
    run_score(500, 0).assert_success()
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    run = Run.read(copy)
    replace(run, rows=[replace(run.rows[0], seed=1)]).write(copy)
    (leaderboard,) = load_leaderboards([tmp_path / "run", copy])
    scores = SplitScores(leaderboard, "val")
    assert len(leaderboard.entries) == 2 and len(scores.get_values(("kpconv", ""), "all", "miou")) == 1
    assert scores.estimate_score(("kpconv", "")).has_single_seed


def test_external_rows_take_part_in_the_comparisons_of_a_dataset_yaml(run_score, survey, tmp_path):
    comparisons = {name: {"first": "kpconv", "second": name} for name in ("randla", "pointnet")}
    path = copy_survey(survey, tmp_path / "survey", lambda description: description.update(comparisons=comparisons))
    point_count = laspy.read(survey / "val-1/cloud.las").header.point_count
    rows = [("kpconv", 0, 0), ("kpconv", 1, 0.001), ("randla", 0, 0.3), ("randla", 1, 0.301), ("pointnet", 0, 0.7)]
    for name, seed, error_rate in rows:
        run_score(round(error_rate * point_count), seed, "--set", "block=2", name=name, benchmark=path).assert_success()
    frame = pd.read_csv(tmp_path / "run/comparisons.csv", keep_default_na=False)
    assert frame.verdict.tolist() == ["better", "inconclusive"] and frame.needs.tolist() == ["", "at least 2 seeds"]
    assert frame.difference.tolist() == pytest.approx([30, 70], abs=2)


def test_class_mapping_and_description(survey, tmp_path):
    truth = np.array(laspy.read(survey / "val-1/cloud.las").classification).astype(int)
    names = yaml.safe_load((survey / "dataset.yaml").read_text())["classes"]
    np.save(tmp_path / "labels.npy", len(names) - truth)
    arguments = "score", tmp_path / "labels.npy", "--benchmark", survey, "--name", "kpconv", "--out", tmp_path / "run"
    mapping = ", ".join(["null", *reversed(names)])
    run_command(*arguments, "--classes", mapping, "--description", "<KPConv>", "--inputs", "both").assert_success()
    assert get_metric(read_results(tmp_path / "run"), "kpconv", "all", "miou") == 100
    run_command(*arguments, "--classes", f"{len(names)}={names[0]}", "--seed", 1).assert_success()
    ious = read_results(tmp_path / "run").query("seed == 1 and scope == 'all' and metric == 'iou'")
    assert ious.query("value > 0")[["class", "value"]].values.tolist() == [[names[0], 100]]
    assert "&lt;KPConv&gt;" in (tmp_path / "run/report.html").read_text()
    assert "kpconv,P+I," in (tmp_path / "run/tables/iou-per-class-and-miou-val.csv").read_text()
    run_command(*arguments).assert_input_error("--replace")
    run_command(*arguments, "--classes", "raod").assert_input_error("Unknown class 'raod'")
    run_command(*arguments, "--classes", "1=a,b").assert_input_error("two entries")


@pytest.mark.parametrize("suffix", ["", "_pred", "-prediction", ".labels"])
def test_a_file_is_matched_to_its_scene_despite_a_suffix(suffix, tmp_path):
    expected = {name: tmp_path / f"{name}{suffix}.npy" for name in ("area1", "area10", "area1_b")}
    for path in expected.values():
        path.touch()
    scenes = [Scene(name, "val", (), None, files=(tmp_path / "clouds" / f"{name}.las",)) for name in expected]
    assert _match_prediction_files([tmp_path], scenes) == expected


@pytest.mark.parametrize("option", [["--replace"], ["--name", "x"], ["--seed", "1"], ["--set", "voxel=1"]])
def test_options_of_a_benchmark_row_are_refused_without_a_benchmark(option, tmp_path):
    run_command("score", "a.las", "b.las", "--out", tmp_path / "x.csv", *option).assert_input_error(
        f"{option[0]} needs --benchmark"
    )
