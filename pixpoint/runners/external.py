"""`score --benchmark`: another tool's predictions, as a row of a run."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from pixpoint.benchmarks.layers import BuiltInLayer
from pixpoint.benchmarks.recipe import Recipe
from pixpoint.console import log_message, track_progress
from pixpoint.datasets.base import Dataset
from pixpoint.datasets.survey import Survey
from pixpoint.errors import InputError, make_unknown_name_error, wrap_read_errors
from pixpoint.formats.clouds import CLOUD_SUFFIXES, CloudSource, read_points
from pixpoint.formats.clouds.frames import get_working_frame
from pixpoint.formats.text import normalise_name
from pixpoint.methods import METHODS
from pixpoint.paging import take_rows
from pixpoint.runners.evaluation.cloud_scoring import require_same_order
from pixpoint.runners.evaluation.previews import compute_preview_key, write_preview
from pixpoint.runners.evaluation.scores import Evaluator
from pixpoint.runners.records import load_finished_rows, make_run_record, record_scene_sizes
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import NO_LABEL, ClassSet, Scene
from pixpoint.store.arrays import read_arrays
from pixpoint.store.backups import BACKUP_DIRECTORY
from pixpoint.store.files import build_once
from pixpoint.store.jobs import get_relative_directory
from pixpoint.store.keys import hash_files, hash_module, hash_values
from pixpoint.store.runs import Row, Run

_ID_ARRAY_SUFFIXES = (".npy", ".label")
# What other tools append to a scene's name. Pointcept writes SCENE_pred.npy.
_PREDICTION_SUFFIX = re.compile(r"[_.-](preds?|predictions?|predicted|labell?ed|labels?|seg)$", re.IGNORECASE)


@dataclass(frozen=True)
class ExternalPredictions:
    paths: Sequence[Path]  # files, or directories of them
    field: str  # of a cloud file
    id_classes: Mapping[int, str | None] | None = None  # the class name of each id; None: the dataset's raw ids


def score_external(
    recipe: Recipe,
    predictions: ExternalPredictions,
    row: Row,
    split: str | None,
    output_directory: Path,
    replaces: bool,
) -> None:
    """Score `predictions` as `row` of the run in `output_directory`, which the caller has locked."""
    if row.method in METHODS.entries:
        raise InputError(f"--name {row.method}: that is one of our methods. Choose a name of your own.")
    recipe.check_names([])
    workspace = Workspace(recipe)
    if (split := split or workspace.scored[0]) not in workspace.scored:
        raise InputError(f"--split {split}: this benchmark scores {' and '.join(workspace.scored)}.")
    scenes = workspace.splits[split]
    classes = _map_classes(workspace.dataset.classes, predictions.id_classes)
    files = _match_prediction_files(predictions.paths, [scene for scene in scenes if scene.read_cloud])
    scene_keys = [workspace.get_key(scene) for scene in scenes]
    digest = hash_values(hash_files(list(files.values())), predictions.field)
    if predictions.id_classes:
        digest = hash_values(digest, classes.raw_ids)
    preview = get_relative_directory(f"preview-{compute_preview_key(scene_keys)}")
    run = make_run_record(workspace, [], {split: preview})
    stored_rows = load_finished_rows(output_directory, run)
    if any(other.model and other.method == row.method for other in stored_rows):
        raise InputError(f"--name {row.method}: {output_directory} has a trained method of that name. Choose another.")
    stored = next((other for other in stored_rows if other.identity == row.identity), row)
    if not replaces and stored.predictions.get(split, digest) != digest:
        raise InputError(
            f"{output_directory}: holds other predictions as '{row.method}', seed {row.seed}. "
            "Add --replace, or choose another --name or --seed."
        )
    prepared = [workspace.prepare(scene) for scene in track_progress(scenes, "Preparing scenes")]
    if not any("class_counts" in scene.summary for scene in prepared):
        raise InputError(f"The {split} split has no labels to score on.")
    build_once(output_directory / preview, partial(write_preview, prepared))

    def write_scores(directory: Path) -> None:
        evaluator = Evaluator(workspace.preparation, prepared, output_directory / preview)
        for index, scene in enumerate(scenes):
            if scene.name in files:
                labels = _read_labels(files[scene.name], predictions.field, scene, workspace.dataset, classes)
                # A tile's own points are followed by its neighbours', which are not scored.
                padding = np.full(len(prepared[index].arrays["voxel_of_raw"]) - len(labels), NO_LABEL, np.uint8)
                evaluator.add_points(index, {"labels": np.concatenate([labels, padding])})
        evaluator.write(directory)

    scores = get_relative_directory(f"score-external-{hash_values(scene_keys, digest, hash_module(__name__))}")
    build_once(output_directory / scores, write_scores)
    is_changed = stored.predictions.get(split) != digest
    row = replace(row, scores=stored.scores | {split: scores}, predictions=stored.predictions | {split: digest})
    if is_changed:
        _require_distinct_seed(row, stored_rows, split, output_directory)
    if stored_rows:
        old = Run.read(output_directory)
        is_built_in = isinstance(recipe.own_layers[-1], BuiltInLayer)  # then it only names the data and the protocol
        comparisons = old.comparisons if is_built_in else run.comparisons or old.comparisons
        run = replace(old, previews=run.previews | old.previews, comparisons=comparisons)
    record_scene_sizes(run, workspace, [split])
    for other in (other for other in run.rows if other.title == row.title):  # all seeds share these two fields
        other.description = row.description = row.description or other.description
        other.inputs = row.inputs = row.inputs or other.inputs
    run.rows = [other for other in run.rows if other.identity != row.identity] + [row]
    run.write(output_directory)


def _map_classes(classes: ClassSet, id_classes: Mapping[int, str | None] | None) -> ClassSet:
    """Return `classes` with the ids that the predictions use. Any other id is a prediction of no class."""
    if not id_classes:
        return replace(classes, ignored=None)
    ids: dict[str, list[int]] = {name: [] for name in classes.names}
    for predicted_id, name in id_classes.items():
        if name is not None and name not in ids:
            raise InputError(f"--classes: {make_unknown_name_error('class', name, ids)}")
        if name is not None:
            ids[name].append(predicted_id)
    return ClassSet.of(ids)


def _require_distinct_seed(row: Row, stored_rows: Iterable[Row], split: str, run_directory: Path) -> None:
    """Compare the confusion matrices of every block, which do not depend on the file format or data type."""

    def read_confusions(scored: Row) -> np.ndarray:
        return read_arrays(run_directory / scored.scores[split] / "confusion.h5")["all"]

    for other in stored_rows:
        is_other_seed = other.title == row.title and other.seed != row.seed and split in other.scores
        if is_other_seed and np.array_equal(read_confusions(other), read_confusions(row)):
            raise InputError(
                f"--seed {row.seed}: these predictions are identical to those of seed {other.seed} of '{row.title}'. "
                "Each seed needs the predictions of a separate training."
            )


def _match_prediction_files(paths: Sequence[Path], scenes: list[Scene]) -> dict[str, Path]:
    """Return, by scene name, the file whose path has the longest suffix in common with that name or the cloud's.

    The cross-validation folds of one cloud may share a file.
    """
    if missing := next((path for path in paths if not path.exists()), None):
        raise InputError(f"{missing}: no such file or directory of predictions.")
    suffixes = (*CLOUD_SUFFIXES, *_ID_ARRAY_SUFFIXES)
    files = [f for p in paths for f in (sorted(p.rglob("*")) if p.is_dir() else [p]) if f.suffix.lower() in suffixes]
    files = [file for file in files if file in paths or file.parent.name != BACKUP_DIRECTORY]
    label_files = {file.resolve() for scene in scenes for file in scene.files}
    files = [file for file in files if file.resolve() not in label_files] or files
    clouds = {scene.name: scene.files if "part" in scene.details else scene.name for scene in scenes}
    if len(files) == len(set(clouds.values())) == 1:
        return dict.fromkeys(clouds, files[0])
    by_suffix: dict[str, list[Path]] = {}
    by_stripped_suffix: dict[str, list[Path]] = {}
    for file in files:
        for suffix in _list_path_suffixes(file.with_suffix("")):
            by_suffix.setdefault(suffix, []).append(file)
        for suffix in _list_path_suffixes(file.parent / _PREDICTION_SUFFIX.sub("", file.stem)):
            by_stripped_suffix.setdefault(suffix, []).append(file)
    by_suffix = by_stripped_suffix | by_suffix
    matched: dict[str, Path] = {}
    cloud_by_file: dict[Path, object] = {}
    for scene in scenes:
        name = scene.name.removesuffix("/held out").removesuffix(f"/{scene.details.get('part')}")
        scene_suffixes = [_list_path_suffixes(Path(candidate))[0] for candidate in (scene.name, name)]
        scene_suffixes += _list_path_suffixes(scene.files[0].with_suffix(""))
        cloud = clouds[scene.name]
        candidates = next((by_suffix[suffix] for suffix in scene_suffixes if suffix in by_suffix), [])
        if len(candidates) != 1 or cloud_by_file.setdefault(candidates[0], cloud) != cloud:
            raise InputError(
                f"{paths[0]}: expected one file for the scene '{name}', named {name}.las or like its cloud."
            )
        matched[scene.name] = candidates[0]
    return matched


def _list_path_suffixes(path: Path) -> list[str]:
    """Return the normalised suffixes of `path`, longest first. A slash equals an underscore."""
    return [normalise_name("_".join(path.parts[start:])) for start in range(len(path.parts))]


def _read_labels(path: Path, field: str, scene: Scene, dataset: Dataset, classes: ClassSet) -> np.ndarray:
    """Return class indices for the points of the scene's cloud."""
    ids, predicted_xyz = _read_ids(path, field)
    xyz, rows = _read_stored_points(scene, dataset, len(ids))
    if rows is not None:
        ids = take_rows(ids, rows)
        predicted_xyz = None if predicted_xyz is None else take_rows(predicted_xyz, rows)
    if len(ids) != len(xyz):
        raise InputError(f"{path}: {len(ids):,} points, but the scene '{scene.name}' has {len(xyz):,}.")
    if predicted_xyz is not None:
        require_same_order(xyz, predicted_xyz, f"{path}: its points are not those of the scene '{scene.name}'")
    labels = classes.to_index(ids, path)
    unknown_fraction = np.mean(labels == NO_LABEL)
    if unknown_fraction > 0.05:
        log_message(
            f"Warning: {path}: {unknown_fraction:.0%} of its ids are in no class, and count as wrong. "
            "Use the dataset's raw ids, or give --classes."
        )
    return labels


