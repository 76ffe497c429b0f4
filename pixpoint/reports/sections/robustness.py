"""The results of `stress`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pixpoint.reports.content import ReportContent, make_row_label
from pixpoint.reports.render import charts
from pixpoint.reports.render.blocks import Block, Chart, Collapsible, Section
from pixpoint.reports.render.table import Cell, Number, Table
from pixpoint.reports.results import Entry
from pixpoint.reports.scores import RowKey, SplitScores
from pixpoint.reports.text_formatting import clip_interval
from pixpoint.scoring.metrics import compute_class_miou, select_fixed_classes
from pixpoint.scoring.regions import MIN_REGIONS
from pixpoint.scoring.statistics import RegionCounts, estimate_score
from pixpoint.store.stress import ELSEWHERE, FAULTS, read_stress_results

COLUMNS = ["method", "variant", "seed", "fault", "level", "miou", "clean_miou", "low", "high"]


def build_section(content: ReportContent) -> Section | None:
    scores = content.main
    frame = load_stress_frame(scores)
    if frame.empty:
        return None
    means = {fault: average_seeds(frame, fault) for fault in [*FAULTS, ELSEWHERE] if fault in set(frame["fault"])}
    keys = [key for key in scores.sort_rows() if any(key in fault_means.index for fault_means in means.values())]
    retention = {fault: _compute_retention(fault_means) for fault, fault_means in means.items()}
    rows = [_make_table_row(scores, key, [by_row.get(key) for by_row in retention.values()]) for key in keys]
    caption = "Percent of the clean mIoU on all points, as a mean over the levels that all rows of a column have."
    blocks: list[Block] = [Table(f"Share of mIoU kept, {scores.split}", ["Method", *retention], rows, 1, caption, True)]
    blocks += _build_dataset_tables(scores)
    blocks += _draw_curves(content, means)
    blocks.append(
        Collapsible("Every level, as tables", [_build_level_table(scores, keys, *item) for item in means.items()])
    )
    summary = "Scores under field faults."
    if retained := [(by_row[keys[0]], fault) for fault, by_row in retention.items() if keys[0] in by_row]:
        percentage, fault = min(retained)
        summary = f"{scores.get_title(keys[0])} suffers most from '{fault}', and keeps {percentage:.0f}% of its mIoU."
    return Section("stress", "Robustness", blocks, summary)


def load_stress_frame(scores: SplitScores) -> pd.DataFrame:
    """Return unweighted mIoU on all points, over the clean data's fixed classes; on another site, over that site's."""
    fixed = scores.get_partition("all").fixed_classes
    records = []
    for entry, results in _read_results(scores):
        run_clean_miou = compute_class_miou(entry.read_confusions(scores.split)["all"].sum(axis=0), fixed)
        for result in results:
            matrix = np.array(result["matrix"])
            miou = compute_class_miou(matrix, select_fixed_classes(matrix) if result["fault"] == ELSEWHERE else fixed)
            clean_miou, interval = run_clean_miou, None
            if "region_sums" in result:  # absent under faults, and in the results of 0.1.0
                clean = np.array(result["clean_matrix"])
                clean_miou = compute_class_miou(clean, select_fixed_classes(clean))
                interval = clip_interval(estimate_score(_make_counts([(entry, result)])), minimum=0)
            bounds = (interval.low, interval.high) if interval else (np.nan, np.nan)
            records.append((*entry.row.identity, result["fault"], result["level"], miou, clean_miou, *bounds))
    return pd.DataFrame(sorted(records, key=lambda record: record[:5]), columns=COLUMNS).astype({"level": object})


def _read_results(scores: SplitScores) -> list[tuple[Entry, list[dict[str, Any]]]]:
    results = defaultdict(list)
    for directory in {entry.directory for entry in scores.leaderboard.finished}:
        for result in read_stress_results(directory):
            results[directory, result["scores"]].append(result)
    entries = (entry for key in scores.sort_rows() for entry in scores.entries[key])
    return [(entry, results[entry.directory, entry.row.scores[scores.split]]) for entry in entries]


def _make_counts(seeds: list[tuple[Entry, dict[str, Any]]]) -> RegionCounts:
    first = seeds[0][1]
    return RegionCounts(
        np.array([result["region_sums"] for _, result in seeds], float),
        select_fixed_classes(np.array(first["matrix"])),
        [frozenset(entry.row.models) for entry, _ in seeds],
        are_adjacent=not first["regions_are_sites"],
    )


def _build_dataset_tables(scores: SplitScores) -> Iterator[Table]:
    """Yield a table per dataset of `stress --on`. Results of different data or mappings are never pooled."""
    datasets: dict[tuple[str, str], dict[RowKey, list]] = defaultdict(lambda: defaultdict(list))
    row_keys = {id(entry): key for key, entries in scores.entries.items() for entry in entries}
    for entry, results in _read_results(scores):
        for result in (result for result in results if "region_sums" in result):
            datasets[result["level"], result["fingerprint"]][row_keys[id(entry)]].append((entry, result))
    for (title, _), seeds_by_row in sorted(datasets.items()):
        counts = {key: _make_counts(seeds) for key, seeds in seeds_by_row.items()}
        estimates = {key: estimate_score(row_counts) for key, row_counts in counts.items()}
        class_mask = next(iter(counts.values())).class_mask
        class_names = np.array(next(iter(seeds_by_row.values()))[0][1]["classes"])[class_mask].tolist()
        rows: list[list[Cell]] = []
        for key in sorted(counts, key=lambda key: -estimates[key].value):
            label, miou, *ious = _make_table_row(
                scores, key, [estimates[key].value, *counts[key].compute_class_ious()[class_mask]]
            )
            rows.append([label, miou, clip_interval(estimates[key], minimum=0), *ious])
        caption = f"Intervals are a jackknife over {MIN_REGIONS} or more regions, plus the variance between seeds."
        yield Table(f"IoU on {title}", ["Method", "mIoU", "95% interval", *class_names], rows, 1, caption)


def average_seeds(frame: pd.DataFrame, fault: str) -> pd.DataFrame:
    """Return means by method, variant and level.

    A fault's levels can have different seeds, so a level's score is the row's clean score minus the level's mean loss.
    Each dataset of ELSEWHERE has its own clean score, since a class mapping changes it.
    """
    if fault != ELSEWHERE:
        frame = frame[frame["fault"] != ELSEWHERE]
        clean_by_row = frame.drop_duplicates(COLUMNS[:3]).groupby(COLUMNS[:2])["clean_miou"].mean()
        clean = frame[COLUMNS[:2]].join(clean_by_row, on=COLUMNS[:2])["clean_miou"]
        frame = frame.assign(miou=clean + frame["miou"] - frame["clean_miou"], clean_miou=clean)
    return frame[frame["fault"] == fault].groupby(["method", "variant", "level"])[["miou", "clean_miou"]].mean()


def _compute_retention(means: pd.DataFrame) -> dict[RowKey, float]:
    """Return the percentage of the clean score, over the levels that every row has."""
    percentages = 100 * means["miou"] / means["clean_miou"]
    return percentages.unstack("level").dropna(axis=1).mean(axis=1).dropna().to_dict()


def _make_table_row(scores: SplitScores, key: RowKey, values: list[float | None]) -> list[Cell]:
    cells = [None if value is None else Number(value, better=int(scores.is_ranked(key))) for value in values]
    return [make_row_label(scores, key), *cells]


def _build_level_table(scores: SplitScores, keys: list[RowKey], fault: str, means: pd.DataFrame) -> Table:
    levels = sorted(set(means.index.get_level_values("level")))
    clean, stressed = (means[column].unstack("level") for column in ("clean_miou", "miou"))
    columns: dict[str, pd.Series] = {}
    for level in levels:
        if fault == ELSEWHERE:
            columns |= {f"clean ({level})" if len(levels) > 1 else "clean": clean[level], level: stressed[level]}
        else:
            columns |= {"clean": clean.mean(axis=1), f"{level:g}": stressed[level]}
    values = [column.dropna().to_dict() for column in columns.values()]
    rows = [_make_table_row(scores, key, [by_row.get(key) for by_row in values]) for key in keys if key in means.index]
    title = "mIoU on other sites" if fault == ELSEWHERE else f"mIoU under {FAULTS[fault].label}"
    return Table(f"{title}, {scores.split}", ["Method", *columns], rows, heat=True)


def _draw_curves(content: ReportContent, means: dict[str, pd.DataFrame]) -> list[Chart]:
    panels = []
    for fault in (fault for fault in FAULTS if fault in means):
        curves = []
        for key, rows in means[fault].groupby(["method", "variant"]):
            levels = [0, *rows.index.get_level_values("level")]
            curves.append(charts.Curve(content.main.get_title(key), levels, [rows["clean_miou"].mean(), *rows["miou"]]))
        panels.append(charts.Panel(FAULTS[fault].label, curves))
    caption = "On all points, as means over the stressed seeds."
    return content.render_panels("stress", "Under each fault", caption, panels)
