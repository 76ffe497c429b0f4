"""Arguments that several workflows take."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from pixpoint.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from pixpoint.datasets.survey import SurveyFiles

PathLike = str | os.PathLike[str]


class ReadingOptions(TypedDict, total=False):
    """Metadata that a survey's files may lack. Each is also an option of the commands."""

    calibration: PathLike | None
    crs: str | None
    height_offset: float | None
    units: str | None
    up: str | None
    columns: str | None
    pose_columns: str | None
    angle_unit: str | None
    zero_pitch: str | None
    label_map: PathLike | None
    masks_drawn_on: str | None


def as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def as_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def make_survey_files(
    cloud: PathLike,
    cameras: PathLike | None,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    **reading: Unpack[ReadingOptions],
) -> "SurveyFiles":
    from pixpoint.datasets.survey import SurveyFiles
    from pixpoint.formats.cameras import CameraSource
    from pixpoint.formats.cameras.pose_table import PoseOptions
    from pixpoint.formats.clouds import CloudSource
    from pixpoint.formats.masks import MaskOptions

    for name in reading.keys() - ReadingOptions.__optional_keys__:
        raise make_unknown_name_error("argument", name, ReadingOptions.__optional_keys__)
    source = None
    if cameras is not None:
        calibration = as_path(reading.get("calibration"))
        poses = PoseOptions(reading.get("angle_unit"), reading.get("zero_pitch"), reading.get("pose_columns"))
        source = CameraSource(Path(cameras), calibration, reading.get("crs"), reading.get("height_offset"), poses=poses)
    return SurveyFiles(
        Path(cloud),
        source,
        as_path(images),
        as_path(masks),
        reading=CloudSource(
            Path(cloud), reading.get("crs"), reading.get("units"), reading.get("up"), reading.get("columns")
        ),
        mask_options=MaskOptions(as_path(reading.get("label_map")), reading.get("masks_drawn_on")),
    )


@contextmanager
def open_cloud_as_file(cloud: "PathLike | ArrayLike") -> Iterator[Path]:
    """Yield the path of `cloud`. An array is written to a temporary float64 PLY file."""
    if isinstance(cloud, str | os.PathLike):
        yield Path(cloud)
        return

    import numpy as np

    from pixpoint.store.cache import create_scratch_directory

    try:
        xyz = np.ascontiguousarray(cloud, "<f8")
    except (TypeError, ValueError) as error:
        raise InputError(f"The cloud is neither a path nor an array of numbers: {error}.") from error
    if xyz.ndim != 2 or xyz.shape[1] != 3 or not len(xyz):
        raise InputError(f"Expected the cloud as an (N, 3) array of x, y and z, but its shape is {xyz.shape}.")
    axes = "".join(f"property double {axis}\n" for axis in "xyz")
    with create_scratch_directory() as directory:
        with (directory / "array.ply").open("wb") as file:
            file.write(f"ply\nformat binary_little_endian 1.0\nelement vertex {len(xyz)}\n{axes}end_header\n".encode())
            file.write(xyz.data)
        yield directory / "array.ply"
