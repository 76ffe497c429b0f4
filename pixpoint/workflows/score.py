"""`score`: labels against those of a cloud with the same points, or against a benchmark."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pixpoint.errors import InputError
from pixpoint.formats.clouds import CloudSource
from pixpoint.reports.records import COLUMNS, Record, to_records
from pixpoint.reports.render.table import Table, escape_formula
from pixpoint.runners.evaluation.cloud_scoring import score_clouds
from pixpoint.scoring.metrics import CLASS_METRICS, MetricValue
from pixpoint.store.backups import write_output
from pixpoint.store.outputs import is_results_table, require_replaceable
from pixpoint.workflows.inputs import PathLike, as_list

if TYPE_CHECKING:
    import pandas as pd

    from pixpoint.benchmarks.recipe import Benchmark


@dataclass(frozen=True)
class Scored:
    records: list[Record] = field(repr=False)
    summary: str  # what the command prints

    @cached_property
    def results(self) -> "pd.DataFrame":
        """The records, in the columns of results.csv."""
        import pandas as pd  # importing it takes longer than scoring ten million points

        return pd.DataFrame(self.records, columns=COLUMNS)


def score(
    *files: PathLike | Iterable[PathLike],
    out: PathLike,
    truth_field: str = "classification",
    prediction_field: str = "label",
    ignore: Collection[int] | None = None,
    columns: str | None = None,
    benchmark: "Benchmark | None" = None,
    data: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    settings_file: PathLike | None = None,
    name: str | None = None,
    seed: int = 0,
    split: str | None = None,
    replace: bool = False,
    description: str = "",
    inputs: Literal["points", "images", "both"] | None = None,
    classes: str | Sequence[str | None] | Mapping[int, str | None] | None = None,
) -> Scored:
    """Score a prediction against the truth, and write the CSV file `out`.

    With a `benchmark`, all `files` are predictions, and become a row of the run in the directory `out`. `classes` then
    gives the benchmark's class name of each predicted id.
    """
    paths = [Path(path) for given in files for path in as_list(given)]
    if benchmark is None:
        if len(paths) != 2:
            raise InputError("Give two files, the truth and the prediction, or name a --benchmark.")
        row_options = {"data": data, "set": settings, "settings-file": settings_file, "name": name, "seed": seed}
        row_options |= {"split": split, "replace": replace, "description": description, "inputs": inputs}
        for option, value in (row_options | {"classes": classes}).items():
            if value:
                raise InputError(f"--{option} needs --benchmark.")
        truth, prediction = paths
        require_replaceable(Path(out), paths, is_results_table)
        sources = [CloudSource(path, columns=columns) for path in paths]
        metrics = score_clouds(sources[0], truth_field, sources[1], prediction_field, ignore)
        records = to_records((truth.name, "val", prediction.name, "", 0), metrics)
        write_output(Path(out), _format_csv(records))
        return Scored(records, _format_summary(metrics["all"]))

    from pixpoint.reports.results import load_results
    from pixpoint.reports.writer import write_report
    from pixpoint.runners.external import ExternalPredictions, score_external
    from pixpoint.runners.records import lock_run_directory
    from pixpoint.store.runs import EXTERNAL, Row
    from pixpoint.workflows.run import load_checked_recipe

    directory = Path(out)
    if directory.suffix.lower() == ".csv":
        raise InputError(f"--out {out}: with --benchmark, give a run directory. Its results.csv gains the row.")
    if ignore is not None or not paths:
        raise InputError("With --benchmark, give the predictions and no --ignore: the benchmark has its own classes.")
    if columns or truth_field != "classification":
        raise InputError("With --benchmark, give no --columns or --truth-field: the benchmark reads its own labels.")
    if inputs not in (None, "points", "images", "both"):
        raise InputError(f"--inputs {inputs}: expected points, images or both.")
    recipe = load_checked_recipe(benchmark, data, None, None, settings, settings_file)
    predictions = ExternalPredictions(paths, prediction_field, _parse_id_classes(classes or {}))
    row = Row(
        name or paths[-1].resolve().name, "", seed, EXTERNAL, {}, None, description=description, inputs=inputs or ""
    )
    with lock_run_directory(directory):
        score_external(recipe, predictions, row, split, directory, replace)
        records = list(load_results(directory)[COLUMNS].itertuples(index=False, name=None))
        return Scored(records, write_report([directory], directory))


def _parse_id_classes(classes: str | Sequence[str | None] | Mapping[int, str | None]) -> dict[int, str | None]:
    """A string lists NAME or ID=NAME between commas. An entry without an id has its index, and 'null' is no class."""
    if isinstance(classes, Mapping):
        return {int(predicted_id): name for predicted_id, name in classes.items()}
    if not isinstance(classes, str):
        return dict(enumerate(classes))
    entries = [re.fullmatch(r"(?:(-?\d+)\s*=\s*)?(.*)", entry.strip(), re.DOTALL) for entry in classes.split(",")]
    id_classes = {int(m[1] or index): None if m[2] in ("null", "") else m[2] for index, m in enumerate(entries) if m}
    if len(id_classes) < len(entries):
        raise InputError(f"--classes {classes}: an id has two entries.")
    return id_classes


def _format_csv(records: list[Record]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for *labels, value in records:
        cells = [escape_formula(label) if isinstance(label, str) else label for label in labels]
        writer.writerow([*cells, "" if math.isnan(value) else f"{value:.4f}"])
    return text.getvalue()


def _format_summary(metrics: list[MetricValue]) -> str:
    values = {(metric, name): f"{value:.2f}" for metric, name, value in metrics}
    rows = [[name, *(values[column, name] for column in CLASS_METRICS)] for metric, name in values if metric == "iou"]
    rows.append(["mean", *(values[f"m{metric}", ""] for metric in CLASS_METRICS)])
    table = Table("", ["Class", "IoU", "F1", "Precision", "Recall"], rows)
    return f"{table.render('simple')}\nOverall accuracy: {values['oa', '']}"
