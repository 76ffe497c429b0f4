"""The interface of a dataset adapter, and what adapters share."""

import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import ClassVar

import numpy as np
from pydantic import BeforeValidator

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.file_matching import find_files
from pixpoint.scene import ClassSet, OfficialScorer, Scene
from pixpoint.settings import Settings
from pixpoint.store.backups import create_output

Predictions = Iterable[tuple[str, np.ndarray]]  # the name of a scene or view, and its class indices
# For a tuple setting that may be given as one value, or as several with commas.
COMMA_SEPARATED = BeforeValidator(lambda value: str(value).split(",") if isinstance(value, str | int) else value)


@dataclass(frozen=True)
class SubmissionMetadata:
    """What an evaluation server may ask about the submitted method."""

    uses_cameras: bool
    pretraining: tuple[str, ...]  # the names of the weights that its models started from


class PrincipalPointSettings(Settings):
    """For datasets whose calibration follows OpenCV, where the centre of the first pixel is (0, 0)."""

    before_added = {"principal_point_offset": 0.0}

    principal_point_offset: float = 0.5  # pixels, added to cx and cy


class Dataset[S: Settings](ABC):
    settings_type: ClassVar[type[Settings]] = Settings
    classes: ClassSet
    official: OfficialScorer | None = None
    notes: tuple[str, ...] = ()  # caveats for the report
    shared_frame = True  # whether all scenes are in one coordinate frame
    server: ClassVar[str | None] = None  # the name of the evaluation server
    test_cloud_count: ClassVar[int] = 0  # the number of predictions that the server requires
    test_image_count: ClassVar[int] = 0

    def __init__(self, data: Path | None, settings: S) -> None:
        self.data, self.settings = data, settings
        self.missing_image_directories: set[Path] = set()  # `scenes` adds those for whose images it lists no views.

    @property
    def pixel_classes(self) -> ClassSet:
        """The point classes, in their order, then any that only pixels have. Raw ids are those of the masks."""
        return self.classes

    @abstractmethod
    def scenes(self) -> list[Scene]:
        """Return every scene of every split, without reading the clouds."""

    def describe_missing_data(self, scenes: Sequence[Scene]) -> Iterator[str]:
        """Yield one phrase for each part of the official download that `scenes` lack. The test split is optional."""
        return self._describe_missing_clouds(scenes, {})

    def _describe_missing_clouds(self, scenes: Sequence[Scene], expected_counts: Mapping[str, int]) -> Iterator[str]:
        """`expected_counts` has the official number of clouds of train and val."""
        counts = Counter(scene.split for scene in scenes if scene.read_cloud)
        for split, expected_count in {**expected_counts, "test": self.test_cloud_count * bool(counts["test"])}.items():
            yield from describe_shortfall(counts[split], expected_count, f"{split} clouds")

    @classmethod
    def submit_points(cls, predictions: Predictions, output_path: Path, metadata: SubmissionMetadata) -> None:
        raise InputError("This dataset has no evaluation server. To label a cloud, use 'pixpoint predict'.")

    @classmethod
    def submit_pixels(cls, predictions: Predictions, output_path: Path) -> None:
        raise InputError("This dataset has no evaluation server for images.")

    def _has_images(self, directory: Path) -> bool:
        """Whether `directory` exists and is not empty. If not, it is added to `missing_image_directories`."""
        if not (has_images := any(directory.glob("*"))):
            self.missing_image_directories.add(directory)
        return has_images

    def root(self, marker: str, depth: int = 1) -> Path:
        """Return the directory that holds the glob pattern `marker`, at most `depth` levels under --data."""
        if self.data is None:
            raise InputError(f"This benchmark needs --data, pointing at the directory that holds {marker}.")
        if matches := find_files(self.data, *("*/" * level + marker for level in range(depth + 1))):
            return matches[0].parents[marker.count("/")]
        raise InputError(f"{self.data}: no {marker} here. Point --data at the directory that holds it.")


def describe_shortfall(count: int, expected_count: int, item_name: str) -> Iterator[str]:
    if count < expected_count:
        yield f"{expected_count - count:,} of {expected_count:,} {item_name}"


def read_records(path: Path, dtype: str, columns: int, description: str) -> np.ndarray:
    """Read a binary table without a header, as (n, `columns`)."""
    with wrap_read_errors(path, description):
        size = np.dtype(dtype).itemsize * columns
        if not path.stat().st_size or path.stat().st_size % size:
            raise InputError(f"{path}: empty or truncated ({path.stat().st_size} bytes, in records of {size}).")
        records = np.fromfile(path, dtype).reshape(-1, columns)
    if not np.isfinite(records).all():
        raise InputError(f"{path}: holds NaN or infinite values.")
    return records


def read_point_labels(path: Path, dtype: str, point_count: int) -> np.ndarray:
    labels = read_records(path, dtype, 1, "point labels")[:, 0]
    if len(labels) != point_count:
        raise InputError(f"{path}: {len(labels):,} labels for a cloud of {point_count:,} points.")
    return labels


def write_zip(output_path: Path, files: Iterable[tuple[str, bytes]]) -> None:
    """Write an entry for each directory too, which SemanticKITTI's server requires."""
    output_path = output_path / "submission.zip" if output_path.is_dir() else output_path
    directories: set[PurePosixPath] = {PurePosixPath()}
    with create_output(output_path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files:
            for directory in sorted(set(PurePosixPath(name).parents) - directories):
                archive.mkdir(str(directory))
                directories.add(directory)
            archive.writestr(name, content)
