"""Resolves a dataset.yaml's paths to the tiles of one site, and checks that they share a coordinate system."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from pixpoint.console import log_once
from pixpoint.datasets.sites import get_cloud_summary
from pixpoint.errors import InputError
from pixpoint.formats.clouds import CLOUD_SUFFIXES, TEXT_SUFFIXES, CloudSource, las
from pixpoint.formats.clouds.frames import resolve_georeference
from pixpoint.formats.clouds.las.header import read_header
from pixpoint.formats.clouds.points import Georeference
from pixpoint.formats.clouds.readers import is_empty_cloud, read_first_point, read_labels
from pixpoint.formats.crs import have_same_horizontal_coordinates, have_same_vertical_datum
from pixpoint.formats.text import normalise_name
from pixpoint.scene import Neighbour

_MAX_SITE_RADIUS = 100_000  # metres. A tile without a CRS that lies farther from the others is in another one.
_CRS_REMEDY = "Convert them to one, or list them as separate scenes. If a header is wrong, give --crs, or 'crs'."


def resolve_user_path(directory: Path, text: str) -> Path:
    """Ignore letter case and Unicode form, and accept backslashes, as Windows or macOS would."""
    path = directory
    for part in Path(text.strip().replace("\\", "/")).expanduser().parts:
        children = path.iterdir() if path.is_dir() else []
        matches = [child for child in children if normalise_name(child.name) == normalise_name(part)]
        path = matches[0] if len(matches) == 1 else path / part
    return path


def is_directory_or_pattern(path: Path) -> bool:
    return path.is_dir() or (not path.exists() and any(wildcard in str(path) for wildcard in "*?"))


def find_tiles(cloud: Path) -> list[Path]:
    """Return the clouds in a directory, those that match a pattern, or else the one file."""
    if not is_directory_or_pattern(cloud):
        return [cloud]
    paths = [path for path in match_glob(cloud) if path.suffix.lower() in CLOUD_SUFFIXES]
    if not paths:
        raise InputError(f"{cloud}: no point cloud here. Tiles are LAS, LAZ, PLY, E57 or text files.")
    return [path for path in paths if path.suffix.lower() not in TEXT_SUFFIXES] or paths  # Else text files are notes.


def match_glob(pattern: Path) -> list[Path]:
    """Return the files that match `pattern`, or those in it if it is a directory, without hidden ones."""
    paths = [Path(pattern.anchor)]
    for part in (pattern / "*" if pattern.is_dir() else pattern).relative_to(pattern.anchor).parts:
        paths = [child for directory in paths if directory.is_dir() for child in _match_children(directory, part)]
    return sorted({path for path in paths if path.is_file()})


def _match_children(directory: Path, pattern: str) -> list[Path]:
    if (directory / pattern).exists():
        return [directory / pattern]
    if pattern == "**":
        return list(directory.glob("**/"))
    visible = (child for child in directory.iterdir() if not child.name.startswith("."))
    return [child for child in visible if fnmatchcase(normalise_name(child.name), normalise_name(pattern))]


def get_tile_names(tiles: list[Path]) -> list[str]:
    """Return the path of each tile relative to their common directory."""
    root = os.path.commonpath([os.path.abspath(tile.parent) for tile in tiles])
    return [Path(os.path.relpath(tile, root)).as_posix() for tile in tiles]


def compute_site_box(tiles: Sequence[Neighbour], excludes_outliers: bool = False) -> np.ndarray:
    """Return the (2, 3) bounds of all `tiles`."""
    summaries = map(get_cloud_summary, tiles)
    corners = np.concatenate([summary.inner_box if excludes_outliers else summary.box for summary in summaries])
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def select_tiles(paths: Sequence[Path], options: CloudSource) -> list[Path]:
    """Return `paths` without empty tiles and COPC copies. Raise InputError if a tile occurs twice in any other way."""
    tiles = []
    for path in _drop_copc_copies(paths):
        if is_empty_cloud(replace(options, path=path)):
            log_once(f"{path}: skipped, since it has no points, or only withheld ones.")
        else:
            tiles.append(path)
    if not tiles:
        raise InputError(f"{paths[0].parent}: no tile has a point that is not withheld.")
    _require_distinct_contents(tiles)
    return tiles


def _drop_copc_copies(paths: Sequence[Path]) -> list[Path]:
    """Viewers index a cloud by writing NAME.copc.laz beside it."""
    by_stem: dict[Path, Path] = {}
    for path in sorted(paths, key=las.is_copc_name):
        original = by_stem.setdefault(las.remove_copc_suffix(path).with_suffix(""), path)
        if original == path:
            continue
        if not las.is_copc_name(path):
            raise InputError(
                f"{original} and {path.name} are one tile in two formats. "
                f"Choose one with a pattern, such as {path.parent / ('*' + path.suffix)}."
            )
        if not las.is_las_path(original) or _count_classes(original) != _count_classes(path):
            raise InputError(
                f"{original} and {path.name} are one tile, with different formats, points or classification. "
                "Remove the outdated file from the directory."
            )
        log_once(f"{path}: skipped, since it is a COPC copy of {original.name}.")
    return sorted(by_stem.values())


def _count_classes(path: Path) -> list[int]:
    if is_empty_cloud(CloudSource(path)):
        return []
    return np.bincount(read_labels(path, ["classification"], 1).ids("classification")).tolist()


def _require_distinct_contents(tiles: Sequence[Path]) -> None:
    """Compare LAS files by the point count and bounds in their headers, and other files by their bytes."""
    by_signature: dict[object, list[Path]] = defaultdict(list)
    for path in tiles:
        header_signature = _read_header_signature(path)
        candidates = by_signature[header_signature or path.stat().st_size]
        for other in candidates:
            if header_signature or filecmp.cmp(other, path, shallow=False):
                raise InputError(f"{other} and {path} are copies of one tile. Remove one, or give a pattern.")
        candidates.append(path)


def _read_header_signature(path: Path) -> tuple[float, ...] | None:
    if not las.is_las_path(path):
        return None
    header = read_header(path).public
    has_bounds = (header.mins < header.maxs).any()  # Some writers leave them at zero.
    return (header.point_count, *header.mins.round(6), *header.maxs.round(6)) if has_bounds else None


def find_reference_tile(tiles: Sequence[Path], options: CloudSource) -> Path:
    """Return the tile whose CRS and units hold for those that state none. Raise InputError if two tiles disagree."""
    stated = {tile: resolve_georeference(replace(options, path=tile)) for tile in tiles}
    reference = max(tiles, key=lambda tile: _rank_completeness(stated[tile]))
    expected = stated[reference]
    if expected.crs is None:
        return reference
    compared = {(expected.crs.srs, expected.units)}
    for tile, georeference in stated.items():
        source = replace(options, path=tile)
        if georeference.crs is None:
            _require_nearby(source, reference, expected)
        elif (georeference.crs.srs, georeference.units) not in compared:
            _require_same_system(source, georeference, reference, expected)
            compared.add((georeference.crs.srs, georeference.units))
    return reference


def _rank_completeness(georeference: Georeference) -> tuple[bool, bool, bool]:
    crs = georeference.crs
    return crs is not None, crs is not None and crs.is_compound, georeference.units is not None


def _require_nearby(source: CloudSource, reference: Path, expected: Georeference) -> None:
    assert expected.crs is not None and expected.units is not None
    offset = read_first_point(source) - read_first_point(replace(source, path=reference))
    metres_per_unit = 111_000 if expected.crs.is_geographic else expected.units[0]
    if np.linalg.norm(offset[:2]) * metres_per_unit > _MAX_SITE_RADIUS:
        raise InputError(
            f"{source.path}: has no CRS, and lies over {_MAX_SITE_RADIUS // 1000} km from {reference.name}, which is "
            f"in {expected.crs.name}. The tiles of a site need one coordinate system. {_CRS_REMEDY}"
        )


def _require_same_system(source: CloudSource, actual: Georeference, reference: Path, expected: Georeference) -> None:
    """Units may differ, since each tile is scaled on reading."""
    assert actual.crs is not None and actual.units is not None
    assert expected.crs is not None and expected.units is not None
    ratios = [vertical / horizontal for horizontal, vertical in (actual.units, expected.units)]
    states_height_unit = min(len(actual.crs.axis_info), len(expected.crs.axis_info)) == 3
    if not have_same_horizontal_coordinates(actual.crs, expected.crs, read_first_point(source), source.path):
        difference = "CRS"
    elif not have_same_vertical_datum(actual.crs, expected.crs):
        difference = "vertical CRS"
    elif not (states_height_unit or np.isclose(ratios[0], ratios[1], rtol=1e-5)):
        difference = "unit of height, or only one CRS states it"
    else:
        return
    raise InputError(
        f"{source.path} ({actual.crs.name}) and {reference.name} ({expected.crs.name}) differ in their {difference}. "
        f"The tiles of a site need one coordinate system. {_CRS_REMEDY}"
    )
