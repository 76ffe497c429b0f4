"""Layers of settings: a recipe's own, those that it inherits through `like`, and the user's."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

from pixpoint.errors import InputError
from pixpoint.formats.text import parse_yaml
from pixpoint.methods import METHODS
from pixpoint.methods.settings.components import COMPONENT_REGISTRIES

Layer = dict[str, Any]  # "setting" for all that have it, or "method.setting"


class BuiltInLayer(Layer):
    """The settings of a built-in recipe, as opposed to those that a user wrote."""

    def __init__(self, name: str, settings: Layer) -> None:
        super().__init__(settings)
        self.name = name


def split_words(value: Any) -> Any:
    return value.replace(",", " ").lower().split() if isinstance(value, str) else value


def get_setting_names(method: str) -> set[str]:
    return set(METHODS.settings_type(method).model_fields)


def applies_to(key: str, method: str) -> bool:
    owner, _, name = key.rpartition(".")
    return owner in ("", method.lower()) and name in get_setting_names(method)


def resolve_values(method: str, layers: Sequence[Layer]) -> Layer:
    """Merge the entries that apply to `method`. Later layers win; within one, `method.setting` beats `setting`."""
    entries = (entry for layer in layers for entry in sorted(layer.items(), key=lambda entry: "." in entry[0]))
    return {key.rpartition(".")[2]: value for key, value in entries if applies_to(key, method)}


def flatten_settings(settings: Mapping[str, Any]) -> Layer:
    """'a, b: {steps: 5}' becomes a.steps and b.steps."""
    flat: Layer = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{method}.{name}": inner for method in split_words(key) for name, inner in value.items()}
        else:
            flat[key.lower()] = value
    return {key: normalise_value(key, value) for key, value in flat.items()}


def normalise_value(key: str, value: Any) -> Any:
    """Convert a Python value to its form in a recipe: a path to a string, and a class to its registered name."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not callable(value):
        return value
    name = key.rpartition(".")[2]
    registry = METHODS if name in ("base", "point_base") else COMPONENT_REGISTRIES.get(name)
    if registry is None:
        raise InputError(f"{key}: only {', '.join(COMPONENT_REGISTRIES)}, base and point_base take a class.")
    return registry.add(value)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse the 'key=value' arguments of --set."""
    values = {}
    for assignment in assignments:
        key, sign, text = assignment.partition("=")
        if not sign:
            raise InputError(f"--set {assignment}: expected key=value.")
        try:
            values[key.strip()] = parse_yaml(text)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise InputError(f"--set {assignment}: the value is not a number, a word or a [list].") from error
    return values
