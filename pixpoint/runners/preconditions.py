"""Refuse prepared data on which a score would be meaningless."""

from collections.abc import Sequence

import numpy as np

from pixpoint.errors import InputError
from pixpoint.formats.file_matching import format_name_list
from pixpoint.preparation.registration_check import explain_unseen_cloud
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import ClassSet, Scene

_UNCLASSIFIED = {0, 1}  # what software writes where nobody has labelled


def require_images(workspace: Workspace, method_names: Sequence[str]) -> None:
    """`method_names` are those of the run's methods that read images."""
    if method_names and (paths := workspace.list_missing_images()):
        raise InputError(
            f"{method_names[0]} reads the images, but these are missing: {format_name_list(paths)}. "
            "Download them, or choose 3D methods, as with --methods res16unet."
        )


def require_visible_points(workspace: Workspace, split: str, needs_images: bool) -> None:
    """Raise InputError if no camera sees the split, since image methods would only report their fallback."""
    clouds = [scene for scene in workspace.splits[split] if scene.read_cloud]
    viewed = next((scene for scene in clouds if scene.views), None)
    if viewed is None:
        if needs_images and clouds and (split != "test" or workspace.is_own_data):
            raise InputError(
                f"No camera sees any point: the {split} scenes have no cameras. Give them some, or choose 3D methods, "
                "as with --methods res16unet."
            )
    elif viewed.read_cloud and not any(workspace.get_prepared(scene.name).summary["seen_points"] for scene in clouds):
        reason = explain_unseen_cloud(viewed.read_cloud().xyz, viewed.views, workspace.preparation.max_distance)
        raise InputError(f"No camera sees any point of the {split} split (scene '{viewed.name}'). {reason}")


def require_labels(workspace: Workspace, split: str) -> None:
    clouds = [scene for scene in workspace.splits[split] if scene.read_cloud]
    counts = [workspace.get_prepared(scene.name).summary.get("class_counts") for scene in clouds]
    problem = find_label_problem(split, clouds, counts, workspace)
    if problem:
        raise InputError(problem)


def find_label_problem(
    split: str, scenes: Sequence[Scene], counts: Sequence[Sequence[int] | None], workspace: Workspace
) -> str | None:
    """Return why the labels of `split` are unusable, or None. `counts` has each scene's points per class."""
    classes = workspace.dataset.classes
    labelled = [(scene, np.flatnonzero(item)) for scene, item in zip(scenes, counts, strict=True) if item and any(item)]
    if not labelled:
        if split == "test" or not scenes:
            return None
        return (
            f"{_describe_source(scenes[0])}: no point of the {split} split has one of the classes. Check label_field."
        )
    if not workspace.is_own_data:
        return None
    present = {int(index) for _, indices in labelled for index in indices}
    if len(present) == 1 and (split == "train" or _looks_unlabelled(present, classes)):
        return (
            f"{_describe_source(labelled[0][0])}: every label of the {split} split is "
            f"'{classes.names[present.pop()]}', and one class leaves nothing to learn or to score. The cloud may be "
            "unlabelled: check label_field."
        )
    for scene, indices in labelled:
        is_whole_site = "part" not in scene.details and not any(other.is_tile for other in scene.neighbours)
        if is_whole_site and _looks_unlabelled(set(indices.tolist()), classes):
            return (
                f"{_describe_source(scene)}: every label is '{classes.names[indices[0]]}', whose id is also what an "
                "unlabelled cloud holds. Check label_field; if the labels are right, give that class another id."
            )
    return None


def require_fields(workspace: Workspace, method: str, fields: frozenset[str]) -> None:
    """Raise InputError if a cloud lacks one of `fields`. Intensity is ignored unless all training clouds have it."""
    scenes = [scene for item in workspace.splits.values() for scene in item if scene.read_cloud]
    prepared = {scene.name: workspace.get_prepared(scene.name) for scene in scenes}
    trained = [prepared[scene.name] for scene in scenes if scene.split == "train"]
    needed = set(fields)
    if not all("intensity" in scene.arrays for scene in trained):
        needed.discard("intensity")
    for scene in prepared.values():
        # Missing colours are taken from the images.
        present = {*scene.arrays, *(["rgb"] if scene.views else [])}
        for field in sorted(needed - present):
            raise InputError(
                f"{method} reads each point's {field}, but the cloud of '{scene.name}' has none. "
                "Leave the method out, or drop that from its 'features'."
            )


def _looks_unlabelled(present: set[int], classes: ClassSet) -> bool:
    return len(present) == 1 and not _UNCLASSIFIED.isdisjoint(classes.raw_ids[min(present)])


def _describe_source(scene: Scene) -> str:
    return str(scene.files[0]) if scene.files else f"Scene '{scene.name}'"
