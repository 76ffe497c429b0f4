"""The tiles of the survey that `label` classifies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import override

import numpy as np

from pixpoint.benchmarks.recipe import Recipe
from pixpoint.console import track_progress
from pixpoint.datasets.sites import get_cloud_summary, get_summary_directory
from pixpoint.datasets.survey import Site, Survey
from pixpoint.formats.clouds import read_usable_points
from pixpoint.formats.clouds.frames import WorkingFrame, get_working_frame
from pixpoint.paging import map_chunks
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.scales import estimate_scales
from pixpoint.preparation.tiles import get_geometry_directory
from pixpoint.runners.labelling.imported_labels import ImportedLabels
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import NO_LABEL, Neighbour, Scene
from pixpoint.store.arrays import map_arrays, write_arrays
from pixpoint.store.files import build_once, cache_json
from pixpoint.store.ground_truth import GroundTruth
from pixpoint.store.keys import hash_module, hash_scene, hash_values

_MASK_FILE = "mask.h5"
_MAX_VOXEL_GROWTH = 1  # relative to the point spacing, so that a large site loses no detail


@dataclass(frozen=True, eq=False)
class SiteTile:
    """One prepared file of a site. Coordinates are in the site's working frame."""

    site: Site
    name: str  # its key in `site.files.tiles`
    source: Neighbour
    prepared: LabelledScene
    ignored_ids: tuple[int, ...]  # points with these ids have no label, and are delivered unchanged

    @cached_property
    def frame(self) -> WorkingFrame:
        return get_working_frame(self.site.files.source())

    @property
    def point_count(self) -> int:
        return self.prepared.summary["rows"]

    @property
    def voxel_of_point(self) -> np.ndarray:
        return self.prepared.arrays["voxel_of_raw"][: self.point_count]

    @property
    def voxel_labels(self) -> np.ndarray:
        if not any(self.prepared.summary.get("voxel_counts", ())):  # mapping the file would keep it open
            return np.broadcast_to(np.uint8(NO_LABEL), len(self.prepared))
        return map_arrays(self.prepared.labels / "training.h5")["labels"]

    @property
    def point_labels(self) -> np.ndarray:
        truth = GroundTruth.read(self.prepared.labels)
        return truth.labels[: self.point_count] if truth else np.broadcast_to(np.uint8(NO_LABEL), self.point_count)

    @property
    def is_predicted(self) -> np.ndarray:
        """The mask of the points whose delivered class comes from the model."""
        directory = self.prepared.labels / f"mask-{hash_module(__name__)}"
        build_once(directory, self._write_prediction_mask)
        return map_arrays(directory / _MASK_FILE)["mask"]

    @property
    def cache_entries(self) -> list[Path]:
        geometry = get_geometry_directory(self.prepared.summary["geometry"])
        return [self.prepared.directory.parent, geometry, get_summary_directory(self.source)]

    def get_voxel_positions(self, voxels: np.ndarray) -> np.ndarray:
        """Return the (n, 3) coordinates of the points that represent `voxels`."""
        xyz, origin = self.prepared.arrays["xyz"], np.array(self.prepared.summary["origin"])
        return map_chunks(lambda chunk: xyz[chunk] + origin, voxels)

    def _write_prediction_mask(self, directory: Path) -> None:
        mask = map_chunks(lambda labels: labels == NO_LABEL, self.point_labels)
        field, source = self.site.label_field, self.site.files.source(self.source.path)
        ids = read_usable_points(source, [field]).find(field) if self.ignored_ids else None
        if ids is not None and ids.min() != ids.max():  # a constant is a program's fill value
            mask = map_chunks(lambda is_unlabelled, chunk: is_unlabelled & ~np.isin(chunk, self.ignored_ids), mask, ids)
        write_arrays(directory / _MASK_FILE, {"mask": mask})


class SurveyWorkspace(Workspace):
    """A workspace in which every tile is a training scene, and none is scored."""

    dataset: Survey

    def __init__(self, recipe: Recipe, output_directory: Path, sites: Sequence[Site] | None = None) -> None:
        """`sites` are those of the recipe, if they have been read already."""
        assert isinstance(recipe.dataset, Survey)
        self.recipe = recipe
        self.dataset = recipe.dataset
        self.sites = sites or recipe.dataset.sites()
        self.scenes = {}
        self._fingerprints = {}
        for site in self.sites:
            imported = ImportedLabels(output_directory, site, self.dataset.classes)
            # No quick method trains on pixel labels, and projecting them is slow.
            scenes = [replace(imported.add_to_scene(tile), project_masks=False) for tile in site.tiles]
            self.scenes |= {scene.name: scene for scene in scenes}
            self._fingerprints |= _hash_tiles(scenes)
        self.splits = {"train": list(self.scenes.values())}
        self.scored = []

    @cached_property
    def tiles(self) -> list[SiteTile]:
        """In the order of `scenes`. Their arrays exist once the prepare jobs are done."""
        ignored_ids = tuple(raw_id for raw_id in self.dataset.description.ignore if 1 < raw_id < NO_LABEL)
        return [
            SiteTile(site, name, _get_source(scene), self.get_prepared(scene.name), ignored_ids)
            for site in self.sites
            for name, scene in zip(site.files.tiles, site.tiles, strict=True)
        ]

    @override
    def _estimate_scales(self) -> list[float]:
        """Estimate them from whole sites without labels, so that neither retiling nor more labels change them."""
        sites = [list(map(_remove_labels, site.tiles)) for site in self.sites]
        points = [[get_cloud_summary(_get_source(tile)).points for tile in site] for site in sites]
        cameras = [hash_scene(Scene("", "", site[0].views, None)) for site in sites]
        key = hash_values(points, cameras, _MAX_VOXEL_GROWTH, self.code)
        return cache_json("scales", key, partial(estimate_scales, sites, _MAX_VOXEL_GROWTH))


def _hash_tiles(tiles: Sequence[Scene]) -> dict[str, str]:
    """Return fingerprints by scene name. The views and clouds that the tiles of a site share are hashed only once."""
    clouds = track_progress([_get_source(tiles[0]), *tiles[0].neighbours], "Reading files")
    shared = hash_values(
        [(get_cloud_summary(cloud).points, cloud.reading, cloud.is_tile) for cloud in clouds],
        hash_scene(Scene("", "", tiles[0].views, None)),
    )
    return {tile.name: hash_values(shared, hash_scene(replace(tile, views=(), neighbours=()))) for tile in tiles}


def _get_source(tile: Scene) -> Neighbour:
    assert tile.source is not None
    return tile.source


def _remove_labels(tile: Scene) -> Scene:
    views = tuple(replace(view, mask=None) for view in tile.views)
    return replace(tile, read_cloud=_get_source(tile).read, views=views)
