"""The `map` workflow: point-pixel correspondences. It does not import torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import h5py
import numpy as np
from numpy.typing import ArrayLike

from pixpoint.console import log_message, track_progress
from pixpoint.datasets.correspondences import find_correspondences
from pixpoint.datasets.survey import SurveyFiles
from pixpoint.errors import InputError
from pixpoint.formats.clouds import PointTable, read_usable_points
from pixpoint.geometry.threads import map_in_threads
from pixpoint.geometry.views.visibility import Surface
from pixpoint.paging import allocate_zeros
from pixpoint.preparation.registration_check import explain_unseen_cloud
from pixpoint.scene import View
from pixpoint.store.arrays import create_hdf5_file
from pixpoint.store.backups import create_output
from pixpoint.store.outputs import is_mapping, require_replaceable
from pixpoint.workflows.inputs import PathLike, ReadingOptions, make_survey_files, open_cloud_as_file

_CHUNK_ROWS = 1 << 16


@dataclass(frozen=True)
class VisiblePairs:
    """One row per point and image in which it is visible."""

    point: np.ndarray  # (pairs,) index in the cloud
    image: np.ndarray  # (pairs,) index into image_names
    uv: np.ndarray  # (pairs, 2) column and row, from the top-left corner
    image_names: list[str]

    def __len__(self) -> int:
        return len(self.point)


def map_points(
    cloud: PathLike | ArrayLike,
    cameras: PathLike,
    max_distance: float | None = None,
    images: PathLike | None = None,
    **reading: Unpack[ReadingOptions],
) -> VisiblePairs:
    """Return the pixel of every point in every image that shows it. `cloud` is a file or an (N, 3) array.

    `images` is needed only if the camera export lacks the image sizes.
    """
    with open_cloud_as_file(cloud) as path:
        files = make_survey_files(path, cameras, images, **reading)
        views = files.views()
        point, image, uv = map(np.concatenate, zip(*_iterate_view_pairs(files, views, max_distance), strict=True))
    return VisiblePairs(point, image, uv, _list_image_names(views))


def write_mapping(
    cloud: PathLike,
    cameras: PathLike,
    out: PathLike,
    max_distance: float | None = None,
    images: PathLike | None = None,
    **reading: Unpack[ReadingOptions],
) -> None:
    """Stream the result of `map_points` to the HDF5 file `out`."""
    files = make_survey_files(cloud, cameras, images, **reading)
    require_replaceable(Path(out), [files.cloud], is_mapping)
    views = files.views()
    with create_output(Path(out)) as temporary, create_hdf5_file(temporary) as file:
        file.create_dataset("image_names", data=_list_image_names(views), dtype=h5py.string_dtype())
        columns = [
            file.create_dataset(name, (0, *shape), dtype, maxshape=(None, *shape), chunks=(_CHUNK_ROWS, *shape))
            for name, shape, dtype in (("point", (), np.int32), ("image", (), np.int32), ("uv", (2,), np.float32))
        ]
        for view_columns in _iterate_view_pairs(files, views, max_distance):
            for column, values in zip(columns, view_columns, strict=True):
                start = len(column)
                column.resize(start + len(values), axis=0)
                column[start:] = values
        pair_count = len(columns[0])
    log_message(f"Wrote {out}: {pair_count:,} pairs.")


def _list_image_names(views: Sequence[View]) -> list[str]:
    """All windows of an orthophoto share one name."""
    rasters = {view.image_name for view in views if view.window}
    return [view.name for view in views if not view.window] + sorted(rasters)


def _iterate_view_pairs(
    files: SurveyFiles, views: Sequence[View], max_distance: float | None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the `point`, `image` and `uv` columns of each view."""
    surface, table = read_surface(files, max_distance)
    image_indices = {name: index for index, name in enumerate(_list_image_names(views))}
    seen = allocate_zeros(len(surface.tree.xyz), bool)
    correspondences = map_in_threads(lambda view: find_correspondences(surface, view, max_distance), views)
    for view, visible in zip(views, track_progress(correspondences, "Mapping", len(views)), strict=True):
        seen[visible.row] = True
        uv = visible.uv + np.array([view.window.column, view.window.row], np.float32) if view.window else visible.uv
        yield table.get_file_rows(visible.point), np.full(len(uv), image_indices[view.image_name], np.int32), uv
    require_seen(seen, surface, files, views, max_distance)
    log_message(f"{np.count_nonzero(seen) / len(seen):.1%} of {len(seen):,} points are seen.")


def read_surface(files: SurveyFiles, max_distance: float | None) -> tuple[Surface, PointTable]:
    """Return the surface of the usable points, and a table that maps them to file rows."""
    if max_distance is not None and not max_distance > 0:
        raise InputError(f"--max-distance {max_distance:g}: expected a distance above 0.")
    if files.is_tiled:
        raise InputError(f"{files.cloud}: give one cloud file, not a directory or a pattern of tiles.")
    table = read_usable_points(files.source(), ())
    return Surface(table.xyz), replace(table, xyz=table.xyz[:1].copy())  # the surface has its own, sorted copy


def require_seen(
    seen: np.ndarray, surface: Surface, files: SurveyFiles, views: Sequence[View], max_distance: float | None
) -> None:
    if not seen.any():
        raise InputError(
            f"{files.cloud}: no camera sees any point. {explain_unseen_cloud(surface.tree.xyz, views, max_distance)}"
        )
