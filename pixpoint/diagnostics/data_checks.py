"""`check`: find missing files, misaligned cameras and label leaks. `run` reuses the scenes that it prepares."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pixpoint.benchmarks.recipe import Recipe
from pixpoint.console import track_progress
from pixpoint.datasets.camera_heights import compute_colour_mismatch, normalise_exposure
from pixpoint.diagnostics.pose_checks import check_poses
from pixpoint.errors import InputError
from pixpoint.formats.file_matching import format_name_list
from pixpoint.formats.images import get_pixel_values, read_image
from pixpoint.paging import subsample_evenly
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.registration_check import explain_unseen_cloud
from pixpoint.runners.leakage import require_disjoint_splits
from pixpoint.runners.preconditions import find_label_problem
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import NO_LABEL, Scene
from pixpoint.scoring.check_results import CheckResults, Overlay, SceneSummary
from pixpoint.scoring.leakage import compute_overlap_fraction, find_leaked_classes
from pixpoint.scoring.metrics import MIN_SUPPORT
from pixpoint.store.ground_truth import GroundTruth
from pixpoint.store.keys import list_scene_files
from pixpoint.store.masks import read_dataset_mask

_COMPARED_VIEW_COUNT = 24
_OVERLAY_COUNT = 2  # per scene
_MIN_COVERAGE = 0.01
_POOR_AGREEMENT, _FAIR_AGREEMENT = 0.5, 0.75
_MAX_COLOUR_MISMATCH = 0.85
_MAX_OVERLAP = 0.01


@dataclass(frozen=True)
class _OpenedScene:
    scene: Scene
    prepared: LabelledScene
    labels: np.ndarray  # per voxel

    @property
    def world_xyz(self) -> np.ndarray:
        return self.prepared.arrays["xyz"] + np.array(self.prepared.summary["origin"])


def check_data(recipe: Recipe, limit: int) -> CheckResults:
    workspace = Workspace(recipe)
    findings = CheckResults(list(recipe.dataset.classes.names))
    missing = [
        path
        for path in dict.fromkeys(p for s in workspace.scenes.values() for p in list_scene_files(s))
        if not path.is_file() or not path.stat().st_size
    ]
    if any(scene.views for scene in workspace.scenes.values()):  # With no images at all, 3D methods can still run.
        missing += workspace.list_missing_images()
    findings.missing_data = workspace.describe_missing_data()
    if missing:
        findings.problems.append(f"{len(missing)} files are missing or empty: {format_name_list(missing, 50)}.")
        return findings
    opened = []
    for split, scenes in workspace.splits.items():
        groups = [s for s in scenes if s.read_cloud], [s for s in scenes if not s.read_cloud]
        chosen = _select_evenly(groups[0], limit) + _select_evenly(groups[1], max(1, limit // 6))
        if len(chosen) < len(scenes):
            findings.remarks.append(
                f"All files of {split} exist; {len(chosen)} of its {len(scenes)} scenes were opened. See --scenes."
            )
        opened += [
            item
            for scene in track_progress(chosen, f"Checking {split}")
            if (item := _open_scene(scene, workspace, findings))
        ]
    seen = [site for site in _group_by_cameras(opened) if _check_coverage(site, workspace, findings)]
    for item in opened:
        _check_images(item, workspace, findings)
    best_seen = [max(site, key=lambda item: item.prepared.summary["pairs"]) for site in seen]
    check_poses({item.scene.name: item.prepared for item in best_seen}, findings)
    _check_classes(opened, workspace, findings)
    _check_label_leakage(opened, recipe, findings)
    if recipe.dataset.shared_frame and not workspace.cross_validation:
        _check_overlap(opened, workspace, findings)
    if not findings.problems:
        try:
            require_disjoint_splits(workspace)
        except InputError as error:
            findings.problems.append(str(error))
    return findings


def _select_evenly(items: list, count: int) -> list:
    return items if len(items) <= count else [items[n] for n in np.linspace(0, len(items) - 1, count).astype(int)]


def _open_scene(scene: Scene, workspace: Workspace, findings: CheckResults) -> _OpenedScene | None:
    try:
        prepared = workspace.prepare(scene)
    except InputError as error:
        messages = [str(error), *_describe_unreadable_images(scene, workspace)]
        findings.problems += [fault for fault in dict.fromkeys(messages) if fault not in findings.problems]
        return None
    if not len(prepared):
        return None
    truth, classes = GroundTruth.read(prepared.labels), len(findings.classes)
    if truth is None:
        return _OpenedScene(scene, prepared, np.full(len(prepared), NO_LABEL, np.uint8))
    findings.counts[scene.split] = (
        findings.counts.get(scene.split, 0) + np.bincount(truth.labels, minlength=classes)[:classes]
    )
    return _OpenedScene(scene, prepared, truth.labels[prepared.arrays["raw_index"]])


def _describe_unreadable_images(scene: Scene, workspace: Workspace) -> Iterator[str]:
    for view in scene.views:
        readers: list[Callable] = [
            read_image,
            lambda v: v.mask and read_dataset_mask(v, workspace.dataset.pixel_classes),
        ]
        for read in readers:
            try:
                read(view)
            except InputError as error:
                yield str(error)


def _group_by_cameras(opened: list[_OpenedScene]) -> list[list[_OpenedScene]]:
    """Group the tiles of a cloud, and the parts of an automatic split, which share their cameras."""
    sites = defaultdict(list)
    for item in opened:
        scene = item.scene
        cameras = tuple((view.image, view.centre.tobytes()) for view in scene.views)
        sites[scene.place or scene.files, cameras].append(item)
    return list(sites.values())


def _check_coverage(site: list[_OpenedScene], workspace: Workspace, findings: CheckResults) -> bool:
    """Return whether the cameras see enough points for the images to be checked."""
    scene, summaries = site[0].scene, [item.prepared.summary for item in site]
    coverage = sum(summary["seen_points"] for summary in summaries) / sum(summary["points"] for summary in summaries)
    if scene.views and coverage < _MIN_COVERAGE:
        seen = f"cameras see only {coverage:.2%} of the points" if coverage else "no camera sees any point"
        xyz = np.concatenate([subsample_evenly(item.world_xyz, 10_000) for item in site])
        reason = explain_unseen_cloud(xyz, scene.views, workspace.preparation.max_distance)
        messages = findings.problems if workspace.is_own_data else findings.warnings
        messages.append(f"Scene '{scene.name}': {seen}. {reason}")
    return coverage >= _MIN_COVERAGE


def _check_images(item: _OpenedScene, workspace: Workspace, findings: CheckResults) -> None:
    scene, summary = item.scene, item.prepared.summary
    coverage, name = summary["seen_points"] / summary["points"], f"Scene '{scene.name}'"
    agreement, colours = _compare_views(item, workspace, findings)
    views = summary["pairs"] / max(summary["seen_voxels"], 1)
    findings.scenes.append(
        SceneSummary(scene.name, scene.split, summary["points"], len(scene.views), coverage, views, agreement)
    )
    if coverage < _MIN_COVERAGE:
        return
    if agreement is not None and agreement < _FAIR_AGREEMENT:
        (findings.problems if agreement < _POOR_AGREEMENT else findings.warnings).append(
            f"{name}: the masks agree with the labels of only {agreement:.0%} of the points shown. The cameras "
            "may be misaligned, the masks rotated, or their ids not those of the cloud. Look at the overlays."
        )
    # The val part of a site may show too few surfaces to tell, and its train part has the same cameras.
    elif agreement is None and (colours or 0) > _MAX_COLOUR_MISMATCH and scene.details.get("part") != "val":
        findings.warnings.append(
            f"{name}: images disagree about the colours of the points that they share. The cameras may be "
            "misaligned, or in another frame or units than the cloud. Look at the overlays."
        )


def _compare_views(
    item: _OpenedScene, workspace: Workspace, findings: CheckResults
) -> tuple[float | None, float | None]:
    """Return the fraction of pairs whose mask has the point's class, and the colour mismatch between views."""
    prepared, agreed, compared = item.prepared, 0, 0
    if not prepared.summary["pairs"]:
        return None, None
    sizes = np.diff(prepared.arrays["view_start"])
    indices = _select_evenly(np.flatnonzero(sizes).tolist(), _COMPARED_VIEW_COUNT)
    shown = sorted(indices, key=lambda index: -sizes[index])[:_OVERLAY_COUNT]
    first, second, last = [], [], np.full((len(prepared), 3), -1, np.int16)
    for index in indices:
        view, rows = prepared.views_with_masks[index], prepared.get_view_pairs(index)
        points = prepared.find_pair_points(rows)
        position, labels = prepared.arrays["pair_position"][rows], item.labels[points]
        image = read_image(view, 1280)
        colours, is_repeated = get_pixel_values(normalise_exposure(image), position), last[points, 0] >= 0
        first.append(last[points[is_repeated]])
        second.append(colours[is_repeated])
        last[points] = colours
        if view.mask:
            mask_labels = get_pixel_values(read_dataset_mask(view, workspace.dataset.pixel_classes), position)
            both = (mask_labels != NO_LABEL) & (labels != NO_LABEL)
            agreed, compared = agreed + int((mask_labels == labels)[both].sum()), compared + int(both.sum())
        if index in shown:
            findings.overlays.append(Overlay(f"{item.scene.name} {view.name}", image, position, labels))
    paired = np.concatenate(first), np.concatenate(second)
    informative = len(paired[0]) > 2000 and paired[1].std(axis=0).max() > 8
    return agreed / compared if compared else None, compute_colour_mismatch(*paired) if informative else None


