"""Hash the code of a registered method, dataset or component, including classes defined in scripts and notebooks."""

import dis
import inspect
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType

from pixpoint.import_graph import is_library
from pixpoint.registry import Registry
from pixpoint.store.keys import hash_module, hash_values

_STATEFUL = ("pixpoint", "torch.nn", "argparse", "types")  # libraries whose objects are described with their contents
_PLAIN_VALUES = (type(None), bool, int, float, complex, str, bytes, range, slice, PurePath)


def hash_component(registry: Registry, name: str) -> str:
    """Hash the module that defines `name`, or for a class from a script or notebook, everything that it refers to."""
    component = registry.load(name)
    if name in registry.added and not is_library(component.__module__):
        return hash_values(_CodeDescriber().describe(component))
    return hash_module(component.__module__)


class _CodeDescriber:
    """Serialises a class as its bytecode and the values that this refers to, since a notebook has no source file."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}  # holding each value keeps its id from being reused

    def describe(self, value: object) -> object:
        if isinstance(value, _PLAIN_VALUES):
            return repr(value)
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if id(value) in self._seen:
            return "as before"
        self._seen[id(value)] = value
        if isinstance(value, list):
            return self.describe(tuple(value))
        if isinstance(value, set | frozenset):
            return sorted(hash_values(self.describe(item)) for item in value)
        if isinstance(value, Mapping):
            return self.describe(tuple(value.items()))
        if isinstance(value, ModuleType):
            return self._describe_module(value.__name__)
        if isinstance(value, type | FunctionType):
            return self._describe_definition(value)
        return self._describe_instance(value)

    def _describe_module(self, name: str) -> str:
        return hash_module(name) if name.startswith("pixpoint") or not is_library(name) else name

    def _describe_definition(self, value: type | FunctionType) -> object:
        if hasattr(value, "__wrapped__"):
            return self.describe(inspect.unwrap(value))
        if is_library(value.__module__):
            return value.__qualname__, self._describe_module(value.__module__)
        if isinstance(value, type):
            members = {name: member for name, member in vars(value).items() if _affects_behaviour(name, member)}
            return self.describe((value.__bases__, sorted(members.items())))
        codes = list(_iterate_code_objects(value.__code__))
        names = sorted({name for code in codes for name in code.co_names} & value.__globals__.keys())
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        used = [value.__globals__[name] for name in names], closure, value.__defaults__, value.__kwdefaults__
        return [list(self._iterate_instructions(code)) for code in codes], self.describe(used)

    def _iterate_instructions(self, code: CodeType) -> Iterator[object]:
        for instruction in dis.get_instructions(code):
            yield (
                instruction.opname,
                None if isinstance(instruction.argval, CodeType) else self.describe(instruction.argval),
            )

    def _describe_instance(self, value: object) -> object:
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, cached_property):
            return self.describe(value.func)
        if isinstance(value, partial):
            return self.describe((value.func, value.args, value.keywords))
        if hasattr(value, "__wrapped__"):  # static, class and cached methods
            return self.describe(value.__wrapped__)
        if hasattr(value, "tolist"):  # arrays and tensors
            return hash_values(repr(value.tolist()))
        is_stateful = not is_library(type(value).__module__) or type(value).__module__.startswith(_STATEFUL)
        return self.describe((type(value), getattr(value, "__dict__", None) if is_stateful else None))


def _affects_behaviour(name: str, member: object) -> bool:
    """Return False for the bookkeeping attributes of Python, abc and pydantic."""
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_", "model_"))


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)
