"""The `align` workflow: corrects the rotation of cameras. It reads no labels and does not import torch."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack, cast, get_args

from pixpoint.alignment.corrections import Correction, Per, describe_errors, find_corrections, select_evenly
from pixpoint.alignment.export import require_exportable, write_model
from pixpoint.alignment.overlays import draw_comparison
from pixpoint.alignment.point_attributes import PointAttributeRenderer
from pixpoint.datasets.survey import SurveyFiles
from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.formats.clouds import read_cloud
from pixpoint.formats.clouds.frames import get_working_frame
from pixpoint.paging import AppendableArray
from pixpoint.preparation.registration_check import explain_unseen_cloud
from pixpoint.reports.render.table import escape_formula
from pixpoint.scene import Cloud
from pixpoint.store.backups import create_output, remove_output
from pixpoint.workflows.inputs import PathLike, ReadingOptions, make_survey_files

_TABLE = "corrections.csv"
_OVERLAY_DIRECTORY = "before-after"
_COLUMNS = ("image", "corrected", "basis", "degrees", "uncertainty", "pixels", "about_x", "about_y", "about_z")
_OVERLAY_COUNT = 6
_BASES = {"rig": "one rotation for all", "sensor": "one rotation per sensor", "photograph": "one rotation each"}


@dataclass(frozen=True)
class AlignmentResult:
    corrections: list[Correction]  # one for each camera
    summary: str  # what the command prints


def align(
    cloud: PathLike,
    cameras: PathLike,
    images: PathLike | None,
    out: PathLike,
    per: str = "auto",
    ignore_colour: bool = False,
    **reading: Unpack[ReadingOptions],
) -> AlignmentResult:
    """Write the corrected cameras to `out`, as a COLMAP text model in the cloud's coordinates."""
    if per not in get_args(Per):
        raise make_unknown_name_error("--per", per, get_args(Per))
    files, out = make_survey_files(cloud, cameras, images, **reading).with_working_unit(None), Path(out)
    _check_output_directory(out, Path(cameras))
    views = files.views()
    image_views = [view for view in views if view.image]
    if not image_views:
        raise InputError(f"{cameras}: aligning needs the images. Name their directory with --images.")
    require_exportable(views, Path(cameras))
    points = _read_joined_cloud(files)
    renderer = PointAttributeRenderer(replace(points, rgb=None) if ignore_colour else points)
    if not any(len(renderer.surface.find_visible_points(view).row) for view in image_views):
        raise InputError(f"{cloud}: no camera sees any point. {explain_unseen_cloud(points.xyz, views, None)}")
    corrections = find_corrections(renderer, views, cast(Per, per))
    frame = get_working_frame(files.source())
    _write_table(corrections, out / _TABLE)
    write_model(frame.transform_views_to_file([correction.corrected for correction in corrections]), out)
    _write_overlays(
        renderer, [correction for correction in corrections if correction.view.image], out / _OVERLAY_DIRECTORY
    )
    return AlignmentResult(
        corrections,
        f"{_format_summary(corrections)}\nWrote {out}: give it as --cameras. Look at {out / _OVERLAY_DIRECTORY}.",
    )


def _check_output_directory(out: Path, cameras: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file, and files are never overwritten. Give --out a directory.")
    if out.exists() and cameras.exists() and out.samefile(cameras if cameras.is_dir() else cameras.parent):
        raise InputError(f"{out}: holds the input cameras, and inputs are never overwritten. Choose another --out.")
    is_own_output = (out / _TABLE).is_file() and (out / _TABLE).read_bytes().startswith(",".join(_COLUMNS).encode())
    for name in ("cameras.txt", "cameras.bin", "images.txt", "points3D.txt", "images", _TABLE, _OVERLAY_DIRECTORY):
        if (out / name).exists() and not is_own_output:
            raise InputError(f"{out / name}: is not from 'pixpoint align', and is in its way. Choose another --out.")


def _read_joined_cloud(files: SurveyFiles) -> Cloud:
    """Concatenate all tiles. A field is kept only if every tile has it."""
    tiles = [files.source(path) for path in files.tiles.values()]
    if len(tiles) == 1:
        return read_cloud(tiles[0])
    columns = {name: AppendableArray() for name in ("xyz", "intensity", "rgb")}
    for tile in map(read_cloud, tiles):
        columns = {name: column for name, column in columns.items() if getattr(tile, name) is not None}
        for name, column in columns.items():
            column.append(getattr(tile, name))
    return Cloud(**{name: column.array() for name, column in columns.items()})


def _write_table(corrections: Sequence[Correction], path: Path) -> None:
    with create_output(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(_COLUMNS)
        for correction in corrections:
            row = [escape_formula(correction.view.name), "yes" if correction.changes else "no"]
            estimate = correction.estimate
            if estimate:
                figures = (
                    correction.degrees,
                    estimate.uncertainty,
                    correction.pixels,
                    *estimate.rotation.as_rotvec(True),
                )
                row += [correction.basis, *(f"{figure:.3f}" for figure in figures)]
            table.writerow(row + [""] * (len(_COLUMNS) - len(row)))


def _write_overlays(renderer: PointAttributeRenderer, corrections: Sequence[Correction], directory: Path) -> None:
    for old_overlay in directory.glob("[0-9]-*.jpg"):
        remove_output(old_overlay)
    changed = [correction for correction in corrections if correction.changes]
    for index, correction in enumerate(select_evenly(changed or corrections, _OVERLAY_COUNT), 1):
        name = re.sub(r"[^\w-]+", "_", correction.view.name)[-100:]
        with create_output(directory / f"{index}-{name}.jpg") as temporary:
            draw_comparison(renderer, correction).save(temporary, quality=90)


def _format_summary(corrections: Sequence[Correction]) -> str:
    total = len(corrections)
    changed = [correction for correction in corrections if correction.changes]
    kept = [correction for correction in corrections if correction.estimate and not correction.changes]
    lines = []
    for basis in Counter(correction.basis for correction in changed):
        group = [correction for correction in changed if correction.basis == basis]
        lines.append(f"Corrected {len(group)} of {total} cameras with {_BASES[basis]}: {describe_errors(group)}.")
    if kept:
        lines.append(
            f"Left {len(kept)} of {total} cameras unchanged, since they are not clearly off: {describe_errors(kept)}."
        )
    if len(changed) + len(kept) < total:
        lines.append(
            f"For {total - len(changed) - len(kept)} of {total} cameras the data cannot tell, so they are unchanged. "
            "Their images share too few edges or colours with the cloud, or they are off by more than about 4°."
        )
    return "\n".join(lines)