def _check_classes(opened: list[_OpenedScene], workspace: Workspace, findings: CheckResults) -> None:
    for split in workspace.splits:
        items = [item for item in opened if item.scene.split == split]
        counts_by_scene = [item.prepared.summary.get("class_counts") for item in items]
        problem = find_label_problem(split, [item.scene for item in items], counts_by_scene, workspace)
        if problem:
            findings.problems.append(problem)
    for split, counts in findings.counts.items():
        rare_classes = [name for name, count in zip(findings.classes, counts, strict=True) if count < MIN_SUPPORT]
        if rare_classes and counts.any():
            effect = "they can hardly be learned" if split == "train" else "their scores mean little"
            findings.warnings.append(f"Under {MIN_SUPPORT} points in {split}, so {effect}: {', '.join(rare_classes)}.")


def _check_label_leakage(opened: list[_OpenedScene], recipe: Recipe, findings: CheckResults) -> None:
    for field in ("rgb", "intensity"):
        for item in (item for item in opened if field in item.prepared.arrays):
            if leaked := [
                findings.classes[index] for index in find_leaked_classes(item.prepared.arrays[field], item.labels)
            ]:
                method_names = _find_reading_methods(recipe, field)
                effect = (
                    f"{', '.join(method_names)} would read it; drop it from 'features'."
                    if method_names
                    else "No method of this recipe reads it."
                )
                (findings.problems if method_names else findings.warnings).append(
                    f"Scene '{item.scene.name}': a leak. The points' {field.replace('rgb', 'colour (rgb)')} gives "
                    f"the label away, for {', '.join(leaked)}. {effect}"
                )


