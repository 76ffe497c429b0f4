"""SemanticKITTI (Behley et al., ICCV 2019) on KITTI odometry (Geiger et al., CVPR 2012)."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pixpoint.datasets.base import (
    COMMA_SEPARATED,
    Dataset,
    Predictions,
    PrincipalPointSettings,
    SubmissionMetadata,
    describe_shortfall,
    read_point_labels,
    read_records,
    write_zip,
)
from pixpoint.datasets.kitti.files import parse_pose, read_matrices, read_rows
from pixpoint.errors import InputError
from pixpoint.formats.images import read_image_size
from pixpoint.formats.poses import transform_points
from pixpoint.scene import Camera, ClassSet, Cloud, OfficialScorer, Scene, View

CLASSES = ClassSet.of(
    {
        "car": [10, 252],
        "bicycle": [11],
        "motorcycle": [15],
        "truck": [18, 258],
        "other-vehicle": [20, 13, 16, 256, 257, 259],
        "person": [30, 254],
        "bicyclist": [31, 253],
        "motorcyclist": [32, 255],
        "road": [40, 60],
        "parking": [44],
        "sidewalk": [48],
        "other-ground": [49],
        "building": [50],
        "fence": [51],
        "vegetation": [70],
        "trunk": [71],
        "terrain": [72],
        "pole": [80],
        "traffic-sign": [81],
    },
    ignored=(0, 1, 52, 99),
)
TRAIN_SEQUENCES = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10)
TEST_SEQUENCES = range(11, 22)
_FIRST_MOVING_ID = 252
_NO_PIXEL_LABELS = (
    "The dataset has no pixel labels. They are projected from the points; evaluation uses each image's own scan."
)
# The poses' world is a camera frame, with y down. This rotates it to z up.
_TO_Z_UP = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


class ScanSettings(PrincipalPointSettings):
    eval_sequences: Annotated[tuple[NonNegativeInt, ...], COMMA_SEPARATED] = (8,)


class SemanticKittiSettings(ScanSettings):
    window_frames: PositiveInt = 10  # consecutive frames whose scans and images form one scene


class _Sequences[S: ScanSettings](Dataset[S]):
    classes = CLASSES
    shared_frame = False

    def _list_scenes(self, window_frames: int, test_sequences: Sequence[int] = ()) -> list[Scene]:
        """Return the scenes of the sequences that were downloaded."""
        root = self.root("sequences") / "sequences"
        evaluated = sorted(set(self.settings.eval_sequences))
        trained = [n for n in TRAIN_SEQUENCES if n not in evaluated and (root / f"{n:02d}").is_dir()]
        tested = [n for n in test_sequences if (root / f"{n:02d}" / "velodyne").is_dir()]
        splits = dict.fromkeys(trained, "train") | dict.fromkeys(evaluated, "val") | dict.fromkeys(tested, "test")
        offset = self.settings.principal_point_offset
        return [
            s for n, split in splits.items() for s in _iterate_windows(root / f"{n:02d}", split, window_frames, offset)
        ]

    def describe_missing_data(self, scenes: Sequence[Scene]) -> Iterator[str]:
        """A sequence has one scan for each row of its poses.txt."""
        root, names = self.root("sequences") / "sequences", {scene.place for scene in scenes}
        has_test = any(scene.split == "test" for scene in scenes)
        expected_names = {f"{number:02d}" for number in range(TEST_SEQUENCES.stop if has_test else TEST_SEQUENCES[0])}
        if missing_names := sorted(expected_names - names):
            yield f"the sequences {', '.join(missing_names)}"
        scan_count = sum(len(scene.details["scans"]) for scene in scenes)
        pose_count = sum(len(read_rows(root / name / "poses.txt", 12)) for name in names)
        yield from describe_shortfall(scan_count, pose_count, "scans of the sequences that are present")
        cameras = {tuple(view.name.split("/")[:2]) for scene in scenes for view in scene.views}
        for side in sorted({"image_2"} | {side for _, side in cameras}):
            if missing_names := sorted(name for name in names if (name, side) not in cameras):
                yield f"{side} of the sequences {', '.join(missing_names)}"


class SemanticKitti(_Sequences[SemanticKittiSettings]):
    settings_type = SemanticKittiSettings
    notes = (
        "Scans of neighbouring frames are joined, so scores are not those of the single-scan benchmark.",
        _NO_PIXEL_LABELS,
    )

    def scenes(self) -> list[Scene]:
        return self._list_scenes(self.settings.window_frames)


class SemanticKittiScans(_Sequences[ScanSettings]):
    """The single-scan benchmark: a scene is one scan, with the images of its own frame."""

    settings_type = ScanSettings
    official = OfficialScorer(every_class=True)
    server = "the SemanticKITTI single-scan competition"
    test_cloud_count = 20_351
    notes = (_NO_PIXEL_LABELS,)

    def scenes(self) -> list[Scene]:
        return self._list_scenes(1, TEST_SEQUENCES)

    @classmethod
    def submit_points(cls, predictions: Predictions, output_path: Path, metadata: SubmissionMetadata) -> None:
        def encode_entry(name: str, labels: np.ndarray) -> tuple[str, bytes]:
            sequence, frame = name.split("/")
            return f"sequences/{sequence}/predictions/{frame}.label", CLASSES.to_raw(labels).astype("<u4").tobytes()

        write_zip(output_path, (encode_entry(name, labels) for name, labels in predictions))


def _iterate_windows(directory: Path, split: str, window_frames: int, principal_point_offset: float) -> Iterator[Scene]:
    frames = sorted(int(path.stem) for path in directory.glob("velodyne/[0-9]*.bin"))
    if not frames:
        raise InputError(f"{directory / 'velodyne'}: no scans here.")
    calibration = read_matrices(directory / "calib.txt", {"P2": 12, "P3": 12, "Tr": 12})
    lidar_to_camera = parse_pose(calibration["Tr"], directory / "calib.txt")
    rows = read_rows(directory / "poses.txt", 12)
    if frames[-1] >= len(rows):
        raise InputError(f"{directory / 'poses.txt'}: {len(rows)} poses, but there is a frame {frames[-1]}.")
    poses = {frame: _TO_Z_UP @ parse_pose(rows[frame], f"{directory / 'poses.txt'}, frame {frame}") for frame in frames}
    cameras = dict(_iterate_cameras(directory, calibration, principal_point_offset))
    for _, group in groupby(frames, lambda frame: frame // window_frames):
        window = list(group)
        views = [
            View(
                f"{directory.name}/{side}/{frame:06d}.png",
                camera,
                np.linalg.inv(poses[frame][:3, :3]),
                (poses[frame] @ (*offset, 1))[:3],
                image=directory / side / f"{frame:06d}.png",
                frame=frame,
            )
            for frame in window
            for side, (camera, offset) in cameras.items()
        ]
        scans = {frame: poses[frame] @ lidar_to_camera for frame in window}
        yield Scene(
            f"{directory.name}/{window[0]:06d}",
            split,
            tuple(views),
            partial(_join_scans, directory, scans, labelled=split != "test"),
            files=tuple(
                path for frame in window for path in _get_scan_paths(directory, frame)[: 1 if split == "test" else 2]
            ),
            details={"scans": [(frame, pose.round(7)) for frame, pose in scans.items()]},
            place=directory.name,
        )


def _iterate_cameras(
    directory: Path, calibration: dict[str, np.ndarray], principal_point_offset: float
) -> Iterator[tuple[str, tuple[Camera, np.ndarray]]]:
    """Yield each colour camera that was downloaded, with its centre in the frame of camera 0."""
    for side, key in (("image_2", "P2"), ("image_3", "P3")):
        if first := min(directory.glob(f"{side}/[0-9]*.png"), default=None):
            matrix = calibration[key].reshape(3, 4)
            (fx, fy), (cx, cy) = matrix.diagonal()[:2].tolist(), (matrix[:2, 2] + principal_point_offset).tolist()
            camera = Camera(*read_image_size(first), fx, fy, cx, cy)
            yield side, (camera, -np.linalg.solve(matrix[:, :3], matrix[:, 3]))


def _get_scan_paths(directory: Path, frame: int) -> tuple[Path, Path]:
    return directory / "velodyne" / f"{frame:06d}.bin", directory / "labels" / f"{frame:06d}.label"


def _join_scans(directory: Path, scans: dict[int, np.ndarray], labelled: bool) -> Cloud:
    scan_columns = []
    for frame, pose in scans.items():
        scan_file, label_file = _get_scan_paths(directory, frame)
        scan = read_records(scan_file, "<f4", 4, "a Velodyne scan")
        raw = read_point_labels(label_file, "<u4", len(scan)) & 0xFFFF if labelled else np.zeros(len(scan), int)
        xyz = transform_points(pose, scan[:, :3])
        frames = np.full(len(scan), frame, np.int32)
        scan_columns.append((xyz, CLASSES.to_index(raw, label_file), scan[:, 3], frames, raw >= _FIRST_MOVING_ID))
    xyz, labels, intensity, frames, moving = (np.concatenate(column) for column in zip(*scan_columns, strict=True))
    return Cloud(xyz, labels if labelled else None, intensity=intensity, frames=frames, moving=moving)
