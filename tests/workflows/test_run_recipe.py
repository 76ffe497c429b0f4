"""OUT/recipe.yaml repeats the run."""

from types import SimpleNamespace

import pytest
import yaml

import pixpoint
from pixpoint.benchmarks import list_recipes
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.runners import run_recipe
from pixpoint.runners.graph.method_config import list_method_configs
from tests.support import TINY, make_set_options, run_command


@pytest.mark.slow
def test_recipe_repeats_the_rows_of_several_commands_from_another_directory(survey, tmp_path, monkeypatch):
    monkeypatch.chdir(survey.parent)
    arguments = "run", survey.name, "--out", tmp_path / "first", "--seeds", 3, *TINY
    run_command(*arguments, "--methods", "geometry-mlp", *make_set_options(rate=0.02)).assert_success()
    run_command(*arguments, "--methods", "res16unet", *make_set_options(rate=0.001)).assert_success()
    monkeypatch.chdir(tmp_path)
    run_command("run", "first/recipe.yaml", "--out", "second").assert_success()
    assert (tmp_path / "second/results.csv").read_bytes() == (tmp_path / "first/results.csv").read_bytes()
    provenance = yaml.safe_load((tmp_path / "first/recipe.yaml").read_text())["provenance"]
    assert provenance["version"] == pixpoint.__version__ and "commit" in provenance
    assert ["--set rate=0.02" in command for command in provenance["commands"]] == [True, False]


def test_recipe_that_the_user_wrote_is_kept(tmp_path):
    (tmp_path / "recipe.yaml").write_text("like: demo\n")
    run_recipe.write_run_recipe(load_recipe(tmp_path / "recipe.yaml"), tmp_path, "pixpoint run", None)
    assert (tmp_path / "recipe.yaml").read_text() == "like: demo\n"


@pytest.mark.parametrize("name", [*list_recipes(), "tuned"])
def test_recipe_resolves_to_the_settings_of_the_original(name, tmp_path, monkeypatch):
    """With stored runs replaced by what the recipe says of them, so that no data is needed."""
    if name == "tuned":  # the built-in encoder_rate applies only to the variants with pretrained weights
        name = tmp_path / "tuned.yaml"
        name.write_text("like: kitti360\nsweep: [{weights: [hub, random]}]\ntune: {rate: [1e-3, 2e-3]}\n")
    original = load_recipe(name, tmp_path, assignments=["warmup=0.3"])
    parts = original.parts()

    def read_run(directory):
        part = parts["" if directory == tmp_path else directory.name]
        return SimpleNamespace(
            rows=[SimpleNamespace(method=m, seed=s, model="m") for s in part.seeds for m in part.file.methods],
            protocol=part.protocol.model_dump(mode="json") | part.folding.model_dump(mode="json"),
            dataset_settings={},
            published=[],
        )

    def describe_recipe(recipe):
        return [
            (part.name, part.seeds, part.protocol, [variant.variant for variant in part.list_variants()])
            + tuple((config.method, config.settings) for config in list_method_configs(part))
            for part in recipe.parts().values()
        ]

    monkeypatch.setattr(run_recipe.Run, "read", read_run)
    run_recipe.write_run_recipe(original, tmp_path, "pixpoint run", None)
    assert describe_recipe(load_recipe(tmp_path / "recipe.yaml")) == describe_recipe(original)