def _read_ids(path: Path, field: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the ids, and the coordinates if the file has any."""
    if path.suffix.lower() not in _ID_ARRAY_SUFFIXES:
        table = read_points(path, [field])
        return table.ids(field), table.xyz
    with wrap_read_errors(path, "a class id per point"):
        ids = np.load(path, mmap_mode="r") if path.suffix.lower() == ".npy" else np.fromfile(path, "<u4") & 0xFFFF
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise InputError(f"{path}: expected one integer per point, found {ids.dtype} of shape {ids.shape}.")
    return ids, None


def _read_stored_points(scene: Scene, dataset: Dataset, predicted_count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the scene's points in the file's coordinates and, if withheld points are predicted too, their rows."""
    assert scene.read_cloud is not None
    xyz = scene.read_cloud().xyz
    path = scene.files[0]
    source = dataset.get_cloud_source(path) if isinstance(dataset, Survey) else CloudSource(path)
    if source.path.suffix.lower() not in CLOUD_SUFFIXES or (
        predicted_count == len(xyz) and not get_working_frame(source).forward
    ):
        return xyz, None
    stored = read_points(source, ()).drop_unusable()
    if len(stored.xyz) != len(xyz):  # the dataset has its own reader
        return xyz, None
    return stored.xyz, stored.rows if predicted_count == stored.file_count else None
