import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.diagnostics import profiling, resource_estimation
from pixpoint.runners.benchmark import make_plan
from pixpoint.runners.graph.jobs import ExecutionContext, PrepareJob
from pixpoint.runners.workspace import Workspace
from pixpoint.store.files import measure_directory
from tests.support import TINY, make_set_options, run_command


def run_dry(survey, output_directory, *options, methods="res16unet,mean"):
    arguments = survey / "dataset.yaml", "--out", output_directory, "--methods", methods, *TINY, *options
    return run_command("run", *arguments, "--dry-run").assert_success().text


def fail_on_profiling(*arguments):
    pytest.fail("the scene was profiled")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXPOINT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def estimate_run(survey, output_directory, seeds="0", **values):
    plan = make_plan(load_recipe(survey / "dataset.yaml", None, "res16unet", seeds, values, TINY[1]))
    estimator = resource_estimation.ResourceEstimator()
    estimator.add_jobs(
        list(plan.jobs.values()), ExecutionContext(plan.workspace, output_directory, torch.device("cpu"))
    )
    return plan, estimator


def test_dry_run_logs_estimates_runs_no_job_and_caches_profiles(survey, tmp_path, empty_cache, monkeypatch):
    text = run_dry(survey, tmp_path / "out", *make_set_options(steps=40))
    for resource in ("time", "disk", "memory"):
        assert f"Estimated {resource}: about " in text
    assert not re.search(r"\bdone\b", text)
    assert not (tmp_path / "out").exists()
    assert not list(empty_cache.glob("prepared/*")) + list(empty_cache.glob("scratch/*"))
    monkeypatch.setattr(resource_estimation, "profile_scene", fail_on_profiling)
    text = run_dry(survey, tmp_path / "out", *make_set_options(steps=10**9))
    assert re.search(r"Estimated time: about [\d,]+ days", text)


def test_ensemble_with_2d_and_3d_members_is_estimated(survey, tmp_path, empty_cache):
    options = make_set_options(steps=40, members=["res16unet", "deeplabv3plus"])
    assert "Estimated time: about " in run_dry(survey, tmp_path, *options, methods="hybrid-fusion")


def test_tiny_run_is_not_profiled(survey, tmp_path, monkeypatch):
    monkeypatch.setattr(resource_estimation, "profile_scene", fail_on_profiling)
    assert "too small to profile" in run_dry(survey, tmp_path)


def test_methods_past_the_timeout_are_named_and_estimate_is_a_lower_bound(survey, tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr(resource_estimation, "_PROFILING_TIMEOUT_SECONDS", -1)
    text = run_dry(survey, tmp_path, *make_set_options(steps=40), methods="res16unet")
    assert "Estimated time: at least" in text
    assert "Not in the estimate: res16unet (profiling timed out" in text


def test_jobs_are_listed_for_an_absent_device(survey, tmp_path):
    text = run_dry(survey, tmp_path, "--device", "cuda:99")
    assert "No estimate" in text
    assert "to do" in text


def test_seeds_multiply_training_time_but_not_cache_size(survey, tmp_path, empty_cache):
    plan, one_seed = estimate_run(survey, tmp_path, steps=40, features=["one"])
    _, three_seeds = estimate_run(survey, tmp_path, "0,1,2", steps=40, features=["one"])
    assert three_seeds.seconds["training"] == pytest.approx(3 * one_seed.seconds["training"])
    assert three_seeds.cache_bytes == one_seed.cache_bytes
    for job in plan.jobs.values():
        if isinstance(job, PrepareJob):
            plan.workspace.prepare(job.scene)
    assert 0.5 < one_seed.cache_bytes / measure_directory(empty_cache / "prepared") < 2


def test_crop_predicts_voxel_and_pair_counts_of_its_scene(survey, tmp_path, monkeypatch):
    workspace = Workspace(load_recipe(survey / "dataset.yaml"))
    scene = replace(workspace.splits["train"][0], neighbours=())
    expected = workspace.prepare(workspace.splits["train"][0]).summary
    monkeypatch.setattr(profiling, "_CROP_POINTS", expected["points"] // 3)
    monkeypatch.setattr(profiling, "_MAX_CROP_VIEWS", 2)
    profile, crop = profiling.profile_scene(scene, workspace.preparation, tmp_path)
    assert crop.summary["points"] < 0.4 * expected["points"]
    assert len(crop.views) == 2
    point_scale, _, pair_scale = profile.scale
    ratios = profile.voxel_count * point_scale / expected["voxels"], profile.pair_count * pair_scale / expected["pairs"]
    assert (np.abs(np.log2(ratios)) < 1).all()
