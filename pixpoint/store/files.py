"""Atomic writes of files and directories."""

import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.paging import get_cache_directory

PARTIAL_PREFIX = ".partial-"
_MANIFEST = "complete.json"


def _make_temporary_path(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}-{target.name}")


@contextmanager
def create_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `target` on success."""
    temporary = _make_temporary_path(target)
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def build_once(target: Path, fill: Callable[[Path], object]) -> None:
    """Build the directory `target` with `fill`, unless it is complete. Waits if another process is building it."""
    if is_complete(target):
        return
    temporary = target.with_name(f"{PARTIAL_PREFIX}{target.name}")
    with _get_lock(target):
        if is_complete(target):
            return
        shutil.rmtree(temporary, ignore_errors=True)  # left by a killed process
        temporary.mkdir()
        try:
            fill(temporary)
            files = (path for path in temporary.rglob("*") if path.is_file())
            write_json(temporary / _MANIFEST, {p.relative_to(temporary).as_posix(): p.stat().st_size for p in files})
            shutil.rmtree(target, ignore_errors=True)
            temporary.rename(target)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


def remove_built(target: Path) -> None:
    """Delete a directory of `build_once` and its lock file. No process may be using it."""
    shutil.rmtree(target, ignore_errors=True)
    Path(_get_lock(target).lock_file).unlink(missing_ok=True)


def _get_lock(target: Path) -> FileLock:
    return FileLock(target.parent / ".locks" / target.name)


def is_lock_held(lock: FileLock) -> bool:
    """Return whether a running process holds `lock`."""
    if not Path(lock.lock_file).exists():
        return False
    try:
        with lock.acquire(timeout=0):
            return False
    except Timeout:
        return True


def is_being_built(target: Path) -> bool:
    return is_lock_held(_get_lock(target))


def is_complete(directory: Path) -> bool:
    """Return whether every file that `build_once` wrote is still in `directory`, at its full size."""
    try:
        sizes = json.loads((directory / _MANIFEST).read_bytes())
        return all((directory / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def require_complete(directory: Path) -> None:
    if not is_complete(directory):
        raise InputError(f"{directory}: incomplete or damaged. Repeat 'pixpoint run' to rebuild it.")


def measure_directory(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def cache_json(kind: str, key: str, compute: Callable[[], Any]) -> Any:
    """Return the JSON value that the cache has under `kind` and `key`, computing it if it is missing or damaged."""
    path = get_cache_directory() / kind / key
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    value = compute()
    write_json(path, value)
    return value


def write_bytes(path: Path, content: bytes) -> None:
    with create_atomically(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=1, ensure_ascii=False))


def read_json(path: Path, description: str = "a pixpoint record") -> Any:
    with wrap_read_errors(path, description):
        return json.loads(path.read_bytes())
