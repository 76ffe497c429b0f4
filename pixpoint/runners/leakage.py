"""Refuse to score points that a model has trained on, in any file format, order or precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pixpoint.console import track_progress
from pixpoint.errors import InputError
from pixpoint.paging import find_rows, get_cache_directory, subsample_evenly, take_rows
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import Cloud, Scene
from pixpoint.scoring.leakage import compute_overlap_fraction
from pixpoint.store.files import write_text
from pixpoint.store.keys import hash_cloud, hash_module, hash_values, was_trained_on
from pixpoint.store.models import find_parent_run, find_stored_models

_SAMPLE_SIZE = 50_000
_MAX_OVERLAP = 0.01
_CENTIMETRE = 0.01  # the coarsest rounding that formats use by default


@dataclass(frozen=True)
class _SceneSample:
    """An even sample of a scene's member points."""

    scene: Scene
    xyz: np.ndarray
    labels: np.ndarray
    count: int  # of all its points
    low: np.ndarray  # the lowest corner of their bounding box


def require_disjoint_splits(workspace: Workspace) -> None:
    """Raise InputError if a scored scene overlaps train. Of a published dataset, only whole files are compared."""
    trained = workspace.splits["train"]
    scored = [scene for split in workspace.scored for scene in workspace.splits[split]]
    if workspace.cross_validation:  # val is cut from train, so the folds are compared with each other instead
        scored = workspace.splits.get("test", [])
    leaked = find_trained_scene(scored, {hash_cloud(scene) for scene in trained if scene.read_cloud and scene.files})
    if leaked:
        raise InputError(
            f"{leaked.files[0]}: the cloud of the {leaked.split} scene '{leaked.name}' is in train too, which is a "
            "leak. Leave one out, or list the cloud once with 'split: auto'."
        )
    key = hash_values(workspace.hash_scenes(list(workspace.scenes.values())), workspace.code, hash_module(__name__))
    marker = get_cache_directory() / "checked" / key
    if workspace.is_own_data and not marker.exists():
        for pair in [(scored, trained), *((fold.held_out, fold.train) for fold in workspace.cross_validation)]:
            require_disjoint_points(*pair, workspace.preparation.voxel)
        write_text(marker, "")


def require_disjoint_from_initial_weights(init_weights: Path, workspace: Workspace) -> None:
    """Raise InputError if the model at `init_weights` has trained on a scored scene."""
    scored = [scene for split in workspace.scored for scene in workspace.splits[split]]
    for run in filter(None, map(find_parent_run, find_stored_models(init_weights))):
        leaked = find_trained_scene(scored, {scene["cloud"] for scene in run.scenes["train"]})
        if leaked:
            raise InputError(f"{init_weights}: trained on the {leaked.split} scene '{leaked.name}', which is a leak.")


def find_trained_scene(scored: Sequence[Scene], trained: set[str]) -> Scene | None:
    """Return the first scene of `scored` whose cloud is among the hashes in `trained`."""
    clouds = (scene for scene in scored if scene.read_cloud and scene.files)
    return next((scene for scene in clouds if was_trained_on(scene, trained)), None)


def require_disjoint_points(scored: Sequence[Scene], trained: Sequence[Scene], voxel: float) -> None:
    """Raise InputError for a whole or partial copy of scored points in `trained`, or for a shifted whole copy."""
    samples = [sample for scene in scored if (sample := _sample_scene(scene))]
    for scene in track_progress([scene for scene in trained if scene.read_cloud], "Comparing the splits"):
        # Parts of one file are disjoint by construction.
        others = [sample for sample in samples if not (scene.files and sample.scene.files == scene.files)]
        cloud = _read_member_points(scene) if others else None
        if cloud is None:
            continue
        for sample in others:
            overlap = _compute_overlap(sample, cloud, voxel)
            if overlap > _MAX_OVERLAP:
                raise InputError(
                    f"The splits overlap, which is a leak: {overlap:.0%} of the points of the scored scene "
                    f"'{sample.scene.name}' are in the train scene '{scene.name}' too. Leave them out of one, or list "
                    "the cloud once with 'split: auto'."
                )


def _compute_overlap(sample: _SceneSample, cloud: Cloud, voxel: float) -> float:
    assert cloud.labels is not None
    float32_step = float(np.abs(sample.low).max()) * 2**-23
    tolerance = max(min(_CENTIMETRE, voxel), voxel / 10, min(float32_step, voxel / 5))
    shifts = [np.zeros(3)]
    if sample.count == len(cloud):
        shifts.append(cloud.xyz.min(axis=0) - sample.low)
    overlaps = (
        compute_overlap_fraction(sample.xyz + shift, sample.labels, cloud.xyz, cloud.labels, voxel, tolerance)
        for shift in shifts
    )
    return max(overlaps)


def _sample_scene(scene: Scene) -> _SceneSample | None:
    cloud = _read_member_points(scene)
    if cloud is None or cloud.labels is None:
        return None
    xyz, labels = (np.array(subsample_evenly(values, _SAMPLE_SIZE)) for values in (cloud.xyz, cloud.labels))
    return _SceneSample(scene, xyz, labels, len(cloud), cloud.xyz.min(axis=0))


def _read_member_points(scene: Scene) -> Cloud | None:
    """Return the points that belong to `scene`, or None if it has no labels."""
    cloud = scene.read_cloud() if scene.read_cloud else None
    if cloud is None or cloud.labels is None:
        return None
    masks = [mask for mask in (cloud.member, cloud.core) if mask is not None]
    if not masks:
        return cloud
    rows = find_rows(lambda *parts: np.logical_and.reduce(parts), *masks)
    return Cloud(take_rows(cloud.xyz, rows), take_rows(cloud.labels, rows)) if len(rows) else None
