"""The Python handle of a finished run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from pixpoint.benchmarks.custom_classes import register_class
from pixpoint.errors import InputError
from pixpoint.reports.notebook import load_leaderboard, render_summary_html
from pixpoint.reports.results import load_results
from pixpoint.store.runs import Run, find_runs
from pixpoint.workflows.inputs import PathLike

if TYPE_CHECKING:
    from pixpoint.workflows.predict import Model


@dataclass(frozen=True)
class RunHandle:
    folder: Path
    summary: str = field(default="", repr=False)  # what the command that made it prints

    @property
    def results(self) -> pd.DataFrame:
        """The rows of results.csv, unrounded."""
        return load_results(self.folder)

    @property
    def failures(self) -> dict[str, str]:
        """The failure message of each failed row."""
        rows = (row for folder in find_runs(self.folder) for row in Run.read(folder).rows)
        return {f"{row.title}, seed {row.seed}": row.failure for row in rows if row.failure}

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def leaderboard(self) -> pd.DataFrame:
        """A row per method, the best first."""
        return load_leaderboard([self.folder])

    def model(
        self, method: str | type, seed: int | None = None, variant: str | None = None, device: str = "auto"
    ) -> "Model":
        """A trained method: of its lowest seed, unless one is named."""
        from pixpoint.workflows.predict import Model  # it imports torch, which reading results does not need

        if find_runs(self.folder) != [self.folder]:
            raise InputError(f"{self.folder}: holds several runs. Open one, such as {find_runs(self.folder)[0]}.")
        record = Run.read(self.folder, allow_export=True)
        name = method if isinstance(method, str) else register_class(method)
        return Model(self.folder, record, record.find(name, seed, variant), device)

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        return render_summary_html([self.folder])


def open_run(folder: PathLike, classes: Iterable[type] = ()) -> RunHandle:
    """Open a finished run. A run stores no code, so pass the custom methods, datasets and components as `classes`."""
    for custom_class in classes:
        register_class(custom_class)
    for directory in find_runs(Path(folder)):
        Run.read(directory, allow_export=True)
    return RunHandle(Path(folder))
