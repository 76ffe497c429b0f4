"""Published figures with their sources. They are reported only for an unchanged recipe and complete data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pixpoint.benchmarks.recipe import Recipe
from pixpoint.errors import make_unknown_name_error
from pixpoint.formats.text import read_yaml

# Settings that change neither what is scored nor how a model trains.
_NEUTRAL_SETTINGS = {"engine", "recompute", "tile_points", "split_folder", "block", "loaders"}


def read_published_tables() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("published.yaml"), "published figures")


def list_published_figures(recipe: Recipe, clouds: Mapping[str, int]) -> list[dict[str, Any]]:
    """Return one record per figure, in the columns of results.csv. `clouds` has the cloud count of each split."""
    if any(key.rpartition(".")[2] not in _NEUTRAL_SETTINGS for key in recipe.changes):
        return []
    tables, figures = read_published_tables(), []
    for name in recipe.file.published:
        if name not in tables:
            raise make_unknown_name_error("published table", name, tables)
        table = tables[name]
        if any(clouds.get(split) != int(count) for split, count in table["scenes"].items()):
            continue
        for row in table["rows"]:
            shared = {"source": table["source"], "split": table["split"], "scope": row.get("scope", table["scope"])}
            shared |= {"method": row["method"], "variant": row.get("variant", "")}
            values = [(metric, "", value) for metric, value in row["means"].items()]
            values += [("iou", *pair) for pair in zip(table.get("classes", []), row.get("iou", []), strict=False)]
            figures += [shared | {"metric": m, "class": c, "value": float(v)} for m, c, v in values]
    return figures
