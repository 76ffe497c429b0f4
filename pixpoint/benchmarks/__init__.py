"""Recipes: a dataset, a protocol, methods and seeds. Each is a YAML file in recipes/."""

from pathlib import Path

RECIPES = Path(__file__).with_name("recipes")


def list_recipes() -> dict[str, str]:
    """Each built-in recipe, with the comment on its first line."""
    paths = sorted(RECIPES.glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ") for path in paths}
