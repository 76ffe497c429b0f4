"""OUT/recipe.yaml: a recipe with every setting resolved, which repeats the run."""

import subprocess
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

import pixpoint
from pixpoint.benchmarks.layers import BuiltInLayer, Layer, resolve_values
from pixpoint.benchmarks.recipe import Recipe
from pixpoint.console import log_message
from pixpoint.formats.text import read_yaml
from pixpoint.runners.graph.method_config import list_method_configs
from pixpoint.store.backups import write_output
from pixpoint.store.runs import Run

_HEADER = "# Written by pixpoint run. To repeat the run: pixpoint run recipe.yaml --out OTHER\n"


def write_run_recipe(recipe: Recipe, directory: Path, command: str, workers: int | None) -> None:
    """Call this after the run. Methods that earlier commands added to `directory` stay in the recipe."""
    path = directory / "recipe.yaml"
    if path.exists() and b"\nprovenance:" not in path.read_bytes():
        log_message(f"{path} was not written by pixpoint, so it is kept, and the run's resolved recipe is not saved.")
        return
    previous = read_yaml(path, "the recipe of a run") if path.exists() else {}
    parts = recipe.parts()
    runs = {name: Run.read(directory / name) for name in parts}
    rows = [row for run in runs.values() for row in run.rows if row.model]
    stored_methods = {row.method for row in rows}
    methods = [name for name in previous.get("methods", []) if name in stored_methods] + recipe.file.methods
    settings = {}
    for name, part in parts.items():
        earlier = previous.get("repeat", {}).get(name, {}) if name else previous.get("settings", {})
        settings[name] = earlier | _resolve_settings(part, runs[name])
    current = recipe.file.methods
    sweep = [_omit_methods(grid, current) for grid in previous.get("sweep", [])]
    sweep += [_qualify_axes(recipe, grid, current) for grid in recipe.file.sweep]
    configured = [config.method for part in parts.values() for config in list_method_configs(part)]
    tune = _omit_methods(previous.get("tune", {}), configured) | _qualify_axes(recipe, recipe.file.tune, configured)
    built_in = [layer.name for layer in recipe.layers if isinstance(layer, BuiltInLayer)]
    document = recipe.file.model_dump(mode="json", exclude={"settings", "repeat"}) | {
        "name": recipe.name,
        "data": str(recipe.data.resolve()) if recipe.data else None,
        "methods": list(dict.fromkeys(methods)),
        "seeds": list(dict.fromkeys(row.seed for row in rows)),
        "workers": workers or recipe.file.workers,
        "published": recipe.file.published if any(run.published for run in runs.values()) else [],
        "sweep": [grid for grid in sweep if grid],
        "tune": tune,
        "like": built_in[-1] if built_in and (tune or any(sweep)) else None,  # for values that differ between variants
        "provenance": {
            "commands": list(dict.fromkeys([*previous.get("provenance", {}).get("commands", []), command])),
            "version": pixpoint.__version__,
            "commit": _find_commit(),
        },
        "settings": settings.pop("", {}),
        "repeat": settings,
    }
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    write_output(path, _HEADER + text)


def _resolve_settings(recipe: Recipe, run: Run) -> dict[str, Any]:
    """Return the shared settings, and per method those on which all its variants agree. Paths become absolute."""
    variants: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for config in list_method_configs(recipe):
        values = config.values
        variants[config.method].append(
            values | {name: str(Path(values[name]).resolve()) for name in config.settings.files()}
        )
    settings = {
        name: value for name, value in (run.dataset_settings | run.protocol).items() if not isinstance(value, Mapping)
    }
    for method, (first, *others) in variants.items():
        overrides = resolve_values(method, [layer for layer in recipe.layers if not isinstance(layer, BuiltInLayer)])
        agreed = {name: value for name, value in first.items() if all(other[name] == value for other in others)}
        settings[method] = overrides | agreed
    return settings


def _qualify_axes(recipe: Recipe, grid: Layer, methods: list[str]) -> Layer:
    """Return the axes of `grid` that take effect on `methods`, each under 'method.setting'."""
    axes = {method.lower(): recipe.get_axes(grid, method) for method in methods}
    return {f"{method}.{name}": list(values) for method in axes for name, values in axes[method].items()}


def _omit_methods(grid: Layer, methods: list[str]) -> Layer:
    return {key: values for key, values in grid.items() if key.rpartition(".")[0] not in map(str.lower, methods)}


def _find_commit() -> str | None:
    """Return the commit of pixpoint's source, with "-dirty" if it is edited, or None outside a git checkout."""
    root = Path(pixpoint.__file__).parents[1]
    command = ["git", "--git-dir=.git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    return None
