"""A prepared scene, and the tiles that methods get from it. Neither gives access to labels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pixpoint.formats.images import read_image
from pixpoint.geometry.cells import concatenate_ranges, merge_indices
from pixpoint.geometry.regions import is_within_box, split_by_capacity
from pixpoint.geometry.threads import get_thread_count, map_in_threads
from pixpoint.geometry.views.view_features import compute_view_quality, compute_viewing_conditions
from pixpoint.paging import get_cache_directory, map_chunks
from pixpoint.scene import View
from pixpoint.store.arrays import map_arrays
from pixpoint.store.files import is_complete, read_json
from pixpoint.store.image_cache import cache_image, is_image_cached

_MAX_DECODER_THREADS = 4


def get_geometry_directory(key: str) -> Path:
    """Return the cache directory that keeps the mapping of a user's cloud while its labels change."""
    return get_cache_directory() / "geometry" / key


@dataclass(frozen=True, eq=False)
class PreparedScene:
    """Its points are one raw point per voxel, sorted by ground-plan cell."""

    name: str
    directory: Path
    views: tuple[View, ...]
    observations: Path | None = None  # class probabilities of a 2D model for every pair
    point_observations: Path | None = None  # those of a 3D model for every point
    member_observations: tuple[Path, ...] = ()  # either kind, for each member of an ensemble

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_json(self.directory / "summary.json")

    @cached_property
    def derived_directory(self) -> Path:
        """The directory for features of the scene's inputs. Folds share it, and it survives a change of labels."""
        key = self.summary.get("geometry")
        return get_geometry_directory(key) if key and is_complete(get_geometry_directory(key)) else self.directory

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return map_arrays(self.directory / "scene.h5")

    def __len__(self) -> int:
        return self.summary["voxels"]

    def photograph(self, view: int, max_side: int | None) -> np.ndarray:
        return cache_image((self.directory, view, max_side), lambda: read_image(self.views[view], max_side))

    def prefetch_images(self, views: Iterable[int], max_side: int | None) -> Iterator[int]:
        """Yield each view once its image is in memory, while threads decode the following ones."""

        def decode(view: int) -> tuple[int, np.ndarray | None]:
            is_cached = is_image_cached((self.directory, view, max_side))
            return view, None if is_cached else read_image(self.views[view], max_side)

        for view, image in map_in_threads(decode, views, min(_MAX_DECODER_THREADS, get_thread_count())):
            if image is not None:
                cache_image((self.directory, view, max_side), image.view)
            yield view

    def get_view_pairs(self, view: int) -> np.ndarray:
        start, stop = self.arrays["view_start"][view : view + 2]
        return self.arrays["view_pairs"][start:stop]

    def find_pair_points(self, pairs: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.arrays["pair_start"], pairs, side="right") - 1

    def to_raw(self, values: np.ndarray, fill_value: int) -> np.ndarray:
        """Expand one value per voxel to one per raw point. Points of other splits get `fill_value`."""
        fill = values.dtype.type(fill_value)
        return map_chunks(lambda voxel: np.where(voxel >= 0, values[voxel], fill), self.arrays["voxel_of_raw"])

    @property
    def view_counts(self) -> np.ndarray:
        return map_chunks(np.subtract, self.arrays["pair_start"][1:], self.arrays["pair_start"][:-1])

    def cylinder(self, centre: np.ndarray, radius: float) -> "Tile":
        rows = self._find_rows_in_box(centre[:2] - radius, centre[:2] + radius)
        x, y, _ = Tile(self, rows)["xyz"].T
        return Tile(self, rows[(x - centre[0]) ** 2 + (y - centre[1]) ** 2 <= radius**2])

    def tiles(self, capacity: int, margin: float) -> Iterator[tuple["Tile", np.ndarray]]:
        """Yield tiles with a margin, each with the mask of its core. Every point is in exactly one core."""
        cells, start, size = self.arrays["cells"], self.arrays["cell_start"], self.summary["cell"]
        for group in split_by_capacity(cells, np.diff(start), capacity):
            core = concatenate_ranges(start[group], start[group + 1] - start[group])
            low, high = cells[group].min(axis=0) * size, (cells[group].max(axis=0) + 1) * size
            rows = merge_indices(core, self._find_rows_in_box(low - margin, high + margin)) if margin else core
            yield Tile(self, rows), np.isin(rows, core, assume_unique=True)

    def _find_rows_in_box(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        cells, start, size = self.arrays["cells"], self.arrays["cell_start"], self.summary["cell"]
        touched = np.flatnonzero((((cells + 1) * size >= low) & (cells * size <= high)).all(axis=1))
        rows = concatenate_ranges(start[touched], start[touched + 1] - start[touched])
        return rows[is_within_box(Tile(self, rows)["xyz"], low, np.nextafter(high, np.inf))]


@dataclass(frozen=True, eq=False)
class Tile:
    """A subset of a scene's points."""

    _scene: PreparedScene
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> np.ndarray:
        """Return xyz, grid_xyz, height, normal, shape, density, intensity, rgb, seen_rgb, raw_index or probabilities.

        xyz is float32, relative to the scene's origin. grid_xyz is float64, on the voxel grid that all scenes share.
        """
        if name == "probabilities":
            return _read_probabilities(self._scene.point_observations, self.rows)
        return np.take(self._scene.arrays[name], self.rows, axis=0)

    def has(self, name: str) -> bool:
        return name in self._scene.arrays

    @property
    def origin(self) -> np.ndarray:
        return np.array(self._scene.summary["origin"])

    @property
    def view_counts(self) -> np.ndarray:
        start = self._scene.arrays["pair_start"]
        return start[self.rows + 1] - start[self.rows]

    @property
    def is_own(self) -> np.ndarray:
        """False for the points of a neighbouring file of the site."""
        return self["raw_index"] < self._scene.summary["rows"]

    def subset(self, index: np.ndarray) -> "Tile":
        return Tile(self._scene, self.rows[index])

    def select_member(self, index: int) -> "Tile":
        """Return the same points, with the probabilities of one member of an ensemble."""
        path = self._scene.member_observations[index]
        return Tile(replace(self._scene, observations=path, point_observations=path), self.rows)

    def pairs(self, nearest: int | None = None) -> "TilePairs":
        """Return the (point, view) pairs, sorted by point and then by distance, with at most `nearest` per point."""
        counts = self.view_counts if nearest is None else np.minimum(self.view_counts, nearest)
        rows = concatenate_ranges(self._scene.arrays["pair_start"][self.rows], counts)
        return TilePairs(self._scene, rows, np.repeat(np.arange(len(self)), counts))

    def view(self, view: int) -> View:
        return self._scene.views[view]

    def photograph(self, view: int, max_side: int | None) -> np.ndarray:
        return self._scene.photograph(view, max_side)


@dataclass(frozen=True, eq=False)
class TilePairs:
    _scene: PreparedScene
    rows: np.ndarray
    point: np.ndarray  # index into the tile

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> np.ndarray:
        """Return view, position (fractions of the image's width and height), conditions, cues or probabilities."""
        if name == "probabilities":
            return _read_probabilities(self._scene.observations, self.rows)
        if name in ("conditions", "cues"):
            derive = compute_viewing_conditions if name == "conditions" else compute_view_quality
            return derive(self._scene.arrays, self.rows, self._points)
        if name == "view":
            return self._scene.arrays["pair_view"][self.rows].astype(np.int32)
        return np.take(self._scene.arrays[f"pair_{name}"], self.rows, axis=0)

    @cached_property
    def _points(self) -> np.ndarray:
        return self._scene.find_pair_points(self.rows)

    def subset(self, index: np.ndarray) -> "TilePairs":
        return TilePairs(self._scene, self.rows[index], self.point[index])

    def rank(self) -> np.ndarray:
        """Return each pair's index among those of its point: 0 for the nearest view."""
        return np.arange(len(self)) - np.searchsorted(self.point, self.point)


def _read_probabilities(path: Path | None, rows: np.ndarray) -> np.ndarray:
    assert path is not None, "only post-hoc methods are given probabilities"
    return np.take(map_arrays(path)["probabilities"], rows, axis=0).astype(np.float32)
