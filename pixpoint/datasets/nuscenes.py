"""nuScenes-lidarseg (Caesar et al., CVPR 2020; Fong et al., RA-L 2022). A `Scene` is one key frame."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pixpoint.datasets.base import Dataset, Predictions, SubmissionMetadata, read_point_labels, read_records, write_zip
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.poses import make_quaternion_pose, make_view, transform_points
from pixpoint.scene import Camera, ClassSet, Cloud, OfficialScorer, Scene, View
from pixpoint.settings import Settings

Row = dict[str, Any]  # of one of its JSON tables

# In the order of the scored ids 1 to 16, with the raw ids of the label files.
CLASSES = ClassSet.of(
    {
        "barrier": [9],
        "bicycle": [14],
        "bus": [15, 16],
        "car": [17],
        "construction_vehicle": [18],
        "motorcycle": [21],
        "pedestrian": [2, 3, 4, 6],
        "traffic_cone": [12],
        "trailer": [22],
        "truck": [23],
        "driveable_surface": [24],
        "other_flat": [25],
        "sidewalk": [26],
        "terrain": [27],
        "manmade": [28],
        "vegetation": [30],
    },
    ignored=(0, 1, 5, 7, 8, 10, 11, 13, 19, 20, 29, 31),
)
# The official splits are not in the download. These are the numbers of the val scenes in nuscenes-devkit at d9de17a.
_VAL_SCENES = {
    "v1.0-trainval": "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 "
    "770-771 775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073",
    "v1.0-mini": "103 916",
}
_KEY_FRAME_COUNTS = {"v1.0-trainval": {"train": 28_130, "val": 6_019}, "v1.0-mini": {"train": 323, "val": 81}}
_TEST = "v1.0-test"
_LIDAR = "LIDAR_TOP"


class NuScenesSettings(Settings):
    version: Literal["v1.0-trainval", "v1.0-mini"] | None = None  # null: the larger downloaded one


class NuScenes(Dataset[NuScenesSettings]):
    settings_type = NuScenesSettings
    classes = CLASSES
    official = OfficialScorer()
    shared_frame = False  # Each of its four locations has its own map frame.
    server = "the nuScenes lidarseg challenge"
    test_cloud_count = 6_008
    notes = ("The dataset has no pixel labels. They are projected from the points.",)

    def _find_version(self) -> tuple[Path, str]:
        """Return the dataset's root, and the version to train on."""
        root = self.root("v1.0-*/sample_data.json")
        present = [name for name in _VAL_SCENES if _has_version(root, name)]
        version = self.settings.version or (present[0] if present else None)
        if version is None:
            raise InputError(f"{root}: has neither {' nor '.join(_VAL_SCENES)}. Download one to train on.")
        return root, version

    def scenes(self) -> list[Scene]:
        root, version = self._find_version()
        val = get_val_scene_names(version)
        scenes = list(iterate_key_frames(root, version, lambda name: "val" if name in val else "train"))
        if version != "v1.0-mini" and _has_version(root, _TEST):
            scenes += iterate_key_frames(root, _TEST, lambda name: "test")
        return scenes

    def describe_missing_data(self, scenes: Sequence[Scene]) -> Iterator[str]:
        return self._describe_missing_clouds(scenes, _KEY_FRAME_COUNTS[self._find_version()[1]])

    @classmethod
    def submit_points(cls, predictions: Predictions, output_path: Path, metadata: SubmissionMetadata) -> None:
        # Its rules count all pretraining as external data, but that on ImageNet's class labels.
        external = any("in1k" not in name for name in metadata.pretraining)
        meta = {"use_camera": metadata.uses_cameras, "use_lidar": True, "use_radar": False, "use_map": False}
        record = json.dumps({"meta": meta | {"use_external": external}}).encode()
        scans = (
            (f"lidarseg/test/{name.partition('/')[2]}_lidarseg.bin", (labels + 1).astype(np.uint8).tobytes())
            for name, labels in predictions
        )
        write_zip(output_path, chain(scans, [("test/submission.json", record)]))


def _has_version(root: Path, version: str) -> bool:
    """The lidarseg archive creates a directory for every version, with only category.json and lidarseg.json."""
    return (root / version / "sample_data.json").is_file()


