"""A method with its settings and seed, and the hashes that represent them in job keys."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pixpoint.benchmarks.layers import Layer
from pixpoint.benchmarks.recipe import Recipe
from pixpoint.errors import InputError
from pixpoint.methods import METHODS
from pixpoint.methods.base import ImageModel, Method, TrainedMethod
from pixpoint.methods.settings.components import COMPONENT_REGISTRIES
from pixpoint.methods.settings.training import MethodSettings
from pixpoint.store.keys import hash_files, hash_values
from pixpoint.store.runs import MEMBER_ROLE, ORACLE
from pixpoint.store.sources import hash_component

_UNTUNABLE = frozenset({"members", "label_fraction", "validate_every", "full_resolution"})
_downloads: dict[str, object] = {}  # the hub is asked once per process


@dataclass(frozen=True, eq=False)
class MethodConfig:
    method: str
    settings: MethodSettings
    seed: int = 0
    trials: tuple["MethodConfig", ...] = ()  # the candidates of `tune`; `settings` are then those of the first

    @classmethod
    def from_recipe(cls, recipe: Recipe, method: str, overrides: Layer, seed: int = 0) -> "MethodConfig":
        """Trials always use seed 0, so that all seeds of a row share one selection."""
        assignments = [] if METHODS.load(method).paradigm == ORACLE else recipe.expand_grid(recipe.file.tune, method)
        candidates = [recipe.resolve_settings(method, overrides | assignment) for assignment in assignments or [{}]]
        distinct = [settings for index, settings in enumerate(candidates) if settings not in candidates[:index]]
        trials = tuple(cls(method, settings) for settings in distinct) if len(distinct) > 1 else ()
        return cls(method, candidates[0], seed, trials)

    @property
    def method_type(self) -> type[Method]:
        return METHODS.load(self.method)

    @property
    def values(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json")

    @cached_property
    def tuned_names(self) -> list[str]:
        """The settings in which the trials differ."""
        trial_values = [trial.values for trial in self.trials]
        return [name for name, value in self.values.items() if any(other[name] != value for other in trial_values)]

    @property
    def tuned_values(self) -> list[dict[str, Any]]:
        return [{name: trial.portable_values.get(name) for name in self.tuned_names} for trial in self.trials]

    @property
    def fixed_values(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name not in self.tuned_names}

    @cached_property
    def portable_values(self) -> dict[str, Any]:
        """The settings that are not tuned, with each path replaced by a hash of its content."""
        contents = {name: hash_files(paths) for name, paths in self.settings.files().items()}
        values = self.fixed_values.items()
        return {name: contents.get(name, value) for name, value in values if name not in self.settings.in_no_key}

    @cached_property
    def code(self) -> str:
        """A hash of the code of the method and of its custom components."""
        components = (
            (registry, getattr(self.settings, setting, None)) for setting, registry in COMPONENT_REGISTRIES.items()
        )
        component_hashes = [
            hash_component(registry, name)
            for registry, name in components
            if isinstance(name, str) and name in registry.entries
        ]
        return hash_values(hash_component(METHODS, self.method), component_hashes)

    @property
    def weight_revisions(self) -> object:
        """The revisions of the pretrained weights. Jobs can be listed without them; training then reports the error."""
        key = hash_values(self.method, self.values)
        if key not in _downloads:
            try:
                _downloads[key] = self.settings.fetch()
            except InputError:
                _downloads[key] = "unavailable"
        return _downloads[key]

    def get_bases(self, recipe: Recipe) -> dict[str, "MethodConfig"]:
        """Return the methods whose probabilities it reads, under "base" and "point_base", or as "member NAME"."""
        if members := self.values.get("members"):
            for name in members:
                if METHODS.load(name).reads_observations or METHODS.load(name).reads_point_observations:
                    raise InputError(f"{recipe.source}: members includes the post-hoc method {name}. List its base.")
            return {f"{MEMBER_ROLE} {name}": self._configure_dependency(name, recipe) for name in members}
        folding = recipe.folding
        names = {}
        if self.method_type.reads_observations:
            if not issubclass(METHODS.load(folding.base), ImageModel):
                raise InputError(f"{recipe.source}: base={folding.base}, but post-hoc methods need a 2D method.")
            names["base"] = folding.base
        if self.method_type.reads_point_observations:
            base = METHODS.load(folding.point_base)
            if not base.labels_unseen or base.reads_observations or base.reads_point_observations:
                raise InputError(
                    f"{recipe.source}: point_base={folding.point_base}, but it must be a 3D or fusion method."
                )
            names["point_base"] = folding.point_base
        return {role: self._configure_dependency(name, recipe) for role, name in names.items()}

    def list_initial_models(self, recipe: Recipe) -> list["MethodConfig"]:
        """Return the methods whose trained weights it starts from."""
        if not issubclass(self.method_type, TrainedMethod):
            return []
        return [self._configure_dependency(name, recipe) for name in self.method_type.get_source_methods(self.settings)]

    def get_paradigm(self, recipe: Recipe) -> str:
        """An ensemble whose members share a paradigm has that one, since it reads only their inputs."""
        paradigms = {base.method_type.paradigm for base in self.get_bases(recipe).values()}
        return paradigms.pop() if self.values.get("members") and len(paradigms) == 1 else self.method_type.paradigm

    def _configure_dependency(self, name: str, recipe: Recipe) -> "MethodConfig":
        """A row's `label_fraction` also restricts the models that it builds on."""
        fraction = self.values.get("label_fraction", 1)
        inherits = fraction < 1 and "label_fraction" in METHODS.settings_type(name).model_fields
        return self.from_recipe(recipe, name, {"label_fraction": fraction} if inherits else {}, self.seed)

    def list_dependencies(self, recipe: Recipe) -> list["MethodConfig"]:
        """Return this config, its trials, and the configs of all methods that it transitively depends on."""
        dependencies = [*self.trials, *self.get_bases(recipe).values(), *self.list_initial_models(recipe)]
        return [self, *(config for dependency in dependencies for config in dependency.list_dependencies(recipe))]


def list_method_configs(recipe: Recipe) -> list[MethodConfig]:
    """Return the config of every method that `recipe` trains or applies."""
    rows = [MethodConfig.from_recipe(recipe, variant.method, variant.swept) for variant in recipe.list_variants()]
    configs = [config for row in rows for config in row.list_dependencies(recipe)]
    if recipe.file.tune:
        _require_fair_tuning(recipe, configs, rows)
    return configs


def _require_fair_tuning(recipe: Recipe, configs: list[MethodConfig], rows: list[MethodConfig]) -> None:
    for config in configs:
        source_methods = {tuple(start.method for start in trial.list_initial_models(recipe)) for trial in config.trials}
        if len(source_methods) > 1 or not _UNTUNABLE.isdisjoint(config.tuned_names):
            raise InputError(
                f"{recipe.source}: tune: the trials of {config.method} differ in {', '.join(config.tuned_names)}, and "
                "so in the models that they build on, or in the points that they train or are scored on. Use 'sweep'."
            )
    counts = {
        row.method: len(row.trials) or 1 for row in rows if row.trials or issubclass(row.method_type, TrainedMethod)
    }
    if len(set(counts.values())) > 1:
        fewest, most = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
        raise InputError(
            f"{recipe.source}: tune: every trained row needs the same number of trials, but {most} has {counts[most]} "
            f"and {fewest} has {counts[fewest]}. List values for it too, as in '{fewest}.rate: [...]'."
        )
