"""Registries of named classes: built-in ones and plug-ins, imported on first use, and classes from a script."""

from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

from pixpoint.errors import InputError, make_unknown_name_error

_CUSTOM_CLASS_HINT = "If it is a class of your own, open its run with pixpoint.open_run(folder, classes=[...])."


@dataclass(frozen=True)
class RegistryEntry:
    target: str  # "module:attribute"
    summary: str
    settings: str | None = None  # the same for its settings type, where that imports faster


@dataclass(frozen=True)
class Registry:
    kind: str
    group: str  # of the entry points that plug-ins declare
    built_in: dict[str, RegistryEntry] = field(default_factory=dict)
    added: dict[str, Any] = field(default_factory=dict)  # the classes passed to `add`

    @cached_property
    def _installed(self) -> dict[str, RegistryEntry]:
        from importlib.metadata import entry_points

        plugins = [plugin for plugin in entry_points(group=self.group) if plugin.name not in self.built_in]
        return self.built_in | {
            plugin.name: RegistryEntry(plugin.value, f"Plug-in: {plugin.module}") for plugin in plugins
        }

    @property
    def entries(self) -> dict[str, RegistryEntry]:
        return self._installed | {name: RegistryEntry("", "Your own class") for name in self.added}

    def add(self, custom_class: Any) -> str:
        """Register `custom_class` in this process under its name, replacing any earlier one, and return that name."""
        name = custom_class.__name__
        built_in = self._find_built_in_name(custom_class)
        if built_in:
            return built_in
        if name.lower() in self.built_in:
            raise InputError(f"'{name}' is the name of a built-in {self.kind}. Give your class another.")
        self.added[name] = custom_class
        return name

    def load(self, name: str) -> Any:
        if name in self.added:
            return self.added[name]
        return self._import(name, self._get_entry(name).target)

    def settings_type(self, name: str) -> Any:
        target = self._get_entry(name).settings
        return self._import(name, target) if target else self.load(name).settings_type

    def _get_entry(self, name: str) -> RegistryEntry:
        if name in self.built_in:
            return self.built_in[name]
        if name not in self.entries:
            error = make_unknown_name_error(self.kind, name, self.entries)
            is_class_name = name[:1].isupper()
            raise InputError(f"{error} {_CUSTOM_CLASS_HINT}") if is_class_name else error
        return self.entries[name]

    def _find_built_in_name(self, custom_class: Any) -> str | None:
        target = f"{custom_class.__module__}:{custom_class.__name__}"
        return next((name for name, entry in self.built_in.items() if entry.target == target), None)

    def _import(self, name: str, target: str) -> Any:
        module, _, attribute = target.partition(":")
        try:
            return getattr(import_module(module), attribute)
        except (ImportError, AttributeError) as error:
            raise InputError(f"The {self.kind} '{name}' cannot be imported from {module}: {error}.") from error
