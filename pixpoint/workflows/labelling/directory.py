"""Which files `label` writes into its output directory, and which it refuses to replace."""

import json
from collections.abc import Sequence
from pathlib import Path

from pixpoint.console import log_message
from pixpoint.datasets.survey import Site
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.clouds import read_points
from pixpoint.formats.file_matching import format_name_list
from pixpoint.runners.labelling.check_file import has_rows, read_cells
from pixpoint.store import labelling as layout
from pixpoint.store.backups import move_to_backup
from pixpoint.store.outputs import is_labelled_cloud
from pixpoint.store.runs import Run
from pixpoint.workflows.delivery import get_output_name, resolve_output_paths


def require_replaceable_files(directory: Path) -> None:
    """Raise InputError if files of another origin, or classes that were filled in, would be overwritten."""
    if not (directory / "run.json").exists():
        for name in (layout.REPORT_PAGE, layout.REVIEW_PAGE, layout.NEXT_CSV, layout.NEXT_GEOJSON, layout.CHECK_CSV):
            if (path := directory / name).exists():
                raise InputError(f"{path}: is not from 'label', and would be overwritten. Choose another --out.")
    elif not layout.is_label_directory(directory):
        raise InputError(f"{directory}: holds the results of 'run'. Choose another --out.")
    for path in (directory / layout.NEXT_CSV, directory / layout.NEXT_GEOJSON):
        if path.is_file() and path.stat().st_size and _has_classes(path):
            raise InputError(
                f"{path}: has classes filled in, and would be replaced by new locations. Move it out of {directory}, "
                "and list it under 'labels' in the dataset.yaml."
            )


def _has_classes(path: Path) -> bool:
    if path.suffix == ".csv":
        return has_rows(path) and any(read_cells(read_points(path), "class"))
    with wrap_read_errors(path, "GeoJSON"):
        features = json.loads(path.read_bytes())["features"]
        return any(feature["properties"].get("class") not in (None, "") for feature in features)


def resolve_cloud_paths(sites: Sequence[Site], directory: Path) -> dict[str, dict[str, Path]]:
    """Return the paths of the delivered clouds, by site name and tile name."""
    inputs = _list_inputs(sites)
    paths = {}
    names_by_stem: dict[str, str] = {}
    for site in sites:
        stem = layout.get_site_stem(site.name)
        if (other_name := names_by_stem.setdefault(stem.casefold(), site.name)) != site.name:
            raise InputError(f"The scenes '{other_name}' and '{site.name}' would get the same file name. Rename one.")
        target = directory / (stem if site.files.is_tiled else f"{stem}.laz")
        paths[site.name] = resolve_output_paths(site.files, target, inputs)
    return paths


def back_up_stale_clouds(directory: Path, earlier_run: Run, sites: Sequence[Site], clouds: Sequence[Path]) -> None:
    """Move the clouds that `earlier_run` delivered to the backup directory, unless they are inputs or in `clouds`.

    A tile's scene is named SITE/TILE, and either part may contain slashes, so every split is tried.
    """
    kept_paths = {path.resolve() for path in (*clouds, *_list_inputs(sites))}
    for scene in earlier_run.scenes["train"]:
        components = scene["name"].split("/")
        candidates = [directory / f"{layout.get_site_stem(scene['name'])}.laz"]
        for index in range(1, len(components)):
            site_name, tile_name = "/".join(components[:index]), "/".join(components[index:])
            candidates.append(directory / layout.get_site_stem(site_name) / get_output_name(tile_name))
        for path in candidates:
            is_stale = path.is_file() and path.resolve() not in kept_paths
            if is_stale and path.resolve().is_relative_to(directory.resolve()) and is_labelled_cloud(path):
                move_to_backup(path, "belongs to a cloud that the survey no longer has")


def log_unused_files(directory: Path, sites: Sequence[Site], clouds: Sequence[Path]) -> None:
    """Name other labelled clouds beside `clouds`, which may be the user's copies, and the labels of renamed scenes."""
    siblings = {path for parent in {cloud.parent for cloud in clouds} for path in parent.iterdir()}
    if extra := sorted(path for path in siblings - set(clouds) if path.is_file() and is_labelled_cloud(path)):
        log_message(f"Not part of this delivery, and not described by its page: {format_name_list(extra)}.")
    label_directories = {path.parent for path in (directory / layout.LABELS_DIRECTORY).glob("*/*.csv")}
    if unused := sorted(label_directories - {layout.get_labels_directory(directory, site.name) for site in sites}):
        log_message(f"These labels are not used, since no scene has their name: {format_name_list(unused)}.")


def _list_inputs(sites: Sequence[Site]) -> list[Path]:
    return [path for site in sites for tile in site.tiles for path in tile.files]
