"""`submit`: a run's test predictions, in the form that an evaluation server takes."""

from pathlib import Path

from pixpoint.console import log_message
from pixpoint.datasets import DATASETS
from pixpoint.datasets.base import SubmissionMetadata, describe_shortfall
from pixpoint.errors import InputError
from pixpoint.formats.images import read_mask_values
from pixpoint.store.arrays import read_arrays
from pixpoint.store.files import read_json, require_complete
from pixpoint.store.models import MODEL_RECORD
from pixpoint.store.outputs import is_submission, require_replaceable
from pixpoint.store.runs import Row, Run, get_predicted_mask_path, get_scene_file
from pixpoint.workflows.inputs import PathLike

_WITHOUT_CAMERAS = "3D only"


def submit(
    folder: PathLike,
    method: str,
    out: PathLike,
    seed: int | None = None,
    variant: str | None = None,
    pixels: bool = False,
) -> None:
    """Write a method's test predictions for the dataset's evaluation server."""
    folder, out = Path(folder), Path(out)
    run = Run.read(folder)
    row = run.find(method, seed, variant)
    adapter = DATASETS.load(run.dataset)
    if out.is_file():
        require_replaceable(out, [], is_submission)
    files = _find_pixel_files(folder, run, row) if pixels else _find_point_files(folder, run, row)
    if not files and adapter.server:
        raise InputError(
            f"{folder}: no test predictions. Download the test {'images' if pixels else 'clouds'} and run again."
        )
    if pixels:
        adapter.submit_pixels(((name, read_mask_values(path)) for name, path in files.items()), out)
    else:
        if adapter.server:
            _require_images(run, row, list(files))
        labels = ((name, read_arrays(path)["labels"]) for name, path in files.items())
        adapter.submit_points(labels, out, _make_metadata(folder, row))
    log_message(f"Wrote {out}: {len(files)} predictions for {adapter.server}.")
    expected_count = adapter.test_image_count if pixels else adapter.test_cloud_count
    for shortfall in describe_shortfall(len(files), expected_count, "test images" if pixels else "test clouds"):
        log_message(
            f"Warning: the submission is incomplete. The server needs a prediction for each, and {shortfall} are "
            "missing. Do not upload it: download the whole test split, and run again in a new --out."
        )


def _find_point_files(run_directory: Path, run: Run, row: Row) -> dict[str, Path]:
    if "test" not in row.predictions:
        return {}
    directory = run_directory / row.predictions["test"]
    require_complete(directory)
    files = {scene["name"]: get_scene_file(directory, index) for index, scene in enumerate(run.scenes["test"])}
    return {name: path for name, path in files.items() if path.exists()}


def _find_pixel_files(run_directory: Path, run: Run, row: Row) -> dict[str, Path]:
    if row.bases or not row.observations:
        raise InputError(f"'{row.method}' labels points. For the 2D benchmark, choose a 2D method.")
    if "test" not in row.observations:
        return {}
    directory = run_directory / row.observations["test"]
    require_complete(directory)
    files = {
        name: get_predicted_mask_path(directory, index, view)
        for index, scene in enumerate(run.scenes["test"])
        for view, name in enumerate(scene["views"])
    }
    return {name: path for name, path in files.items() if path.exists()}


def _require_images(run: Run, row: Row, names: list[str]) -> None:
    """Refuse to submit a fusion method's predictions for scenes without images."""
    with_images = {scene["name"] for scene in run.scenes["test"] if scene["views"]}
    without_images = [name for name in names if name not in with_images]
    if without_images and not row.paradigm.startswith(("3D", "distillation")):
        raise InputError(
            f"{len(without_images)} of the {len(names)} test scenes have no image, such as '{without_images[0]}', so "
            f"'{row.method}' saw only their points. Download the test images and run again, in a new --out."
        )


def _make_metadata(run_directory: Path, row: Row) -> SubmissionMetadata:
    pretraining = (read_json(run_directory / model / MODEL_RECORD)["pretraining"] for model in row.models)
    return SubmissionMetadata(row.paradigm != _WITHOUT_CAMERAS, tuple(name for name in pretraining if name != "none"))
