"""Reads any supported camera export as views in the working frame of a cloud."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from pixpoint.errors import InputError
from pixpoint.formats.cameras import colmap, e57, metashape, nerfstudio, opensfm, orthophoto, pix4d, realitycapture
from pixpoint.formats.cameras.calibrations import find_calibration, read_calibration
from pixpoint.formats.cameras.pose_table import read_pose_table
from pixpoint.formats.cameras.source import CameraSource, TargetCloud
from pixpoint.formats.clouds import CloudSource, make_cloud_source
from pixpoint.formats.clouds.frames import get_working_frame
from pixpoint.formats.file_matching import attach_files, format_name_list
from pixpoint.formats.masks import MaskOptions, attach_masks
from pixpoint.formats.rasters import MAX_PIXELS
from pixpoint.scene import ClassSet, View

__all__ = ["CameraSource", "read_cameras", "read_views", "validate_views"]

Clouds = Path | CloudSource | Sequence[Path | CloudSource]  # one file, or the tiles of one cloud


class CameraFormat(Protocol):
    """A module that reads the exports of one program."""

    NAME: str

    def find_exports(self, directory: Path) -> list[Path]: ...

    def is_export(self, path: Path) -> bool: ...

    def read_export(self, source: CameraSource, cloud: TargetCloud) -> list[View]:
        """Return the views in the coordinates of the cloud's file."""


# The first match reads a file or directory. A file without a match is a pose table.
FORMATS: tuple[CameraFormat, ...] = (colmap, metashape, opensfm, nerfstudio, pix4d, realitycapture, e57, orthophoto)


def read_views(
    source: CameraSource,
    cloud: Clouds,
    every_image: bool = False,
    masks: MaskOptions | None = None,
    classes: ClassSet | None = None,
) -> list[View]:
    """Read the cameras, and attach their images and masks. With `every_image`, each camera must have an image."""
    views = read_cameras(source, cloud)
    if source.images:
        views = attach_files(views, source.images, "image", required=every_image)
    if every_image and (names := [view.name for view in views if view.image is None]):
        raise InputError(
            f"{source.path}: the cameras {format_name_list(names)} need their images. "
            "Give that directory with --images, or 'images' in dataset.yaml."
        )
    return attach_masks(views, source.masks, masks, classes) if source.masks else views


def read_cameras(source: CameraSource, cloud: Clouds) -> list[View]:
    files = [make_cloud_source(file) for file in (cloud if isinstance(cloud, Sequence) else [cloud])]
    target = TargetCloud(tuple(replace(file, crs=source.crs or file.crs) for file in files))
    path, camera_format = _detect_format(source.path)
    if camera_format:
        views = camera_format.read_export(replace(source, path=path), target)
    else:
        camera = read_calibration(source.calibration or find_calibration(path))
        views = read_pose_table(path, camera, source.poses, target.files[0])
    validate_views(views, path)
    if source.height_offset is not None:
        views = [replace(view, centre=view.centre + (0, 0, source.height_offset), ellipsoidal=False) for view in views]
    # Not `target`: cameras and points must get the same transform, and the cloud readers do not see `source.crs`.
    return get_working_frame(files[0]).transform_views(views)


def _detect_format(path: Path) -> tuple[Path, CameraFormat | None]:
    metashape.reject_project_file(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or directory (expected cameras).")
    if not path.is_dir():
        return path, next((camera_format for camera_format in FORMATS if camera_format.is_export(path)), None)
    for camera_format in FORMATS:
        exports = camera_format.find_exports(path)
        if len(exports) > 1:
            raise InputError(f"{path}: holds several {camera_format.NAME} exports. Give one, such as {exports[0]}.")
        if exports:
            return exports[0], camera_format
    raise InputError(
        f"{path}: no cameras here. It holds no COLMAP model (cameras.txt or cameras.bin), and no export of "
        f"{', '.join(camera_format.NAME for camera_format in FORMATS[1:])}. For a pose table, give the file."
    )


def validate_views(views: list[View], path: Path) -> None:
    if not views:
        raise InputError(f"{path}: no posed cameras found.")
    for view in views:
        camera = view.camera
        intrinsics = [value for value in astuple(camera) if not isinstance(value, str)]
        numbers = np.hstack([view.centre, view.rotation.ravel(), *intrinsics]).astype(float)
        if not np.isfinite(numbers).all() or min(camera.width, camera.height, camera.fx, camera.fy) <= 0:
            raise InputError(f"{path}: the camera '{view.name}' needs finite numbers, a size and a focal length.")
        if camera.width * camera.height > MAX_PIXELS:
            raise InputError(f"{path}: the camera '{view.name}' is over the limit of {MAX_PIXELS:,} pixels.")
