"""GridNet-HD (Carreaud et al., 2026)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pixpoint.datasets.base import Dataset, Predictions, SubmissionMetadata, describe_shortfall
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.cameras import CameraSource, read_cameras
from pixpoint.formats.clouds import convert_to_cloud, read_points
from pixpoint.formats.file_matching import MASK_SUFFIXES, attach_files, match_files
from pixpoint.formats.text import read_json
from pixpoint.scene import ClassSet, Cloud, OfficialScorer, Scene, View
from pixpoint.settings import Settings
from pixpoint.store.backups import create_output

CLASSES = ClassSet.of(
    {
        "pylon": [0, 1, 2, 3, 4],
        "conductor cable": [5],
        "structural cable": [6, 7],
        "insulator": [8, 9, 10, 11],
        "high vegetation": [14],
        "low vegetation": [15],
        "herbaceous vegetation": [16],
        "rock, gravel, soil": [17, 18],
        "impervious soil": [19],
        "water": [20],
        "building": [21],
    }
)


_IMAGE_COUNTS = {"train": 4_394, "val": 853, "test": 2_447}


class GridNet(Dataset[Settings]):
    classes = CLASSES
    official = OfficialScorer()
    server = "the GridNet-HD leaderboard (leave 'Remap classes' unticked)"
    test_cloud_count = 9
    notes = (
        "Test labels are private, so methods are ranked on val, where published scores are about 9 points higher.",
    )

    def scenes(self) -> list[Scene]:
        root = self.root("split.json")
        zone_names = read_json(root / "split.json", "the list of zones")
        with wrap_read_errors(root / "split.json", "the list of zones"):
            zones = [(root / zone, split) for split in ("train", "val", "test") for zone in zone_names.get(split, [])]
        has_test_zones = any(zone.is_dir() for zone, split in zones if split == "test")  # The test zones are optional.
        return [self._read_zone(zone, split) for zone, split in zones if split != "test" or has_test_zones]

    def describe_missing_data(self, scenes: Sequence[Scene]) -> Iterator[str]:
        yield from self._describe_missing_clouds(scenes, {"train": 21, "val": 6})
        for split in dict.fromkeys(scene.split for scene in scenes):
            image_count = sum(len(scene.views) for scene in scenes if scene.split == split)
            yield from describe_shortfall(image_count, _IMAGE_COUNTS[split], f"{split} images")
        labelled_scenes = (scene for scene in scenes if scene.split != "test" and scene.views)
        if zones := [scene.name for scene in labelled_scenes if not any(view.mask for view in scene.views)]:
            yield f"the masks of the zones {', '.join(zones)}"

    def _read_zone(self, zone: Path, split: str) -> Scene:
        if not zone.is_dir():
            raise InputError(f"{zone}: no such directory, but split.json lists it.")
        cloud = zone / "lidar" / f"{zone.name}.las"
        views = _read_views(zone, cloud, split) if self._has_images(zone / "images") else ()
        read = partial(_read_every_point, cloud, None if split == "test" else CLASSES)
        return Scene(zone.name, split, views, read, (cloud,))

    @classmethod
    def submit_points(cls, predictions: Predictions, output_path: Path, metadata: SubmissionMetadata) -> None:
        for zone, labels in predictions:  # This server takes class indices, not raw ids.
            with create_output(output_path / f"{zone}.npz") as temporary:
                np.savez_compressed(temporary, data=labels)


def _read_views(zone: Path, cloud: Path, split: str) -> tuple[View, ...]:
    source = CameraSource(zone / "pose" / "cameras_pose.txt", zone / "pose" / "camera_calibration.xml")
    views = [view for view in attach_files(read_cameras(source, cloud), zone / "images", "image") if view.image]
    if split != "test" and (zone / "masks").is_dir():
        masks = match_files([view.name for view in views], zone / "masks", MASK_SUFFIXES)
        views = [replace(view, mask=mask) for view, mask in zip(views, masks, strict=True)]
    return tuple(replace(view, in_pixel_split=split != "test") for view in views)


def _read_every_point(path: Path, classes: ClassSet | None) -> Cloud:
    """Include withheld points, since the server expects a label for each."""
    return convert_to_cloud(
        read_points(path, ["intensity", "red", "green", "blue", "ground_truth"]), classes, "ground_truth"
    )
