"""Applying a trained row to a new survey, one tile at a time."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from pixpoint.console import log_message
from pixpoint.datasets.survey import SurveyFiles
from pixpoint.errors import InputError
from pixpoint.formats.clouds import expand_to_file_rows
from pixpoint.formats.clouds.coordinate_validation import require_z_up
from pixpoint.geometry.views.projection import compute_camera_distances, project
from pixpoint.paging import map_chunks, subsample_evenly
from pixpoint.preparation.registration_check import explain_unseen_cloud
from pixpoint.preparation.scenes import PreparationConfig, prepare_scene
from pixpoint.preparation.terrain import Terrain, read_terrain
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.runners.checkpoints import TrainedModel, compute_data_profile
from pixpoint.runners.inference.pipeline import InferencePipeline
from pixpoint.runners.inference.prediction import label_scene
from pixpoint.scene import NO_LABEL, ClassSet, Cloud, Scene
from pixpoint.scoring.estimate import calibrate_confidence
from pixpoint.store.cache import create_scratch_directory
from pixpoint.store.runs import Run

_MAX_TRAINING_RATIO = 2.0  # beyond this factor from the training data, a property is reported
_SAMPLE_POINT_COUNT = 10_000


@dataclass(frozen=True)
class TileLabels:
    """A row per point of the tile's file."""

    label: np.ndarray  # raw ids
    confidence: np.ndarray
    views: np.ndarray
    terrain: Terrain


class SurveyPredictor:
    def __init__(
        self, files: SurveyFiles, run: Run, pipeline: InferencePipeline, method: str, odds_factor: float | None
    ) -> None:
        self.odds_factor = odds_factor
        self.files = files.with_working_unit(run.working_unit)
        self._pipeline = pipeline
        self._logged_shifts: set[str] = set()
        self._views = tuple(view for view in self.files.views() if view.image)
        needs_images = any(model.method.needs_images for model in pipeline.input_models)
        if (needs_images or files.cameras or files.images) and not self._views:
            raise InputError(
                f"'{method}' needs both --cameras and --images" + ("." if needs_images else ", or neither.")
            )
        scales = (run.protocol[name] for name in ("voxel", "max_distance", "block"))
        config = pipeline.adapt_preparation(PreparationConfig(run.class_set, ClassSet.of(run.pixel_classes), *scales))
        self._config = replace(config, world_grid=config.world_grid or files.is_tiled)  # tiles share no other grid
        pipeline.require_training_unit(self.files, run.working_unit)
        if self._views and files.is_tiled:
            self._require_in_view()

    @cached_property
    def scenes(self) -> dict[str, Scene]:
        """By tile name."""
        tiles = self.files.list_neighbours(is_tile=True)
        scenes = {}
        for name, tile in zip(self.files.tiles, tiles, strict=True):
            scenes[name] = Scene(
                name if self.files.is_tiled else Path(name).stem,
                "new",
                self._views,
                tile.read,
                files=(tile.path,),
                details=self.files.reading_key,
                neighbours=tuple(other for other in tiles if other is not tile),
            )
        return scenes

    def predict_tile(self, name: str) -> TileLabels:
        source = self.files.source(self.files.tiles[name])
        tile = self.scenes[name]

        def read_cloud() -> Cloud:
            assert tile.read_cloud is not None
            cloud = tile.read_cloud()
            require_z_up(source, cloud.xyz, self._views)
            return cloud

        with create_scratch_directory() as scratch_directory:
            scene = prepare_scene(replace(tile, read_cloud=read_cloud), self._config, scratch_directory).unlabelled
            if self._views and not self.files.is_tiled and not scene.summary["seen_points"]:
                raise self._make_unseen_error(read_cloud().xyz)
            self._log_domain_shifts(scene)
            labels, confidence = label_scene(self._pipeline.model, self._pipeline.apply_bases(scene, scratch_directory))
            if self.odds_factor is not None:
                confidence = map_chunks(partial(calibrate_confidence, factor=self.odds_factor), confidence)
            tile_rows = slice(scene.summary["rows"])
            return TileLabels(
                expand_to_file_rows(source, map_chunks(self._config.classes.to_raw, labels[tile_rows]), NO_LABEL),
                expand_to_file_rows(source, scene.to_raw(confidence, 0)[tile_rows], 0),
                expand_to_file_rows(source, scene.to_raw(scene.view_counts, 0)[tile_rows], 0),
                read_terrain(scene, source),
            )

    def _require_in_view(self) -> None:
        """Raise InputError, before any tile is written, unless some tile lies in some view."""
        samples = []
        for tile in self.files.list_neighbours(is_tile=True):
            samples.append(subsample_evenly(tile.read().xyz, _SAMPLE_POINT_COUNT).copy())
            for view in self._views:
                inside = samples[-1][project(view, samples[-1])[1]]
                is_orthophoto = view.camera.projection == "orthographic"
                if len(inside) and (
                    is_orthophoto or compute_camera_distances(view, inside).min() <= self._config.max_distance
                ):
                    return
        raise self._make_unseen_error(np.concatenate(samples))

    def _make_unseen_error(self, xyz: np.ndarray) -> InputError:
        reason = explain_unseen_cloud(xyz, self._views, self._config.max_distance)
        return InputError(f"{self.files.cloud}: no camera sees any point. {reason}")

    def _log_domain_shifts(self, scene: PreparedScene) -> None:
        """Log each kind of shift once, however many tiles there are."""
        for model in self._pipeline.input_models:
            for kind, warning in describe_domain_shifts(scene, model).items():
                if kind not in self._logged_shifts:
                    self._logged_shifts.add(kind)
                    log_message(f"Warning: {warning} Expect worse labels than the leaderboard shows.")


def describe_domain_shifts(scene: PreparedScene, model: TrainedModel) -> dict[str, str]:
    """Return a sentence for each property in which `scene` is far from the model's training data."""
    profile, method = compute_data_profile([scene]), model.method
    names = {"spacing": "point spacing"}
    if method.needs_images:
        names |= {"range": "camera range", "coverage": "camera coverage"}
    shifts = {}
    for key, name in names.items():
        value, trained = profile[key], model.profile[key]
        max_ratio = np.inf if key == "coverage" else _MAX_TRAINING_RATIO
        if value and trained and not 1 / _MAX_TRAINING_RATIO < value / trained < max_ratio:
            shifts[key] = f"the {name} is {value:.3g} in '{scene.name}', and was {trained:.3g} in the training data."
    if method.needs_images and not profile["coverage"]:
        shifts["unseen"] = f"no camera sees any point of '{scene.name}'."
    if "intensity" in method.settings.cloud_fields() and method.context.intensity and scene.summary["intensity"]:
        (mean, std), (trained_mean, trained_std) = scene.summary["intensity"], method.context.intensity
        if abs(mean - trained_mean) > trained_std or not 1 / 3 < std / trained_std < 3:
            shifts["intensity"] = (
                f"intensity is {mean:.3g} ± {std:.3g} in '{scene.name}', "
                f"and was {trained_mean:.3g} ± {trained_std:.3g}."
            )
    return shifts
