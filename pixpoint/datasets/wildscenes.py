"""WildScenes (Vidanapathirana et al., IJRR 2025)."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, PositiveFloat, PositiveInt

from pixpoint.datasets.base import COMMA_SEPARATED, Dataset, PrincipalPointSettings, read_point_labels, read_records
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.file_matching import find_files
from pixpoint.formats.poses import make_quaternion_pose, make_view
from pixpoint.formats.tables import detect_separator, split_cells
from pixpoint.formats.text import is_number, parse_number, read_lines, read_yaml
from pixpoint.scene import NO_LABEL, Camera, ClassSet, Cloud, OfficialScorer, Scene, View

# Each class's id in the point labels, and its ids in the masks. Sky and water are scored on pixels only.
_IDS = {
    "bush": (0, [9]),
    "dirt": (1, [2]),
    "fence": (2, [10]),
    "grass": (3, [18]),
    "gravel": (4, [5]),
    "log": (5, [15]),
    "mud": (6, [3]),
    "object": (7, [16, 12]),
    "other-terrain": (8, [6, 1]),
    "rock": (9, [14]),
    "structure": (11, [11]),
    "tree-foliage": (12, [8]),
    "tree-trunk": (13, [7]),
    "sky": (10, [17]),
    "water": (14, [4]),
}
CLASSES = ClassSet.of({name: [point] for name, (point, _) in list(_IDS.items())[:13]}, (10, 14, NO_LABEL))
IMAGE_SIZE = 2016, 1512
_ITEM = re.compile(r"(?i)wildscenes[23]d[/\\]([^/\\]+)[/\\][^/\\]+[/\\]((\d+)[-.](\d+))\.(?:png|bin)")
_TIME_TOLERANCE = 1000  # nanoseconds
_SPLITS_SOURCE = "the directory data/splits of https://github.com/csiro-robotics/WildScenes"

Stamps = dict[int, str]  # the timestamp in a file name, by its value in nanoseconds


def parse_nanoseconds(seconds: str, fraction: str) -> int:
    return int(seconds) * 10**9 + int(fraction)  # a short fraction is padded on the left, as the official code does


def read_split(path: Path) -> dict[str, Stamps]:
    """Return the timestamps in a split file, by sequence."""
    items: dict[str, Stamps] = defaultdict(dict)
    for number, line in enumerate(read_lines(path, f"a split file, from {_SPLITS_SOURCE}"), 1):
        if match := _ITEM.search(line):
            items[match[1]][parse_nanoseconds(match[3], match[4])] = match[2]
        elif re.search(r"\d{10}", line):
            raise InputError(f"{path}, line {number}: names no image or cloud.")
    return dict(items)


def read_calibration(path: Path, distorted: bool) -> tuple[Camera, np.ndarray]:
    """Return the camera, and its camera_to_base matrix."""
    file = read_yaml(path, "a camera calibration")
    with wrap_read_errors(path, "a camera calibration"):
        intrinsics, mount = file["centre-camera"]["intrinsics"], file["centre-camera"]["extrinsics"]
        (fx, fy, cx, cy), (k1, k2, p1, p2, k3) = map(float, intrinsics["K"]), map(float, intrinsics["D"])
        camera = Camera(*IMAGE_SIZE, fx, fy, cx, cy)
        xyzw, translation = (np.array(mount[key], float) for key in ("rotation", "translation"))
        pose = make_quaternion_pose(np.roll(xyzw, 1), translation, path)
        return replace(camera, radial=(k1, k2, k3), tangential=(p1, p2)) if distorted else camera, pose


class Trajectory:
    """A pose file. Times are integer nanoseconds, which float64 would round."""

    def __init__(self, directory: Path, name: str) -> None:
        path = next(iter(find_files(directory, name, "poses.csv")), directory / name)
        self._poses = {}
        for number, line in enumerate(read_lines(path, "a list of poses"), 1):
            cells = split_cells(line, detect_separator(line))[-8:]
            if sum(map(is_number, cells)) < 2:
                continue
            if (
                len(cells) < 8
                or not all(map(is_number, cells))
                or not (time := re.fullmatch(r"(\d+)[.,]?(\d*)", cells[0]))
            ):
                raise InputError(f"{path}, line {number}: expected timestamp x y z qw qx qy qz.")
            x, y, z, *wxyz = map(parse_number, cells[1:])
            pose = make_quaternion_pose(wxyz, (x, y, z), f"{path}, line {number}")
            # A short fraction is either unpadded nanoseconds, or a decimal without its trailing zeros.
            for fraction in (time[2] or "0", time[2].ljust(9, "0")[:9]):
                self._poses[parse_nanoseconds(time[1], fraction)] = pose
        self._times = np.array(sorted(self._poses), np.int64)

    def find_pose(self, time: int) -> np.ndarray | None:
        index = int(np.searchsorted(self._times, time))
        nearest = min(self._times[max(index - 1, 0) : index + 1].tolist(), key=lambda t: abs(t - time), default=None)
        return self._poses[nearest] if nearest is not None and abs(nearest - time) <= _TIME_TOLERANCE else None


Names = Annotated[tuple[str, ...], COMMA_SEPARATED]


class WildScenesSettings(PrincipalPointSettings):
    split_folder: str | None = None  # holds opt2d/ and opt3d/; default: "splits" in the dataset's directory
    distortion: bool = False  # the official code treats the images as already undistorted
    images_per_cloud: PositiveInt = 3  # its own, then the nearest of the same split
    image_reach: PositiveFloat = 10.0  # metres within which a cloud also gets the images of other times
    pixel_classes: Annotated[Literal[13, 15], BeforeValidator(int)] = 15
    # Names or prefixes, such as "V" for a forest or "K-03" for one walk. Empty: all.
    train_sequences: Names = ()
    eval_sequences: Names = ()


class WildScenes(Dataset[WildScenesSettings]):
    settings_type = WildScenesSettings
    classes = CLASSES
    official = OfficialScorer()
    shared_frame = False

    @property
    def pixel_classes(self) -> ClassSet:
        table = {name: ids for name, (_, ids) in list(_IDS.items())[: self.settings.pixel_classes]}
        return ClassSet.of(table, (*range(19), NO_LABEL))

    @cached_property
    def _root(self) -> Path:
        return self.root("WildScenes3d", depth=4)

    def _find_subdirectory(self, name: str) -> Path:
        return next(iter(find_files(self._root, name)), self._root / name)

    def _find_split_directory(self) -> Path:
        given = self.settings.split_folder
        parents = [Path(given)] if given else [self._root, self.data or self._root]
        candidates = [parent / inner for parent in parents for inner in ("", "splits", "data/splits")]
        if split_directory := next((directory for directory in candidates if (directory / "opt3d").is_dir()), None):
            return split_directory
        raise InputError(
            f"{parents[0]}: no split files (opt2d/ and opt3d/). They are not in the download: get {_SPLITS_SOURCE}, "
            "and name it with --set split_folder=PATH."
        )

    def scenes(self) -> list[Scene]:
        directory, scenes = self._find_split_directory(), list[Scene]()
        sequences: dict[str, _Sequence] = {}
        for split in ("train", "val", "test"):
            images, clouds = (read_split(directory / kind / f"{split}.csv") for kind in ("opt2d", "opt3d"))
            prefixes = self.settings.train_sequences if split == "train" else self.settings.eval_sequences
            for name in sorted(images.keys() | clouds.keys()):
                if prefixes and not name.upper().startswith(tuple(start.strip().upper() for start in prefixes)):
                    continue
                image_directory = self._find_subdirectory("WildScenes2d") / name
                if name not in sequences:
                    sequences[name] = _Sequence(
                        image_directory, self._find_subdirectory("WildScenes3d") / name, self.settings
                    )
                image_stamps = images[name] if name in images and self._has_images(image_directory / "image") else {}
                scenes += sequences[name].iterate_scenes(split, clouds.get(name, {}), image_stamps)
        return scenes


class _Sequence:
    def __init__(self, images: Path, clouds: Path, settings: WildScenesSettings) -> None:
        self._images, self._clouds, self._settings = images, clouds, settings
        self._cloud_poses = Trajectory(clouds, "poses3d.csv")

    @cached_property
    def _calibration(self) -> tuple[Camera, np.ndarray]:
        """The camera, and camera_to_base. It is read lazily, since a sequence may have no images."""
        camera, mount = read_calibration(self._images / "camera_calibration.yaml", self._settings.distortion)
        offset = self._settings.principal_point_offset
        return replace(camera, cx=camera.cx + offset, cy=camera.cy + offset), mount

    @cached_property
    def _camera_poses(self) -> Trajectory:
        return Trajectory(self._images, "poses2d.csv")

    def iterate_scenes(self, split: str, clouds: Stamps, images: Stamps) -> Iterator[Scene]:
        name, settings = self._images.name, self._settings
        place = name.partition("-")[0]  # The sequences of one forest cover the same trails.
        posed = {time: pose for time in images if (pose := self._camera_poses.find_pose(time)) is not None}
        times, centres = list(posed), np.array([pose[:3, 3] for pose in posed.values()]).reshape(-1, 3)
        for time, stamp in sorted(clouds.items()):
            views = [self._make_view(images[time], self._calibration[1], True)] if time in images else []
            if (base := self._cloud_poses.find_pose(time)) is not None:
                distances = np.linalg.norm(centres - base[:3, 3], axis=1)
                near = [
                    times[n]
                    for n in np.argsort(distances)[: settings.images_per_cloud]
                    if distances[n] <= settings.image_reach
                ]
                views += [self._make_view(images[t], np.linalg.inv(base) @ posed[t], False) for t in near if t != time]
            files = self._clouds / "Clouds" / f"{stamp}.bin", self._clouds / "Labels" / f"{stamp}.label"
            chosen = tuple(views[: settings.images_per_cloud])
            yield Scene(f"{name}/{stamp}", split, chosen, partial(_read_cloud, *files), files, place=place)
        if unpaired := [
            self._make_view(images[time], np.eye(4), True) for time in sorted(images) if time not in clouds
        ]:
            yield Scene(f"{name}/{split} images without a cloud", split, tuple(unpaired), None, place=place)

    def _make_view(self, stamp: str, camera_to_cloud: np.ndarray, in_pixel_split: bool) -> View:
        image, mask = (self._images / directory / f"{stamp}.png" for directory in ("image", "indexLabel"))
        name, camera = f"{self._images.name}/{stamp}", self._calibration[0]
        return make_view(name, camera, camera_to_cloud, image=image, mask=mask, in_pixel_split=in_pixel_split)


def _read_cloud(cloud: Path, labels: Path) -> Cloud:
    xyz = read_records(cloud, "<f4", 3, "a WildScenes cloud")
    return Cloud(xyz.astype(np.float64), CLASSES.to_index(read_point_labels(labels, "<i4", len(xyz)), labels))
