"""`predict`: a trained method labels a new survey, with the code that predicts the validation split."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from pixpoint.console import log_message
from pixpoint.datasets.survey import SurveyFiles
from pixpoint.methods import METHODS
from pixpoint.runners.devices import choose_device
from pixpoint.runners.evaluation.scores import read_odds_factor
from pixpoint.runners.inference.pipeline import StoredModels
from pixpoint.runners.inference.survey_predictor import SurveyPredictor
from pixpoint.store.backups import is_output_current
from pixpoint.store.cache import lock_cache
from pixpoint.store.files import is_complete
from pixpoint.store.keys import hash_files, hash_module, hash_scene, hash_values
from pixpoint.store.runs import Row, Run
from pixpoint.store.sources import hash_component
from pixpoint.workflows.delivery import ClassifiedCloudWriter, resolve_output_paths
from pixpoint.workflows.inputs import PathLike, ReadingOptions, as_path, make_survey_files, open_cloud_as_file
from pixpoint.workflows.labelled import LabelledCloud


def predict(
    folder: PathLike,
    method: str | None = None,
    cloud: PathLike | None = None,
    out: PathLike | None = None,
    cameras: PathLike | None = None,
    images: PathLike | None = None,
    seed: int | None = None,
    variant: str | None = None,
    probabilities: PathLike | None = None,
    device: str = "auto",
    field: str = "label",
    min_confidence: float = 0,
    height_above_ground: bool = False,
    noise: bool = False,
    **reading: Unpack[ReadingOptions],
) -> LabelledCloud | list[Path]:
    """Label a new survey with the exported model in `folder`, or a method of the run there, and write it to `out`.

    Tiles are not kept in memory: for a directory or a pattern, return the paths that were written.
    """
    if cloud is None or out is None:
        raise TypeError("predict() needs both cloud and out")
    record = Run.read(Path(folder), allow_export=True)
    model = Model(Path(folder), record, record.find(method, seed, variant), device)
    writer = ClassifiedCloudWriter(record.class_set, field, min_confidence, height_above_ground, noise)
    files = make_survey_files(cloud, cameras, images, **reading)
    targets = resolve_output_paths(files, Path(out))
    if files.is_tiled:
        with lock_cache():
            _deliver_tiles(model, files, as_path(probabilities), writer, targets)
        return list(targets.values())
    labelled = model.predict(cloud, cameras, images, probabilities, **reading)
    labelled.write(out, field, min_confidence, height_above_ground, noise)
    return labelled


def _deliver_tiles(
    model: "Model",
    files: SurveyFiles,
    probabilities: Path | None,
    writer: ClassifiedCloudWriter,
    targets: dict[str, Path],
) -> None:
    """Skip the tiles that the same model has written from the same data."""
    predictor = model._make_predictor(files, probabilities)
    model_files = [file for name in model.row.models for file in sorted((model.run_directory / name).glob("model.*"))]
    probability_files = sorted(probabilities.rglob("*.npy")) if probabilities else []
    model_key = hash_values(
        hash_files([*model_files, *probability_files]),
        (model.row.settings, [base.settings for base in model.row.bases.values()], model.run.protocol),
        (writer.field, writer.min_confidence, writer.writes_height, writer.writes_noise),
        (model.classes, predictor.odds_factor),
        (hash_module(__name__), hash_component(METHODS, model.row.method)),
    )
    for name, target in targets.items():
        key = hash_values(model_key, hash_scene(predictor.scenes[name]))
        if is_output_current(target, key):
            log_message(f"{target} is already done.")
            continue
        tile = predictor.predict_tile(name)
        source = predictor.files.source(files.tiles[name])
        writer.write(source, target, tile.label, tile.confidence, tile.views, job_key=key, terrain=tile.terrain)


@dataclass(frozen=True, repr=False)
class Model:
    """One trained row of a run. As a path, it is the directory of its weights, which `init_weights` takes."""

    run_directory: Path
    run: Run
    row: Row
    device: str = "auto"

    def __repr__(self) -> str:
        return f"<Model {self.row.title}, seed {self.row.seed}, of {self.run_directory}>"

    def __fspath__(self) -> str:
        return str(self.run_directory / str(self.row.model))

    @property
    def classes(self) -> dict[str, list[int]]:
        """Each class's raw ids. Labels use the first."""
        return self.run.classes

    def predict(
        self,
        cloud: PathLike | ArrayLike,
        cameras: PathLike | None = None,
        images: PathLike | None = None,
        probabilities: PathLike | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> LabelledCloud:
        """`cloud` is a file, a directory or pattern of tiles, or an (N, 3) array."""
        with open_cloud_as_file(cloud) as path, lock_cache():
            predictor = self._make_predictor(
                make_survey_files(path, cameras, images, **reading), as_path(probabilities)
            )
            tiles = [predictor.predict_tile(name) for name in predictor.scenes]
        return LabelledCloud(
            predictor.files,
            _concatenate_arrays([tile.label for tile in tiles]),
            _concatenate_arrays([tile.confidence for tile in tiles]),
            _concatenate_arrays([tile.views for tile in tiles]),
            array=None if isinstance(cloud, str | os.PathLike) else np.array(cloud),
            classes=self.run.class_set,
            tile_sizes=tuple(len(tile.label) for tile in tiles),
            terrains=tuple(tile.terrain for tile in tiles),
        )

    def _make_predictor(self, files: SurveyFiles, probabilities: Path | None) -> SurveyPredictor:
        pipeline = StoredModels(self.run_directory, choose_device(self.device), probabilities).load_pipeline(self.row)
        return SurveyPredictor(files, self.run, pipeline, self.row.method, self._read_odds_factor())

    def _read_odds_factor(self) -> float | None:
        if "val" not in self.row.scores:
            return None
        directory = self.run_directory / self.row.scores["val"]
        if not is_complete(directory):
            log_message(f"Warning: {directory} is missing or damaged, so confidence is not calibrated.")
            return None
        return read_odds_factor(directory)


def _concatenate_arrays(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
