"""The scenes, splits and folds of a recipe, and their prepared copies in the cache. Imports no torch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from pixpoint.benchmarks.recipe import Recipe
from pixpoint.console import log_message, track_progress
from pixpoint.datasets import DATASETS, splitting
from pixpoint.datasets.completeness import Download
from pixpoint.datasets.splitting import Fold
from pixpoint.datasets.survey import Survey
from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.paging import get_cache_directory
from pixpoint.preparation import scales
from pixpoint.preparation import scenes as preparation
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.scene import Scene
from pixpoint.store.files import build_once, cache_json
from pixpoint.store.keys import hash_module, hash_scene, hash_values
from pixpoint.store.sources import hash_component


class Workspace:
    download: Download | None = None  # of a public dataset

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.dataset = dataset = recipe.dataset
        fold_count = recipe.protocol.cross_validate
        by_split: dict[str, list[Scene]] = defaultdict(list)
        if self.is_own_data:
            all_scenes = (
                dataset.list_unsplit_scenes() if fold_count and isinstance(dataset, Survey) else dataset.scenes()
            )
        else:
            self.download = Download.load(dataset)
            all_scenes = self.download.scenes
        for scene in all_scenes:
            by_split[scene.split].append(scene)
        if not any(scene.read_cloud for scene in by_split["train"]):
            raise InputError(f"{recipe.data or recipe.source}: the train split is empty.")
        self.cross_validation = self._cross_validate(by_split, fold_count) if fold_count else []
        scored = recipe.protocol.splits or tuple(split for split in ("val", "test") if split in by_split)
        if not scored:
            raise InputError(f"{recipe.data or recipe.source}: the val split is empty. Add one, or use 'split: auto'.")
        for split in scored:
            if split == "train" or split not in by_split:
                error = make_unknown_name_error("split", split, set(by_split) - {"train"})
                raise InputError(f"{recipe.data or recipe.source}: {error}")
        self.splits: dict[str, list[Scene]] = {split: by_split[split] for split in ("train", *scored)}
        self.scored = list(scored)
        self.scenes = {scene.name: scene for scenes in self.splits.values() for scene in scenes}
        self.scenes |= {scene.name: scene for fold in self.cross_validation for scene in fold.train}
        self._folds: dict[tuple[int, tuple[str, ...]], list[Fold]] = {}
        self._fingerprints: dict[str, str] = {}

    @property
    def is_own_data(self) -> bool:
        """Whether the user can correct the data, unlike that of a published dataset."""
        return isinstance(self.dataset, Survey) or self.recipe.file.dataset not in DATASETS.built_in

    def list_missing_images(self) -> list[Path]:
        """Return the images that a public dataset's download lacks. `scenes` has no views of them."""
        return self.download.list_missing_images(list(self.splits)) if self.download else []

    def describe_missing_data(self) -> list[str]:
        return self.download.describe_missing_data() if self.download else []

    def hash_scenes(self, scenes: Sequence[Scene]) -> str:
        unread = [scene for scene in scenes if scene.name not in self._fingerprints]
        for scene in track_progress(unread, "Reading files") if unread else []:
            self._fingerprints[scene.name] = hash_scene(scene)
        return hash_values([self._fingerprints[scene.name] for scene in scenes])

    @cached_property
    def preparation(self) -> preparation.PreparationConfig:
        given = {name: getattr(self.recipe.protocol, name) for name in ("voxel", "max_distance", "block")}
        if None in given.values():
            estimated = self._estimate_scales()
            chosen = {name: value for name, value in zip(given, estimated, strict=True) if given[name] is None}
            log_message(f"From the training data: {', '.join(f'{name}={value:g}' for name, value in chosen.items())}.")
            given |= chosen
        intensity = scales.measure_training_intensity(self.splits["train"])
        return preparation.PreparationConfig(
            self.dataset.classes, self.dataset.pixel_classes, intensity=intensity, **given
        )

    def _estimate_scales(self) -> list[float]:
        """Return voxel, max_distance and block. SurveyWorkspace overrides this."""
        clouds = [scene for scene in self.splits["train"] if scene.read_cloud]
        key = hash_values(self.hash_scenes(clouds), self.code)
        return cache_json("scales", key, lambda: scales.estimate_scales(scales.group_by_site(clouds)))

    @cached_property
    def code(self) -> str:
        """A hash of all the code that affects a prepared scene."""
        return hash_values(
            hash_component(DATASETS, self.recipe.file.dataset),
            [hash_module(module.__name__) for module in (splitting, preparation, scales)],
        )

    def get_key(self, scene: Scene) -> str:
        return hash_values(self.hash_scenes([scene]), asdict(self.preparation), self.code)

    def _get_directory(self, scene: Scene) -> Path:
        return get_cache_directory() / "prepared" / self.get_key(scene)

    def get_prepared(self, name: str) -> LabelledScene:
        scene = self.scenes[name]
        return LabelledScene.from_directory(self._get_directory(scene), scene)

    def prepare(self, scene: Scene) -> LabelledScene:
        prepared = self.get_prepared(scene.name)
        build_once(
            self._get_directory(scene), lambda directory: preparation.prepare_scene(scene, self.preparation, directory)
        )
        return prepared

    def split_into_folds(self, scenes: Sequence[Scene], fold_count: int) -> list[Fold]:
        """Split `scenes` into folds. The result is cached, since splitting may read the clouds."""
        key = fold_count, tuple(scene.name for scene in scenes)
        if key not in self._folds:
            self._folds[key] = splitting.make_folds(scenes, fold_count, self._buffer)
            parts = (part for fold in self._folds[key] for part in (*fold.train, *fold.held_out))
            self.scenes |= {part.name: part for part in parts if part.name not in self.scenes}
        return self._folds[key]

    @property
    def _buffer(self) -> float | None:
        return self.dataset.description.buffer if isinstance(self.dataset, Survey) else None

    def _cross_validate(self, by_split: dict[str, list[Scene]], fold_count: int) -> list[Fold]:
        """Merge val into train, and replace val with the held-out scenes of all folds."""
        by_split["train"] = [replace(scene, split="train") for scene in (*by_split["train"], *by_split["val"])]
        folds = []
        for fold in splitting.make_folds(by_split["train"], fold_count, self._buffer):
            held_out = [replace(scene, name=f"{scene.name}/held out", split="val") for scene in fold.held_out]
            folds.append(Fold(fold.train, held_out))
        by_split["val"] = [scene for fold in folds for scene in fold.held_out]
        return folds
