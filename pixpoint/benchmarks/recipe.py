"""A recipe with the user's overrides, and the resolved settings of its rows."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from pixpoint.benchmarks import RECIPES
from pixpoint.benchmarks.custom_classes import register_method, require_subclass
from pixpoint.benchmarks.encoder_defaults import merge_encoder_defaults
from pixpoint.benchmarks.layers import (
    BuiltInLayer,
    Layer,
    applies_to,
    flatten_settings,
    get_setting_names,
    parse_assignments,
    resolve_values,
    split_words,
)
from pixpoint.benchmarks.recipe_file import FoldSettings, ProtocolSettings, RecipeFile, locate_recipe, read_entries
from pixpoint.benchmarks.requirements import find_unmet_requirements
from pixpoint.datasets import DATASETS
from pixpoint.datasets.base import Dataset
from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.formats.text import read_yaml
from pixpoint.methods import METHODS
from pixpoint.methods.settings.image import EncoderSettings
from pixpoint.methods.settings.sparse import SparseSettings
from pixpoint.methods.settings.training import MethodSettings
from pixpoint.models.sparse.layouts import LAYOUTS
from pixpoint.settings import Settings

Benchmark = str | PurePath | type  # a name, a YAML file, or a subclass of Dataset
Methods = str | type | Iterable[str | type]
Seeds = str | int | Iterable[int]


@dataclass(frozen=True)
class MethodVariant:
    """A method with its settings."""

    method: str
    variant: str
    settings: MethodSettings
    swept: Layer  # the values that define the variant


@dataclass(frozen=True)
class Recipe:
    name: str
    source: str
    file: RecipeFile
    data: Path | None
    own_layers: tuple[Layer, ...]  # later ones win
    from_file: Layer = field(default_factory=dict)  # the user's --settings
    typed: Layer = field(default_factory=dict)  # the user's --set

    @property
    def layers(self) -> tuple[Layer, ...]:
        return *self.own_layers, self.changes

    @property
    def changes(self) -> Layer:
        """All of the user's overrides."""
        overruled = {key for key in self.from_file if key.rpartition(".")[2] in self.typed}
        return {key: value for key, value in self.from_file.items() if key not in overruled} | self.typed

    @cached_property
    def protocol(self) -> ProtocolSettings:
        return self._parse_shared(ProtocolSettings)

    @cached_property
    def folding(self) -> FoldSettings:
        return self._parse_shared(FoldSettings)

    @cached_property
    def dataset(self) -> Dataset:
        adapter = DATASETS.load(self.file.dataset)
        return adapter(self.data, self._parse_shared(adapter.settings_type))

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(self.file.seeds))

    def parts(self) -> dict[str, "Recipe"]:
        """Return the runs that make up the recipe, by subdirectory."""
        if invalid_name := next((name for name in self.file.repeat if not re.fullmatch(r"\w[\w .-]*", name)), None):
            raise InputError(
                f"{self.source}: repeat: '{invalid_name}' cannot name a directory. Use letters, digits and dashes."
            )
        return {
            part: replace(self, name=f"{self.name}/{part}", own_layers=(*self.own_layers, flatten_settings(value)))
            for part, value in self.file.repeat.items()
        } or {"": self}

    def list_variants(self) -> Iterator[MethodVariant]:
        """Yield every row of one seed. A sweep applies to the methods that have one of its settings."""
        for method in dict.fromkeys(self.file.methods):
            assignments = [assignment for grid in self.file.sweep for assignment in self.expand_grid(grid, method)]
            variants = {format_assignment(assignment): assignment for assignment in assignments or [{}]}
            for variant, assignment in variants.items():
                yield MethodVariant(method, variant, self.resolve_settings(method, assignment), assignment)

    def get_axes(self, grid: Layer, method: str) -> Layer:
        """Return the value lists that a grid of `sweep` or `tune` has for `method`, except those that the user set."""
        overridden = resolve_values(method, [self.changes])
        axes = resolve_values(method, [grid])
        names = [key.rpartition(".")[2] for key in grid if applies_to(key, method)]  # their order is that of a title
        return {name: axes[name] for name in names if name not in overridden}

    def expand_grid(self, grid: Layer, method: str) -> list[Layer]:
        axes = self.get_axes(grid, method)
        return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())] if axes else []

    def resolve_settings(self, method: str, swept: Layer | None = None) -> MethodSettings:
        settings_type = METHODS.settings_type(method)
        defaults = resolve_values(method, [layer for layer in self.layers if isinstance(layer, BuiltInLayer)])
        overrides = resolve_values(method, [layer for layer in self.layers if not isinstance(layer, BuiltInLayer)])
        overrides |= swept or {}
        has_encoder = issubclass(settings_type, EncoderSettings)
        values = merge_encoder_defaults(defaults, overrides) if has_encoder else defaults | overrides
        return settings_type.parse(values, f"{self.source}, {method}")

    def check_names(self, methods: Sequence[str]) -> None:
        """Raise InputError for a setting that neither a built-in method nor one of `methods` has."""
        swept = [key for grid in (*self.file.sweep, self.file.tune) for key in grid]
        named = {name.lower(): name for name in METHODS.added}
        for key in [*(key for layer in self.layers for key in layer), *swept]:
            if key in self._shared_names:
                if key in swept:
                    raise InputError(
                        f"{self.source}: '{key}' changes what is scored, so it cannot be swept or tuned. Use 'repeat'."
                    )
                continue
            owner, _, name = key.rpartition(".")
            owner = named.get(owner, owner)
            if not any(applies_to(key, method) for method in ([owner] if owner else [*METHODS.built_in, *methods])):
                known = (
                    get_setting_names(owner) if owner else self._shared_names.union(*map(get_setting_names, methods))
                )
                raise InputError(f"{self.source}: {make_unknown_name_error(f'{owner} setting'.strip(), name, known)}")

    def check_values(self) -> None:
        for settings_type in (ProtocolSettings, FoldSettings, DATASETS.settings_type(self.file.dataset)):
            self._parse_shared(settings_type)
        for variant in self.list_variants():
            for assignment in self.expand_grid(self.file.tune, variant.method):
                if both := sorted(assignment.keys() & variant.swept.keys()):
                    raise InputError(f"{self.source}: '{both[0]}' of {variant.method} is in both sweep and tune.")
                self.resolve_settings(variant.method, variant.swept | assignment)

    def require_read(self, readers: Sequence[tuple[str, MethodSettings]]) -> None:
        """Raise InputError for a --set without effect. `readers` are the methods that the run trains or applies."""
        problems = []
        for key in sorted(self.typed.keys() - self._shared_names):
            requirements = [self._find_requirement(key, *reader) for reader in readers if applies_to(key, reader[0])]
            if not requirements:
                methods = ", ".join(dict.fromkeys(method for method, _ in readers))
                problems.append(f"--set {key}: nothing in this run reads it. Its methods are {methods}.")
            elif all(requirements):
                alternatives = ", or ".join(dict.fromkeys(requirements))
                problems.append(f"--set {key}: nothing in this run reads it. It needs {alternatives}.")
        if problems:
            raise InputError("\n".join(problems))

    def _find_requirement(self, key: str, method: str, settings: MethodSettings) -> str:
        """Return what `--set key` needs to take effect on `method`, or "" if it does."""
        name, value = key.rpartition(".")[2], self.typed[key]
        if name == "network" and isinstance(settings, SparseSettings) and value in LAYOUTS:
            original = replace(self, typed={k: v for k, v in self.typed.items() if k != key}).resolve_settings(method)
            assert isinstance(original, SparseSettings)
            is_resized = replace(settings.layout, embedded=False) != LAYOUTS[value]
            if is_resized and original.network in LAYOUTS and original.layout == settings.layout:
                return "down_widths=null, down_blocks=null and up_widths=null, which replace the network's own"
        if name == "weights" and value == "hub" and isinstance(settings, EncoderSettings) and settings.weights != value:
            return "an encoder that has pretrained weights"
        if name == "encoder_widths" and value is None:  # switching it off always holds
            return ""
        return find_unmet_requirements(method, settings).get(name, "")

    @cached_property
    def _shared_names(self) -> set[str]:
        dataset_settings = DATASETS.settings_type(self.file.dataset)
        return {*ProtocolSettings.model_fields, *FoldSettings.model_fields, *dataset_settings.model_fields}

    def _parse_shared[S: Settings](self, settings_type: type[S]) -> S:
        return settings_type.parse(
            {k: v for layer in self.layers for k, v in layer.items() if k in settings_type.model_fields}, self.source
        )


