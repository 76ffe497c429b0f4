"""KITTI-360 (Liao, Xie and Geiger, TPAMI 2022)."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import BeforeValidator, Field, PositiveInt

from pixpoint.datasets.base import Dataset, Predictions, SubmissionMetadata, describe_shortfall, write_zip
from pixpoint.datasets.kitti.kitti360_rig import Rig, read_poses
from pixpoint.errors import InputError
from pixpoint.formats.clouds import convert_to_cloud, read_points
from pixpoint.formats.images import resize_mask
from pixpoint.formats.text import read_lines
from pixpoint.scene import NO_LABEL, ClassSet, Cloud, OfficialScorer, Scene, View
from pixpoint.settings import Settings

_POINT_IDS = {
    "road": [7],
    "sidewalk": [8],
    "building": [11, 34],
    "wall": [12],
    "fence": [13, 35],
    "pole": [17, 37],
    "traffic light": [19],
    "traffic sign": [20],
    "vegetation": [21],
    "terrain": [22],
    "person": [24],
    "car": [26],
    "truck": [27],
    "motorcycle": [32],
    "bicycle": [33],
}
_OTHER_IDS = (*range(-1, 45), NO_LABEL)
CLASSES = ClassSet.of(_POINT_IDS, _OTHER_IDS)
PIXEL_CLASSES = ClassSet.of(_POINT_IDS | {"sky": [23], "rider": [25]}, _OTHER_IDS)
OFFICIAL = OfficialScorer(
    weighted=True,
    whole_points=True,
    categories={
        "flat": ["road", "sidewalk"],
        "construction": ["building", "wall", "fence"],
        "object": ["pole", "traffic light", "traffic sign"],
        "nature": ["vegetation", "terrain"],
        "sky": ["sky"],
        "human": ["person", "rider"],
        "vehicle": ["car", "truck", "motorcycle", "bicycle"],
    },
)
_DRIVE = re.compile(r"2013_05_28_drive_(\d{4})_sync")
_WINDOW = re.compile(r"(\d+)_(\d+)\.ply")
_TEST_IMAGE = re.compile(_DRIVE.pattern + r"/image_0(\d)/data_rect/(\d+)\.png$")
_TEST_DRIVES = (8, 18)
_IMAGE_SIZE = 1408, 376
_IMAGES_PER_SCENE = 1000

Window = tuple[int, int, int]  # drive, first frame, last frame


def format_drive_name(drive: int) -> str:
    return f"2013_05_28_drive_{drive:04d}_sync"


def parse_window(text: str) -> Window | None:
    drive, frames = _DRIVE.findall(text), _WINDOW.search(text)
    return (int(drive[-1]), int(frames[1]), int(frames[2])) if drive and frames else None


class Kitti360Settings(Settings):
    cameras: tuple[Annotated[int, Field(ge=0, le=3)], ...] = Field((0,), min_length=1)  # left, right, two fisheyes
    frame_step: PositiveInt = 5  # Every nth posed frame is mapped; for test, every frame.
    pixel_classes: Annotated[Literal[15, 17], BeforeValidator(int)] = 17
    val_image_step: PositiveInt = 1  # the official 2D script takes every 10th


class Kitti360(Dataset[Kitti360Settings]):
    settings_type = Kitti360Settings
    classes = CLASSES
    official = OFFICIAL
    server = "the KITTI-360 server"
    test_cloud_count = 42
    test_image_count = 910
    notes = (
        "Scores are weighted by label confidence, as the official scripts do.",
        "Some official val windows touch train windows.",
    )

    @property
    def pixel_classes(self) -> ClassSet:
        return PIXEL_CLASSES if self.settings.pixel_classes == 17 else CLASSES

    @cached_property
    def _root(self) -> Path:
        return self.root("data_3d_semantics")

    @cached_property
    def _rig(self) -> Rig:
        return Rig(self._root / "calibration")

    def scenes(self) -> list[Scene]:
        window_paths = {
            w: path
            for path in self._root.glob("data_3d_semantics/**/static/*.ply")
            if (w := parse_window(path.as_posix()))
        }
        splits = {split: self._read_window_list(split) for split in ("train", "val")}
        splits["test"] = sorted(window for window in window_paths if window[0] in _TEST_DRIVES)
        frames = {split: self._read_frame_list(split) for split in ("train", "val")}
        drives = {window[0] for windows in splits.values() for window in windows}
        poses = {drive: self._read_poses(drive) for drive in drives}
        scenes = []
        for split, windows in splits.items():
            for drive, first, last in windows:
                listed = (
                    self._root
                    / "data_3d_semantics/train"
                    / format_drive_name(drive)
                    / f"static/{first:010d}_{last:010d}.ply"
                )
                path = window_paths.get((drive, first, last), listed)
                views = self._make_window_views(
                    (drive, first, last), poses[drive], split, has_lists=bool(frames.get(split))
                )
                read = partial(_read_window, path, labelled=split != "test")
                name = f"{drive:04d}_{first:010d}_{last:010d}"
                scenes.append(
                    Scene(name, split, views, read, (path,), place=f"{drive:04d}", project_masks=not frames.get(split))
                )
        frames["val"] = frames["val"][:: self.settings.val_image_step]
        listed_views = {
            split: [self._attach_mask(self._make_unposed_view(*frame), *frame) for frame in items]
            for split, items in frames.items()
        }
        return scenes + [
            s
            for split, views in (listed_views | {"test": self._make_test_views()}).items()
            for s in _make_image_scenes(split, views)
        ]

    def describe_missing_data(self, scenes: Sequence[Scene]) -> Iterator[str]:
        yield from self._describe_missing_clouds(scenes, {"train": 239, "val": 61})
        windows = self._read_window_list("train") + self._read_window_list("val")
        for drive in sorted({window[0] for window in windows}):
            ranges = [range(first, last + 1) for window_drive, first, last in windows if window_drive == drive]
            frames = self._read_poses(drive).keys() & set().union(*ranges)
            paths = [self._get_image_path(drive, camera, frame) for camera in self.settings.cameras for frame in frames]
            if not paths:
                yield f"the poses and images of drive {drive:04d}"
            yield from describe_shortfall(sum(map(Path.exists, paths)), len(paths), f"images of drive {drive:04d}")
        if not (self._root / "data_2d_semantics").exists():
            yield "data_2d_semantics"
        if test_views := self._make_test_views():
            yield from describe_shortfall(len(test_views), self.test_image_count, "test images")

    def _read_poses(self, drive: int) -> dict[int, np.ndarray]:
        """Return {} if neither the poses nor the images of `drive` were downloaded."""
        name = format_drive_name(drive)
        path = self._find_path(f"data_poses/{name}/poses.txt", f"{name}/poses.txt")
        return read_poses(path) if path.exists() or self._find_path(f"data_2d_raw/{name}", name).exists() else {}

    def _find_path(self, *candidates: str) -> Path:
        """Return the first path that exists, or else the first. Some archives unpack without their top directory."""
        return next((path for name in candidates if (path := self._root / name).exists()), self._root / candidates[0])

    def _read_window_list(self, split: str) -> list[Window]:
        name = f"2013_05_28_drive_{split}.txt"
        path = self._find_path(f"data_3d_semantics/train/{name}", f"data_3d_semantics/{name}")
        windows = [(line, parse_window(line)) for line in read_lines(path, "the list of 3D windows") if line.strip()]
        if invalid_line := next((line for line, window in windows if window is None), None):
            raise InputError(f"{path}: '{invalid_line}' does not name a drive and a window.")
        return [window for _, window in windows if window]

    def _read_frame_list(self, split: str) -> list[tuple[int, int]]:
        """Return the (drive, frame) of each image of the 2D split, or [] if the 2D labels were not downloaded."""
        if not (self._root / "data_2d_semantics").exists():
            return []
        name = f"2013_05_28_drive_{split}_frames.txt"
        path, frames = self._find_path(f"data_2d_semantics/train/{name}", f"data_2d_semantics/{name}"), []
        for line in filter(str.strip, read_lines(path, "the list of 2D frames")):
            if not (match := re.search(_DRIVE.pattern + r"\S*?(\d+)\.png", line)):
                raise InputError(f"{path}: '{line}' does not name a drive and a frame.")
            frames.append((int(match[1]), int(match[2])))
        return frames

    def _get_image_path(self, drive: int, camera: int, frame: int) -> Path:
        inner = (
            f"{format_drive_name(drive)}/image_0{camera}/{'data_rect' if camera < 2 else 'data_rgb'}/{frame:010d}.png"
        )
        path = self._find_path(f"data_2d_raw/{inner}", inner)
        if drive in _TEST_DRIVES and not path.exists():
            return self._test_images.get((drive, camera, frame), path)
        return path

    @cached_property
    def _test_images(self) -> dict[tuple[int, int, int], Path]:
        """By drive, camera and frame. data_2d_test_slam belongs to another benchmark."""
        directories = (path for path in sorted(self._root.glob("data_2d_test*")) if "slam" not in path.name.lower())
        paths = (path for directory in directories for path in sorted(directory.glob("**/image_0[01]/data_rect/*.png")))
        matches = ((_TEST_IMAGE.search(path.as_posix()), path) for path in paths)
        return {(int(match[1]), int(match[2]), int(match[3])): path for match, path in matches if match}

    def _make_unposed_view(self, drive: int, frame: int, image: Path | None = None) -> View:
        """2D training and pixel scores need no pose, and many listed frames have none."""
        return View(
            f"{drive:04d}_{frame:010d}",
            self._rig.camera(0),
            np.eye(3),
            np.zeros(3),
            image or self._get_image_path(drive, 0, frame),
        )

    def _attach_mask(self, view: View, drive: int, frame: int, camera: int = 0) -> View:
        parent, side, name = f"train/{format_drive_name(drive)}", f"image_0{camera}", f"{frame:010d}.png"
        legacy_paths = [f"data_2d_semantics/{parent}/semantic/{name}"] * (camera == 0)
        mask = self._find_path(f"data_2d_semantics/{parent}/{side}/semantic/{name}", *legacy_paths)
        weights = self._find_path(
            *(f"data_2d_{top}/{parent}/{side}/confidence/{name}" for top in ("semantics", "confidences"))
        )
        return replace(view, mask=mask, mask_weights=weights if weights.parent.is_dir() else None)

    def _make_window_views(
        self, window: Window, poses: dict[int, np.ndarray], split: str, has_lists: bool
    ) -> tuple[View, ...]:
        (drive, first, last), views = window, []
        for camera in self.settings.cameras:
            posed = [f for f in sorted(poses) if first <= f <= last and self._get_image_path(drive, camera, f).exists()]
            for frame in posed[:: 1 if split == "test" else self.settings.frame_step]:
                view = self._rig.view(f"{drive:04d}/image_0{camera}/{frame:010d}", camera, poses[frame])
                view = replace(
                    view,
                    image=self._get_image_path(drive, camera, frame),
                    in_pixel_split=not has_lists and split != "test",
                )
                labelled = self._attach_mask(view, drive, frame, camera)
                views.append(labelled if has_lists and labelled.mask and labelled.mask.exists() else view)
        return tuple(views)

    def _make_test_views(self) -> list[View]:
        left = sorted((drive, frame, path) for (drive, camera, frame), path in self._test_images.items() if camera == 0)
        return [self._make_unposed_view(drive, frame, path) for drive, frame, path in left]

    @classmethod
    def submit_points(cls, predictions: Predictions, output_path: Path, metadata: SubmissionMetadata) -> None:
        def encode_labels(labels: np.ndarray) -> bytes:
            np.save(buffer := io.BytesIO(), CLASSES.to_raw(labels))
            return buffer.getvalue()

        write_zip(output_path, ((f"{name}.npy", encode_labels(labels)) for name, labels in predictions))

    @classmethod
    def submit_pixels(cls, predictions: Predictions, output_path: Path) -> None:
        def encode_labels(labels: np.ndarray) -> bytes:
            Image.fromarray(PIXEL_CLASSES.to_raw(resize_mask(labels, _IMAGE_SIZE))).save(buffer := io.BytesIO(), "PNG")
            return buffer.getvalue()

        write_zip(output_path, ((f"{name}.png", encode_labels(labels)) for name, labels in predictions))


def _make_image_scenes(split: str, views: list[View]) -> Iterator[Scene]:
    by_drive = defaultdict(list)
    for view in views:
        by_drive[view.name[:4]].append(view)
    for drive, drive_views in by_drive.items():
        for start in range(0, len(drive_views), _IMAGES_PER_SCENE):
            part = tuple(drive_views[start : start + _IMAGES_PER_SCENE])
            yield Scene(f"{split} images from {part[0].name}", split, part, None, place=drive)


def _read_window(path: Path, labelled: bool) -> Cloud:
    table = read_points(path)
    return replace(convert_to_cloud(table, CLASSES if labelled else None, "semantic"), weights=table.find("confidence"))
