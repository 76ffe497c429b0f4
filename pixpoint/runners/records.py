"""Maintain run.json. New rows may join a run directory, but different results never replace finished ones."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pixpoint.benchmarks.published import list_published_figures
from pixpoint.console import log_message
from pixpoint.datasets import DATASETS
from pixpoint.errors import InputError
from pixpoint.runners.workspace import Workspace
from pixpoint.store.cache import lock_cache
from pixpoint.store.files import PARTIAL_PREFIX, read_json
from pixpoint.store.keys import hash_cloud
from pixpoint.store.models import MODEL_RECORD
from pixpoint.store.outputs import require_run_directory
from pixpoint.store.runs import Row, Run


@contextmanager
def lock_run_directory(output_directory: Path) -> Iterator[None]:
    require_run_directory(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(output_directory / ".lock", timeout=0), lock_cache():
            directories = output_directory, output_directory / "figures", output_directory / "tables"
            for leftover in [path for directory in directories for path in directory.glob(f"{PARTIAL_PREFIX}*")]:
                if leftover.is_file() and not leftover.name.endswith("jobs.json"):  # a --job process may be writing it
                    leftover.unlink()
                elif leftover.is_dir():
                    shutil.rmtree(leftover)
            yield
    except Timeout as error:
        raise InputError(
            f"{output_directory}: another run is using this directory. Wait for it, or choose another --out."
        ) from error


def make_run_record(workspace: Workspace, rows: list[Row], previews: dict[str, str]) -> Run:
    recipe = workspace.recipe
    dataset = workspace.dataset
    preparation = workspace.preparation
    splits = workspace.splits
    scenes = {
        split: [
            {"name": s.name, "place": s.place or s.name, "points": 0, "seconds": 0}
            | ({"cloud": hash_cloud(s)} if split == "train" else {"views": [view.name for view in s.views]})
            for s in split_scenes
        ]
        for split, split_scenes in splits.items()
    }
    published = list_published_figures(
        recipe, {name: sum(bool(s.read_cloud) for s in split_scenes) for name, split_scenes in splits.items()}
    )
    omission_note = "Published figures are left out: the settings or the data differ from those of the paper."
    protocol: dict[str, Any] = {
        "voxel": preparation.voxel,
        "max_distance": preparation.max_distance,
        "block": preparation.block,
        "splits": workspace.scored,
    }
    if recipe.protocol.cross_validate:
        protocol["cross_validate"] = recipe.protocol.cross_validate
    return Run(
        benchmark=recipe.name,
        dataset=recipe.file.dataset,
        dataset_settings=dataset.settings.model_dump(mode="json"),
        data=str(recipe.data.resolve()) if recipe.data else None,
        protocol=protocol | recipe.folding.model_dump(mode="json"),
        fingerprint=workspace.hash_scenes([scene for split_scenes in splits.values() for scene in split_scenes]),
        classes=preparation.classes.table(),
        pixel_classes=preparation.pixel_classes.table(),
        official=asdict(dataset.official) if dataset.official else None,
        shared_frame=dataset.shared_frame,
        scenes=scenes,
        previews=previews,
        notes=[
            *workspace.describe_missing_data(),
            *dataset.notes,
            *recipe.file.notes,
            *_describe_scenes_without_images(workspace),
            *([omission_note] if recipe.file.published and not published else []),
        ],
        published=published,
        rows=rows,
        comparisons=recipe.file.comparisons,
        working_unit=getattr(dataset, "working_unit", None if workspace.is_own_data else 1.0),
    )


def _describe_scenes_without_images(workspace: Workspace) -> Iterator[str]:
    if not any(scene.views for scene in workspace.scenes.values()):
        return
    for split, scenes in workspace.splits.items():
        clouds = [scene for scene in scenes if scene.read_cloud]
        names = [scene.name for scene in clouds if not scene.views]
        if names:
            yield f"{len(names)} of the {len(clouds)} clouds of {split} have no image, such as '{names[0]}'."


def record_scene_sizes(run: Run, workspace: Workspace, splits: list[str]) -> None:
    """Add the point counts of the prepared scenes to `run`."""
    for scene in (scene for split in splits for scene in run.scenes[split]):
        summary = workspace.get_prepared(scene["name"]).summary
        scene |= {"points": summary["points"], "seconds": summary["seconds"]}
        if "class_counts" in summary:
            scene["class_counts"] = summary["class_counts"]


def load_finished_rows(output_directory: Path, run: Run) -> list[Row]:
    """Return the finished rows in `output_directory`. Raise InputError if `run` is incompatible with them."""
    if not (output_directory / "run.json").exists():
        return []
    old = Run.read(output_directory)
    finished = {row.identity: row for row in old.rows if not row.failure}
    changes = old.differences(run) if finished else []
    if changes and old.dataset == run.dataset:
        stored_settings = DATASETS.settings_type(run.dataset).complete_stored_values(old.dataset_settings)
        changes[0] = " ".join([changes[0], *_describe_changes("the dataset", stored_settings, run.dataset_settings)])
    for row in run.rows:
        if earlier := finished.get(row.identity):
            changes += _describe_changes(row.title, earlier.settings, row.settings)
            changes += _describe_changes(row.title, {"tune": earlier.tuning or None}, {"tune": row.tuning or None})
            for role, base in earlier.bases.items():
                changes += _describe_changes(
                    f"the {role} of {row.title}", base.settings, row.bases.get(role, base).settings
                )
    if changes:
        raise InputError(
            f"{output_directory}: holds results that this run would replace. {changes[0]} Choose another --out."
        )
    if finished.keys() - {row.identity for row in run.rows} and not old.published:
        run.published = []  # those rows may not follow the published protocol
    return list(finished.values())


def add_selected_settings(row: Row, output_directory: Path) -> Row:
    """Return the finished `row` with the values that `tune` selected for its models, which a planned row lacks."""

    def read_selection(model: str | None) -> dict[str, Any]:
        tuning = read_json(output_directory / str(model) / MODEL_RECORD).get("tuning")
        return tuning["trials"][tuning["selected"]] if tuning else {}

    bases = {
        role: replace(base, settings=base.settings | read_selection(base.model)) for role, base in row.bases.items()
    }
    return replace(row, settings=row.settings | read_selection(row.model), bases=bases)


def require_same_points(output_directory: Path, run: Run) -> None:
    """Raise InputError if a scene's point count has changed, as when a new version splits its files differently."""
    stored = Run.read(output_directory).scenes
    for split, scenes in run.scenes.items():
        for old, new in zip(stored.get(split, []), scenes, strict=False):
            if old["points"] and old["points"] != new["points"]:
                raise InputError(
                    f"{output_directory}: holds results on {old['points']:,} points of '{old['name']}', which now has "
                    f"{new['points']:,}. Choose another --out."
                )


def _describe_changes(subject: str, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [
        f"For {subject}, {key} was {old[key]} and is now {new[key]}."
        for key in old
        if key in new and old[key] != new[key]
    ]


def log_code_changes(earlier: list[Row], planned: list[Row]) -> None:
    """Log which finished rows are rerun because their code has changed, and which stay as separate rows."""
    code = {(row.method, row.variant): row.code for row in planned}
    planned_identities = {row.identity for row in planned}
    outdated: dict[tuple[str, bool], list[str]] = {}
    for row in earlier:
        if code.get((row.method, row.variant), row.code) != row.code:
            outdated.setdefault((row.title, row.identity in planned_identities), []).append(str(row.seed))
    for (title, is_planned), seeds in outdated.items():
        effect = "is redone and replaced" if is_planned else "stays as a row of its own until it is run again"
        log_message(
            f"The code or weights of {title} have changed. Seed {', '.join(seeds)} of the earlier version {effect}."
        )
