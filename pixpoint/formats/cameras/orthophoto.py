"""Orthophotos: a GeoTIFF, an image with a world file, or a directory of them. Each window over the cloud is a view."""

import math
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from pixpoint.errors import InputError
from pixpoint.formats.cameras.source import CameraSource, TargetCloud
from pixpoint.formats.file_matching import IMAGE_SUFFIXES, find_files
from pixpoint.formats.raster_georeference import RasterGeoreference, read_georeference
from pixpoint.scene import Camera, View, Window

NAME = "an orthophoto"
MAX_WINDOW_SIDE = 1024  # pixels
MAX_WINDOW_COUNT = 1_000_000
_MIN_CAMERA_HEIGHT = 100.0  # above the cloud. Rays are parallel, so it changes no pixel.


def find_exports(directory: Path) -> list[Path]:
    return [directory] if _read_georeferences(directory) else []


def is_export(path: Path) -> bool:
    return path.suffix.lower() in (*IMAGE_SUFFIXES, ".jp2")


def read_export(source: CameraSource, cloud: TargetCloud) -> list[View]:
    path, rasters = source.path, _read_georeferences(source.path)
    if not rasters:
        raise InputError(
            f"{path}: an image given as the cameras must be an orthophoto, but it has no georeference tags and no "
            f"world file, such as {path.stem}.wld."
        )
    views = [view for raster in rasters for view in _make_window_views(raster, cloud)]
    if not views:
        (x, y), (cloud_x, cloud_y) = rasters[0].to_map[:, 2], cloud.bounds[0, :2]
        raise InputError(
            f"{path}: the orthophoto, with a corner at ({x:.1f}, {y:.1f}), does not overlap {cloud}, at "
            f"({cloud_x:.1f}, {cloud_y:.1f}). If their CRSs differ, give the cloud's with --crs."
        )
    return views


def _read_georeferences(path: Path) -> list[RasterGeoreference]:
    paths = filter(is_export, find_files(path, "*")) if path.is_dir() else [path]
    return [raster for image_path in paths if (raster := read_georeference(image_path))]


def _make_window_views(raster: RasterGeoreference, cloud: TargetCloud) -> list[View]:
    column_count, row_count = (math.ceil(side / MAX_WINDOW_SIDE) for side in (raster.width, raster.height))
    if column_count * row_count > MAX_WINDOW_COUNT:
        raise InputError(f"{raster.path}: over {MAX_WINDOW_COUNT:,} windows of {MAX_WINDOW_SIDE} pixels. Crop it.")
    column_edges = np.linspace(0, raster.width, column_count + 1).round().astype(int).tolist()
    row_edges = np.linspace(0, raster.height, row_count + 1).round().astype(int).tolist()
    boxes = list(product(pairwise(row_edges), pairwise(column_edges)))
    pixel_corners = np.array([[(u, v) for v in rows for u in columns] for rows, columns in boxes])
    corners = raster.transform_pixels(pixel_corners, cloud.crs)  # Within a window, reprojection is nearly affine.
    low, high = cloud.bounds
    overlaps_cloud = (corners.max(axis=1) >= low[:2]).all(axis=1) & (corners.min(axis=1) <= high[:2]).all(axis=1)
    altitude = high[2] + max(_MIN_CAMERA_HEIGHT, high[2] - low[2])
    views = []
    for index in np.flatnonzero(overlaps_cloud):
        (top, bottom), (left, right) = boxes[index]
        name = raster.path.name if len(boxes) == 1 else f"{raster.path.stem}_{left}_{top}"
        camera, rotation = _fit_orthographic_camera(corners[index], right - left, bottom - top, raster.path)
        window = Window(left, top, raster.width, raster.height, raster.path.name)
        centre = np.array([*corners[index].mean(axis=0), altitude])
        views.append(View(name, camera, rotation, centre, image=raster.path, window=window))
    return views


def _fit_orthographic_camera(corners: np.ndarray, width: int, height: int, path: Path) -> tuple[Camera, np.ndarray]:
    """Return the camera and rotation for a window's (4, 2) `corners`: top left, top right, bottom left and right."""
    column_step = (corners[1] - corners[0] + corners[3] - corners[2]) / (2 * width)
    row_step = (corners[2] - corners[0] + corners[3] - corners[1]) / (2 * height)
    steps = np.column_stack([column_step, row_step])
    if not np.isfinite(steps).all() or not np.linalg.det(steps) < 0:
        raise InputError(f"{path}: its georeference is mirrored or singular. Rows must run from north to south.")
    to_column, to_row = np.linalg.inv(steps)
    fy = float(np.linalg.norm(to_row))
    down = to_row / fy
    right = np.array([-down[1], down[0]])
    fx, skew = float(to_column @ right), float(to_column @ down)
    camera = Camera(width, height, fx, fy, width / 2, height / 2, skew, projection="orthographic")
    return camera, np.array([[*right, 0], [*down, 0], [0, 0, -1.0]])
