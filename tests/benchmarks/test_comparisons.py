import pytest

from pixpoint.benchmarks import list_recipes
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.errors import InputError
from pixpoint.store.runs import format_row_title


@pytest.mark.parametrize("name", list_recipes())
def test_built_in_recipe_declares_comparisons_of_its_own_rows(name):
    recipe = load_recipe(name)
    titles = {format_row_title(row.method, row.variant) for row in recipe.list_variants()}
    compared = {fields[side] for fields in recipe.file.comparisons.values() for side in ("first", "second")}
    assert compared and compared <= titles


def test_comparisons_are_inherited_only_from_a_users_recipe(tmp_path):
    (tmp_path / "a.yaml").write_text("like: demo")
    (tmp_path / "b.yaml").write_text("like: a.yaml\ncomparisons: {mine: {first: mean, second: vote}}")
    (tmp_path / "c.yaml").write_text("like: b.yaml")
    assert [list(load_recipe(tmp_path / f"{name}.yaml").file.comparisons) for name in "ac"] == [[], ["mine"]]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("first: mean", "second: Field required"),
        ("first: mean, secnd: vote", "secnd"),
        ("first: mean, second: Mean", "both 'mean'"),
        ("first: mean, second: vote, scope: pixels", "'all' or 'seen'"),
        ("first: mean, second: vote, margin: -1", "margin"),
    ],
)
def test_invalid_comparison_is_refused_by_name(fields, expected, tmp_path):
    (tmp_path / "a.yaml").write_text(f"like: demo\ncomparisons: {{mine: {{{fields}}}}}")
    with pytest.raises(InputError, match=f"a.yaml, comparison 'mine'.*{expected}"):
        load_recipe(tmp_path / "a.yaml")
