import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from pixpoint.benchmarks import list_recipes
from pixpoint.benchmarks.published import list_published_figures, read_published_tables
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.runners.benchmark import make_plan
from tests.support import TINY, read_results, run_command

PLUGIN = """
import numpy as np
from pixpoint.datasets.survey import Survey
from pixpoint.methods.base import Method

class Constant(Method):
    paradigm = "3D only"
    needs_images = False

    def predict(self, model, tile):
        return np.eye(self.context.classes)[np.full(len(tile), 2)]

class Streets(Survey):
    notes = ("From a plug-in.",)
"""


@pytest.mark.parametrize("name", list_recipes())
def test_recipe_is_valid_and_contains_its_published_rows(name):
    recipe = load_recipe(name)
    for subrecipe in recipe.parts().values():
        subrecipe.check_names(subrecipe.file.methods)
    rows = {(method_variant.method, method_variant.variant) for method_variant in recipe.list_variants()}
    for table in (read_published_tables()[table] for table in recipe.file.published):
        figures = list_published_figures(recipe, {split: int(count) for split, count in table["scenes"].items()})
        assert {(f["method"], f["variant"]) for f in figures if f["method"] not in ("SPT", "PTv3")} <= rows and figures
        assert {f["class"] for f in figures} <= {"", *recipe.dataset.classes.names}


def test_published_classes_average_to_their_means():
    for table in read_published_tables().values():
        for row in (row for row in table["rows"] if "iou" in row):
            assert len(row["iou"]) == len(table["classes"])
            if "not the 56.7" in table["source"] and row["method"] == "deeplabv3plus":
                continue
            assert np.mean([*map(float, row["iou"])]) == pytest.approx(
                float(next(iter(row["means"].values()))), abs=0.2
            )


def test_published_figures_need_the_same_protocol_and_data():
    full_scene_counts = {"train": 239, "val": 61}
    assert list_published_figures(
        load_recipe("study-kitti360", seeds="0", assignments=["engine=minkowski"]), full_scene_counts
    )
    assert not list_published_figures(load_recipe("study-kitti360", assignments=["steps=10"]), full_scene_counts)
    assert not list_published_figures(load_recipe("study-kitti360"), full_scene_counts | {"val": 60})


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["dmeo"], "Did you mean 'demo'"),
        (["demo", "--methods", "res16net"], "Did you mean 'res16unet'"),
        (["demo", "--set", "stpes=3"], "Did you mean 'steps'"),
        (["demo", "--set", "res16unet.corsen=3"], "Did you mean 'coarsen'"),
        (["demo", "--set", "steps=many"], "steps"),
        (["demo", "--set", "steps"], "key=value"),
        (["demo", "--set", "res16unet.features=[rgb]"], "res16unet-rgb"),
        (["demo", "--set", "res16unet.features=[multiscale, multiscale]"], "multiscale twice"),
        (["demo", "--seeds", "a"], "seeds"),
        (["demo", "--device", "tpu"], "--device"),
        (["semantickitti-mini", "--set", "eval_sequence=[7]"], "Did you mean 'eval_sequences'"),
    ],
)
def test_invalid_argument_is_rejected_with_a_hint(arguments, expected_message, tmp_path):
    run_command("run", *arguments, "--out", tmp_path).assert_input_error(expected_message)


def test_command_line_overrides_recipe_and_method_setting_overrides_global_setting():
    recipe = load_recipe("demo", assignments=["res16unet.batch=7", "batch=5"])
    assert [recipe.resolve_settings(method).batch for method in ("res16unet", "deeplabv3", "deepchoice-mlp")] == [
        7,
        5,
        5,
    ]


def test_sweep_creates_variants_that_share_fit_jobs(survey, tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        f"like: survey\ndata: {survey}\nmethods: [res16unet, deepchoice-mlp, mean]\n"
        "sweep:\n  - {views: [3, 10]}\n  - {inference: [cylinders], inference_step: [3, 6]}\n"
    )
    fit_job_counts = Counter(
        job.config.method for job in make_plan(load_recipe(str(path))).jobs.values() if job.kind == "fit"
    )
    assert (fit_job_counts["deeplabv3plus"], fit_job_counts["res16unet"], fit_job_counts["deepchoice-mlp"]) == (
        2,
        1,
        2,
    )  # the base and one fold
    run_command("run", path, "--out", tmp_path / "out", *TINY).assert_success()
    variants = read_results(tmp_path / "out").groupby("method").variant.unique()
    assert set(variants["mean"]) == {"views=3", "views=10"} and len(variants["res16unet"]) == 2


def test_a_package_adds_a_method_and_a_dataset(survey, tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[pixpoint.methods]\nconstant = plugin:Constant\n[pixpoint.datasets]\nstreets = plugin:Streets\n"
    )
    (tmp_path / "recipe.yaml").write_text("dataset: streets\nmethods: [constant]\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def run_pixpoint(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "pixpoint", *arguments], check=True, capture_output=True, text=True
        ).stdout

    assert "constant" in run_pixpoint("list")
    for label, name in ((2, "grass"), (0, "road")):  # a code change invalidates the stored results
        (tmp_path / "plugin.py").write_text(PLUGIN.replace("2)]", f"{label})]"))
        assert "From a plug-in" in run_pixpoint(
            "run", tmp_path / "recipe.yaml", "--data", survey, "--out", tmp_path / "out"
        )
        assert set(read_results(tmp_path / "out").query("metric == 'recall' and value > 0")["class"]) == {name}
