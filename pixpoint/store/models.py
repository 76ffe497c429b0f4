"""Find the trained models in a directory."""

from pathlib import Path

from pixpoint.errors import InputError
from pixpoint.store.runs import EXPORT_RECORD, Run

MODEL_RECORD = "model.json"
WEIGHTS = "model.safetensors"


def find_stored_models(path: Path) -> list[Path]:
    """Return the directories of a run's models that have weights, except those of folds; or the one model at `path`."""
    directory = path.parent if path.name in (MODEL_RECORD, WEIGHTS) else path
    if (directory / MODEL_RECORD).is_file():
        return [directory]
    if not _has_run_record(directory):
        raise InputError(f"{path}: is neither the directory of a run (with run.json) nor of a model (with model.json).")
    finished = [row for row in Run.read(directory, allow_export=True).rows if not row.failure]
    models = sorted({directory / model for row in finished for model in row.models})
    return [model for model in models if (model / WEIGHTS).is_file()]


def find_parent_run(model: Path) -> Run | None:
    """Return the run or export whose directory contains `model`, if any."""
    directory = model.resolve().parent.parent
    return Run.read(directory, allow_export=True) if _has_run_record(directory) else None


def _has_run_record(directory: Path) -> bool:
    return (directory / "run.json").is_file() or (directory / EXPORT_RECORD).is_file()
