"""`stress`: score trained methods again under faults or on another dataset, without retraining."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pixpoint.benchmarks.class_mapping import ClassMapping
from pixpoint.benchmarks.layers import split_words
from pixpoint.benchmarks.recipe import Recipe, RecipeFile
from pixpoint.console import log_message, track_progress
from pixpoint.datasets import DATASETS
from pixpoint.datasets.survey import Survey
from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.methods import METHODS
from pixpoint.methods.base import POINTS_ONLY
from pixpoint.paging import take_rows
from pixpoint.preparation.config import PreparationConfig
from pixpoint.preparation.corruptions import apply_corruption
from pixpoint.preparation.scenes import prepare_scene
from pixpoint.runners.evaluation.scores import apply_oracle
from pixpoint.runners.inference.pipeline import InferencePipeline, StoredModels
from pixpoint.runners.inference.prediction import label_scene
from pixpoint.runners.leakage import find_trained_scene, require_disjoint_points
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import Cloud, Scene
from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.regions import MIN_REGIONS, assign_regions
from pixpoint.scoring.statistics import sum_by_region
from pixpoint.store.arrays import read_arrays
from pixpoint.store.cache import create_scratch_directory
from pixpoint.store.files import build_once, is_complete, read_json, write_json
from pixpoint.store.ground_truth import GroundTruth
from pixpoint.store.keys import hash_module, hash_scene, hash_values
from pixpoint.store.runs import FORMAT, ORACLE, Row, Run, choose_main_split
from pixpoint.store.sources import hash_component
from pixpoint.store.stress import ELSEWHERE, FAULTS, RESULT_FILE


@dataclass(frozen=True)
class StressCondition:
    fault: str
    level: float | str  # for ELSEWHERE, the name of the other dataset
    scenes: Sequence[Scene]
    mapping: ClassMapping
    fingerprint: str = ""  # of the other dataset and the mapping
    shared_frame: bool = False  # whether all its scenes are in one coordinate frame


def parse_faults(text: str | None) -> list[tuple[str, float]]:
    """Parse 'rotation,missing=1'. A fault without a level expands to all its default levels."""
    faults = []
    for name, _, level in (word.strip().lower().partition("=") for word in (text or ",".join(FAULTS)).split(",")):
        if name not in FAULTS:
            raise make_unknown_name_error("fault", name, FAULTS)
        maximum = {"missing": 1, "thinning": 0.999}.get(name, 100)
        if level and not (level.replace(".", "", 1).isdecimal() and 0 < float(level) <= maximum):
            raise InputError(f"--faults {name}={level}: expected a level above 0, and at most {maximum}.")
        faults += [(name, float(value)) for value in ([level] if level else FAULTS[name].levels)]
    return list(dict.fromkeys(faults))


class StressTest:
    def __init__(self, directory: Path, methods: str | None, seeds: str | None, device: torch.device) -> None:
        self._directory = directory
        self._run = Run.read(directory)
        self._device = device
        self._rows = _select_rows(self._run, methods, seeds)
        scored = [split for split in self._run.protocol["splits"] if "all" in self._read_scores(self._rows[0], split)]
        if not scored:
            raise InputError(f"{directory}: no split of this run has labels to score on.")
        self._split = choose_main_split(scored)

    def score_faults(self, faults: list[tuple[str, float]], data: Path | None) -> None:
        if self._run.protocol.get("cross_validate") and self._split == "val":
            raise InputError(
                f"{self._directory}: is cross-validated, so its models have trained on all of val. Stress a run with "
                "a val split of its own, or score on another site with --on."
            )
        workspace = self._load_workspace(data)
        scenes = workspace.splits[self._split]
        self._require_same_split(scenes)
        mapping = ClassMapping.make_identity(list(self._run.classes))
        conditions = [StressCondition(*fault, scenes, mapping) for fault in faults]
        self._score_conditions(self._rows, conditions, workspace.preparation)

    def score_dataset(self, recipe: Recipe, title: str, class_map: Path | None) -> None:
        """Score the val and test scenes of `recipe`, at the run's voxel size and camera range."""
        run, dataset, rows = self._run, recipe.dataset, self._rows
        if class_map:
            mapping = ClassMapping.read(class_map, list(run.classes), dataset.classes.names)
            rows = [row for row in rows if row.paradigm != ORACLE]  # it compares labels with the model's classes
        elif dataset.classes.names == run.class_set.names:
            mapping = ClassMapping.make_identity(dataset.classes.names)
        else:
            raise InputError(
                f"{recipe.source}: its classes are not those of {self._directory}, in name and order. Give "
                f"--class-map a YAML file of entries such as 'vehicle: {{model: [car, truck], data: Car}}'.\n"
                f"model: {', '.join(run.classes)}\ndata: {', '.join(dataset.classes.names)}"
            )
        if isinstance(dataset, Survey) and run.working_unit:
            dataset.working_unit = run.working_unit
        splits = set(recipe.protocol.splits or ("val", "test")) - {"train"}
        scenes = [scene for scene in dataset.scenes() if scene.read_cloud and scene.split in splits]
        if not scenes:
            raise InputError(f"{recipe.source}: it has no val or test scene to score on.")
        if isinstance(dataset, Survey):
            pipeline = StoredModels(self._directory, self._device).load_pipeline(self._rows[0])
            for site in dataset.sites():
                pipeline.require_training_unit(site.files, run.working_unit)
        if leaked := find_trained_scene(scenes, {scene["cloud"] for scene in run.scenes["train"]}):
            raise InputError(f"{recipe.source}: the models trained on its scene '{leaked.name}'.")
        require_disjoint_points(
            [_map_labels(scene, mapping.data_lookup) for scene in scenes],
            [_map_labels(scene, mapping.model_lookup) for scene in self._find_training_scenes() if scene.read_cloud],
            run.protocol["voxel"],
        )
        fingerprint = hash_values(dataset.classes.table(), vars(mapping), [*map(hash_scene, scenes)])
        condition = StressCondition(ELSEWHERE, title, scenes, mapping, fingerprint, dataset.shared_frame)
        scales = (run.protocol[name] for name in ("voxel", "max_distance", "block"))
        self._score_conditions(rows, [condition], PreparationConfig(dataset.classes, dataset.pixel_classes, *scales))

    def _require_same_split(self, scenes: Sequence[Scene]) -> None:
        """The first release split a site regardless of its labels, so its models may have trained on this val."""
        for scene, stored in zip(scenes, self._run.scenes[self._split], strict=True):
            member = scene.read_cloud().member if scene.read_cloud and "part" in scene.details else None
            if member is not None and np.count_nonzero(member) != stored["points"]:
                raise InputError(
                    f"{self._directory}: 'split: auto' now follows the labels, and holds out another part of "
                    f"'{scene.name}' than in this run. Run it again with another --out, or use --on."
                )

    def _load_workspace(self, data: Path | None) -> Workspace:
        run = self._run
        data = data or (Path(run.data) if run.data else None)
        if data and not data.exists():
            raise InputError(f"{data}: the run's data is not here. Give its location with --data.")
        file = RecipeFile(dataset=run.dataset, methods=[self._rows[0].method])
        settings = DATASETS.settings_type(run.dataset).complete_stored_values(run.dataset_settings) | run.protocol
        workspace = Workspace(Recipe(run.benchmark, str(self._directory), file, data, (settings,)))
        if workspace.hash_scenes([scene for split in workspace.splits.values() for scene in split]) != run.fingerprint:
            raise InputError(
                f"{data or run.dataset}: not the data that {self._directory} was run on. For another site, use --on."
            )
        return workspace

    def _find_training_scenes(self) -> Sequence[Scene]:
        """Return those of a user's dataset that has not moved. Without them, only whole files can be compared."""
        try:
            workspace = self._load_workspace(None)
        except InputError:
            return ()
        return workspace.splits["train"] if workspace.is_own_data else ()

    def _score_conditions(self, rows: list[Row], conditions: list[StressCondition], config: PreparationConfig) -> None:
        for seed in sorted({row.seed for row in rows}):
            models = StoredModels(self._directory, self._device)
            for condition in track_progress(conditions, f"Stressing seed {seed}"):
                groups: dict[PreparationConfig, list[tuple[Row, InferencePipeline]]] = defaultdict(list)
                for row in rows:
                    if row.seed != seed or self._is_done(row, condition):
                        continue
                    if _is_unaffected(row, condition):
                        self._write_result(row, condition, self._read_scores(row, self._split)["all"])
                        continue
                    pipeline = models.load_pipeline(row)
                    preparation = pipeline.adapt_preparation(config)
                    if condition.fault != ELSEWHERE:
                        preparation = replace(preparation, intensity=config.intensity)
                    groups[preparation].append((row, pipeline))
                for preparation, group in groups.items():
                    self._score_rows(group, condition, preparation, seed)

    def _score_rows(
        self,
        rows: list[tuple[Row, InferencePipeline]],
        condition: StressCondition,
        config: PreparationConfig,
        seed: int,
    ) -> None:
        """All rows of a seed get the same random fault, and each seed gets another."""
        mapping, class_count = condition.mapping, len(condition.mapping.names)
        scenes = [scene for scene in condition.scenes if scene.read_cloud]
        sites = np.unique([scene.place or scene.name for scene in scenes], return_inverse=True)[1]
        level = 0.0 if isinstance(condition.level, str) else condition.level
        matrices: list[list[np.ndarray]] = [[] for _ in rows]  # per row and scene: (blocks, classes, classes + 1)
        locations = []  # per scene: (blocks, 4), as assign_regions takes them
        for index, scene in enumerate(scenes):
            with create_scratch_directory() as directory:
                corrupted = apply_corruption(scene, condition.fault, level, [seed, index], directory)
                prepared = prepare_scene(corrupted, config, directory)
                if (truth := GroundTruth.read(prepared.labels)) is None:
                    continue
                frame = 0 if condition.shared_frame else index
                locations.append(np.insert(truth.block_cells, [0, 0], [sites[index], frame], axis=1))
                expected = take_rows(mapping.data_lookup, truth.labels)
                for row_matrices, (row, pipeline) in zip(matrices, rows, strict=True):
                    observed = pipeline.apply_bases(prepared.unlabelled, directory)
                    labels = take_rows(mapping.model_lookup, label_scene(pipeline.model, observed)[0])
                    if row.paradigm == ORACLE:
                        labels = apply_oracle(observed, expected, labels, row.settings["views"], class_count)
                    row_matrices.append(
                        compute_confusion(expected, labels, class_count, None, truth.block, len(truth.block_cells))
                    )
        if not any(map(np.any, matrices[0])):
            raise InputError(f"Scene '{condition.scenes[0].name}' and its split have no labelled point to score on.")
        for row_matrices, (row, _) in zip(matrices, rows, strict=True):
            self._write_result(row, condition, np.concatenate(row_matrices), np.concatenate(locations))

    def _read_scores(self, row: Row, split: str) -> dict[str, np.ndarray]:
        return read_arrays(self._directory / row.scores[split] / "confusion.h5")

    def _get_directory(self, row: Row, condition: StressCondition) -> Path:
        return self._directory / "stress" / hash_values(row.scores[self._split], condition.fault, condition.level)

    def _is_done(self, row: Row, condition: StressCondition) -> bool:
        directory = self._get_directory(row, condition)
        return is_complete(directory) and read_json(directory / RESULT_FILE)["key"] == _compute_key(row, condition)

    def _write_result(
        self, row: Row, condition: StressCondition, matrices: np.ndarray, locations: np.ndarray | None = None
    ) -> None:
        """`matrices` and `locations` have an entry per block of space."""
        result: dict[str, Any] = {
            "format": FORMAT,
            "key": _compute_key(row, condition),
            "scores": row.scores[self._split],
            "fault": condition.fault,
            "level": condition.level,
            "matrix": matrices.sum(axis=0).astype(np.int64).tolist(),
        }
        if condition.fault == ELSEWHERE and locations is not None:
            point_counts = matrices.sum(axis=(1, 2))
            regions = assign_regions(locations, point_counts)
            clean = self._read_scores(row, self._split)["all"].sum(axis=0)
            result |= {
                "fingerprint": condition.fingerprint,
                "classes": condition.mapping.names,
                "clean_matrix": condition.mapping.map_model_confusion(clean).astype(np.int64).tolist(),
                "region_sums": sum_by_region(matrices, regions, regions.max() + 1).astype(np.int64).tolist(),
                "regions_are_sites": len(set(locations[point_counts > 0, 0])) >= MIN_REGIONS,
            }
        directory = self._get_directory(row, condition)
        shutil.rmtree(directory, ignore_errors=True)
        build_once(directory, lambda temporary: write_json(temporary / RESULT_FILE, result))


