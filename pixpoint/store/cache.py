"""Measure, prune and clear the cache. All of its entries can be rebuilt."""

import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from pixpoint.errors import InputError
from pixpoint.paging import get_cache_directory
from pixpoint.store.arrays import clear_mappings
from pixpoint.store.files import is_lock_held, read_json, remove_built, write_json
from pixpoint.store.image_cache import clear_image_cache
from pixpoint.store.keys import hash_values

CACHE_KINDS = {
    "prepared": "Voxels, mappings and cues",
    "features": "DINOv2 features of images",
    "geometry": "Mappings of your surveys, kept while labels change",
    "outlines": "Bounds and label samples of your clouds",
    "checked": "Splits that were found free of leaks",
    "demo": "The generated demo",
    "digests": "Digests of input files",
    "surveys": "Lists of the entries that each survey last used",
    "outputs": "Digests of written files, to detect edits",
    "trials": "Timings behind the estimates of run",
    "scales": "Estimated voxel sizes and ranges",
}
_PRUNABLE_ENTRY = re.compile(r"(prepared|geometry|outlines)/[0-9a-f]{20}(/labels/predicted-[0-9a-f]{20})?")


@contextmanager
def lock_cache() -> Iterator[None]:
    """Mark the cache as in use, which blocks `clear_cache` and pruning."""
    path = get_cache_directory() / "users" / uuid.uuid4().hex
    try:
        with FileLock(path):
            yield
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def prune_superseded_entries(survey_path: Path) -> Iterator[set[Path]]:
    """Yield a set for the entries that a run on `survey_path` uses. Then delete those that only earlier runs used.

    Enter it outside `lock_cache`. If the run fails or another process uses the cache, a later run deletes them.
    """
    root = get_cache_directory()
    record = root / "surveys" / hash_values(str(survey_path.resolve()))
    used: set[Path] = set()
    try:
        yield used
    finally:
        names = {entry.relative_to(root).as_posix() for entry in used}
        superseded = _read_entry_names(record) - names
        write_json(record, sorted(names | superseded))
    if not _is_in_use():
        superseded = superseded.difference(
            *(_read_entry_names(path) for path in _list_entries("surveys") if path != record)
        )
        for name in superseded:
            remove_built(root / name)
        write_json(record, sorted(names))


def _read_entry_names(record: Path) -> set[str]:
    try:
        return set(filter(_PRUNABLE_ENTRY.fullmatch, read_json(record)))
    except InputError:
        return set()


def _is_in_use() -> bool:
    return any(is_lock_held(FileLock(path)) for path in get_cache_directory().glob("users/*"))


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory on the cache's disk, since /tmp is often a RAM disk."""
    parent = get_cache_directory() / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as name:
        try:
            yield Path(name)
        finally:
            clear_mappings()
            clear_image_cache()


def _list_entries(kind: str) -> list[Path]:
    """List only paths that match pixpoint's names, since $PIXPOINT_CACHE may hold other files."""
    key = "[0-9a-f]" * 20
    return [
        path for pattern in (key, f".partial-*{key}", ".locks") for path in (get_cache_directory() / kind).glob(pattern)
    ]


def measure_cache() -> dict[str, int]:
    files = {kind: (p for entry in _list_entries(kind) for p in (entry, *entry.rglob("*"))) for kind in CACHE_KINDS}
    return {kind: sum(path.stat().st_size for path in paths if path.is_file()) for kind, paths in files.items()}


def clear_cache() -> None:
    if _is_in_use():
        raise InputError(f"{get_cache_directory()}: a run is using this cache. Wait for it to end.")
    for entry in (entry for kind in CACHE_KINDS for entry in _list_entries(kind)):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
