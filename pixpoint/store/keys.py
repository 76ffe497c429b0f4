"""Cache and job keys: hashes of data, settings and code, independent of paths, comments and docstrings."""

import ast
import hashlib
import json
import os
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any

from pixpoint.errors import InputError
from pixpoint.formats.file_matching import format_name_list
from pixpoint.formats.gdal import find_sidecars
from pixpoint.geometry.threads import map_in_threads
from pixpoint.import_graph import find_source_files, iterate_statements
from pixpoint.paging import get_cache_directory
from pixpoint.scene import MaskCoding, Scene, View
from pixpoint.store.files import write_text

_KEY_LENGTH = 20


def hash_values(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:_KEY_LENGTH]


def hash_files(paths: Sequence[Path]) -> str:
    """Hash the contents of `paths`. The result is cached until a file's size or timestamps change."""
    missing = [path for path in paths if not path.is_file()]
    if missing:
        raise InputError(f"Missing files: {format_name_list(missing)}.")
    stamps = [(os.path.abspath(p), (s := p.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for p in paths]
    # One record per list of paths, not per edit.
    record_path = get_cache_directory() / "digests" / hash_values([stamp[0] for stamp in stamps])
    version = hash_values(stamps)
    with suppress(OSError, ValueError):
        stored_version, stored_hash = record_path.read_text().split()
        if stored_version == version and len(stored_hash) == _KEY_LENGTH:
            return stored_hash
    value = hash_values(list(map_in_threads(_hash_file, stamps)))
    write_text(record_path, f"{version} {value}")
    return value


@cache
def _hash_file(stamp: tuple[str, int, int, int]) -> str:
    with open(stamp[0], "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_scene_files(scene: Scene) -> list[Path]:
    image_paths = [path for view in scene.views for path in (view.image, view.mask, view.mask_weights) if path]
    sidecars = (sidecar for path in dict.fromkeys(image_paths) for sidecar in find_sidecars(path))
    return [*scene.files, *image_paths, *sidecars, *(neighbour.path for neighbour in scene.neighbours)]


def hash_cloud(scene: Scene) -> str:
    """Hash the points of `scene`, independent of its name, split and views."""
    return hash_values(hash_files(scene.files), scene.details.get("part"))


def was_trained_on(scene: Scene, trained: Container[str]) -> bool:
    """Return whether `scene` overlaps a cloud whose `hash_cloud` is in `trained`.

    Only the two parts of `split: auto` share a file without sharing points.
    """
    overlapping = [None] if scene.details.get("part") == "val" else [None, "train"]
    files = hash_files(scene.files)
    return any(hash_values(files, part) in trained for part in overlapping)


def hash_scene(scene: Scene) -> str:
    views = [
        # Rounded, since the last digits of a matrix inverse differ between processors.
        (v.name, astuple(v.camera), v.rotation.round(8) + 0.0, v.centre.round(5) + 0.0, v.frame, v.in_pixel_split)
        + tuple(path is None for path in (v.image, v.mask, v.mask_weights))
        + _get_optional_fields(v)
        for v in scene.views
    ]
    parts = hash_files(list_scene_files(scene)), views, scene.split, dict(scene.details), scene.project_masks
    return hash_values(*parts, *((neighbour.reading, neighbour.is_tile) for neighbour in scene.neighbours))


def _get_optional_fields(view: View) -> tuple[object, ...]:
    """Return () for a plain view, so that stored runs keep their fingerprints."""
    if view.window is None and view.embedded is None and view.mask_coding == MaskCoding():
        return ()
    coding = view.mask_coding.colours, view.mask_coding.upright
    transform = () if view.mask_transform is None else (view.mask_transform.round(6) + 0.0,)
    return view.window and astuple(view.window), view.embedded, coding, *transform


@cache
def hash_module(module: str) -> str:
    """Hash the code of `module` and of its imports from pixpoint or the user's files."""
    return hash_values({name: _hash_source(path) for name, path in find_source_files(module).items()})


@cache
def _hash_source(path: Path) -> str:
    tree = ast.parse(path.read_bytes())
    for node in iterate_statements(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return hash_values(ast.unparse(tree))
