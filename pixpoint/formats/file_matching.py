"""Finds files regardless of letter case, and matches image and mask files to camera names."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pixpoint.console import log_message
from pixpoint.errors import InputError
from pixpoint.formats.text import normalise_name
from pixpoint.scene import View

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
_WORD_SEPARATOR = re.compile(r"[_\-. ]")
_MASK_WORD = re.compile("mask|label|seg|class|annot|sem|gt")

_NameParts = tuple[str, ...]  # the normalised directories and stem of a name


def find_files(directory: Path, *patterns: str) -> list[Path]:
    """Return the sorted matches of the first glob pattern that has any, ignoring letter case and hidden files."""
    for pattern in patterns:
        if paths := sorted(path for path in directory.glob(pattern, case_sensitive=False) if path.name[:1] != "."):
            return paths
    return []


def format_name_list(names: Sequence[object], shown: int = 5) -> str:
    remainder = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + remainder


def attach_files(
    views: Sequence[View], directory: Path, field: Literal["image", "mask"], required: bool = False
) -> list[View]:
    """Return `views` with `field` set to the matching file in `directory`. An existing `image` is kept.

    If `required`, a missing file gets its expected path, so that it is reported with all other missing files.
    """
    unmatched = [view for view in views if field == "mask" or view.image is None]
    if not unmatched:
        return list(views)
    # The windows of a raster share one file, but two cameras with the same name do not.
    names = [view.name for view in unmatched if view.window is None]
    names += dict.fromkeys(view.image_name for view in unmatched if view.window is not None)
    if field == "image":
        paths = match_files(names, directory, IMAGE_SUFFIXES)
    else:
        paths = _match_masks(names, directory, {view.image for view in views if view.image})
    missing = [name for name, path in zip(names, paths, strict=True) if path is None]
    message = f"{directory}: no {field} for {len(missing)} of {len(names)} cameras: {format_name_list(missing)}."
    if len(missing) == len(names) and len(unmatched) == len(views):
        raise InputError(message)
    if required:
        paths = [path or directory / name.lstrip("/") for name, path in zip(names, paths, strict=True)]
    elif missing:
        log_message(message)
    paths_by_name = dict(zip(names, paths, strict=True))
    if field == "mask":
        return [replace(view, mask=paths_by_name[view.image_name]) for view in views]
    return [replace(view, image=view.image or paths_by_name[view.image_name]) for view in views]


def match_files(names: Sequence[str], directory: Path, suffixes: tuple[str, ...]) -> list[Path | None]:
    """Return the file under `directory` of each camera name, or None. The longest common path suffix wins."""
    return _match_names(names, _index_files(directory, suffixes), directory)


def _split_name(name: str) -> _NameParts:
    name = normalise_name(name)
    while name.endswith((*IMAGE_SUFFIXES, ".npy")):  # COLMAP names a mask 'image.jpg.png'.
        name = name.rpartition(".")[0]
    return tuple(part for part in name.split("/") if part not in ("", ".")) or ("",)


def _index_files(directory: Path, suffixes: tuple[str, ...]) -> dict[Path, _NameParts]:
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory.")
    paths = sorted([*directory.glob("*"), *directory.glob("*/**/*")])  # Only "*" follows symbolic links.
    selected = [path for path in paths if path.suffix.lower() in suffixes and not path.name.startswith(".")]
    return {path: _split_name(path.relative_to(directory).as_posix()) for path in selected}


def _match_names(names: Sequence[str], files: dict[Path, _NameParts], directory: Path) -> list[Path | None]:
    paths_by_stem: dict[str, list[Path]] = defaultdict(list)
    for path, parts in files.items():
        paths_by_stem[parts[-1]].append(path)
    candidates: dict[Path, list[tuple[tuple[int, bool], int]]] = defaultdict(list)  # rank and index of each name
    for index, name in enumerate(names):
        parts, ranked = _split_name(name), []
        for path in paths_by_stem.get(parts[-1], []):
            length = min(len(parts), len(files[path]))
            if parts[-length:] == files[path][-length:]:
                has_same_suffix = normalise_name(name).endswith(path.suffix.lower())
                ranked.append(((length, files[path] == parts, has_same_suffix), path))
        ranked.sort(reverse=True)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise InputError(f"{directory}: the camera '{name}' could be {ranked[1][1]} or {ranked[0][1]}.")
        if ranked:
            rank, path = ranked[0]
            candidates[path].append((rank[:2], index))
    matches: list[Path | None] = [None] * len(names)
    for path, ranked_names in candidates.items():
        ranked_names.sort(reverse=True)
        if len(ranked_names) > 1 and ranked_names[0][0] == ranked_names[1][0]:
            tied = " or ".join(f"'{names[index]}'" for _, index in ranked_names[:2])
            raise InputError(f"{path}: could belong to the camera {tied}. Keep the cameras' subdirectories.")
        matches[ranked_names[0][1]] = path
    return matches


def _match_masks(names: Sequence[str], directory: Path, image_paths: Collection[Path]) -> list[Path | None]:
    """Masks may share `directory` with the images, and may have a common affix, as in 'image_mask.png'."""
    images = {path.resolve() for path in image_paths}
    files = _index_files(directory, MASK_SUFFIXES)
    if any(path.is_relative_to(directory.resolve()) for path in images):
        files = {path: parts for path, parts in files.items() if path.resolve() not in images}
    matches = _match_names(names, files, directory)
    if any(matches):
        return matches
    stems = {_split_name(name)[-1] for name in names}
    # For '0001_rgb' and '0001_mask', the affix of the images is replaced by that of the masks.
    for stems_by_core in ({stem: stem for stem in stems}, _strip_common_affixes(stems)):
        if affix := _find_mask_affix({parts[-1] for parts in files.values()}, stems_by_core, directory):
            renames = {affix[0] + core + affix[1]: stem for core, stem in stems_by_core.items()}
            renamed = {path: (*parts[:-1], renames[parts[-1]]) for path, parts in files.items() if parts[-1] in renames}
            return _match_names(names, renamed, directory)
    return matches


def _strip_common_affixes(stems: set[str]) -> dict[str, str]:
    """Map each stem, without the leading and trailing words that all share, to the whole stem."""
    prefix = re.match(r"[a-z_\-. ]*[_\-. ]|", os.path.commonprefix(list(stems)))
    suffix = re.match(r"\w*[a-z][_\-. ]|", os.path.commonprefix([stem[::-1] for stem in stems]))
    assert prefix and suffix
    return {stem[prefix.end() : len(stem) - suffix.end()]: stem for stem in stems}


def _find_mask_affix(file_stems: set[str], stems_by_core: dict[str, str], directory: Path) -> tuple[str, str] | None:
    """Return the (prefix, suffix) that most `file_stems` have around a key of `stems_by_core`."""
    affix_pattern = "[a-z]" if all(core == stem for core, stem in stems_by_core.items()) else _MASK_WORD
    counts: Counter[tuple[str, str]] = Counter()
    for stem in file_stems:
        separators = [match.start() for match in _WORD_SEPARATOR.finditer(stem)]
        for start in (0, *(index + 1 for index in separators)):
            for end in (*separators, len(stem)):
                if (
                    start < end
                    and stem[start:end] in stems_by_core
                    and re.search(affix_pattern, stem[:start] + stem[end:])
                ):
                    counts[stem[:start], stem[end:]] += 1
    max_count = max(counts.values(), default=0)
    best = sorted(affix for affix, count in counts.items() if count == max_count)
    if len(best) > 1:
        patterns = " or ".join(f"'{prefix}NAME{suffix}'" for prefix, suffix in best[:3])
        raise InputError(f"{directory}: the masks could be the files named {patterns}. Keep only one kind here.")
    return best[0] if best else None
