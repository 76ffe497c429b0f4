"""The first article of a page with several leaderboards: each method's mIoU on all of them."""

from collections.abc import Sequence

import numpy as np

from pixpoint.reports.content import ReportContent, make_row_label
from pixpoint.reports.render.blocks import Article, Definitions, Section
from pixpoint.reports.render.table import Cell, Number, Table
from pixpoint.reports.scores import SplitScores
from pixpoint.reports.sections.summary import format_headline


def build_overview(contents: Sequence[ReportContent]) -> list[Article]:
    """Return one article, or none for a single leaderboard."""
    if len(contents) < 2:
        return []
    by_recipe: dict[str, list[SplitScores]] = {}  # a repeated recipe names its runs RECIPE/PART
    for content in contents:
        if content.point_splits:
            by_recipe.setdefault(content.leaderboard.name.rpartition("/")[0], []).append(content.main)
    tables = [_build_table(recipe, runs) for recipe, runs in by_recipe.items() if len(runs) > 1]
    headlines = Definitions({content.leaderboard.name: f"{format_headline(content)}." for content in contents})
    section = Section("overview", "Overview", [headlines, *tables])
    context = "They differ in data or protocol, so each is ranked separately."
    return [Article("", f"Results on {len(contents)} benchmarks", context, [section])]


def _build_table(recipe: str, runs: list[SplitScores]) -> Table:
    """The runs of a repeated recipe also get their unweighted mean."""
    labels = {key: make_row_label(scores, key) for scores in runs for key in scores.sort_rows()}
    header = ["Method", *(scores.leaderboard.name.rpartition("/")[2] for scores in runs)]
    rows: list[list[Cell]] = []
    for key, label in labels.items():
        cells = [scores.make_cell(key, "all", "miou") for scores in runs]
        present = [cell for cell in cells if cell]
        mean = Number(float(np.mean([cell.value for cell in present])), better=present[0].better)
        rows.append([label, *cells, mean if len(present) == len(runs) else None] if recipe else [label, *cells])
    if recipe:
        return Table(f"{recipe}: mIoU (all) in each run", [*header, "Mean"], rows)
    caption = "Columns differ in data or protocol: compare within one."
    return Table("mIoU (all) on each benchmark", header, rows, 1, caption)
