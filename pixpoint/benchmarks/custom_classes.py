"""Register classes from a script or notebook, so that they can be used by name."""

import inspect

from pixpoint.datasets import DATASETS
from pixpoint.datasets.base import Dataset
from pixpoint.errors import InputError
from pixpoint.methods import METHODS
from pixpoint.methods.settings.components import COMPONENT_REGISTRIES


def register_method(method: type) -> str:
    from pixpoint.methods.base import Method  # it imports torch, which a run of built-in methods needs only later

    if inspect.isabstract(require_subclass(method, Method)) or not hasattr(method, "paradigm"):
        missing = [*sorted(method.__abstractmethods__), *([] if hasattr(method, "paradigm") else ["paradigm"])]  # type: ignore[attr-defined]
        raise InputError(f"The method {method.__name__} lacks {' and '.join(missing)}. See docs/extending.md.")
    return METHODS.add(method)


def require_subclass(given: object, base: type) -> type:
    if not (isinstance(given, type) and issubclass(given, base)):
        raise InputError(f"Expected a name or a subclass of {base.__name__} (the class itself), but got {given!r}.")
    return given


def register_class(custom_class: type) -> str:
    """Register a method, dataset or component, and return its name."""
    if issubclass(require_subclass(custom_class, object), Dataset):
        return DATASETS.add(custom_class)
    if hasattr(custom_class, "paradigm"):
        return register_method(custom_class)
    for registry in COMPONENT_REGISTRIES.values():  # any nn.Module may be one of them
        name = registry.add(custom_class)
    return name