def _find_reading_methods(recipe: Recipe, field: str) -> list[str]:
    """Return the recipe's methods that read the cloud's `field`, directly or through a dependency."""
    from pixpoint.runners.graph.method_config import (
        MethodConfig,  # it imports torch, which only a leak makes worth the wait
    )

    readers = []
    for variant in recipe.list_variants():
        configs = MethodConfig(variant.method, variant.settings).list_dependencies(recipe)
        if any(field in config.settings.cloud_fields() for config in configs):
            readers.append(variant.method)
    return list(dict.fromkeys(readers))


def _check_overlap(opened: list[_OpenedScene], workspace: Workspace, findings: CheckResults) -> None:
    messages = findings.problems if workspace.is_own_data else findings.warnings
    voxel = workspace.preparation.voxel
    for scored in (item for item in opened if item.scene.split != "train"):
        for trained in (item for item in opened if item.scene.split == "train"):
            share = compute_overlap_fraction(
                scored.world_xyz, scored.labels, trained.world_xyz, trained.labels, voxel, 2 * voxel
            )
            if share > _MAX_OVERLAP:
                messages.append(
                    f"The splits overlap in space, which is a leak: {share:.0%} of the {scored.scene.split} scene "
                    f"'{scored.scene.name}' is also in the train scene '{trained.scene.name}'."
                )