def get_val_scene_names(version: str) -> set[str]:
    ranges = (run.split("-") for run in _VAL_SCENES[version].split())
    return {f"scene-{number:04d}" for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)}


def iterate_key_frames(root: Path, version: str, get_split: Callable[[str], str]) -> Iterator[Scene]:
    """Yield scenes in the map frame. The sensors capture at different times, so each has its own ego pose."""
    directory = root / version
    with wrap_read_errors(directory, "the tables of nuScenes"):
        recordings = _read_table(
            directory, "sample_data", lambda row: row["is_key_frame"] and "RADAR" not in row["filename"]
        )
        used = {row["ego_pose_token"] for row in recordings.values()}
        ego_poses = _read_table(directory, "ego_pose", lambda row: row["token"] in used)
        mounts, sensors, drives = (_read_table(directory, name) for name in ("calibrated_sensor", "sensor", "scene"))
        label_files = {} if version == _TEST else _read_label_paths(root, directory)
        by_sample: dict[str, dict[str, Row]] = defaultdict(dict)
        for row in recordings.values():
            sensor = sensors[mounts[row["calibrated_sensor_token"]]["sensor_token"]]
            by_sample[row["sample_token"]][sensor["channel"]] = row
        to_map, to_car = (
            {
                token: make_quaternion_pose(row["rotation"], row["translation"], directory)
                for token, row in table.items()
            }
            for table in (ego_poses, mounts)
        )

        def compute_sensor_to_map(row: Row) -> np.ndarray:
            return to_map[row["ego_pose_token"]] @ to_car[row["calibrated_sensor_token"]]

        for sample in sorted(_read_table(directory, "sample").values(), key=lambda row: row["timestamp"]):
            drive = drives[sample["scene_token"]]
            cameras = by_sample[sample["token"]]
            lidar = cameras.pop(_LIDAR)
            views = tuple(
                _parse_view(root, row, mounts[row["calibrated_sensor_token"]], compute_sensor_to_map(row))
                for _, row in sorted(cameras.items())
            )
            scan = root / lidar["filename"]
            labels = None if version == _TEST else label_files[lidar["token"]]
            pose = compute_sensor_to_map(lidar)
            yield Scene(
                f"{drive['name']}/{lidar['token']}",
                get_split(drive["name"]),
                views,
                partial(read_scan, scan, labels, pose),
                files=(scan, labels) if labels else (scan,),
                details={"pose": pose.round(7)},
                place=drive["log_token"],
            )


def _read_table(directory: Path, name: str, is_needed: Callable[[Row], bool] = lambda row: True) -> dict[str, Row]:
    """Return the rows by token. They are filtered during parsing, since 90% of the largest tables are sweeps."""
    path = directory / f"{name}.json"
    with wrap_read_errors(path, "a table of nuScenes"):
        rows = json.loads(path.read_bytes(), object_hook=lambda row: row if is_needed(row) else None)
        return {row["token"]: row for row in rows if row}


def _read_label_paths(root: Path, directory: Path) -> dict[str, Path]:
    if not (directory / "lidarseg.json").exists():
        raise InputError(f"{directory}: has no lidarseg.json. Download nuScenes-lidarseg, and unpack it over {root}.")
    return {row["sample_data_token"]: root / row["filename"] for row in _read_table(directory, "lidarseg").values()}


def _parse_view(root: Path, row: Row, mount: Row, camera_to_map: np.ndarray) -> View:
    """Its principal points follow OpenCV, whose pixel centres are integers."""
    (fx, _, cx), (_, fy, cy), _ = mount["camera_intrinsic"]
    camera = Camera(row["width"], row["height"], fx, fy, cx + 0.5, cy + 0.5)
    image = root / row["filename"]
    return make_view(image.name, camera, camera_to_map, image=image)


def read_scan(scan_file: Path, label_file: Path | None, lidar_to_map: np.ndarray) -> Cloud:
    scan = read_records(scan_file, "<f4", 5, "a nuScenes scan")
    labels = CLASSES.to_index(read_point_labels(label_file, "u1", len(scan)), label_file) if label_file else None
    return Cloud(transform_points(lidar_to_map, scan[:, :3]), labels, intensity=scan[:, 3])
