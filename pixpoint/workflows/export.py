"""`export`: one trained model as a directory that works without its run or data."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from pixpoint.console import log_message
from pixpoint.errors import InputError
from pixpoint.runners.evaluation.scores import copy_odds_factor
from pixpoint.store.files import build_once, is_complete, require_complete
from pixpoint.store.models import MODEL_RECORD, WEIGHTS
from pixpoint.store.runs import EXPORT_RECORD, Row, Run
from pixpoint.workflows.inputs import PathLike


def export(folder: PathLike, method: str, out: PathLike, seed: int | None = None, variant: str | None = None) -> Path:
    """Copy a method's model, its base models and its confidence calibration to `out`, and return that path.

    Of the training data, the export holds only statistics, and hashes by which later runs detect leaks.
    """
    run_directory, output_directory = Path(folder), Path(out)
    run = Run.read(run_directory)
    row = run.find(method, seed, variant)
    scores = {split: name for split, name in row.scores.items() if split == "val" and is_complete(run_directory / name)}
    record = replace(
        run,
        dataset_settings={},
        data=None,
        scenes={"train": [{"cloud": scene["cloud"]} for scene in run.scenes["train"]]},
        previews={},
        notes=[],
        published=[],
        comparisons={},
        rows=[Row(*row.identity, row.paradigm, row.settings, row.model, row.bases, scores=scores, code=row.code)],
    )
    is_empty = not output_directory.exists() or (output_directory.is_dir() and not any(output_directory.iterdir()))
    is_export = (output_directory / EXPORT_RECORD).is_file()
    if not is_empty and not (is_export and Run.read(output_directory, allow_export=True) == record):
        raise InputError(f"{out}: exists, and is not an export of this model. Give --out a new or empty directory.")
    for model in row.models:
        require_complete(run_directory / model)
    record.write(output_directory, EXPORT_RECORD)  # first, so that an interrupted export can be repeated
    for model in row.models:
        build_once(output_directory / model, partial(_copy_model, run_directory / model))
    for name in scores.values():
        build_once(output_directory / name, partial(copy_odds_factor, run_directory / name))
    for lock_directory in list(output_directory.glob("*/.locks")):
        shutil.rmtree(lock_directory)
    log_message(f"Exported {row.title}, seed {row.seed}, to {out}.")
    return output_directory


def _copy_model(source: Path, target: Path) -> None:
    for name in (MODEL_RECORD, WEIGHTS):
        if (source / name).exists():  # a method that learns nothing has no weights
            shutil.copyfile(source / name, target / name)
