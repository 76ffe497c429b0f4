"""A cloud with new labels, as `predict` and `transfer` return it."""

from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from pixpoint.datasets.survey import SurveyFiles
from pixpoint.errors import InputError
from pixpoint.formats.clouds import las
from pixpoint.preparation.terrain import Terrain
from pixpoint.scene import ClassSet
from pixpoint.store.outputs import is_labelled_cloud, require_replaceable
from pixpoint.workflows.delivery import ClassifiedCloudWriter, resolve_output_paths
from pixpoint.workflows.inputs import PathLike, open_cloud_as_file


@dataclass(frozen=True)
class LabelledCloud:
    """Each array has a row per point, in the input's order. Tiles follow each other in the order of their names."""

    files: SurveyFiles = field(repr=False)
    label: np.ndarray  # raw ids
    confidence: np.ndarray  # from 0 to 1
    views: np.ndarray  # the number of images that show the point
    array: np.ndarray | None = field(default=None, repr=False)  # the points, if they were given as an array
    classes: ClassSet = field(default=ClassSet((), ()), repr=False)
    tile_sizes: tuple[int, ...] = field(default=(), repr=False)
    terrains: tuple[Terrain, ...] = field(default=(), repr=False)  # per tile; `transfer` has none

    def write(
        self,
        out: PathLike,
        field: str = "label",
        min_confidence: float = 0,
        height_above_ground: bool = False,
        noise: bool = False,
    ) -> None:
        """Write the input with all its fields and these three arrays, as LAS or LAZ. Tiles go into a directory."""
        writer = ClassifiedCloudWriter(self.classes, field, min_confidence, height_above_ground, noise)
        bounds = pairwise(accumulate(self.tile_sizes or [len(self.label)], initial=0))
        targets = resolve_output_paths(self.files, Path(out))
        terrains = self.terrains or [None] * len(targets)
        for (name, target), (start, stop), terrain in zip(targets.items(), bounds, terrains, strict=True):
            with open_cloud_as_file(self.files.tiles[name] if self.array is None else self.array) as path:
                source = self.files.source(path) if self.array is None else replace(self.files.reading, path=path)
                label, confidence, views = (values[start:stop] for values in (self.label, self.confidence, self.views))
                writer.write(source, target, label, confidence, views, terrain=terrain)


def require_valid_output(out: Path, files: SurveyFiles) -> None:
    if out.suffix.lower() not in las.SUFFIXES:
        raise InputError(f"{out}: the output must end in .las or .laz.")
    require_replaceable(out, [files.cloud], is_labelled_cloud)