def _map_labels(scene: Scene, lookup: np.ndarray) -> Scene:
    def read_cloud() -> Cloud:
        assert scene.read_cloud is not None
        cloud = scene.read_cloud()
        return cloud if cloud.labels is None else replace(cloud, labels=take_rows(lookup, cloud.labels))

    return replace(scene, read_cloud=read_cloud)


def _compute_key(row: Row, condition: StressCondition) -> str:
    return hash_values(condition.fingerprint, hash_module(__name__), hash_component(METHODS, row.method))


def _is_unaffected(row: Row, condition: StressCondition) -> bool:
    is_camera_fault = condition.fault in FAULTS and FAULTS[condition.fault].of_cameras
    # `needs_images` is not enough: res16unet-rgb and plug-ins may read the images if there are any.
    return is_camera_fault and row.method in METHODS.built_in and row.paradigm == POINTS_ONLY


def _select_rows(run: Run, methods: str | None, seeds: str | None) -> list[Row]:
    rows = [row for row in run.rows if not row.failure]
    for field, text in (("method", methods), ("seed", seeds)):
        known = {str(getattr(row, field)).lower() for row in rows}
        requested = split_words(text) or known
        if unknown_name := next((name for name in requested if name not in known), None):
            raise make_unknown_name_error(f"{field} of this run", unknown_name, known)
        rows = [row for row in rows if str(getattr(row, field)).lower() in requested]
    reasons = {row.title: reason for row in rows if (reason := _find_exclusion_reason(row))}
    for title, reason in reasons.items():
        log_message(f"Left out {title}: {reason}.")
    if not (rows := [row for row in rows if row.title not in reasons]):
        raise InputError("This run has no finished method that can be stressed.")
    return rows


def _find_exclusion_reason(row: Row) -> str | None:
    if row.reads_external_files:
        return "its predictions come from another tool"
    return None if row.settings.get("full_resolution", True) else "it is not scored on every point"
