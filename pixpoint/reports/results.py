"""Loads runs into leaderboards, and computes the rows of results.csv."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pixpoint.console import log_message
from pixpoint.reports.records import COLUMNS, Record, to_records
from pixpoint.scene import OfficialScorer
from pixpoint.scoring.metrics import compute_pixel_metrics, compute_point_metrics
from pixpoint.store.arrays import read_arrays
from pixpoint.store.files import read_json, require_complete
from pixpoint.store.models import MODEL_RECORD
from pixpoint.store.runs import Row, Run, find_runs


@dataclass(frozen=True)
class Entry:
    """A row, and the run directory that holds it."""

    directory: Path
    row: Row
    stored_variant: str  # its name in that run; merging can change row.variant
    _confusions: dict[str, dict[str, np.ndarray]] = field(default_factory=dict, compare=False)

    def read_confusions(self, split: str) -> dict[str, np.ndarray]:
        if split not in self._confusions:
            scores_directory = self.directory / self.row.scores[split]
            require_complete(scores_directory)
            self._confusions[split] = read_arrays(scores_directory / "confusion.h5")
        return self._confusions[split]

    def read_record(self, job_directory: str, name: str) -> dict[str, Any]:
        return read_json(self.directory / job_directory / name)


@dataclass
class Leaderboard:
    """Rows that can be ranked together: they share data, classes and protocol."""

    name: str
    run: Run  # the first of the merged runs
    directory: Path  # of that run
    entries: list[Entry]

    @property
    def finished(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.row.failure]

    @cached_property
    def frame(self) -> pd.DataFrame:
        entries = sorted(self.finished, key=lambda entry: entry.row.identity)
        return pd.DataFrame([record for entry in entries for record in self._compute_records(entry)], columns=COLUMNS)

    def _compute_records(self, entry: Entry) -> Iterator[Record]:
        run, row = self.run, entry.row
        official = OfficialScorer(**run.official) if run.official else None
        for split in row.scores:
            matrices = {name: blocks.sum(axis=0) for name, blocks in entry.read_confusions(split).items()}
            by_scope = compute_point_metrics(matrices, list(run.classes), official)
            if "pixels" in matrices:
                by_scope["pixels"] = compute_pixel_metrics(
                    matrices, list(run.pixel_classes), len(run.classes), official
                )
            yield from to_records((self.name, split, *row.identity), by_scope)


def load_results(*runs: str | Path) -> pd.DataFrame:
    """Return the unrounded rows of results.csv for one or more run directories."""
    return pd.concat([leaderboard.frame for leaderboard in load_leaderboards(list(map(Path, runs)))], ignore_index=True)


def load_leaderboards(directories: Sequence[Path]) -> list[Leaderboard]:
    leaderboards: list[Leaderboard] = []
    for directory in (inner for outer in directories for inner in find_runs(outer)):
        run = Run.read(directory)
        leaderboard = next((other for other in leaderboards if not other.run.differences(run)), None)
        if leaderboard is None:
            leaderboard = _create_leaderboard(run, directory, leaderboards)
            leaderboards.append(leaderboard)
        elif leaderboard.run.published != run.published:
            leaderboard.run.published = []
        declared = leaderboard.run.comparisons
        for name, comparison in list(run.comparisons.items()):
            if comparison not in declared.values():
                declared[f"{name} ({directory.name})" if name in declared else name] = comparison
        for row in run.rows:
            if row.model and not row.failure:
                row.description = _read_description(directory, row)
            _add_entry(leaderboard, Entry(directory, row, row.variant))
    return leaderboards


def _read_description(directory: Path, row: Row) -> str:
    """Return the description of the row's own model, followed by the names of those whose probabilities it reads."""
    *bases, model = (read_json(directory / model / MODEL_RECORD) for model in row.models)
    description = model.get("description", "")
    names = (base["method"] + (" (hybrid)" if base["settings"].get("branch_losses") else "") for base in bases)
    return f"{description}; reads {' and '.join(names)}" if description and bases else description


def _create_leaderboard(run: Run, directory: Path, existing: Sequence[Leaderboard]) -> Leaderboard:
    if other := next((b for b in existing if b.run.dataset == run.dataset and "/" not in b.name), None):
        run.notes.append(f"Not ranked with '{other.name}'. {' '.join(other.run.differences(run))}")
        log_message(f"{directory}: {run.notes[-1]}")
    same_name_count = sum(other.run.benchmark == run.benchmark for other in existing)
    name = f"{run.benchmark} ({same_name_count + 1})" if same_name_count else run.benchmark
    return Leaderboard(name, run, directory, [])


def _add_entry(leaderboard: Leaderboard, entry: Entry) -> None:
    """Pool seeds only under equal settings and code; any difference makes a variant. A repeated seed counts once."""
    row = entry.row
    while changes := _find_row_changes(leaderboard, row):
        row.variant = ", ".join(filter(None, [row.variant, *changes]))
    duplicate = next((other for other in leaderboard.entries if other.row.identity == row.identity), None)
    if duplicate and duplicate.row.failure:
        leaderboard.entries.remove(duplicate)
    if not duplicate or duplicate.row.failure:
        leaderboard.entries.append(entry)


def _find_row_changes(leaderboard: Leaderboard, row: Row) -> list[str]:
    """Return how `row` differs from the finished rows of the same title, as 'setting=value'."""
    other = next((entry.row for entry in leaderboard.finished if entry.row.title == row.title), None)
    if other is None:
        return []
    models = [("", row.settings, other.settings)]
    models += [(f"{role} ", base.settings, other.bases.get(role, base).settings) for role, base in row.bases.items()]
    changes = [
        f"{prefix}{name}={value}"
        for prefix, settings, other_settings in models
        for name, value in settings.items()
        if other_settings.get(name, value) != value
    ]
    if not changes and row.code != other.code and not row.failure:
        changes.append(f"code={row.code[:7] if row.code else 'unrecorded'}")
    return changes