def format_assignment(assignment: Layer) -> str:
    return ", ".join(f"{name}={format_value(value)}" for name, value in assignment.items())


def format_value(value: Any, separator: str = " ") -> str:
    if isinstance(value, list):
        return f"[{separator.join(format_value(item, separator) for item in value)}]"
    return "null" if value is None else str(value)


def load_recipe(
    benchmark: Benchmark,
    data: Path | str | None = None,
    methods: Methods | None = None,
    seeds: Seeds | None = None,
    assignments: Sequence[str] | Mapping[str, Any] = (),
    settings_file: Path | str | None = None,
) -> Recipe:
    """`assignments` are the user's settings, as 'key=value' or a mapping. Those of `settings_file` come before them."""
    custom_dataset = (
        DATASETS.add(require_subclass(benchmark, Dataset)) if not isinstance(benchmark, str | PurePath) else None
    )
    path = locate_recipe("survey" if custom_dataset else str(benchmark), Path())
    entries, layers = read_entries(path)
    source = custom_dataset or (str(benchmark) if path.parent == RECIPES else str(path))
    given = {"dataset": custom_dataset, "methods": _resolve_method_names(methods), "seeds": _as_list(seeds)}
    file = RecipeFile.parse(entries | {key: value for key, value in given.items() if value is not None}, source)
    name = custom_dataset or (path.resolve().parent.name if path.stem.lower() == "dataset" else path.stem)
    if file.data == str(path):
        name = str(read_yaml(path, "a dataset description").get("name") or name)
    name = file.name or name
    from_file = flatten_settings(read_yaml(Path(settings_file), "settings")) if settings_file else {}
    typed = flatten_settings(assignments if isinstance(assignments, Mapping) else parse_assignments(assignments))
    directory = data or file.data
    return Recipe(name, source, file, Path(directory) if directory else None, tuple(layers), from_file, typed)


def _resolve_method_names(methods: Methods | None) -> list[str] | None:
    if methods is None:
        return None
    registered = {name.lower(): name for name in METHODS.added}
    return [
        registered.get(m.lower(), m.lower()) if isinstance(m, str) else register_method(m)
        for m in split_words(_as_list(methods))
    ]


def _as_list(values: Any) -> Any:
    """Wrap a single value in a list. A string is left for `split_words`."""
    if values is None or isinstance(values, str):
        return values
    return list(values) if isinstance(values, Iterable) else [values]
