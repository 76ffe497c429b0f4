"""The source files that a module depends on. Job keys and the cache of compiled kernels both hash them."""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# These hold only registries and messages. Following them would make each method depend on all others.
_SKIPPED_MODULES = ("pixpoint", "pixpoint.console", "pixpoint.errors", "pixpoint.methods", "pixpoint.datasets")
_LIBRARY_DIRECTORIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@cache
def find_source_files(module: str) -> dict[str, Path]:
    """Return the files of `module` and of its transitive imports from pixpoint, its own package or the user's code."""
    packages = {"pixpoint", module.partition(".")[0]}
    files: dict[str, Path] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if name in files or name in _SKIPPED_MODULES or (package not in packages and is_library(package)):
            continue
        if path := _find_source_file(name):
            files[name] = path
            pending += _list_imports(name, path)
    return files


def is_library(module: str) -> bool:
    """Return whether `module` is installed, as opposed to a script, a notebook or a file beside them."""
    package = module.partition(".")[0]
    if package == "__main__":
        return False
    if package == "pixpoint" or package in sys.stdlib_module_names:
        return True
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return path.startswith(_LIBRARY_DIRECTORIES) or "site-packages" in path


def iterate_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but skip expressions, which are most of the nodes."""
    yield node
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from iterate_statements(child)


def _find_source_file(module: str) -> Path | None:
    top, *inner = module.split(".")
    package = sys.modules.get(top)
    if not inner:
        path = getattr(package, "__file__", None)
        return Path(path) if path and path.endswith(".py") else None
    stems = [Path(directory, *inner) for directory in getattr(package, "__path__", [])]
    candidates = (path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py"))
    return next((path for path in candidates if path.is_file()), None)


@cache
def _list_imports(module: str, path: Path) -> list[str]:
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    names = []
    for node in iterate_statements(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else None
            base = ".".join(filter(None, [parent, node.module]))
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names
